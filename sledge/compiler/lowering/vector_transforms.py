"""Constraining transforms of the constrained vector types, and their inverses.

Each `constrain_` function adds the log Jacobian of its transform.
"""

import sys

from sledge.frontend.stan.types import VECTOR

from ..ir.builder import IrBuilder
from ..ir.expressions import ZERO, Expr, make_load, maximum, select
from ..ir.statements import JACOBIAN
from ..ir.values import Value, make_vector, materialize_value
from ..stdlib import formulas as f
from ..stdlib.functions.reductions import cumulative_sum, emit_softmax_and_log_sum_exp
from ..stdlib.linalg.products import dot_self
from ..stdlib.views import WriteOnceContainer, map_elements


def _compute_helmert_scale(i: Expr) -> Expr:
    """Return the factor that normalizes Helmert contrast `i`: the first `i + 1` elements against the next."""
    return 1 / f.sqrt((i + 1.0) * (i + 2.0))


def constrain_sum_to_zero(builder: IrBuilder, unconstrained: Value) -> Value:
    """Map N - 1 `unconstrained` coordinates in the Helmert basis to N elements that sum to zero.

    The map is an isometry, so it has no Jacobian term.
    """
    count = unconstrained.shape[0]
    result, suffix_sum = WriteOnceContainer(builder, VECTOR, count + 1), builder.declare_scalar(0.0)
    with builder.emit_loop(count) as step:
        i = count - 1 - step
        weight = unconstrained.at(i) * _compute_helmert_scale(i)
        result.set_element(make_load(suffix_sum) - (i + 1) * weight, i + 1)
        builder.emit_accumulate(suffix_sum, weight)
    result.set_element(make_load(suffix_sum), ZERO)
    return result.value


def unconstrain_sum_to_zero(builder: IrBuilder, x: Value) -> Value:
    """Return the coordinates of `x` in the Helmert basis. They are invariant to adding a constant to `x`."""
    sums = cumulative_sum(builder, x)
    return make_vector(
        x.shape[0] - 1, lambda i: (sums.at(i) - (i + 1) * x.at(i + 1)) * _compute_helmert_scale(i)
    )


def rotate_vector(x: Value, shift: Expr | int) -> Value:
    """Return `x` cyclically shifted to the left by `shift` elements."""
    return make_vector(x.shape[0], lambda i: x.at((i + shift) % x.shape[0]), is_view=x.is_view)


def constrain_simplex(builder: IrBuilder, unconstrained: Value) -> Value:
    """Map `unconstrained` to a simplex by the inverse isometric log-ratio transform."""
    simplex, log_normalizer = emit_softmax_and_log_sum_exp(
        builder, constrain_sum_to_zero(builder, unconstrained)
    )
    size = simplex.shape[0]
    builder.emit_accumulate(JACOBIAN, 0.5 * f.log(size) - size * log_normalizer)
    return simplex


def unconstrain_simplex(builder: IrBuilder, x: Value) -> Value:
    """Return the isometric log-ratio coordinates of the simplex `x`."""
    # An element of a draw may have underflowed to zero, and the draw must remain a valid initial value.
    return unconstrain_sum_to_zero(
        builder, materialize_value(builder, map_elements(x, lambda p: f.log(maximum(p, sys.float_info.min))))
    )


def constrain_ordered(builder: IrBuilder, unconstrained: Value, *, is_positive: bool) -> Value:
    """Map `unconstrained` to an increasing vector, whose first element is positive if `is_positive`."""

    def compute_increment(i: Expr) -> Expr:
        is_unbounded = i < (0 if is_positive else 1)
        builder.emit_accumulate(JACOBIAN, select(is_unbounded, 0.0, unconstrained.at(i)))
        return select(is_unbounded, unconstrained.at(i), f.exp(unconstrained.at(i)))

    return cumulative_sum(builder, make_vector(unconstrained.shape[0], compute_increment))


def unconstrain_ordered(builder: IrBuilder, x: Value, *, is_positive: bool) -> Value:
    """Return the first element of `x` (its log if `is_positive`), then the logs of its differences."""
    first = f.log(x.at(ZERO)) if is_positive else x.at(ZERO)
    return make_vector(x.shape[0], lambda i: select(i > 0, f.log(x.at(i) - x.at(maximum(i - 1, 0))), first))


def constrain_unit_vector(builder: IrBuilder, unconstrained: Value) -> Value:
    """Normalize `unconstrained` to unit length.

    Its norm is not identified, so it is given the distribution of a standard normal vector's norm.
    """
    squared_norm = dot_self(builder, unconstrained)
    builder.reject_unless(squared_norm > 0, "a unit_vector is undefined if all its coordinates are 0")
    builder.emit_accumulate(JACOBIAN, -0.5 * squared_norm)
    return map_elements(unconstrained, lambda element: element * (1 / f.sqrt(squared_norm)))
