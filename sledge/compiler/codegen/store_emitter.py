"""Emits stores. A reduction in a vectorized loop accumulates per lane, and is summed after the loop."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..ir.buffers import Buffer, DType, make_scalar_buffer
from ..ir.dependence import find_reduction_buffers, get_stride
from ..ir.expressions import Expr, Source
from ..ir.statements import ForStmt, StoreStmt, walk_statements
from .expression_emitter import ExpressionEmitter, VectorContext
from .llvm_builder import format_intrinsic_suffix, format_literal, format_type
from .loop_vectorization import estimate_trip_count, get_varying_sources

_MAX_PRIVATIZED_ELEMENTS = 2**15


class StoreEmitter:
    """Emits a `StoreStmt` as a scalar store, a vector store, a scatter or a reduction."""

    def __init__(self, expressions: ExpressionEmitter) -> None:
        self._expressions = expressions
        self._llvm, self._allocator = expressions.llvm, expressions.allocator
        self._private_accumulators: dict[tuple[Buffer, Expr], Buffer] = {}
        """Maps the `(buffer, index)` of each reduction in the current loop to its per-lane accumulator."""
        self._discard_slot = self._llvm.emit_alloca("i64")
        """The destination of the inactive lanes of a scatter."""

    def emit_store(self, store: StoreStmt) -> None:
        """Emit `store`, and invalidate the available expressions that read its buffer."""
        expressions, buffer = self._expressions, store.buffer
        if expressions.vector_context is None:
            pointer = expressions.emit_element_pointer(buffer, store.index)
            self._emit_update(
                pointer, expressions.emit_expr(store.value), buffer.dtype, 1, store.is_accumulation
            )
        else:
            self._emit_vector_store(store, expressions.vector_context)
        expressions.invalidate_sources((buffer,))

    @contextmanager
    def privatize_reductions(
        self, loop: ForStmt, width: int, carried_buffers: frozenset[Source]
    ) -> Iterator[None]:
        """Give the reductions of `loop` per-lane accumulators in the `with` block, and then sum the lanes.

        A reduction at an invariant index gets a vector register, and a small array gets a copy for each lane.
        """
        expressions, allocator, llvm = self._expressions, self._allocator, self._llvm
        reduction_buffers = find_reduction_buffers(loop) - carried_buffers
        registers: dict[tuple[Buffer, Expr], Buffer] = {}
        copies: dict[Buffer, Buffer] = {}
        for store in walk_statements(loop.body):
            if isinstance(store, StoreStmt) and store.buffer in reduction_buffers:
                buffer, key = store.buffer, (store.buffer, store.index)
                if loop.writes.isdisjoint(store.index.reads):
                    self._private_accumulators[key] = registers.setdefault(
                        key, make_scalar_buffer(buffer.dtype)
                    )
                elif _should_privatize_array(store, loop, width):
                    self._private_accumulators[key] = copies.setdefault(
                        buffer, Buffer(buffer.dtype, buffer.capacity)
                    )
        for register in registers.values():
            llvm_type = format_type(register.dtype, width)
            llvm.emit(
                f"store {llvm_type} zeroinitializer, ptr {allocator.emit_base_pointer(register, width)}"
            )
        for copy in copies.values():
            allocator.emit_memset(
                allocator.emit_base_pointer(copy, width), str((copy.capacity or 0) * width), 0
            )
        yield
        self._private_accumulators = {}
        for (buffer, index), register in registers.items():
            destination = expressions.emit_element_pointer(buffer, index)
            self._flush_accumulator(
                destination, allocator.emit_base_pointer(register, width), buffer.dtype, width
            )
        for buffer, copy in copies.items():
            with llvm.emit_counted_loop(str(buffer.capacity)) as offset:
                copy_start = allocator.emit_base_pointer(copy, width)
                source = allocator.emit_offset_pointer(
                    copy_start, llvm.emit_value(f"mul i64 {offset}, {width}")
                )
                destination = allocator.emit_offset_pointer(allocator.emit_base_pointer(buffer), offset)
                self._flush_accumulator(destination, source, buffer.dtype, width)

    def _emit_vector_store(self, store: StoreStmt, context: VectorContext) -> None:
        """Emit `store` for all active lanes, in the cheapest form that its buffer and its index allow."""
        expressions, index, width = self._expressions, store.index, context.width
        buffer = self._private_accumulators.get((store.buffer, index), store.buffer)
        dtype, value = buffer.dtype, expressions.emit_expr(store.value, width)
        is_private = buffer in context.varying_sources
        # Lanes beyond the trip count may write their private variables, since nothing reads the results.
        needs_mask = not is_private or context.is_in_divergent_branch or buffer in context.carried_buffers
        mask = context.mask if needs_mask else None
        if mask and store.is_accumulation:
            value, mask = expressions.emit_select(mask, value, "zeroinitializer", dtype, width), None
        is_privatized = is_private or buffer is not store.buffer
        has_uniform_index = buffer.is_scalar or expressions.get_width(index) == 1
        if is_privatized and has_uniform_index:
            pointer = expressions.emit_element_pointer(buffer, index, width)
            self._emit_update(pointer, value, dtype, width, store.is_accumulation, mask)
        elif has_uniform_index:
            pointer = expressions.emit_element_pointer(buffer, index)
            self._emit_update(pointer, self._emit_horizontal_sum(value, dtype, width), dtype, 1, True)
        elif is_privatized or not (start := expressions.emit_contiguous_pointer(buffer, index)):
            pointers = expressions.emit_lane_pointers(buffer, index, is_privatized=is_privatized)
            self._emit_scatter(pointers, value, dtype, store.is_accumulation, mask, width)
        elif context.mask and buffer.argument_slice:
            if store.is_accumulation:
                value = self._emit_add(expressions.emit_contiguous_load(buffer, start), value, dtype, width)
            arguments = (
                (format_type(dtype, width), value),
                ("ptr", start),
                (format_type("bool", width), context.mask),
            )
            self._llvm.emit_call(
                "void", f"@llvm.masked.store.{format_intrinsic_suffix(dtype, width)}.p0", *arguments
            )
        else:
            self._emit_update(start, value, dtype, width, store.is_accumulation, mask)

    def _emit_update(
        self,
        pointer: str,
        value: str,
        dtype: DType,
        width: int,
        is_accumulation: bool,
        mask: str | None = None,
    ) -> None:
        """Add `value` at `pointer` if `is_accumulation`, and otherwise store the lanes in `mask` there."""
        llvm_type = format_type(dtype, width)
        if is_accumulation or mask:
            old_value = self._llvm.emit_value(f"load {llvm_type}, ptr {pointer}, align 8")
            if is_accumulation:
                value = self._emit_add(old_value, value, dtype, width)
            elif mask:
                value = self._expressions.emit_select(mask, value, old_value, dtype, width)
        self._llvm.emit(f"store {llvm_type} {value}, ptr {pointer}, align 8")

    def _emit_scatter(
        self, pointers: str, values: str, dtype: DType, is_accumulation: bool, mask: str | None, width: int
    ) -> None:
        """Update memory one lane at a time, so that lanes with the same pointer accumulate correctly."""
        emit_value = self._llvm.emit_value
        for lane in range(width):
            pointer = emit_value(f"extractelement <{width} x ptr> {pointers}, i32 {lane}")
            if mask:
                is_active = emit_value(f"extractelement {format_type('bool', width)} {mask}, i32 {lane}")
                pointer = emit_value(f"select i1 {is_active}, ptr {pointer}, ptr {self._discard_slot}")
            value = emit_value(f"extractelement {format_type(dtype, width)} {values}, i32 {lane}")
            self._emit_update(pointer, value, dtype, 1, is_accumulation)

    def _emit_add(self, left: str, right: str, dtype: DType, width: int) -> str:
        instruction = "fadd contract" if dtype == "real" else "add"
        return self._llvm.emit_value(f"{instruction} {format_type(dtype, width)} {left}, {right}")

    def _emit_horizontal_sum(self, values: str, dtype: DType, width: int) -> str:
        """Return the scalar sum of the lanes of the vector `values`."""
        vector, suffix = (format_type(dtype, width), values), format_intrinsic_suffix(dtype, width)
        if dtype == "int":
            return self._llvm.emit_call("i64", f"@llvm.vector.reduce.add.{suffix}", vector)
        identity = "double", format_literal(-0.0, "real")
        return self._llvm.emit_call(
            "double", f"@llvm.vector.reduce.fadd.{suffix}", identity, vector, flags="reassoc"
        )

    def _flush_accumulator(self, destination: str, accumulator: str, dtype: DType, width: int) -> None:
        """Add the sum of the lanes at the pointer `accumulator` to the scalar at `destination`."""
        values = self._llvm.emit_value(f"load {format_type(dtype, width)}, ptr {accumulator}, align 8")
        self._emit_update(destination, self._emit_horizontal_sum(values, dtype, width), dtype, 1, True)


def _should_privatize_array(store: StoreStmt, loop: ForStmt, width: int) -> bool:
    """Return whether `loop` is long enough to repay zeroing and summing per-lane copies of the array."""
    element_count, trip_count = (store.buffer.capacity or 0) * width, estimate_trip_count(loop)
    stride = get_stride(store.index, loop.induction_variable.value, get_varying_sources(loop))
    if stride or not 0 < element_count <= _MAX_PRIVATIZED_ELEMENTS:
        return False
    if stride == 0:
        is_dense = store.buffer.is_in_bounds(store.index)
        return trip_count > width and (is_dense or element_count <= trip_count)
    return element_count <= trip_count / 2
