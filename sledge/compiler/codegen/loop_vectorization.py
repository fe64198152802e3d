"""Loop vectorization: the legality analysis, and the cost model that selects loops and their vector widths.

Costs are static operation counts, never timings, so a program always compiles to the same code on one CPU.
"""

import math
from dataclasses import dataclass

from ..ir.buffers import PADDING, Buffer
from ..ir.dependence import (
    find_access_indices,
    find_reduction_buffers,
    get_stride,
    has_independent_iterations,
)
from ..ir.expressions import CallExpr, Expr, LoadExpr, Source
from ..ir.opcodes import Opcode
from ..ir.rewriting import walk_nodes
from ..ir.statements import (
    Body,
    CallStmt,
    DeclareStmt,
    ForStmt,
    LapackCallStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
    collect_frequent_expressions,
    get_frequent_bodies,
    walk_statements,
)
from .log_sums import RunningProduct, convert_log_sums_to_products
from .symbols import INTRINSICS
from .vector_math import VECTOR_EXPANSIONS

_DEFAULT_TRIP_COUNT = 16
"""The estimate for a trip count that is unknown at compile time."""
_CALL_COST, _EXPANSION_COST, _DIVISION_COST = 40, 25, 6
_COMPILE_COST = 2e5
"""The number of operations that run in the time that it takes to compile one vector instruction."""
_MAX_PEELED_CODE_SIZE, _MAX_INTERLEAVED_CODE_SIZE = 80, 150
_MAX_WORK_WITHOUT_POLLING = 1e7
_MAX_PRIVATE_ARRAY_ELEMENTS = 4096

_INDEX_OPCODES = frozenset((Opcode.AFFINE, Opcode.INDUCTION_VARIABLE))
_FREE_OPCODES = _INDEX_OPCODES | {Opcode.NEG}
_SCALARIZED_OPCODES = frozenset(
    (Opcode.INT_DIV, Opcode.INT_REM, Opcode.INT_MUL, Opcode.TO_INT, Opcode.TO_REAL)
)
"""The operations that are costed as one scalar operation for each lane."""

type _VectorLoop = tuple[ForStmt, int] | None
"""The enclosing vectorized loop and its width, or None in scalar code."""


@dataclass(frozen=True)
class LoopVectorization:
    """How to vectorize one loop. `loop` is that loop after its sums of logarithms became `products`."""

    loop: ForStmt
    width: int
    peel_remainder: bool
    """Emit the body twice: unmasked for the full vectors, and masked for the remainder."""
    products: list[RunningProduct]

    @property
    def carried_buffers(self) -> frozenset[Source]:
        """The per-lane scalars that keep their values from one vector iteration to the next."""
        return frozenset(
            buffer for product in self.products for buffer in (product.mantissa, product.exponent)
        )

    @property
    def prologue(self) -> Body:
        """The statements that every lane runs before the loop."""
        return tuple(statement for product in self.products for statement in product.build_prologue())

    @property
    def epilogue(self) -> Body:
        """The statements that every lane runs after the loop."""
        return tuple(statement for product in self.products for statement in product.build_epilogue())


def estimate_trip_count(statement: Stmt) -> float:
    """Estimate how often one execution of `statement` runs its body. It is 1 for anything but a loop."""
    if isinstance(statement, ForStmt):
        trip_count = statement.trip_count
        return trip_count.high if trip_count.is_constant else min(_DEFAULT_TRIP_COUNT, trip_count.high)
    return _DEFAULT_TRIP_COUNT if isinstance(statement, WhileStmt) else 1


def is_long_running(statement: Stmt) -> bool:
    """Return whether `statement` may run long enough that it must poll the stop flag."""
    return _compute_max_work(statement) > _MAX_WORK_WITHOUT_POLLING


