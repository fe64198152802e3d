"""Continuous univariate distributions against mpmath, over the range that unconstrained coordinates reach."""

import math
import os
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest

from sledge.compiler.stdlib import LIBRARY
from tests.compiler.support import ALL_PASSES, assert_same_density, compile_model, generate_variables
from tests.stdlib.accuracy import Tolerance, assert_accurate
from tests.stdlib.continuous_references import REFERENCES

POINT_COUNT = int(os.environ.get("SLEDGE_TEST_POINTS", 24))
"""The number of points for each function. Set the variable for a larger sweep."""
TOLERANCE = Tolerance(absolute=1e-9, gradient_absolute=1e-7, is_log_scale=True)
NAMES_WITH_CDF = [name for name, reference in REFERENCES.items() if reference.log_tails]


def assert_function_is_accurate(name, suffix, function, tolerance=TOLERANCE):
    reference = REFERENCES[name]
    parameters = ", ".join(f"{{{index + 1}}}" for index in range(len(reference.parameter_generators)))
    if name == "student_t":
        # Near t^4 = nu = 1e17, the derivative by log(nu) is the difference of two terms of 1e8.
        tolerance = replace(tolerance, gradient_absolute=1e-6)
    points = reference.sample_points(
        2 * POINT_COUNT if suffix == "lpdf" else POINT_COUNT // reference.cost, seed=0
    )
    expression = f"{name}_{suffix}({{0}}{' | ' if parameters else ''}{parameters})"
    assert_accurate(expression, "r" * len(points[0]), points, function, tolerance, digits=reference.digits)


def test_every_continuous_distribution_has_a_reference():
    def find_names(suffix):
        return {
            name.removesuffix(suffix)
            for name, entry in LIBRARY.items()
            if name.endswith(suffix) and set(entry.overloads[0].parameters) == {"reals"}
        }

    assert find_names("_lpdf") == set(REFERENCES)
    assert find_names("_lcdf") == set(NAMES_WITH_CDF)


@pytest.mark.parametrize("name", REFERENCES)
def test_log_density_matches_mpmath(name):
    assert_function_is_accurate(name, "lpdf", REFERENCES[name].log_density)


@pytest.mark.parametrize("suffix", ["lcdf", "lccdf"])
@pytest.mark.parametrize("name", NAMES_WITH_CDF)
def test_log_tail_matches_mpmath(name, suffix):
    log_tails = REFERENCES[name].log_tails
    assert_function_is_accurate(name, suffix, lambda *point: log_tails(*point)[suffix == "lccdf"])


@pytest.mark.parametrize("name", ["gamma", "beta", "weibull", "gumbel"])
def test_cdf_matches_mpmath(name):
    log_tails = REFERENCES[name].log_tails
    tolerance = Tolerance(relative=1e-7, absolute=0, gradient_relative=1e-6, is_log_scale=True)
    assert_function_is_accurate(
        name, "cdf", lambda *point: mp.exp(max(log_tails(*point)[0], -1e4)), tolerance
    )


@pytest.mark.parametrize(
    ("expression", "compute_expected"),
    [
        ("gamma_lpdf(1 | {0}, {0})", lambda a: REFERENCES["gamma"].log_density(1, a, a)),
        ("gamma_lcdf(1 | {0}, {0})", lambda a: REFERENCES["gamma"].log_tails(1, a, a)[0]),
        ("gamma_lccdf({0} | 1, 1)", lambda x: -x),
        ("beta_lpdf(0.5 | {0}, {0})", lambda a: REFERENCES["beta"].log_density(mp.mpf(0.5), a, a)),
        ("beta_lpdf(0 | 1, {0})", mp.log),
        ("beta_lcdf(0.5 | {0}, {0})", lambda _: -mp.log(2)),
        ("beta_lcdf(0.25 | {0}, 1)", lambda a: -a * mp.log(4)),
        ("weibull_lpdf(3 | {0}, 3)", lambda a: mp.log(a / 3) - 1),
        ("pareto_lpdf(3 | 3, {0})", lambda a: mp.log(a / 3)),
        ("student_t_lcdf(0 | {0}, 0, 1)", lambda _: -mp.log(2)),
    ],
)
def test_value_at_exact_center_has_no_rounding_error_to_amplify(expression, compute_expected):
    points = [(math.exp(coordinate),) for coordinate in range(-40, 41, 8)]
    assert_accurate(expression, "r", points, compute_expected, replace(TOLERANCE, gradient_absolute=1e-6))


