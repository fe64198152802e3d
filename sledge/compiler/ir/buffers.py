"""Buffers: the loop IR's flat memory. An element is 8 bytes, and a mutable scalar is a buffer of one."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from sledge.frontend.stan.types import MAX_INT, MIN_INT

if TYPE_CHECKING:
    from .expressions import Expr

DType = Literal["real", "int", "bool"]

PADDING = 16
"""Unused elements around a buffer, which a vector access may touch. Also the maximum vector width."""

_MAX_FINITE_MAGNITUDE = 1e100
"""A larger datum does not count as finite, because a product of a few such values overflows."""


@dataclass(frozen=True)
class ArgumentSlice:
    """The unpadded memory that starts `offset` elements into a pointer argument of an entry point."""

    argument: Literal["workspace", "input", "output"]
    offset: int


@dataclass(eq=False)
class Buffer:
    """A scalar variable or a flat array: local, a slice of an argument, or shared by all chains."""

    dtype: DType
    capacity: int | None = None
    """The element count, or None if it is only known at run time."""
    is_scalar: bool = False
    is_immutable: bool = False
    """Lowering emits no further store to it, so a load that is built afterward needs no temporary."""
    is_write_once: bool = False
    """Each element is stored once, before any load of it, so autodiff need not save overwritten values."""
    is_speculative: bool = False
    """Computed ahead of its uses. It is not forwarded to them, and a zero adjoint discards its increments."""
    is_finite: bool = False
    """No element is infinite or NaN, so autodiff need not mask it as a partial derivative."""
    argument_slice: ArgumentSlice | None = None
    contents: NDArray[Any] | None = None
    """The memory of a shared buffer, which depends only on the data."""
    is_constant: bool = False
    """`contents` holds its final values at compile time."""
    low: float = math.nan
    """With `high`, inclusive bounds on every element."""
    high: float = math.nan

    def __post_init__(self) -> None:
        if self.dtype == "int" and math.isnan(self.low):
            self.low, self.high = MIN_INT, MAX_INT
        is_input = self.argument_slice is not None and self.argument_slice.argument == "input"
        self.is_finite |= is_input or abs(self.low) + abs(self.high) < _MAX_FINITE_MAGNITUDE

    @property
    def is_local(self) -> bool:
        """Whether the buffer is private to one call of an entry point."""
        return self.argument_slice is None and self.contents is None

    def is_in_bounds(self, index: Expr) -> bool:
        """Return whether range analysis proves `0 <= index < capacity`."""
        return self.capacity is not None and index.low >= 0 and index.high < self.capacity

    def make_element_scalar(self) -> Buffer:
        """Create a scalar buffer to replace one element of this array."""
        return Buffer(self.dtype, 1, is_scalar=True, is_speculative=self.is_speculative)


def make_scalar_buffer(dtype: DType) -> Buffer:
    return Buffer(dtype, 1, is_scalar=True)


def allocate_aligned(element_count: int, dtype: DType = "real") -> NDArray[Any]:
    """Allocate a zeroed, padded array that starts on a cache line. Untouched pages use no physical memory."""
    memory = np.zeros(element_count + 2 * PADDING + 8, np.float64 if dtype == "real" else np.int64)
    start = PADDING + -memory.ctypes.data % 64 // 8
    return memory[start : start + element_count]


def make_shared_buffer(dtype: DType, element_count: int) -> Buffer:
    """Allocate a zeroed buffer that all chains share, for values that are computed once from the data."""
    return Buffer(dtype, element_count, contents=allocate_aligned(element_count, dtype))


def make_constant_buffer(contents: NDArray[Any]) -> Buffer:
    """Wrap `contents`, a padded array that holds its final values, without copying it."""
    low, high = (contents.min().item(), contents.max().item()) if contents.size else (math.nan, math.nan)
    dtype: DType = "real" if contents.dtype.kind == "f" else "int"
    return Buffer(
        dtype, contents.size, is_immutable=True, contents=contents, is_constant=True, low=low, high=high
    )


def copy_to_constant_buffer(array: NDArray[Any]) -> Buffer:
    """Copy `array`, in C order, into a new constant buffer."""
    contents = allocate_aligned(array.size, "real" if array.dtype.kind == "f" else "int")
    contents.reshape(array.shape)[...] = array
    return make_constant_buffer(contents)
