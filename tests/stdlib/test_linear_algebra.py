"""Products, solves, decompositions and covariance functions."""

import numpy as np
import pytest
from numpy.linalg import inv, solve
from scipy import linalg
from scipy.spatial.distance import cdist

from sledge.errors import RunError
from tests.compiler.support import (
    assert_gradient_matches_finite_differences,
    assert_matches_stanli,
    compile_model,
    generate_variables,
)
from tests.stdlib.container_expressions import (
    A,
    B,
    C,
    L,
    S,
    V,
    assert_value_and_gradient,
    make_parametrize_arguments,
    s,
    u,
    v,
    w,
    x,
)


def compute_reference_qr(matrix, mode):
    """Return SciPy's Q and R, with the signs chosen so that the diagonal of R is non-negative."""
    q, r = linalg.qr(matrix, mode=mode)
    signs = np.ones(len(r))
    signs[: min(r.shape)] = np.sign(np.diag(r))
    return q * signs, signs[:, None] * r


def compute_matern_correlation(distance, order):
    r = np.sqrt(order) * distance
    return (1 + (order > 1) * r + (order > 3) * r**2 / 3) * np.exp(-r)


SCALAR_DISTANCES, VECTOR_DISTANCES = np.abs(x[:, None] - x), cdist(V, V)

