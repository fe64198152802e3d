"""Validation of data and initial values against their declarations."""

import math

import numpy as np
import pytest

from sledge.frontend.data.output_variables import DeclaredOutput, get_output_variables
from sledge.frontend.data.validation import create_evaluator, read_data, read_init
from sledge.frontend.stan.type_checker import check_program
from sledge.frontend.stan.types import INT, REAL, VECTOR
from sledge.spec.language_limits import MAX_EVALUATED_ELEMENTS
from tests.frontend.support import LIBRARY, capture_problem


def read_declared_data(declarations, data):
    return read_data(check_program(f"data {{ {declarations} }}", LIBRARY), data)


@pytest.mark.parametrize(
    ("declaration", "value", "expected"),
    [
        ("int y;", 8.0, np.array(8)),
        ("real y;", 3, np.array(3.0)),
        ("array[2] real y;", [3000000000, 0.1], np.array([3e9, 0.1])),
        ("array[2] int<lower=0, upper=1> y;", [True, False], np.array([1, 0])),
        ("array[2] int y;", [-(2**31), 2**31 - 1], np.array([-(2**31), 2**31 - 1])),
        ("matrix[2, 3] y;", [[1, 2, 3], [4, 5, 6]], np.arange(1.0, 7).reshape(2, 3)),
        ("matrix[2, 2] y;", np.array([[1, 3], [2, 4]]).T, np.array([[1.0, 2], [3, 4]])),
        ("array[2] vector[1] y;", (np.ones(1), [np.float32(2)]), np.array([[1.0], [2.0]])),
        ("matrix[0, 2] y;", [], np.empty((0, 2))),
        ("matrix[2, 0] y;", [], np.empty((2, 0))),
        ("array[2] matrix[0, 3] y;", [[], []], np.empty((2, 0, 3))),
        ("array[0] int<lower=1> y;", [], np.empty(0, dtype=np.int64)),
        (
            "vector[6] y;",
            [math.nan, "NaN", "Infinity", "Inf", "-inf", "+inf"],
            np.array([math.nan, math.nan, math.inf, math.inf, -math.inf, math.inf]),
        ),
    ],
)
def test_valid_values_convert_to_contiguous_arrays(declaration, value, expected):
    (array,) = read_declared_data(declaration, {"y": value, "unused": "anything"}).values()
    assert isinstance(array, np.ndarray)
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, expected, strict=True)


@pytest.mark.parametrize(
    ("declaration", "value", "pointer_suffix", "expected_message"),
    [
        ("array[2] int y;", [1.7, 2], "/0", "y[1] is 1.7, but must be an int"),
        ("array[2] int y;", np.array([1, np.nan]), "/1", "y[2] is NaN"),
        ("int y;", 3000000000, "", "to 2147483647"),
        ("array[2] int y;", [1, 2**70], "/1", "must be an int"),
        ("vector[2] y;", [math.inf, 10**400], "/1", "too large"),
        ("vector[2] y;", [1, None], "/1", "y[2] is null"),
        ("vector[2] y;", ["Inf", "1.5"], "/1", "the text '1.5'"),
        ("vector[2] y;", np.array(["1", "2"]), "/0", "the text '1'"),
        ("vector[2] y;", np.ma.array([1, 2], mask=[0, 1]), "/1", "null"),
        ("vector[2] y;", [1, [2]], "/1", "is a list"),
        ("real y;", {"a": 1}, "", "is an object"),
        ("vector[3] y;", [[1], [2], [3]], "", "declared with length 3, but was given with shape 3 x 1"),
        ("matrix[2, 2] y;", [], "", "declared with shape 2 x 2, but was given with length 0"),
        ("vector[1] y;", 1, "", "a single value"),
        ("real y;", [], "", "a single value"),
        ("vector[2] y;", "ab", "", "a single value"),
        ("matrix[3, 2] y;", [[1, 2], [3], [4, 5, 6]], "/1", "y[2] has length 1"),
        ("matrix[2, 2] y;", [[1, 2], "ab"], "/1", "must be a list of length 2"),
        ("matrix[2, 0] y;", [[], [1]], "/1", "must be a list of length 0"),
        ("array[2] int<lower=0> y;", [3, -2], "/1", "y[2] is -2, but must be at least 0"),
        ("array[3] int<lower=1, upper=3> y;", [0, 1, 2], "/0", "indices start at 1"),
        ("matrix<upper=1>[2, 2] y;", [[0, 0], [1.5, 0]], "/1/0", "y[2, 1] is 1.5, but must be at most 1"),
        ("real<lower=0> y;", "NaN", "", "y is NaN"),
        ("array[2] vector<lower=[0, 5]'>[2] y;", [[1, 5], [1, 4]], "/1/1", "at least 5"),
        ("vector<lower=[0, 5]'>[3] y;", [9, 9, 9], "", "its lower bound has length 2"),
        ("array[2] simplex[2] y;", [[0.5, 0.5], [0.5, 0.6]], "/1", "y[2] is not a valid simplex"),
        ("array[2] cov_matrix[1] y;", [[[1]], [[0]]], "/1", "positive definite"),
    ],
)
def test_invalid_values_are_rejected_with_an_element_pointer(
    declaration, value, pointer_suffix, expected_message
):
    problem = capture_problem(read_declared_data, declaration, {"y": value})
    assert problem.pointer == "/data/y" + pointer_suffix
    assert expected_message in problem.detail


