"""Tests that every method has the target as its stationary distribution."""

import math

import numpy as np
import pytest

from tests.mcmc import targets
from tests.mcmc.targets import BASIC_METHODS, assert_mean, make_density, run_sampler

MEAN = np.array([3.0, 2.0])
COVARIANCE = np.array([[4.0, 5.4], [5.4, 9.0]])
METRICS = ["auto", "unit", "diagonal", "low_rank", "dense"]
SAMPLERS = [
    *({"method": method, "metric": metric} for method in ("nuts", "hmc") for metric in METRICS),
    {"method": "nuts", "step_size": 1.2},
    {"method": "nuts", "max_depth": 2},
    {"method": "hmc", "step_size": 1.0, "steps": 3},
    {"method": "hmc", "step_size": 0.5, "metric": "dense"},
    {"method": "hmc", "steps": 6},
    {"method": "mh"},
    {"method": "mh", "scale": 2.0},
    {"method": "mh", "scale": [2.0, 3.0]},
    {"method": "mh", "scale": [[8.0, 9.0], [9.0, 18.0]]},
    {"method": "mh", "proposal": "langevin", "scale": [[4.0, 5.0], [5.0, 9.0]]},
    {"method": "mh", "proposal": "independent", "location": [2.0, 1.0], "scale": [[9.0, 9.0], [9.0, 18.0]]},
    {"method": "mh", "proposal": "independent", "scale": 5.0, "degrees_of_freedom": 1},
    {"method": "mh", "proposal": "independent", "update": "component", "location": 2.0, "scale": [4.0, 5.0]},
    {"method": "mh", "update": "component"},
    *(
        {"method": "mh", "update": update, "proposal": proposal}
        for update in ("block", "component")
        for proposal in ("uniform", "student_t", "langevin", "independent")
    ),
    {"method": "hmc", "mass_matrix": [[1.3, -0.8], [-0.8, 0.6]], "step_size": 0.9, "steps": 2},
    {"method": "nuts", "mass_matrix": [0.25, 0.1]},
    {"method": "slice"},
    {"method": "slice", "width": [2.0, 20.0]},
    {"method": "gibbs", "blocks": [{"variables": ["y"], "method": "mh"}, {"variables": ["x"]}]},
    {"method": "tempering", "sampler": {"method": "mh"}},
    {"method": "tempering", "sampler": {"method": "hmc"}, "temperatures": [1, 3]},
]


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
def test_second_moments_are_exact_over_millions_of_draws(sampler):
    density = targets.with_parameters(targets.make_normal(MEAN, COVARIANCE), x=1, y=1)
    assert_moments(run_sampler(density, sampler, draws=500_000).get_draws())


def test_riemannian_second_moments_are_exact():
    assert_moments(
        run_sampler(targets.make_normal(MEAN, COVARIANCE), {"method": "riemannian"}, draws=2500).get_draws()
    )


def assert_moments(draws):
    deviations = draws - MEAN
    for row in range(2):
        assert_mean(deviations[..., row], 0)
        for column in range(row + 1):
            assert_mean(deviations[..., row] * deviations[..., column], COVARIANCE[row, column])


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_low_rank_metric_preserves_the_covariance(method):
    covariance = np.eye(20) + 5
    result = run_sampler(
        targets.make_normal(np.zeros(20), covariance), {"method": method, "metric": "low_rank"}, draws=100_000
    )
    draws = result.get_draws()
    assert result.get_statistic("n_steps").mean() < 8
    assert_mean(draws[..., 0] * draws[..., 19], 5)
    assert_mean(draws.var(axis=2, ddof=1), 1)


@pytest.mark.parametrize("method", BASIC_METHODS)
def test_beta_posterior_moments_are_exact(method):
    draws = run_sampler(
        make_density(targets.evaluate_logit_beta, 1, [15, 7]), {"method": method}, draws=50_000
    ).get_draws()
    heads = 1 / (1 + np.exp(-draws))
    assert_mean(heads, 15 / 22)
    assert_mean(heads**2, 0.474308)


@pytest.mark.parametrize(
    ("sampler", "draws"),
    [
        *(({"method": method}, 250_000) for method in (*BASIC_METHODS, "slice")),
        ({"method": "mh", "proposal": "langevin"}, 250_000),
        ({"method": "slice", "width": 0.02}, 25_000),  # so narrow that the limit on stepping out binds
        ({"method": "riemannian"}, 25_000),
    ],
    ids=str,
)
def test_skewed_posterior_moments_are_exact(sampler, draws):
    values = np.exp(
        run_sampler(make_density(targets.evaluate_log_gamma, 1, [2, 4]), sampler, draws=draws).get_draws()
    )
    assert_mean(values, 0.5)
    assert_mean((values - 0.5) ** 2, 0.125)


@pytest.mark.parametrize("scale", [1.0, 2.4, 100.0])
def test_metropolis_acceptance_rate_matches_theory(scale):
    result = run_sampler(
        targets.make_independent_normals([1]), {"method": "mh", "scale": scale}, draws=100_000
    )
    for name in ("acceptance_rate", "accepted"):
        assert_mean(result.get_statistic(name), 2 / math.pi * math.atan(2 / scale))


@pytest.mark.parametrize("method", BASIC_METHODS)
def test_nan_is_rejected_and_counted(method):
    result = run_sampler(make_density(targets.evaluate_rayleigh, 1), {"method": method}, draws=25_000)
    assert_mean(result.get_draws(), math.sqrt(math.pi / 2))
    assert sum(chain.nan_rejections for chain in result.report.chains) > 0
    assert not any(chain.rejections for chain in result.report.chains)


@pytest.mark.parametrize("method", BASIC_METHODS)
def test_rejection_is_treated_as_zero_density_and_counted(method):
    result = run_sampler(targets.make_rejecting_normal(0), {"method": method}, draws=25_000)
    assert_mean(result.get_draws(), math.sqrt(2 / math.pi))
    assert all(chain.rejections and not chain.nan_rejections for chain in result.report.chains)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_lp_and_energy_describe_the_recorded_draw(method):
    result = run_sampler(targets.make_independent_normals([1, 1, 1]), {"method": method}, draws=25_000)
    lp = result.get_statistic("lp")
    np.testing.assert_allclose(lp, -0.5 * (result.get_draws() ** 2).sum(axis=2))
    assert_mean(result.get_statistic("energy") + lp, 1.5)
