"""Univariate distributions: log densities, cdfs, gradients, draws and argument checks."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import InvalidJobError, RunError
from sledge.frontend.data.static_checks import run_static_checks
from sledge.frontend.data.validation import create_evaluator
from sledge.frontend.stan.type_checker import check_program
from tests.compiler.support import assert_matches_stanli, compile_model, generate_variables
from tests.stdlib.pointwise import evaluate_and_check_gradients, evaluate_calls
from tests.stdlib.univariate_cases import CASES

INF = np.inf
QUANTILES = [0.002, 0.1, 0.37, 0.62, 0.9, 0.998]
NAMES_WITH_CDF = [name for name in CASES if f"{name}_lcdf" in LIBRARY]


def is_discrete(name):
    return f"{name}_lpmf" in LIBRARY


def get_density_name(name):
    return f"{name}_lpmf" if is_discrete(name) else f"{name}_lpdf"


def get_argument_kinds(name):
    """Return one character for each argument of the distribution `name`: "i" for ints and "r" for reals."""
    return "".join(
        "i" if pattern == "ints" else "r"
        for pattern in LIBRARY[get_density_name(name)].overloads[0].parameters
    )


def format_calls(name, *function_names):
    """Return a call template for each of `function_names`, with the arguments of the distribution `name`."""
    variate, *placeholders = (f"{{{index}}}" for index in range(len(get_argument_kinds(name))))
    return [
        f"{function_name}({variate}{' | ' if placeholders else ''}{', '.join(placeholders)})"
        for function_name in function_names
    ]


def get_log_density(reference):
    return getattr(reference, "logpmf", None) or reference.logpdf


def test_every_univariate_distribution_has_a_test_case():
    univariate = {
        name.rpartition("_")[0]
        for name, entry in LIBRARY.items()
        if name.endswith(("_lpdf", "_lpmf"))
        and all(set(overload.parameters) <= {"ints", "reals"} for overload in entry.overloads)
    }
    assert univariate == {*CASES, "wiener"}  # SciPy has no Wiener distribution; it is tested separately


@pytest.mark.parametrize("name", CASES)
def test_log_density_and_log_cdfs_match_scipy_in_the_bulk(name):
    points, expected = [], []
    for parameters in CASES[name].parameter_sets:
        reference = CASES[name].reference(*parameters)
        y = np.unique(reference.ppf(QUANTILES))
        if name in NAMES_WITH_CDF:
            y = y[y < reference.support()[1]]
        points += [(variate, *parameters) for variate in y]
        expected.append(
            [get_log_density(reference)(y), np.log(reference.cdf(y)), np.log(reference.sf(y) + 1e-300)]
        )
    functions = [
        get_density_name(name),
        *([f"{name}_lcdf", f"{name}_lccdf"] if name in NAMES_WITH_CDF else []),
    ]
    actual = evaluate_and_check_gradients(format_calls(name, *functions), get_argument_kinds(name), points)
    # SciPy computes the von Mises cdf by a normal approximation for a large concentration.
    tolerance = 1e-4 if name == "von_mises" else 1e-9
    np.testing.assert_allclose(actual, np.hstack(expected)[: len(functions)], rtol=tolerance, atol=1e-11)


def compute_reference_log_tail(name, reference, y, direction):
    """Return the log tail probability from `y` in `direction`, by summing or integrating SciPy's density.

    SciPy's own tail functions underflow at these points.
    """
    log_density = get_log_density(reference)
    if is_discrete(name):
        return special.logsumexp(
            log_density(np.arange(y + 1) if direction < 0 else y + 1 + np.arange(20_000))
        )
    width = abs(y) / (1 + 1e6 * abs(log_density(y + 1e-6 * direction * abs(y)) - log_density(y)))
    distance_to_endpoint = abs(
        (direction * np.pi if name == "von_mises" else reference.support()[int(direction > 0)]) - y
    )
    scaled_integral, _ = integrate.quad(
        lambda u: np.exp(log_density(y + direction * width * np.expm1(u)) - log_density(y) + u),
        0,
        min(np.log1p(distance_to_endpoint / width), 30),
        epsabs=0,
        epsrel=1e-10,
    )
    return log_density(y) + np.log(width * scaled_integral)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].extreme_points])
def test_log_density_and_log_cdfs_are_accurate_in_extreme_tails(name):
    parameters, extreme_points = CASES[name].parameter_sets[0], np.array(CASES[name].extreme_points)
    reference = CASES[name].reference(*parameters)
    functions = format_calls(name, get_density_name(name), f"{name}_lcdf", f"{name}_lccdf")
    density, lower, upper = evaluate_and_check_gradients(
        functions, get_argument_kinds(name), [(y, *parameters) for y in extreme_points]
    )
    directions = np.where(extreme_points < reference.median(), -1, 1)
    expected = np.array(
        [
            compute_reference_log_tail(name, reference, *point_and_direction)
            for point_and_direction in zip(extreme_points, directions, strict=True)
        ]
    )
    np.testing.assert_allclose(density, get_log_density(reference)(extreme_points), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(np.where(directions < 0, lower, upper), expected, rtol=1e-10)
    np.testing.assert_allclose(
        np.where(directions < 0, upper, lower), -np.exp(expected), rtol=1e-7, atol=1e-300
    )


@pytest.mark.parametrize("name", NAMES_WITH_CDF)
def test_cdfs_are_exact_at_support_endpoints(name):
    parameters = CASES[name].parameter_sets[0]
    start, end = (-np.pi, np.pi) if name == "von_mises" else CASES[name].reference(*parameters).support()
    if is_discrete(name):
        start, end = start - 1, end if end < INF else start - 9
    points = [(start, *parameters), (end, *parameters)]
    actual = evaluate_calls(
        format_calls(name, f"{name}_lcdf", f"{name}_lccdf", f"{name}_cdf"), get_argument_kinds(name), points
    )
    assert actual.T.tolist() == [[-INF, 0, 0], [0, -INF, 1] if end > start else [-INF, 0, 0]]


@pytest.mark.parametrize("name", [name for name in CASES if f"{name}_rng" in LIBRARY])
def test_rng_empirical_cdf_matches_scipy(name):
    parameter_sets, draw_count = CASES[name].parameter_sets, 20_000
    draws = ", ".join(f"{name}_rng({', '.join(map(str, parameters))})" for parameters in parameter_sets)
    base_type = "int" if is_discrete(name) else "real"
    model = compile_model(
        f"generated quantities {{ array[{len(parameter_sets)}] {base_type} y = {{ {draws} }}; }}"
    )
    for parameters, y in zip(
        parameter_sets, generate_variables(model, np.empty((draw_count, 0)))["y"].T, strict=True
    ):
        grid = np.quantile(y, np.linspace(0.01, 0.99, 25), method="lower")
        distance = np.abs((y[:, None] <= grid).mean(axis=0) - CASES[name].reference(*parameters).cdf(grid))
        assert distance.max() < np.sqrt(np.log(2 / 1e-9) / (2 * draw_count))  # Dvoretzky-Kiefer-Wolfowitz


def test_vectorized_rng_broadcasts_arguments_and_draws_independently():
    source = """generated quantities {
        array[3] real y = normal_rng([0, 10, 20]', {1, 1, 1}); array[2] int n = poisson_rng([1, 50]); }"""
    draws = generate_variables(compile_model(source), np.empty((4000, 0)))
    np.testing.assert_allclose(draws["y"].mean(axis=0), [0, 10, 20], atol=0.1)
    np.testing.assert_allclose(np.cov(draws["y"].T), np.eye(3), atol=0.15)
    np.testing.assert_allclose(draws["n"].mean(axis=0), [1, 50], rtol=0.1)


def test_vectorized_densities_match_stanli():
    source = """
        data { vector[11] y; array[11] int n; }
        parameters { vector[11] m; row_vector<lower=0>[11] s; real<lower=0> a; }
        model {
          y ~ student_t(a, m, s); y ~ gamma(s, a); y ~ weibull(a, exp(m)); y ~ lognormal(m, a);
          y ~ skew_normal(m, s, a); y ~ exp_mod_normal(m, s, a); y ~ frechet(a, s); y ~ von_mises(m, a);
          inv_logit(y) ~ beta_proportion(inv_logit(m), a); s ~ scaled_inv_chi_square(a, y);
          n ~ neg_binomial_2_log(m, a); n ~ beta_binomial(12, s, a); n ~ beta_neg_binomial(a, s, y);
          n ~ binomial_logit(12, m); n ~ poisson(s); n ~ normal(m, 3); y ~ skew_double_exponential(m, a, 0.3);
          target += normal_lccdf(y | m, s) + weibull_lcdf(y | a, s) + poisson_lcdf(n | s);
          target += logistic_cdf(y | m, a) + gamma_lccdf(y | 2, s) + von_mises_cdf(m | 3, a);
        }"""
    data = {"y": np.linspace(0.2, 3, 11).tolist(), "n": list(range(11))}
    assert_matches_stanli(source, data, tolerance=1e-5)  # some of Stan's gradients are approximate


def test_wiener_matches_stanli_and_integrates_to_upper_barrier_probability():
    source = """
        data { vector[4] y; }
        parameters { real<lower=1> a; real<lower=0, upper=0.2> t; real<lower=0, upper=1> b; real d; }
        model { y ~ wiener(a, t, b, d); for (i in 1:4) y[i] ~ wiener(a, t, b, d, 0.5 * a); }"""
    assert_matches_stanli(source, {"y": [0.25, 0.7, 1.5, 6]}, tolerance=1e-4)  # Stan sums fewer terms
    times = np.geomspace(1e-3, 40, 400)
    (density,) = evaluate_and_check_gradients(
        ["wiener_lpdf({0} | {1}, 0, {2}, {3})"], "rrrr", [(t, 1.5, 0.3, 0.7) for t in times]
    )
    hitting_probability = np.expm1(-2 * 0.7 * 1.5 * 0.3) / np.expm1(-2 * 0.7 * 1.5)
    assert integrate.trapezoid(np.exp(density) * times, np.log(times)) == pytest.approx(
        hitting_probability, rel=1e-10
    )


EDGE_CASES = {
    "uniform_lpdf(3 | x - 1, x)": -INF,
    "uniform_lpdf(1 | x - 1, x)": 0,
    "uniform_lcdf(3 | x - 1, x)": 0,
    "poisson_lpmf(0 | x - 1)": 0,
    "poisson_lpmf(1 | x - 1)": -INF,
    "poisson_lcdf(2 | x - 1)": 0,
    "poisson_log_lpmf(0 | log(x - 1))": 0,
    "bernoulli_lpmf(1 | x)": 0,
    "bernoulli_lpmf(0 | x)": -INF,
    "bernoulli_logit_lpmf(0 | 2000 * x)": -2000,
    "binomial_lpmf(4 | 4, x)": 0,
    "binomial_lpmf(0 | 4, x - 1)": 0,
    "binomial_lpmf(0 | 0, x / 2)": 0,
    "binomial_lcdf(3 | 4, x)": -INF,
    "beta_binomial_lpmf(5 | 3, x, 1)": -INF,
    "beta_binomial_lpmf(-1 | 3, x, 1)": -INF,
    "discrete_range_lpmf(7 | 1, 6)": -INF,
    "neg_binomial_2_lpmf(3 | 2, 1e15 * x)": stats.poisson(2).logpmf(3),
    "beta_lpdf(x | 3, 1)": np.log(3),
    "beta_lpdf(x - 1 | 3, 1)": -INF,
    "lognormal_lpdf(x - 1 | 0, x)": -INF,
    "exponential_lpdf(x - 1 | 2)": np.log(2),
    "chi_square_lpdf(x - 1 | 2)": np.log(0.5),
    "weibull_lpdf(x - 1 | 1, 2)": np.log(0.5),
    "weibull_lpdf(-x | 2, 2)": -INF,
    "inv_gamma_lpdf(-x | 2, 2)": -INF,
    "pareto_lpdf(-x | 2, 2)": -INF,
    "pareto_lpdf(2 * x | 2, 2)": 0,
    "normal_lpdf(x / 0 | 0, 1)": -INF,
    "von_mises_lpdf(2 | 0, x - 1)": -np.log(2 * np.pi),
}


def test_log_densities_at_domain_boundaries():
    declaration = f"row_vector[{len(EDGE_CASES)}] v = [{', '.join(EDGE_CASES)}];"
    source = f"parameters {{ real x; }} generated quantities {{ {declaration} }}"
    actual = generate_variables(compile_model(source), [[1.0]])["v"][0]
    assert dict(zip(EDGE_CASES, actual, strict=True)) == pytest.approx(EDGE_CASES, abs=1e-13)


def test_zero_density_component_preserves_mixture_gradient():
    source = """
        data { vector[3] y; }
        parameters { real m; real<lower=0> s; }
        model { for (i in 1:3) target += log_sum_exp({
          normal_lpdf(y[i] | m, s), lognormal_lpdf(abs(y[i]) | m, s), inv_gamma_lpdf(y[i] | s, 2),
          pareto_lpdf(y[i] | 0.5, s), gamma_lcdf(abs(y[i]) | s, 2) }); }"""
    assert_matches_stanli(source, {"y": [0, -1, 2]}, tolerance=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("normal_lpdf(0 | 0, -x)", "normal: sigma is -1, but must be positive"),
        ("gamma_lpdf(-x | 2, 2)", "gamma: y is -1, but must be positive"),
        ("lognormal_lcdf(-x | 0, 1)", "lognormal: y is -1, but must be non-negative"),
        ("beta_lpdf(2 * x | 2, 2)", "beta: theta is 2, but must be from 0 to 1"),
        ("uniform_rng(x, x)", "uniform: alpha is 1, but must be less than beta, which is 1"),
        ("binomial_lpmf(5 | 3, x)", "binomial: n is 5, but must be at most N, which is 3"),
        ("hypergeometric_rng(9, 3, 4)", "N is 9, but must be at most a + b, which is 7"),
        ("pareto_type_2_lpdf(x | 2, 1, 1)", "mu is 2, but must be at most y, which is 1"),
        ("wiener_lpdf(x | 1, 2, 0.5, 0)", "tau is 2, but must be less than y, which is 1"),
        ("normal_rng(x / 0, 1)", "normal: mu is inf, but must be finite"),
        ("poisson_log_rng(50 * x)", "too large for an int draw"),
    ],
)
def test_domain_error_names_argument_and_value(call, message):
    with pytest.raises(RunError) as caught:
        generate_variables(
            compile_model(f"parameters {{ real x; }} generated quantities {{ real v = {call}; }}"), [[1.0]]
        )
    assert message in caught.value.problems[0].detail


def test_rejected_argument_gives_zero_density():
    model = compile_model("parameters { real s; } model { 1 ~ normal(0, s); target += log(s + 2); }")
    assert not model.evaluate_log_density([-1.0])[0] > -INF


@pytest.mark.parametrize(
    ("statement", "value"),
    [("normal(0, 1)", "Inf"), ("normal(0, 1)", "NaN"), ("exponential(1)", "Inf"), ("lognormal(0, 1)", 0)],
)
def test_observation_outside_support_is_rejected_with_its_index(statement, value):
    program = check_program(f"data {{ vector[2] y; }} model {{ y ~ {statement}; }}", LIBRARY)
    with pytest.raises(InvalidJobError, match=r"y\[2\] is"):
        run_static_checks(create_evaluator(program, {"y": [1, value]}), LIBRARY)
