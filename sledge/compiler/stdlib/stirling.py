"""Log gamma and its differences by the Stirling series, as inline arithmetic that can be vectorized.

The leading terms of a difference are combined analytically, so neither it nor its gradient cancels at large
arguments. Near a zero of a function, the error is absolute (about 1e-14), not relative.
"""

import math

from ..ir.expressions import Expr, select
from ..ir.opcodes import Opcode
from .formulas import (
    BERNOULLI_NUMBERS,
    LOG_SQRT_TWO_PI,
    STIRLING_SHIFT,
    evaluate_polynomial,
    lbeta,
    lgamma,
    log,
    log1p,
    square,
)

_STIRLING_COEFFICIENTS = tuple(
    bernoulli_number / (2 * k * (2 * k - 1)) for k, bernoulli_number in enumerate(BERNOULLI_NUMBERS, 1)
)
_MAX_DIRECT_ARGUMENT = 1e4
"""Below this argument, a plain difference of lgamma values has an absolute error under 1e-10."""
_MAX_MODERATE_COUNT = 1e7
"""Up to this `n`, `log_rising_factorial` saves a logarithm, at an error of 1e-17 `n` in its derivative."""


def _compute_stirling_correction(x: Expr) -> Expr:
    """Return the Stirling series at `x + STIRLING_SHIFT`, minus the log of the shift's recurrence factors.

    The result tends to zero as `x` grows.
    """
    inverse = 1 / (x + STIRLING_SHIFT)
    recurrence_product = math.prod((1 - k * inverse for k in range(1, STIRLING_SHIFT)), start=x * inverse)
    return inverse * evaluate_polynomial(_STIRLING_COEFFICIENTS, square(inverse)) - log(recurrence_product)


def log_gamma(x: Expr) -> Expr:
    """Return lgamma(`x`) for `x` > 0, by the Stirling series unless `x` is data."""
    if x.is_data_only:
        return lgamma(x)
    shifted = x + STIRLING_SHIFT
    return (x - 0.5) * log(shifted) - shifted + LOG_SQRT_TWO_PI + _compute_stirling_correction(x)


def stirling_error(x: Expr) -> Expr:
    """Return lgamma(`x`) - ((`x` - 1/2) log(`x`) - `x` + log(2 pi) / 2) for `x` > 0, about 1 / (12 `x`)."""
    is_shifted = x < STIRLING_SHIFT
    inverse = 1 / select(is_shifted, x + STIRLING_SHIFT, x)
    recurrence_product = math.prod((1 - k * inverse for k in range(2, STIRLING_SHIFT)), start=1 - inverse)
    shift_terms = (x + 0.5) * log(x * inverse) + STIRLING_SHIFT + log(recurrence_product)
    series = inverse * evaluate_polynomial(_STIRLING_COEFFICIENTS, square(inverse))
    return series - select(is_shifted, shift_terms, 0.0)


def log_beta(a: Expr, b: Expr) -> Expr:
    """Return the log beta function of `a` > 0 and `b` > 0."""
    series = (
        (0.5 - a) * log1p(b * (1 / (a + STIRLING_SHIFT)))
        + (0.5 - b) * log1p(a * (1 / (b + STIRLING_SHIFT)))
        - 0.5 * log(a + b + STIRLING_SHIFT)
        + (LOG_SQRT_TWO_PI - STIRLING_SHIFT)
        + _compute_stirling_correction(a)
        + _compute_stirling_correction(b)
        - _compute_stirling_correction(a + b)
    )
    if not series.is_data_only:
        return series
    is_small = (a < _MAX_DIRECT_ARGUMENT) & (b < _MAX_DIRECT_ARGUMENT)
    return select(is_small, lgamma(a) + lgamma(b) - lgamma(a + b), series)


def compute_successor_difference(x: Expr, y: Expr) -> Expr:
    """Return `x` - `y` + 1, in the order of operations that loses neither a tiny `x` nor the 1."""
    return select(y < 2, x + (1 - y), x - y + 1)


def log_binomial_coefficient(n: Expr, k: Expr) -> Expr:
    """Return log(`n` choose `k`) for reals with `n` > -1 and -1 <= `k` <= `n` + 1.

    For data, it is exactly 0 at `k` = 0 and `k` = `n`, and -inf for any other int `k` outside that range.
    """
    is_integer = n.opcode is Opcode.TO_REAL
    a, b = n - k + 1 if is_integer else compute_successor_difference(n, k), k + 1
    if not a.is_data_only:
        return -log1p(n) - log_beta(a, b)
    # For int data, the range of `n` usually decides this condition at compile time.
    is_direct = (n < _MAX_DIRECT_ARGUMENT) | (a <= 0) | (b <= 0)
    log_coefficient = -log1p(n) - select(is_direct, lbeta(a, b), log_beta(a, b))
    return select(k.equals(0) | k.equals(n), 0.0, log_coefficient)


def log_rising_factorial(x: Expr, n: Expr) -> Expr:
    """Return lgamma(`x` + `n`) - lgamma(`x`) for `x` > 0 and `n` >= 0."""
    shifted = x + STIRLING_SHIFT
    log_ratio = log1p(n * (1 / shifted))
    if n.high <= _MAX_MODERATE_COUNT:
        leading_terms = (x + n - 0.5) * log_ratio + n * (log(shifted) - 1)
    else:
        leading_terms = (x - 0.5) * log_ratio + n * (log(shifted + n) - 1)
    return leading_terms + _compute_stirling_correction(x + n) - _compute_stirling_correction(x)
