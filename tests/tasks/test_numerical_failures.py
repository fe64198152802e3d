"""The outcome of a job in which a function cannot be computed accurately."""

import pytest

from sledge.errors import RunError
from tests.tasks.support import make_program, run_job

ROTATION = "matrix_exp([[0, exp(x)], [-exp(x), 0]])[1, 1]"
"""It is too ill-conditioned for most x above 22."""
MESSAGE = "matrix_exp: the matrix is too ill-conditioned"
TRUNCATED_POSTERIOR = make_program("real x", f"x ~ normal(21, 1); target += 1e-30 * {ROTATION}")


@pytest.mark.parametrize("method", ["mh", "slice"])
def test_truncated_posterior_fails_the_job(method):
    with pytest.raises(RunError, match=f"the draws omit points.*{MESSAGE}"):
        run_job(TRUNCATED_POSTERIOR, sampler={"method": method})


def test_truncated_posterior_with_divergences_is_not_converged():
    assert not run_job(TRUNCATED_POSTERIOR).diagnostics["converged"]


def test_failure_during_warmup_only_rejects_the_point():
    model = make_program("real x", f"x ~ normal(0, 1); target += 1e-30 * {ROTATION}")
    assert run_job(model, sampler={"method": "mh"}, init={"x": 21}).diagnostics["converged"]


def test_nan_from_a_domain_error_only_rejects_the_point():
    model = make_program("real x", f"target += log(x) - 4 * x + 1e-30 * {ROTATION}")
    assert "invalid_proposals" in run_job(model, sampler={"method": "mh"}).warnings


def test_evaluate_names_the_point_and_the_function():
    # `fmax` would discard a NaN that was only the result of the function.
    model = make_program("real a", "target += fmax(hypergeometric_2F1(a, a, 1, -0.5), 0)")
    with pytest.raises(RunError, match=r"points\[1\].*hypergeometric_2F1.*accurately.*z = -0.5"):
        run_job(model, kind="evaluate", points=[{"a": 1}, {"a": 1e9}])


def test_failure_in_generated_quantities_fails_the_job():
    with pytest.raises(RunError, match=MESSAGE):
        run_job(make_program("real x", "x ~ normal(21, 1)", f"real y = {ROTATION};"))


def test_inaccurate_truncation_is_an_error():
    model = make_program("real x", "0.5 ~ student_t(1e-12, x, 1) T[-9, 9]")
    with pytest.raises(RunError, match=r"student_t.*truncation interval.*cannot be computed accurately"):
        run_job(model, kind="evaluate", points=[{"x": 0.3}])


def test_empty_truncation_interval_only_rejects_the_point():
    model = make_program("real b", "b ~ normal(1, 2); 0.5 ~ normal(0, 1) T[0, b]")
    assert run_job(model, sampler={"method": "mh"}, draws=10_000).diagnostics["converged"]
