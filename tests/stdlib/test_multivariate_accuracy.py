"""The non-scalar distributions, the mixtures and the HMMs against mpmath, and at exact zeros."""

import math
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from sledge.compiler.passes.pass_manager import LOOP_VECTORIZATION
from sledge.compiler.stdlib import LIBRARY
from tests.compiler.support import compile_model
from tests.stdlib.accuracy import Tolerance, assert_accurate, evaluate_points, sample_points
from tests.stdlib.multivariate_references import CASES, compute_dirichlet_lpdf

POINT_COUNT, SEED = 20, 0
TOLERANCE = Tolerance(1e-8, 1e-7, 1e-7, 2e-7, is_log_scale=True)


def test_every_non_scalar_distribution_has_a_reference():
    registered = {
        name
        for name, entry in LIBRARY.items()
        if name.endswith(("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf"))
        and not all(set(overload.parameters) <= {"ints", "reals"} for overload in entry.overloads)
    }
    hmm_functions = {name for name in LIBRARY if name.startswith("hmm_") and not name.endswith("_rng")}
    assert {*registered, *hmm_functions, "log_mix"} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_mpmath(name):
    case = CASES[name]
    points = [point for (point,) in sample_points([case.draw_point], POINT_COUNT, SEED)]
    # Vectorizing a matrix distribution over the points is slow to compile.
    skip = [LOOP_VECTORIZATION] if name.startswith(("multi_", "lkj", "wishart", "inv_wishart", "hmm")) else []
    assert_accurate(name + case.arguments, case.kinds, points, case.reference, TOLERANCE, skip=skip)


def test_dirichlet_at_its_mode_matches_mpmath():
    weights = [mp.mpf(1), mp.mpf(1), mp.mpf(2)]
    assert_accurate(
        "dirichlet_lpdf([0.25, 0.25, 0.5]' | {0} * [1, 1, 2]')",
        "r",
        [(math.exp(x),) for x in range(-40, 41, 4)],
        lambda scale: compute_dirichlet_lpdf(*weights, *(scale * weight for weight in weights)),
        TOLERANCE,
    )


@pytest.mark.parametrize(
    ("expression", "x", "expected_value", "expected_derivative"),
    [
        ("hmm_marginal([[-{0}, -{0}], [0, 0]], [[0.9, 0.1], [0, 1]], [1, 0]')", 800, -802.302585092994, -1),
        (
            "hmm_marginal([[-{0}, 0], [0, -2 * {0}]], [[0.5, 0.5], [0, 1]], [0.5, 0.5]')",
            800,
            -801.3862943611,
            -1,
        ),
        (
            "hmm_marginal([[-{0}], [negative_infinity()]], identity_matrix(2), [0.5, 0.5]')",
            0,
            -math.log(2),
            -1,
        ),
        ("log_sum_exp(hmm_marginal([[{0}], [log(0)]], identity_matrix(2), [0, 1]'), {0})", 2, 2, 1),
        ("hmm_hidden_state_prob([[-{0}, -{0}], [0, 0]], [[0.9, 0.1], [0, 1]], [1, 0]')[1, 1]", 800, 1, 0),
        ("log_mix([{0}, 1 - {0}]', [-1.5, -3]')", 0, -3, 3.481689070338065),
        ("log_mix([0, 1]', [0, -{0}]')", 2000, -2000, -1),
        ("log_sum_exp(log_mix([0, 1]', [{0}, log(0)]'), {0})", 2, 2, 1),
        ("categorical_logit_lpmf(1 | [{0}, negative_infinity(), 0]')", 0, -math.log(2), 0.5),
        ("{0} + categorical_logit_lpmf(1 | [0, negative_infinity()]')", 3, 3, 1),
        ("multinomial_logit_lpmf({{1, 0, 1}} | [{0}, negative_infinity(), 0]')", 0, -math.log(2), 0),
        ("multinomial_lpmf({{0, 4}} | [{0}, 1 - {0}]')", 0, 0, -4),
        ("multinomial_lpmf({{0, 2000000000}} | [{0}, 1 - {0}]')", 0, 0, -2e9),
        ("multinomial_logit_lpmf({{1, 2000000000}} | [-{0}, 0]')", 800, math.log(2e9 + 1) - 800, -1),
        ("dirichlet_multinomial_lpmf({{0, 0}} | [{0}, 2]')", 1, 0, 0),
        ("dirichlet_lpdf([0, 1]' | [1, {0}]')", 1e12, math.log(1e12), 1e-12),
        ("log_sum_exp(categorical_lpmf(1 | [0 * {0}, 1]'), {0})", 2, 2, 1),
    ],
)
def test_zero_probability_has_a_finite_value_and_gradient(expression, x, expected_value, expected_derivative):
    (actual,) = evaluate_points(expression, "r", [(x,)])
    assert (actual.value, actual.gradient[0]) == pytest.approx((expected_value, expected_derivative), 1e-10)