def _compute_max_work(statement: Stmt) -> float:
    """Return an upper bound on the number of statements that one execution of `statement` runs."""
    if isinstance(statement, WhileStmt):
        return math.inf
    max_trip_count = max(statement.trip_count.high, 1) if isinstance(statement, ForStmt) else 1
    return max_trip_count * (
        1 + sum(_compute_max_work(nested) for body in statement.bodies for nested in body)
    )


class VectorizationPlan:
    """The loops of `body` to vectorize, given the number of calls that amortize the compile time."""

    def __init__(self, body: Body, register_width: int, expected_calls: float) -> None:
        self.loops: dict[Stmt, LoopVectorization] = {}
        self._register_width = register_width
        self.cost = self._estimate_block_cost(body, None, None, expected_calls)
        """The estimated operation count of one execution of `body` under this plan."""

    def _estimate_block_cost(
        self, body: Body, enclosing_loop: Stmt | None, vector_loop: _VectorLoop, execution_count: float
    ) -> float:
        """Estimate the cost of one execution of `body`, and plan its loops unless it is inside `vector_loop`.

        Expressions that are invariant in `enclosing_loop` are free, as they are emitted before that loop.
        """
        roots = (expression for statement in body for expression in statement.expressions)
        cost = 0.0
        for node in walk_nodes(roots):
            if node.reads and (enclosing_loop is None or not enclosing_loop.writes.isdisjoint(node.reads)):
                cost += self._estimate_node_cost(node, vector_loop)
        for statement in body:
            if isinstance(statement, ForStmt) and vector_loop is None:
                cost += self._plan_loop(statement, execution_count)
                continue
            if isinstance(statement, StoreStmt) and not statement.buffer.is_scalar:
                cost += 2 * self._estimate_access_cost(statement.index, vector_loop)
            elif isinstance(statement, CallStmt):
                buffers = statement.passed_buffers if isinstance(statement, LapackCallStmt) else []
                cost += _CALL_COST + sum(buffer.capacity or 0 for buffer in buffers) ** 1.5
            elif isinstance(statement, DeclareStmt) and statement.fill:
                cost += (
                    (statement.buffer.capacity or _DEFAULT_TRIP_COUNT)
                    * (vector_loop[1] if vector_loop else 1)
                    / 4
                )
            for nested in get_frequent_bodies(statement):
                loop = statement if isinstance(statement, ForStmt | WhileStmt) else enclosing_loop
                trip_count = estimate_trip_count(statement)
                cost += trip_count * (
                    1 + self._estimate_block_cost(nested, loop, vector_loop, execution_count * trip_count)
                )
        return cost

    def _plan_loop(self, loop: ForStmt, execution_count: float) -> float:
        """Add `loop` to `loops` if vectorizing it is legal and repays its compile time; return its cost."""
        trip_count = estimate_trip_count(loop)
        scalar_cost = trip_count * (
            2 + self._estimate_block_cost(loop.body, loop, None, execution_count * trip_count)
        )
        if trip_count < 2 or scalar_cost * execution_count < 10 * _COMPILE_COST or not _can_vectorize(loop):
            return scalar_cost
        width = self._choose_width(loop)
        iteration_cost = 2 + self._estimate_block_cost(loop.body, loop, (loop, width), execution_count)
        vector_cost = math.ceil(trip_count / width) * iteration_cost + 6 * len(find_reduction_buffers(loop))
        total_saving = (scalar_cost - vector_cost) * execution_count
        if vector_cost > 0.85 * scalar_cost or total_saving < _COMPILE_COST * _estimate_code_size(loop):
            return scalar_cost
        rewritten, products = convert_log_sums_to_products(loop) if trip_count >= 10 * width else (loop, [])
        peel_remainder = trip_count >= 8 * width and _estimate_code_size(loop) <= _MAX_PEELED_CODE_SIZE
        self.loops[loop] = LoopVectorization(rewritten, width, peel_remainder, products)
        return vector_cost

    def _choose_width(self, loop: ForStmt) -> int:
        """Return the vector width for `loop`: the register width times an interleave factor.

        Interleaving hides the latency of long dependency chains. A large body has enough independent ones.
        """
        interleave_factor, trip_count = 1, estimate_trip_count(loop)
        if _estimate_code_size(loop) <= _MAX_INTERLEAVED_CODE_SIZE and trip_count >= 2 * self._register_width:
            has_inner_loop = any(isinstance(statement, ForStmt) for statement in loop.body)
            interleave_factor = 4 if has_inner_loop and trip_count >= 256 else 2
        return min(interleave_factor * self._register_width, PADDING)

    def _estimate_node_cost(self, node: Expr, vector_loop: _VectorLoop) -> float:
        """Estimate the cost of the operation of `node`, excluding its arguments."""
        if isinstance(node, LoadExpr):
            return 0 if node.buffer.is_scalar else self._estimate_access_cost(node.index, vector_loop)
        if node.opcode in _FREE_OPCODES:
            return 0
        width = (
            vector_loop[1]
            if vector_loop and not get_varying_sources(vector_loop[0]).isdisjoint(node.reads)
            else 1
        )
        register_count = math.ceil(width / self._register_width)
        if isinstance(node, CallExpr) and node.primitive.name not in INTRINSICS:
            return (
                register_count * _EXPANSION_COST
                if node.primitive.name in VECTOR_EXPANSIONS
                else width * _CALL_COST
            )
        if node.opcode in _SCALARIZED_OPCODES:
            return width * 2
        return register_count * (_DIVISION_COST if node.opcode in (Opcode.DIV, Opcode.CALL) else 1)

    def _estimate_access_cost(self, index: Expr, vector_loop: _VectorLoop) -> float:
        """Estimate the cost of a scalar, contiguous, gather or scatter access at `index`."""
        if vector_loop is None:
            return 1
        loop, width = vector_loop
        is_contiguous = get_stride(index, loop.induction_variable.value, get_varying_sources(loop)) in (0, 1)
        return width / self._register_width if is_contiguous else 2 * width


