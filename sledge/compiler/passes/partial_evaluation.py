"""Partial evaluation on the data: moves data-only statements, checks and target terms to code that runs once.

`data_expressions` does the same for subexpressions inside loops.
"""

from dataclasses import replace

from ..ir.algebra import split_terms
from ..ir.buffers import Buffer, make_shared_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, LoadExpr, Source, make_load, sum_exprs
from ..ir.rewriting import make_rewriter
from ..ir.statements import (
    JACOBIAN,
    RANDOM_STATE,
    TARGET,
    Body,
    CheckStmt,
    ForStmt,
    IfStmt,
    Stmt,
    StoreStmt,
    make_accumulation,
    rewrite_expressions,
    simplify_statement,
)
from .loop_invariant_code_motion import partition_invariant_statements


def precompute_data_statements(body: Body, precompute_builder: IrBuilder) -> Body:
    """Move the top-level statements that depend only on the data, such as `mean(x)`, to `precompute_builder`.

    The remaining statements load the results from shared copies.
    """
    used_buffers = [
        source
        for statement in body
        for source in statement.reads | statement.writes
        if isinstance(source, Buffer)
    ]
    # Arguments vary between calls, and a shared copy needs a capacity that is known at compile time.
    pinned_buffers = [buffer for buffer in used_buffers if buffer.argument_slice or buffer.capacity is None]
    precomputed, remaining = partition_invariant_statements(
        body, [TARGET, JACOBIAN, RANDOM_STATE, *pinned_buffers]
    )
    precompute_builder.emit(*precomputed)
    written = frozenset[Source]().union(*(statement.writes for statement in precomputed))
    shared_copies: dict[Buffer, Buffer] = {}

    def redirect_load(node: Expr) -> Expr | None:
        if written.isdisjoint(node.reads):
            return node
        if not isinstance(node, LoadExpr) or node.buffer not in written:
            return None
        local = node.buffer
        if local not in shared_copies:
            assert local.capacity is not None
            shared_copies[local] = make_shared_buffer(local.dtype, local.capacity)
            with precompute_builder.emit_loop(local.capacity) as index:
                precompute_builder.emit_store(shared_copies[local], make_load(local, index), index)
        return make_load(shared_copies[local], rewrite(node.index))

    rewrite = make_rewriter(redirect_load)
    return rewrite_expressions(remaining, rewrite) if written else remaining


def precompute_data_terms(body: Body, precompute_builder: IrBuilder) -> Body:
    """Move the data-only checks and target terms of `body`, also inside loops, to `precompute_builder`."""
    constant_sum = make_shared_buffer("real", 1)
    precomputed, remaining = _split_data_terms(body, constant_sum)
    precompute_builder.emit(*precomputed)
    if any(constant_sum in statement.writes for statement in precomputed):
        remaining += (make_accumulation(TARGET, 0, make_load(constant_sum)),)
    return remaining


def _split_data_terms(body: Body, constant_sum: Buffer) -> tuple[Body, Body]:
    """Split `body` into a data-only part, whose target terms go to `constant_sum`, and the remainder."""
    precomputed: list[Stmt] = []
    remaining: list[Stmt] = []
    for statement in body:
        is_data_only = all(expression.is_data_only for expression in statement.expressions)
        if isinstance(statement, CheckStmt) and is_data_only:
            precomputed.append(statement)
            continue
        if isinstance(statement, ForStmt | IfStmt) and is_data_only:
            splits = {nested: _split_data_terms(nested, constant_sum) for nested in statement.bodies}
            data_only_part = statement.map_bodies(lambda nested: splits[nested][0])  # noqa: B023
            precomputed += simplify_statement(data_only_part)
            statement = statement.map_bodies(lambda nested: splits[nested][1])  # noqa: B023
        elif isinstance(statement, StoreStmt) and statement.buffer is TARGET:
            terms = split_terms(statement.value)
            if any(term.is_data_only and term.reads for term in terms):
                data_terms = sum_exprs(term for term in terms if term.is_data_only)
                precomputed.append(make_accumulation(constant_sum, 0, data_terms))
                statement = replace(
                    statement, value=sum_exprs(term for term in terms if not term.is_data_only)
                )
        remaining += simplify_statement(statement)
    return tuple(precomputed), tuple(remaining)