@pytest.mark.parametrize(
    ("expression", "compute_expected"),
    [
        ("beta_lpdf(inv_logit({0}) | 2, {1})", lambda p, b: REFERENCES["beta"].log_density(p, 2, b)),
        (
            "beta_lccdf(inv_logit({0}) | 2, {1})",
            lambda p, b: REFERENCES["beta"].log_tails(p, mp.mpf(2), b)[1],
        ),
        (
            "beta_proportion_lpdf(0.5 | inv_logit({0} - 4), {1})",
            lambda p, kappa: REFERENCES["beta_proportion"].log_density(
                0.5, mp.sigmoid(mp.log(p / (1 - p)) - 4), kappa
            ),
        ),
    ],
)
def test_complement_of_inverse_logit_argument_is_exact(expression, compute_expected):
    points = [(x, shape) for x in (-40, 0, 30, 40) for shape in (0.1, 1e9)]
    assert_accurate(
        expression, "rr", points, lambda x, shape: compute_expected(mp.sigmoid(x), shape), TOLERANCE
    )


@pytest.mark.parametrize(("name", "suffix"), [("gamma", "lccdf"), ("beta", "lcdf")])
def test_log_tail_matches_mpmath_where_the_incomplete_beta_function_changes_method(name, suffix):
    def draw_shape(rng):
        return rng.choice([1e-3, 1, 1e3]) * math.exp(rng.normal())

    reference = replace(REFERENCES[name], parameter_generators=[draw_shape] * 2)
    assert_accurate(
        f"{name}_{suffix}({{0}} | {{1}}, {{2}})",
        "rrr",
        reference.sample_points(2 * POINT_COUNT, seed=0),
        lambda *point: reference.log_tails(*point)[suffix == "lccdf"],
    )


def test_shape_derivative_is_accurate_where_the_continued_fraction_terminates():
    """At an integer shape, a numerator of the fraction is zero, but its derivative is not."""
    points = [(y, a) for y in (2.5, 9.0) for a in (1.0, 2.0, 3.0 + 1e-12)]
    assert_accurate(
        "gamma_lccdf({0} | {1}, 1)", "dr", points, lambda y, a: mp.log(mp.gammainc(a, y) / mp.gamma(a))
    )
    points = [(x, b) for x in (0.1, 0.5) for b in (1.0, 2.0)]
    assert_accurate(
        "beta_lcdf({0} | 4, {1})", "dr", points, lambda x, b: mp.log(mp.betainc(4, b, 0, x, regularized=True))
    )


def test_student_t_cdf_is_accurate_where_the_square_of_its_argument_is_not_representable():
    reference = REFERENCES["student_t"].log_tails
    points = [(y, nu) for y in (0.0, 1e-200, -1e-20, -1e200) for nu in (1e-17, 3.0, 1e17)]
    tolerance = Tolerance(gradient_absolute=1e-15)
    assert_accurate(
        "student_t_lcdf({0} | {1}, 0, 1)",
        "rd",
        points,
        lambda y, nu: reference(y, nu, 0, 1)[0],
        tolerance,
        digits=400,
    )


