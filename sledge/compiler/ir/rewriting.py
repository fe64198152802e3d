"""Traversal and rewriting of expression graphs."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from .expressions import (
    AffineExpr,
    CallExpr,
    Expr,
    LoadExpr,
    Source,
    add,
    divide,
    keep_gradient_only,
    make_affine,
    make_load,
    multiply,
    negate,
    select,
    stop_gradient,
    to_int,
    to_real,
)
from .opcodes import Opcode

_CONSTRUCTORS: dict[Opcode, Callable[..., Expr]] = {
    Opcode.ADD: add,
    Opcode.MUL: multiply,
    Opcode.INT_MUL: multiply,
    Opcode.DIV: divide,
    Opcode.NEG: negate,
    Opcode.INT_DIV: Expr.__floordiv__,
    Opcode.INT_REM: Expr.__mod__,
    Opcode.LT: Expr.__lt__,
    Opcode.LE: Expr.__le__,
    Opcode.EQ: Expr.equals,
    Opcode.AND: Expr.__and__,
    Opcode.OR: Expr.__or__,
    Opcode.NOT: Expr.__invert__,
    Opcode.SELECT: select,
    Opcode.TO_REAL: to_real,
    Opcode.TO_INT: to_int,
    Opcode.STOP_GRADIENT: stop_gradient,
    Opcode.GRADIENT_ONLY: keep_gradient_only,
}


def rebuild_node(node: Expr, args: Sequence[Expr]) -> Expr:
    """Apply the operation of `node` to `args`, and simplify the result."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if isinstance(node, LoadExpr):
        return make_load(node.buffer, *args)
    if isinstance(node, AffineExpr):
        return make_affine(zip(args, node.coefficients, strict=True), node.offset)
    if isinstance(node, CallExpr):
        return node.primitive(*args)
    return _CONSTRUCTORS[node.opcode](*args)


def make_rewriter(rule: Callable[[Expr], Expr | None]) -> Callable[[Expr], Expr]:
    """Return a memoized function that rewrites an expression top-down.

    `rule` returns a node's replacement, or None to rewrite the node's arguments and rebuild it.
    """
    memo: dict[Expr, Expr] = {}

    def rewrite_node(node: Expr) -> Expr:
        result = memo.get(node)
        if result is None:
            result = rule(node)
            if result is None:
                result = rebuild_node(node, [rewrite_node(argument) for argument in node.args])
            memo[node] = result
        return result

    return rewrite_node


def make_substitution(source: Source, old: Expr, new: Expr) -> Callable[[Expr], Expr]:
    """Return a rewriter that replaces `old`, which must read `source`, with `new`."""
    return make_rewriter(lambda node: new if node is old else None if source in node.reads else node)


def walk_nodes(
    roots: Iterable[Expr], should_descend: Callable[[Expr], bool] = lambda _: True
) -> Iterator[Expr]:
    """Yield each distinct node under `roots` in preorder, entering those that `should_descend` accepts."""
    visited: set[Expr] = set()
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node not in visited:
            visited.add(node)
            yield node
            if node.args and should_descend(node):
                stack.extend(node.args[::-1])
