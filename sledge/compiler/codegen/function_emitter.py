"""Emits the LLVM function of one entry point: its control flow, checks and vectorized loops."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from sledge.density import ERROR_SITE, FATAL, STATUS, STOP, STOPPED
from sledge.frontend.stan.ast import Location
from sledge.spec.compiler_limits import MAX_DYNAMIC_ELEMENTS

from ..ir.dependence import find_loop_invariants
from ..ir.expressions import Expr, make_load, to_real
from ..ir.statements import (
    TARGET,
    Body,
    CallStmt,
    CheckSite,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    IfStmt,
    ResizeStmt,
    Stmt,
    StoreStmt,
    WhileStmt,
    walk_statements,
)
from .expression_emitter import ExpressionEmitter, VectorContext
from .external_calls import emit_external_call
from .llvm_builder import LlvmFunctionBuilder, format_lane_indices, format_literal, format_type
from .loop_vectorization import LoopVectorization, VectorizationPlan, get_varying_sources, is_long_running
from .memory import HAS_NUMERICAL_FAILURE, NUMERICAL_FAILURE_SITE, BufferAllocator
from .store_emitter import StoreEmitter

_HEAP_OVERFLOW = CheckSite(
    FATAL,
    Location(1, 1),
    f"variables with run-time sizes exceed the limit of {MAX_DYNAMIC_ELEMENTS} elements",
)


class FunctionEmitter:
    """Emits statements, and vectorizes the loops in `plan`. Each check is appended to `check_sites`."""

    def __init__(
        self,
        llvm: LlvmFunctionBuilder,
        plan: VectorizationPlan,
        check_sites: list[CheckSite],
        *,
        is_log_density: bool,
    ) -> None:
        self._is_log_density = is_log_density
        self._llvm, self._plan, self._check_sites = llvm, plan, check_sites
        self.allocator = BufferAllocator(llvm)
        self.vector_widths: dict[Stmt, int] = {}
        """The loops that were vectorized: those of `plan` that are not nested in another of its loops."""
        self._expressions = ExpressionEmitter(llvm, self.allocator)
        self._stores = StoreEmitter(self._expressions)

    def emit_function_body(self, body: Body) -> None:
        """Emit `body`, a return of the target, and the error block, which returns -inf."""
        llvm = self._llvm
        self._emit_block(body)
        llvm.emit(f"ret double {self._expressions.emit_expr(make_load(TARGET))}")
        llvm.start_block("fault")
        llvm.emit(f"ret double {format_literal(-math.inf, 'real')}")

    def _emit_block(self, body: Body) -> None:
        for statement in body:
            match statement:
                case StoreStmt():
                    self._stores.emit_store(statement)
                case DeclareStmt():
                    self._emit_declaration(statement)
                case CheckStmt():
                    self._emit_check(statement)
                case CallStmt():
                    emit_external_call(self._expressions, statement)
                case IfStmt():
                    self._emit_if(statement)
                case ForStmt() | WhileStmt():
                    self._emit_loop(statement)

    def _emit_declaration(self, declaration: DeclareStmt) -> None:
        """Allocate the declared buffer on the heap if its capacity is unknown, and fill it if requested."""
        buffer, allocator, context = declaration.buffer, self.allocator, self._expressions.vector_context
        self._expressions.invalidate_sources((buffer,))
        width = context.width if context else 1
        if buffer.capacity is None:
            element_count = self._expressions.emit_expr(declaration.length)
            with self._llvm.emit_exit_unless(allocator.emit_has_heap_space(element_count)):
                self._emit_check_failure(_HEAP_OVERFLOW, [])
            allocator.emit_heap_allocation(buffer, element_count)
        else:
            element_count = str(buffer.capacity * width)
        if declaration.fill:
            # A double with all bits set is a NaN.
            byte = -1 if declaration.fill == "nan" else 0
            allocator.emit_memset(allocator.emit_base_pointer(buffer, width), element_count, byte)

    def _emit_check(self, check: CheckStmt) -> None:
        """Emit `check`. In a vectorized loop, a failure reports the values of the first failing lane."""
        expressions, llvm = self._expressions, self._llvm
        context = expressions.vector_context
        if context is None:
            with llvm.emit_exit_unless(expressions.emit_expr(check.condition)), expressions.enter_scope(None):
                self._emit_check_failure(
                    check.site, [expressions.emit_expr(to_real(value)) for value in check.values]
                )
            return
        failing_lanes = self._emit_mask_bits(self._emit_mask(context, ~check.condition), context.width)
        bits_type, vector_type = f"i{context.width}", format_type("real", context.width)
        all_pass = llvm.emit_value(f"icmp eq {bits_type} {failing_lanes}, 0")
        with llvm.emit_exit_unless(all_pass), expressions.enter_scope(context):
            lane = llvm.emit_call(
                bits_type, f"@llvm.cttz.{bits_type}", (bits_type, failing_lanes), ("i1", "true")
            )
            vectors = [expressions.emit_expr(to_real(value), context.width) for value in check.values]
            values = [
                llvm.emit_value(f"extractelement {vector_type} {vector}, {bits_type} {lane}")
                for vector in vectors
            ]
            self._emit_check_failure(check.site, values)

    def _emit_check_failure(self, site: CheckSite, values: list[str]) -> None:
        """Store the index of `site` and the `values` in the header, and return with the site's status.

        After a numerical failure, a log density records them separately and returns NaN with no status.
        """
        self._check_sites.append(site)
        returns_nan = site.is_numerical_failure and self._is_log_density
        record = [format_literal(len(self._check_sites) - 1, "real"), *values]
        for slot, value in enumerate(record, NUMERICAL_FAILURE_SITE if returns_nan else ERROR_SITE):
            self._emit_header_store(slot, value)
        if returns_nan:
            self._emit_header_store(HAS_NUMERICAL_FAILURE, format_literal(1, "real"))
            self._llvm.emit(f"ret double {format_literal(math.nan, 'real')}")
        else:
            self._emit_error_return(site.status)

    def _emit_header_store(self, slot: int, value: str) -> None:
        self._llvm.emit(f"store double {value}, ptr {self.allocator.emit_offset_pointer('%workspace', slot)}")

    def _emit_error_return(self, status: int) -> None:
        """Store `status` in the header, and branch to the block that returns -inf."""
        self._emit_header_store(STATUS, format_literal(status, "real"))
        self._llvm.emit("br label %fault")

    def _emit_mask(self, context: VectorContext, condition: Expr) -> str:
        """Return the mask of the active lanes in which `condition` is true."""
        mask = self._expressions.emit_expr(condition, context.width)
        return (
            self._llvm.emit_value(f"and <{context.width} x i1> {mask}, {context.mask}")
            if context.mask
            else mask
        )

    def _emit_mask_bits(self, mask: str, width: int) -> str:
        """Convert the vector `mask` to an integer with one bit for each lane."""
        return self._llvm.emit_value(f"bitcast <{width} x i1> {mask} to i{width}")

    def _emit_if(self, statement: IfStmt) -> None:
        """Emit `statement`. If its condition differs between lanes, each arm runs under a mask."""
        expressions, context = self._expressions, self._expressions.vector_context
        # Both conditions are evaluated first, because the first arm may modify what they read.
        arms: list[tuple[Body, str, VectorContext | None]] = []
        for body, condition in (
            (statement.body, statement.condition),
            (statement.else_body, ~statement.condition),
        ):
            if body and context and expressions.get_width(condition) > 1:
                mask = self._emit_mask(context, condition)
                is_taken = self._llvm.emit_value(
                    f"icmp ne i{context.width} {self._emit_mask_bits(mask, context.width)}, 0"
                )
                arms.append((body, is_taken, replace(context, mask=mask, is_in_divergent_branch=True)))
            elif body:
                arms.append((body, expressions.emit_expr(condition), context))
        for body, is_taken, arm_context in arms:
            is_rare = statement.is_rare and body is statement.body
            with self._llvm.emit_if(is_taken, is_rare=is_rare), expressions.enter_scope(arm_context):
                self._emit_block(body)

    def _emit_loop(self, loop: ForStmt | WhileStmt) -> None:
        """Emit the loop-invariant expressions of `loop`, and then the loop itself."""
        expressions = self._expressions
        trip_count = expressions.emit_expr(loop.trip_count) if isinstance(loop, ForStmt) else ""
        for invariant in find_loop_invariants(loop):
            expressions.emit_expr(invariant, expressions.get_width(invariant))
        expressions.invalidate_sources(loop.writes)
        if isinstance(loop, WhileStmt):
            self._emit_while(loop)
        elif expressions.vector_context is None and loop in self._plan.loops:
            self.vector_widths[loop] = self._plan.loops[loop].width
            self._emit_vectorized_loop(self._plan.loops[loop], trip_count)
        else:
            self._emit_sequential_loop(loop, trip_count)
        expressions.invalidate_sources(loop.writes)

    def _emit_sequential_loop(self, loop: ForStmt, trip_count: str) -> None:
        """Emit `loop` with one iteration at a time. It may be nested in a vectorized loop."""
        llvm = self._llvm
        with (
            self._emit_if_positive(trip_count, loop.trip_count.low > 0),
            llvm.emit_counted_loop(trip_count) as index,
        ):
            if loop.is_reversed:
                index = llvm.emit_value(f"sub i64 {llvm.emit_value(f'sub i64 {trip_count}, 1')}, {index}")
            with self._enter_iteration(loop, self._expressions.vector_context):
                self._expressions.bind_value(loop.induction_variable.value, index)
                self._emit_block(loop.body)

    def _emit_while(self, loop: WhileStmt) -> None:
        llvm = self._llvm
        header = llvm.create_label()
        llvm.enter_block(header)
        with self._expressions.enter_scope(None), llvm.emit_if(self._expressions.emit_expr(loop.condition)):
            with self._enter_iteration(loop, None):
                self._emit_block(loop.body)
            llvm.emit(f"br label %{header}")
            llvm.start_block(llvm.create_label())

    def _emit_vectorized_loop(self, vectorization: LoopVectorization, trip_count: str) -> None:
        """Emit a loop that runs `width` iterations at a time. Lanes beyond `trip_count` are masked off."""
        llvm, loop, width = self._llvm, vectorization.loop, vectorization.width
        has_no_remainder = loop.trip_count.is_constant and loop.trip_count.constant_int % width == 0
        with (
            self._stores.privatize_reductions(loop, width, vectorization.carried_buffers),
            self._emit_if_positive(trip_count, loop.trip_count.low > 0),
        ):
            self._emit_vector_iteration(vectorization, vectorization.prologue, "0", None)
            if vectorization.peel_remainder and not has_no_remainder:
                unmasked_count = llvm.emit_value(f"and i64 {trip_count}, {-width}")
                with (
                    self._emit_if_positive(unmasked_count, loop.trip_count.low >= width),
                    llvm.emit_counted_loop(unmasked_count, width) as first_index,
                ):
                    self._emit_vector_iteration(vectorization, loop.body, first_index, None)
                with llvm.emit_if(llvm.emit_value(f"icmp ne i64 {unmasked_count}, {trip_count}")):
                    self._emit_vector_iteration(vectorization, loop.body, unmasked_count, trip_count)
            else:
                fits_one_vector = loop.trip_count.high <= width
                with (
                    nullcontext("0")
                    if fits_one_vector
                    else llvm.emit_counted_loop(trip_count, width) as first_index
                ):
                    self._emit_vector_iteration(
                        vectorization, loop.body, first_index, None if has_no_remainder else trip_count
                    )
            self._emit_vector_iteration(vectorization, vectorization.epilogue, "0", None)

    def _emit_vector_iteration(
        self, vectorization: LoopVectorization, body: Body, first_index: str, limit: str | None
    ) -> None:
        """Emit `body` for one vector of indices from `first_index`, masking off lanes from `limit` on."""
        if not body:
            return
        expressions, loop, width = self._expressions, vectorization.loop, vectorization.width
        emit_value, llvm_type = self._llvm.emit_value, format_type("int", width)
        first_indices = expressions.emit_splat(first_index, "int", width)
        indices = emit_value(f"add {llvm_type} {first_indices}, {format_lane_indices(width)}")
        mask = limit and emit_value(
            f"icmp slt {llvm_type} {indices}, {expressions.emit_splat(limit, 'int', width)}"
        )
        carried, loop_index = vectorization.carried_buffers, loop.induction_variable.value
        context = VectorContext(
            width, loop_index, get_varying_sources(loop) | carried, first_index, mask, carried_buffers=carried
        )
        expressions.invalidate_sources(loop.writes)
        with self._enter_iteration(loop, context):
            expressions.bind_value(loop_index, indices, width)
            self._emit_block(body)

    @contextmanager
    def _emit_if_positive(self, count: str, is_provably_positive: bool) -> Iterator[None]:
        """Execute the `with` block only if `count > 0`, with no test if `is_provably_positive`."""
        llvm = self._llvm
        with (
            nullcontext()
            if is_provably_positive
            else llvm.emit_if(llvm.emit_value(f"icmp sgt i64 {count}, 0"))
        ):
            yield

    @contextmanager
    def _enter_iteration(self, loop: ForStmt | WhileStmt, context: VectorContext | None) -> Iterator[None]:
        """Wrap an iteration of `loop`: poll the stop flag (cancellation) first, and free its heap last."""
        llvm = self._llvm
        if is_long_running(loop):
            stop_flag = llvm.emit_value(
                f"load volatile i64, ptr {self.allocator.emit_offset_pointer('%workspace', STOP)}"
            )
            with llvm.emit_exit_unless(llvm.emit_value(f"icmp eq i64 {stop_flag}, 0")):
                self._emit_error_return(STOPPED)
        with ExitStack() as cleanup:
            if _can_free_heap_after_iteration(loop):
                heap_top = llvm.emit_value(f"load i64, ptr {self.allocator.heap_top_slot}")
                cleanup.callback(llvm.emit, f"store i64 {heap_top}, ptr {self.allocator.heap_top_slot}")
            cleanup.enter_context(self._expressions.enter_scope(context))
            yield


def _can_free_heap_after_iteration(loop: ForStmt | WhileStmt) -> bool:
    """Return whether an iteration of `loop` allocates heap memory, none of which outlives the iteration."""
    allocations = [
        statement
        for statement in walk_statements(loop.body)
        if isinstance(statement, DeclareStmt) and statement.buffer.capacity is None
    ]
    return bool(allocations) and all(
        allocation.buffer in loop.local_buffers
        for allocation in allocations
        if isinstance(allocation, ResizeStmt)
    )