def test_exp_mod_normal_with_a_large_rate():
    model = compile_model(
        "parameters { real v; } model { target += exp_mod_normal_lpdf(0.3 | 0, 1, exp(v)); }"
    )
    value, gradient = model.evaluate_log_density([20.0])
    assert value == pytest.approx(-0.9639385325863267, rel=1e-13)
    assert gradient == pytest.approx([-6.183461e-10], abs=1e-14)


def test_student_t_likelihood_with_a_large_nu():
    y = """
        0.346 0.822 0.33 -1.303 0.905 0.446 -0.537 0.581 0.365 0.294 0.028 0.547 -0.736 -0.163
        -0.482 0.599 0.04 -0.292 -0.782 -0.257 0.008 -0.276 1.294 1.007 -2.711 -1.889 -0.175 -0.422
        0.214 0.217 2.118 -1.112 -0.378 2.043 0.647 0.663 -0.514 -1.648 0.167 0.109 -1.227 -0.683
        -0.072 -0.945 -0.098 0.095 0.036 -0.506 0.594 0.891 0.321 -0.818 0.732 -0.501 0.879 -1.072
        0.914 -0.02 -1.249 -0.314 0.054 0.273 -0.982 -1.107"""
    source = "data { vector[64] y; } parameters { real v; real a; } model { y ~ student_t(exp(v), a, 1); }"
    value, gradient = compile_model(source, {"y": list(map(float, y.split()))}).evaluate_log_density(
        [35, 0.1]
    )
    assert (value, *gradient) == pytest.approx((-83.16436712509906, 0, -11.092), abs=1e-11)


LIKELIHOODS = {
    "student_t(a, 0.1, 1)": lambda y, a: REFERENCES["student_t"].log_density(y, a, mp.mpf(0.1), 1),
    "gamma(a, 2 * a)": lambda y, a: REFERENCES["gamma"].log_density(y, a, 2 * a),
    "inv_gamma(a, a / 2)": lambda y, a: REFERENCES["inv_gamma"].log_density(y, a, a / 2),
    "beta(a, a)": lambda y, a: REFERENCES["beta"].log_density(y, a, a),
    "normal(0, a) T[0, 1]": lambda y, a: mp.log(mp.npdf(y, 0, a) / (mp.ncdf(1 / a) - 0.5)),
    "normal(-a, sqrt(a)) T[0, ]": lambda y, a: mp.log(mp.npdf(y, -a, mp.sqrt(a)) / mp.ncdf(-mp.sqrt(a))),
}


@pytest.mark.parametrize("distribution", LIKELIHOODS)
@pytest.mark.parametrize("statement", ["y ~ {};", "for (n in 1:64) y[n] ~ {};"])
def test_optimized_likelihood_matches_mpmath_at_moderate_and_huge_shapes(statement, distribution):
    y = 0.5 + 1e-8 * np.random.default_rng(0).normal(size=8)
    source = f"""data {{ vector[64] y; }} parameters {{ real v; }}
        model {{ real a = exp(v); {statement.format(distribution)} }}"""
    model = compile_model(source, {"y": np.tile(y, 8).tolist()})

    def compute_expected(v):
        return 8 * mp.fsum(LIKELIHOODS[distribution](mp.mpf(x), mp.exp(v)) for x in y)

    for v in (1.0, 11.0, 12.0, 35.0):
        value, (derivative,) = model.evaluate_log_density([v])
        with mp.workdps(60):
            expected = float(compute_expected(mp.mpf(v))), float(mp.diff(compute_expected, v, h=1e-15))
        assert (value, derivative) == pytest.approx(expected, rel=1e-7, abs=1e-6)


