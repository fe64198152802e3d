"""Predictive commoning: keeps the element that one iteration stores, and the next one loads, in a scalar.

Without it, every step of a recurrence such as `z[t] = f(z[t - 1])` waits for a store and a load.
"""

from dataclasses import replace

from ..ir.buffers import Buffer, make_scalar_buffer
from ..ir.dependence import get_stride
from ..ir.expressions import ZERO, Expr, make_load
from ..ir.rewriting import make_rewriter, make_substitution, walk_nodes
from ..ir.statements import Body, ForStmt, Stmt, StoreStmt, make_definition, make_store, transform_statements


def promote_recurrences(body: Body) -> Body:
    """In each loop, replace loads of the element that the previous iteration stored with a scalar."""

    def promote_in_loop(statement: Stmt) -> Body:
        if not isinstance(statement, ForStmt) or statement.induction_variable.value.is_constant:
            return (statement,)
        loop, preheader = statement, list[Stmt]()
        for buffer, index in _find_unit_stride_stores(loop):
            loop = _promote_element(loop, buffer, index, preheader)
        return (*preheader, loop)

    return transform_statements(body, promote_in_loop)


def _find_unit_stride_stores(loop: ForStmt) -> list[tuple[Buffer, Expr]]:
    """Return `(buffer, index)` for the local arrays that `loop` only writes unconditionally at stride 1.

    All store indices of such an array differ by constants.
    """
    stores_by_buffer: dict[Buffer, list[StoreStmt]] = {}
    for statement in loop.body:
        if isinstance(statement, StoreStmt) and statement.buffer.is_local and not statement.buffer.is_scalar:
            stores_by_buffer.setdefault(statement.buffer, []).append(statement)
    return [
        (buffer, index)
        for buffer, stores in stores_by_buffer.items()
        if sum(buffer in statement.writes for statement in loop.body) == len(stores)
        and get_stride(stores[0].index, loop.induction_variable.value, loop.writes) == 1
        and all((store.index - stores[0].index).is_constant for store in stores)
        for index in dict.fromkeys(store.index for store in stores)
    ]


def _promote_element(loop: ForStmt, buffer: Buffer, index: Expr, preheader: list[Stmt]) -> ForStmt:
    """Pass the value stored at `buffer[index]` to the next iteration in a scalar that `preheader` defines.

    The store to the array is kept, so every other load from it stays correct.
    """
    previous_index = index + (1 if loop.is_reversed else -1)
    previous_load, body = make_load(buffer, previous_index), list(loop.body)

    def find_stores(store_index: Expr) -> list[tuple[int, StoreStmt]]:
        stores = (
            (position, statement)
            for position, statement in enumerate(body)
            if isinstance(statement, StoreStmt)
        )
        return [
            (position, store)
            for position, store in stores
            if store.buffer is buffer and store.index is store_index
        ]

    # The element holds the previous iteration's value until this iteration stores to it.
    live_range = slice(min((position + 1 for position, _ in find_stores(previous_index)), default=len(body)))
    roots = (expression for statement in body[live_range] for expression in statement.expressions)
    if not any(node is previous_load for node in walk_nodes(roots, lambda node: buffer in node.reads)):
        return loop
    previous, current = make_scalar_buffer(buffer.dtype), make_scalar_buffer(buffer.dtype)
    rewrite = make_rewriter(
        lambda node: make_load(previous) if node is previous_load else None if buffer in node.reads else node
    )
    body[live_range] = [statement.map_expressions(rewrite) for statement in body[live_range]]
    position, last_store = find_stores(index)[-1]
    value = make_load(buffer, index) + last_store.value if last_store.is_accumulation else last_store.value
    body[position : position + 1] = [
        *make_definition(current, value),
        make_store(buffer, index, make_load(current)),
    ]
    variable, first_index = loop.induction_variable, loop.trip_count - 1 if loop.is_reversed else ZERO
    preheader += make_definition(
        previous, make_substitution(variable, variable.value, first_index)(previous_load)
    )
    return replace(loop, body=(*body, make_store(previous, 0, make_load(current))))
