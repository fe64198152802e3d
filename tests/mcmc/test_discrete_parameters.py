"""Tests of the updates of `int` parameters."""

import numpy as np
import pytest
from scipy import stats

from sledge.errors import RunError
from tests.mcmc.programs import sample_program
from tests.mcmc.targets import ALL_METHODS, assert_mean, assert_same_mean

SOURCE = """parameters { int<lower=0, upper=1> z; real x; }
    model { z ~ bernoulli(0.3); x ~ normal(2 * z, 1); 1.5 ~ normal(x, 1); }"""


def make_gibbs_settings(**methods):
    return {
        "method": "gibbs",
        "blocks": [{"variables": [name], "method": method} for name, method in methods.items()],
    }


@pytest.mark.parametrize(
    "sampler",
    [
        *({"method": method} for method in ALL_METHODS),
        {"method": "mh", "proposal": "langevin", "update": "component"},
        {"bounds": "reflect"},
        make_gibbs_settings(z="mh", x="hmc"),
        make_gibbs_settings(x="slice", z="exact"),
        {"method": "gibbs", "blocks": [{"variables": ["x", "z"], "method": "mh"}]},
        {"method": "tempering", "sampler": make_gibbs_settings(z="mh", x="nuts"), "temperatures": [1, 4]},
    ],
    ids=str,
)
def test_mixed_discrete_and_continuous_posterior_is_exact(sampler):
    draws, result = sample_program(SOURCE, sampler, draws=2500 if "riemannian" in str(sampler) else 25_000)
    z, x = draws["z"], draws["x"]
    assert_mean(z, 0.41404)
    assert_mean((x - z - 0.75) ** 2, 0.5)
    lp = stats.bernoulli.logpmf(z, 0.3) + stats.norm.logpdf(x, 2 * z) + stats.norm.logpdf(1.5, x)
    np.testing.assert_allclose(result.get_statistic("lp"), lp)


@pytest.mark.parametrize("sampler", [{}, make_gibbs_settings(k="mh"), {"method": "tempering"}], ids=str)
@pytest.mark.parametrize("temperature", [0.5, 3])
def test_tempered_levels_follow_the_boltzmann_distribution(sampler, temperature):
    program = "data { vector[4] E; } parameters { int<lower=1, upper=4> k; } model { target += -E[k]; }"
    energies = np.array([1.0, 0.0, 1.5, 0.5])
    k = sample_program(program, sampler, {"E": energies.tolist()}, draws=25_000, temperature=temperature)[0][
        "k"
    ]
    weights = np.exp(-energies / temperature)
    for level, probability in enumerate(weights / weights.sum(), 1):
        assert_mean(k == level, probability)


@pytest.mark.parametrize("bounds", ["<lower=0>", "<lower=0, upper=1000000>"])
def test_wide_range_int_uses_an_adapted_random_walk(bounds):
    draws, result = sample_program(
        f"parameters {{ int{bounds} n; }} model {{ n ~ poisson(5000); }}", draws=10_000
    )
    assert_mean(draws["n"], 5000)
    assert_mean((draws["n"] - 5000) ** 2, 5000)
    assert all(0.2 < chain.component_acceptance[0] < 0.6 for chain in result.report.chains)


def test_initialization_satisfies_many_int_constraints_at_once():
    program = """parameters { array[60] int<lower=0, upper=1> occupied; }
        model { for (i in 1:60) (i <= 40) ~ bernoulli(0.5 * occupied[i]); }"""
    occupied = sample_program(program)[0]["occupied"]
    assert occupied[..., :40].all()
    assert_mean(occupied[..., 40:].mean(axis=2), 1 / 3)


@pytest.mark.parametrize(
    "sampler", [{}, make_gibbs_settings(k="mh", x="mh"), {"method": "tempering"}], ids=str
)
def test_fatal_error_at_a_proposed_int_reports_its_value(sampler):
    program = "parameters { int<lower=1, upper=3> k; real x; } model { x ~ normal([0, 1][k], 1); }"
    with pytest.raises(RunError, match="3"):
        sample_program(program, sampler, initializer=lambda *_: np.array([0.0, 1.0]))


def assert_same_moments(draws, others):
    assert_same_mean(draws, others)
    assert_same_mean((draws - others.mean()) ** 2, (others - others.mean()) ** 2)


def test_change_point_model_matches_its_marginalized_form():
    counts = np.random.default_rng(3).poisson(np.repeat([3.0, 1.2], [25, 35]))
    data = {"T": len(counts), "y": counts.tolist()}
    declarations = "data { int T; array[T] int y; } parameters { real<lower=0> early; real<lower=0> late;"
    priors = "early ~ exponential(1); late ~ exponential(1);"
    with_int = f"""{declarations} int<lower=1, upper=T> change; }}
        model {{ {priors} for (t in 1:T) y[t] ~ poisson(t < change ? early : late); }}"""
    marginalized = f"""{declarations} }}
        transformed parameters {{
          vector[T] lp;
          lp[1] = poisson_lpmf(y | late);
          for (t in 2:T) lp[t] = lp[t - 1] + poisson_lpmf(y[t - 1] | early) - poisson_lpmf(y[t - 1] | late);
        }}
        model {{ {priors} target += log_sum_exp(lp); }}
        generated quantities {{ int change = categorical_logit_rng(lp); }}"""
    draws, reference = (
        sample_program(program, data=data, draws=5000)[0] for program in (with_int, marginalized)
    )
    for name in ("early", "late", "change"):
        assert_same_moments(draws[name], reference[name])


def test_mixture_with_300_labels_matches_its_marginalized_form():
    generator = np.random.default_rng(4)
    data = {"y": generator.normal(np.where(generator.random(300) < 0.35, 2.0, -1.5)).tolist()}
    declarations = """data { vector[300] y; }
        parameters { ordered[2] mu; real<lower=0> sigma; real<lower=0, upper=1> share;"""
    priors = "mu ~ normal([-2, 2]', 1); sigma ~ lognormal(0, 0.2); share ~ beta(5, 5);"
    with_ints = f"""{declarations} array[300] int<lower=0, upper=1> z; }}
        model {{ {priors} z ~ bernoulli(share); for (n in 1:300) y[n] ~ normal(mu[z[n] + 1], sigma); }}"""
    lpdfs = "normal_lpdf(y[n] | mu[2], sigma), normal_lpdf(y[n] | mu[1], sigma)"
    marginalized = f"""{declarations} }}
        model {{ {priors} for (n in 1:300) target += log_mix(share, {lpdfs}); }}
        generated quantities {{
          array[300] int z;
          for (n in 1:300) z[n] = bernoulli_logit_rng(logit(share) + dot_product([1, -1], [{lpdfs}]));
        }}"""
    draws, reference = (
        sample_program(program, data=data, draws=1500)[0] for program in (with_ints, marginalized)
    )
    most_uncertain_index = np.abs(reference["z"].mean(axis=(0, 1)) - 0.5).argmin()
    for select in (
        lambda d: d["mu"][..., 0],
        lambda d: d["mu"][..., 1],
        lambda d: d["sigma"],
        lambda d: d["share"],
    ):
        assert_same_moments(select(draws), select(reference))
    assert_same_moments(draws["z"].sum(axis=2), reference["z"].sum(axis=2))
    assert_same_mean(draws["z"][..., most_uncertain_index], reference["z"][..., most_uncertain_index])
