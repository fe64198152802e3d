"""Emits LLVM instructions for expressions, as scalars or as vectors."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..ir.buffers import Buffer, DType
from ..ir.dependence import get_stride
from ..ir.expressions import AffineExpr, BufferExpr, CallExpr, Expr, LoadExpr, Source
from ..ir.opcodes import Opcode
from .llvm_builder import (
    LlvmFunctionBuilder,
    format_intrinsic_suffix,
    format_lane_indices,
    format_literal,
    format_pointer,
    format_type,
)
from .memory import CACHE_LINE_ELEMENTS, BufferAllocator
from .symbols import INTRINSICS, resolve_special_function
from .vector_math import VECTOR_EXPANSIONS

_MAX_CACHE_RESIDENT_ELEMENTS = 2**16
"""Contiguous vector loads from a larger buffer are prefetched."""
_PREFETCH_DISTANCE = 32

_BINARY_INSTRUCTIONS = {
    Opcode.ADD: "fadd contract",
    Opcode.MUL: "fmul contract",
    Opcode.DIV: "fdiv",
    Opcode.INT_MUL: "mul",
    Opcode.AND: "and",
    Opcode.OR: "or",
    Opcode.BIT_AND: "and",
    Opcode.SHIFT_LEFT: "shl",
    Opcode.SHIFT_RIGHT: "lshr",
}
_COMPARISON_INSTRUCTIONS = {
    Opcode.LT: {"real": "fcmp olt", "int": "icmp slt"},
    Opcode.LE: {"real": "fcmp ole", "int": "icmp sle"},
    Opcode.EQ: {"real": "fcmp oeq", "int": "icmp eq"},
}


@dataclass(frozen=True)
class VectorContext:
    """The state of the vectorized loop that is being emitted. Each lane executes one iteration."""

    width: int
    loop_index: Expr
    varying_sources: frozenset[Source]
    """The sources that have a separate value in each lane."""
    first_index: str
    """The value of `loop_index` in lane 0."""
    mask: str | None
    """The active lanes, or None if all are active."""
    is_in_divergent_branch: bool = False
    carried_buffers: frozenset[Source] = frozenset()
    """The varying scalars that keep their values from one vector iteration to the next."""


class ExpressionEmitter:
    """Emits expressions, and reuses each result until one of its sources is written (value numbering)."""

    def __init__(self, llvm: LlvmFunctionBuilder, allocator: BufferAllocator) -> None:
        self.llvm = llvm
        self.allocator = allocator
        self.vector_context: VectorContext | None = None
        self._available_values: dict[tuple[Expr, int], tuple[str, int]] = {}
        """Maps `(node, width)` to its SSA name and the timestamp at which it was computed."""
        self._write_timestamps: dict[Source, int] = {}
        self._timestamps = itertools.count(1)

    @contextmanager
    def enter_scope(self, vector_context: VectorContext | None) -> Iterator[None]:
        """Emit conditionally executed code under `vector_context`. Its results are not reused afterward."""
        outer = self._available_values, self.vector_context
        self._available_values, self.vector_context = dict(self._available_values), vector_context
        yield
        self._available_values, self.vector_context = outer

    def invalidate_sources(self, sources: Iterable[Source]) -> None:
        """Record a write to `sources`, so that expressions that read them are recomputed."""
        self._write_timestamps.update(dict.fromkeys(sources, next(self._timestamps)))

    def bind_value(self, node: Expr, name: str, width: int = 1) -> str:
        """Record that the SSA value `name` holds `node` at `width`, and return `name`."""
        self._available_values[node, width] = name, next(self._timestamps)
        return name

    def get_width(self, node: Expr) -> int:
        """Return the vector width if `node` differs between lanes, and 1 if it is uniform."""
        context = self.vector_context
        return context.width if context and not context.varying_sources.isdisjoint(node.reads) else 1

    def emit_expr(self, node: Expr, width: int = 1) -> str:
        """Return an LLVM operand that holds `node` in `width` lanes. Reuse an available one if possible."""
        if node.is_constant:
            return format_literal(node.constant_value, node.dtype, width)
        name, timestamp = self._available_values.get((node, width), ("", 0))
        if name and all(self._write_timestamps.get(source, 0) < timestamp for source in node.reads):
            return name
        if width != self.get_width(node):
            return self.bind_value(node, self.emit_splat(self.emit_expr(node), node.dtype, width), width)
        return self.bind_value(node, self._emit_operation(node, width), width)

    def emit_splat(self, scalar: str, dtype: DType, width: int) -> str:
        """Broadcast the operand `scalar` to a vector of `width` lanes."""
        vector_type = format_type(dtype, width)
        first = self.llvm.emit_value(
            f"insertelement {vector_type} poison, {format_type(dtype)} {scalar}, i32 0"
        )
        return self.llvm.emit_value(
            f"shufflevector {vector_type} {first}, {vector_type} poison, <{width} x i32> zeroinitializer"
        )

    def emit_select(self, condition: str, if_true: str, if_false: str, dtype: DType, width: int) -> str:
        llvm_type = format_type(dtype, width)
        return self.llvm.emit_value(
            f"select {format_type('bool', width)} {condition}, {llvm_type} {if_true}, {llvm_type} {if_false}"
        )

    def _emit_operation(self, node: Expr, width: int) -> str:
        """Select and emit the instructions for the opcode of `node`, after those for its arguments."""
        opcode, emit_value = node.opcode, self.llvm.emit_value
        if isinstance(node, BufferExpr):
            if isinstance(node, LoadExpr):
                return self._emit_load(node.buffer, node.index, width)
            if opcode is Opcode.LENGTH:
                return self.allocator.emit_length(node.buffer)
            return self.allocator.emit_base_pointer(node.buffer)
        if isinstance(node, CallExpr):
            return self._emit_primitive_call(node, width)
        if isinstance(node, AffineExpr):
            return self._emit_affine(node, width)
        if opcode is Opcode.GRADIENT_ONLY:
            return format_literal(0, "real", width)
        args = [self.emit_expr(argument, width) for argument in node.args]
        result_type, operand_type = format_type(node.dtype, width), format_type(node.args[0].dtype, width)
        if opcode in _BINARY_INSTRUCTIONS:
            return emit_value(f"{_BINARY_INSTRUCTIONS[opcode]} {result_type} {args[0]}, {args[1]}")
        if opcode in _COMPARISON_INSTRUCTIONS:
            instruction = _COMPARISON_INSTRUCTIONS[opcode][node.args[0].dtype]
            return emit_value(f"{instruction} {operand_type} {args[0]}, {args[1]}")
        match opcode:
            case Opcode.NEG:
                return emit_value(f"fneg {result_type} {args[0]}")
            case Opcode.NOT:
                return emit_value(f"xor {result_type} {args[0]}, {format_literal(1, 'bool', width)}")
            case Opcode.SELECT:
                return self.emit_select(args[0], args[1], args[2], node.dtype, width)
            case Opcode.TO_REAL:
                return emit_value(f"sitofp {operand_type} {args[0]} to {result_type}")
            case Opcode.TO_INT:
                truncated = emit_value(f"fptosi {operand_type} {args[0]} to {result_type}")
                return emit_value(f"freeze {result_type} {truncated}")
            case Opcode.BITCAST:
                return emit_value(f"bitcast {operand_type} {args[0]} to {result_type}")
            case Opcode.STOP_GRADIENT:
                return args[0]
        assert opcode in (Opcode.INT_DIV, Opcode.INT_REM)
        return self._emit_int_division(node, args[0], args[1], width)

    def _emit_affine(self, node: AffineExpr, width: int) -> str:
        emit_value, llvm_type = self.llvm.emit_value, format_type("int", width)
        result = format_literal(node.offset, "int", width) if node.offset else ""
        for atom, coefficient in zip(node.args, node.coefficients, strict=True):
            term = self.emit_expr(atom, width)
            if coefficient != 1:
                term = emit_value(f"mul {llvm_type} {term}, {format_literal(coefficient, 'int', width)}")
            result = emit_value(f"add {llvm_type} {term}, {result}") if result else term
        return result

    def _emit_int_division(self, node: Expr, dividend: str, divisor: str, width: int) -> str:
        """Emit `sdiv` or `srem`, guarded against the traps on a zero divisor and on INT64_MIN / -1."""
        emit_value, llvm_type = self.llvm.emit_value, format_type("int", width)
        zero, one = format_literal(0, "int", width), format_literal(1, "int", width)
        if node.args[1].low <= 0:
            is_zero = emit_value(f"icmp eq {llvm_type} {divisor}, {zero}")
            divisor = self.emit_select(is_zero, one, divisor, "int", width)
            is_minimum = emit_value(
                f"icmp eq {llvm_type} {dividend}, {format_literal(-(2**63), 'int', width)}"
            )
            dividend = self.emit_select(is_minimum, zero, dividend, "int", width)
        elif width > 1 and not node.args[1].is_constant:
            # An inactive lane may hold any value, regardless of the divisor's bounds.
            is_nonpositive = emit_value(f"icmp slt {llvm_type} {divisor}, {one}")
            divisor = self.emit_select(is_nonpositive, one, divisor, "int", width)
        return emit_value(
            f"{'sdiv' if node.opcode is Opcode.INT_DIV else 'srem'} {llvm_type} {dividend}, {divisor}"
        )

    def _emit_primitive_call(self, call: CallExpr, width: int) -> str:
        """Emit `call` as an inline vector expansion, an LLVM intrinsic, or a C library or SciPy call."""
        name, llvm, llvm_type = call.primitive.name, self.llvm, format_type("real", width)
        if width > 1 and name in VECTOR_EXPANSIONS:
            return self.emit_expr(VECTOR_EXPANSIONS[name](*call.args), width)
        args = [self.emit_expr(argument, width) for argument in call.args]
        if name in INTRINSICS:
            intrinsic = f"@llvm.{name}.{format_intrinsic_suffix('real', width)}"
            return llvm.emit_call(llvm_type, intrinsic, (llvm_type, args[0]))
        callee, extra_args = f"@{name}", []
        if call.primitive.origin == "scipy":
            callee, extra_args = format_pointer(resolve_special_function(name, len(args))), [("i32", "0")]
        if width == 1:
            return llvm.emit_call("double", callee, *(("double", argument) for argument in args), *extra_args)
        return self._emit_scalarized_call(callee, args, extra_args, width)

    def _emit_scalarized_call(
        self, callee: str, args: list[str], extra_args: list[tuple[str, str]], width: int
    ) -> str:
        """Call the scalar `callee` on each lane of `args`. A loop compiles faster than unrolled calls."""
        llvm, llvm_type, context = self.llvm, format_type("real", width), self.vector_context
        slots = [llvm.emit_alloca(llvm_type) for _ in args]
        for argument, slot in zip(args, slots, strict=True):
            if context and context.mask:
                argument = self.emit_select(
                    context.mask, argument, format_literal(1, "real", width), "real", width
                )
            llvm.emit(f"store {llvm_type} {argument}, ptr {slot}")
        with llvm.emit_counted_loop(str(width)) as lane:
            pointers = [self.allocator.emit_offset_pointer(slot, lane) for slot in slots]
            scalars = [("double", llvm.emit_value(f"load double, ptr {pointer}")) for pointer in pointers]
            llvm.emit(
                f"store double {llvm.emit_call('double', callee, *scalars, *extra_args)}, ptr {pointers[0]}"
            )
        return llvm.emit_value(f"load {llvm_type}, ptr {slots[0]}")

    def _emit_load(self, buffer: Buffer, index: Expr, width: int) -> str:
        """Emit `buffer[index]` as a load at a uniform index, a contiguous vector load, or a gather."""
        llvm_type, context = format_type(buffer.dtype, width), self.vector_context
        if width == 1 or context is None or buffer in context.varying_sources:
            pointer = self.emit_element_pointer(buffer, index, width)
            return self.llvm.emit_value(f"load {llvm_type}, ptr {pointer}, align 8")
        if start := self.emit_contiguous_pointer(buffer, index):
            if (buffer.capacity or 0) > _MAX_CACHE_RESIDENT_ELEMENTS:
                self._emit_prefetch(start, width)
            return self.emit_contiguous_load(buffer, start)
        pointers = f"<{width} x ptr>", self.emit_lane_pointers(buffer, index)
        all_lanes = format_type("bool", width), format_literal(1, "bool", width)
        intrinsic = f"@llvm.masked.gather.{format_intrinsic_suffix(buffer.dtype, width)}.v{width}p0"
        return self.llvm.emit_call(llvm_type, intrinsic, pointers, all_lanes, (llvm_type, "poison"))

    def _emit_prefetch(self, start: str, width: int) -> None:
        """Prefetch ahead of `start`. The hardware tracks too few streams for a large matrix's columns."""
        for offset in range(0, width, CACHE_LINE_ELEMENTS):
            pointer = "ptr", self.allocator.emit_offset_pointer(start, _PREFETCH_DISTANCE + offset)
            self.llvm.emit_call(
                "void", "@llvm.prefetch.p0", pointer, ("i32", "0"), ("i32", "3"), ("i32", "1")
            )

    def emit_element_pointer(self, buffer: Buffer, index: Expr, width: int = 1) -> str:
        """Return a pointer to `buffer[index]` for a uniform `index`, clamped unless it is provably in bounds.

        With `width > 1`, each element of `buffer` is a vector with one value for each lane.
        """
        base = self.allocator.emit_base_pointer(buffer, width)
        if buffer.is_scalar:
            return base
        offset = self.emit_expr(index)
        if not buffer.is_in_bounds(index):
            offset = self.allocator.clamp_index(buffer, offset)
        return self.llvm.emit_value(f"getelementptr {format_type('real', width)}, ptr {base}, i64 {offset}")

    def emit_contiguous_pointer(self, buffer: Buffer, index: Expr) -> str | None:
        """Return a pointer to lane 0's element if a contiguous vector access is safe at `index`, or None."""
        context, is_in_bounds = self.vector_context, buffer.is_in_bounds(index)
        assert context is not None
        stride = get_stride(index, context.loop_index, context.varying_sources)
        if stride != 1 or (buffer.argument_slice and not is_in_bounds):
            return None
        offset = self.llvm.emit_value(
            f"add i64 {context.first_index}, {self.emit_expr(index - context.loop_index)}"
        )
        if not is_in_bounds:
            offset = self.allocator.clamp_index(buffer, offset, margin=context.width)
        return self.allocator.emit_offset_pointer(self.allocator.emit_base_pointer(buffer), offset)

    def emit_contiguous_load(self, buffer: Buffer, start: str) -> str:
        """Load a vector from the pointer `start`, with a mask if `buffer` is an unpadded argument slice."""
        assert self.vector_context is not None
        width, mask = self.vector_context.width, self.vector_context.mask
        llvm_type = format_type(buffer.dtype, width)
        if not (mask and buffer.argument_slice):
            return self.llvm.emit_value(f"load {llvm_type}, ptr {start}, align 8")
        arguments = ("ptr", start), (format_type("bool", width), mask), (llvm_type, "zeroinitializer")
        intrinsic = f"@llvm.masked.load.{format_intrinsic_suffix(buffer.dtype, width)}.p0"
        return self.llvm.emit_call(llvm_type, intrinsic, *arguments)

    def emit_lane_pointers(self, buffer: Buffer, index: Expr, *, is_privatized: bool = False) -> str:
        """Return a vector of pointers to `buffer[index]` for a gather or scatter, valid in every lane.

        With `is_privatized`, `buffer` holds an interleaved copy of the array for each lane.
        """
        assert self.vector_context is not None
        emit_value, width, is_valid = (
            self.llvm.emit_value,
            self.vector_context.width,
            self.vector_context.mask,
        )
        llvm_type, offsets = format_type("int", width), self.emit_expr(index, width)
        if not buffer.is_in_bounds(index):
            lengths = self.emit_splat(self.allocator.emit_length(buffer), "int", width)
            is_valid = emit_value(f"icmp ult {llvm_type} {offsets}, {lengths}")
        if is_valid:
            offsets = self.emit_select(is_valid, offsets, "zeroinitializer", "int", width)
        if is_privatized:
            offsets = emit_value(f"mul {llvm_type} {offsets}, {format_literal(width, 'int', width)}")
            offsets = emit_value(f"add {llvm_type} {offsets}, {format_lane_indices(width)}")
        base = self.allocator.emit_base_pointer(buffer, width if is_privatized else 1)
        return emit_value(f"getelementptr double, ptr {base}, {llvm_type} {offsets}")
