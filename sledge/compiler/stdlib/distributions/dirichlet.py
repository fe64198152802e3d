"""The Dirichlet distribution."""

from functools import partial

from sledge.frontend.stan.types import VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, keep_gradient_only, select, stop_gradient
from ...ir.values import Value, copy_value, make_vector, materialize_value, require_same_size, sum_elements
from .. import formulas as f
from ..broadcasting import BroadcastArguments, make_vector_rng_type_rule
from ..constraint_checks import ConstraintChecker
from ..domains import POSITIVE
from ..functions.reductions import softmax
from ..rare_branches import emit_branch_value
from ..registry import builtin
from ..saddle_point import compute_gamma_log_kernel
from ..views import map_elements
from .categorical import check_simplex_argument
from .large_arguments import (
    emit_has_large_element,
    select_saddle_point,
)


def check_concentrations(builder: IrBuilder, name: str, alpha: Value) -> Value:
    """Check that every element of `alpha` is positive, and return it materialized."""
    alpha = materialize_value(builder, alpha)
    ConstraintChecker(builder, f"{name}: alpha").check_elements(alpha, POSITIVE)
    return alpha


def _emit_dirichlet_saddle_point(builder: IrBuilder, theta: Value, alpha: Value) -> Expr:
    """Emit the log density as gamma densities at sum(`alpha`) `theta`, conditioned on their sum.

    The rounding error in the sum of `theta`, which sum(`alpha`) would magnify, has no first-order effect.
    """
    total = sum_elements(builder, alpha)

    def compute_term(i: Expr) -> Expr:
        shape, p = alpha.at(i), stop_gradient(theta.at(i))
        direct = f.multiply_log(shape - 1, p) + shape * f.log(total) - total * p - f.lgamma(shape)
        term = select_saddle_point(
            shape, direct, lambda: compute_gamma_log_kernel(shape, total * p) - f.log(p)
        )
        return term + keep_gradient_only(f.multiply_log(stop_gradient(shape) - 1, theta.at(i)))

    return builder.emit_sum(alpha.shape[0], compute_term) - compute_gamma_log_kernel(total, total)


@builtin("dirichlet_lpdf", "vectors, vectors -> real")
def _dirichlet_lpdf(builder: IrBuilder, thetas: Value, alphas: Value) -> Expr:
    size = require_same_size(builder, "dirichlet", thetas.shape[-1], alphas.shape[-1])
    thetas, alphas = materialize_value(builder, thetas), check_concentrations(builder, "dirichlet", alphas)
    has_large_alpha = emit_has_large_element(builder, alphas)

    # The direct formula is masked and not branched around, so the passes can still optimize its loops.
    def emit_log_kernel(theta: Value, alpha: Value) -> Expr:
        theta = check_simplex_argument(builder, "dirichlet", theta)
        return builder.emit_sum(
            size,
            lambda i: f.multiply_log(select(has_large_alpha, 0.0, alpha.at(i) - 1), theta.at(i)),
        )

    def emit_log_normalizer(alpha: Value) -> Expr:
        log_gamma_sum = sum_elements(builder, map_elements(alpha, f.lgamma))
        return select(has_large_alpha, 0.0, f.lgamma(sum_elements(builder, alpha)) - log_gamma_sum)

    batch = BroadcastArguments(builder, "dirichlet", [thetas, alphas], [1, 1])
    repeat_count = 1 if alphas.type.array_rank else batch.batch_size
    direct = batch.emit_sum(emit_log_kernel) + repeat_count * BroadcastArguments(
        builder, "dirichlet", [alphas], [1]
    ).emit_sum(emit_log_normalizer)
    return direct + emit_branch_value(
        builder, has_large_alpha, lambda: batch.emit_sum(partial(_emit_dirichlet_saddle_point, builder))
    )


def draw_log_gamma(builder: IrBuilder, shape: Expr) -> Expr:
    """Emit the log of a gamma draw, as log gamma(`shape` + 1) - exponential / `shape`.

    For a small `shape`, the gamma draw itself would underflow to zero.
    """
    return (
        f.log(builder.call_rng("standard_gamma", shape + 1))
        - builder.call_rng("standard_exponential") / shape
    )


def draw_dirichlet(builder: IrBuilder, alpha: Value) -> Value:
    """Emit a Dirichlet draw by normalizing independent gamma draws on the log scale."""
    return softmax(
        builder,
        copy_value(
            builder, make_vector(alpha.shape[0], lambda i: draw_log_gamma(builder, alpha.at(i)))
        ).value,
    )


@builtin("dirichlet_rng", "vectors", result_rule=make_vector_rng_type_rule(0))
def _dirichlet_rng(builder: IrBuilder, alphas: Value) -> Value:
    batch = BroadcastArguments(
        builder, "dirichlet_rng", [check_concentrations(builder, "dirichlet_rng", alphas)], [1]
    )
    return batch.emit_draws(VECTOR, alphas.shape[-1:], lambda alpha: draw_dirichlet(builder, alpha))
