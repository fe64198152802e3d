"""The LKJ (Lewandowski-Kurowicka-Joe) distribution, over a correlation matrix or its Cholesky factor."""

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, select
from ...ir.values import Value, check_shape, copy_value, materialize_value
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import POSITIVE, check_domain
from ..linalg.cholesky import check_square_cholesky_factor, factorize_cholesky
from ..linalg.correlation import build_correlation_factor, build_correlation_matrix
from ..registry import builtin
from ..stirling import log_rising_factorial
from .dirichlet import draw_log_gamma
from .large_arguments import is_large

_MAX_NORM_ROUNDING_ERROR = 1e-14


def _emit_lkj_log_normalizer(builder: IrBuilder, name: str, size: Expr, eta: Expr) -> Expr:
    """Check `eta`, and emit the log normalizing constant of the LKJ density for matrices of `size`."""
    check_domain(builder, f"{name}: eta", POSITIVE, eta)
    shared_lgamma = f.lgamma(eta + 0.5 * (size - 1))

    def compute_term(k: Expr) -> Expr:
        log_pi_power, shape = 0.5 * (k + 1) * f.LOG_PI, eta + 0.5 * k
        return select(
            is_large(eta),
            log_rising_factorial(shape, 0.5 * (size - 1 - k)) - log_pi_power,
            shared_lgamma - log_pi_power - f.lgamma(shape),
        )

    return builder.emit_sum(size - 1, compute_term)


def _emit_log_diagonal_element(builder: IrBuilder, factor: Value, i: Expr, eta: Expr) -> Expr:
    """Emit the log of element [`i`, `i`] of a correlation Cholesky `factor`.

    A large `eta` magnifies the rounding error of an element near 1, so the rest of its unit row is used.
    """
    diagonal, squared_norm = factor.at(i, i), builder.emit_sum(i, lambda j: f.square(factor.at(i, j)))
    is_unit_row = f.fabs(squared_norm + f.square(diagonal) - 1) < _MAX_NORM_ROUNDING_ERROR
    from_row = f.attach_partials(0.5 * f.log1m(squared_norm), (diagonal, 1 / diagonal))
    return select(is_large(eta) & is_unit_row & (squared_norm < 0.5), from_row, f.log(diagonal))


@builtin("lkj_corr_lpdf", "matrix, real -> real")
def _lkj_corr_lpdf(builder: IrBuilder, y: Value, eta: Expr) -> Expr:
    checker, y = ConstraintChecker(builder, "lkj_corr: the correlation matrix"), materialize_value(builder, y)
    checker.check_unit_diagonal(y)
    factor = factorize_cholesky(checker, y)
    log_determinant = 2 * builder.emit_sum(
        factor.shape[0], lambda i: _emit_log_diagonal_element(builder, factor, i, eta)
    )
    return (eta - 1) * log_determinant + _emit_lkj_log_normalizer(builder, "lkj_corr", y.shape[0], eta)


@builtin("lkj_corr_cholesky_lpdf", "matrix, real -> real")
def _lkj_corr_cholesky_lpdf(builder: IrBuilder, y: Value, eta: Expr) -> Expr:
    y, size = (
        check_square_cholesky_factor(ConstraintChecker(builder, "lkj_corr_cholesky: the factor"), y),
        y.shape[0],
    )
    kernel = builder.emit_sum(
        size - 1, lambda k: (size - k - 4 + 2 * eta) * _emit_log_diagonal_element(builder, y, k + 1, eta)
    )
    return kernel + _emit_lkj_log_normalizer(builder, "lkj_corr_cholesky", size, eta)


@builtin("lkj_corr_cholesky_rng", "int, real -> matrix")
def _lkj_corr_cholesky_rng(builder: IrBuilder, size: Expr, eta: Expr) -> Value:
    """Draw by the C-vine method: the partial correlations are independent symmetric beta draws on (-1, 1)."""
    check_domain(builder, "an LKJ draw: eta", POSITIVE, eta)
    (size,) = check_shape(builder, [size], "an LKJ draw")

    def draw_unconstrained(i: Expr, j: Expr) -> Expr:
        shape = eta + 0.5 * (size - 2 - j)
        return 0.5 * (draw_log_gamma(builder, shape) - draw_log_gamma(builder, shape))

    return build_correlation_factor(builder, size, draw_unconstrained)


builtin("lkj_corr_rng", "int, real -> matrix")(
    lambda builder, size, eta: (
        copy_value(
            builder, build_correlation_matrix(builder, _lkj_corr_cholesky_rng(builder, size, eta))
        ).value
    )
)
