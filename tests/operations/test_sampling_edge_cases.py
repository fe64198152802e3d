"""Edge cases of densities, initialization, seeds and cancellation that have caused bugs in other samplers."""

import math
import os
import re

import numpy as np
import pytest

from tests.serving import load_example, make_stan_job, wait_until

NORMAL = "parameters { real x; } model { x ~ normal(0, 1); }"
POSITIVE = "parameters { real<lower=0> x; } model { x ~ exponential(1); }"


def test_log_densities_at_the_boundary_of_the_support(service):
    program = f"""data {{ real three; real rate; }} {NORMAL}
        generated quantities {{
          vector[3] logs = [uniform_lpdf(three | 0, 1), poisson_lpmf(0 | rate), poisson_lpmf(1 | rate)]';
        }}"""
    job = service.run_job(make_stan_job(program, data={"three": 3, "rate": 0}, draws=10))

    assert service.read_json(job, "samples")["variables"]["logs"][0][0] == ["-Inf", 0, "-Inf"]


def test_a_density_that_is_zero_near_the_origin_initializes_or_reports_its_statement(service):
    program = """parameters { real m; }
        model { m ~ normal(2e5, 1e4);
          1 ~ bernoulli(Phi((m - 2e5) / 1e3)); }"""
    job = service.wait_for_job(service.submit_job(make_stan_job(program)))

    if job["error"]:
        assert job["error"]["errors"][0]["line"] == 3
    else:
        # The posterior is skew normal.
        [row] = service.read_json(job, "summary")
        expected_mean = 2e5 + 1e4 * math.sqrt(2 / math.pi) * 10 / math.sqrt(101)
        assert abs(row["mean"] - expected_mean) < 4 * row["mcse_mean"]


def test_chains_start_at_the_provided_init(service):
    tiny_step_sampler = {"method": "mh", "scale": 1e-9}
    job = service.run_job(
        make_stan_job(POSITIVE, init={"x": 50}, sampler=tiny_step_sampler, warmup=0, draws=2)
    )

    assert np.allclose(service.read_json(job, "samples")["variables"]["x"], 50)


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"init": {"x": -5}}, "/init/x"),
        ({"init": {"xx": 1}}, "/init/xx"),
        ({"sampler": {"step_size": -1}}, "/sampler/step_size"),
    ],
)
def test_an_invalid_init_or_step_size_is_rejected(service, fields, pointer):
    response = service.http.post("/v1/jobs", json=make_stan_job(POSITIVE, **fields))

    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)


@pytest.mark.parametrize("method", ["nuts", "mh"])
def test_proposals_with_nan_density_are_rejected_and_counted(service, method):
    program = "parameters { real x; } model { x ~ normal(0, 1); target += log(x); }"
    job = service.run_job(make_stan_job(program, sampler={"method": method}, draws=4000))
    [row] = service.read_json(job, "summary")

    assert abs(row["mean"] - math.sqrt(math.pi / 2)) < 4 * row["mcse_mean"]
    warnings = {
        warning["code"]: warning["message"] for warning in service.read_json(job, "diagnostics")["warnings"]
    }
    assert re.search(r"[1-9][\d,]* proposals", warnings["invalid_proposals"])


def test_an_improper_posterior_finishes_with_a_warning(service):
    job = service.run_job(make_stan_job("parameters { real a; } model { 1 ~ bernoulli_logit(a); }"))

    assert job["converged"] is False
    assert any(
        "improper" in warning["message"] for warning in service.read_json(job, "diagnostics")["warnings"]
    )


def test_a_zero_residual_regression_finishes_with_a_warning(service):
    program = """data { vector[10] x; } transformed data { vector[10] y = 2 * x; }
        parameters { real b; real<lower=0> sigma; } model { y ~ normal(b * x, sigma); }"""
    job = service.run_job(make_stan_job(program, data={"x": list(range(10))}, sampler={"method": "hmc"}))

    assert job["converged"] is False
    assert service.read_json(job, "diagnostics")["warnings"]


def test_the_acceptance_rate_is_a_probability_far_in_the_tail(service):
    job = service.run_job(
        make_stan_job(NORMAL, init={"x": 1000}, sampler={"method": "mh"}, warmup=200, save_warmup=True)
    )

    for warmup in (True, False):
        rates = np.array(service.read_json(job, "samples", warmup=warmup)["sample_stats"]["acceptance_rate"])
        assert np.all((rates >= 0) & (rates <= 1))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_a_seed_gives_the_same_draws_on_one_core_as_on_all(service):
    spec = load_example("eight_schools", seed=5, thin=20, draws=200)
    multi_core_samples = service.read_json(service.run_job(spec), "samples")
    worker = service.find_child("sledge_worker")
    cores = worker.cpu_affinity()
    for process in (worker, *worker.children()):
        process.cpu_affinity(cores[:1])
    try:
        single_core_samples = service.read_json(service.run_job(spec), "samples")
    finally:
        for process in (worker, *worker.children()):
            process.cpu_affinity(cores)

    assert single_core_samples == multi_core_samples
    assert len({tuple(chain) for chain in single_core_samples["variables"]["mu"]}) == 4


def test_cancellation_of_a_heavily_thinned_job_stops_every_chain(service):
    job = service.submit_job(make_stan_job(NORMAL, draws=2_000_000, thin=10_000))
    service.wait_for_draws(job)
    process = service.find_job_process()

    assert service.cancel_job(job)["status"] == "cancelled"
    wait_until(lambda: not process.is_running())
    partial_response = service.get_link(job, "samples")
    assert partial_response.headers["Sledge-Partial"] == "true"
    assert 0 < len(partial_response.json()["variables"]["x"][0]) < 2_000_000
    service.run_job(load_example("coin"))
