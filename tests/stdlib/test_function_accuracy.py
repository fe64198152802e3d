"""Every built-in function and its gradient against mpmath, over the range of an unconstrained coordinate.

`ACCURACY_POINTS` and `ACCURACY_SEED` in the environment select a larger or a different sweep.
"""

import math
import os
import re

import numpy as np
import pytest

from sledge.compiler.stdlib import LIBRARY
from sledge.density import OK, STATUS
from sledge.errors import RunError
from tests.compiler.support import compile_model
from tests.stdlib import function_references, matrix_references
from tests.stdlib.accuracy import assert_accurate, evaluate_points

POINT_COUNT, SEED = int(os.getenv("ACCURACY_POINTS", "32")), int(os.getenv("ACCURACY_SEED", "0"))
CASES = function_references.CASES + matrix_references.CASES

EXEMPT_NAMES = {
    "distributions and solvers, which have their own references": (
        r".*_(lpdf|lpmf|cdf|lcdf|lccdf|rng) hmm_.* ode_.* integrate_ode.*"
    ),
    "constants": r"pi e sqrt2 not_a_number (positive|negative)_infinity machine_precision",
    "functions that only copy, select or count elements": (
        r"(zeros|ones|one_hot|linspaced|rep|to|append|sub|sort|csr_extract)_.* uniform_simplex "
        r"size num_elements rows? cols? dims reverse head tail segment block rank transpose diagonal "
        r"identity_matrix diag_matrix "
        r"symmetrize_from_lower_tri csr_to_dense_matrix f?min f?max plus minus reduce_sum(_static)? map_rect"
    ),
    "functions with integer results": (
        r"floor ceil trunc round (int_)?step is_nan is_inf choose int_divide modulus logical_.*"
    ),
    "operators that share the formula of pow": r"elt_pow scalar_pow",
    "plain sums of products, like dot_product": (
        r"t?crossprod multiply_lower_tri_self_transpose (columns|rows)_dot_(product|self) trace add_diag "
        r"diag_(pre|post)_multiply quad_form(_diag|_sym)? trace(_gen)?_quad_form csr_matrix_times_vector"
    ),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.expression)
def test_value_and_gradient_match_mpmath(case):
    points = case.make_points(POINT_COUNT, SEED)
    assert_accurate(case.expression, case.kinds, points, case.reference, case.tolerance, **case.options)


def test_every_function_has_a_reference():
    tested_names = {name for case in CASES for name in re.findall(r"(\w+)\(", case.expression)}
    exempt_pattern = "|".join(" ".join(EXEMPT_NAMES.values()).split())
    assert not [
        name for name in LIBRARY if name not in tested_names and not re.fullmatch(exempt_pattern, name)
    ]


