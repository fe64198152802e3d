"""Helpers for the decompositions that pivot or iterate, and therefore call LAPACK.

LAPACK computes the values. First-order perturbation terms, which add zero to the values, supply the
gradients.
"""

from sledge.frontend.stan.types import VECTOR

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, keep_gradient_only, maximum
from ...ir.values import (
    Value,
    allocate_variable,
)


def attach_gradient(value: Value, linearization: Value) -> Value:
    """Return a container with the elements of `value` and the gradient of `linearization`."""
    return Value(
        value.type,
        value.shape,
        lambda *index: value.at(*index) + keep_gradient_only(linearization.at(*index)),
    )


def get_leading_dimension(size: Expr) -> Expr:
    """Return LAPACK's leading dimension for `size` rows, which must be at least 1."""
    return maximum(size, 1)


def allocate_workspace(builder: IrBuilder, length: Expr) -> Buffer:
    return allocate_variable(builder, VECTOR, [length]).buffer
