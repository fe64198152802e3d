"""Histograms of draws with equal-width bins."""

from dataclasses import dataclass

import numpy as np

from sledge.diagnostics.arrays import Floats, Indices

# From 2**52, a float64 cannot represent half-integer edges, so integers are binned as reals.
_HALF_INTEGER_LIMIT = 2.0**52


@dataclass(frozen=True)
class Histogram:
    """Bin edges, with the count and the probability density of each bin."""

    edges: Floats
    counts: Indices
    density: Floats
    """Normalized by the number of finite draws, including those outside the range."""


def compute_histogram(
    draws: Floats,
    bins: int,
    lower: float | None = None,
    upper: float | None = None,
    *,
    is_integer: bool = False,
) -> Histogram:
    """Count `draws` in at most `bins` bins from `lower` to `upper`, which default to the finite draws' range.

    An empty range gives no bins. If `is_integer`, each bin covers the same number of integers and has
    half-integer edges.
    """
    finite = draws[np.isfinite(draws)]
    low = float(finite.min(initial=np.inf)) if lower is None else lower
    high = float(finite.max(initial=-np.inf)) if upper is None else upper
    if not finite.size or low > high:
        return Histogram(np.empty(0), np.empty(0, np.intp), np.empty(0))
    uses_integer_edges = is_integer and max(-low, high) < _HALF_INTEGER_LIMIT
    with np.errstate(all="ignore"):
        edges = (
            _make_integer_edges(low, high, bins) if uses_integer_edges else _make_real_edges(low, high, bins)
        )
        counts = np.histogram(finite, edges)[0]
        return Histogram(edges, counts, counts / finite.size / np.diff(edges))


def _make_integer_edges(low: float, high: float, bins: int) -> Floats:
    """Return half-integer edges of at most `bins` equal-width bins that cover [`low`, `high`]."""
    first, last = int(np.floor(low)), int(np.ceil(high))
    width = (last - first) // bins + 1
    return np.arange(first - 0.5, last + width, width, dtype=np.float64)


def _make_real_edges(low: float, high: float, bins: int) -> Floats:
    """Return the edges of at most `bins` equal bins on [`low`, `high`], or of one if they are equal."""
    if low == high:
        margin = max(0.5, float(np.spacing(abs(low) / 2)) * 2)
        return np.nan_to_num([low - margin, high + margin])
    # Interpolate, because `high - low` can overflow. `np.unique` merges edges that round to one value.
    fractions = np.linspace(0, 1, bins + 1)
    return np.unique(np.clip(low * (1 - fractions) + high * fractions, low, high))