@pytest.mark.parametrize(
    ("expression", "point", "value", "gradient"),
    [
        (
            "hypergeometric_pFq([{0}]', [{1}]', {2})",
            (1.5, 2.5, -50.0),
            0.003759942411946501,
            (-0.016763519284685037, 0.0046983665454692096, 0.00011279827235839502),
        ),
        ("hypergeometric_3F2({{1.5, 2.0, 1.0}}, {{3.0, 2.1}}, 1.0) + {0}", (0.0,), 3.4171594393357396, (1,)),
        ("hypergeometric_3F2([-3, 2, {0}], [1, 1], 5)", (1.0,), -304, (-609 - 1 / 6,)),
        ("hypergeometric_pFq(head([1.0, 1.0], 1 + ({0} > 0)), [2], {0})", (-2.0,), -math.expm1(-2) / 2, None),
        (
            "hypergeometric_pFq(head([1.0, 1.0], 1 + ({0} > 0)), [2], {0})",
            (-30.0,),
            -math.expm1(-30) / 30,
            None,
        ),
        ("hypergeometric_pFq(head([1.0, 1.0], 1 + ({0} > 0)), [2], {0})", (0.5,), 2 * math.log(2), None),
        ("hypergeometric_1F0(-1, {0})", (1.0,), 0, (-1,)),
        ("gamma_p({0}, {1})", (1.0, 0.0), 0, (0, 1)),
        ("inc_beta(1, {0}, {1})", (3.0, 0.0), 0, (0, 3)),
        ("inc_beta({0}, 1, {1})", (3.0, 1.0), 1, (0, 3)),
        ("inc_beta(0.01, 1e15, inv_inc_beta(0.01, 1e15, {0}))", (1 - 1e-9,), 1 - 1e-9, (1,)),
        ("lbeta(exp({0}), {1})", (40.0, 4.0), -158.20824053077195, (-4, -38.74388233157502)),
        ("log_rising_factorial(exp({0}), 3)", (39.0,), 117, (3,)),
        ("log_falling_factorial(exp({0}), 3)", (39.0,), 117, (3,)),
        ("log_falling_factorial(exp({0}), 1)", (-39.0,), -39, (1,)),
        ("lchoose(exp({0}), 1)", (-39.0,), -39, (1,)),
        ("log_mix({0}, -{1}, -2 * {1})", (0.0, 1.5), -3, (3.481689070338065, -2)),
        ("log_mix({0}, -2 * {1}, -{1})", (1.0, 1.5), -3, (-3.481689070338065, -2)),
        ("log_mix(0, {0}, -1000)", (0.0,), -1000, (0,)),
        ("log_softmax([{0}, {0}]')[1]", (1e17,), -math.log(2), (0,)),
        ("variance(rep_vector({0}, 7))", (1e17 / 3,), 0, (0,)),
        ("hypot({0}, {1}) + atan2({0}, {1})", (0.0, 0.0), 0, (0, 0)),
        ("inv_cloglog({0})", (800.0,), 1, (0,)),
        ("falling_factorial(200, 300) + {0}", (0.0,), 0, (1,)),
        ("determinant([[{0}, {1}], [{2}, {3}]])", (1.0, 2.0, 2.0, 4.0), 0, (4, -2, -2, 1)),
        ("determinant([[{0}, {1}], [{2}, {3}]])", (0.0, 3.0, 0.0, 0.0), 0, (0, 0, -3, 0)),
        ("generalized_inverse([[1, 1], [{0}, 0], [0, {0}]])[1, 1]", (1e-9,), 0.5, None),
        ("matrix_exp([[-exp({0}), 0], [0, -{1}]])[2, 2]", (39.0, 1.0), 1 / math.e, (0, -1 / math.e)),
    ],
)
def test_cancellation_prone_point_has_exact_value(expression, point, value, gradient):
    (actual,) = evaluate_points(expression, "r" * len(point), [point])
    assert actual.value == pytest.approx(value, rel=1e-9 if gradient else 1e-6, abs=1e-30)
    if gradient:
        assert tuple(actual.gradient.values()) == pytest.approx(gradient, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("hypergeometric_2F1(1, 1, 2, 1.5)", "hypergeometric_2F1: the series does not converge at z = 1.5"),
        ("hypergeometric_3F2([1, 1, 1], [1, 2], 1)", "does not converge at z = 1"),
        ("hypergeometric_pFq([1.5], [-2], 0.5)", "hypergeometric_pFq has a pole"),
        ("hypergeometric_3F2([1e9, -1e9 + 0.5, 1], [1, 2], 0.99)", "cannot be computed accurately"),
        ("hypergeometric_2F1(1e9, 1e9, 1, -0.5)", "cannot be computed accurately"),
        ("hypergeometric_3F2([2.002e12, 1, 1.5], [1e12, 1.5001], 0.5)", "cannot be computed accurately"),
        ("beta(-0.5, 2)", "beta: alpha is -0.5"),
        ("generalized_inverse([[0.1, 0.3], [0.2, 0.6], [0.3, 0.9]])[1, 1]", "must have full rank"),
        ("matrix_exp([[0, 1e15], [-1e15, 0]])[1, 1]", "too ill-conditioned"),
    ],
)
def test_value_that_cannot_be_computed_is_an_error(expression, message):
    with pytest.raises(RunError, match=message):
        compile_model(f"transformed data {{ real x = {expression}; }}")


def test_log_sum_exp_propagates_nan():
    points = [(math.nan, -math.inf), (math.inf, math.nan), (math.nan, 0.0)]
    assert np.isnan([actual.value for actual in evaluate_points("log_sum_exp({0}, {1})", "rr", points)]).all()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("bessel_first_kind(1, {0}) + bessel_first_kind(2, -{0}) + bessel_second_kind(0, {0})", 0),
        ("modified_bessel_second_kind(1, {0})", 0),
        ("modified_bessel_first_kind(2, -{0})", math.inf),
        ("modified_bessel_first_kind(-3, -{0})", -math.inf),
        ("lchoose({0}, 2)", math.inf),
        ("lchoose({0}, 0)", 0),
        ("lchoose({0}, -0.5)", -math.inf),
    ],
)
def test_function_has_its_limit_at_infinity(expression, expected):
    (actual,) = evaluate_points(expression, "r", [(math.inf,)])
    assert actual.value == expected
    assert expected != 0 or actual.gradient == {0: 0}


def test_value_that_cannot_be_computed_makes_log_density_nan():
    # `fmax` would discard a NaN that was only the result of the function.
    model = compile_model(
        "parameters { real a; } model { target += fmax(hypergeometric_2F1(a, a, 1, -0.5), 0); }"
    )
    workspace, position = model.density.create_workspace(), np.array([1e9])
    assert math.isnan(model.jit_module.call_entry_point("gradient", workspace, position, np.zeros(1)))
    assert workspace[STATUS] == OK
    assert "cannot be computed accurately" in str(model.density.diagnose_failure(position))
