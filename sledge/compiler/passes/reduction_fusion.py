"""Reduction fusion: accumulates a sum that is only added to the target directly into the target.

The loop that computes the sum then has no other output, so its gradient needs no tape.
"""

import math
from dataclasses import replace

from ..ir.algebra import split_coefficient, split_terms
from ..ir.buffers import Buffer
from ..ir.expressions import make_load, sum_exprs
from ..ir.statements import (
    TARGET,
    Body,
    DeclareStmt,
    Stmt,
    StoreStmt,
    make_accumulation,
    transform_blocks,
    transform_statements,
    walk_statements,
)


def fuse_reductions(body: Body) -> Body:
    """Rewrite `s = 0; for ...: s += x; target += c * s` as `for ...: target += c * x`, for a constant `c`."""
    return transform_blocks(body, _fuse_in_block)


def _fuse_in_block(body: Body) -> Body:
    """Fuse the real scalars that `body` declares, to a fixed point, since one sum may feed another."""
    declared = [statement.buffer for statement in body if type(statement) is DeclareStmt]
    candidates = [buffer for buffer in declared if buffer.is_scalar and buffer.dtype == "real"]
    while True:
        previous = body
        for accumulator in candidates:
            body = _try_fuse_accumulator(body, accumulator) or body
        if body is previous:
            return body


def _try_fuse_accumulator(body: Body, accumulator: Buffer) -> Body | None:
    """Redirect the stores to `accumulator` to the target. Return None if it has any other use."""
    reader_indices = [index for index, statement in enumerate(body) if accumulator in statement.reads]
    if len(reader_indices) != 1:
        return None
    use_index = reader_indices[0]
    if not isinstance(use := body[use_index], StoreStmt) or use.buffer is not TARGET:
        return None
    terms = split_terms(use.value)
    accumulator_terms = [split_coefficient(term) for term in terms if accumulator in term.reads]
    reset_indices = [index for index in range(use_index) if _is_overwrite(body[index], accumulator)]
    if not reset_indices or any(factor is not make_load(accumulator) for _, factor in accumulator_terms):
        return None
    scale = sum(coefficient for coefficient, _ in accumulator_terms)
    reduction = body[reset_indices[-1] : use_index]
    if not math.isfinite(scale) or any(
        accumulator in statement.writes and not (statement.bodies or _is_accumulation(statement))
        for statement in walk_statements(reduction[1:])
    ):
        return None

    def redirect_store(statement: Stmt) -> Body:
        if isinstance(statement, StoreStmt):
            return (make_accumulation(TARGET, 0, scale * statement.value),)
        return (statement,)

    reduction = transform_statements(
        reduction, redirect_store, lambda statement: accumulator in statement.writes
    )
    remainder = replace(use, value=sum_exprs(term for term in terms if accumulator not in term.reads))
    return (*body[: reset_indices[-1]], *reduction, remainder, *body[use_index + 1 :])


def _is_accumulation(statement: Stmt) -> bool:
    return isinstance(statement, StoreStmt) and statement.is_accumulation


def _is_overwrite(statement: Stmt, buffer: Buffer) -> bool:
    return isinstance(statement, StoreStmt) and statement.buffer is buffer and not statement.is_accumulation
