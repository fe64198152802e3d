"""The multinomial and Dirichlet-multinomial distributions."""

import math
from collections.abc import Callable

from sledge.frontend.stan.types import Type

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, keep_gradient_only, make_load, minimum, select, stop_gradient, to_int
from ...ir.values import Value, materialize_value, require_same_size, sum_elements
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import COUNT
from ..functions.reductions import cumulative_sum
from ..registry import builtin
from ..stirling import log_beta
from ..views import WriteOnceContainer, as_reals, map_elements
from .categorical import center_logits, check_simplex_argument, get_category_weights
from .count_formulas import (
    compute_neg_binomial_lpmf,
    compute_poisson_lpmf,
    compute_poisson_saddle_point,
)
from .dirichlet import check_concentrations, draw_dirichlet
from .large_arguments import emit_has_large_element


def _check_counts(builder: IrBuilder, name: str, counts: Value, parameter: Value) -> Value:
    """Check that `counts` is non-negative and as long as `parameter`, and return it materialized as reals."""
    require_same_size(builder, name, counts.shape[0], parameter.shape[0])
    counts = materialize_value(builder, as_reals(counts))
    ConstraintChecker(builder, f"{name}: the counts").check_elements(counts, COUNT)
    return counts


def _emit_multinomial_lpmf(
    builder: IrBuilder, counts: Value, theta: Value, compute_log_power: Callable[[Expr], Expr]
) -> Expr:
    """Emit the log mass. `compute_log_power(i)` is `counts[i]` log(`theta[i]`).

    With a large count, its value is that of Poisson masses conditioned on their sum.
    """
    has_large_count, total = emit_has_large_element(builder, counts), sum_elements(builder, counts)

    def compute_term(i: Expr) -> Expr:
        count, log_power = counts.at(i), compute_log_power(i)
        poisson_term = compute_poisson_lpmf(count, total * theta.at(i), log_power + count * f.log(total))
        return select(has_large_count, stop_gradient(poisson_term) + keep_gradient_only(log_power), log_power)

    terms = builder.emit_sum(theta.shape[0], compute_term)
    log_factorial_sum = sum_elements(builder, map_elements(counts, lambda count: f.lgamma(count + 1)))
    log_coefficient = f.lgamma(total + 1) - log_factorial_sum
    return terms + select(has_large_count, -compute_poisson_saddle_point(total, total), log_coefficient)


@builtin("multinomial_lpmf", "int[], vector -> real")
def _multinomial_lpmf(builder: IrBuilder, counts: Value, theta: Value) -> Expr:
    counts = _check_counts(builder, "multinomial", counts, theta)
    theta = check_simplex_argument(builder, "multinomial", theta)
    return _emit_multinomial_lpmf(builder, counts, theta, lambda i: f.multiply_log(counts.at(i), theta.at(i)))


@builtin("multinomial_logit_lpmf", "int[], vector -> real")
def _multinomial_logit_lpmf(builder: IrBuilder, counts: Value, beta: Value) -> Expr:
    counts = _check_counts(builder, "multinomial_logit", counts, beta)
    beta, weight_sum = center_logits(builder, "multinomial_logit", beta)
    log_normalizer = builder.emit_temporary(f.log(weight_sum))
    log_theta = map_elements(beta, lambda logit: logit - log_normalizer)

    def compute_log_power(i: Expr) -> Expr:
        count, log_p = counts.at(i), log_theta.at(i)
        return select(log_p.equals(-math.inf), select(count > 0, -math.inf, 0.0), count * log_p)

    return _emit_multinomial_lpmf(builder, counts, map_elements(log_theta, f.exp), compute_log_power)


@builtin("dirichlet_multinomial_lpmf", "int[], vector -> real")
def _dirichlet_multinomial_lpmf(builder: IrBuilder, counts: Value, alpha: Value) -> Expr:
    """Emit the log mass; with a large count, as negative binomial masses conditioned on their sum."""
    counts = _check_counts(builder, "dirichlet_multinomial", counts, alpha)
    alpha = check_concentrations(builder, "dirichlet_multinomial", alpha)
    has_large_count = emit_has_large_element(builder, counts)
    total_count, total_alpha = sum_elements(builder, counts), sum_elements(builder, alpha)
    # The result does not depend on these shared odds. This value puts the total count at its mean.
    log_odds = stop_gradient(f.log(total_count / total_alpha))

    def compute_term(count: Expr, concentration: Expr) -> Expr:
        log_multiset_coefficient = select(
            count.equals(0), 0.0, -f.log(count) - log_beta(concentration, count)
        )
        neg_binomial_term = compute_neg_binomial_lpmf(count, concentration, log_odds)
        return select(has_large_count, neg_binomial_term, log_multiset_coefficient)

    category_terms = builder.emit_sum(alpha.shape[0], lambda i: compute_term(counts.at(i), alpha.at(i)))
    return category_terms - compute_term(total_count, total_alpha)


def _draw_multinomial(builder: IrBuilder, name: str, weights: Value, trials: Expr) -> Value:
    """Emit a multinomial draw by the conditional binomial method, from the last category to the first.

    `weights` need not be normalized.
    """
    builder.reject_unless(
        trials >= 0, f"{name}: the number of trials is {{}}, but must be non-negative", trials
    )
    weights, size = materialize_value(builder, weights), weights.shape[0]
    cumulative_weights, remaining_trials = cumulative_sum(builder, weights), builder.declare_scalar(trials)
    counts = WriteOnceContainer(builder, Type("int", 1), size)
    with builder.emit_loop(size) as iteration:
        i = size - 1 - iteration
        conditional_probability = select(
            weights.at(i) > 0, minimum(weights.at(i) / cumulative_weights.at(i), 1.0), 0.0
        )
        counts.set_element(
            to_int(builder.call_rng("binomial", conditional_probability, make_load(remaining_trials))), i
        )
        builder.emit_accumulate(remaining_trials, -counts.at(i))
    return counts.value


@builtin("multinomial_rng", "vector, int -> int[]")
def _multinomial_rng(builder: IrBuilder, theta: Value, trials: Expr) -> Value:
    name = "multinomial_rng"
    return _draw_multinomial(builder, name, check_simplex_argument(builder, name, theta), trials)


@builtin("multinomial_logit_rng", "vector, int -> int[]")
def _multinomial_logit_rng(builder: IrBuilder, beta: Value, trials: Expr) -> Value:
    name = "multinomial_logit_rng"
    return _draw_multinomial(builder, name, get_category_weights(builder, name, beta), trials)


@builtin("dirichlet_multinomial_rng", "vector, int -> int[]")
def _dirichlet_multinomial_rng(builder: IrBuilder, alpha: Value, trials: Expr) -> Value:
    name = "dirichlet_multinomial_rng"
    return _draw_multinomial(
        builder, name, draw_dirichlet(builder, check_concentrations(builder, name, alpha)), trials
    )