def test_long_left_to_right_hmm_recovers_a_state_whose_probability_underflowed():
    """Its paths are the change points. The first observations favor state 2, and the later ones state 1."""
    y = np.repeat([4.0, 0.0], [200, 300]) + np.random.default_rng(SEED).normal(size=500)
    model = compile_model(
        """data { row_vector[500] y; } parameters { real mu; } model {
          target += hmm_marginal(-0.5 * square(append_row(y, y - mu)), [[0.9, 0.1], [0, 1]], [1, 0]'); }""",
        {"y": y.tolist()},
    )
    for mu in (0.1, 4.0):
        is_in_second_state = np.arange(500) >= np.arange(1, 501)[:, None]
        residuals = y - mu * is_in_second_state
        log_priors = np.arange(500) * np.log(0.9) + is_in_second_state[:, -1] * np.log(0.1)
        log_paths = log_priors - 0.5 * (residuals**2).sum(1)
        expected = (
            special.logsumexp(log_paths),
            special.softmax(log_paths) @ (residuals * is_in_second_state).sum(1),
        )
        value, gradient = model.evaluate_log_density([mu])
        assert (value, *gradient) == pytest.approx(expected, rel=1e-10, abs=1e-9)


def test_large_logit_does_not_round_away_other_terms_of_the_target():
    model = compile_model(
        """data { array[100] int y; } parameters { real x; }
        model { x ~ normal(0, 10); y ~ categorical_logit([exp(x), 0, 1]'); }""",
        {"y": [1] * 100},
    )
    assert model.evaluate_log_density([39.0])[0] == pytest.approx(stats.norm(0, 10).logpdf(39), rel=1e-12)


def test_hmm_state_probability_has_derivatives_with_respect_to_zero_probabilities():
    """Every combination of exact zeros, which make a state unreachable at some or all of the times."""
    case, step = CASES["hmm_hidden_state_prob"], mp.mpf("1e-60")
    points = [
        (*probabilities, *log_densities)
        for probabilities in product((0.0, 0.3, 1.0), repeat=3)
        for log_densities in [(0.3, -1, 2, 0.5, -0.7, 1.1), (-9, 4, 1, -7, 12, 0), (0, 1, 2, 3, -40, 0)]
    ]
    evaluations = evaluate_points(f"hmm_hidden_state_prob{case.arguments}", "r" * 9, points)
    with mp.workdps(120):
        for point, actual in zip(points, evaluations, strict=True):
            coordinates = list(map(mp.mpf, point))
            value = case.reference(*coordinates)
            assert actual.value == pytest.approx(float(value), rel=1e-10, abs=0)
            for index, x in enumerate(coordinates):
                inward_step = -step if x == 1 else step
                shifted = case.reference(*coordinates[:index], x + inward_step, *coordinates[index + 1 :])
                expected = float((shifted - value) / inward_step)
                assert actual.gradient[index] == pytest.approx(expected, rel=1e-7, abs=1e-9), (point, index)
