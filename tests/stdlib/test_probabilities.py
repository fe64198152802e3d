"""Probabilities that round to 0 or 1: inverse links inside likelihoods, zero means and zero weights."""

import math

import mpmath
import numpy as np
import pytest

from tests.compiler.support import compile_model
from tests.stdlib.accuracy import Tolerance, assert_accurate, evaluate_points

# Each maps x to the probability and its complement.
INVERSE_LINKS = {
    "inv_logit({0})": lambda x: (1 / (1 + mpmath.exp(-x)), 1 / (1 + mpmath.exp(x))),
    "Phi({0})": lambda x: (mpmath.ncdf(x), mpmath.ncdf(-x)),
    "1 - Phi({0})": lambda x: (mpmath.ncdf(-x), mpmath.ncdf(x)),
    "inv_cloglog({0})": lambda x: (-mpmath.expm1(-mpmath.exp(x)), mpmath.exp(-mpmath.exp(x))),
    "1 - exp(-exp({0}))": lambda x: (-mpmath.expm1(-mpmath.exp(x)), mpmath.exp(-mpmath.exp(x))),
}
PREDICTORS = (-39.5, -37.1, -36.9, -20, -11.6, -11.4, -3, 0, 0.7, 4, 9, 20, 36.9, 37.1, 39.5)
LOG_LIKELIHOODS = {
    "bernoulli_lpmf({1} | P)": lambda p, q, y: mpmath.log(p if y else q),
    "binomial_lpmf(3 * {1} | 3, P)": lambda p, q, y: 3 * mpmath.log(p if y else q),
    "{1} ? log(P) : log1m(P)": lambda p, q, y: mpmath.log(p if y else q),
    "log_mix(P, {1} ? 0 : -900, {1} ? -900 : 0)": lambda p, q, y: mpmath.log(
        (p if y else q) + (q if y else p) * mpmath.exp(-900)
    ),
}


@pytest.mark.parametrize("likelihood", LOG_LIKELIHOODS)
@pytest.mark.parametrize("link", INVERSE_LINKS)
def test_likelihood_of_inverse_link_is_accurate_in_both_tails(link, likelihood):
    assert_accurate(
        likelihood.replace("P", link),
        "ri",
        [(x, y) for x in PREDICTORS for y in (0, 1)],
        lambda x, y: LOG_LIKELIHOODS[likelihood](*INVERSE_LINKS[link](x), y),
        Tolerance(absolute=1e-10),
    )


def test_log_of_one_minus_cdf_is_the_log_survival_function():
    points = [(-30,), (0,), (9,), (30,)]
    assert_accurate("log(1 - normal_cdf({0} | 0, 1))", "r", points, lambda x: mpmath.log(mpmath.ncdf(-x)))


@pytest.mark.parametrize("row_count", [10, 30, 1000])
@pytest.mark.parametrize(
    "statement",
    [
        "y ~ neg_binomial_2_log(log(dose) + a, 3)",
        "y ~ bernoulli(Phi(exp(a) * log(dose)))",
        "y ~ binomial(2, Phi(exp(a) * log(dose)))",
        "y ~ bernoulli(inv_cloglog(log(dose) + a))",
        "y ~ binomial(2, 1 - exp(-exp(a) * dose))",
    ],
)
def test_rows_with_zero_dose_and_zero_count_add_nothing(statement, row_count):
    source = f"""
        data {{ int N; vector[N] dose; array[N] int y; }} parameters {{ real a; }} model {{ {statement}; }}"""
    dose = np.where(np.arange(row_count) % 3, np.linspace(0.5, 2, row_count), 0)
    y = np.where(dose > 0, np.arange(row_count) % 2, 0)

    def evaluate_rows(mask):
        data = {"N": int(mask.sum()), "dose": dose[mask].tolist(), "y": y[mask].tolist()}
        return np.hstack(compile_model(source, data).evaluate_log_density(np.array([0.3])))

    np.testing.assert_allclose(evaluate_rows(dose >= 0), evaluate_rows(dose > 0), rtol=1e-11, equal_nan=False)


@pytest.mark.parametrize("call", ["log_mix(W, {1}, -2)", "log_mix([W, 1 - W], [{1}, -2])"])
def test_nan_component_propagates_only_with_positive_weight(call):
    points = [(0.4, math.nan, 0), (0.4, math.nan, 1)]
    unread, read = evaluate_points(call.replace("W", "{2} * {0}"), "rdd", points)
    assert (unread.value, unread.gradient) == (-2, {0: 0})
    assert math.isnan(read.value)
