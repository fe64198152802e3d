"""Likelihood objects: `where`, `weights` and censoring, compared with SciPy."""

import numpy as np
import pytest
from scipy import stats

from sledge.errors import InvalidJobError, RunError
from sledge.spec.encoding import decode_document, encode_spec
from sledge.tasks.preparation import parse_spec
from tests.frontend.compact.support import evaluate_with_gradient, get_validation_problem, make_compact_spec

DATA = {
    "t": [0.3, 1.1, 2.6, 0.8],
    "k": [1, 3, 2, 2],
    "w": [2, 0.5, 0, 3],
    "died": [1, 0, 1, 0],
    "age": [20, 17, 30, 40],
    "partial": [0.5, "NaN", 1.5, -1],
    "status": ["exact", "above", "below", "above"],
    "X": [[1, 2], [3, 5], [4, -1], [0, 1]],
    "single": 2,
}
t, k, w, died, age, X = (np.array(DATA[name]) for name in ("t", "k", "w", "died", "age", "X"))
CENSORING = {"right_censored": "status == 'above'", "left_censored": "status == 'below'"}
M = 0.7


def make_spec(key, distribution, **options):
    return make_compact_spec({"m": "flat"}, {key: {"distribution": distribution, **options}}, data=DATA)


def select_by_status(exact, above, below):
    return np.array([exact[0], above[1], below[2], above[3]])


def compute_weibull_terms(m):
    weibull = stats.weibull_min(m, scale=2)
    return (age >= 18) * w * np.where(died, weibull.logpdf(t), weibull.logsf(t))


def compute_poisson_terms(m):
    return select_by_status(
        stats.poisson(m).logpmf(k), stats.poisson(m).logsf(k), stats.poisson(m).logcdf(k - 1)
    )


def compute_truncated_terms(m):
    normal = stats.truncnorm(0.1 - m, 3 - m, m)
    return select_by_status(normal.logpdf(t), normal.logsf(t), normal.logcdf(t))


@pytest.mark.parametrize(
    ("spec", "compute_terms"),
    [
        (make_spec("t", "normal(m, 1)"), lambda m: stats.norm(m).logpdf(t)),
        (
            make_spec("t", "weibull(m, 2)", right_censored="died == 0", weights="w", where="age >= 18"),
            compute_weibull_terms,
        ),
        (make_spec("k", "poisson(m)", **CENSORING), compute_poisson_terms),
        (make_spec("t", "normal(m, 1) T[0.1, 3]", **CENSORING), compute_truncated_terms),
        (make_spec("t", "half_normal(m)", weights="k"), lambda m: k * stats.halfnorm(0, m).logpdf(t)),
        (
            make_spec("k", "poisson(m) T[1, ]", weights="2"),
            lambda m: 2 * (stats.poisson(m).logpmf(k) - stats.poisson(m).logsf(0)),
        ),
        (
            make_spec("partial", "lognormal(m * (t - mean(t)), 1)", where="partial > 0", weights="partial"),
            lambda m: [0.5, 1.5] * stats.lognorm(1, 0, np.exp(m * (t - t.mean())[::2])).logpdf([0.5, 1.5]),
        ),
        (make_spec("t", "uniform(0, 2 * m)", weights="w"), lambda m: -w * np.log(2 * m)),
        (make_spec("single", "exponential(m)", right_censored="1"), lambda m: -2 * m),
        (make_spec("t", "exponential(m)", right_censored="1 - died"), lambda m: died * np.log(m) - m * t),
        (
            make_spec("k", "categorical([m, 0.1, 0.9 - m])", weights="w"),
            lambda m: w * np.log([m, 0.1, 0.9 - m])[k - 1],
        ),
        (
            make_spec("X", "multi_normal(m, [[2, 0], [0, 3]])", where="died"),
            lambda m: died * stats.multivariate_normal([m, m], [2, 3]).logpdf(X),
        ),
    ],
)
def test_the_log_density_and_its_gradient_match_scipy(spec, compute_terms):
    value, [gradient] = evaluate_with_gradient(spec, [M])
    assert value == pytest.approx(np.sum(compute_terms(M)))
    assert gradient == pytest.approx(
        (np.sum(compute_terms(M + 1e-6)) - np.sum(compute_terms(M - 1e-6))) / 2e-6
    )


@pytest.mark.parametrize(
    ("spec", "pointer", "expected"),
    [
        (make_spec("t", "normal(m, 1)", where="t > m"), "/model/likelihood/t/where", "only on data"),
        (make_spec("t", "normal(m, 1)", weights="ww"), "/model/likelihood/t/weights", "did you mean 'w'"),
        (make_spec("t", "normal(m, 1)", weights="X"), "/model/likelihood/t/weights", "a number or a column"),
        (make_spec("t", "normal(mm, 1)", weights="w"), "/model/likelihood/t/distribution", "'mm' is not in"),
        (make_spec("t", "normal(m, 1)", weights="[1, 2]"), "/model/likelihood/t/distribution", "against 2"),
        (make_spec("t", "normal(m, 1)", weights="partial"), "/data/partial/1", "finite and non-negative"),
        (
            make_spec("t", "normal(m, 1)", right_censored="k"),
            "/data/k/1",
            "is 3, but `right_censored` must be 0",
        ),
        (
            make_spec("single", "normal(m, 1)", weights="w"),
            "/model/likelihood/single/weights",
            "single number",
        ),
        (
            make_spec("k", "poisson_log(m)", left_censored="died"),
            "/model/likelihood/k/distribution",
            "no cdf",
        ),
    ],
)
def test_an_invalid_option_is_rejected_at_its_pointer(spec, pointer, expected):
    problem = get_validation_problem(spec)
    assert problem.pointer == pointer
    assert expected in problem.detail


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weights": "w - 1"}, "in row 2, `weights` is -0.5"),
        ({"right_censored": "k - 1"}, "in row 2, `right_censored` is 2"),
        ({"right_censored": "died", "left_censored": "age > 25"}, "in row 3, .* are both true"),
    ],
)
def test_an_invalid_computed_option_names_its_row(options, expected):
    with pytest.raises(RunError, match=expected):
        evaluate_with_gradient(make_spec("t", "normal(m, 1)", **options), [M])


@pytest.mark.parametrize(
    ("entry", "field", "expected"),
    [
        ({"distribution": "normal(m, 1)", "weight": "w"}, "/weight", "Did you mean 'weights'"),
        ({"weights": "w"}, "/distribution", "is required"),
        ({"distribution": "normal(m, 1)", "where": True}, "/where", "string"),
        (3, "", "a distribution as a string, or an object"),
    ],
)
def test_a_malformed_entry_gives_one_error(entry, field, expected):
    with pytest.raises(InvalidJobError) as caught:
        make_compact_spec({"m": "flat"}, {"t": entry})
    [problem] = caught.value.problems
    assert problem.pointer == f"/model/likelihood/t{field}"
    assert expected in problem.detail


def test_the_spec_round_trips_and_omits_absent_fields():
    model = {
        "priors": {"m": "flat"},
        "likelihood": {"t": {"distribution": "flat", "where": "died"}, "k": "flat"},
    }
    levels = {"status": ["below", "exact", "above"]}
    document = decode_document(encode_spec(parse_spec({"model": model, "levels": levels})))
    assert (document["model"], document["levels"]) == (model, levels)
    assert "levels" not in decode_document(encode_spec(parse_spec({"model": model})))
