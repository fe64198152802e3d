"""The discrete univariate distributions and their gradients against mpmath, over their whole range."""

import math
import operator
from functools import cache

import mpmath as mp
import numpy as np
import pytest

from sledge.compiler.passes.pass_manager import LOOP_VECTORIZATION
from sledge.compiler.stdlib import LIBRARY
from tests.compiler.support import compile_model
from tests.stdlib.accuracy import Tolerance, assert_accurate, draw_real, evaluate_points, sample_points
from tests.stdlib.continuous_references import compute_beta_tails, compute_gamma_tails
from tests.stdlib.discrete_references import (
    REFERENCES,
    compute_inv_logit,
    compute_log_beta,
    compute_log_tails,
)

POINT_COUNT, SEED = 48, 0
MAX_SUMMED_COUNT = 12
TOLERANCE = Tolerance(1e-8, 1e-7, 1e-7, 2e-7, is_log_scale=True)
"""The absolute errors are those of the direct formulas at the largest counts that they are used for."""
SMALL_COUNT_TOLERANCE = Tolerance(1e-11, 1e-11, 1e-7, 2e-7, is_log_scale=True)
TAIL_TOLERANCE = Tolerance(1e-8, 1e-9, 1e-6, 1e-7, is_log_scale=True)
NAMES_WITH_TAILS = [name for name in REFERENCES if f"{name}_lcdf" in LIBRARY]


def format_call(name, suffix):
    variate, *parameters = (f"{{{index}}}" for index in range(len(REFERENCES[name].kinds)))
    return f"{name}_{suffix}({variate} | {', '.join(parameters)})"


def draw_points(name, count, is_accepted=lambda *_: True):
    candidates = sample_points([REFERENCES[name].draw_point], 20 * count, SEED)
    return [point for (point,) in candidates if is_accepted(*point)][:count]


def test_every_discrete_distribution_has_a_reference():
    registered = {
        name.removesuffix("_lpmf")
        for name, entry in LIBRARY.items()
        if name.endswith("_lpmf") and set(entry.overloads[0].parameters) <= {"ints", "reals"}
    }
    assert registered == REFERENCES.keys()
    assert all(REFERENCES[name].mass_ratio for name in NAMES_WITH_TAILS)


@pytest.mark.parametrize("name", REFERENCES)
def test_lpmf_matches_mpmath(name):
    reference = REFERENCES[name]
    points = draw_points(name, POINT_COUNT)
    assert_accurate(format_call(name, "lpmf"), reference.kinds, points, reference.lpmf, TOLERANCE)


@pytest.mark.parametrize("name", REFERENCES)
def test_lpmf_of_small_counts_matches_mpmath(name):
    """The range of the data selects the formulas, so small counts compile to other code, here scalar."""
    reference = REFERENCES[name]
    points = draw_points(
        name, POINT_COUNT // 2, lambda *point: max(point[: reference.kinds.count("i")]) < 300
    )
    assert_accurate(
        format_call(name, "lpmf"),
        reference.kinds,
        points,
        reference.lpmf,
        SMALL_COUNT_TOLERANCE,
        skip=[LOOP_VECTORIZATION],
    )


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("bernoulli_lpmf(0 | inv_logit({0}))", lambda p: mp.log(1 - p)),
        ("bernoulli_lpmf({{0, 1}} | inv_logit([{0}, {0}]))", lambda p: mp.log(p * (1 - p))),
        ("bernoulli_lcdf(0 | inv_logit({0}))", lambda p: mp.log(1 - p)),
        ("binomial_lpmf(1 | 3, inv_logit({0}))", lambda p: mp.log(3 * p * (1 - p) ** 2)),
        ("binomial_lcdf(1 | 3, inv_logit({0}))", lambda p: mp.log((1 + 2 * p) * (1 - p) ** 2)),
    ],
)
def test_inv_logit_argument_keeps_the_precision_of_its_complement(expression, reference):
    points = [(float(x),) for x in range(-40, 41, 5)]
    assert_accurate(expression, "r", points, lambda x: reference(compute_inv_logit(x)))


