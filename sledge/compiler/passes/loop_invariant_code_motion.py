"""Loop-invariant code motion (LICM): hoists statements, effects and expressions out of loops."""

from collections.abc import Iterable
from dataclasses import replace

from ..ir.algebra import split_terms
from ..ir.buffers import Buffer
from ..ir.dependence import find_loop_invariants
from ..ir.expressions import Expr, LoadExpr, Source, make_load, select, sum_exprs
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_rewriter
from ..ir.statements import (
    JACOBIAN,
    TARGET,
    Body,
    CheckStmt,
    ForStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
    make_definition,
    rewrite_expressions,
    simplify_statement,
    transform_statements,
)


def hoist_invariant_statements(body: Body) -> Body:
    """Hoist invariant statements, such as a Cholesky factorization, out of loops that run at least once."""

    def hoist_from_loop(loop: Stmt) -> Body:
        if not isinstance(loop, ForStmt) or loop.trip_count.low <= 0:
            return (loop,)
        hoisted, remaining = partition_invariant_statements(
            loop.body, [loop.induction_variable, *loop.outer_writes]
        )
        return (*hoisted, replace(loop, body=remaining))

    return transform_statements(body, hoist_from_loop, lambda statement: bool(statement.bodies))


def partition_invariant_statements(body: Body, varying_sources: Iterable[Source]) -> tuple[Body, Body]:
    """Split `body` into the statements that can run once, ahead of the others, and the others.

    `varying_sources` are those that change from one execution of `body` to the next.
    """
    varying = set(varying_sources)
    while True:
        hoisted, remaining, remaining_reads, previous_count = [], [], set[Source](), len(varying)
        for statement in body:
            is_invariant = varying.isdisjoint(statement.reads) and varying.isdisjoint(statement.writes)
            # A write must not move above a read of the older value (an anti-dependence).
            if is_invariant and remaining_reads.isdisjoint(statement.writes):
                hoisted.append(statement)
            else:
                remaining.append(statement)
                remaining_reads |= statement.reads
                varying |= statement.writes
        if len(varying) == previous_count:
            return tuple(hoisted), tuple(remaining)


def hoist_invariant_effects(body: Body) -> Body:
    """Hoist invariant checks out of loops, and invariant target or Jacobian terms times the trip count."""
    return transform_statements(body, _hoist_effects_from_loop, lambda statement: bool(statement.bodies))


def _hoist_effects_from_loop(loop: Stmt) -> Body:
    """Return the invariant checks and terms of `loop`, guarded against zero iterations, and then `loop`."""
    if not isinstance(loop, ForStmt):
        return (loop,)
    is_invariant, trip_count = loop.writes.isdisjoint, loop.trip_count
    hoisted: list[Stmt] = []
    remaining: list[Stmt] = []
    for statement in loop.body:
        if isinstance(statement, CheckStmt) and is_invariant(statement.reads):
            hoisted.append(replace(statement, condition=(trip_count <= 0) | statement.condition))
            continue
        if isinstance(statement, StoreStmt) and statement.buffer in (TARGET, JACOBIAN):
            terms = split_terms(statement.value)
            if invariant_terms := [term for term in terms if is_invariant(term.reads)]:
                total = select(trip_count > 0, trip_count * sum_exprs(invariant_terms), 0.0)
                hoisted.append(replace(statement, value=total))
                statement = replace(
                    statement, value=sum_exprs(term for term in terms if not is_invariant(term.reads))
                )
        remaining += simplify_statement(statement)
    return (*hoisted, replace(loop, body=tuple(remaining)))


def hoist_invariant_expressions(body: Body) -> Body:
    """Hoist each invariant real subexpression into a scalar, so that it is differentiated only once."""
    result: list[Stmt] = []
    for statement in body:
        if isinstance(statement, ForStmt | WhileStmt):
            replacements: dict[Expr, Expr] = {}
            for value in find_loop_invariants(statement):
                value = value.args[0] if value.opcode is Opcode.NEG else value
                is_in_scalar = value in replacements or (
                    isinstance(value, LoadExpr) and value.buffer.is_scalar
                )
                if value.dtype == "real" and not (is_in_scalar or value.is_data_only):
                    buffer = Buffer("real", 1, is_scalar=True, is_speculative=True)
                    result += make_definition(buffer, value)
                    replacements[value] = make_load(buffer)
            if replacements:
                statement = replace(
                    statement, body=rewrite_expressions(statement.body, make_rewriter(replacements.get))
                )
        result.append(statement.map_bodies(hoist_invariant_expressions))
    return tuple(result)
