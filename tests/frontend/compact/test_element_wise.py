"""Functions in compact models apply row by row unless they are reductions, compared with SciPy and NumPy."""

import numpy as np
import pytest
from scipy import special, stats

from sledge.compiler.stdlib import LIBRARY
from sledge.errors import RunError
from sledge.frontend.compact.expansion import expand_compact_model
from sledge.frontend.stan.types import INT, REAL, VECTOR
from sledge.spec.model import ModelSpec
from sledge.tasks.model_check import check_model
from tests.frontend.compact.support import (
    evaluate_at_point,
    evaluate_with_gradient,
    get_validation_problem,
    make_compact_spec,
)

DATA = {
    "y": [0.5, 2.0, 1.5],
    "t": [0.3, 1.1, 2.6],
    "w": [9, 1, 2],
    "k": [1, 3, 2],
    "died": [1, 0, 1],
    "g": ["b", "c", "a"],
    "X": [[1, 2], [3, 5], [4, -1]],
    "S": [[2, 0.5], [0.5, 1]],
    "counts": [[1, 2], [3, 0], [2, 2]],
}
y, t, w, k, died, X, S, counts = (np.array(DATA[name]) for name in DATA if name != "g")
M = 0.7


def assert_derived_values(cases, priors=None, point=None):
    """Assert that each expression in `cases` has its value at `point`, by default where `m` is M."""
    derived = {f"d{index}": text for index, text in enumerate(cases)}
    spec = make_compact_spec(priors or {"m": "flat"}, None, derived, DATA)
    values = evaluate_at_point(spec, point or {"m": M})[1]
    for name, text in derived.items():
        np.testing.assert_allclose(
            values[name], np.array(cases[text], float), 1e-9, err_msg=text, strict=True
        )


def test_a_weighted_log_density_has_the_weighted_mean():
    spec = make_compact_spec(
        {"mu": "normal(0, 10)"},
        data={"y": [0, 10], "w": [9, 1]},
        log_density="sum(w * normal_lpdf(y | mu, 1))",
    )
    # The posterior is normal, so its gradient is 0 at its mean, (9 * 0 + 1 * 10) / (10 + 1 / 100).
    assert evaluate_with_gradient(spec, [10 / 10.01])[1] == pytest.approx([0], abs=1e-12)


def test_probability_functions_give_one_value_for_each_row():
    cutpoints = np.array([-np.inf, 0, 1, np.inf])
    assert_derived_values(
        {
            "normal_lpdf(y | m, t)": stats.norm(M, t).logpdf(y),
            "normal_lupdf(1 | y, m)": stats.norm(y, M).logpdf(1),
            "normal_cdf(y | m, 1)": stats.norm(M).cdf(y),
            "normal_lcdf(y | m, 1) + t": stats.norm(M).logcdf(y) + t,
            "std_normal_lccdf(y)": stats.norm.logsf(y),
            "poisson_lpmf(k | m * t)": stats.poisson(M * t).logpmf(k),
            "sum(normal_lpdf(y | m, 1))": stats.norm(M).logpdf(y).sum(),
            "sum(normal_cdf(y | m, 1))": stats.norm(M).cdf(y).sum(),
            "normal_lpdf(y | X * [m, 1], 1)": stats.norm(X @ [M, 1]).logpdf(y),
            "normal_lpdf(head(y, 2) | tail(t, 2), m)[2]": stats.norm(t[2], M).logpdf(y[1]),
            "categorical_lpmf(k | [0.2, 0.3, 0.5])": np.log([0.2, 0.5, 0.3]),
            "ordered_probit_lpmf(k | m * t, [0, 1])": np.log(
                stats.norm(M * t).cdf(cutpoints[k]) - stats.norm(M * t).cdf(cutpoints[k - 1])
            ),
            "multi_normal_lpdf(X | [m, 0], S)": stats.multivariate_normal([M, 0], S).logpdf(X),
            "multi_normal_lpdf(X[1] | [m, 0], S)": stats.multivariate_normal([M, 0], S).logpdf(X[0]),
            "poisson_log_glm_lpmf(k | X, m, [0.1, 0.2])": stats.poisson(np.exp(M + X @ [0.1, 0.2])).logpmf(k),
            "multinomial_lpmf(counts | [m, 1 - m])": stats.binom(counts.sum(1), M).logpmf(counts[:, 0]),
        }
    )


