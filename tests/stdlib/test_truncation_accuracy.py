"""Truncated distributions against mpmath, on narrow intervals and far in the tails."""

import math

import mpmath as mp
import numpy as np
import pytest

from sledge.density import STATUS
from tests.compiler.support import compile_model
from tests.stdlib.accuracy import Evaluation, Tolerance, assert_accurate
from tests.stdlib.continuous_references import REFERENCES, compute_log1m_exp
from tests.stdlib.test_continuous_accuracy import NAMES_WITH_CDF, POINT_COUNT

TOLERANCE = Tolerance(1e-8, 1e-8, gradient_relative=1e-6, gradient_absolute=1e-6, is_log_scale=True)
REPARAMETERIZATIONS = ("beta_proportion", "chi_square", "inv_chi_square", "scaled_inv_chi_square")
"""Distributions that share all their formulas with beta, gamma or inv_gamma."""
RESTRICTIONS = {
    # With any other mean, the cdf wraps around.
    "von_mises": lambda _, kappa: (0.0, kappa),
    # A derivative that the truncation cancels keeps the rounding error of its terms.
    "skew_double_exponential": lambda mu, sigma, tau: (mu, sigma, min(tau, 1 - 1e-6)),
}


def evaluate_statement(statement, kinds, points):
    """Return an `Evaluation` of the target after `statement` at each of `points`, whose kinds are "r"."""
    names = [f"x[{index + 1}]" for index in range(len(kinds))]
    source = f"parameters {{ vector[{len(kinds)}] x; }} model {{ {statement.format(*names)}; }}"
    module, evaluations = compile_model(source).jit_module, []
    for point in points:
        workspace, gradient = module.create_workspace(), np.zeros(len(kinds))
        value = module.call_entry_point("gradient", workspace, np.array(point, float), gradient)
        evaluations.append(Evaluation(value, dict(enumerate(gradient.tolist())), bool(workspace[STATUS])))
    return evaluations


def sample_truncations(name, count):
    """Return points (y, lower, upper, parameters...). A third of the intervals have an infinite bound."""
    reference, rng, points = REFERENCES[name], np.random.default_rng(0), []
    while len(points) < count:
        parameters = reference.draw_parameters(rng)
        parameters = RESTRICTIONS.get(name, lambda *values: values)(*parameters)
        lower, upper = sorted(reference.draw_interior_variate(rng, parameters) for _ in range(2))
        fraction = math.exp(-rng.exponential(8))
        y = lower + fraction * (upper - lower) if rng.random() < 0.5 else upper - fraction * (upper - lower)
        start, end = reference.support(*parameters)
        kind = rng.integers(6)
        if lower < y < upper and (
            kind > 1 or name not in ("uniform", "pareto", "pareto_type_2", "von_mises")
        ):
            points.append((y, start if kind == 0 else lower, end if kind == 1 else upper, *parameters))
    return points


