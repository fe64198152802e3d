"""Pairs of a log cdf and a log ccdf: deriving one from the other, and the normal and logistic pairs."""

import math

from ..ir.expressions import Expr, select
from . import formulas as f
from .formulas import exp

LogTails = tuple[Expr, Expr]
"""The log cdf and the log ccdf at a point: log P(Y <= y) and log P(Y > y)."""

NEGLIGIBLE_LOG_RATIO = 40
"""A term smaller than a sum by a factor of exp(40) does not change that sum in double precision."""


def derive_tails_from_smaller(is_lower: Expr, log_smaller: Expr) -> LogTails:
    """Return both log tails from that of the smaller tail, which is the lower one if `is_lower`.

    The complement of the smaller probability loses no precision. Nor does that of a larger one, provided that
    its logarithm has full relative precision.
    """
    log_larger = f.log1m_exp(log_smaller)
    return select(is_lower, log_smaller, log_larger), select(is_lower, log_larger, log_smaller)


def swap_tails(tails: LogTails) -> LogTails:
    """Exchange the log cdf and the log ccdf, as for a decreasing transform of the variate."""
    return tails[1], tails[0]


def clamp_tails_to_support(is_at_lower_bound: Expr, is_at_upper_bound: Expr, tails: LogTails) -> LogTails:
    """Replace `tails` at the support's endpoints with exact values that have zero gradient.

    The formulas would evaluate 0 * infinity there.
    """
    lower, upper = tails
    return (
        select(is_at_lower_bound, -math.inf, select(is_at_upper_bound, 0.0, lower)),
        select(is_at_lower_bound, 0.0, select(is_at_upper_bound, -math.inf, upper)),
    )


def compute_normal_tails(z: Expr) -> LogTails:
    """Return the log cdf and the log ccdf of the standard normal distribution at `z`."""
    return f.normal_lcdf(z), f.normal_lcdf(-z)


def compute_logistic_tails(z: Expr) -> LogTails:
    """Return the log cdf and the log ccdf of the standard logistic distribution at `z`."""
    return f.log_inv_logit(z), f.log1m_inv_logit(z)


def derive_tails_from_lccdf(lccdf: Expr) -> LogTails:
    """Return the log cdf and the log ccdf, given the latter (the log survival function)."""
    return f.log1m_exp(lccdf), lccdf


def derive_tails_from_log_hazard(log_hazard: Expr) -> LogTails:
    """Return both log tails from the log cumulative hazard, which equals the log cdf for a tiny hazard."""
    lower, upper = derive_tails_from_lccdf(-exp(log_hazard))
    return select(log_hazard < -NEGLIGIBLE_LOG_RATIO, log_hazard, select(log_hazard > 7, 0.0, lower)), upper