def test_every_function_of_scalars_is_element_wise_or_a_known_reduction():
    reductions = {"size", "num_elements", "distance", "squared_distance"}
    calls = {}
    for name, function in LIBRARY.items():
        for count in range(1, 7):
            is_scalar = function.infer_result_type([INT] * count) in (INT, REAL)
            if is_scalar and name not in reductions and not hasattr(function, "callback_type_rule"):
                calls[f"d{len(calls)}"] = f"{name}({', '.join('k' * count)})".replace(
                    ",", " |", name.endswith(("_lpdf", "_lpmf", "_lcdf", "_lccdf"))
                )
    model = ModelSpec(priors={"m": "flat"}, derived=calls)
    program = expand_compact_model(model, DATA, LIBRARY, include_priors=True).program
    ranks = {node.name: node.type.rank for node in program.generated_quantities if hasattr(node, "sizes")}
    assert [text for name, text in calls.items() if ranks[name] != 1] == []
    assert all(LIBRARY[name].infer_result_type([VECTOR] * (1 + ("dist" in name))) for name in reductions)


def test_mixtures_combine_their_components_row_by_row():
    first, second = stats.norm(M).logpdf(y), stats.norm(3).logpdf(y)
    lpdfs = "normal_lpdf(y | m, 1), normal_lpdf(y | 3, 1)"
    assert_derived_values(
        {
            f"log_mix(0.3, {lpdfs})": np.logaddexp(np.log(0.3) + first, np.log(0.7) + second),
            f"log_sum_exp({lpdfs})": np.logaddexp(first, second),
            f"log_sum_exp([{lpdfs}, -2])": special.logsumexp([first, second, [-2] * 3], 0),
            f"log_mix([0.2, 0.3, 0.5], [{lpdfs}, t])": np.log([0.2, 0.3, 0.5] @ np.exp([first, second, t])),
            "log_sum_exp([m, 2])": np.logaddexp(M, 2),
            "log_sum_exp(y)": special.logsumexp(y),
        }
    )


def test_the_named_form_of_an_operator_means_the_operator():
    assert_derived_values(
        {
            "multiply(y, t')": np.outer(y, t),
            "multiply(y, t') - y * t'": np.zeros((3, 3)),
            "multiply(y', t)": y @ t,
            "multiply(y, t)": y * t,
            "multiply(X, [m, 1])": X @ [M, 1],
            "multiply(X, transpose(X))": X @ X.T,
            "divide(1, 2) + elt_divide(k, 2)": 0.5 + k / 2,
            "S \\ [1, m]": np.linalg.solve(S, [1, M]),
            "divide(X, S)": X @ np.linalg.inv(S),
        }
    )


def test_functions_of_real_arrays_accept_columns():
    distances = t[:, None] - t
    assert_derived_values(
        {
            "gp_exp_quad_cov(t, 1, m)": np.exp(-0.5 * (distances / M) ** 2),
            "gp_exponential_cov(t, [0, 1.5], 2, m)": 4 * np.exp(-abs(t[:, None] - [0, 1.5]) / M),
            "gp_dot_prod_cov(t * m, 1)": 1 + np.outer(t, t) * M**2,
            "gp_exp_quad_cov(X, 1, [m, 2])": np.exp(-0.5 * (((X[:, None] - X) / [M, 2]) ** 2).sum(-1)),
            "quantile(y, [0.25, 0.5])[1:2]": np.quantile(y, [0.25, 0.5]),
            "append_array(y, t)[1:6]": [*y, *t],
            "reverse(X / 2)[1:3, 1:2]": X[::-1] / 2,
            "head(S, 1)[1, 1:2]": S[0],
        }
    )


