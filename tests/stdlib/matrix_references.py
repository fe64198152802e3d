"""An mpmath reference for each function of linear algebra that rounds, on badly scaled 2 x 2 matrices."""

import mpmath as mp

from tests.stdlib.accuracy import Tolerance
from tests.stdlib.function_references import MODERATE, REAL, SCALE, Range, make_cases

ENTRY = Range(lambda rng: rng.uniform(-0.95, 0.95))
_TOLERANCE = Tolerance(1e-10, 1e-14, 1e-8, 1e-12, is_log_scale=True)


def make_matrix_cases(literal, ranges, make_matrix, references):
    """Return a case for the log of the magnitude of each expression, where `M` is the matrix `literal`.

    On the log scale, an absolute tolerance applies to results of any scale.
    """

    def make_reference(function):
        return lambda *arguments: mp.log(abs(function(make_matrix(*arguments))))

    log_references = {
        f"log(abs({expression.replace('M', literal)}))": make_reference(function)
        for expression, function in references.items()
    }
    return make_cases(ranges, log_references, _TOLERANCE, cost=8)


def compute_determinant(m):
    return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]


def compute_inverse_corner(m):
    """Return the element [2, 1] of the inverse of `m`."""
    return -m[1, 0] / compute_determinant(m)


def compute_largest_eigenpair(m):
    """Return the largest eigenvalue of the symmetric `m`, and the product of its eigenvector's elements."""
    gap = mp.hypot(m[0, 0] - m[1, 1], 2 * m[0, 1])
    return (m[0, 0] + m[1, 1] + gap) / 2, m[0, 1] / gap


def make_general_matrix(s, t, a, b):
    return mp.matrix([[s, t * a], [s * b, 2 * t]])


def make_covariance_matrix(s, t, correlation):
    return mp.matrix([[s * s, s * t * correlation], [s * t * correlation, t * t]])


def compute_matern_covariance(order, distance, sigma, length_scale):
    r = mp.sqrt(order) * abs(distance) / length_scale
    return sigma**2 * (1 + (order > 1) * r + (order > 3) * r**2 / 3) * mp.exp(-r)


_GENERAL = "[[{0}, {1} * {2}], [{0} * {3}, 2 * {1}]]"
_COVARIANCE = "[[{0} * {0}, {0} * {1} * {2}], [{0} * {1} * {2}, {1} * {1}]]"
_DECAY_CHAIN = "[[-{0}, 0], [{0}, -{1}]]"

CASES = [
    *make_matrix_cases(
        _GENERAL,
        [SCALE, SCALE, ENTRY, ENTRY],
        make_general_matrix,
        {
            "determinant(M) + exp(log_determinant(M))": lambda m: 2 * compute_determinant(m),
            "inverse(M)[2, 1] + mdivide_left(M, [1, 0]')[2]": lambda m: 2 * compute_inverse_corner(m),
            "mdivide_right([0, 1], M)[1]": compute_inverse_corner,
            "generalized_inverse(M)[2, 1]": compute_inverse_corner,
            "qr_R(M)[2, 2] * qr_thin_R(M)[1, 1]": compute_determinant,
            "qr_Q(M)[1, 1] * qr_thin_Q(M)[2, 1]": lambda m: 1 / (m[0, 0] / m[1, 0] + m[1, 0] / m[0, 0]),
            "singular_values(M)[1]": lambda m: mp.sqrt(compute_largest_eigenpair(m.T * m)[0]),
            "matrix_power(M, 3)[1, 2]": lambda m: (m**3)[0, 1],
        },
    ),
    # Eigenvectors and singular vectors are accurate in norm, not in each element.
    *make_matrix_cases(
        _GENERAL,
        [MODERATE, MODERATE, ENTRY, ENTRY],
        make_general_matrix,
        {
            "prod(svd_U(M)[:, 1]) * prod(svd_V(M)[:, 1])": lambda m: (
                compute_largest_eigenpair(m * m.T)[1] * compute_largest_eigenpair(m.T * m)[1]
            ),
            "prod(eigenvectors_sym(crossprod(M))[:, 2])": lambda m: compute_largest_eigenpair(m.T * m)[1],
        },
    ),
    *make_matrix_cases(
        _COVARIANCE,
        [SCALE, SCALE, ENTRY],
        make_covariance_matrix,
        {
            "exp(log_determinant_spd(M))": compute_determinant,
            "inverse_spd(M)[2, 1] + chol2inv(cholesky_decompose(M))[2, 1]": lambda m: (
                2 * compute_inverse_corner(m)
            ),
            "mdivide_left_spd(M, [1, 0]')[2] + mdivide_right_spd([0, 1], M)[1]": lambda m: (
                2 * compute_inverse_corner(m)
            ),
            "mdivide_left_tri_low(M, [1, 0]')[2] + mdivide_right_tri_low([0, 1], M)[1]": lambda m: (
                2 * m[1, 0] / (m[0, 0] * m[1, 1])
            ),
            "eigenvalues_sym(M)[2]": lambda m: compute_largest_eigenpair(m)[0],
        },
    ),
    *make_cases(
        [SCALE, MODERATE],
        {
            f"matrix_exp({_DECAY_CHAIN})[2, 1]": lambda a, b: a * (mp.exp(-b) - mp.exp(-a)) / (a - b),
            f"matrix_exp_multiply({_DECAY_CHAIN}, [[0], [1]])[2, 1]": lambda _, b: mp.exp(-b),
            f"scale_matrix_exp_multiply(2, {_DECAY_CHAIN}, [[0], [1]])[2, 1]": lambda _, b: mp.exp(-2 * b),
        },
        Tolerance(1e-10, 0, 1e-8, 1e-12, is_log_scale=True),
        cost=2,
    ),
    *make_cases(
        [SCALE, SCALE],
        {"matrix_exp([[-{0}, {0}], [{1}, -{1}]])[1, 2]": lambda a, b: -a * mp.expm1(-a - b) / (a + b)},
        Tolerance(1e-5, 0, 1e-5, 1e-5, is_log_scale=True),
        options={"may_raise": lambda a, b: min(a, b) > 1e9},
    ),
    *make_cases(
        [REAL, MODERATE, SCALE],
        {
            **{
                f"{name}({{{{0.0, {{0}}}}}}, {{1}}, {{2}})[1, 2]": reference
                for name, reference in {
                    "gp_exp_quad_cov": lambda d, sigma, scale: sigma**2 * mp.exp(-((d / scale) ** 2) / 2),
                    "cov_exp_quad": lambda d, sigma, scale: sigma**2 * mp.exp(-((d / scale) ** 2) / 2),
                    "gp_exponential_cov": lambda *x: compute_matern_covariance(1, *x),
                    "gp_matern32_cov": lambda *x: compute_matern_covariance(3, *x),
                    "gp_matern52_cov": lambda *x: compute_matern_covariance(5, *x),
                }.items()
            },
            "gp_periodic_cov({{0.0, 1.0}}, {1}, {2}, 3)[1, 2] + gp_dot_prod_cov({{{0}}}, {1})[1, 1]": (
                lambda x, sigma, scale: sigma**2 * (mp.exp(-1.5 / scale**2) + 1) + x * x
            ),
        },
        Tolerance(1e-12, 0, 1e-10, 1e-11, is_log_scale=True),
        cost=2,
    ),
]
