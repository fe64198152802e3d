"""The log density of a truncated univariate distribution.

It is normally the log density minus the log of a difference of tail probabilities. That cancels in two cases:
far in a tail, where both logarithms are huge, and on a narrow interval, where the two tails are nearly equal.
There the density is taken relative to its value at one bound, and that ratio is summed or integrated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from ...ir.builder import IrBuilder
from ...ir.expressions import (
    FALSE,
    TRUE,
    Expr,
    as_expr,
    make_load,
    maximum,
    minimum,
    select,
    stop_gradient,
    to_real,
)
from .. import formulas as f
from ..differences import compute_difference
from ..formulas import exp, log
from ..quadrature import emit_quadrature_loop
from ..rare_branches import emit_branch_value
from ..saddle_point import compute_log_ratio
from ..tail_probabilities import NEGLIGIBLE_LOG_RATIO, LogTails
from .univariate import Distribution

_MIN_LOG_TAIL = -1e5
"""Beyond this log probability, a tail is far: the density decays as an exponential until it is negligible."""
_MAX_SMALL_COUNT = 32
"""The upper tail from such a count is never far: each step lowers the log mass by less than 3,000."""
_MIN_RELATIVE_DIFFERENCE = 1e-4
"""An interval is narrow if the log tails at its bounds differ by less than this fraction."""
_INTEGRATED_LOG_RANGE = 48
_MAX_NULL_RULE_RATIO = 1e-6
"""For a smooth integrand, the relative error of the quadrature is about the square of this ratio."""
_TINY_STEP = 1e-100


@dataclass(frozen=True)
class _Interval:
    """A truncation interval within the support, from the bound that is nearer to the median to the other."""

    start: Expr
    end: Expr
    log_density: Callable[[Expr], Expr]

    def compute_log_ratio_at(self, offset: Expr) -> Expr:
        """Return the log density at `start` + `offset`, minus that at `start`."""
        return compute_difference(self.log_density, self.start, self.start + offset, offset)


def _emit_relative_sum(builder: IrBuilder, interval: _Interval) -> Expr:
    """Emit the sum of the mass over `interval`, relative to the mass at its start."""
    offset, total, term = (builder.declare_scalar(value) for value in (0.0, 1.0, 1.0))
    width = interval.end - interval.start
    is_significant = make_load(term) > math.exp(-NEGLIGIBLE_LOG_RATIO)
    with builder.emit_while(is_significant & (f.fabs(make_load(offset)) < f.fabs(width))):
        builder.emit_accumulate(offset, select(width > 0, 1.0, -1.0))
        builder.emit_store(term, exp(interval.compute_log_ratio_at(make_load(offset))))
        builder.emit_accumulate(total, make_load(term))
    return make_load(total)


@dataclass(frozen=True)
class _IntegrationVariable:
    """The change in y, log(y) or logit(y) from `start`, for a support of the reals, (0, inf) or (0, 1).

    A heavy tail is nearly flat in this variable. `odds` is None for y, and 0 for log(y).
    """

    start: Expr
    odds: Expr | None

    def from_variate(self, y: Expr) -> Expr:
        if self.odds is None:
            return y - self.start
        log_ratio = compute_log_ratio(y, self.start)
        if self.odds.is_constant and not self.odds.constant_value:
            return log_ratio
        return log_ratio - compute_log_ratio(1 - y, 1 - self.start, self.start - y)

    def to_offset(self, s: Expr) -> tuple[Expr, Expr, Expr]:
        """Return y, y - `start`, and their derivative with respect to `s`."""
        if self.odds is None:
            return self.start + s, s, as_expr(1.0)
        denominator = 1 + self.odds * exp(s)
        y = self.start * (1 + self.odds) * exp(s) / denominator
        return y, self.start * f.expm1(s) / denominator, y / denominator


def _emit_relative_integral(
    builder: IrBuilder, interval: _Interval, variable: _IntegrationVariable, is_far: Expr, kink: Expr | None
) -> Expr:
    """Emit the integral of the density over `interval`, relative to its start, or NaN if it is inaccurate."""

    def compute_log_ratio_and_jacobian(s: Expr) -> tuple[Expr, Expr]:
        y, offset, jacobian = variable.to_offset(s)
        return compute_difference(interval.log_density, interval.start, y, offset), jacobian

    full_width = variable.from_variate(interval.end)
    step = select(full_width > 0, _TINY_STEP, -_TINY_STEP)
    decay_width = stop_gradient(-_INTEGRATED_LOG_RANGE * step / compute_log_ratio_and_jacobian(step)[0])
    is_cut = is_far & (full_width / decay_width > 1)
    breakpoints = [as_expr(0.0), make_load(builder.declare_scalar(select(is_cut, decay_width, full_width)))]
    if kink is not None:
        fraction = minimum(maximum(variable.from_variate(kink) / breakpoints[1], 0.0), 1.0)
        breakpoints.insert(1, stop_gradient(fraction * breakpoints[1]))
    integral, null_rule = builder.declare_scalar(0.0), builder.declare_scalar(0.0)
    for left, right in pairwise(breakpoints):
        with emit_quadrature_loop(builder, right - left) as node:
            log_ratio, jacobian = compute_log_ratio_and_jacobian(left + node.offset)
            builder.emit_accumulate(integral, node.weight * exp(log_ratio) * jacobian)
            builder.emit_accumulate(null_rule, stop_gradient(node.error_weight * exp(log_ratio) * jacobian))
    magnitude = f.fabs(make_load(integral))
    return select(f.fabs(make_load(null_rule)) < _MAX_NULL_RULE_RATIO * magnitude, magnitude, math.nan)


def _emit_log_relative_mass(
    builder: IrBuilder,
    distribution: Distribution,
    parameters: tuple[Expr, ...],
    interval: _Interval,
    is_far: Expr,
) -> Expr:
    """Emit the log of the probability of `interval` divided by the density at its start."""
    if distribution.is_discrete:
        mass = _emit_relative_sum(builder, interval)
    else:
        support, start = distribution.support_bounds(*parameters), interval.start
        odds = (
            start / (1 - start) if support == (0, 1) else as_expr(0.0) if support == (0, math.inf) else None
        )
        kink = distribution.kink(*parameters) if distribution.kink else None
        mass = _emit_relative_integral(builder, interval, _IntegrationVariable(start, odds), is_far, kink)
    subject = (
        f"{distribution.density_checks.name}: the probability of the truncation interval from {{}} to {{}}"
    )
    bounds = minimum(interval.start, interval.end), maximum(interval.start, interval.end)
    has_mass = f.is_finite(interval.log_density(interval.start))
    if not distribution.is_discrete:
        has_mass &= ~interval.start.equals(interval.end)
    builder.reject_unless(has_mass, f"{subject} is zero", *bounds)
    is_accurate = (mass > 0) & (mass < math.inf)
    builder.reject_unless_accurate(is_accurate, f"{subject} cannot be computed accurately", *bounds)
    return log(mass)


def emit_truncated_log_density(
    builder: IrBuilder,
    distribution: Distribution,
    lower: Expr | None,
    upper: Expr | None,
    y: Expr,
    *parameters: Expr,
) -> Expr:
    """Emit the log density at `y`, given `lower` <= Y <= `upper`. None is no bound."""
    if lower is not None and distribution.condition_on_lower_bound:
        # A parameter that the truncation cancels then has a derivative of exactly zero.
        parameters = distribution.condition_on_lower_bound(to_real(lower), *parameters)

    def emit_tails_at(bound: Expr) -> LogTails:
        arguments = dict(zip(distribution.tail_checks.domains, (to_real(bound), *parameters), strict=True))
        distribution.tail_checks.check_elements(builder, arguments, list(arguments)[:1])
        return distribution.emit_tails(builder, *arguments.values())

    lower_tails = None if lower is None else emit_tails_at(lower - 1 if distribution.is_discrete else lower)
    upper_tails = None if upper is None else emit_tails_at(upper)
    if lower_tails and upper_tails:
        # In the right tail both cdf values round to 1, so the complementary cdf is used there.
        is_left = lower_tails[0] < -f.LOG_TWO
        log_tail = select(is_left, upper_tails[0], lower_tails[1])
        log_excluded_tail = select(is_left, lower_tails[0], upper_tails[1])
        log_probability = f.log_diff_exp(log_tail, log_excluded_tail)
        is_narrow = ~(log_tail - log_excluded_tail > _MIN_RELATIVE_DIFFERENCE * maximum(-log_tail, 1.0))
    elif upper_tails:
        is_left, is_narrow, log_tail, log_probability = TRUE, FALSE, upper_tails[0], upper_tails[0]
    else:
        assert lower_tails is not None
        is_left, is_narrow, log_tail, log_probability = FALSE, FALSE, lower_tails[1], lower_tails[1]
    is_small_count = (
        distribution.is_discrete and not upper_tails and lower is not None and lower.high <= _MAX_SMALL_COUNT
    )
    is_far = FALSE if is_small_count else ~(log_tail > _MIN_LOG_TAIL)
    is_relative = is_far | is_narrow

    support_lower, support_upper = map(to_real, distribution.support_bounds(*parameters))
    first = support_lower if lower is None else maximum(lower, support_lower)
    last = support_upper if upper is None else minimum(upper, support_upper)
    interval = _Interval(
        select(is_left, last, first),
        select(is_left, first, last),
        lambda x: distribution.log_density(x, *parameters),
    )
    # Two branches, because only the second depends on `y`: the first can be hoisted out of a loop.
    log_relative_mass = emit_branch_value(
        builder,
        is_relative,
        lambda: _emit_log_relative_mass(builder, distribution, parameters, interval, is_far),
    )
    log_relative_density = emit_branch_value(
        builder,
        is_relative,
        lambda: compute_difference(interval.log_density, interval.start, y, y - interval.start),
    )
    return (
        distribution.emit_log_density(builder, y, *parameters, is_masked=is_relative)
        - select(is_relative, 0.0, log_probability)
        + (log_relative_density - log_relative_mass)
    )
