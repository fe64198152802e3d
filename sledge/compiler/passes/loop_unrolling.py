"""Loop unrolling: fully unrolls short innermost loops with constant trip counts."""

from dataclasses import replace

from ..ir.expressions import CallExpr, as_expr
from ..ir.rewriting import walk_nodes
from ..ir.statements import Body, DeclareStmt, ForStmt, Stmt, WhileStmt, collect_expressions, walk_statements
from .scalar_replacement import scalarize_arrays, scalarize_buffer

_MAX_OUTER_TRIP_COUNT = 3
"""A longer loop is left for the vectorizer, unless it is nested in a loop that may itself be vectorized."""
_MAX_INNER_TRIP_COUNT = 8
_MAX_UNROLLED_NODES = 240
_CALL_SIZE_IN_NODES = 10


def unroll_loops(body: Body) -> Body:
    """Unroll the short loops in `body`, and then apply scalar replacement to the arrays that they indexed."""
    return scalarize_arrays(_unroll_in_block(body, _MAX_OUTER_TRIP_COUNT))


def _unroll_in_block(body: Body, max_trip_count: int) -> Body:
    """Unroll the loops of `body` with at most `max_trip_count` iterations, innermost first."""
    result: list[Stmt] = []
    for statement in body:
        nested_limit = _get_nested_unroll_limit(statement, max_trip_count)
        statement = statement.map_bodies(lambda nested: _unroll_in_block(nested, nested_limit))  # noqa: B023
        if isinstance(statement, ForStmt) and _should_unroll(statement, max_trip_count):
            for index in range(statement.trip_count.constant_int):
                result += _rename_local_scalars(statement.instantiate_body(as_expr(index)))
        else:
            result.append(statement)
    return tuple(result)


def _get_nested_unroll_limit(statement: Stmt, max_trip_count: int) -> int:
    """Return the largest trip count to unroll inside `statement`.

    It is 0 inside a `while`, where nothing is vectorized and each copy of a statement adds tape code.
    """
    if isinstance(statement, WhileStmt) or not max_trip_count:
        return 0
    if isinstance(statement, ForStmt) and statement.trip_count.high > _MAX_INNER_TRIP_COUNT:
        return _MAX_INNER_TRIP_COUNT
    return max_trip_count


def _should_unroll(loop: ForStmt, max_trip_count: int) -> bool:
    """Return whether `loop` is short, is straight-line code with no array declaration, and stays small."""
    if not loop.trip_count.is_constant or loop.trip_count.constant_int > max_trip_count:
        return False
    for statement in walk_statements(loop.body):
        if statement.bodies or (isinstance(statement, DeclareStmt) and not statement.buffer.is_scalar):
            return False
    varying_nodes = (node for node in walk_nodes(collect_expressions(loop.body)) if node.reads & loop.writes)
    body_size = sum(_CALL_SIZE_IN_NODES if isinstance(node, CallExpr) else 1 for node in varying_nodes)
    return loop.trip_count.constant_int * body_size <= _MAX_UNROLLED_NODES


def _rename_local_scalars(body: Body) -> Body:
    """Replace each scalar that `body` declares with a fresh one, so that unrolled iterations share none."""
    for old in [statement.buffer for statement in body if type(statement) is DeclareStmt]:
        new = replace(old)
        body = (DeclareStmt(new), *scalarize_buffer(body, old, lambda _: new))  # noqa: B023
    return body
