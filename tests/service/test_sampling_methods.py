"""The sampling methods and their settings, over HTTP."""

import re

import numpy as np
import pytest

from tests.mcmc.test_known_posteriors import FUNNEL, TWO_MODES
from tests.serving import EXAMPLES_DIRECTORY, load_example, make_stan_job

NORMAL = "parameters { real x; } model { x ~ normal(0, 1); }"
MIXED = "parameters { vector[2] x; real<lower=0> s; int<lower=0> n; } model { }"
EXACT_MEANS = {
    "mh": {"x[1]": 3, "x[2]": 2},
    "hmc": {"x": 0.797885},
    "nuts": {"p": 15 / 22},
    "riemannian": {"v": 0},
    "slice": {"x": 1},
    "gibbs": {"z": 0.41404},
    "tempering": {"is_positive": 0.7},
}


def get_warning_codes(service, job):
    return {warning["code"] for warning in service.read_json(job, "diagnostics")["warnings"]}


def get_summary(service, job):
    return {row["variable"]: row for row in service.read_json(job, "summary")}


def test_every_method_and_kind_has_an_example():
    names = {path.stem for path in (EXAMPLES_DIRECTORY / "methods").iterdir()}
    assert names == {*EXACT_MEANS, "optimize", "evaluate", "trajectory", "markov_chain"}


@pytest.mark.parametrize("method", EXACT_MEANS)
def test_method_example_matches_its_exact_posterior_mean(service, method):
    job = service.run_job(load_example(f"methods/{method}"))
    summary, chain = get_summary(service, job), service.read_json(job, "diagnostics")["chains"][0]

    assert service.read_json(job, "spec")["sampler"]["method"] == method
    assert job["converged"] is True
    for name, mean in EXACT_MEANS[method].items():
        assert summary[name]["ess_bulk"] >= 400
        assert abs(summary[name]["mean"] - mean) < 4.5 * summary[name]["mcse_mean"]
    assert list(chain["component_acceptance"] or ()) == (["x[1]", "x[2]"] if method == "mh" else [])
    assert len(chain["block_acceptance"] or ()) == (2 if method == "gibbs" else 0)
    assert bool(chain["swap_rates"]) == (method == "tempering")


def test_componentwise_acceptance_rates_are_named_by_matrix_element(service):
    program = "parameters { matrix[2, 2] m; } model { m[1] ~ normal(0, [1, 0.01]); m[2] ~ normal(0, 1); }"
    job = service.run_job(
        make_stan_job(program, sampler={"method": "mh", "update": "component", "scale": 1.0})
    )
    rates = service.read_json(job, "diagnostics")["chains"][0]["component_acceptance"]

    assert [name for name, rate in rates.items() if rate < 0.3] == ["m[1,2]"]


def test_excessive_proposal_scale_produces_a_warning(service):
    job = service.run_job(make_stan_job(NORMAL, sampler={"method": "mh", "scale": 100}))

    assert "proposal_scale_too_large" in get_warning_codes(service, job)


def test_tempered_cauchy_is_reported_as_improper(service):
    job = service.run_job(make_stan_job("parameters { real x; } model { x ~ cauchy(0, 1); }", temperature=2))

    assert job["converged"] is False
    assert "improper_posterior" in get_warning_codes(service, job)


def test_chains_stuck_in_different_modes_have_not_converged(service):
    sampler = {"method": "hmc", "step_size": 0.2, "steps": 7}
    job = service.run_job(make_stan_job(TWO_MODES, sampler=sampler, init=[{"x": x} for x in (-6, -6, 6, 6)]))

    assert job["converged"] is False
    assert "high_r_hat" in get_warning_codes(service, job)


def test_nuts_reports_divergences_or_low_bfmi_in_the_funnel(service):
    job = service.run_job(make_stan_job(FUNNEL))

    assert job["converged"] is False
    assert get_warning_codes(service, job) & {"divergences", "low_bfmi"}


def test_saved_momenta_are_in_the_sample_statistics(service):
    program = "parameters { vector[3] x; } model { x ~ normal(0, 1); }"
    job = service.run_job(make_stan_job(program, sampler={"method": "hmc", "save_momentum": True}, draws=10))

    assert np.shape(service.read_json(job, "samples")["sample_stats"]["momentum"]) == (4, 10, 3)


