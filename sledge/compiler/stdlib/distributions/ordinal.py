"""The ordered logistic and ordered probit distributions (cumulative link models).

The outcome is the index of the interval between cutpoints that contains the linear predictor plus noise.
"""

from collections.abc import Callable

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, maximum, minimum, select, to_real
from ...ir.values import Value, materialize_value
from .. import formulas as f
from ..broadcasting import BroadcastArguments
from ..constraint_checks import ConstraintChecker
from ..domains import FINITE, check_domain
from ..registry import builtin
from .categorical import get_category_index

_IntervalLogProbability = Callable[[Expr, Expr, Expr, Expr, Expr], Expr]
"""Maps (low, high, width, has_low, has_high) to log P(low < noise < high). A missing bound is infinite.

`width` is the difference of the cutpoints, which is more accurate than high - low.
"""
_MAX_NARROW_LOG_DENSITY_CHANGE = 0.01
"""If the normal log density changes by less over an interval, the difference of its log cdfs cancels."""
_NORMAL_ASYMPTOTIC_THRESHOLD = -200
"""Below this z, the derivative of the normal log cdf is -(z + 1 / z) to eight digits."""


def _compute_logistic_interval_log_probability(
    low: Expr, high: Expr, width: Expr, has_low: Expr, has_high: Expr
) -> Expr:
    """Return log P(`low` < X < `high`) for a standard logistic X. A missing bound is infinite."""
    two_sided_term = select(has_low & has_high, f.log1m_exp(-width), 0.0)
    return (
        select(has_low, f.log1m_inv_logit(low), 0.0)
        + select(has_high, f.log_inv_logit(high), 0.0)
        + two_sided_term
    )


def _compute_normal_interval_log_probability(
    low: Expr, high: Expr, width: Expr, has_low: Expr, has_high: Expr
) -> Expr:
    """Return log P(`low` < X < `high`) for a standard normal X. A missing bound is infinite.

    Reflect the interval into the lower tail, where the log cdf is accurate. Integrate the density of a narrow
    interval by its Taylor series.
    """
    is_reflected, is_two_sided = ~has_high | (has_low & (low > 0)), has_low & has_high
    upper = select(is_reflected, -low, high)
    middle = upper - 0.5 * width
    larger, smaller = f.normal_lcdf(upper), f.normal_lcdf(select(is_reflected, -high, low))
    log_ratio = select(upper < _NORMAL_ASYMPTOTIC_THRESHOLD, width * (middle + 1 / middle), smaller - larger)
    is_narrow = width * (1 + f.fabs(middle)) < _MAX_NARROW_LOG_DENSITY_CHANGE
    narrow = (
        f.standard_normal_lpdf(middle) + f.log(width) + (f.square(middle) - 1) * f.square(width) * (1 / 24)
    )
    two_sided = select(is_narrow, narrow, larger + f.log1m_exp(log_ratio))
    return select(is_two_sided, two_sided, select(has_low | has_high, larger, 0.0))


def _register_ordinal_family(
    name: str, interval_log_probability: _IntervalLogProbability, draw_noise: Callable[[IrBuilder], Expr]
) -> None:
    """Register `<name>_lpmf` and `<name>_rng` for one distribution of the latent noise."""

    def check_cutpoints(builder: IrBuilder, cutpoints: Value, *, always: bool = False) -> Value:
        cutpoints = materialize_value(builder, cutpoints)
        checker = ConstraintChecker(builder, f"{name}: the vector of cutpoints")
        checker.check_elements(cutpoints, FINITE, always=always)
        if cutpoints.type.array_rank:
            with checker.iterate_rows(cutpoints, "array element") as checker_and_row:
                ConstraintChecker.check_increasing(*checker_and_row)
        else:
            checker.check_increasing(cutpoints)
        return cutpoints

    @builtin(f"{name}_lpmf", "ints, reals, vector|vector[] -> real")
    def emit_lpmf(builder: IrBuilder, outcomes: Value, predictors: Value, cutpoints: Value) -> Expr:
        cutpoint_count = cutpoints.shape[-1]

        def emit_term(outcome: Value, predictor: Value, cutpoint_vector: Value) -> Expr:
            k = get_category_index(builder, name, outcome.at(), cutpoint_count + 1)
            eta = to_real(predictor.at())
            check_domain(builder, f"{name}: eta", FINITE, eta)
            low = cutpoint_vector.at(maximum(k - 1, 0))
            high = cutpoint_vector.at(minimum(k, cutpoint_count - 1))
            return interval_log_probability(low - eta, high - eta, high - low, k > 0, k < cutpoint_count)

        arguments = outcomes, predictors, check_cutpoints(builder, cutpoints)
        return BroadcastArguments(builder, name, arguments, [0, 0, 1]).emit_sum(emit_term)

    @builtin(f"{name}_rng", "real, vector -> int")
    def emit_rng(builder: IrBuilder, eta: Expr, cutpoints: Value) -> Expr:
        check_domain(builder, f"{name}: eta", FINITE, eta, always=True)
        cutpoints, noise = check_cutpoints(builder, cutpoints, always=True), draw_noise(builder)
        return 1 + builder.emit_sum(cutpoints.shape[0], lambda k: cutpoints.at(k) - eta < noise, "int")


_register_ordinal_family(
    "ordered_logistic",
    _compute_logistic_interval_log_probability,
    lambda builder: builder.call_rng("logistic", 0, 1),
)
_register_ordinal_family(
    "ordered_probit",
    _compute_normal_interval_log_probability,
    lambda builder: builder.call_rng("standard_normal"),
)