@pytest.mark.parametrize(
    ("type", "valid_value", "invalid_value"),
    [
        ("simplex[3]", [0.1, 0.2, 0.7], [-0.1, 0.4, 0.7]),
        ("unit_vector[2]", [0.6, -0.8], [0.5, 0.5]),
        ("sum_to_zero_vector[2]", [1, -1], [1, 1]),
        ("ordered[2]", [-1, 1], [1, 1]),
        ("positive_ordered[2]", [0, 1], [-1, 1]),
        ("cov_matrix[2]", [[2, 1], [1, 2]], [[1, 2], [2, 1]]),
        ("cov_matrix[2]", [[2, 1], [1, 2]], [[2, 0], [1, 2]]),
        ("corr_matrix[2]", [[1, 0.5], [0.5, 1]], [[2, 1], [1, 2]]),
        ("cholesky_factor_cov[2, 1]", [[2], [-1]], [[0], [1]]),
        ("cholesky_factor_cov[2]", [[1, 0], [5, 1]], [[1, 5], [0, 1]]),
        ("cholesky_factor_corr[2]", [[1, 0], [0.6, 0.8]], [[1, 0], [1, 1]]),
        ("sum_to_zero_matrix[2, 2]", [[1, -1], [-1, 1]], [[1, -1], [1, -1]]),
        ("row_stochastic_matrix[2, 2]", [[1, 0], [1, 0]], [[1, 1], [0, 0]]),
        ("column_stochastic_matrix[2, 2]", [[1, 1], [0, 0]], [[1, 0], [1, 0]]),
    ],
)
def test_constrained_types_are_validated(type, valid_value, invalid_value):
    assert read_declared_data(f"{type} y;", {"y": valid_value})["y"].tolist() == valid_value
    assert "is not a valid" in capture_problem(read_declared_data, f"{type} y;", {"y": invalid_value}).detail


def test_missing_variable_suggests_a_key_unless_declared_empty():
    problem = capture_problem(read_declared_data, "int N; real weight;", {"N": 1, "weights": 2})
    assert problem.pointer == "/data/weight"
    assert problem.detail == "weight is missing from the data; did you mean 'weights'?"
    assert read_declared_data("int N; matrix[N, 2] x;", {"N": 0})["x"].shape == (0, 2)


@pytest.mark.parametrize(
    ("size", "length"),
    [
        ("N * (N - 1) / 2", 3),
        ("-(-7 / 2)", 3),
        ("-7 % N + 2", 1),
        ("sum(k)", 7),
        ("max(k[:2]) + min(N, 1)", 5),
        ("sum(k[{3, 3}])", 4),
        ("k[k[3]]", 4),
        ("rows(m) + 10 * cols(m') + size(k)", 14),
        ("num_elements(m[:, 2:])", 1),
        ("N > 5 ? k[9] : 2", 2),
        ("(N > 5 && k[9]) + (N || k[9])", 1),
    ],
)
def test_sizes_are_evaluated(size, length):
    declarations = f"int N; array[N] int k; matrix[1, 2] m; vector[{size}] y;"
    problem = capture_problem(
        read_declared_data, declarations, {"N": 3, "k": [1, 4, 2], "m": [[0, 0]], "y": [0] * 99}
    )
    assert f"declared with length {length}," in problem.detail


