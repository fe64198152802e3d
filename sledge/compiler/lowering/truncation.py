"""Lowering of truncated distribution statements, `y ~ distribution(...) T[lower, upper]`."""

import math
from functools import partial

from sledge.frontend.stan import ast

from ..ir.expressions import FALSE, TRUE, Expr, select, to_real
from ..ir.statements import TARGET
from ..ir.values import Value, broadcast_formula, make_scalar
from ..stdlib import LIBRARY
from ..stdlib.distributions.truncated import emit_truncated_log_density
from ..stdlib.distributions.univariate import DISTRIBUTIONS
from ..stdlib.formulas import is_finite, log_diff_exp
from .expressions import ExpressionLowering
from .target import emit_increment

_MIN_RELATIVE_DIFFERENCE = 1e-9
"""If two log cdfs differ by less than this fraction, their difference has fewer than seven correct digits."""


def lower_truncated_statement(expressions: ExpressionLowering, statement: ast.Tilde) -> None:
    """Add the truncated log density of `statement` to the target, or -inf if a variate is out of bounds."""
    builder, density = expressions.builder, statement.density
    family = density.name.rpartition("_")[0]
    lower, upper = (
        expressions.lower_scalar(bound) if bound else None for bound in (statement.lower, statement.upper)
    )
    arguments = [expressions.lower_value(argument) for argument in density.arguments]
    if density.definition or statement.tail_definition:
        log_density = expressions.lower_value(density)
        emit_increment(builder, TARGET, log_density)
        terms = _lower_user_defined_normalizer(
            expressions, statement, lower, upper, arguments, log_density.at()
        )
    else:
        distribution = DISTRIBUTIONS[family]
        terms = distribution.density_checks.broadcast_formula(
            builder, partial(emit_truncated_log_density, builder, distribution, lower, upper), arguments
        )
    emit_increment(builder, TARGET, terms)

    def compute_log_indicator(y: Expr) -> Expr:
        inside = (TRUE if lower is None else y >= lower) & (TRUE if upper is None else y <= upper)
        return select(inside, 0.0, -math.inf)

    emit_increment(builder, TARGET, broadcast_formula(builder, family, compute_log_indicator, arguments[0]))


def _lower_user_defined_normalizer(
    expressions: ExpressionLowering,
    statement: ast.Tilde,
    lower: Expr | None,
    upper: Expr | None,
    arguments: list[Value],
    log_density: Expr,
) -> Value:
    """Return minus the log probability of the interval, from the one tail function that the bounds require.

    The function is not applied elementwise. `log_density` is that of the variate before truncation.
    """
    builder, (variate, *parameters) = expressions.builder, arguments
    family, _, suffix = statement.density.name.rpartition("_")
    exclusive_lower = lower - 1 if lower is not None and suffix == "lpmf" else lower
    name = f"{family}_{'lccdf' if upper is None else 'lcdf'}"

    def call_tail(bound: Expr) -> Expr:
        tail_arguments = [make_scalar(bound), *parameters]
        if statement.tail_definition:
            return expressions.inline_call(statement.tail_definition, tail_arguments).at()
        return LIBRARY[name].emit_call(builder, *tail_arguments).at()

    log_probability, *excluded = [call_tail(bound) for bound in (upper, exclusive_lower) if bound is not None]
    is_summed = variate.shape and any(parameter.shape for parameter in parameters)
    if excluded:
        if is_summed:
            builder.require(FALSE, f"{name} sums over the elements; truncate them one by one, in a loop")
        # Equal log cdfs alone would not distinguish a probability of zero from cancellation.
        assert exclusive_lower is not None and upper is not None
        has_mass = (exclusive_lower < upper) & is_finite(log_density)
        builder.reject_unless(has_mass, f"{family}: the truncated density is zero")
        builder.reject_unless_accurate(
            excluded[0] < (1 + _MIN_RELATIVE_DIFFERENCE) * log_probability,
            f"{name} is {{}} and {{}} at the truncation bounds, too close to give the interval's probability",
            excluded[0],
            log_probability,
        )
        log_probability = log_diff_exp(log_probability, excluded[0])
    count = to_real(1 if is_summed else variate.size)
    return make_scalar(select(count > 0, -count * log_probability, 0.0))
