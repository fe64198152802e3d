"""The semantics of compact models, compared with SciPy and NumPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from sledge.tasks.model_check import check_model
from sledge.tasks.preparation import prepare_job
from tests.frontend.compact.support import evaluate_at_point, get_validation_problem, make_compact_spec

STANDARD_NORMAL = "normal(0, 1)"
DATA = {
    "g": ["b", "a", "b", "c"],
    "region": ["north", "south", "north", "north"],
    "u": [1.5, 2, 1.5, 3],
    "x": [0.1, -0.2, 0.3, 0.4],
    "y": [1, 2, 0, 3],
    "n": [5, 6, 7, 8],
    "year": [2002, 2001, 2001, 2002],
    "X": [[1, 2], [3, 4], [5, 6], [7, 8]],
    "K": 2,
    "odd name": [1, 2, 3, 4],
}
x, y, n, X = (np.array(DATA[name]) for name in ("x", "y", "n", "X"))
g, year = np.array([1, 0, 1, 2]), np.array([1, 0, 0, 1])


def get_stan_text(spec):
    return check_model(spec).stan


def test_entries_are_sorted_by_dependency_and_support_group_level_predictors():
    priors = {
        "a[g]": "normal(r[region] + c * u, tau)",
        "r[region]": STANDARD_NORMAL,
        "tau": "half_student_t(3, 2)",
        "c": "flat",
    }
    spec = make_compact_spec(
        priors, {"y": "poisson_log(eta)"}, {"eta": "a[g] + slope * x", "slope": "c / 2"}, DATA
    )
    a, r = np.array([0.3, -0.1, 0.6]), np.array([0.2, -0.4])
    point = {"a": a, "r": r, "tau": 0.7, "c": 0.5}
    likelihood = stats.poisson(np.exp(a[g] + 0.25 * x)).logpmf(y).sum()
    prior = stats.norm(r[[1, 0, 0]] + 0.5 * np.array([2, 1.5, 3]), 0.7).logpdf(a).sum()
    prior += stats.norm.logpdf(r).sum() + stats.t(3, 0, 2).logpdf(0.7) + np.log(2)
    assert evaluate_at_point(spec, point)[0] == pytest.approx(likelihood + prior)
    assert evaluate_at_point(spec, point, include_priors=False)[0] == pytest.approx(likelihood)
    assert prepare_job(spec).labels == {"a": (("a", "b", "c"),), "r": (("north", "south"),)}


def test_arithmetic_is_element_wise_and_real_valued():
    b, m = np.array([0.5, -1.5]), np.arange(6.0).reshape(3, 2)
    cases = {
        "1 / 2 + K / 4": 1.0,
        "y / n * x": y / n * x,
        "1 / n": 1 / n,
        "1\u00a0\u2212 x": 1 - x,
        "-x^2 - (x - y) - 2^y": -(x**2) - (x - y) - 2.0**y,
        "x / (n * x)": 1 / n,
        "X * b": X @ b,
        "b' * b": b @ b,
        "X[2] * b": X[1] * b,
        "x > 0 ? b[1] * log(x) : 0": np.where(x > 0, b[0] * np.log(abs(x)), 0),
        "sum(X * b > -4)": (X @ b > -4).sum(),
        "max(x, 0) + min(y, 1) + max(x)": np.maximum(x, 0) + np.minimum(y, 1) + 0.4,
        "(x - mean(x)) / sd(x)": (x - x.mean()) / x.std(ddof=1),
        "m[g, year] + year": m[g, year] + DATA["year"],
        "m['c', 2002] - m[a, 2001]": m[2, 1] - m[0, 0],
        "m[:, 2002]": m[:, 1],
        "(g == 'b' && y > 0) + (region != \"north\")": [1, 1, 0, 0],
        "n % 2 + odd_name": n % 2 + np.arange(1, 5),
        "x[2:3] .* [1, 2.5]": x[1:3] * [1, 2.5],
        "binomial_lpmf(y | n + y, 0.5)": stats.binom(n + y, 0.5).logpmf(y),
    }
    derived = {f"d{index}": text for index, text in enumerate(cases)}
    _, values = evaluate_at_point(
        make_compact_spec({"b[K]": "flat", "m[g, year]": "flat"}, None, derived, DATA), {"b": b, "m": m}
    )
    for name, text in derived.items():
        assert values[name] == pytest.approx(np.array(cases[text])), text


def test_likelihood_forms_match_scipy():
    likelihood = {
        "log(y + 1)": "normal(x > 0 ? s * log(x) : 0, 2) T[-1, ]",
        "y": "binomial(n + y, inv_logit(s))",
        "g == 'a'": "bernoulli(0.3)",
        "odd name": "half_cauchy(s)",
        "X": "multi_normal(s, [[2, 0], [0, 3]])",
        "g": "categorical(p)",
    }
    spec = make_compact_spec(
        {"s": "exponential(2)", "p[g]": "flat"}, likelihood, data=DATA, log_density="-s^3"
    )
    p, mean = np.array([0.2, 0.3, 0.5]), np.where(x > 0, 0.8 * np.log(abs(x)), 0)
    terms = [
        stats.norm(mean, 2).logpdf(np.log(y + 1)) - stats.norm(mean, 2).logsf(-1),
        stats.binom(n + y, expit(0.8)).logpmf(y),
        stats.bernoulli(0.3).logpmf(g == 0),
        stats.halfcauchy(0, 0.8).logpdf([1, 2, 3, 4]),
        stats.multivariate_normal([0.8, 0.8], [2, 3]).logpdf(X),
        np.log(p[g]),
    ]
    expected = np.sum(terms) + stats.expon(0, 0.5).logpdf(0.8) - 0.8**3
    assert evaluate_at_point(spec, {"s": 0.8, "p": p})[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "prior", "declaration"),
    [
        ("v", "beta(1, 1)", "real<lower=0, upper=1> v;"),
        ("v", "gamma(2, 2)", "real<lower=0> v;"),
        ("v", "half_normal(1) T[, 3]", "real<lower=0, upper=3> v;"),
        ("v", "uniform(-1, K)", "real<lower=-1, upper=K> v;"),
        ("v", "pareto(2, 1)", "real<lower=2> v;"),
        ("v", "flat T[0, ]", "real<lower=0> v;"),
        ("v", "exponential(1) T[2, ]", "real<lower=fmax(0, 2)> v;"),
        ("v", "bernoulli(0.3)", "int<lower=0, upper=1> v;"),
        ("v", "binomial(K, 0.3)", "int<lower=0, upper=K> v;"),
        ("v", "categorical([0.2, 0.8])", "int<lower=1, upper=2> v;"),
        ("v", "normal(x, 1)", "vector[N] v;"),
        ("v[K]", STANDARD_NORMAL, "vector[K] v;"),
        ("v[g]", "dirichlet(1)", "simplex[n_g] v;"),
        ("v[3]", "lkj_corr(2)", "corr_matrix[3] v;"),
    ],
)
def test_a_prior_gives_its_parameter_a_type_and_bounds(key, prior, declaration):
    assert f"  {declaration}\n" in get_stan_text(make_compact_spec({key: prior}, data=DATA))


def test_columns_that_index_one_parameter_share_their_levels():
    data = {"home": ["b", "c"], "away": ["a", "b"], "margin": [1.0, -2.0]}
    spec = make_compact_spec(
        {"skill[home]": "flat"}, {"margin": "normal(skill[home] - skill[away], 1)"}, data=data
    )
    assert prepare_job(spec).labels == {"skill": (("a", "b", "c"),)}
    assert evaluate_at_point(spec, {"skill": [0, 10, 30]})[0] == pytest.approx(
        stats.norm([10, 20]).logpdf([1, -2]).sum()
    )


def test_a_model_is_checked_without_data():
    priors = {"a[county]": STANDARD_NORMAL, "beta[K]": STANDARD_NORMAL}
    checked = check_model(make_compact_spec(priors, {"y": "poisson_log(a[county] + X * beta + w)"}))
    types = {variable.name: variable.type for variable in checked.variables}
    assert (types["y"], types["X"], types["w"], types["K"]) == ("array[] int", "matrix", "vector", "int")


def simulate_grouped_data(between_sd, group_size, seed=0):
    """Simulate 20 groups with a group-level predictor `u` and effects of standard deviation `between_sd`."""
    rng = np.random.default_rng(seed)
    group, u = np.repeat(np.arange(20), group_size), rng.normal(size=20)
    values = 3 * u[group] + between_sd * rng.normal(size=20)[group] + rng.normal(size=len(group))
    return {"g": group.tolist(), "u": u[group].tolist(), "y": values.tolist()}


@pytest.mark.parametrize(
    ("between_sd", "group_size", "is_centered"), [(0, 200, False), (0.3, 3, False), (2, 50, True)]
)
@pytest.mark.parametrize(("mean", "predictor"), [("mu", "a[g] + c * u"), ("mu + c * u", "a[g]")])
def test_group_effects_are_centered_only_if_the_data_constrain_them(
    between_sd, group_size, is_centered, mean, predictor
):
    priors = {"a[g]": f"normal({mean}, tau)", "mu": "flat", "c": "flat", "tau": "half_normal(1)"}
    text = get_stan_text(
        make_compact_spec(
            priors, {"y": f"normal({predictor}, 1)"}, data=simulate_grouped_data(between_sd, group_size)
        )
    )
    assert ("multiplier=tau" not in text) == is_centered
    assert "  a ~ normal(mu" in text


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("normal(a[g], ", 14, "expected an expression but found the end"),
        ("normal(a[g] + yeer, 1)", 15, "did you mean 'year'"),
        ("nromal(0, 1)", 1, "did you mean 'normal'"),
        ("halfnormal(1)", 1, "did you mean 'half_normal'"),
        ("half_normal(0, 1)", 1, "half_normal(scale)"),
        ("normal(1)", 1, "takes 2 arguments, not 1"),
        ("normal(a, 1)", 1, "as in 'a[g]'"),
        ("normal(a[1], 1)", 10, "'1' is not a level of 'g'"),
        ("normal(x + [1, 2], 1)", 10, "4 values against 2 values"),
        ("normal(lgo(x), 1)", 8, "unknown function 'lgo'"),
        ("normal(0, 1) }", 14, "expected the end of the entry"),
        ("normal(0, 1); target += 1", None, "no ';'"),
        ("normal(normal_rng(0, 1), 1)", None, "only a derived value"),
        ("normal(x[5], 1)", None, "index 5 is out of range for 'x'"),
        ("3", None, "expected a distribution"),
    ],
)
def test_an_error_is_located_in_its_entry(text, column, expected):
    problem = get_validation_problem(make_compact_spec({"a[g]": STANDARD_NORMAL}, {"y": text}, data=DATA))
    assert (problem.pointer, problem.source_line, problem.column) == ("/model/likelihood/y", text, column)
    assert expected in problem.detail


@pytest.mark.parametrize(
    ("priors", "pointer", "expected"),
    [
        ({"a": "normal(b, 1)", "b": "normal(a, 1)"}, "/model/priors/a", "depends on itself"),
        ({"a": STANDARD_NORMAL, "a[2]": STANDARD_NORMAL}, "/model/priors/a[2]", "already defined"),
        ({"a/b": STANDARD_NORMAL}, "/model/priors/a~1b", "cannot be a name"),
        ({"real": STANDARD_NORMAL}, "/model/priors/real", "reserved"),
        ({"x": STANDARD_NORMAL}, "/model/priors/x", "also in the data"),
        ({"a[g]": "normal(x, 1)"}, "/data/x/2", "one value of it for each level of 'g'"),
        ({"p": "dirichlet(1)"}, "/model/priors/p", "give it in the key"),
        ({"a[x + 1]": STANDARD_NORMAL}, "/model/priors/a[x + 1]", "a column, or a length"),
    ],
)
def test_an_invalid_prior_is_rejected(priors, pointer, expected):
    problem = get_validation_problem(make_compact_spec(priors, data=DATA))
    assert problem.pointer == pointer
    assert expected in problem.detail


def test_exponential_growth_from_inlining_is_rejected():
    derived = {"d0": "a + a"} | {f"d{index + 1}": f"d{index} * d{index}" for index in range(60)}
    assert (
        "too long"
        in get_validation_problem(
            make_compact_spec({"a": STANDARD_NORMAL}, {"y": "normal(d60, 1)"}, derived, DATA)
        ).detail
    )
