"""Correlation matrices and their Cholesky factors, built from canonical partial correlations."""

from collections.abc import Callable

from sledge.frontend.stan.types import MATRIX

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load, select
from ...ir.values import Value, make_matrix
from .. import formulas as f
from ..views import WriteOnceContainer, get_lower_triangle
from .products import multiply_lower_tri_self_transpose


def log_sech(x: Expr) -> Expr:
    """Return log(sech(x)), which is log(1 - tanh(x)^2) / 2, without cancellation."""
    return f.LOG_TWO + 0.5 * (f.log_inv_logit(2 * x) + f.log1m_inv_logit(2 * x))


def build_correlation_factor(
    builder: IrBuilder, size: Expr, get_unconstrained: Callable[[Expr, Expr], Expr]
) -> Value:
    """Build the Cholesky factor of a correlation matrix from its canonical partial correlations.

    The partial correlation at [i, j], for j < i, is tanh(`get_unconstrained(i, j)`).
    """
    factor = WriteOnceContainer(builder, MATRIX, size, size)
    with builder.emit_loop(size) as i:
        log_remaining_norm = builder.declare_scalar(0.0)
        with builder.emit_loop(i) as j:
            coordinate = get_unconstrained(i, j)
            factor.set_element(f.tanh(coordinate) * f.exp(make_load(log_remaining_norm)), i, j)
            builder.emit_accumulate(log_remaining_norm, log_sech(coordinate))
        factor.set_element(f.exp(make_load(log_remaining_norm)), i, i)
    return get_lower_triangle(factor.value)


def build_correlation_matrix(builder: IrBuilder, factor: Value) -> Value:
    """Return the product of the Cholesky `factor` and its transpose, with the diagonal set to exactly 1."""
    product = multiply_lower_tri_self_transpose(builder, factor)
    return make_matrix(
        factor.shape[0], factor.shape[0], lambda i, j: select(i.equals(j), 1.0, product.at(i, j))
    )