@pytest.mark.parametrize("name", [name for name in NAMES_WITH_CDF if name not in REPARAMETERIZATIONS])
def test_truncated_log_density_matches_mpmath(name):
    reference = REFERENCES[name]

    def compute_log_tails(bound, parameters):
        start, end = reference.support(*parameters)
        if start < bound < end:
            return reference.log_tails(bound, *parameters)
        return (-mp.inf, 0) if bound <= start else (0, -mp.inf)

    def compute_log_density(y, lower, upper, *parameters):
        if float(log_density := reference.log_density(y, *parameters)) == -math.inf:
            return -mp.inf
        lower_tails, upper_tails = (compute_log_tails(bound, parameters) for bound in (lower, upper))
        is_left = lower_tails[0] < -1
        larger, smaller = (upper_tails[0], lower_tails[0]) if is_left else (lower_tails[1], upper_tails[1])
        return log_density - larger - compute_log1m_exp(smaller - larger)

    parameters = ", ".join(f"{{{index + 3}}}" for index in range(len(reference.parameter_generators)))
    points = sample_truncations(name, POINT_COUNT // 2 // reference.cost)
    assert_accurate(
        f"{{0}} ~ {name}({parameters}) T[{{1}}, {{2}}]",
        "r" * len(points[0]),
        points,
        compute_log_density,
        TOLERANCE,
        digits=reference.digits + 50,
        evaluate=evaluate_statement,
        # With nu < 1e-4, the density is too peaked to integrate, and its cdf is too flat to subtract.
        may_raise=lambda *point: name == "student_t" and point[3] < 1e-4,
    )


def normalize_mass(n, counts, compute_mass):
    return mp.log(compute_mass(n) / mp.fsum(map(compute_mass, counts)))


def compute_neg_binomial_mass(n, mu, phi):
    return mp.binomial(n + phi - 1, n) * (mu / (mu + phi)) ** n * (phi / (mu + phi)) ** phi


ONE_PARAMETER_CASES = {
    "0.25 ~ normal(-{0}, sqrt({0})) T[0, ]": lambda x: mp.log(
        mp.npdf(0.25, -x, mp.sqrt(x)) / mp.ncdf(0, x, mp.sqrt(x))
    ),
    "1 ~ normal(2, 1 / {0}) T[, 1]": lambda x: mp.log(x * mp.npdf(x) / mp.ncdf(-x)),
    "2 ~ poisson({0}) T[, 5]": lambda x: normalize_mass(2, range(6), lambda n: x**n / mp.factorial(n)),
    "999999998 ~ poisson(1e11 + {0}) T[, 1000000000]": lambda x: normalize_mass(
        -2, range(-9, 1), lambda k: (1e11 + x) ** k / mp.factorial(10**9 + k)
    ),
    "2 ~ poisson({0}) T[1, ]": lambda x: mp.log(x * x / 2) - x - mp.log(-mp.expm1(-x)),
    "2 ~ neg_binomial_2({0}, 1e5) T[2, 4]": lambda x: normalize_mass(
        2, range(2, 5), lambda n: compute_neg_binomial_mass(n, x, mp.mpf(1e5))
    ),
    "2 ~ neg_binomial_2(4, {0}) T[1, ]": lambda x: mp.log(
        compute_neg_binomial_mass(2, 4, x) / (1 - compute_neg_binomial_mass(0, 4, x))
    ),
    "2 ~ beta_binomial(9, {0}, {0}) T[1, 8]": lambda x: normalize_mass(
        2, range(1, 9), lambda n: mp.binomial(9, n) * mp.rf(x, n) * mp.rf(x, 9 - n)
    ),
}


@pytest.mark.parametrize("statement", ONE_PARAMETER_CASES)
def test_truncated_log_density_is_accurate_where_its_terms_cancel(statement):
    points = [(math.exp(coordinate),) for coordinate in (-40, -20, -3, 3, 12, 20, 39)]
    assert_accurate(
        statement, "r", points, ONE_PARAMETER_CASES[statement], TOLERANCE, evaluate=evaluate_statement
    )


@pytest.mark.parametrize(
    ("statement", "log_density", "message"),
    [
        ("2.5 ~ uniform(0, exp(-abs(x))) T[2, 3]", -math.inf, "uniform: the probability of the truncation"),
        ("0.5 ~ wide(x) T[1, x]", -math.inf, "wide: the truncated density is zero"),
        ("0.5 ~ student_t(1e-12, x, 1) T[-9, 9]", math.nan, "from -9 to 9 cannot be computed accurately"),
        ("0.5 ~ wide(x) T[0, 1]", math.nan, "too close to give the interval's probability"),
    ],
)
def test_truncation_without_an_accurate_normalizer_is_rejected(statement, log_density, message):
    source = f"""
        functions {{
          real wide_lpdf(real y, real mu) {{ return normal_lpdf(y | mu, 1e15); }}
          real wide_lcdf(real y, real mu) {{ return normal_lcdf(y | mu, 1e15); }}
        }}
        parameters {{ real x; }} model {{ {statement}; }}"""
    model = compile_model(source)
    np.testing.assert_equal(model.evaluate_log_density([0.3])[0], log_density)
    assert message in model.density.diagnose_failure(np.array([0.3])).problems[0].detail