def get_varying_sources(loop: ForStmt) -> frozenset[Source]:
    """Return the sources that have a separate value in each lane when `loop` is vectorized."""
    return loop.local_buffers | {loop.induction_variable}


def _estimate_code_size(loop: ForStmt) -> int:
    """Estimate the number of instructions in the vectorized body of `loop`."""
    loop_index, varying_sources = loop.induction_variable.value, get_varying_sources(loop)
    size = 0
    for node in walk_nodes(
        collect_frequent_expressions(loop.body), lambda node: not loop.writes.isdisjoint(node.reads)
    ):
        if isinstance(node, LoadExpr) and get_stride(node.index, loop_index, varying_sources) not in (0, 1):
            size += _EXPANSION_COST
        elif not loop.writes.isdisjoint(node.reads) and node.opcode not in _INDEX_OPCODES:
            size += _EXPANSION_COST if isinstance(node, CallExpr) else 1
    return size


def _can_vectorize(loop: ForStmt) -> bool:
    """Return whether vectorizing `loop` is legal.

    Its iterations must be independent and contain no `while` and no external call. Inner trip counts, and
    the indices of its local arrays, must be uniform across lanes, and those arrays must be small.
    """
    is_uniform = get_varying_sources(loop).isdisjoint
    for statement in walk_statements(loop.body):
        if isinstance(statement, WhileStmt | CallStmt) or (
            isinstance(statement, ForStmt) and not is_uniform(statement.trip_count.reads)
        ):
            return False
    for buffer in loop.local_buffers:
        if isinstance(buffer, Buffer) and not buffer.is_scalar:
            if buffer.capacity is None or buffer.capacity > _MAX_PRIVATE_ARRAY_ELEMENTS:
                return False
            if not all(is_uniform(index.reads) for index in find_access_indices(buffer, loop.body)):
                return False
    return has_independent_iterations(loop)
