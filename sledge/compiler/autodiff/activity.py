"""Activity analysis: the buffers whose values may depend on a set of inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ..ir.expressions import Expr, Source
from ..ir.statements import Stmt, StoreStmt


def find_dependent_buffers(
    statements: Iterable[Stmt],
    inputs: Iterable[Source],
    get_sources: Callable[[Expr], Iterable[Source]] = lambda value: value.gradient_sources,
) -> frozenset[Source]:
    """Return `inputs`, and the real buffers that the stores among `statements` derive from them.

    `get_sources` returns the buffers that a stored value derives from. The analysis is flow-insensitive, and
    does not enter nested blocks.
    """
    dependents: defaultdict[Source, set[Source]] = defaultdict(set)
    for statement in statements:
        if isinstance(statement, StoreStmt) and statement.buffer.dtype == "real":
            for source in get_sources(statement.value):
                dependents[source].add(statement.buffer)
    reached, worklist = set[Source](), list(inputs)
    while worklist:
        reached.add(source := worklist.pop())
        worklist += dependents.pop(source, ())
    return frozenset(reached)
