"""Padded vectors: their allocation, and BLAS level 1 operations on them.

A vector is padded with zeros to a multiple of `SIMD_WIDTH`, so no loop has a remainder and every sum has one
fixed order. In native functions, `byte_count` is the length of a padded vector in bytes.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.mcmc.core.intrinsics import FLOAT_BYTES, SIMD_BYTES, SIMD_WIDTH, broadcast, load, store, sum_lanes
from sledge.mcmc.core.jit import Address, jit


def pad_length(length: int) -> int:
    """Round `length` up to a positive multiple of `SIMD_WIDTH`."""
    return max(1, -(-length // SIMD_WIDTH)) * SIMD_WIDTH


def allocate_aligned(row_count: int, width: int) -> Floats:
    """Return a matrix of zeros. If `width` is a padded length, every row starts on a cache line."""
    memory = np.zeros(row_count * width + SIMD_WIDTH)
    start = -get_address(memory) % SIMD_BYTES // FLOAT_BYTES
    return memory[start : start + row_count * width].reshape(row_count, width)


def copy_padded(rows: Floats, width: int) -> Floats:
    """Return an aligned copy of the matrix `rows`, padded with zeros to `width` columns."""
    memory = allocate_aligned(len(rows), width)
    memory[:, : rows.shape[1]] = rows
    return memory


def get_address(array: NDArray[Any]) -> Address:
    """Return the address of `array`, which must be writable, contiguous and not empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # a third of the cost of `array.ctypes.data`


def read_floats(address: Address, count: int) -> Floats:
    """Return a copy of the `count` doubles at `address`."""
    return np.array((ctypes.c_double * count).from_address(address))


@jit
def copy(target: Address, source: Address, byte_count: int) -> None:
    """Copy `byte_count` bytes from `source` to `target`."""
    for offset in range(0, byte_count, SIMD_BYTES):
        store(target + offset, load(source + offset))


@jit
def clear(target: Address, byte_count: int) -> None:
    """Set `byte_count` bytes at `target` to zero."""
    for offset in range(0, byte_count, SIMD_BYTES):
        store(target + offset, broadcast(0.0))


@jit
def add_scaled(target: Address, factor: float, source: Address, byte_count: int) -> None:
    """Compute `target += factor * source` (axpy)."""
    factors = broadcast(factor)
    for offset in range(0, byte_count, SIMD_BYTES):
        store(target + offset, load(target + offset) + factors * load(source + offset))


@jit
def dot(left: Address, right: Address, byte_count: int) -> float:
    """Return the dot product of the vectors `left` and `right`."""
    sums = broadcast(0.0)
    for offset in range(0, byte_count, SIMD_BYTES):
        sums = sums + load(left + offset) * load(right + offset)
    return sum_lanes(sums)
