"""Array type aliases, and the preprocessing of draws that the statistics share."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
BoolMask = NDArray[np.bool_]
Indices = NDArray[np.intp]

# Small enough for a block's temporaries to stay in cache, and large enough to amortize NumPy's call overhead.
BLOCK_VALUES = 1 << 17


def as_batch(draws: ArrayLike) -> NDArray[np.generic]:
    """Convert `draws` to an array, and raise `ValueError` unless its shape is (columns, chains, draws)."""
    batch = np.asarray(draws)
    if batch.ndim != 3:
        raise ValueError(f"draws must have shape (columns, chains, draws), not {batch.shape}")
    return batch


def iter_blocks(batch: NDArray[np.generic]) -> Iterator[tuple[slice, Floats]]:
    """Yield (column slice, float64 block) pairs of about `BLOCK_VALUES` values.

    An empty `batch` yields none.
    """
    if batch.size == 0:
        return
    step = max(1, BLOCK_VALUES // batch[0].size)
    for start in range(0, len(batch), step):
        column_slice = slice(start, start + step)
        yield column_slice, np.ascontiguousarray(batch[column_slice], dtype=np.float64)


def pool_chains(draws: Floats) -> Floats:
    """Concatenate each column's chains, giving shape (columns, chains * draws)."""
    column_count, chain_count, draw_count = draws.shape
    return draws.reshape(column_count, chain_count * draw_count)


def split_chains(draws: Floats) -> Floats:
    """Split each chain into two halves, to detect non-stationarity.

    The middle draw of an odd chain is dropped.
    """
    column_count, chain_count, draw_count = draws.shape
    if draw_count % 2:
        draws = np.delete(draws, draw_count // 2, axis=2)
    return draws.reshape(column_count, 2 * chain_count, draw_count // 2)


def get_power_of_two_scale(magnitude: Floats) -> Floats:
    """Return a power of two near each `magnitude`.

    Division by it is exact and prevents overflow in squares.
    """
    scale: Floats = np.ldexp(1.0, np.clip(np.frexp(magnitude)[1], -1000, 1000))
    return scale


def center_chains(draws: Floats) -> tuple[Floats, Floats]:
    """Return each chain's deviations from its mean, and the means."""
    # Subtracting the first draw makes the deviations of a constant chain exactly zero.
    deviations = draws - draws[..., :1]
    offset = deviations.mean(axis=-1, keepdims=True)
    deviations -= offset
    return deviations, draws[..., 0] + offset[..., 0]


def compute_scaled_deviations(draws: Floats) -> Floats:
    """Return each chain's deviations from its mean, rescaled so that their squares stay in range."""
    return center_chains(draws / get_power_of_two_scale(np.abs(draws).max(axis=-1, keepdims=True)))[0]


def sum_of_squares(values: Floats) -> Floats:
    """Sum the squares of `values` along the last axis."""
    total: Floats = np.vecdot(values, values)
    return total


def mask_non_finite(values: Floats) -> Floats:
    """Replace infinite `values` with NaN."""
    return np.where(np.isfinite(values), values, np.nan)
