"""The log density of a finite mixture, from the mixing weights and the components' log densities."""

import math

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, select
from ...ir.values import Value, make_vector, materialize_value, require_same_size, sum_elements
from .. import formulas as f
from ..broadcasting import BroadcastArguments
from ..constraint_checks import ConstraintChecker
from ..domains import PROBABILITY
from ..functions.reductions import emit_log_sum_exp_shift
from ..registry import builtin
from ..views import as_reals

MAX_LOG_PARTIAL = 690.0
"""Caps the log of a derivative with respect to a zero probability, so its product with zero is not NaN."""


def emit_mixture_terms(builder: IrBuilder, weights: Value, log_densities: Value) -> tuple[Value, Expr]:
    """Return the vector of `weights[k]` exp(`log_densities[k]` - shift), and the shift.

    The shift is the largest log density with a positive weight, so not all the terms underflow.
    """
    size, log_densities = weights.shape[0], materialize_value(builder, log_densities)
    shift = emit_log_sum_exp_shift(
        builder, make_vector(size, lambda k: select(weights.at(k) > 0, log_densities.at(k), -math.inf))
    )

    def get_term(k: Expr) -> Expr:
        exponent = log_densities.at(k) - shift
        is_positive = weights.at(k) > 0
        # A NaN fails the comparison, so it only propagates from a component with a positive weight.
        cap, fallback = (select(is_positive, bound, MAX_LOG_PARTIAL) for bound in (math.inf, math.nan))
        return weights.at(k) * f.exp(select(exponent <= cap, exponent, fallback))

    return make_vector(size, get_term), shift


def emit_log_mixture(builder: IrBuilder, weights: Value, log_densities: Value) -> Expr:
    """Emit the log of the sum of `weights[k]` exp(`log_densities[k]`). `weights` is read repeatedly."""
    terms, shift = emit_mixture_terms(builder, weights, log_densities)
    return shift + f.log(sum_elements(builder, terms))


@builtin("log_mix", "real[]|vector|row_vector, real[]|vectors -> real")
def _log_mix(builder: IrBuilder, weights: Value, log_densities: Value) -> Expr:
    """Return the weighted log-sum-exp of `log_densities`, summed over the vectors of an array."""
    require_same_size(builder, "log_mix", weights.shape[0], log_densities.shape[-1])
    weights = materialize_value(builder, as_reals(weights))
    ConstraintChecker(builder, "log_mix: the weights").check_elements(weights, PROBABILITY)
    return BroadcastArguments(builder, "log_mix", [as_reals(log_densities)], [1]).emit_sum(
        lambda component_log_densities: emit_log_mixture(builder, weights, component_log_densities)
    )