EXPECTED_VALUES = {
    "(A * B)' + C' * (u * v')": (A @ B).T + C.T @ np.outer(u, v),
    "A * u + (v' * A)' + u' * v": A @ u + v @ A + u @ v,
    "tcrossprod(B) + crossprod(C') + multiply_lower_tri_self_transpose(B)": (
        B @ B.T + C @ C.T + np.tril(B) @ np.tril(B).T
    ),
    "columns_dot_product(B, C) + columns_dot_self(B)": (B * C + B * B).sum(0),
    "rows_dot_product(B, C) + rows_dot_self(B) + rows_dot_product(u, v)": (B * C + B * B).sum(1) + u * v,
    "diag_matrix(u) + quad_form_diag(A, v) + symmetrize_from_lower_tri(A)": (
        np.diag(u) + A * np.outer(v, v) + np.tril(A) + np.tril(A, -1).T
    ),
    "add_diag(diag_pre_multiply(u, B), s) + add_diag(diag_post_multiply(C, diagonal(B)), v[1:3])": (
        u[:, None] * B + C * np.diag(B) + np.eye(5, 3) * (s + v[:3])
    ),
    "quad_form(A, B) + quad_form_sym(S, C)": B.T @ A @ B + C.T @ S @ C,
    "[trace(A), quad_form(A, u), trace_quad_form(A, B), trace_gen_quad_form(C[1:3], A, B)]": [
        *(np.trace(A), u @ A @ u, np.trace(B.T @ A @ B), np.trace(C[:3] @ B.T @ A @ B))
    ],
    "[distance(u, v'), squared_distance(u, v), norm1(x), norm2(u), distance(u, u)]": [
        *(linalg.norm(u - v), (u - v) @ (u - v), np.abs(x).sum(), linalg.norm(u), 0)
    ],
    "cholesky_decompose(S)": L,
    "inverse_spd(S) + 2 * chol2inv(L)": 3 * inv(S),
    "mdivide_left_tri_low(A, B) + mdivide_right_tri_low(C', L)'": solve(np.tril(A), B) + solve(L.T, C),
    "mdivide_left_spd(S, u) + mdivide_right_spd(v', S)'": solve(S, u + v),
    "A \\ B + (C' / A)'": solve(A, B) + solve(A.T, C),
    "mdivide_left(A, u) + (v' / A)'": solve(A, u) + solve(A.T, v),
    "generalized_inverse(B) + generalized_inverse(C')'": linalg.pinv(B) + linalg.pinv(C),
    "inverse(A)": inv(A),
    "[determinant(A), determinant(A[{2, 1, 3, 4, 5}]), log_determinant(A), log_determinant_spd(S)]": [
        *(linalg.det(A), -linalg.det(A), np.log(abs(linalg.det(A))), np.log(linalg.det(S)))
    ],
    "[determinant([[s]]), inverse([[s]])[1, 1], cholesky_decompose([[s]])[1, 1], qr_R([[-s]])[1, 1]]": [
        *(s, 1 / s, np.sqrt(s), s)
    ],
    "eigenvalues_sym(S)": linalg.eigvalsh(S),
    "singular_values(B) + singular_values(C')": linalg.svdvals(B) + linalg.svdvals(C),
    "append_row(qr_thin_Q(B), qr_thin_R(B))": np.vstack(compute_reference_qr(B, "economic")),
    "append_col(qr_Q(B), qr_R(B))": np.hstack(compute_reference_qr(B, "full")),
    "append_col(qr_thin_Q(B'), qr_R(B'))": np.hstack(compute_reference_qr(B.T, "full")),
    "matrix_exp(A)": linalg.expm(A),
    "scale_matrix_exp_multiply(s / 100, B[:3], C[:3])": linalg.expm(s / 100 * B[:3]) @ C[:3],
    "matrix_power(A[:2, :2], 5) + matrix_power(A[:2, :2], 0)": np.linalg.matrix_power(A[:2, :2], 5)
    + np.eye(2),
    "gp_exp_quad_cov(x, s, w[1]) + cov_exp_quad(x, x, 1, 2)": (
        s**2 * np.exp(-0.5 * (SCALAR_DISTANCES / w[0]) ** 2) + np.exp(-(SCALAR_DISTANCES**2) / 8)
    ),
    "gp_matern32_cov(V, s, w[1]) + gp_exponential_cov(V, 1, s)": (
        s**2 * compute_matern_correlation(VECTOR_DISTANCES / w[0], 3)
        + compute_matern_correlation(VECTOR_DISTANCES / s, 1)
    ),
    "gp_matern52_cov(V, {u, v}, s, to_array_1d(w))": s**2
    * compute_matern_correlation(cdist(V / w, [u / w, v / w]), 5),
    "gp_periodic_cov(x, s, w[1], w[2]) + gp_dot_prod_cov(x, s)": (
        s**2 * np.exp(-2 * (np.sin(np.pi * SCALAR_DISTANCES / w[1]) / w[0]) ** 2) + s**2 + np.outer(x, x)
    ),
    "gp_dot_prod_cov(V, {u}, s)": s**2 + V @ u[:, None],
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_VALUES))
def test_value_and_gradient_match_reference(expression, expected):
    assert_value_and_gradient(expression, expected)


EXPECTED_BASES = {
    "eigenvectors_sym(S)": linalg.eigh(S)[1],
    "svd_U(B)": linalg.svd(B, full_matrices=False)[0],
    "svd_V(B)": linalg.svd(B)[2].T,
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_BASES))
def test_basis_matches_reference_up_to_column_signs(expression, expected):
    assert_value_and_gradient(expression, expected, ignore_column_signs=True)


def test_gaussian_process_larger_than_vector_width_matches_stanli():
    inputs = np.linspace(0, 9, 37)
    assert_matches_stanli(
        """data { array[37] real x; vector[37] y; }
        parameters { real<lower=0> rho; real<lower=0> alpha; vector[37] z; }
        model {
          matrix[37, 37] K = add_diag(gp_exp_quad_cov(x, alpha, rho), 0.1);
          y ~ multi_normal(cholesky_decompose(K) * z, K);
          target += sum(K \\ z);
        }""",
        {"x": inputs.tolist(), "y": np.sin(inputs).tolist()},
    )


