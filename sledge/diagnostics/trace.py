"""Min-max decimation of traces for plotting, which preserves spikes."""

import numpy as np
from numpy.typing import ArrayLike

from sledge.diagnostics.arrays import Floats, Indices, as_batch, iter_blocks


def decimate_trace(draws: ArrayLike, max_points: int) -> Indices:
    """Return the ascending indices of at most `max_points` draws per chain, as (columns, chains, points).

    A longer chain is divided into buckets of nearly equal width, and each bucket's minimum and maximum are
    kept.
    """
    if max_points < 2:
        raise ValueError(f"max_points must be at least 2 to keep both extremes, but is {max_points}")
    batch = as_batch(draws)
    column_count, chain_count, draw_count = batch.shape
    if draw_count <= max_points:
        return np.tile(np.arange(draw_count), (column_count, chain_count, 1))
    bucket_count = max_points // 2
    width, wide_bucket_count = divmod(draw_count, bucket_count)
    boundary = wide_bucket_count * (width + 1)
    result = np.empty((column_count, chain_count, 2 * bucket_count), dtype=np.intp)
    for column_slice, block in iter_blocks(batch):
        result[column_slice, :, : 2 * wide_bucket_count] = _find_bucket_extrema(
            block[..., :boundary], width + 1
        )
        result[column_slice, :, 2 * wide_bucket_count :] = boundary + _find_bucket_extrema(
            block[..., boundary:], width
        )
    return result


def _find_bucket_extrema(draws: Floats, width: int) -> Indices:
    """Return the sorted indices of the extrema of each bucket of `width` draws, ignoring NaN."""
    column_count, chain_count, draw_count = draws.shape
    bucket_count = draw_count // width
    buckets = draws.reshape(column_count, chain_count, bucket_count, width)
    is_nan = np.isnan(buckets)
    min_indices = np.where(is_nan, np.inf, buckets).argmin(axis=3)
    max_indices = np.where(is_nan, -np.inf, buckets).argmax(axis=3)
    # In a constant bucket both extrema are the first draw, so use the last draw as the second point.
    max_indices = np.where(max_indices == min_indices, width - 1, max_indices)
    pairs = (
        np.sort(np.stack([min_indices, max_indices], axis=3), axis=3)
        + width * np.arange(bucket_count)[:, None]
    )
    indices: Indices = pairs.reshape(column_count, chain_count, 2 * bucket_count)
    return indices
