"""What the results of whole jobs say about the sampler's work, and the advice in their warnings."""

import re

import numpy as np
import pytest

from sledge.diagnostics import compute_bfmi
from sledge.errors import RunError
from sledge.spec.results import Diagnostics
from tests.tasks.support import make_program, run_job

CENTERED_SCHOOLS = make_program(
    "real mu; real<lower=0> tau; vector[8] theta",
    """mu ~ normal(0, 5); tau ~ cauchy(0, 5); theta ~ normal(mu, tau);
    [28, 8, -3, 7, -1, 1, 18, 12]' ~ normal(theta, [15, 10, 16, 11, 9, 11, 10, 18]')""",
    "real y = normal_rng(mu, tau);",
)
NORMAL = make_program("real x", "x ~ normal(0, 1)")
TWO_MODES = make_program(
    "real x; real y", "target += log_sum_exp(-(x - 20)^2, -(x + 20)^2); y ~ normal(0, 1)"
)
AB_TEST = {
    "priors": {"rate[page]": "beta(1, 1)"},
    "likelihood": {"orders": "binomial(visits, rate[page])"},
    "derived": {"lift": "rate[B] / rate[A] - 1", "b_is_better": "rate[B] > rate[A]"},
}


def get_chain_values(diagnostics, name):
    return [chain[name] for chain in diagnostics["chains"]]


@pytest.mark.parametrize("seed", range(1, 6))
def test_centered_schools_have_a_low_bfmi_and_the_warnings_name_tau(seed):
    results = run_job(CENTERED_SCHOOLS, seed=seed, with_partial_diagnostics=True)
    assert results.diagnostics["transitions_per_draw"] > 1
    assert all(0.1 < bfmi < 0.5 for bfmi in get_chain_values(results.diagnostics, "bfmi"))
    assert results.warnings["low_bfmi"]["variables"][0] == "tau"
    assert results.warnings["divergences"]["variables"][0] == "tau"
    assert results.partial_diagnostics["transitions_per_draw"] == results.diagnostics["transitions_per_draw"]
    assert get_chain_values(results.partial_diagnostics, "bfmi") == [None] * 4


@pytest.mark.parametrize("method", ["nuts", "hmc", "tempering"])
def test_bfmi_is_that_of_single_transitions_under_thinning(method):
    model = make_program("vector[3] x; int<lower=0, upper=1> k", "x ~ normal(k, 1)")
    unthinned = run_job(model, sampler={"method": method}, warmup=200, with_partial_diagnostics=True)
    thinned = run_job(model, sampler={"method": method}, warmup=200, draws=200, thin=5)
    expected = pytest.approx(compute_bfmi(unthinned.draws["energy"]).tolist(), rel=1e-9)
    for diagnostics in (unthinned.diagnostics, unthinned.partial_diagnostics, thinned.diagnostics):
        assert get_chain_values(diagnostics, "bfmi") == expected
    assert (unthinned.diagnostics["transitions_per_draw"], thinned.diagnostics["transitions_per_draw"]) == (
        1,
        5,
    )


def test_restarted_chains_are_reported():
    model = make_program("real x", "target += log_sum_exp(-40 - 5000 * (x + 1)^2, -5000 * (x - 1)^2)")
    runs = [run_job(model, seed=seed, draws=20).diagnostics for seed in range(3)]
    restarts = np.array([get_chain_values(diagnostics, "restarts") for diagnostics in runs])
    assert restarts.min() == 0 < restarts.max()
    assert get_chain_values(run_job(NORMAL, draws=20).diagnostics, "restarts") == [0] * 4


def test_diagnostics_without_transition_and_restart_counts_are_valid():
    diagnostics = run_job(NORMAL, draws=20, chains=1).diagnostics
    del diagnostics["transitions_per_draw"], diagnostics["chains"][0]["restarts"]
    parsed = Diagnostics.model_validate(diagnostics)
    assert (parsed.transitions_per_draw, parsed.chains[0].restarts) == (None, None)


@pytest.mark.parametrize(
    "fields", [{"draws": 4000}, {"draws": 100, "until": {"ess": 10_000, "max_draws": 1500}}], ids=str
)
def test_more_draws_only_add_to_the_draws(fields):
    short, long = run_job(CENTERED_SCHOOLS).draws, run_job(CENTERED_SCHOOLS, **fields).draws
    for name, values in short.items():
        np.testing.assert_array_equal(long[name][..., :1000], values)


@pytest.mark.parametrize("seed", range(1, 4))
def test_lift_over_a_page_without_orders_is_heavy_tailed(seed):
    data = {"page": ["A", "B"], "visits": [40, 40], "orders": [0, 3]}
    assert run_job(AB_TEST, data=data, seed=seed).warnings["heavy_tail"]["variables"] == ["lift"]
    assert run_job(AB_TEST, data=data | {"orders": [5, 8]}, seed=seed).warnings == {}


def test_divergences_at_a_high_target_accept_advise_changing_the_model():
    warning = run_job(CENTERED_SCHOOLS, sampler={"target_accept": 0.99}).warnings["divergences"]
    assert "`target_accept` is already 0.99" in warning["message"]
    assert "Raise" not in warning["message"]
    assert warning["variables"][0] == "tau"


def test_chains_split_between_modes_are_not_told_to_sample_longer():
    warnings = run_job(TWO_MODES, init=[{"x": x} for x in (-20, 20, 20, -20)]).warnings
    assert next(iter(warnings)) == "separated_chains"
    assert warnings["separated_chains"]["variables"] == ["x"]
    assert "-20 in chains 0 and 3, and near 20 in chains 1 and 2" in warnings["separated_chains"]["message"]
    assert not any("`draws`" in warning["message"] for warning in warnings.values())


@pytest.mark.parametrize(
    "sampler",
    [
        {"method": "mh", "scale": 100},
        {"method": "gibbs", "blocks": [{"variables": ["p"], "method": "mh", "scale": 100}]},
    ],
    ids=["mh", "gibbs"],
)
def test_a_large_scale_on_a_bounded_parameter_is_not_told_to_declare_bounds(sampler):
    warnings = run_job(
        make_program("real<lower=0, upper=1> p", "14 ~ binomial(20, p)"), sampler=sampler
    ).warnings
    assert warnings["proposal_scale_too_large"]["variables"] == ["p"]
    assert "Lower `scale` from 100" in warnings["proposal_scale_too_large"]["message"]
    assert not any(re.search("declare|`draws`", warning["message"]) for warning in warnings.values())


@pytest.mark.parametrize("method", ["nuts", "mh"])
def test_rejections_name_the_parameter_that_lacks_a_bound(method):
    model = make_program(
        "real a; real s; real<lower=0> t", "a ~ normal(0, 1); s ~ exponential(1); t ~ exponential(1)"
    )
    warnings = run_job(model, sampler={"method": method}, draws=4000).warnings
    assert warnings["invalid_proposals"]["variables"] == ["s"]
    assert not any("`target_accept`" in warning["message"] for warning in warnings.values())


@pytest.mark.parametrize("kind", ["sample", "optimize"])
def test_initialization_error_shows_the_point_that_it_names(kind):
    with pytest.raises(RunError, match="at the first one tried") as raised:
        run_job(make_program("real x", 'reject("x = ", x)'), kind=kind)
    assert abs(float(re.search(r"x = (-?[\d.e+-]+)", str(raised.value))[1])) <= 2
