"""Constructors for the AST nodes that the expansion generates. They build what the parser would."""

import math
from collections.abc import Sequence

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Type

GENERATED = ast.Location(1, 1)
"""The location of a node that the user did not write. `assemble_program` replaces it with the parent's."""


def make_number(value: float) -> ast.Expression:
    """Return an int or real literal, by the type of `value`. Stan has no negative or infinite literals."""
    if value < 0:
        return make_prefix("-", make_number(-value))
    return ast.Number(GENERATED, value) if math.isfinite(value) else make_call("positive_infinity")


def make_call(name: str, *arguments: ast.Expression) -> ast.Call:
    return ast.Call(GENERATED, name, list(arguments))


def make_infix(symbol: str, left: ast.Expression, right: ast.Expression) -> ast.Call:
    return ast.Call(GENERATED, ast.OPERATORS[symbol], [left, right], symbol=symbol)


def make_prefix(symbol: str, operand: ast.Expression) -> ast.Call:
    return ast.Call(GENERATED, ast.PREFIX_OPERATORS[symbol], [operand], symbol=symbol)


def make_transpose(operand: ast.Expression) -> ast.Call:
    return ast.Call(GENERATED, "transpose", [operand], symbol="'")


def make_indexed(container: ast.Expression, *indices: ast.Expression | ast.Slice) -> ast.Indexed:
    return ast.Indexed(GENERATED, container, list(indices))


def make_loop(index: ast.Name, count: ast.Expression, body: ast.Statement) -> ast.For:
    """Return `for (index in 1:count) body`."""
    return ast.For(GENERATED, index.name, make_number(1), count, body)


def make_variable_declaration(
    variable: ast.Name, type: Type, sizes: Sequence[ast.Expression | None]
) -> ast.Declaration:
    """Return an unconstrained declaration of `variable`. Every one of `sizes` must be known."""
    known_sizes = [size for size in sizes if size]
    assert len(known_sizes) == type.rank
    return ast.Declaration(variable.location, variable.name, type, known_sizes, alias=variable.alias)


def get_int_literal(expression: ast.Expression) -> int | None:
    """Return the value of `expression` if it is an int literal, and otherwise None."""
    return expression.value if isinstance(expression, ast.Number) and type(expression.value) is int else None


def collect_variable_names(*roots: ast.Expression) -> set[str]:
    """Return the variables that `roots` use. A shared subtree is visited once, so this takes linear time."""
    visited: set[ast.Node] = set()
    pending: list[ast.Node] = list(roots)
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += ast.get_children(node)
    return {node.name for node in visited if isinstance(node, ast.Name)}
