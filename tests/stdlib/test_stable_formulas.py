"""The cancellation-free formulas that the distributions share, against mpmath."""

import mpmath as mp
import pytest

from sledge.compiler.stdlib import LIBRARY, formulas, stirling
from sledge.compiler.stdlib.functions.scalars import register_elementwise
from tests.stdlib.accuracy import Tolerance, assert_accurate, draw_positive, draw_signed, sample_points

RELATIVE = Tolerance(1e-13, 0, 1e-12, 0)
ABSOLUTE = Tolerance(1e-13, 3e-14, 1e-12, 1e-13, is_log_scale=True)
SINGLES, PAIRS = sample_points([draw_positive], 60), sample_points([draw_positive] * 2, 100)
CLOSE_PAIRS = [(x, x + z * x**0.5) for x in (30.0, 1e6, 1e12, 2e17) for z in (-2, 0, 0.3, 5)]


def compute_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


CASES = {
    "log1pmx": (formulas.log1pmx, sample_points([draw_signed], 100), lambda x: mp.log1p(x) - x, RELATIVE),
    "half_poisson_deviance": (
        formulas.half_poisson_deviance,
        PAIRS + CLOSE_PAIRS,
        lambda x, mean: x * mp.log(x / mean) + mean - x,
        Tolerance(1e-13, 1e-30, 1e-12, 1e-15),
    ),
    "lbeta": (formulas.lbeta, PAIRS, compute_log_beta, Tolerance(1e-9, 1e-14, 1e-13, 0)),
    "log_gamma": (stirling.log_gamma, SINGLES, mp.loggamma, ABSOLUTE),
    "stirling_error": (
        stirling.stirling_error,
        SINGLES,
        lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2,
        Tolerance(1e-12, 0, 1e-11, 0),
    ),
    "log_rising_factorial": (
        stirling.log_rising_factorial,
        PAIRS,
        lambda x, n: mp.loggamma(x + n) - mp.loggamma(x),
        ABSOLUTE,
    ),
    "log_beta": (stirling.log_beta, PAIRS + CLOSE_PAIRS, compute_log_beta, ABSOLUTE),
    "log_binomial_coefficient": (
        stirling.log_binomial_coefficient,
        [(k + rest, k) for k, rest in PAIRS],
        lambda n, k: mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1),
        ABSOLUTE,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_formula_and_gradient_match_mpmath(name):
    formula, points, reference, tolerance = CASES[name]
    arity = len(points[0])
    call = f"formula_under_test({', '.join(f'{{{index}}}' for index in range(arity))})"
    register_elementwise("formula_under_test", formula, arity)
    try:
        assert_accurate(call, "r" * arity, points, reference, tolerance)
        assert_accurate(
            call, "d" * arity, points, reference, Tolerance(max(tolerance.relative, 1e-12), 1e-10)
        )
    finally:
        del LIBRARY["formula_under_test"]
