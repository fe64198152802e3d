"""Scalar and special functions: values, gradients, edge cases, runtime errors and result types."""

import math

import numpy as np
import pytest
from scipy import special as sp

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import RunError
from sledge.frontend.stan.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from tests.compiler.support import assert_matches_stanli, compile_model, generate_variables
from tests.stdlib.pointwise import evaluate_and_check_gradients, evaluate_calls

INF, NAN = math.inf, math.nan
REAL_POINTS = [-30.3, -2.7, -0.6, -1e-3, 2e-7, 0.3, 1.4, 8.2, 30.6]
POSITIVE_POINTS = [1e-200, 1e-9, 0.02, 0.7, 1.3, 9.4, 120.5]
UNIT_INTERVAL_POINTS = [1e-200, 1e-9, 0.2, 0.51, 0.97]
PAIRS = [(0.3, 2.2), (7.5, 1.4), (40.2, 31.5), (2.1, 0.013)]

# The functions of a group share their argument kinds and evaluation points, and compile as one program.
GROUPS = {
    "real line": (
        "r",
        [0, *REAL_POINTS],
        {
            "square": np.square,
            "exp": np.exp,
            "exp2": np.exp2,
            "expm1": np.expm1,
            "log1p_exp": lambda x: np.logaddexp(0, x),
            "inv_logit": sp.expit,
            "log_inv_logit": sp.log_expit,
            "log1m_inv_logit": lambda x: sp.log_expit(-x),
            "inv_cloglog": lambda x: -np.expm1(-np.exp(x)),
            **{
                name: getattr(np, name)
                for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh")
            },
            "erf": sp.erf,
            "erfc": sp.erfc,
            "Phi": sp.ndtr,
            "Phi_approx": lambda x: sp.expit(0.07056 * x**3 + 1.5976 * x),
        },
    ),
    "non-integers": (
        "r",
        REAL_POINTS,
        {
            **{
                name: getattr(np, name) for name in ("abs", "fabs", "floor", "ceil", "trunc", "round", "cbrt")
            },
            "step": lambda x: x > 0,
            "int_step": lambda x: x > 0,
            "inv": lambda x: 1 / x,
            "inv_square": lambda x: x**-2,
            "lgamma": sp.gammaln,
            "tgamma": sp.gamma,
            "digamma": sp.psi,
            "trigamma": lambda x: np.sum((x + np.arange(40)) ** -2.0) + sp.polygamma(1, x + 40),
        },
    ),
    "positive": (
        "r",
        [*POSITIVE_POINTS, 1e200],
        {
            **{name: getattr(np, name) for name in ("sqrt", "log", "log2", "log10", "log1p")},
            "inv_sqrt": lambda x: x**-0.5,
            "lambert_w0": lambda x: sp.lambertw(x).real,
        },
    ),
    "unit interval": (
        "r",
        UNIT_INTERVAL_POINTS,
        {
            **{name: getattr(np, name) for name in ("asin", "acos", "atanh")},
            "log1m": lambda x: np.log1p(-x),
            "logit": sp.logit,
            "inv_Phi": sp.ndtri,
            "std_normal_qf": sp.ndtri,
            "inv_erfc": sp.erfcinv,
        },
    ),
    "above one": ("r", [1.01, 3, 1e9], {"acosh": np.acosh}),
    "negative": (
        "r",
        [-1e-200, -1e-9, -0.1, -0.2499, -0.2501, -0.7, -30, -2000],
        {
            "log1m_exp": lambda x: np.log(-np.expm1(x)) if x > -1 else np.log1p(-np.exp(x)),
            "std_normal_log_qf": sp.ndtri_exp,
        },
    ),
    "lambert w branches": (
        "r",
        [-0.367, -0.3, -0.2501, -0.2499, -0.1, -1e-5, -1e-200],
        {"lambert_w0": lambda x: sp.lambertw(x).real, "lambert_wm1": lambda x: sp.lambertw(x, -1).real},
    ),
    "signed pairs": (
        "rr",
        [*PAIRS, (-1.7, 0.4), (0.6, -5.0), (-2.0, -0.3)],
        {
            **{name: getattr(np, name) for name in ("fmin", "fmax", "fmod", "hypot", "atan2")},
            "fdim": lambda a, b: max(a - b, 0),
            "log_sum_exp": np.logaddexp,
            "owens_t": sp.owens_t,
        },
    ),
    "positive pairs": (
        "rr",
        [*PAIRS, (300.0, 20.0)],
        {
            "pow": np.power,
            "beta": sp.beta,
            "lbeta": sp.betaln,
            "lmultiply": sp.xlogy,
            "multiply_log": sp.xlogy,
            "gamma_p": sp.gammainc,
            "gamma_q": sp.gammaincc,
            "log_rising_factorial": lambda x, n: np.log(sp.poch(x, n)),
        },
    ),
    "descending pairs": (
        "rr",
        [*PAIRS[1:], (5.0, 0.0)],
        {
            "lchoose": lambda n, k: np.log(sp.binom(n, k)),
            "log_falling_factorial": lambda x, n: np.log(sp.poch(x - n + 1, n)),
            "log_diff_exp": lambda a, b: np.log(np.exp(a) - np.exp(b)),
            "log_inv_logit_diff": lambda a, b: np.log(sp.expit(-b) - sp.expit(-a)),
        },
    ),
    "log bessel": (
        "rr",
        [*PAIRS, (0.0, 3.0), (2.0, 600.0), (300.0, 2.0), (5.0, 1e-90), (60.0, 1e-3), (2000.0, 900.0)],
        {
            "log_modified_bessel_first_kind": lambda v, z: sp.logsumexp(
                [(2 * k + v) * np.log(z / 2) - sp.gammaln(k + 1) - sp.gammaln(k + v + 1) for k in range(900)]
            )
        },
    ),
    "int order and real": (
        "ir",
        [(0, 0.4), (1, 2.5), (4, 11.0), (3, 1.2)],
        {
            "bessel_first_kind": sp.jv,
            "bessel_second_kind": sp.yv,
            "modified_bessel_first_kind": sp.iv,
            "modified_bessel_second_kind": sp.kv,
            "lmgamma": lambda n, x: sp.multigammaln(x, n) if n else 0,
        },
    ),
    "real and int count": (
        "ri",
        [(2.5, 0), (2.5, 4), (-3.0, 2), (1.0, 3), (-0.4, 20)],
        {
            "rising_factorial": lambda x, n: np.prod(x + np.arange(n)),
            "falling_factorial": lambda x, n: np.prod(x - np.arange(n)),
            "ldexp": np.ldexp,
        },
    ),
    "binary outcome": (
        "ir",
        [(0, 0.2), (1, 0.2)],
        {"binary_log_loss": lambda y, p: -np.log(p if y else 1 - p)},
    ),
    "triples": (
        "rrr",
        [(0.6, 2.5, 0.3), (30.0, 4.0, 0.9), (0.2, 0.4, 0.97), (9.0, 3.0, 1e-20)],
        {"inc_beta": sp.betainc, "inv_inc_beta": sp.betaincinv, "fma": lambda a, b, c: a * b + c},
    ),
    "mixture": (
        "rrr",
        [(0.3, -1.0, 2.0), (0.9, -2000.0, -2001.0), (0.5, 1.0, 1.0)],
        {"log_mix": lambda w, a, b: sp.logsumexp([a, b], b=[w, 1 - w])},
    ),
    "binomial series": ("rr", [(2.5, 0.4), (-1.2, -0.7)], {"hypergeometric_1F0": lambda a, z: (1 - z) ** -a}),
    "gauss series": (
        "rrrr",
        [(0.5, 1.5, 2.2, 0.4), (-1.3, 2.0, 0.4, -0.8), (3.0, 0.2, 5.0, 0.7)],
        {
            "hypergeometric_2F1": sp.hyp2f1,
            "hypergeometric_pFq([{0}, {1}], [{2}], {3})": sp.hyp2f1,
            "hypergeometric_pFq([{0}], [{2}], {3})": lambda a, _, c, z: sp.hyp1f1(a, c, z),
            "hypergeometric_3F2([{0}, {1}, 2], [{2}, 2], {3})": sp.hyp2f1,
        },
    ),
}