def test_a_covariance_function_in_the_entry_of_a_group_has_one_row_for_each_level():
    spec = make_compact_spec({"f[g]": "multi_normal(0, add_diag(gp_exp_quad_cov(t, 1, 2), 0.1))"}, data=DATA)
    by_level, f = t[[2, 0, 1]], [0.1, 0.5, -0.2]
    covariance = np.exp(-0.5 * ((by_level[:, None] - by_level) / 2) ** 2) + 0.1 * np.eye(3)
    expected = stats.multivariate_normal(cov=covariance).logpdf(f)
    assert evaluate_at_point(spec, {"f": f})[0] == pytest.approx(expected)


def test_a_covariance_by_row_is_not_paired_with_levels():
    spec = make_compact_spec({"f[g]": "multi_normal(0, K)"}, None, {"K": "gp_exp_quad_cov(t, 1, 2)"}, DATA)
    assert "paired with values by row" in get_validation_problem(spec).detail


def test_a_random_scalar_is_one_draw_for_all_rows():
    derived = {"d": "y > 0 ? normal_rng(0, 1) : 0", "e": "ordered_logistic_rng(99 * (y - 1), [-1, 1])"}
    values = evaluate_at_point(make_compact_spec({"m": "flat"}, None, derived, DATA), {"m": 0})[1]
    assert (len(set(values["d"])), values["e"].tolist()) == (1, [1, 3, 3])


@pytest.mark.parametrize(
    ("text", "compute_terms"),
    [
        ("w * normal_lpdf(y | m, 1)", lambda m: w * stats.norm(m).logpdf(y)),
        (
            "died == 1 ? exponential_lpdf(t | m) : exponential_lccdf(t | m)",
            lambda m: died * np.log(m) - m * t,
        ),
        (
            "y > 1 ? gamma_lpdf(y - 1 | 2, m) + gamma_lcdf(y - 1 | 2, 3) : log(m)",
            lambda m: [
                np.log(m),
                *stats.gamma(2, 1, 1 / m).logpdf(y[1:]),
                *stats.gamma(2, 1, 1 / 3).logcdf(y[1:]),
            ],
        ),
        (
            "normal_lpdf(y | m, 1) - normal_lccdf(0 | m, 1)",
            lambda m: stats.truncnorm(-m, np.inf, m).logpdf(y),
        ),
        (
            "normal_lpdf(y | m, 1) - normal_lpdf([1, 2] | 0, m)",
            lambda m: [*stats.norm(m).logpdf(y), *-stats.norm(0, m).logpdf([1, 2])],
        ),
        (
            "log_mix(m, normal_lpdf(y | m * (t - mean(t)), 1), normal_lpdf(y | 3, 1))",
            lambda m: np.log(m * stats.norm(m * (t - t.mean())).pdf(y) + (1 - m) * stats.norm(3).pdf(y)),
        ),
    ],
)
def test_log_density_adds_the_sum_of_its_elements(text, compute_terms):
    value, [gradient] = evaluate_with_gradient(
        make_compact_spec({"m": "flat"}, data=DATA, log_density=text), [M]
    )
    assert value == pytest.approx(np.sum(compute_terms(M)))
    assert gradient == pytest.approx(
        (np.sum(compute_terms(M + 1e-6)) - np.sum(compute_terms(M - 1e-6))) / 2e-6
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normal_lpdf(y | m, 1) + normal_lpdf(m | 0, 10)", stats.norm(0, 10).logpdf(M)),
        ("log_prior + log_likelihood", stats.norm(0, 10).logpdf(M) + stats.expon.logpdf(M)),
        ("log_likelihood - sum(t * m) + -0.5 * dot_self(t * m) + 2", 2 - t.sum() * M - t @ t * M**2 / 2),
        ("log_likelihood + 4 * normal_lccdf(3 | m, 1)", 4 * stats.norm(M).logsf(3)),
        ("log_likelihood - size(y) * normal_lccdf(0 | m, 1)", -3 * stats.norm(M).logsf(0)),
        ("log_likelihood - log(1 - normal_cdf(0 | m, 1))", -3 * stats.norm(M).logsf(0)),
        ("1 * (log_likelihood - normal_lccdf(0 | m, 1))", -3 * stats.norm(M).logsf(0)),
        ("1 * log_likelihood + 2 * normal_lpdf([1, 2] | m, 1)", 2 * stats.norm(M).logpdf([1, 2]).sum()),
        ("m > 0 ? log_likelihood : negative_infinity()", 0),
        ("sum(log_likelihood) - log(m)", -np.log(M)),
        ("sum(log_likelihood - log(m))", -3 * np.log(M)),
    ],
)
def test_a_total_counts_once_and_a_normalizer_for_each_row(text, expected):
    derived = {
        "log_likelihood": "normal_lpdf(y | m, 1)",
        "log_prior": "normal_lpdf(m | 0, 10) + exponential_lpdf(m | 1)",
    }
    spec = make_compact_spec({"m": "flat"}, None, derived, DATA, log_density=text)
    assert evaluate_with_gradient(spec, [M])[0] == pytest.approx(stats.norm(M).logpdf(y).sum() + expected)


