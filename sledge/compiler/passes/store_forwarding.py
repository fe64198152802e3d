"""Store-to-load forwarding: replaces a load with the value that was last stored to the same element."""

from collections import Counter
from dataclasses import replace
from functools import partial

from ..ir.expressions import Expr, LoadExpr, Source, make_load
from ..ir.rewriting import make_rewriter, rebuild_node
from ..ir.statements import Body, IfStmt, Stmt, StoreStmt, WhileStmt, simplify_statement, walk_statements
from .dead_code_elimination import eliminate_dead_code

_MAX_EXPRESSION_DEPTH = 100
"""Keeps a long chain of assignments from becoming one expression that is too deep for recursive traversal."""

_AvailableValues = dict[Expr, Expr]
"""Maps a load to the value that it would return at the current program point."""


def forward_stores(body: Body) -> Body:
    """Forward stored values to the loads in `body`, and then eliminate the stores that became dead."""
    reader_counts = Counter(
        source
        for statement in walk_statements(body)
        for source in frozenset().union(*(expression.reads for expression in statement.expressions))
    )
    return eliminate_dead_code(_forward_in_block(body, {}, reader_counts))


def _forward_in_block(body: Body, available: _AvailableValues, reader_counts: Counter[Source]) -> Body:
    """Forward stores within `body`, given the values that are `available` on entry."""
    result: list[Stmt] = []
    for statement in body:
        if isinstance(statement, WhileStmt):
            available = _drop_clobbered_values(available, statement)
        statement = _replace_available_loads(statement, available)
        if isinstance(statement, StoreStmt) and statement.is_accumulation:
            old_value = available.get(make_load(statement.buffer, statement.index))
            if old_value is not None:
                statement = replace(statement, value=old_value + statement.value, is_accumulation=False)
        available_before, available = available, _drop_clobbered_values(available, statement)
        if statement.bodies:
            on_entry = available_before if isinstance(statement, IfStmt) else available
            forward_in_nested = partial(_forward_in_block, available=on_entry, reader_counts=reader_counts)
            statement = statement.map_bodies(forward_in_nested)
        elif isinstance(statement, StoreStmt) and _should_forward(statement, reader_counts):
            available[make_load(statement.buffer, statement.index)] = statement.value
        result += simplify_statement(statement)
    return tuple(result)


def _drop_clobbered_values(available: _AvailableValues, statement: Stmt) -> _AvailableValues:
    """Return the entries of `available` whose load and value read nothing that `statement` writes."""
    is_preserved = statement.writes.isdisjoint
    return {
        load: value
        for load, value in available.items()
        if is_preserved(load.reads) and is_preserved(value.reads)
    }


def _replace_available_loads(statement: Stmt, available: _AvailableValues) -> Stmt:
    """Replace each load in the direct operands of `statement` with its value in `available`, if any."""
    buffers = {load.buffer for load in available if isinstance(load, LoadExpr)}

    def replace_load(node: Expr) -> Expr | None:
        if buffers.isdisjoint(node.reads):
            return node
        if isinstance(node, LoadExpr):
            load = rebuild_node(node, [rewrite(node.index)])
            return available.get(load, load)
        return None

    rewrite = make_rewriter(replace_load)
    return statement.map_expressions(rewrite)


def _should_forward(store: StoreStmt, reader_counts: Counter[Source]) -> bool:
    """Return whether forwarding the value of `store` is both legal and profitable."""
    value, buffer = store.value, store.buffer
    if (
        store.is_accumulation
        or buffer.is_speculative
        or not buffer.is_local
        or buffer in store.reads
        or value.depth > _MAX_EXPRESSION_DEPTH
    ):
        return False
    # A computed real with several readers is not forwarded, because each reader would differentiate it again.
    return (
        value.dtype != "real"
        or isinstance(value, LoadExpr)
        or value.is_data_only
        or reader_counts[buffer] == 1
    )