@pytest.mark.parametrize("group", GROUPS)
def test_values_match_scipy_and_gradients_match_finite_differences(group):
    kinds, points, references = GROUPS[group]
    points = [point if isinstance(point, tuple) else (float(point),) for point in points]
    arguments = ", ".join(f"{{{index}}}" for index in range(len(kinds)))
    calls = [name if "(" in name else f"{name}({arguments})" for name in references]
    for (name, reference), actual in zip(
        references.items(), evaluate_and_check_gradients(calls, kinds, points), strict=True
    ):
        expected = np.array([reference(*point) for point in points], float)
        np.testing.assert_allclose(
            actual, expected, rtol=2e-11, atol=1e-15 * (name == "lchoose"), err_msg=name
        )


EDGE_CASES = {
    "log(0)": -INF,
    "log(-1)": NAN,
    "sqrt(-1)": NAN,
    "logit(1)": INF,
    "inv_logit(-800)": 0,
    "inv_logit(positive_infinity())": 1,
    "log1p_exp(2000)": 2000,
    "log_inv_logit(-2000)": -2000,
    "log1m_exp(0)": -INF,
    "log1m_exp(1)": NAN,
    "log1m_exp(negative_infinity())": 0,
    "log_sum_exp(negative_infinity(), negative_infinity())": -INF,
    "log_sum_exp(positive_infinity(), 1)": INF,
    "log_diff_exp(1, 1)": -INF,
    "log_diff_exp(negative_infinity(), negative_infinity())": -INF,
    "log_mix(0, 1, 2)": 2,
    "log_mix(1, 1, 2)": 1,
    "lmultiply(0, 0)": 0,
    "lchoose(4, 4)": 0,
    "lchoose(4, 5)": -INF,
    "pow(0, 0)": 1,
    "pow(-2, 3)": -8,
    "pow(-2, 0.5)": NAN,
    "fmin(not_a_number(), 1)": 1,
    "fmax(1, not_a_number())": 1,
    "round(2.5)": 3,
    "round(-0.5)": -1,
    "step(0)": 1,
    "int_step(0)": 0,
    "is_nan(not_a_number())": 1,
    "is_inf(negative_infinity())": 1,
    "inv_Phi(0)": -INF,
    "trigamma(-2)": INF,
    "gamma_p(2, 0)": 0,
    "gamma_q(2, positive_infinity())": 0,
    "inc_beta(2, 3, 1)": 1,
    "log_modified_bessel_first_kind(0, 0)": 0,
    "log_modified_bessel_first_kind(2, 0)": -INF,
    "lambert_w0(0)": 0,
    "lambert_w0(-1)": NAN,
    "lambert_wm1(-1 / e())": -1,
    "lambert_wm1(1)": NAN,
    "ldexp(0.25, 1025)": 2.0**1023,
    "pi() + sqrt2() + log2() + log10()": math.pi + math.sqrt(2) + math.log(20),
    "machine_precision() * 2 ^ 52": 1,
}