@pytest.mark.parametrize(
    "statement",
    [
        "y[n] ~ normal(-a * y[n], 1) T[0, 1]",
        "y[n] ~ beta(a * y[n], a * (1 - y[n]))",
        "target += log_mix(0.3, gamma_lpdf(y[n] | a, 2 * a), weibull_lpdf(y[n] | a / 2, 0.5))",
    ],
)
def test_vectorized_loop_matches_scalar_code_when_some_rows_take_a_rare_branch(statement):
    source = f"data {{ vector[999] y; }} parameters {{ real a; }} model {{ for (n in 1:999) {statement}; }}"
    data = {"y": np.linspace(0.01, 0.99, 999).tolist()}
    optimized, unoptimized = compile_model(source, data), compile_model(source, data, skip=ALL_PASSES)
    for a in (2.0, 900.0, 1.5e5, 1e12):
        assert_same_density(optimized, unoptimized, [a], tolerance=1e-8)


@pytest.mark.parametrize("distribution", ["gamma(a, b)", "inv_gamma(a, b)", "normal(a, b) T[0, 9]"])
@pytest.mark.parametrize("statement", ["y ~ {};", "for (n in 1:N) y[n] ~ {};"])
def test_rare_branch_leaves_sufficient_statistics_intact(statement, distribution):
    source = f"""data {{ int N; vector[N] y; }} parameters {{ real<lower=0> a; real<lower=0> b; }}
        model {{ {statement.format(distribution)} }}"""
    model = compile_model(source, {"N": 20_000, "y": np.linspace(1, 2, 20_000).tolist()})
    assert model.density.operation_count < 2000


@pytest.mark.parametrize(
    "component",
    [
        "weibull_lpdf(9 | x, 1)",
        "weibull_lccdf(9 | x, 1)",
        "gumbel_lpdf(0 | x, 1)",
        "frechet_lcdf(0.1 | x, 1)",
    ],
)
def test_component_that_overflows_leaves_mixture_gradient_finite(component):
    model = compile_model(f"parameters {{ real x; }} model {{ target += log_sum_exp(-x, {component}); }}")
    value, gradient = model.evaluate_log_density([1000.0])
    assert (value, *gradient) == (-1000, -1)


@pytest.mark.parametrize("name", NAMES_WITH_CDF)
def test_rng_quartiles_match_mpmath_at_extreme_parameters(name):
    reference, draw_count, rng = REFERENCES[name], 1000, np.random.default_rng(0)
    parameter_sets = [reference.draw_parameters(rng) for _ in range(POINT_COUNT // 4 // reference.cost)]
    parameter_sets += {"student_t": [(0.003, 0.0, 1.0)]}.get(name, [])
    if name == "von_mises":
        parameter_sets = [(0.0, kappa) for _, kappa in parameter_sets]
    arguments = ", ".join(f"x[{index + 1}]" for index in range(len(parameter_sets[0])))
    model = compile_model(f"""parameters {{ vector[{len(parameter_sets[0])}] x; }}
        generated quantities {{ real y = {name}_rng({arguments}); }}""")
    max_error = math.sqrt(math.log(2 / 1e-9) / (2 * draw_count))  # Dvoretzky-Kiefer-Wolfowitz

    def compute_cdf(y, parameters):
        lower, upper = reference.support(*parameters)
        if not lower < y < upper:
            return y >= upper
        with mp.workdps(reference.digits):
            return mp.exp(max(reference.log_tails(*map(mp.mpf, (y, *parameters)))[0], -1e4))

    for parameters in parameter_sets:
        draws = generate_variables(model, np.tile(parameters, (draw_count, 1)))["y"]
        assert not np.isnan(draws).any(), parameters
        for probability in (0.25, 0.5, 0.75):
            # The exact quantile may be between adjacent doubles, or beyond their range.
            y = float(np.clip(np.quantile(draws, probability, method="lower"), -1e290, 1e290))
            margin = 1e-15 * (abs(y) + abs(parameters[0] if name == "uniform" else 0)) + 1e-290
            below, above = (y + sign * margin if sign * y < 1e290 else sign * math.inf for sign in (-1, 1))
            assert compute_cdf(below, parameters) < probability + max_error, (parameters, y)
            assert compute_cdf(above, parameters) > probability - max_error, (parameters, y)
