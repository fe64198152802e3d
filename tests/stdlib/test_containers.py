"""Container constructors, slicing, reductions, sorting and sparse matrices."""

import numpy as np
import pytest
from scipy import sparse, special

from sledge.errors import RunError
from tests.compiler.support import compile_model, generate_variables
from tests.stdlib.container_expressions import (
    A,
    B,
    C,
    V,
    assert_value_and_gradient,
    make_parametrize_arguments,
    p,
    s,
    u,
    v,
    x,
)

SPARSE = "[[0, 2, 0], [0, 0, 0], [3, 0, 4]]"
CSR = "3, 3, u[1:3], {2, 1, 3}, {1, 2, 2, 4}"
DENSE = sparse.csr_array((u[:3], [1, 0, 2], [0, 1, 1, 3])).toarray()
EMPTY = "zeros_vector(0)"

EXPECTED_VALUES = {
    "[size(B), size(V), num_elements(V), rows(u'), cols(u'), dims(V)[2], size(s)]": [15, 3, 15, 1, 5, 5, 1],
    "rep_matrix(u, 2) + rep_matrix(v[1:2]', 5) + rep_matrix(s, 5, 2)": u[:, None] + v[:2] + s,
    "rep_array(u, 2, 3)[2, 3] + rep_vector(s, 5)": u + s,
    "append_row(append_row(s, head(u, 2)), append_row(tail(v, 2), segment(u, 2, 0)))": [s, *u[:2], *v[3:]],
    "append_col(append_row(B, u[1:3]'), append_row(v, 1))": np.c_[np.r_[B, [u[:3]]], [*v, 1]],
    "block(A, 2, 3, 3, 2)": A[1:4, 2:4],
    "sub_col(A, 2, 3, 3) + sub_row(A, 2, 3, 3)' + row(B, 2)' + col(B, 3)[3:]": (
        A[1:4, 2] + A[1, 2:] + B[1] + B[2:, 2]
    ),
    "append_array({1, 2}, x)": [1, 2, *x],
    "append_array(V, {u})[4] + reverse(V)[1] + reverse(v)": u + V[2] + v[::-1],
    "to_matrix(B, 3, 5) + to_matrix(to_array_1d(C), 3, 5, 0)": B.reshape(3, 5, order="F") + C.T.reshape(3, 5),
    "to_array_1d(to_array_2d(B))": B.ravel(),
    "to_matrix({{1, 2, 3}, {4, 5, 6}}) + to_matrix(to_array_1d({{1, 2}, {3, 4}, {5, 6}}), 2, 3)": [
        [2, 5, 8],
        [6, 9, 12],
    ],
    "to_matrix({u', v'})": [u, v],
    "one_hot_vector(3, 2) + ones_row_vector(3)' + to_vector(zeros_int_array(3)) + uniform_simplex(3)": (
        np.array([4, 7, 4]) / 3
    ),
    "append_array(linspaced_array(4, -1, 2), linspaced_array(1, 3, 7))": [-1, 0, 1, 2, 7],
    "append_array(linspaced_int_array(4, 1, 9), linspaced_int_array(5, 2, 3))": [1, 3, 5, 7, 2, 2, 2, 3, 3],
    "append_array(dims(V), append_array(dims(u'), dims(s)))": [3, 5, 1, 1, 5],
    "identity_matrix(2)": np.eye(2),
    "[sum(B), prod(u), min(B), max(x), mean(B), variance(u), sd(B), log_sum_exp(B)]": [
        *(B.sum(), u.prod(), B.min(), x.max(), B.mean(), u.var(ddof=1), B.std(ddof=1), special.logsumexp(B))
    ],
    "[sum({1, 2}), prod({2, 3}), min({4, 2}), max({4, 2}), mean({1, 2}), variance([3.0])]": [
        3,
        6,
        2,
        4,
        1.5,
        0,
    ],
    f"[sum({EMPTY}), prod({EMPTY}), exp(max({EMPTY})), exp(log_sum_exp({EMPTY}))]": [
        0,
        1,
        0,
        0,
    ],
    "softmax(u + 1000) + log_softmax(v) + cumulative_sum(u)": (
        special.softmax(u) + special.log_softmax(v) + u.cumsum()
    ),
    "log_mix(p, u) + log_mix(p', V)": special.logsumexp([u, *V], b=p, axis=1).sum(),
    "log_mix([0, 1], [s, -2000 * s])": -2000 * s,
    "sort_asc(to_vector(A)) + 2 * sort_desc(to_vector(A))": np.sort(A, None) + 2 * np.sort(A, None)[::-1],
    "append_array(sort_indices_asc({3, 1, 3, 0, 1}), sort_indices_desc([3, 1, 3]))": [4, 2, 5, 1, 3, 1, 3, 2],
    f"[size(sort_asc({EMPTY})), sort_desc({{7}})[1], rank({{3, 1, 3, 0}}, 3)]": [0, 7, 2],
    "append_array(quantile(u, {0, 0.3, 1}), {quantile(x, 0.5)})": [
        *np.quantile(u, [0, 0.3, 1]),
        np.median(x),
    ],
    f"append_row(csr_extract_w({SPARSE}), to_vector(csr_extract_v({SPARSE})))": [2, 3, 4, 2, 1, 3],
    f"csr_extract_u({SPARSE})": [1, 2, 2, 4],
    f"csr_to_dense_matrix({CSR})": DENSE,
    f"csr_matrix_times_vector({CSR}, v[1:3])": DENSE @ v[:3],
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_VALUES))
def test_value_and_gradient_match_reference(expression, expected):
    assert_value_and_gradient(expression, expected)


def test_csr_extract_result_can_size_a_declaration():
    model = compile_model(
        """data { matrix[2, 2] Z; }
        transformed data { vector[rows(csr_extract_w(Z))] w = csr_extract_w(Z); }
        generated quantities { vector[size(w)] out = w; }""",
        {"Z": [[0, 5], [6, 7]]},
    )
    assert generate_variables(model, [[]])["out"].tolist() == [[5, 6, 7]]


EXPECTED_ERRORS = {
    "head([1, 2], 3)": "index 3 is out of range",
    "to_matrix([1, 2, 3], 2, 2)": "sizes 3 and 4",
    "append_row([[1, 2]], [1, 2, 3])": "sizes 2 and 3",
    "one_hot_vector(2, 3)": "index is 3",
    "linspaced_vector(2, 3, 1)": "in ascending order",
    "zeros_vector(-1)": "negative size",
    "sort_asc([1, not_a_number()])": "sort_asc",
    "[quantile([1, 2], 1.5)]": "probability is 1.5",
    f"[mean({EMPTY})]": "at least one element",
    "csr_matrix_times_vector(1, 2, [1]', {3}, {1, 2}, [1, 2]')": "index 3 is out of range",
    "csr_matrix_times_vector(1, 2, [1]', {1}, {1, 9}, [1, 2]')": "u must be non-decreasing from 1 to 2",
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_ERRORS))
def test_invalid_argument_raises_run_error(expression, expected):
    with pytest.raises(RunError, match=expected):
        compile_model(f"transformed data {{ real a = sum({expression}); }}")
