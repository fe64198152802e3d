"""The Wishart and inverse Wishart distributions, over a matrix or over its Cholesky factor."""

from sledge.frontend.stan.types import MATRIX

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr
from ...ir.values import Value, copy_value, require_same_size
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..linalg.cholesky import (
    check_square_cholesky_factor,
    factorize_cholesky,
    solve_lower_triangular,
    sum_log_diagonal,
)
from ..linalg.products import multiply_lower_tri_self_transpose, multiply_matrices
from ..registry import builtin
from ..saddle_point import compute_gamma_log_kernel
from ..views import (
    WriteOnceContainer,
    get_lower_triangle,
    make_identity,
    reverse_axes,
    transpose_value,
)


def _emit_bartlett_terms(builder: IrBuilder, factor: Value, nu: Expr) -> Expr:
    """Emit `nu` log(det Z) - tr(Z Z') / 2 - log(2^(p `nu` / 2) Gamma_p(`nu` / 2)) for the p x p `factor` Z.

    These terms cancel for a large `nu`, so they are combined into a gamma kernel for each diagonal element.
    """
    size = factor.shape[0]

    def emit_row_terms(i: Expr) -> Expr:
        x = 0.5 * f.square(factor.at(i, i))
        diagonal_term = compute_gamma_log_kernel(0.5 * (nu - i), x) + 0.5 * i * (f.log(x) - f.LOG_PI)
        return diagonal_term - 0.5 * builder.emit_sum(i, lambda j: f.square(factor.at(i, j)))

    return builder.emit_sum(size, emit_row_terms)


def _emit_cholesky_log_jacobian(builder: IrBuilder, factor: Value) -> Expr:
    """Emit the log Jacobian determinant of the map from the Cholesky factor L to L L'."""
    size = factor.shape[0]
    return builder.emit_sum(size, lambda k: f.LOG_TWO + (size - k) * f.log(factor.at(k, k)))


def _draw_bartlett_factor(builder: IrBuilder, size: Expr, nu: Expr) -> Value:
    """Emit the Cholesky factor of a Wishart draw with identity scale, by the Bartlett decomposition."""
    factor = WriteOnceContainer(builder, MATRIX, size, size)
    with builder.emit_loop(size) as i:
        factor.set_element(f.sqrt(builder.call_rng("chisquare", nu - i)), i, i)
        with builder.emit_loop(i) as j:
            factor.set_element(builder.call_rng("standard_normal"), i, j)
    return get_lower_triangle(factor.value)


def _register_wishart_family(name: str, *, is_inverse: bool, is_cholesky: bool) -> None:
    """Register `<name>_lpdf` and `<name>_rng`.

    If `is_cholesky`, the variate and the scale are Cholesky factors.
    """

    def get_factor(builder: IrBuilder, description: str, x: Value) -> Value:
        return (check_square_cholesky_factor if is_cholesky else factorize_cholesky)(
            ConstraintChecker(builder, f"{name}: {description}"), x
        )

    def check_and_factorize_scale(builder: IrBuilder, nu: Expr, scale: Value) -> Value:
        nu_lower_bound = scale.shape[0] - 1
        message = f"{name}: nu is {{}}, but must be finite and greater than {{}}"
        builder.reject_unless((nu > nu_lower_bound) & f.is_finite(nu), message, nu, nu_lower_bound)
        return get_factor(builder, "the scale", scale)

    @builtin(f"{name}_lpdf", "matrix, real, matrix -> real")
    def emit_lpdf(builder: IrBuilder, y: Value, nu: Expr, scale: Value) -> Expr:
        size = require_same_size(builder, name, y.shape[0], scale.shape[0])
        y, scale = get_factor(builder, "the variate", y), check_and_factorize_scale(builder, nu, scale)
        # The trace term is tr(inverse(scale) y) for the Wishart, and tr(inverse(y) scale) for its inverse.
        numerator, denominator = (scale, y) if is_inverse else (y, scale)
        terms = _emit_bartlett_terms(builder, solve_lower_triangular(builder, denominator, numerator), nu)
        log_jacobian = _emit_cholesky_log_jacobian(builder, y) if is_cholesky else 0
        return terms - (size + 1) * sum_log_diagonal(builder, y) + log_jacobian

    @builtin(f"{name}_rng", "real, matrix -> matrix")
    def emit_rng(builder: IrBuilder, nu: Expr, scale: Value) -> Value:
        scale, size = check_and_factorize_scale(builder, nu, scale), scale.shape[0]
        bartlett_factor = _draw_bartlett_factor(builder, size, nu)
        if is_inverse:
            message = f"{name}_rng: a draw overflowed, because nu is {{}}, which is too close to {{}}"
            is_invertible = f.is_finite(sum_log_diagonal(builder, bartlett_factor))
            builder.reject_unless(is_invertible, message, nu, size - 1)
            # Reversing both axes makes the factor upper triangular, so the factor of the inverse is lower
            # triangular.
            bartlett_factor = solve_lower_triangular(
                builder, transpose_value(reverse_axes(bartlett_factor, 2)), make_identity(size, size)
            )
        factor = get_lower_triangle(multiply_matrices(builder, scale, bartlett_factor))
        return copy_value(
            builder, factor if is_cholesky else multiply_lower_tri_self_transpose(builder, factor)
        ).value


_register_wishart_family("wishart", is_inverse=False, is_cholesky=False)
_register_wishart_family("wishart_cholesky", is_inverse=False, is_cholesky=True)
_register_wishart_family("inv_wishart", is_inverse=True, is_cholesky=False)
_register_wishart_family("inv_wishart_cholesky", is_inverse=True, is_cholesky=True)
