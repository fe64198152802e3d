"""Storage allocation: assigns each buffer to a stack slot, the workspace, an argument or shared memory."""

from sledge.density import HEADER_SIZE
from sledge.spec.compiler_limits import MAX_DYNAMIC_ELEMENTS

from ..ir.buffers import PADDING, Buffer
from .llvm_builder import LlvmFunctionBuilder, format_pointer, format_type

CACHE_LINE_ELEMENTS = 8

# The record of the last numerical failure follows the header, where a rejection does not overwrite it.
HAS_NUMERICAL_FAILURE = HEADER_SIZE
NUMERICAL_FAILURE_SITE = HEADER_SIZE + 1  # followed by the check's values, like ERROR_SITE
_FAILURE_RECORD_ELEMENTS = 2 * CACHE_LINE_ELEMENTS


class BufferAllocator:
    """Lays out a function's workspace: the header, the arrays of known capacity, and then a heap."""

    def __init__(self, llvm: LlvmFunctionBuilder) -> None:
        self._llvm = llvm
        self._scalar_slots: dict[Buffer, str] = {}
        self._static_offsets: dict[Buffer, int] = {}
        self._heap_descriptors: dict[Buffer, tuple[str, str]] = {}
        self.static_element_count = HEADER_SIZE + _FAILURE_RECORD_ELEMENTS + PADDING
        self.heap_top_slot = llvm.emit_alloca("i64")
        """The stack slot with the number of heap elements in use."""

    def finalize_layout(self) -> int:
        """Place the heap after all static buffers, and return the workspace's element count."""
        self._llvm.prologue.append(
            f"%heap = getelementptr double, ptr %workspace, i64 {self.static_element_count}"
        )
        return self.static_element_count + (MAX_DYNAMIC_ELEMENTS + PADDING if self._heap_descriptors else 0)

    def emit_offset_pointer(self, base: str, offset: str | int) -> str:
        """Return the pointer `offset` 8-byte elements after `base`."""
        return self._llvm.emit_value(f"getelementptr double, ptr {base}, i64 {offset}")

    def emit_base_pointer(self, buffer: Buffer, width: int = 1) -> str:
        """Return a pointer to the start of `buffer`, and allocate a buffer of known capacity on first use.

        A buffer that is private to each of `width` lanes stores a vector for each element.
        """
        if buffer.contents is not None:
            return format_pointer(buffer.contents.ctypes.data)
        if buffer.argument_slice is not None:
            return self.emit_offset_pointer(
                f"%{buffer.argument_slice.argument}", buffer.argument_slice.offset
            )
        if buffer.capacity is None:
            return self._llvm.emit_value(f"load ptr, ptr {self._get_heap_descriptor(buffer)[0]}")
        if buffer.is_scalar:
            if buffer not in self._scalar_slots:
                self._scalar_slots[buffer] = self._llvm.emit_alloca(format_type(buffer.dtype, width))
            return self._scalar_slots[buffer]
        if buffer not in self._static_offsets:
            self._static_offsets[buffer] = self.static_element_count
            cache_line_count = -(-buffer.capacity * width // CACHE_LINE_ELEMENTS)
            self.static_element_count += cache_line_count * CACHE_LINE_ELEMENTS + PADDING
        return self.emit_offset_pointer("%workspace", self._static_offsets[buffer])

    def emit_length(self, buffer: Buffer) -> str:
        """Return an operand with the capacity of `buffer`, or its current length if it is on the heap."""
        if buffer.capacity is not None:
            return str(buffer.capacity)
        return self._llvm.emit_value(f"load i64, ptr {self._get_heap_descriptor(buffer)[1]}")

    def clamp_index(self, buffer: Buffer, index: str, margin: int = 0) -> str:
        """Return `index` if `-margin <= index < length`, and otherwise 0. A separate check reports errors."""
        emit_value = self._llvm.emit_value
        shifted, limit = index, self.emit_length(buffer)
        if margin:
            shifted, limit = (
                emit_value(f"add i64 {index}, {margin}"),
                emit_value(f"add i64 {limit}, {margin}"),
            )
        is_in_bounds = emit_value(f"icmp ult i64 {shifted}, {limit}")
        return emit_value(f"select i1 {is_in_bounds}, i64 {index}, i64 0")

    def emit_has_heap_space(self, length: str) -> str:
        """Return a condition that is true if `length` is non-negative and fits in the free heap space."""
        emit_value = self._llvm.emit_value
        heap_top = emit_value(f"load i64, ptr {self.heap_top_slot}")
        new_top = emit_value(f"add i64 {heap_top}, {length}")
        is_valid_length = emit_value(f"icmp ule i64 {length}, {MAX_DYNAMIC_ELEMENTS}")
        fits = emit_value(f"icmp ule i64 {new_top}, {MAX_DYNAMIC_ELEMENTS}")
        return emit_value(f"and i1 {is_valid_length}, {fits}")

    def emit_heap_allocation(self, buffer: Buffer, length: str) -> None:
        """Bump-allocate `length` elements and padding for `buffer` on the heap, without a check for space."""
        llvm = self._llvm
        pointer_slot, length_slot = self._get_heap_descriptor(buffer)
        heap_top = llvm.emit_value(f"load i64, ptr {self.heap_top_slot}")
        llvm.emit(f"store ptr {self.emit_offset_pointer('%heap', heap_top)}, ptr {pointer_slot}")
        llvm.emit(f"store i64 {length}, ptr {length_slot}")
        end = llvm.emit_value(f"add i64 {heap_top}, {length}")
        llvm.emit(f"store i64 {llvm.emit_value(f'add i64 {end}, {PADDING}')}, ptr {self.heap_top_slot}")

    def emit_memset(self, start: str, element_count: str, byte: int) -> None:
        """Set every byte of `element_count` elements, from the pointer `start`, to `byte`."""
        byte_count = self._llvm.emit_value(f"shl i64 {element_count}, 3")
        arguments = ("ptr", start), ("i8", str(byte)), ("i64", byte_count), ("i1", "false")
        self._llvm.emit_call("void", "@llvm.memset.p0.i64", *arguments)

    def _get_heap_descriptor(self, buffer: Buffer) -> tuple[str, str]:
        """Return the stack slots, created on first use, with the pointer and length of a heap buffer."""
        if buffer not in self._heap_descriptors:
            pointer_slot = self._llvm.emit_alloca("ptr")
            # The pointer must start out valid: a load may be hoisted above the branch that allocates it.
            self._llvm.prologue.append(f"store ptr %workspace, ptr {pointer_slot}")
            self._heap_descriptors[buffer] = pointer_slot, self._llvm.emit_alloca("i64")
        return self._heap_descriptors[buffer]
