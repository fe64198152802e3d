"""Assembles generated statements into a Program, with the locations and size limits of a parsed one.

During expansion, subtrees are shared: every use of a derived value refers to one expression. Assembly copies
them, because the type checker annotates nodes in place and each copy reports errors at its own entry.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.declarations import make_checked_type
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.parser import check_tree_size
from sledge.spec.settings import get_program_limits


@dataclass(frozen=True)
class GeneratedStatement:
    """A top-level statement of the expansion, and the value string of the entry that it was generated for."""

    node: ast.Statement
    source: ast.SourceString


def assemble_program(blocks: Mapping[str, Sequence[GeneratedStatement]]) -> ast.Program:
    """Return an untyped program from `blocks`, whose keys are fields of Program.

    Raise CompileError if it exceeds a limit on size, nesting depth or dimensions.
    """
    program, copier = ast.Program(source=""), _TreeCopier()
    for name, statements in blocks.items():
        nodes = [copier.copy_statement(statement) for statement in statements]
        check_tree_size(list(nodes))
        for node in nodes:
            if isinstance(node, ast.Declaration):
                make_checked_type(node.location, node.type.base, node.type.array_rank)
        setattr(program, name, nodes)
    return program


class _TreeCopier:
    """Deep-copies statements within one size budget, since inlining can grow a tree exponentially."""

    def __init__(self) -> None:
        self._limits = get_program_limits()
        self._node_count = 0
        self._character_count = 0

    def copy_statement(self, statement: GeneratedStatement) -> ast.Statement:
        """Copy `statement`, without recursion, and record its entry in the location of every node."""
        root = self._copy_node(statement.node, ast.Location(1, 1, statement.source, statement.source))
        pending: list[ast.Node] = [root]
        while pending:
            node = pending.pop()
            for field, value in vars(node).items():
                if isinstance(value, ast.Node):
                    setattr(node, field, self._copy_node(value, node.location))
                elif isinstance(value, list):
                    items = [
                        item if isinstance(item, str) else self._copy_node(item, node.location)
                        for item in value
                    ]
                    setattr(node, field, items)
            pending += ast.get_children(node)
        return root

    def _copy_node[T: ast.Node](self, node: T, parent_location: ast.Location) -> T:
        """Return a shallow copy of `node`. A generated node takes `parent_location`."""
        node = copy(node)
        if node.location.source:
            node.location = replace(node.location, expanded_from=parent_location.expanded_from)
        else:
            node.location = parent_location
        self._check_budget(node)
        return node

    def _check_budget(self, node: ast.Node) -> None:
        """Count `node` against the limits on the length of a program, as one token."""
        self._node_count += 1
        self._character_count += len(node.name) if isinstance(node, ast.Name | ast.Declaration) else 1
        for count, limit, unit in (
            (self._node_count, self._limits.max_program_tokens, "tokens"),
            (self._character_count, self._limits.max_program_characters, "characters"),
        ):
            if count > limit:
                detail = f"the model is too long once its derived values are inlined: over {limit:,} {unit}"
                raise CompileError(node.location, detail)
