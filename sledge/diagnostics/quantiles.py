"""Medians and credible intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sledge.diagnostics.arrays import Floats, as_batch, iter_blocks, pool_chains


@dataclass(frozen=True)
class Intervals:
    """For each column, the median, the equal-tailed interval and the highest-density interval."""

    lower: Floats
    median: Floats
    upper: Floats
    hdi_lower: Floats
    hdi_upper: Floats


def compute_intervals(draws: ArrayLike, prob: float) -> Intervals:
    """Compute each column's median and credible intervals of probability `prob`, from a single sort."""
    check_probability(prob)
    batch = as_batch(draws)
    result = Intervals(*np.full((5, len(batch)), np.nan))
    with np.errstate(all="ignore"):
        for column_slice, block in iter_blocks(batch):
            sorted_draws = np.sort(pool_chains(block), axis=1)
            is_finite = np.isfinite(sorted_draws[:, 0]) & np.isfinite(sorted_draws[:, -1])
            for name, values in vars(compute_intervals_from_sorted(sorted_draws, prob)).items():
                getattr(result, name)[column_slice] = np.where(is_finite, values, np.nan)
    return result


def check_probability(prob: float) -> None:
    """Raise `ValueError` unless 0 < `prob` < 1."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie strictly between 0 and 1, but is {prob}")


def compute_intervals_from_sorted(sorted_draws: Floats, prob: float) -> Intervals:
    """Compute the median and the equal-tailed and highest-density intervals of each row of `sorted_draws`."""
    column_count, draw_count = sorted_draws.shape
    index_span = int(prob * draw_count)
    half_widths = sorted_draws[:, index_span:] / 2 - sorted_draws[:, : draw_count - index_span] / 2
    rows, narrowest = np.arange(column_count), half_widths.argmin(axis=1)
    return Intervals(
        lower=interpolate_quantile(sorted_draws, (1 - prob) / 2),
        median=interpolate_quantile(sorted_draws, 0.5),
        upper=interpolate_quantile(sorted_draws, (1 + prob) / 2),
        hdi_lower=sorted_draws[rows, narrowest],
        hdi_upper=sorted_draws[rows, narrowest + index_span],
    )


def interpolate_quantile(sorted_draws: Floats, probability: float) -> Floats:
    """Return the linearly interpolated quantile at `probability` of each row of `sorted_draws`."""
    last_index = sorted_draws.shape[1] - 1
    index, fraction = divmod(probability * last_index, 1)
    below, above = sorted_draws[:, int(index)], sorted_draws[:, min(int(index) + 1, last_index)]
    half_step = fraction * (above / 2 - below / 2)  # Halved, because `above - below` can overflow.
    value: Floats = below + half_step + half_step
    return value
