"""Compiled programs whose posteriors are known exactly."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.mcmc.programs import sample_program
from tests.mcmc.targets import ALL_METHODS, FAST_METHODS, assert_mean

HALF_NORMAL = "parameters { real<lower=0> x; } model { x ~ normal(0, 1); }"
TWO_MODES = """parameters { real x; }
    model { target += log_mix(0.3, normal_lpdf(x | -6, 1), normal_lpdf(x | 6, 1)); }"""
FUNNEL = "parameters { real v; vector[9] x; } model { v ~ normal(0, 3); x ~ normal(0, exp(v / 2)); }"


@pytest.mark.parametrize("method", ALL_METHODS)
def test_conjugate_normal_posterior_is_exact(method):
    program = "parameters { real x; } model { x ~ std_normal(); x ~ normal(3, 1); }"
    x = sample_program(program, {"method": method}, draws=5000)[0]["x"]
    assert_mean(x, 1.5)
    assert_mean((x - 1.5) ** 2, 0.5)


@pytest.mark.parametrize("method", FAST_METHODS)
def test_conjugate_gamma_posterior_is_exact(method):
    program = "parameters { real<lower=0> x; } model { x ~ gamma(2, 2); x ~ exponential(2); }"
    x = sample_program(program, {"method": method}, draws=10_000)[0]["x"]
    assert_mean(x, 0.5)
    assert_mean((x - 0.5) ** 2, 0.125)


@pytest.mark.parametrize("method", ["hmc", "nuts"])
@pytest.mark.parametrize("bounds", ["transform", "reflect"])
def test_half_normal_is_exact_with_transform_or_reflection(method, bounds):
    x = sample_program(HALF_NORMAL, {"method": method, "bounds": bounds}, draws=250_000)[0]["x"]
    assert_mean(x, 0.797885)
    assert_mean(x**2, 1)


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"method": "hmc", "step_size": 0.9, "steps": 3},
        {"metric": "dense"},
        {"method": "hmc", "mass_matrix": [[2, 0.9, 0], [0.9, 1, 0.3], [0, 0.3, 5]]},
        {"metric": "unit"},
    ],
    ids=str,
)
def test_reflection_is_exact_for_every_kind_of_bound(sampler):
    program = """parameters { real<lower=-1, upper=0.5> a; real<upper=1> b; real<lower=3, upper=3.25> flat; }
        model { a ~ std_normal(); b ~ std_normal(); }"""
    draws, result = sample_program(program, sampler | {"bounds": "reflect"}, draws=50_000)
    exact = {"a": stats.truncnorm(-1, 0.5), "b": stats.truncnorm(-np.inf, 1), "flat": stats.uniform(3, 0.25)}
    for name, distribution in exact.items():
        assert_mean(draws[name], distribution.mean())
        assert_mean((draws[name] - distribution.mean()) ** 2, distribution.var())
    assert not any(chain.divergences for chain in result.report.chains)


@pytest.mark.parametrize("method", ["hmc", "nuts"])
def test_reflective_trajectory_reverses_at_zero_density(method):
    program = 'parameters { vector[2] x; } model { if (dot_self(x) > 1) reject("outside the disc"); }'
    draws, result = sample_program(program, {"method": method, "bounds": "reflect"}, draws=25_000)
    assert_mean((draws["x"] ** 2).sum(axis=2), 0.5)
    assert_mean(draws["x"][..., 0], 0)
    assert not any(chain.divergences for chain in result.report.chains)


@pytest.mark.parametrize(
    "sampler", [*({"method": method} for method in ALL_METHODS), {"bounds": "reflect"}], ids=str
)
def test_temperature_applies_to_the_constrained_density(sampler):
    program = "parameters { real<lower=0> x; } model { x ~ gamma(3, 1); }"
    x = sample_program(program, sampler, draws=5000, temperature=2)[0]["x"]
    assert_mean(x, 4)
    assert_mean((x - 4) ** 2, 8)


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"sampler": {"method": "mh", "scale": 2.0}, "temperatures": [1, 3, 10, 30]},
        {"sampler": {"method": "slice"}},
    ],
    ids=str,
)
def test_tempering_recovers_the_weights_of_separated_modes(sampler):
    draws, result = sample_program(TWO_MODES, {"method": "tempering"} | sampler, draws=10_000)
    assert_mean(draws["x"] > 0, 0.7)
    assert_mean(draws["x"] ** 2, 37)
    for chain in result.report.chains:
        assert (chain.temperatures[0], len(chain.swap_rates)) == (1, len(chain.temperatures) - 1)
        assert min(chain.swap_rates) > 0.3


@pytest.mark.parametrize("temperatures", [None, [1, 2, 8, 100]])
def test_reference_density_keeps_a_tempered_cauchy_proper(temperatures):
    program = "parameters { real x; } model { x ~ cauchy(0, 1); }"
    sampler = {"method": "tempering", "sampler": {"method": "mh"}, "temperatures": temperatures}
    draws, result = sample_program(program, sampler, draws=25_000)
    for radius in (1, 10):
        assert_mean(np.abs(draws["x"]) < radius, 2 / math.pi * math.atan(radius))
    # A replica that had diverged would never swap again.
    assert min(min(chain.swap_rates) for chain in result.report.chains) > 0.05


def test_riemannian_reaches_the_neck_of_the_funnel():
    v = sample_program(FUNNEL, {"method": "riemannian"}, draws=750)[0]["v"]
    assert_mean(v < -5, 0.0478)


@pytest.mark.parametrize("settings", [{"mass_matrix": [[2, 0.5], [0.5, 1]]}, {"mass_matrix": [2, 1]}])
@pytest.mark.parametrize("method", ["hmc", "nuts"])
def test_covariance_of_saved_momenta_is_the_mass_matrix(method, settings):
    program = "parameters { vector[2] x; int<lower=0, upper=1> z; } model { x ~ normal(z, 1); }"
    result = sample_program(program, {"method": method, "save_momentum": True} | settings, draws=5000)[1]
    first, second = np.moveaxis(result.get_statistic("momentum"), 2, 0)
    assert_mean(first**2, 2)
    assert_mean(second**2, 1)
    assert_mean(first * second, 0.5 if np.ndim(settings["mass_matrix"]) == 2 else 0)
