"""The skew normal and the exponentially modified normal distributions.

Their formulas factor the normal density out of each normal tail, which leaves the scaled complementary error
function. The large exponents then combine analytically.
"""

import math

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, maximum, select, stop_gradient, sum_exprs
from .. import formulas as f
from ..domains import ANY, FINITE, POSITIVE
from ..formulas import exp, log, log1p, square
from ..quadrature import TWO_POINT_NODES, emit_integral
from ..tail_probabilities import NEGLIGIBLE_LOG_RATIO, LogTails, derive_tails_from_smaller
from .continuous import draw_exponential, draw_normal, register_location_scale, standardize
from .univariate import IterativeTails, register_distribution

_MEAN_EXCESS_COEFFICIENTS = (1, -2, 10, -74, 706, -8162, 110410, -1708394)
"""The asymptotic series of w E[Z - w | Z > w] in 1 / w^2, for a standard normal Z."""


def _compute_scaled_tail(w: Expr) -> Expr:
    """Return P(Z > `w`) exp(`w`^2 / 2) for a standard normal Z. It saturates at 1e195."""
    return 0.5 * f.erfcx(math.sqrt(0.5) * maximum(w, -30.0))


def _compute_mean_excess(w: Expr) -> Expr:
    """Return E[Z - `w` | Z > `w`], which is minus the logarithmic derivative of `_compute_scaled_tail`."""
    series = f.evaluate_polynomial(_MEAN_EXCESS_COEFFICIENTS, square(1 / w)) / w
    return select(w > 20, series, 1 / (math.sqrt(2 * math.pi) * _compute_scaled_tail(w)) - w)


def _emit_skew_normal_tails(builder: IrBuilder, z: Expr, alpha: Expr) -> LogTails:
    """Emit the log tails of the standard skew normal by quadrature.

    The usual formula with Owen's T function suffers catastrophic cancellation in the light tail. After a
    reflection to `alpha` >= 0, both tails follow from the light one, below -|`z`|.
    """
    is_reflected = alpha < 0
    z, alpha = select(is_reflected, -z, z), select(is_reflected, -alpha, alpha)
    distance, precision = -f.negative_abs(z), 1 + square(alpha)
    squared_width = 2 * NEGLIGIBLE_LOG_RATIO / precision
    scaled_light_tail = math.sqrt(2 / math.pi) * emit_integral(
        builder,
        lambda s: exp(-precision * s * (distance + 0.5 * s)) * _compute_scaled_tail(alpha * (distance + s)),
        stop_gradient(squared_width / (distance + f.sqrt(square(distance) + squared_width))),
    )
    log_light_tail = log(scaled_light_tail) - 0.5 * precision * square(distance)
    log_lower = select(z > 0, log(f.erf(math.sqrt(0.5) * z) + exp(log_light_tail)), log_light_tail)
    scaled_upper = 2 * _compute_scaled_tail(z) - exp(-0.5 * square(alpha * z)) * scaled_light_tail
    is_lower = ~(z > 0) | (log_lower < -f.LOG_TWO)
    lower, upper = derive_tails_from_smaller(
        is_lower, select(is_lower, log_lower, log(scaled_upper) - 0.5 * square(z))
    )
    return select(is_reflected, upper, lower), select(is_reflected, lower, upper)


def _draw_skew_normal(builder: IrBuilder, alpha: Expr) -> Expr:
    return (alpha * f.fabs(draw_normal(builder)) + draw_normal(builder)) / f.hypot(alpha, 1)


register_location_scale(
    "skew_normal",
    {"xi": FINITE, "omega": POSITIVE, "alpha": FINITE},
    lambda z, alpha: f.LOG_TWO + f.standard_normal_lpdf(z) + f.normal_lcdf(alpha * z),
    IterativeTails(_emit_skew_normal_tails),
    _draw_skew_normal,
)


def _compute_log_crossing_probability(y: Expr, mu: Expr, sigma: Expr, rate: Expr) -> Expr:
    """Return log P(X <= y < X + E) for X ~ normal(`mu`, `sigma`) and E ~ exponential(`rate`)."""
    z = standardize(y, mu, sigma)
    w = rate * sigma - z
    scaled_tail = _compute_scaled_tail(-f.negative_abs(w))
    return select(w > 0, -0.5 * square(z), 0.5 * square(rate * sigma) - rate * (y - mu)) + log(
        select(w > 0, scaled_tail, 1 - scaled_tail * exp(-0.5 * square(w)))
    )


def _compute_exp_mod_normal_tails(y: Expr, mu: Expr, sigma: Expr, rate: Expr) -> LogTails:
    """Return the log tails, which are those of the normal part minus and plus the crossing probability."""
    z, standard_rate = standardize(y, mu, sigma), rate * sigma
    log_crossing = _compute_log_crossing_probability(y, mu, sigma, rate)
    scaled_crossing = _compute_scaled_tail(standard_rate - z)
    # log(crossing probability / normal cdf). At a small rate it is near 0, so it is integrated.
    log_ratio = select(
        standard_rate < 0.01 * maximum(-z, 1.0),
        -0.5
        * standard_rate
        * sum_exprs(_compute_mean_excess(t * standard_rate - z) for t in TWO_POINT_NODES),
        select(z > 0, log_crossing - f.normal_lcdf(z), log(scaled_crossing / _compute_scaled_tail(-z))),
    )
    log_lower = f.normal_lcdf(z) + f.log1m_exp(log_ratio)
    log_upper = log_crossing + log1p(_compute_scaled_tail(z) / scaled_crossing)
    is_lower = ~(z > 0) | (log_upper > -f.LOG_TWO)
    return derive_tails_from_smaller(is_lower, select(is_lower, log_lower, log_upper))


register_distribution(
    "exp_mod_normal",
    {"y": ANY, "mu": FINITE, "sigma": POSITIVE, "lambda": POSITIVE},
    lambda y, mu, sigma, rate: log(rate) + _compute_log_crossing_probability(y, mu, sigma, rate),
    tails=_compute_exp_mod_normal_tails,
    rng=lambda builder, mu, sigma, rate: mu + sigma * draw_normal(builder) + draw_exponential(builder) / rate,
)