@pytest.mark.parametrize("name", NAMES_WITH_TAILS)
def test_log_tails_match_mpmath(name):
    def is_inside_support(n, *parameters):
        if name == "discrete_range":
            return n - parameters[0] <= MAX_SUMMED_COUNT and n < parameters[1]
        if name in ("bernoulli", "binomial") and parameters[-1] == 1:
            return False
        upper_bound = {"bernoulli": 1, "binomial": parameters[0], "beta_binomial": parameters[0]}
        return n <= MAX_SUMMED_COUNT and n < upper_bound.get(name, math.inf)

    points, kinds = draw_points(name, POINT_COUNT // 3, is_inside_support), REFERENCES[name].kinds
    get_tails = cache(lambda *point: compute_log_tails(name, *point))
    options = {"tolerance": TAIL_TOLERANCE, "digits": 60}
    assert_accurate(format_call(name, "lccdf"), kinds, points, lambda *point: get_tails(*point)[1], **options)
    assert_accurate(format_call(name, "lcdf"), kinds, points, lambda *point: get_tails(*point)[0], **options)
    if not name.startswith("beta_"):  # These compile slowly, and every cdf is the same wrapper of its lcdf.
        assert_accurate(
            format_call(name, "cdf"), kinds, points, lambda *point: mp.exp(get_tails(*point)[0]), **options
        )


@pytest.mark.parametrize(
    ("name", "compute_tails"),
    [
        ("poisson", lambda n, rate: compute_gamma_tails(mp.mpf(n + 1), rate)[::-1]),
        ("binomial", lambda n, trials, p: compute_beta_tails(mp.mpf(trials - n), mp.mpf(n + 1), 1 - p, p)),
        (
            "neg_binomial_2",
            lambda n, mu, phi: compute_beta_tails(phi, mp.mpf(n + 1), phi / (mu + phi), mu / (mu + phi)),
        ),
    ],
)
def test_log_tails_at_large_counts_match_mpmath(name, compute_tails):
    points = draw_points(name, POINT_COUNT // 6, lambda n, *parameters: n > 1000 and parameters[0] != n)
    assert_accurate(
        f"{format_call(name, 'lcdf')} - {format_call(name, 'lccdf')}",
        REFERENCES[name].kinds,
        points,
        lambda *point: operator.sub(*compute_tails(*point)),
        TAIL_TOLERANCE,
        digits=50,
    )


def test_beta_family_tails_at_large_counts_match_mpmath():
    """An integer shape and the variate can trade roles, which makes the reference a short sum."""
    points = draw_points("beta_neg_binomial", POINT_COUNT // 3, lambda n, *_: n > 1000)
    assert_accurate(
        "beta_neg_binomial_lcdf({0} | 3, {1}, {2})",
        "irr",
        [(n, a, b) for n, _, a, b in points],
        lambda n, a, b: compute_log_tails("beta_neg_binomial", 2, n + 1, b, a)[1],
        TAIL_TOLERANCE,
        digits=60,
    )
    points = draw_points("beta_binomial", POINT_COUNT // 3, lambda n, trials, *_: 1000 < n < trials)
    assert_accurate(
        "beta_binomial_lccdf({0} | {1}, {2}, 3)",
        "iir",
        [(n, trials, 3 * a / b) for n, trials, a, b in points],
        lambda n, trials, a: compute_log_tails("beta_neg_binomial", 2, a, n + 1, trials - n)[1],
        TAIL_TOLERANCE,
        digits=60,
    )


def test_symmetric_beta_binomial_has_half_its_mass_below_the_middle():
    points = [(n, 2 * n + 1, math.exp(x)) for n in (4, 10**5, 10**9) for x in (-40, 0, 15, 22, 40)]
    assert_accurate(
        "beta_binomial_lcdf({0} | {1}, {2}, {2})", "iir", points, lambda *_: -mp.log(2), TAIL_TOLERANCE
    )


def test_yule_simon_lcdf_at_large_counts_matches_mpmath():
    assert_accurate(
        "yule_simon_lcdf({0} | {1})",
        "ir",
        draw_points("yule_simon", POINT_COUNT // 2, lambda n, _: n > MAX_SUMMED_COUNT),
        lambda n, alpha: mp.log(-mp.expm1(mp.log(n) + compute_log_beta(n, alpha + 1))),
        TAIL_TOLERANCE,
    )


@pytest.mark.parametrize(
    ("name", "arguments", "get_arguments"),
    [
        ("poisson", "exp(x)", lambda x: [mp.exp(x)]),
        ("poisson_log", "x", lambda x: [x]),
        ("binomial", "2000000000, x / 40", lambda x: [2 * 10**9, x / 40]),
        ("neg_binomial_2_log", "x, 1e12", lambda x: [x, mp.mpf(1e12)]),
    ],
)
def test_optimized_likelihood_of_large_counts_matches_mpmath(name, arguments, get_arguments):
    x = 20.0 if name == "binomial" else math.log(1e9)
    counts = (10**9 + np.random.default_rng(SEED).integers(-9, 9, 200) * 5000).tolist()
    model = compile_model(
        f"data {{ array[200] int n; }} parameters {{ real x; }} model {{ n ~ {name}({arguments}); }}",
        {"n": counts},
    )
    with mp.workdps(40):
        expected = sum(REFERENCES[name].lpmf(n, *get_arguments(mp.mpf(x))) for n in counts)
    assert model.evaluate_log_density([x])[0] == pytest.approx(float(expected), abs=1e-7)


@pytest.mark.parametrize("name", ["poisson", "binomial", "neg_binomial_2"])
def test_truncated_lpmf_matches_mpmath(name):
    """The parameters are independent of the intervals, which therefore lie far in either tail."""
    reference, trials = REFERENCES[name], [9] * (REFERENCES[name].kinds.count("i") - 1)
    dimension = reference.kinds.count("r")
    transform = "inv_logit" if name == "binomial" else "exp"
    arguments = ", ".join([*map(str, trials), *(f"{transform}(x[{i + 1}])" for i in range(dimension))])
    model = compile_model(f"""parameters {{ vector[{dimension}] x; }}
        model {{ 3 ~ {name}({arguments}) T[2, 4]; 3 ~ {name}({arguments}) T[2, ]; }}""")

    def compute_log_density(*x):
        parameters = [*trials, *map(compute_inv_logit if name == "binomial" else mp.exp, x)]
        log_masses = [reference.lpmf(n, *parameters) for n in (2, 3, 4)]
        log_interval_mass = mp.log(mp.fsum(map(mp.exp, log_masses)))
        return 2 * log_masses[1] - log_interval_mass - compute_log_tails(name, 1, *parameters)[1]

    for point in sample_points([draw_real] * dimension, POINT_COUNT // 4, SEED):
        # Above this coordinate, 1 - inv_logit(x) has too few digits.
        point = np.minimum(point, 15) if name == "binomial" else np.array(point)
        with mp.workdps(80):
            x, step = np.array([*map(mp.mpf, point)]), mp.mpf(1e-25)
            value = compute_log_density(*x)
            gradient = [(compute_log_density(*x + step * unit) - value) / step for unit in np.eye(dimension)]
        actual_value, actual_gradient = model.evaluate_log_density(point)
        assert (actual_value, *actual_gradient) == pytest.approx(
            [*map(float, (value, *gradient))], 1e-6, 1e-6
        ), point


def test_truncated_neg_binomial_2_in_the_poisson_limit():
    model = compile_model("parameters { real v; } model { 2 ~ neg_binomial_2(4, exp(v)) T[1, ]; }")
    value, gradient = model.evaluate_log_density([39.0])
    assert (value, *gradient) == pytest.approx((-1.9020730114942774, 0), abs=1e-11)


@pytest.mark.parametrize(
    ("expression", "x", "expected_value", "expected_derivative"),
    [
        ("poisson_lpmf(0 | {0})", 0, 0, -1),
        ("poisson_lcdf(0 | {0})", 0, 0, -1),
        ("poisson_log_lpmf(0 | {0} + log(0))", 1, 0, 0),
        ("bernoulli_lpmf(0 | {0})", 0, 0, -1),
        ("binomial_lpmf(0 | 5, inv_logit({0} + log(0)))", 1, 0, 0),
        ("binomial_lpmf(0 | 5, {0})", 0, 0, -5),
        ("binomial_lcdf(0 | 5, {0})", 0, 0, -5),
        ("binomial_lpmf(2000000000 | 2000000000, {0})", 1, 0, 2e9),
        ("log_sum_exp(poisson_lpmf(3 | 0 * {0}), {0})", 2, 2, 1),
        ("log_sum_exp(poisson_lpmf(2000000000 | 0 * {0}), {0})", 2, 2, 1),
        ("log_sum_exp(bernoulli_lpmf(1 | 0 * {0}), {0})", 2, 2, 1),
        ("log_sum_exp(binomial_lpmf(2 | 5, 1 - 0 * {0}), {0})", 2, 2, 1),
    ],
)
def test_zero_probability_has_a_finite_value_and_gradient(expression, x, expected_value, expected_derivative):
    (actual,) = evaluate_points(expression, "r", [(x,)])
    assert (actual.value, actual.gradient[0]) == pytest.approx((expected_value, expected_derivative))
