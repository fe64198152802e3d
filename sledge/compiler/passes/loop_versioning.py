"""Loop versioning: a loop with rare branches on invariant conditions gets a second version without them.

For example, `y ~ gamma(a, b)` has a branch for a huge `a`. The version for any other `a` is the plain
likelihood, which the later passes reduce to sufficient statistics.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from ..ir.buffers import Buffer
from ..ir.expressions import FALSE, TRUE, Expr, make_load
from ..ir.rewriting import make_rewriter, walk_nodes
from ..ir.statements import (
    Body,
    ForStmt,
    IfStmt,
    Stmt,
    WriteStmt,
    collect_frequent_expressions,
    rewrite_expressions,
    transform_statements,
    walk_statements,
)
from .loop_invariant_code_motion import hoist_invariant_effects

_MIN_TRIP_COUNT = 16
_MAX_VERSIONED_NODES = 500
"""In a larger loop, the branches cost too little to repay compiling it twice."""


def version_loops(body: Body) -> Body:
    """Version the outermost loops of `body` in which the condition of a rare branch is invariant."""
    return tuple(_version_statement(statement) for statement in body)


def _version_statement(statement: Stmt) -> Stmt:
    conditions = _find_invariant_conditions(statement) if isinstance(statement, ForStmt) else []
    if not conditions:
        return statement.map_bodies(version_loops)
    rare_version = _assume_conditions(statement, conditions, TRUE) if len(conditions) == 1 else (statement,)
    frequent_version = hoist_invariant_effects(
        version_loops(_assume_conditions(statement, conditions, FALSE))
    )
    return IfStmt(
        reduce(Expr.__or__, conditions), _rename_local_scalars(rare_version), frequent_version, is_rare=True
    )


def _find_invariant_conditions(loop: ForStmt) -> list[Expr]:
    """Return the invariant conditions of the rare branches in `loop`, if versioning it is profitable."""
    conditions = dict.fromkeys(
        statement.condition
        for statement in walk_statements(loop.body)
        if isinstance(statement, IfStmt)
        and statement.is_rare
        and loop.writes.isdisjoint(statement.condition.reads)
    )
    if not conditions or loop.trip_count.high < _MIN_TRIP_COUNT or not _can_copy(loop):
        return []
    varying_nodes = walk_nodes(
        collect_frequent_expressions(loop.body), lambda node: not loop.writes.isdisjoint(node.reads)
    )
    return list(conditions) if sum(1 for _ in varying_nodes) <= _MAX_VERSIONED_NODES else []


def _can_copy(loop: ForStmt) -> bool:
    """Return whether the locals of `loop` are all scalars that no inner trip count reads."""
    return all(isinstance(buffer, Buffer) and buffer.is_scalar for buffer in loop.local_buffers) and all(
        loop.local_buffers.isdisjoint(statement.induction_variable.limit.reads)
        for statement in walk_statements(loop.body)
        if isinstance(statement, ForStmt)
    )


def _rename_local_scalars(loops: Body) -> Body:
    """Give `loops` their own local scalars. Two versions may have different vector widths."""
    copies = {
        buffer: replace(buffer)
        for loop in loops
        for buffer in loop.local_buffers
        if isinstance(buffer, Buffer)
    }
    rewrite = make_rewriter({make_load(buffer): make_load(copy) for buffer, copy in copies.items()}.get)

    def rename_statement(statement: Stmt) -> Body:
        if isinstance(statement, WriteStmt) and statement.buffer in copies:
            statement = replace(statement, buffer=copies[statement.buffer])
        return (statement.map_expressions(rewrite),)

    return transform_statements(loops, rename_statement)


def _assume_conditions(loop: Stmt, conditions: Sequence[Expr], truth_value: Expr) -> Body:
    """Return `loop`, simplified for the case that each of `conditions` equals `truth_value`."""
    replacements = dict.fromkeys(conditions, truth_value)
    replacements |= {~condition: ~truth_value for condition in conditions}
    return rewrite_expressions((loop,), make_rewriter(replacements.get))
