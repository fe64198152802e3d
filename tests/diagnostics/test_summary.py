"""`summarize` on synthetic chains, including degenerate and extreme inputs."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from sledge.diagnostics import Summary, compute_intervals, summarize
from tests.diagnostics.synthetic_chains import simulate_ar1, simulate_normal

LOCATION_STATISTICS = ("mean", "sd", "lower", "median", "upper", "hdi_lower", "hdi_upper")
MIXING_STATISTICS = ("ess_bulk", "ess_tail", "r_hat", "autocorrelation_time", "geweke_z")


def list_defined_statistics(summary, names):
    """Return the `names` for which `summary` has at least one finite value."""
    return [name for name in names if np.isfinite(getattr(summary, name)).any()]


def assert_statistics_close(first, second):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), rtol=1e-12, err_msg=name)


def test_antithetic_ess_exceeds_draw_count():
    summary = summarize([simulate_ar1(-0.5, draws=20_000)], 0.9)
    assert summary.ess_bulk[0] == pytest.approx(3 * 80_000, rel=0.1)


@pytest.mark.parametrize("coefficient", [0.0, 0.5, 0.95])
def test_autocorrelation_time_of_long_chains(coefficient):
    summary = summarize([simulate_ar1(coefficient, draws=50_000)], 0.9)
    assert summary.autocorrelation_time[0] == pytest.approx((1 + coefficient) / (1 - coefficient), rel=0.2)
    assert summary.autocorrelation_time_reliable[0]


@pytest.mark.parametrize("chains", [1, 4])
def test_autocorrelation_time_of_short_slow_chains_is_unreliable(chains):
    summary = summarize([simulate_ar1(0.99, chains, draws=200)], 0.9)
    assert summary.autocorrelation_time[0] > 10
    assert not summary.autocorrelation_time_reliable[0]


@pytest.mark.parametrize("coefficient", [0.0, 0.8])
def test_geweke_z_is_standard_normal_for_stationary_chains(coefficient):
    z = summarize(simulate_ar1(coefficient, chains=400, draws=3000).reshape(100, 4, -1), 0.9).geweke_z
    assert z.shape == (100, 4)
    assert abs(z.mean()) < 4.5 / np.sqrt(400)
    assert z.std() == pytest.approx(1, abs=4.5 / np.sqrt(800))


def test_geweke_z_compares_the_first_tenth_with_the_last_half():
    column = simulate_normal()
    baseline = summarize([column], 0.9).geweke_z[0]
    column[1, :100] += 1
    column[2, 100:500] += 1
    z = summarize([column], 0.9).geweke_z[0]
    assert z[1] > 5
    np.testing.assert_allclose(z[[0, 2, 3]], baseline[[0, 2, 3]])


def test_one_chain_has_a_full_summary():
    names = [*LOCATION_STATISTICS, *MIXING_STATISTICS, "mcse_mean"]
    assert list_defined_statistics(summarize([simulate_normal(chains=1)], 0.9), names) == names


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("draws", [0, 1, 2, 3])
def test_very_short_chains_give_only_location_statistics(chains, draws):
    summary = summarize([simulate_normal(chains, draws)], 0.9)
    count = chains * draws
    assert list_defined_statistics(summary, LOCATION_STATISTICS) == [
        name for name in LOCATION_STATISTICS if count >= (2 if name == "sd" else 1)
    ]
    assert not list_defined_statistics(summary, [*MIXING_STATISTICS, "mcse_mean"])


@pytest.mark.parametrize("value", [0.0, 0.1, -1e308, 5e-324])
def test_a_constant_is_reported_exactly(value):
    summary = summarize(np.full((1, 3, 101), value), 0.9)
    assert summary.mean[0] == summary.lower[0] == summary.hdi_upper[0] == value
    assert summary.sd[0] == 0
    assert not list_defined_statistics(summary, MIXING_STATISTICS)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", [0, 50])
def test_non_finite_draw_affects_only_its_column(value, position):
    finite_column, non_finite_column = simulate_normal(draws=101), simulate_normal(draws=101)
    non_finite_column[2, position] = value
    assert not list_defined_statistics(
        summarize([non_finite_column], 0.9), LOCATION_STATISTICS + MIXING_STATISTICS
    )
    assert np.isnan(compute_intervals([non_finite_column], 0.9).median[0])
    assert_statistics_close(
        summarize([finite_column, non_finite_column, finite_column], 0.9),
        Summary.concatenate(
            [summarize([column], 0.9) for column in (finite_column, non_finite_column, finite_column)]
        ),
    )


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e300), (0, 4e307), (0, 1e-300), (5e7, 0.5)])
def test_summary_is_equivariant_under_affine_transforms(shift, scale):
    column = simulate_ar1(0.5)
    baseline, transformed = summarize([column], 0.9), summarize([shift + scale * column], 0.9)
    for name in (*LOCATION_STATISTICS, "mcse_mean"):
        origin = 0 if name in ("sd", "mcse_mean") else shift
        np.testing.assert_allclose(
            (getattr(transformed, name) - origin) / scale, getattr(baseline, name), atol=1e-6
        )
    for name in MIXING_STATISTICS:
        np.testing.assert_allclose(getattr(transformed, name), getattr(baseline, name), rtol=1e-4)


def test_concatenated_batches_match_a_single_batch():
    batch = np.stack([simulate_ar1(coefficient, seed=1) for coefficient in np.linspace(-0.9, 0.99, 70)])
    parts = [summarize(part, 0.8) for part in (batch[:1], batch[1:1], batch[1:50], batch[50:])]
    assert_statistics_close(Summary.concatenate(parts), summarize(batch, 0.8))
    assert Summary.concatenate([]).mean.shape == (0,)


def test_integer_strided_and_read_only_inputs_are_supported():
    stored = np.random.default_rng(0).poisson(3, (200, 4, 5))
    batch = stored.T.astype(float, order="C")
    batch.flags.writeable = False
    assert_statistics_close(summarize(stored.T, 0.9), summarize(batch, 0.9))


@pytest.mark.parametrize("prob", [1e-9, 0.5, 0.94, 1 - 1e-16])
def test_compute_intervals_matches_summarize(prob):
    batch = np.exp([simulate_normal(draws=333), simulate_ar1(0.9, draws=333)])
    assert_statistics_close(compute_intervals(batch, prob), summarize(batch, prob))


@pytest.mark.parametrize("function", [summarize, compute_intervals])
def test_invalid_prob_and_shape_are_rejected(function):
    with pytest.raises(ValueError, match="between 0 and 1"):
        function([simulate_normal()], 1.0)
    with pytest.raises(ValueError, match="columns, chains, draws"):
        function(simulate_normal(), 0.9)


@pytest.mark.parametrize(("shape", "multiple"), [((400, 4, 1000), 1.5), ((1, 4, 100_001), 12)])
def test_memory_is_a_small_multiple_of_the_batch(shape, multiple):
    batch = simulate_ar1(0.99, shape[0] * shape[1], shape[2]).reshape(shape)
    tracemalloc.start()
    summarize(batch, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < multiple * batch.nbytes


def test_import_loads_no_heavy_dependencies():
    heavy = "{'numba', 'llvmlite', 'pydantic', 'scipy.stats'}"
    script = f"import sys, sledge.diagnostics; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
