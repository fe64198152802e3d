"""Edge cases of results and diagnostics that have caused bugs in other samplers, tested through the API."""

import numpy as np

from tests.serving import load_example, make_stan_job


def get_warning_codes(diagnostics):
    return [warning["code"] for warning in diagnostics["warnings"]]


def test_a_sampled_simplex_is_accepted_as_init(service):
    spec = make_stan_job(
        "parameters { simplex[30] s; } model { s ~ dirichlet(rep_vector(0.3, 30)); }", draws=10
    )
    draws = service.read_json(service.run_job(spec), "samples")["variables"]["s"]

    assert service.run_job(spec | {"init": [{"s": chain[-1]} for chain in draws]})["error"] is None


def test_a_job_over_the_storage_limit_is_rejected_with_its_size_and_a_remedy(service):
    program = (
        "parameters { real mu; } model { mu ~ std_normal(); } generated quantities { vector[100000] z; }"
    )
    response = service.http.post("/v1/jobs", json=make_stan_job(program, draws=4000))

    assert response.status_code == 422
    assert all(fragment in response.json()["detail"] for fragment in ("11.9 GiB", "`keep`"))


def test_a_frozen_parameter_has_null_ess_and_a_warning(service):
    job = service.run_job(load_example("coin", sampler={"method": "mh", "scale": 1e12}, init={"p": 0.5}))
    [row] = service.read_json(job, "summary", var="p")

    assert (job["converged"], row["ess_bulk"], row["r_hat"]) == (False, None, None)
    assert "frozen_parameter" in get_warning_codes(service.read_json(job, "diagnostics"))


def test_the_stuck_chain_warning_identifies_the_chain(service):
    bimodal_program = "parameters { real x; } model { target += log_sum_exp(-x^2, -(x - 100)^2); }"
    job = service.run_job(
        make_stan_job(
            bimodal_program, sampler={"method": "mh", "scale": 1}, init=[{"x": x} for x in (0, 0, 100, 0)]
        )
    )
    first_warning = service.read_json(job, "diagnostics")["warnings"][0]

    assert (job["converged"], first_warning["code"], first_warning["chains"]) == (False, "stuck_chain", [2])


def test_diagnostics_exclude_the_diagonal_of_a_correlation_matrix(service):
    job = service.run_job(
        make_stan_job("parameters { corr_matrix[3] omega; } model { omega ~ lkj_corr(4); }")
    )
    is_r_hat_null = [row["r_hat"] is None for row in service.read_json(job, "summary")]

    assert job["converged"]
    assert is_r_hat_null == np.eye(3, dtype=bool).ravel().tolist()
    assert service.read_json(job, "summary", var="omega[3,3]", prob=0.5)[0]["ess_bulk"] is None


def test_three_draws_of_one_chain_have_a_summary_and_one_warning(service):
    job = service.run_job(load_example("coin", chains=1, draws=3))
    [row] = service.read_json(job, "summary", var="p")

    assert [name for name, value in row.items() if value is None] == [
        "mcse_mean",
        "ess_bulk",
        "ess_tail",
        "r_hat",
    ]
    assert get_warning_codes(service.read_json(job, "diagnostics")) == ["too_few_draws"]
