"""Autocorrelation, trace decimation and BFMI."""

import numpy as np
import pytest

from sledge.diagnostics import compute_autocorrelation, compute_bfmi, decimate_trace
from tests.diagnostics.synthetic_chains import simulate_ar1, simulate_normal


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_autocorrelation_of_ar1_decays_geometrically(scale):
    values = compute_autocorrelation([scale * simulate_ar1(0.7, draws=50_000)], 5)
    np.testing.assert_allclose(values[0], np.tile(0.7 ** np.arange(6), (4, 1)), atol=0.04)


@pytest.mark.parametrize("draws", [0, 1, 2, 3])
def test_lag_count_is_capped_at_chain_length(draws):
    assert compute_autocorrelation([simulate_normal(draws=draws)], 100).shape == (1, 4, draws)


@pytest.mark.parametrize("max_lag", [3, 200])
def test_autocorrelation_is_undefined_for_degenerate_chains_only(max_lag):
    column = simulate_normal()
    column[0], column[1, 5], column[2, 5] = 0.1, np.inf, np.nan
    values = compute_autocorrelation([column], max_lag)[0]
    assert np.isnan(values[:3]).all()
    assert np.isfinite(values[3]).all()


@pytest.mark.parametrize(("draws", "max_points"), [(1000, 100), (1003, 101), (11, 10), (50, 2), (50, 3)])
def test_decimation_preserves_extrema_and_order(draws, max_points):
    batch = np.stack(
        [simulate_normal(draws=draws), np.zeros((4, draws)), np.round(simulate_ar1(0.9, draws=draws))]
    )
    indices = decimate_trace(batch, max_points)
    assert indices.shape == (3, 4, max_points // 2 * 2)
    assert (np.diff(indices) > 0).all()
    kept = np.take_along_axis(batch, indices, axis=2)
    np.testing.assert_array_equal(kept.min(axis=2), batch.min(axis=2))
    np.testing.assert_array_equal(kept.max(axis=2), batch.max(axis=2))


def test_decimation_preserves_spikes_adjacent_to_nan():
    column = simulate_normal(chains=1)
    column[0, [3, 500, 501, 999]] = 50, np.nan, -40, 30
    assert {3, 501, 999} <= set(decimate_trace([column], 20)[0, 0])


@pytest.mark.parametrize("draws", [0, 1, 10])
def test_short_trace_is_not_decimated(draws):
    assert decimate_trace([simulate_normal(draws=draws)], 10).tolist() == [[list(range(draws))] * 4]


def test_invalid_max_lag_and_max_points_are_rejected():
    with pytest.raises(ValueError, match="max_lag"):
        compute_autocorrelation([simulate_normal()], -1)
    with pytest.raises(ValueError, match="max_points"):
        decimate_trace([simulate_normal()], 1)


def test_bfmi_of_ar1_energy():
    np.testing.assert_allclose(compute_bfmi(1e300 * simulate_ar1(0.9, draws=50_000)), 2 * (1 - 0.9), rtol=0.1)


@pytest.mark.parametrize("energy", [[], [1.0], [0.1, 0.1, 0.1], [1.0, np.inf, 2.0], [1.0, np.nan, 2.0]])
def test_bfmi_is_undefined_for_degenerate_energy(energy):
    assert np.isnan(compute_bfmi([energy, energy])).tolist() == [True, True]
