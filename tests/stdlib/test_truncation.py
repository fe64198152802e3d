"""Truncated distribution statements, `T[lower, upper]`."""

import numpy as np
import pytest
from scipy import stats

from sledge.errors import RunError
from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    compile_model,
)

PREAMBLE = """
    functions {
      real decay_lpdf(real y, vector r) { return exponential_lpdf(y | sum(r)); }
      real decay_lcdf(real y, vector r) { return exponential_lcdf(y | sum(r)); }
      real decay_lccdf(real y, vector r) { return exponential_lccdf(y | sum(r)); }
      real shared_lpdf(vector y, real r) { return exponential_lpdf(y | r); }
      real shared_lcdf(real y, real r) { return exponential_lcdf(y | r); }
      real shared_lccdf(real y, real r) { return exponential_lccdf(y | r); }
      real paired_lpdf(vector y, vector r) { return exponential_lpdf(y | r); }
      real paired_lcdf(real y, vector r) { return exponential_lcdf(y | r); }
      real paired_lccdf(real y, vector r) { return exponential_lccdf(y | r); }
    }
    data { vector[5] y; array[5] int n; }
    parameters { vector[5] m; real<lower=0> s; real<lower=0, upper=0.5> low; }"""
DATA = {"y": [0.6, 0.9, 1.4, 2.0, 2.5], "n": [1, 2, 6, 3, 1]}


@pytest.mark.parametrize(
    "statements",
    [
        "y[1] ~ normal(m[1], s) T[low, 3]; y[2] ~ cauchy(m[2], s) T[0, ]; y[3] ~ logistic(m[3], s) T[, 2];",
        "y ~ normal(m[1], s) T[0.2, 3]; y ~ lognormal(m[2], s) T[0.2, ]; y ~ weibull(2, s) T[, 3];",
        "y ~ normal(m, s) T[low, 3]; y ~ student_t(4, m, s) T[0, ]; y[1] ~ gumbel(m, s) T[, 3];",
        "for (i in 1:5) y[i] ~ gamma(3, exp(m[i])) T[low, y[i] + 1];",
        "n ~ poisson(s) T[1, ]; n ~ poisson(exp(m)) T[1, 6]; n[1] ~ poisson(s) T[0, 4];",
        "n ~ binomial(8, inv_logit(m)) T[1, 7]; n ~ neg_binomial_2(s, 3) T[, 6];",
        "y[1] ~ decay(exp(m)) T[low, ]; y[2] ~ decay(exp(m)) T[, 3];",
        "y ~ shared(s) T[0.2, 3]; y ~ paired(exp(m)) T[low, ];",
    ],
)
def test_truncation_matches_stanli(statements):
    # Stan approximates the derivative of the normal log cdf, to about five digits.
    tolerance = 1e-4 if "normal" in statements else 1e-8
    assert_matches_stanli(f"{PREAMBLE} model {{ {statements} }}", DATA, tolerance=tolerance)


@pytest.mark.parametrize(("family", "parameters"), [("normal", "m[1], s"), ("shared", "s")])
def test_vector_truncated_at_parameter_matches_explicit_normalization(family, parameters):
    """Compare with the formula in Stan's manual, because stanli omits the normalizer in this case."""
    log_mass = f"log_diff_exp({family}_lcdf(3 | {parameters}), {family}_lcdf(low | {parameters}))"
    truncated, explicit = (
        compile_model(
            f"{PREAMBLE} model {{ y ~ {family}({parameters}) {suffix}; }}", DATA
        ).evaluate_log_density(np.full(7, 0.3))
        for suffix in ("T[low, 3]", f"; target += -5 * {log_mass}")
    )
    np.testing.assert_allclose(np.hstack(truncated), np.hstack(explicit), rtol=1e-12)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (60, 61), (-61, -60), (0, np.inf), (-np.inf, 0)])
def test_truncated_normal_is_normalized_in_extreme_tails(low, high):
    y = np.clip(0.5, low + 0.01, high - 0.01)
    source = "data { real y, low, high; } parameters { real m; } model { y ~ normal(m, 1) T[low, high]; }"
    model = compile_model(source, {"y": float(y), "low": low, "high": high})
    assert model.evaluate_log_density([0.0])[0] == pytest.approx(
        stats.truncnorm(low, high).logpdf(y), rel=1e-10
    )
    assert_gradient_matches_finite_differences(model, np.zeros(1))


def test_truncation_at_support_endpoints_has_no_effect():
    statements = "y ~ lognormal(m, s) {0}; y ~ gamma(s, 2) {0}; n ~ beta_binomial(9, s, 2) {1};"
    truncated, untruncated = (
        compile_model(f"{PREAMBLE} model {{ {statements.format(*bounds)} }}", DATA).evaluate_log_density(
            np.full(7, 0.3)
        )
        for bounds in (("T[0, positive_infinity()]", "T[0, 9]"), ("", ""))
    )
    np.testing.assert_allclose(np.hstack(truncated), np.hstack(untruncated), rtol=1e-12)


@pytest.mark.parametrize(
    "statement", ["y ~ normal(m, s) T[1, ]", "n ~ poisson(s) T[, 5]", "y ~ shared(s) T[, 2]"]
)
def test_element_outside_truncation_bounds_gives_zero_density(statement):
    assert (
        compile_model(f"{PREAMBLE} model {{ {statement}; }}", DATA).evaluate_log_density(np.zeros(7))[0]
        == -np.inf
    )


def test_two_sided_truncation_rejects_vectorized_user_defined_cdf():
    with pytest.raises(RunError, match="one by one"):
        compile_model(f"{PREAMBLE} model {{ y ~ paired(exp(m)) T[0.1, 3]; }}", DATA)
