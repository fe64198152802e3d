"""Lowering of increments of the log density, and of reads of it through `target()`."""

from ..ir.buffers import Buffer, make_scalar_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import make_load
from ..ir.rewriting import make_substitution
from ..ir.statements import (
    JACOBIAN,
    TARGET,
    Body,
    Stmt,
    StoreStmt,
    make_accumulation,
    make_definition,
    transform_statements,
)
from ..ir.values import Value, emit_element_loops
from ..stdlib.formulas import is_finite


def emit_increment(builder: IrBuilder, accumulator: Buffer, terms: Value) -> None:
    """Add every element of `terms` to `accumulator`, with a finiteness check if `builder.check_finite`."""
    with emit_element_loops(builder, terms) as index:
        term = terms.at(*index)
        if builder.check_finite:
            builder.reject_unless(is_finite(term), "this statement adds {} to the log density", term)
        builder.emit_accumulate(accumulator, term)


def rewrite_target_reads(body: Body) -> Body:
    """Redirect the reads of the target in `body` to a local running sum of the same terms.

    Passes reorder the terms of the target, so its own intermediate values are undefined.
    """
    if not any(TARGET in statement.reads for statement in body):
        return body
    running_sum = make_scalar_buffer("real")
    redirect = make_substitution(TARGET, make_load(TARGET), make_load(running_sum))

    def mirror_increment(statement: Stmt) -> Body:
        statement = statement.map_expressions(redirect)
        if isinstance(statement, StoreStmt) and statement.buffer in (TARGET, JACOBIAN):
            return statement, make_accumulation(running_sum, 0, statement.value)
        return (statement,)

    return (*make_definition(running_sum, 0.0), *transform_statements(body, mirror_increment))
