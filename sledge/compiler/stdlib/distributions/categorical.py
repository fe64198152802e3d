"""The categorical distribution."""

import math

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, minimum, select
from ...ir.values import Value, materialize_value, sum_elements
from .. import formulas as f
from ..broadcasting import BroadcastArguments
from ..constraint_checks import ConstraintChecker
from ..domains import FINITE
from ..functions.reductions import cumulative_sum, emit_log_sum_exp_shift
from ..registry import builtin
from ..views import map_elements


def get_category_index(builder: IrBuilder, name: str, outcome: Expr, category_count: Expr) -> Expr:
    """Check that `outcome` is from 1 to `category_count`, and return it as a zero-based index."""
    message = f"{name}: the outcome is {{}}, but must be from 1 to {{}}"
    builder.reject_unless((outcome >= 1) & (outcome <= category_count), message, outcome, category_count)
    return outcome - 1


def check_simplex_argument(builder: IrBuilder, name: str, theta: Value) -> Value:
    """Check that `theta` is a simplex, and return it materialized."""
    theta = materialize_value(builder, theta)
    ConstraintChecker(builder, f"{name}: the simplex theta").check_simplex(theta)
    return theta


def center_logits(builder: IrBuilder, name: str, beta: Value, *, always: bool = False) -> tuple[Value, Expr]:
    """Check the log odds `beta`. Return them minus their maximum, and the sum of the exponentials of those.

    An element may be -inf, for a category of probability 0. `always` is as for `check_domain`.
    """
    beta = materialize_value(builder, beta)
    builder.require(beta.shape[0] > 0, f"{name} needs at least one category")
    checker = ConstraintChecker(builder, f"{name}: the log odds other than -inf")
    checker.check_elements(
        map_elements(beta, lambda x: select(x.equals(-math.inf), 0.0, x)), FINITE, always=always
    )
    shift = emit_log_sum_exp_shift(builder, beta)
    centered = map_elements(beta, lambda x: x - shift)
    weight_sum = sum_elements(builder, map_elements(centered, f.exp))
    if always or builder.check_finite:
        builder.reject_unless(weight_sum > 0, f"{name}: the log odds are all -inf, but one must be finite")
    return centered, weight_sum


def get_category_weights(builder: IrBuilder, name: str, beta: Value) -> Value:
    """Check the log odds `beta` of a draw, and return the unnormalized probabilities of the categories."""
    return map_elements(center_logits(builder, name, beta, always=True)[0], f.exp)


@builtin("categorical_lpmf", "ints, vector -> real")
def _categorical_lpmf(builder: IrBuilder, outcomes: Value, theta: Value) -> Expr:
    theta = check_simplex_argument(builder, "categorical", theta)
    # Take the log after indexing, because an unobserved category may have probability 0.
    return BroadcastArguments(builder, "categorical", [outcomes], [0]).emit_sum(
        lambda outcome: f.log(
            theta.at(get_category_index(builder, "categorical", outcome.at(), theta.shape[0]))
        )
    )


@builtin("categorical_logit_lpmf", "ints, vector -> real")
def categorical_logit_lpmf(builder: IrBuilder, outcomes: Value, beta: Value) -> Expr:
    name = "categorical_logit"
    beta, weight_sum = center_logits(builder, name, beta)
    batch = BroadcastArguments(builder, name, [outcomes], [0])
    # `minimum` changes no value. It keeps the passes from adding a logit and the maximum to the target apart.
    outcome_logit_sum = batch.emit_sum(
        lambda outcome: minimum(beta.at(get_category_index(builder, name, outcome.at(), beta.shape[0])), 0.0)
    )
    return outcome_logit_sum - batch.batch_size * f.log(weight_sum)


def draw_category(builder: IrBuilder, weights: Value) -> Expr:
    """Emit a one-based categorical draw by inverse transform sampling. `weights` need not be normalized."""
    cumulative_weights = cumulative_sum(builder, weights)
    last_index = weights.shape[0] - 1
    threshold = builder.call_rng("standard_uniform") * cumulative_weights.at(last_index)
    return 1 + builder.emit_sum(last_index, lambda i: cumulative_weights.at(i) <= threshold, "int")


builtin("categorical_rng", "vector -> int")(
    lambda builder, theta: draw_category(builder, check_simplex_argument(builder, "categorical_rng", theta))
)
builtin("categorical_logit_rng", "vector -> int")(
    lambda builder, beta: draw_category(builder, get_category_weights(builder, "categorical_logit_rng", beta))
)
