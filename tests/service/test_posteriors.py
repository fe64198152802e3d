"""End-to-end `sample` jobs, from the POST to the posterior."""

from math import sqrt

import numpy as np
import pytest
from scipy import stats

from tests.serving import WAIT_HEADER, load_example, make_stan_job

STANDARD_ERRORS = 4.5


def index_by_variable(rows):
    return {row["variable"]: row for row in rows}


@pytest.mark.parametrize("method", ["mh", "hmc", "nuts"])
def test_coin_example_matches_the_beta_posterior(service, method):
    job = service.run_job(load_example("coin", sampler={"method": method}, draws=5000))
    summary = index_by_variable(service.read_json(job, "summary"))
    exact = stats.beta(15, 7)

    assert job["converged"] is True
    assert (job["gradient_evaluations"] > 0) == (method != "mh")
    for name, mean in (("p", 15 / 22), ("two_heads", 15 * 16 / (22 * 23))):
        assert summary[name]["ess_bulk"] >= 400
        assert abs(summary[name]["mean"] - mean) < STANDARD_ERRORS * summary[name]["mcse_mean"]
    # The Monte Carlo error of the variance depends on the autocorrelation of the squares, so it is estimated
    # by batch means.
    squares = (np.array(service.read_json(job, "samples")["variables"]["p"]) - exact.mean()) ** 2
    batch_means = squares.reshape(100, -1).mean(axis=1)
    assert abs(batch_means.mean() - exact.var()) < STANDARD_ERRORS * batch_means.std(ddof=1) / sqrt(100)


def test_eight_schools_agrees_with_quadrature(service):
    spec = load_example("eight_schools")
    estimates, errors = (np.array(spec["data"][name]) for name in ("estimate", "standard_error"))
    mu, tau = np.meshgrid(np.linspace(-25, 35, 301), np.arange(0.025, 150, 0.05))
    likelihood = stats.norm.pdf(estimates, mu[..., None], np.hypot(tau[..., None], errors)).prod(axis=-1)
    weights = likelihood * stats.norm.pdf(mu, 0, 5) * stats.cauchy.pdf(tau, 0, 5)

    summary = index_by_variable(service.read_json(service.run_job(spec), "summary"))

    for name, grid in (("mu", mu), ("tau", tau)):
        error = summary[name]["mean"] - np.average(grid, weights=weights)
        assert summary[name]["ess_bulk"] >= 400
        assert abs(error) < STANDARD_ERRORS * summary[name]["mcse_mean"]


def test_post_with_prefer_wait_returns_the_finished_job(service):
    response = service.http.post("/v1/jobs", json=load_example("coin"), headers=WAIT_HEADER)
    job = response.json()

    assert response.status_code == 201
    assert service.http.get(response.headers["Location"]).json() == job
    assert (job["name"], job["seed"], job["attempts"], job["error"]) == ("coin", 1, 1, None)
    assert job["progress"] == {"phase": "done", "fraction": 1.0}
    assert None not in job["timings"].values()


def test_resubmitting_the_stored_spec_reproduces_the_draws(service):
    program = """parameters { real x; } model { x ~ normal(0, 1); }
        generated quantities { real y = normal_rng(x, 1); }"""
    first = service.run_job({"model": {"stan": program}})
    spec = service.read_json(first, "spec")

    assert (spec["seed"], spec["chains"], spec["warmup"]) == (first["seed"], 4, None)
    assert (spec["sampler"]["method"], spec["sampler"]["step_size"]) == ("nuts", None)
    samples = service.read_json(first, "samples")
    assert service.read_json(service.run_job(spec), "samples") == samples
    assert service.read_json(service.run_job(spec | {"save_warmup": True}), "samples") == samples
    assert service.read_json(service.run_job(spec | {"seed": spec["seed"] + 1}), "samples") != samples
    noise = np.subtract(samples["variables"]["y"], samples["variables"]["x"])
    assert len(set(noise[:, 0].round(9))) == 4


def test_chains_start_from_their_initial_values(service):
    program = "parameters { real<lower=0> x; real other; } model { x ~ normal(0, 1); other ~ normal(0, 1); }"
    near_zero_step_sampler = {"method": "mh", "scale": 1e-12}
    job = service.run_job(
        make_stan_job(
            program, sampler=near_zero_step_sampler, warmup=0, draws=1, chains=2, init=[{"x": 50}, {"x": 7}]
        )
    )

    assert np.allclose(service.read_json(job, "samples")["variables"]["x"], [[50], [7]])


def test_parameters_omitted_by_keep_are_still_diagnosed(service):
    program = "parameters { real proper; real improper; } model { proper ~ normal(0, 1); }"
    job = service.run_job(
        make_stan_job(program, keep=["proper"], sampler={"method": "mh", "scale": 2.0}, draws=5000)
    )
    diagnostics = service.read_json(job, "diagnostics")

    assert list(service.read_json(job, "samples")["variables"]) == ["proper"]
    assert list(index_by_variable(service.read_json(job, "summary"))) == ["proper"]
    assert job["converged"] is diagnostics["converged"] is False
    assert {name for warning in diagnostics["warnings"] for name in warning["variables"]} == {"improper"}


def test_one_chain_of_three_draws_has_a_summary_and_one_warning(service):
    job = service.run_job(load_example("coin", chains=1, draws=3))
    row = service.read_json(job, "summary")[0]

    assert 0 < row["mean"] < 1
    assert row["r_hat"] is None
    assert [warning["code"] for warning in service.read_json(job, "diagnostics")["warnings"]] == [
        "too_few_draws"
    ]


def test_program_without_parameters_runs_generated_quantities(service):
    job = service.run_job(make_stan_job("generated quantities { int heads = binomial_rng(10, 0.5); }"))
    row = service.read_json(job, "summary")[0]

    assert abs(row["mean"] - 5) < STANDARD_ERRORS * row["mcse_mean"]


def test_a_wide_job_is_stored_in_several_parts(service):
    program = """parameters { real x; } model { x ~ normal(0, 1); }
        generated quantities { vector[1500] v; for (i in 1:1500) v[i] = x + i; }"""
    job = service.run_job(make_stan_job(program))
    variables = service.read_json(job, "samples", var=["x", "v[1234]"])["variables"]
    summary = service.read_json(job, "summary")

    assert len(list((service.store / "jobs" / job["id"]).glob("*.part-*"))) > 1
    assert np.array_equal(np.add(variables["x"], 1234), variables["v[1234]"])
    assert np.allclose([row["mean"] for row in summary], np.mean(variables["x"]) + np.arange(1501))
