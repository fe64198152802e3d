"""Static analysis of which real expressions can be infinite or NaN."""

import math
from enum import IntEnum
from functools import cached_property

from .buffers import Buffer
from .expressions import Expr, LoadExpr
from .opcodes import Opcode
from .rewriting import walk_nodes
from .statements import Body, StoreStmt, walk_statements


def is_always_finite(value: Expr) -> bool:
    """Return whether `value` is piecewise polynomial in finite constants and loads of finite buffers."""
    if value.is_constant:
        return math.isfinite(value.constant_value)
    nodes = walk_nodes([value], lambda node: node.dtype == "real" and not isinstance(node, LoadExpr))
    return all(node.dtype != "real" or _preserves_finiteness(node) for node in nodes)


def _preserves_finiteness(node: Expr) -> bool:
    """Return whether the real `node` is finite if its arguments are, barring overflow of a polynomial."""
    if isinstance(node, LoadExpr):
        return node.buffer.is_finite
    return math.isfinite(node.constant_value) if node.is_constant else not _can_have_singularity(node)


def _can_have_singularity(node: Expr) -> bool:
    """Return whether the operation of `node` can map finite arguments to an infinity or NaN."""
    if node.opcode is Opcode.DIV:
        return not (node.args[1].low > 0 or node.args[1].high < 0)
    return node.opcode is Opcode.CALL


class _DataDependence(IntEnum):
    """A lattice of the ways in which a real value depends on the data."""

    NONE = 0
    FINITE = 1
    """The data may fix the value, for example at zero, but not at an infinity."""
    SINGULAR = 2
    """The data may make the value infinite, as in `log(dose)` or `ec50 / dose`."""


class DataSingularities:
    """Finds the values in `body` that the data can make infinite at every position.

    The analysis is flow-insensitive, and only runs if it is queried.
    """

    def __init__(self, body: Body) -> None:
        self._body = body
        self._memo: dict[Expr, _DataDependence] = {}

    def is_singular(self, value: Expr) -> bool:
        return self._classify_node(value, self._buffer_dependences) is _DataDependence.SINGULAR

    @cached_property
    def _buffer_dependences(self) -> dict[Buffer, _DataDependence]:
        """The least fixed point of the dependence of each buffer that the body stores to."""
        stores = [
            statement
            for statement in walk_statements(self._body)
            if isinstance(statement, StoreStmt) and statement.buffer.dtype == "real"
        ]
        loaded = frozenset[object]().union(*(statement.reads for statement in self._body))
        dependences: dict[Buffer, _DataDependence] = {}
        while True:
            previous = dict(dependences)
            self._memo.clear()
            for store in stores:
                if store.buffer in loaded:
                    stored = self._classify_node(store.value, dependences)
                    dependences[store.buffer] = max(stored, dependences.get(store.buffer, stored))
            if dependences == previous:
                return dependences

    def _classify_node(self, node: Expr, dependences: dict[Buffer, _DataDependence]) -> _DataDependence:
        if node not in self._memo:
            self._memo[node] = self._classify_operation(node, dependences)
        return self._memo[node]

    def _classify_operation(self, node: Expr, dependences: dict[Buffer, _DataDependence]) -> _DataDependence:
        if node.dtype == "bool":
            return _DataDependence.NONE
        if node.dtype == "int" or (node.is_constant and node.constant_value == 0):
            return _DataDependence.FINITE
        if node.is_constant:
            return _DataDependence.SINGULAR if math.isinf(node.constant_value) else _DataDependence.NONE
        if isinstance(node, LoadExpr):
            if node.buffer.contents is None:
                return dependences.get(node.buffer, _DataDependence.NONE)
            return _DataDependence.FINITE if node.buffer.is_finite else _DataDependence.SINGULAR
        arguments = [self._classify_node(argument, dependences) for argument in node.args]
        singular_arguments = arguments[1:] if node.opcode is Opcode.DIV else arguments
        if _can_have_singularity(node) and any(singular_arguments):
            return _DataDependence.SINGULAR
        return max(arguments)
