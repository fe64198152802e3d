"""Edge cases of input data, in both Stan programs and compact models."""

import math

import numpy as np
import pytest

from sledge.tasks.preparation import parse_spec, prepare_job
from tests.frontend.compact.support import get_validation_problem, make_compact_spec
from tests.serving import make_stan_job

STANDARD_NORMAL = "normal(0, 1)"


def make_stan_spec(declarations, statements, data, parameters="real m;"):
    text = f"data {{ {declarations} }} parameters {{ {parameters} }} model {{ {statements} }}"
    return parse_spec(make_stan_job(text, data=data))


def test_integral_reals_large_numbers_and_booleans_are_read_exactly():
    data = {"N": 8.0, "big": [3000000000, 1], "hit": [True, False]}
    compact = make_compact_spec(
        {"m[N]": STANDARD_NORMAL}, {"big": "normal(m[1], 1)", "hit": "bernoulli(0.5)"}, data=data
    )
    for spec in (make_stan_spec("int N; array[2] real big; array[2] int hit;", "", data), compact):
        values = prepare_job(spec).data
        assert (values["N"], values["big"].tolist(), values["hit"].tolist()) == (8, [3e9, 1], [1, 0])


@pytest.mark.parametrize(
    ("counts", "index", "expected"), [([1.7, 2], 0, "y[1] is 1.7"), ([3, -2], 1, "y[2] is -2")]
)
def test_an_invalid_count_is_rejected_with_its_element_pointer(counts, index, expected):
    compact = make_compact_spec({"m": STANDARD_NORMAL}, {"y": "poisson(exp(m))"}, data={"y": counts})
    for spec in (make_stan_spec("array[2] int y;", "y ~ poisson(exp(m));", {"y": counts}), compact):
        problem = get_validation_problem(spec)
        assert problem.pointer == f"/data/y/{index}"
        assert expected in problem.detail


@pytest.mark.parametrize(
    ("declaration", "value", "shapes"),
    [
        ("vector[3] y;", [[1], [2], [3]], ["length 3", "3 x 1"]),
        ("matrix[2, 2] y;", [], ["2 x 2", "length 0"]),
    ],
)
def test_a_shape_mismatch_reports_both_shapes(declaration, value, shapes):
    detail = get_validation_problem(make_stan_spec(declaration, "", {"y": value})).detail
    assert all(shape in detail for shape in shapes)


def test_with_no_rows_the_posterior_is_the_prior(service):
    text = """data { int N; matrix[N, 2] X; array[N] int y; } parameters { vector[2] b; }
              model { b ~ normal(3, 2); y ~ bernoulli_logit(X * b); }"""
    compact = {"priors": {"b[2]": "normal(3, 2)"}, "likelihood": {"y": "bernoulli_logit(X * b)"}}
    for model in ({"stan": text}, compact):
        job = service.run_job({"model": model, "data": {"N": 0, "X": [], "y": []}, "seed": 1})
        for row in service.read_json(job, "summary"):
            assert abs(row["mean"] - 3) < 4.5 * row["mcse_mean"]
            assert abs(row["sd"] - 2) < 4.5 * 2 / math.sqrt(2 * min(row["ess_tail"], row["ess_bulk"]))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [([0, 1, 2], "g[1] = 0 is out"), ([1, 5, 2], "g[2] = 5 is out"), ([1, 2, -1], "= -1 is out")],
)
def test_an_out_of_range_index_is_rejected_with_its_value(ids, expected):
    data = {"g": ids, "y": [0, 0, 0]}
    compact_problem = get_validation_problem(
        make_compact_spec({"a[3]": STANDARD_NORMAL}, {"y": "normal(a[g], 1)"}, data=data)
    )
    stan_problem = get_validation_problem(
        make_stan_spec("array[3] int g; vector[3] y;", "y ~ normal(a[g], 1);", data, "vector[3] a;")
    )
    assert stan_problem.line == 1
    for problem in (compact_problem, stan_problem):
        assert expected in problem.detail
        assert ("indices start at 1" in problem.detail) == (min(ids) < 1)


@pytest.mark.parametrize("value", [math.nan, "NaN", math.inf, "Inf", "-inf", "+inf"])
def test_a_non_finite_value_is_valid_data_but_an_invalid_observation(value):
    data = {"y": [1, value]}
    for spec in (
        make_stan_spec("vector[2] y;", "", data),
        make_compact_spec({"m": STANDARD_NORMAL}, None, {"d": "y * m"}, data),
    ):
        np.testing.assert_equal(prepare_job(spec).data["y"], [1, float(value)])
    compact = make_compact_spec({"m": STANDARD_NORMAL}, {"y": "normal(m, 1)"}, data=data)
    for spec in (make_stan_spec("vector[2] y;", "y ~ normal(m, 1);", data), compact):
        assert get_validation_problem(spec).pointer == "/data/y/1"


def test_null_is_rejected_with_its_element_pointer():
    data = {"y": [1, None]}
    for spec in (
        make_stan_spec("vector[2] y;", "", data),
        make_compact_spec({"m": STANDARD_NORMAL}, {"y": "normal(m, 1)"}, data=data),
    ):
        assert get_validation_problem(spec).pointer == "/data/y/1"


@pytest.mark.parametrize("label_type", [str, int])
def test_numeric_levels_are_sorted_naturally_and_keep_their_labels(service, label_type):
    months = [7, 12, 1, 10, 2, 11, 3, 9, 4, 8, 5, 6]
    model = {"priors": {"a[month]": "flat"}, "likelihood": {"y": "normal(a[month], 0.01)"}}
    job = service.run_job(
        {"model": model, "data": {"month": list(map(label_type, months)), "y": months}, "seed": 1}
    )
    means = [(row["variable"], round(row["mean"])) for row in service.read_json(job, "summary")]
    assert means == [(f"a[{month}]", month) for month in range(1, 13)]