@pytest.mark.parametrize("keep", [None, ["y"]])
def test_until_extends_the_same_chains_to_the_target_ess(service, keep):
    program = NORMAL + "generated quantities { real y = normal_rng(x, 9); }"
    spec = make_stan_job(program, sampler={"method": "mh"}, draws=200, thin=2, keep=keep)
    job = service.run_job(spec | {"until": {"ess": 3000}})
    draws = np.array(service.read_json(job, "samples")["variables"]["y"])
    fixed_length_job = service.run_job(spec | {"draws": draws.shape[1]})

    assert np.array_equal(service.read_json(fixed_length_job, "samples")["variables"]["y"], draws)
    rows = service.read_json(job, "diagnostics")["variables"]
    assert 3000 <= min(min(row["ess_bulk"], row["ess_tail"]) for row in rows) < 9000
    assert {row["variable"] for row in rows if row["r_hat"] < 1.01} == {"x", "y"}
    assert "ess_target_missed" not in get_warning_codes(service, job)


def test_until_stops_at_max_draws_with_a_warning(service):
    job = service.run_job(make_stan_job(NORMAL, until={"ess": 1e6, "max_draws": 1500}))

    assert service.read_json(job, "diagnostics")["chains"][0]["draws"] == 1500
    assert "ess_target_missed" in get_warning_codes(service, job)


def test_printed_lines_are_stored_and_truncated_for_a_failed_job(service):
    program = """transformed data { print("once ", 3); } parameters { real x; }
        model { print("x is ", x); x ~ normal(0, 1); }
        generated quantities { if (x > 2) fatal_error("far"); }"""
    lines = service.read_json(
        service.run_job(make_stan_job(program, draws=100_000), status="failed"), "printed"
    )["lines"]

    assert (lines[0], lines[1][:5]) == ("once 3", "x is ")
    assert len(lines) <= 5001
    assert service.read_json(service.run_job(make_stan_job(NORMAL)), "printed") == {"lines": []}


def make_gibbs_settings(*blocks):
    return {"method": "gibbs", "blocks": [{"variables": names, **settings} for names, settings in blocks]}


@pytest.mark.parametrize(
    ("program", "sampler", "pointer", "message_pattern"),
    [
        (MIXED, {"method": "mh", "scale": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, "scale", "positive definite"),
        (MIXED, {"method": "mh", "update": "component", "scale": np.eye(3).tolist()}, "scale", "covariance"),
        (MIXED, {"method": "mh", "location": 1}, "location", "independent"),
        (MIXED, {"mass_matrix": [1, 2]}, "mass_matrix", "length 2"),
        (MIXED, {"mass_matrix": 1, "metric": "dense"}, "metric", "either"),
        (MIXED, {"method": "slice", "width": [1]}, "width", "3 continuous"),
        (MIXED, make_gibbs_settings((["x", "n"], {})), "blocks", "No block updates 's'"),
        (MIXED, make_gibbs_settings((["x", "s", "n"], {}), (["s"], {})), "blocks/1/variables/0", "already"),
        (MIXED, make_gibbs_settings((["x", "s", "nn"], {})), "blocks/0/variables/2", "Did you mean 'n'"),
        (
            MIXED,
            make_gibbs_settings((["x", "s"], {}), (["n"], {"method": "exact"})),
            "blocks/1/method",
            "bounds",
        ),
        (MIXED, make_gibbs_settings((["x", "s", "n"], {"method": "exact"})), "blocks/0/method", "continuous"),
        (
            MIXED,
            make_gibbs_settings((["x", "s", "n"], {"method": "mh", "scal": 1})),
            "blocks/0/scal",
            "'scale'",
        ),
        (MIXED, {"method": "tempering", "temperatures": [2, 4]}, "temperatures", "start at 1"),
        (MIXED, {"method": "tempering", "sampler": {"step_size": 0}}, "sampler/step_size", "greater than 0"),
        ("parameters { simplex[52] p; }", {"method": "riemannian"}, "method", "at most 50 .* are 51"),
        ("parameters { simplex[3] p; }", {"bounds": "reflect"}, "bounds", "'p', which is a simplex"),
        ("parameters { real a; real<lower=a> b; }", {"bounds": "reflect"}, "bounds", "'b'.* parameter 'a'"),
    ],
)
def test_incompatible_sampler_settings_are_rejected(service, program, sampler, pointer, message_pattern):
    assert_rejected(service, make_stan_job(program, sampler=sampler), f"/sampler/{pointer}", message_pattern)


def assert_rejected(service, spec, pointer, message_pattern):
    """Assert that posting `spec` returns 422, with a first error at `pointer` that matches
    `message_pattern`.
    """
    response = service.http.post("/v1/jobs", json=spec)

    assert response.status_code == 422
    error = response.json()["errors"][0]
    assert error["pointer"] == pointer
    assert re.search(message_pattern, error["detail"]), error