def test_special_values_at_domain_boundaries():
    source = f"generated quantities {{ row_vector[{len(EDGE_CASES)}] v = [{', '.join(EDGE_CASES)}]; }}"
    actual = generate_variables(compile_model(source), np.empty((1, 0)))["v"][0]
    assert dict(zip(EDGE_CASES, actual, strict=True)) == pytest.approx(
        EDGE_CASES, rel=1e-14, abs=0, nan_ok=True
    )


def test_integer_functions_match_python():
    pairs = [(7, 2), (-7, 2), (7, -2), (-7, -2), (0, 5)]
    calls = [
        "{0} / {1}",
        "{0} %/% {1}",
        "{0} % {1}",
        "abs({0})",
        "min({0}, {1})",
        "max({0}, {1})",
        "inv({1})",
    ]
    expected = [
        [int(a / b), int(a / b), math.fmod(a, b), abs(a), min(a, b), max(a, b), 1 / b] for a, b in pairs
    ]
    assert evaluate_calls([f"1.0 * ({call})" for call in calls], "ii", pairs).T.tolist() == expected
    pairs = [(0, 0), (5, 2), (3, 7), (33, 16), (65536, 2), (2**31 - 1, 1)]
    assert evaluate_calls(["1.0 * choose({0}, {1})"], "ii", pairs)[0].tolist() == [
        math.comb(*pair) for pair in pairs
    ]
    assert evaluate_calls(["1.0 * to_int({0} / 2.0)"], "i", [5, -5])[0].tolist() == [2, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("n * n", "integer overflow"),
        ("1 / (n - n)", "by zero"),
        ("choose(n, 3)", "too large for an int"),
        ("to_int(1e5 * n)", "outside the range of an int"),
        ("gamma_p(-n, 1)", "gamma_p: a is -100000"),
        ("rising_factorial(1.5, -n)", "rising_factorial: n is -100000"),
        ("log_mix(n, 0, 0)", "the weight is 100000"),
        ("hypergeometric_pFq([1, 1], [2], n)", "does not converge"),
    ],
)
def test_runtime_error_describes_its_cause(call, message):
    with pytest.raises(RunError, match=message):
        model = compile_model(
            f"data {{ int n; }} generated quantities {{ real v = {call}; }}", {"n": 100_000}
        )
        generate_variables(model, np.empty((1, 0)))