@pytest.mark.parametrize(
    ("type", "n", "pointer", "expected_message"),
    [
        ("vector[N]", -1, "/data/N", "cannot be negative"),
        ("matrix[N, N]", 100_000, "/data/N", "the limit is"),
        ("array[N] matrix[0, N]", 2**31 - 1, "/data/N", "the limit is"),
        ("vector[N * N]", 100_000, "/model/stan", "does not fit in an int"),
        ("vector[1 / N]", 0, "/model/stan", "divided by zero"),
        ("cholesky_factor_cov[0, N]", 1, "/model/stan", "as many rows as columns"),
    ],
)
def test_invalid_sizes_are_rejected(type, n, pointer, expected_message):
    problem = capture_problem(read_declared_data, f"int N; {type} y;", {"N": n, "y": []})
    assert (problem.pointer, problem.line) == (pointer, 1)
    assert expected_message in problem.detail


def test_size_from_a_user_defined_function_is_inferred_from_the_value():
    source = "functions { int f() { while (1) { } } } data { matrix[f(), 1] y; }"
    assert read_data(check_program(source, LIBRARY), {"y": [[1], [2]]})["y"].shape == (2, 1)


@pytest.fixture(scope="module")
def program():
    return check_program(
        """data { int K; }
        transformed data { int fixed = K - 1; int counted = 0; for (k in 1:K) counted += 1; }
        parameters { real<lower=0> sigma; real<upper=sigma> mu; simplex[fixed] p; int<lower=1, upper=K> k; }
        transformed parameters { real twice = 2 * mu; { real local; } }
        generated quantities { vector[counted] draws; }""",
        LIBRARY,
    )


def test_output_variables_have_their_declared_shapes(program):
    assert get_output_variables(create_evaluator(program, {"K": 4})) == [
        DeclaredOutput("sigma", "parameters", REAL, ()),
        DeclaredOutput("mu", "parameters", REAL, ()),
        DeclaredOutput("p", "parameters", VECTOR, (3,)),
        DeclaredOutput("k", "parameters", INT, ()),
        DeclaredOutput("twice", "transformed_parameters", REAL, ()),
        DeclaredOutput("draws", "generated_quantities", VECTOR, None),
    ]


def test_data_dependent_shapes_are_unknown_without_data(program):
    assert [variable.shape for variable in get_output_variables(create_evaluator(program, None))] == [
        (),
        (),
        None,
        (),
        (),
        None,
    ]


def read_chain_init(program, init):
    return read_init(create_evaluator(program, {"K": 4}), init, "/init/2")


def test_init_may_omit_parameters(program):
    assert read_chain_init(program, {"mu": 50, "k": 4}) == {"mu": 50.0, "k": 4}


def test_complete_draw_is_accepted_as_init(program):
    draw = {"sigma": 1, "mu": 0, "p": [0.1, 0.2, 0.7 + 1e-15], "k": 1, "twice": 0, "draws": [0] * 4}
    assert list(read_chain_init(program, draw)) == ["sigma", "mu", "p", "k"]


@pytest.mark.parametrize(
    ("init", "pointer_suffix", "expected_message"),
    [
        ({"sigma": -5}, "sigma", "must be above 0"),
        ({"sigma": 0}, "sigma", "must be above 0"),
        ({"sigma": 1, "mu": 2}, "mu", "must be below 1"),
        ({"mu": "-Inf"}, "mu", "must be finite"),
        ({"sigam": 1}, "sigam", "did you mean 'sigma'?"),
        ({"a/b": 1}, "a~1b", "is not a parameter"),
        ({"twice": 1}, "twice", "computed from the parameters"),
        ({"p": [0.5, 0.5]}, "p", "length 3"),
        ({"p": [1, 1, 1]}, "p", "sum to 1"),
        ({"k": 1.5}, "k", "must be an int"),
        ({"k": 5}, "k", "at most 4"),
    ],
)
def test_invalid_init_is_rejected_with_a_pointer(program, init, pointer_suffix, expected_message):
    problem = capture_problem(read_chain_init, program, init)
    assert problem.pointer == f"/init/2/{pointer_suffix}"
    assert expected_message in problem.detail


def test_a_scope_discards_its_variables_and_has_a_separate_budget(program):
    evaluator = create_evaluator(program, {"K": 4})
    for _ in range(2):
        with evaluator.open_scope(with_transformed_data=True):
            assert list(evaluator.variables) == ["K", "fixed", "counted"]
            evaluator.declare(program.parameters[0])
            assert evaluator.budget.try_consume(MAX_EVALUATED_ELEMENTS)
        assert list(evaluator.variables) == ["K"]
