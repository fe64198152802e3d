"""The Pareto shape of the tails, and the rates of missed and false `heavy_tail` warnings."""

import numpy as np
import pytest
from scipy import stats

from sledge.diagnostics import summarize
from sledge.diagnostics.draw_checks import MAX_TAIL_SHAPE


def estimate_shapes(distribution, draw_count=1000):
    """Return the tail shapes of 100 independent columns of 4 chains from `distribution`."""
    return summarize(
        distribution.rvs((100, 4, draw_count), random_state=np.random.default_rng(0)), 0.9
    ).tail_shape


@pytest.mark.parametrize("shape", [0.8, 1.0, 2.0])
def test_shape_of_generalized_pareto_draws(shape):
    assert np.nanmean(estimate_shapes(stats.genpareto(shape))) == pytest.approx(shape, rel=0.07)


@pytest.mark.parametrize(
    "distribution", [stats.cauchy(1e9), stats.invgamma(1), stats.levy_l(), stats.lognorm(4)]
)
def test_heavy_tails_are_detected(distribution):
    assert (estimate_shapes(distribution) > MAX_TAIL_SHAPE).mean() >= 0.95


@pytest.mark.parametrize("draw_count", [100, 1000])
@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(),
        stats.expon(),
        stats.t(4),
        stats.lognorm(1),
        stats.gamma(0.2),
        stats.bernoulli(0.002),
        stats.poisson(0.1),
        stats.nbinom(0.3, 0.1),
    ],
)
def test_light_tails_are_rarely_flagged(distribution, draw_count):
    assert (estimate_shapes(distribution, draw_count) > MAX_TAIL_SHAPE).mean() <= 0.02
