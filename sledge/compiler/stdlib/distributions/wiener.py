"""The Wiener first-passage time distribution of the drift-diffusion model."""

import math

from ...ir.expressions import Expr, select
from .. import formulas as f
from ..domains import FINITE, NONNEGATIVE, POSITIVE, PROPORTION
from ..formulas import exp, log, log1p, square
from .univariate import register_distribution


def _compute_expm1(x: Expr) -> Expr:
    """Return exp(`x`) - 1 for `x` <= 0. Unlike a call of `expm1`, this can be vectorized."""
    series = x * f.evaluate_polynomial([1 / math.factorial(k) for k in range(1, 7)], x)
    return select(x > -0.01, series, exp(x) - 1)


def _compute_log_passage_series(time: Expr, beta: Expr) -> Expr:
    """Return log(f) + (1 - `beta`)^2 / (2 `time`), for the first-passage time density f at the barrier 1.

    The Brownian motion has no drift, starts at `beta`, and is also absorbed at 0. Use the small-time series
    (method of images) for `time` < 0.25, and otherwise the large-time (Fourier) series. Each truncated series
    is exact to rounding error in its range, and is written in the distance to the nearer barrier.
    """
    is_near_zero, inverse_time = beta < 0.5, 1 / time
    distance, parity = select(is_near_zero, beta, 1 - beta), select(is_near_zero, 1.0, 0.0)

    def sum_image_pair(center: Expr) -> Expr:
        """Return the sum for the two images at `center` +- `distance`, which nearly cancel."""
        exponent = -0.5 * (center - parity) * (center + parity - 2 * distance) * inverse_time
        return exp(exponent) * (
            -2 * distance - (center + distance) * _compute_expm1(-2 * center * distance * inverse_time)
        )

    image_pairs = sum_image_pair(2 - parity) + sum_image_pair(4 - parity)
    small_time_series = select(is_near_zero, image_pairs, distance - image_pairs)
    decay, even_sign = 0.5 * math.pi**2 * time, 1 - 2 * parity
    # Term k decays as q^(k^2 - 1), so Horner's method steps by q^(2 k + 1).
    q = exp(-decay)
    *coefficients, large_time_series = (
        (k if k % 2 else k * even_sign) * f.sin(k * math.pi * distance) for k in range(1, 6)
    )
    for k, coefficient in reversed(list(enumerate(coefficients, 1))):
        large_time_series = coefficient + math.prod([square(q)] * k, start=q) * large_time_series
    return select(
        time < 0.25,
        log(small_time_series) - 1.5 * log(time) - f.LOG_SQRT_TWO_PI,
        log(large_time_series) - decay + f.LOG_PI + 0.5 * square(1 - beta) * inverse_time,
    )


def _wiener_lpdf(
    y: Expr, alpha: Expr, tau: Expr, beta: Expr, delta: Expr, drift_sd: Expr | float = 0.0
) -> Expr:
    """Return the drift-diffusion first-passage log density at the upper barrier.

    `drift_sd` is the standard deviation of the drift rate between trials.
    """
    time = y - tau
    drift_variance = drift_sd * drift_sd
    return (
        -0.5 * square(alpha * (1 - beta) / time - delta) / (1 / time + drift_variance)
        - 0.5 * log1p(drift_variance * time)
        - 2 * log(alpha)
        + _compute_log_passage_series(time / square(alpha), beta)
    )


_ARGUMENTS = {"y": POSITIVE, "alpha": POSITIVE, "tau": NONNEGATIVE, "beta": PROPORTION, "delta": FINITE}
register_distribution("wiener", {**_ARGUMENTS, "var_delta": NONNEGATIVE}, _wiener_lpdf, relations=["tau < y"])
register_distribution("wiener", _ARGUMENTS, _wiener_lpdf, relations=["tau < y"])