INTS, REALS, INT_ARRAY_2D = Type("int", 1), Type("real", 1), Type("int", 2)


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("abs", [INTS], INTS),
        ("abs", [VECTOR], VECTOR),
        ("square", [INT], REAL),
        ("exp", [INTS], REALS),
        ("pow", [INT, INT], REAL),
        ("pow", [INTS, REALS], REALS),
        ("fmax", [REAL, MATRIX], MATRIX),
        ("fmax", [VECTOR, ROW_VECTOR], None),
        ("fmax", [VECTOR, INTS], None),
        ("choose", [INTS, INT], INTS),
        ("choose", [REAL, INT], None),
        ("bessel_first_kind", [INTS, VECTOR], VECTOR),
        ("bessel_first_kind", [INT_ARRAY_2D, MATRIX], MATRIX),
        ("bessel_first_kind", [INTS, REAL], REALS),
        ("bessel_first_kind", [INTS, MATRIX], None),
        ("bessel_first_kind", [REAL, REAL], None),
        ("add", [INT, REAL], REAL),
        ("add", [REALS, REALS], None),
        ("modulus", [REAL, INT], None),
        ("to_int", [VECTOR], None),
        ("poisson_lpmf", [REAL, REAL], None),
        ("normal_lpdf", [MATRIX, REAL, REAL], None),
        ("binomial_rng", [INTS, REAL], INTS),
        ("normal_rng", [VECTOR, INT], REALS),
    ],
)
def test_overload_resolution_infers_result_type(name, arguments, result):
    assert LIBRARY[name].infer_result_type(arguments) == result


def test_elementwise_functions_of_containers_match_stanli():
    source = """
        data { array[2, 3] int k; }
        parameters { matrix<lower=0>[2, 3] m; array[2] vector<lower=0>[3] v; real<lower=0> s; }
        model {
          target += sum(bessel_first_kind(k, m)) + sum(rising_factorial(m, k)) + sum(lbeta(m, s) .* m);
          target += sum(pow(v, s)[2]) + sum(fmin(v[1], v[2])) + sum(lmgamma(k[1], v[1] + 2) .^ 2);
          target += s * sum(choose(k[2], 2)) + s * sum(abs(-k[1])) + s * sum(log1p(k[2]));
        }"""
    assert_matches_stanli(source, {"k": [[1, 2, 3], [4, 0, 5]]})
