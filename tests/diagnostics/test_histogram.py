"""Histogram bins for real, integer and extreme values."""

import numpy as np
import pytest

from sledge.diagnostics import compute_histogram

LARGEST = np.finfo(float).max


def test_histogram_matches_numpy():
    draws = np.random.default_rng(1).normal(size=(4, 1000))
    density, edges = np.histogram(draws, 25, density=True)
    bins = compute_histogram(draws, 25)

    assert bins.edges == pytest.approx(edges)
    assert bins.density == pytest.approx(density)


def test_density_is_normalized_by_all_finite_draws():
    bins = compute_histogram(np.array([0.1, 0.6, 0.7, 5, np.nan, np.inf]), 2, 0, 1)

    assert (bins.counts.tolist(), bins.density.tolist()) == ([1, 2], [0.5, 1])


@pytest.mark.parametrize(
    ("max_bins", "counts"), [(40, [1] * 10), (10, [1] * 10), (4, [3, 3, 3, 1]), (1, [10])]
)
def test_integer_bins_have_equal_width(max_bins, counts):
    bins = compute_histogram(np.arange(-3.0, 7), max_bins, is_integer=True)

    assert (bins.edges[0], bins.counts.tolist()) == (-3.5, counts)


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize(
    "draws",
    [[3, 3], [1e300] * 2, [LARGEST] * 2, [-LARGEST, LARGEST], [0, 5e-324], [5e7, np.nextafter(5e7, 0)]],
)
def test_extreme_ranges_count_every_draw(draws, is_integer):
    bins = compute_histogram(np.array(draws, float), 40, is_integer=is_integer)

    assert bins.counts.sum() == 2
    assert np.isfinite(bins.edges).all()
    assert (bins.edges[1:] > bins.edges[:-1]).all()


def test_empty_range_gives_no_bins():
    assert compute_histogram(np.array([np.nan]), 5, 0, 1).counts.size == 0
    assert compute_histogram(np.array([1.0]), 5, lower=2).counts.size == 0
