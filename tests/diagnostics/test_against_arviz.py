"""The diagnostics, with ArviZ as the reference implementation."""

import arviz as az
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import ndtr

from sledge.diagnostics import compute_autocorrelation, compute_bfmi, summarize
from tests.diagnostics.synthetic_chains import simulate_ar1, simulate_normal

CHAIN_GENERATORS = {
    "independent": lambda x: x(0.0),
    "antithetic": lambda x: x(-0.6),
    "correlated": lambda x: x(0.8),
    "slow": lambda x: x(0.99),
    "skewed": lambda x: np.exp(2 * x(0.5)),
    "cauchy": lambda x: np.tan(np.pi * (ndtr(x(0.3)) - 0.5)),
    "shifted chain": lambda x: x(0.2) + (np.arange(len(x(0))) == 0)[:, None],
    "wide chain": lambda x: x(0.2) * np.arange(1, len(x(0)) + 1)[:, None],
    "counts": lambda x: np.round(3 * x(0.5)),
    "binary": lambda x: 1.0 * (x(0.4) > 0.3),
    "repeats": lambda x: np.round(8 * x(0.9)) / 8,
}


def make_mixed_batch(chains, draws):
    """Return a (columns, chains, draws) batch with one column from each of `CHAIN_GENERATORS`."""
    return np.stack(
        [
            generate(lambda coefficient: simulate_ar1(coefficient, chains, draws, seed=draws))
            for generate in CHAIN_GENERATORS.values()
        ]
    )


@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (4, 1001), (2, 250), (3, 77), (8, 30), (4, 10)])
def test_summary_matches_arviz(chains, draws):
    batch = make_mixed_batch(chains, draws)
    summary = summarize(batch, 0.9)
    for index, (kind, column) in enumerate(zip(CHAIN_GENERATORS, batch, strict=True)):
        expected = {
            "mean": column.mean(),
            "sd": column.std(ddof=1),
            "mcse_mean": az.mcse(column, method="mean"),
            "ess_bulk": az.ess(column, method="bulk"),
            "ess_tail": az.ess(column, method="tail", prob=(0.05, 0.95)),
            "r_hat": az.rhat(column),
            "autocorrelation_time": chains * (draws // 2 * 2) / az.ess(column, method="mean"),
            **dict(zip(("lower", "median", "upper"), np.quantile(column, [0.05, 0.5, 0.95]), strict=True)),
            **dict(zip(("hdi_lower", "hdi_upper"), az.hdi(column.ravel(), 0.9), strict=True)),
        }
        for name, value in expected.items():
            assert getattr(summary, name)[index] == pytest.approx(value, rel=1e-9, abs=1e-12), (kind, name)


def test_single_chain_ess_matches_arviz():
    column = simulate_ar1(0.7, chains=1)
    assert summarize([column], 0.9).ess_bulk[0] == pytest.approx(az.ess(column, method="bulk"))


@pytest.mark.parametrize("max_lag", [0, 5, 47, 48, 300])
def test_autocorrelation_matches_arviz(max_lag):
    batch = make_mixed_batch(3, 301)
    expected = array_stats.autocorr(batch)[..., : max_lag + 1]
    np.testing.assert_allclose(compute_autocorrelation(batch, max_lag), expected, atol=1e-12)


def test_bfmi_matches_arviz():
    energy = simulate_ar1(0.8) + simulate_normal(seed=1)
    np.testing.assert_allclose(compute_bfmi(1e6 + energy), az.bfmi(energy))
