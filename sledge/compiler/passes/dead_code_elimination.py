"""Dead code elimination, by flow-insensitive liveness analysis of entire buffers."""

from collections import defaultdict

from ..ir.buffers import Buffer
from ..ir.expressions import Source
from ..ir.statements import (
    JACOBIAN,
    TARGET,
    Body,
    CallStmt,
    CheckStmt,
    WhileStmt,
    WriteStmt,
    transform_statements,
)


def eliminate_dead_code(body: Body) -> Body:
    """Remove the declarations of, and the stores to, local buffers that no observable effect depends on.

    The effects are the target, the Jacobian, non-local stores, checks, calls and `while` conditions.
    """
    dependencies: defaultdict[Source, set[Source]] = defaultdict(set)
    live: set[Source] = {TARGET, JACOBIAN}

    def visit_block(statements: Body, control_dependencies: frozenset[Source]) -> None:
        for statement in statements:
            required = control_dependencies.union(*(expression.reads for expression in statement.expressions))
            if isinstance(statement, CheckStmt | WhileStmt | CallStmt):
                live.update(required)
            if isinstance(statement, WriteStmt):
                dependencies[statement.buffer].update(required)
                if isinstance(statement, CallStmt) or not statement.buffer.is_local:
                    live.add(statement.buffer)
            for nested in statement.bodies:
                visit_block(nested, required)

    visit_block(body, frozenset())
    worklist = list(live)
    while worklist:
        newly_live = dependencies.pop(worklist.pop(), set()) - live
        live |= newly_live
        worklist += newly_live
    dead = {source for source in dependencies if isinstance(source, Buffer)}
    return transform_statements(
        body,
        lambda statement: () if isinstance(statement, WriteStmt) else (statement,),
        lambda statement: not dead.isdisjoint(statement.writes),
    )
