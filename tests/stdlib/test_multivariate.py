"""Categorical, vector and matrix distributions: log densities, gradients, draws and argument checks."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from sledge.errors import RunError
from tests.compiler.support import assert_matches_stanli, compile_model
from tests.stdlib.container_expressions import (
    A,
    B,
    C,
    L,
    S,
    T,
    V,
    assert_mean,
    assert_value_and_gradient,
    c,
    generate_draws,
    make_parametrize_arguments,
    p,
    q,
    s,
    u,
    v,
    w,
)

COUNTS, OUTCOMES = np.array([3, 0, 1, 7, 2]), np.array([1, 5, 2, 3, 4])
N, Y = ("{" + ", ".join(map(str, values)) + "}" for values in (COUNTS, OUTCOMES))
HMM_ARGUMENTS = "B', [p[1:3]' / sum(p[1:3]), q[1:3]' / sum(q[1:3]), [0.5, 0, 0.5]], softmax(u[1:3])"
CHOLESKY_LOG_JACOBIAN = 5 * np.log(2) + np.arange(5, 0, -1) @ np.log(np.diag(L))


def compute_ordinal_probabilities(noise, eta, cutpoints=c):
    """Return the probability of each category, along the last axis, for the latent `noise` distribution."""
    return np.diff(noise.cdf(np.r_[-np.inf, cutpoints, np.inf] - np.asarray(eta)[..., None]))


def sum_outcome_log_probabilities(probabilities):
    return np.log(probabilities[np.arange(5), OUTCOMES - 1]).sum()


def enumerate_hmm_paths():
    """Return the likelihood and the smoothed state probabilities, by enumerating every state sequence."""
    transitions, initial_distribution = (
        np.array([p[:3] / p[:3].sum(), q[:3] / q[:3].sum(), [0.5, 0, 0.5]]),
        special.softmax(u[:3]),
    )
    paths = np.array(list(product(range(3), repeat=5)))
    weights = (
        initial_distribution[paths[:, 0]]
        * transitions[paths[:, :-1], paths[:, 1:]].prod(1)
        * np.exp(B[range(5), paths].sum(1))
    )
    return weights.sum(), np.array([weights @ (paths == state) for state in range(3)]) / weights.sum()


HMM_LIKELIHOOD, HMM_STATE_PROBABILITIES = enumerate_hmm_paths()
NORMAL, STUDENT = stats.multivariate_normal(v, S), stats.multivariate_t(v, S, df=s)

EXPECTED_VALUES = {
    f"categorical_lpmf({Y} | p) + categorical_lpmf(2 | [0, 1]')": np.log(p).sum(),
    "categorical_logit_lpmf({2, 2, 5} | u) + categorical_logit_lpmf(1 | u)": (
        special.log_softmax(u)[[1, 1, 4, 0]].sum()
    ),
    f"multinomial_lpmf({N} | p) + multinomial_lpmf({{0, 4}} | [0, 1]')": stats.multinomial(13, p).logpmf(
        COUNTS
    ),
    f"multinomial_logit_lpmf({N} | u)": stats.multinomial(13, special.softmax(u)).logpmf(COUNTS),
    f"dirichlet_multinomial_lpmf({N} | w)": stats.dirichlet_multinomial(w, 13).logpmf(COUNTS),
    "dirichlet_lpdf({p, q} | w)": stats.dirichlet(w).logpdf(np.c_[p, q]).sum(),
    "dirichlet_lpdf(p' | {w, q})": stats.dirichlet(w).logpdf(p) + stats.dirichlet(q).logpdf(p),
    f"ordered_logistic_lpmf({Y} | u, c)": sum_outcome_log_probabilities(
        compute_ordinal_probabilities(stats.logistic, u)
    ),
    f"ordered_probit_lpmf({Y} | u, rep_array(c, 5))": sum_outcome_log_probabilities(
        compute_ordinal_probabilities(stats.norm, u)
    ),
    "ordered_probit_lpmf(2 | -40 * s, [0, 1]') + ordered_probit_lpmf(2 | 40 * s, [-1, 0]')": (
        2 * stats.norm.logsf(40 * s)
    ),
    "ordered_logistic_lpmf(2 | 800 * s, [0]') + ordered_logistic_lpmf(1 | 800 * s, [0]')": -800 * s,
    f"ordered_logistic_glm_lpmf({Y} | A, u, c)": sum_outcome_log_probabilities(
        compute_ordinal_probabilities(stats.logistic, A @ u)
    ),
    f"categorical_logit_glm_lpmf({Y} | B, u, C')": sum_outcome_log_probabilities(
        special.softmax(u + B @ C.T, axis=1)
    ),
    "categorical_logit_glm_lpmf({1, 3} | u', v[1:3], B)": special.log_softmax(v[:3] + u @ B)[[0, 2]].sum(),
    "normal_id_glm_lpdf(u | A, s, v, w)": stats.norm(s + A @ v, w).logpdf(u).sum(),
    f"poisson_log_glm_lpmf({N} | u', w, v)": stats.poisson(np.exp(w + u @ v)).logpmf(COUNTS).sum(),
    "multi_normal_lpdf(u | v, S)": NORMAL.logpdf(u),
    "multi_normal_cholesky_lpdf(V | v', L)": NORMAL.logpdf(V).sum(),
    "multi_normal_cholesky_lpdf(u | v, L + L' - diag_matrix(diagonal(L)))": NORMAL.logpdf(u),
    "s + ordered_logistic_lpmf(1 | s, c[2:1]) + ordered_probit_lpmf(1 | s, c[2:1])": s,
    "multi_normal_prec_lpdf(v | V, S)": stats.multivariate_normal(v, np.linalg.inv(S)).logpdf(V).sum(),
    "multi_normal_lpdf(V[2:1] | v, S) + multi_normal_lpdf([s] | [0], [[4]])": stats.norm(0, 2).logpdf(s),
    "multi_student_t_lpdf(V | s, v, S)": STUDENT.logpdf(V).sum(),
    "multi_student_t_cholesky_lpdf(u | s, v, L)": STUDENT.logpdf(u),
    "multi_gp_lpdf(B' | S, w[1:3])": sum(
        stats.multivariate_normal(cov=S / w[k]).logpdf(B[:, k]) for k in range(3)
    ),
    "wishart_lpdf(S | 5 + s, T)": stats.wishart(5 + s, T).logpdf(S),
    "inv_wishart_lpdf(S | 5 + s, T)": stats.invwishart(5 + s, T).logpdf(S),
    "wishart_cholesky_lpdf(L | 5 + s, M)": stats.wishart(5 + s, T).logpdf(S) + CHOLESKY_LOG_JACOBIAN,
    "inv_wishart_cholesky_lpdf(L | 5 + s, M)": stats.invwishart(5 + s, T).logpdf(S) + CHOLESKY_LOG_JACOBIAN,
    "lkj_corr_lpdf([[1, p[1]], [p[1], 1]] | s)": stats.beta(s, s, -1, 2).logpdf(p[0]),
    # The set of 3 x 3 correlation matrices has volume pi^2 / 2.
    "lkj_corr_lpdf(identity_matrix(3) | 1) + lkj_corr_cholesky_lpdf([[1]] | s)": -np.log(np.pi**2 / 2),
    f"hmm_marginal({HMM_ARGUMENTS})": np.log(HMM_LIKELIHOOD),
    f"hmm_hidden_state_prob({HMM_ARGUMENTS})": HMM_STATE_PROBABILITIES,
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_VALUES))
def test_value_and_gradient_match_reference(expression, expected):
    assert_value_and_gradient(expression, expected)


def test_lkj_matches_stanli():
    assert_matches_stanli("""parameters { corr_matrix[4] R; cholesky_factor_corr[5] L; real<lower=0> eta; }
        model { R ~ lkj_corr(eta); L ~ lkj_corr_cholesky(2 * eta); }""")


def test_vectorized_likelihoods_match_stanli():
    rng = np.random.default_rng(0)
    assert_matches_stanli(
        """data { array[203] vector[3] y; array[203] int k; matrix[203, 2] X; }
        parameters { vector[3] mu; cov_matrix[3] S; ordered[2] c; matrix[2, 3] b; array[2] simplex[3] p; }
        model {
          y ~ multi_normal(mu, S);
          k ~ ordered_logistic(X * b[:, 1], c);
          k ~ categorical_logit_glm(X, mu, b);
          for (n in 1:203) { y[n] ~ multi_student_t(4, (X[n] * b)', S); k[n] ~ categorical(p[1 + n % 2]); }
        }""",
        {
            "y": rng.normal(size=(203, 3)).tolist(),
            "k": rng.integers(1, 4, 203).tolist(),
            "X": rng.normal(size=(203, 2)).tolist(),
        },
    )


CATEGORY_PROBABILITIES = {
    "categorical_rng(p)": p,
    "categorical_rng([0, 0.5, 0, 0.5, 0]')": [0, 0.5, 0, 0.5, 0],
    "categorical_logit_rng(u)": special.softmax(u),
    "ordered_logistic_rng(s, c)": compute_ordinal_probabilities(stats.logistic, s),
    "ordered_probit_rng(s, c)": compute_ordinal_probabilities(stats.norm, s),
}


@pytest.mark.parametrize(**make_parametrize_arguments(CATEGORY_PROBABILITIES))
def test_categorical_rng_frequencies_match_probabilities(expression, expected):
    assert_mean(generate_draws(f"int out = {expression}")[:, None] == np.arange(1, 6), expected)


def get_moments(distribution):
    return distribution.mean(), distribution.cov()


VECTOR_MOMENTS = {
    "multinomial_rng(p, 9)": get_moments(stats.multinomial(9, p)),
    "multinomial_logit_rng(u, 9)": get_moments(stats.multinomial(9, special.softmax(u))),
    "dirichlet_multinomial_rng(w, 9)": get_moments(stats.dirichlet_multinomial(w, 9)),
    "dirichlet_rng({p, w})[2]": get_moments(stats.dirichlet(w)),
    "dirichlet_rng(w / 1e4)": get_moments(stats.dirichlet(w / 1e4)),
    "multi_normal_rng(u, S)": (u, S),
    "multi_normal_cholesky_rng(V, L)[3]": (V[2], S),
    "multi_normal_prec_rng(u', S)": (u, np.linalg.inv(S)),
    "multi_student_t_rng(12, u, S)": (u, S * 1.2),
    "multi_student_t_cholesky_rng(12, V, L)[1]": (V[0], S * 1.2),
    "bernoulli_logit_glm_rng(A, u, p)": (
        special.expit(u + A @ p),
        np.diag(stats.logistic.pdf(u + A @ p)),
    ),
}


@pytest.mark.parametrize(**make_parametrize_arguments(VECTOR_MOMENTS))
def test_vector_rng_matches_mean_and_covariance(expression, expected):
    mean, covariance = expected
    centered = generate_draws(f"vector[5] out = to_vector({expression})") - mean
    assert_mean(centered, 0)
    assert_mean(centered[:, :, None] * centered[:, None, :], covariance)


LKJ_MOMENTS = np.eye(5), (1 - np.eye(5)) / (2 * s + 4)
WISHART_MOMENTS, INVERSE_WISHART_MOMENTS = (
    (reference.mean(), reference.var()) for reference in (stats.wishart(6.5, S), stats.invwishart(20, S))
)
MATRIX_MOMENTS = {
    "lkj_corr_rng(5, s)": LKJ_MOMENTS,
    "tcrossprod(lkj_corr_cholesky_rng(5, s))": LKJ_MOMENTS,
    "wishart_rng(6.5, S)": WISHART_MOMENTS,
    "multiply_lower_tri_self_transpose(wishart_cholesky_rng(6.5, L))": WISHART_MOMENTS,
    "inv_wishart_rng(20, S)": INVERSE_WISHART_MOMENTS,
    "multiply_lower_tri_self_transpose(inv_wishart_cholesky_rng(20, L))": INVERSE_WISHART_MOMENTS,
}


@pytest.mark.parametrize(**make_parametrize_arguments(MATRIX_MOMENTS))
def test_matrix_rng_matches_mean_and_variance(expression, expected):
    mean, variance = expected
    centered = generate_draws(f"cov_matrix[5] out = {expression}") - mean
    assert_mean(centered, 0)
    assert_mean(centered**2, variance)


def test_draws_in_a_loop_are_independent():
    declaration = "array[9] real out; for (n in 1:9) out[n] = multi_normal_rng(zeros_vector(5), S)[2]"
    draws = generate_draws(declaration)
    assert_mean(draws[:, :, None] * draws[:, None, :], S[1, 1] * np.eye(9))


def test_hmm_latent_rng_matches_smoothed_probabilities():
    paths = generate_draws(f"array[5] int out = hmm_latent_rng({HMM_ARGUMENTS})")
    assert_mean(paths[:, None, :] == np.arange(1, 4)[:, None], HMM_STATE_PROBABILITIES)
    assert not ((paths[:, :-1] == 3) & (paths[:, 1:] == 2)).any()


EXPECTED_ERRORS = {
    "categorical_lpmf(0 | [0.5, 0.5]')": "outcome is 0, but must be from 1 to 2",
    "categorical_rng([0.5, 0.6]')": "sums to 1.1",
    "multinomial_lpmf({1, -1} | [0.5, 0.5]')": "is -1",
    "dirichlet_lpdf([0.5, 0.5] | [1, 0])": "alpha.* is 0",
    "ordered_logistic_lpmf(1 | 0, [1, 0]')": "must be increasing",
    "ordered_probit_lpmf({1, 2} | [0, 0, 0]', [1]')": "sizes 2 and 3",
    "multi_normal_lpdf([0, 0] | [0, 0], [[1, 2], [2, 1]])": "covariance matrix must be positive definite",
    "multi_normal_lpdf([0] | [0, 0], identity_matrix(2))": "sizes 2 and 1",
    "lkj_corr_cholesky_lpdf([[1, 2], [0, 1]] | 1)": "0 above the diagonal",
    "multi_student_t_lpdf([0] | 0, [0], [[1]])": "nu is 0",
    "lkj_corr_lpdf([[2]] | 1)": "2 on its diagonal",
    "wishart_lpdf(identity_matrix(3) | 2, identity_matrix(3))": (
        "nu is 2, but must be finite and greater than 2"
    ),
    "hmm_marginal([[0]], [[0.5]], [1]')": "in row 1, sums to 0.5",
}


@pytest.mark.parametrize(**make_parametrize_arguments(EXPECTED_ERRORS))
def test_invalid_argument_raises_run_error(expression, expected):
    with pytest.raises(RunError, match=expected):
        compile_model(f"transformed data {{ real a = {expression}; }}")