def test_a_prior_is_not_repeated_through_a_derived_value():
    derived = {"joint": "normal_lpdf(y | m, 1) + normal_lpdf(m | 0, 10)"}
    problem = get_validation_problem(
        make_compact_spec({"m": "flat"}, None, derived, DATA, log_density="joint")
    )
    assert problem.pointer == "/model/derived/joint"
    assert "would count once for each row" in problem.detail


@pytest.mark.parametrize("text", ["normal_lpdf(y | m, 1)", "sum(normal_lpdf(y | m, 1))"])
def test_the_sum_of_a_density_is_one_vectorized_call(text):
    stan = check_model(make_compact_spec({"m": "flat"}, data=DATA, log_density=text)).stan
    assert "model {\n  target += normal_lpdf(y | m, 1);\n}" in stan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normal_lpdf(y | 0, m) - log(m)", "'sum(column) + number'"),
        ("normal_lpdf(y | m, 1) + normal_lccdf(3 | m, 1)", "'sum(column) + number'"),
        ("normal_lpdf(y | m, 1) + normal_lpdf(3 | m, 2)", "'sum(column) + number'"),
        ("0.5 * (normal_lpdf(y | m, 1) + normal_lpdf(m | 0, 10))", "'sum(column) + number'"),
        ("m > 0 ? normal_lpdf(y | m, 1) + log(0.3) : normal_lpdf(y | 0, 1)", "'sum(column) + number'"),
        ("m > 0 ? normal_lpdf(y | m, 1) : -5", "'sum(column) + number'"),
        ("normal_lpdf(y | m, 1) + normal_lpdf(m | 0, 1) - normal_lccdf(0 | m, 1)", "'sum(column) + number'"),
        ("normal_lpdf(m | 0, 10) - (y - m)^2", "'sum(column) + number'"),
        ("normal_lpdf(X | m, 1)", "cannot take (a matrix"),
        ("log_sum_exp(X * m)", "is ambiguous"),
        ("normal_lpdf(y | [1, 2], 1)", "3 values against 2 values"),
        ("normal_lpdf(t[died == 1] | m, 1)", "`where`"),
        ("normal_lpdf(t[!died] | m, 1)", "`where`"),
        ("normal_lpdf(t[died] | m, 1)", "`where`"),
        ("normal_lpdf(t[(y > 0) * (t > 0)] | m, 1)", "`where`"),
    ],
)
def test_a_misleading_log_density_is_rejected(text, expected):
    problem = get_validation_problem(make_compact_spec({"m": "flat"}, data=DATA, log_density=text))
    assert problem.pointer == "/model/log_density"
    assert expected in problem.detail


@pytest.mark.parametrize("died_values", [[1, 0, 1], [1, 1, 1]])
def test_a_condition_as_an_index_points_to_where(died_values):
    data = DATA | {"died": died_values}
    for sections in (
        {"likelihood": {"t[died == 1]": "exponential(m)"}},
        {"derived": {"mask": "died == 1", "d": "t[mask]"}},
    ):
        assert (
            "`where`"
            in get_validation_problem(make_compact_spec({"m": "flat"}, **sections, data=data)).detail
        )


def test_a_loop_checks_a_length_that_is_known_only_at_run_time():
    spec = make_compact_spec(
        {"m": "flat"}, data=DATA, log_density="normal_lpdf([1, 2] | head(y, 3) * m, 1) * 2"
    )
    with pytest.raises(RunError, match="size"):
        evaluate_with_gradient(spec, [M])