def test_gradient_is_accurate_for_nearly_repeated_eigenvalues():
    inputs = np.linspace(0, 1, 30)
    model = compile_model(
        """data { array[30] real x; vector[30] y; } parameters { real<lower=0> alpha; real<lower=0> rho; }
        model {
          matrix[30, 30] K = add_diag(gp_exp_quad_cov(x, alpha, rho), 0.5);
          target += -sum(square(eigenvectors_sym(K)' * y) ./ eigenvalues_sym(K));
        }""",
        {"x": inputs.tolist(), "y": np.sin(40 * inputs).tolist()},
    )
    assert_gradient_matches_finite_differences(model, np.array([0.3, -0.2]))


def test_decompositions_accept_empty_and_singular_matrices():
    model = compile_model("""parameters { real a; } generated quantities {
        matrix[0, 0] E = rep_matrix(a, 0, 0);
        matrix[0, 0] F = inverse(E) + cholesky_decompose(E) + eigenvectors_sym(E) + matrix_exp(E) + qr_Q(E);
        matrix[2, 2] flat = rep_matrix(a, 2, 2);
        row_vector[4] numbers = [determinant(E), log_determinant(E), size(svd_U(E)), determinant(flat)];
        matrix[2, 2] basis = eigenvectors_sym(a * identity_matrix(2));
        matrix[2, 2] R = qr_R(rep_matrix(a - 1, 2, 2));
    }""")
    actual = generate_variables(model, [[1.0]])
    assert actual["numbers"].tolist() == [[1, 0, 0, 0]]
    np.testing.assert_allclose(actual["basis"][0] @ actual["basis"][0].T, np.eye(2))
    assert not actual["R"].any()


def test_decompositions_with_runtime_sizes_match_stanli():
    assert_matches_stanli("""parameters { matrix[4, 4] A; } model {
        for (k in 1:4) {
          matrix[k, k] S = add_diag(tcrossprod(A[1:k]), 1);
          target += sum(cholesky_decompose(S)) + sum(inverse(S)) + eigenvalues_sym(S)[k];
        }
    }""")


def test_decompositions_in_a_loop_and_of_data_match_stanli():
    assert_matches_stanli(
        """data { matrix[5, 5] S; array[40] real y; } parameters { vector[5] b; real a; } model {
          for (n in 1:40) {
            matrix[2, 2] F = [[3 + a, y[n]], [b[1], 4]];
            target += sum(F \\ b[1:2]) + log_determinant(F);
          }
          b ~ multi_normal(S \\ b + eigenvalues_sym(S), inverse(S));
        }""",
        {"S": S.tolist(), "y": np.linspace(-1, 1, 40).tolist()},
    )


def test_indefinite_matrix_is_rejected():
    model = compile_model("parameters { real r; } model { target += log_determinant_spd([[1, r], [r, 1]]); }")
    assert model.evaluate_log_density(np.array([0.6]))[0] == pytest.approx(np.log(0.64))
    assert model.evaluate_log_density(np.array([1.5]))[0] == -np.inf


EXPECTED_ERRORS = {
    "cholesky_decompose([[1, 2], [2, 1]])": "must be positive definite, but its leading 2 rows",
    "cholesky_decompose([[1, 2], [0, 9]])": r"symmetric, but element \[1, 2\] is 2",
    "inverse([[1, 2]])": "must be square, but has 1 rows and 2 columns",
    "[[1, 0], [0, 1]] \\ [1, 2, 3]'": "sizes 2 and 3",
    "[[1, 2]] * [[1, 2]]": "sizes 2 and 1",
    "eigenvalues_sym([[not_a_number()]])": "must be finite",
    "matrix_exp([[not_a_number()]])": "must be finite",
    "matrix_power([[1]], -1)": "exponent is -1",
    "gp_exp_quad_cov({1.0}, 1, 0)": "length scale is 0",
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_ERRORS))
def test_invalid_argument_raises_run_error(expression, expected):
    with pytest.raises(RunError, match=expected):
        compile_model(f"transformed data {{ real a = sum({expression}); }}")
