"""Scalar mathematics: primitives with their partial derivatives, and numerically stable formulas."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from ..ir.expressions import (
    Expr,
    Operand,
    Primitive,
    as_expr,
    keep_gradient_only,
    select,
    stop_gradient,
    sum_exprs,
    to_real,
)

LOG_TWO = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)

STIRLING_SHIFT = 8
"""For arguments from this value up, the asymptotic series of lgamma and trigamma reach double precision."""
BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""The Bernoulli numbers B_2, B_4, ..., B_16."""

_Partials = Callable[..., Sequence[Operand]]
"""Maps a primitive's result, followed by its arguments, to one partial derivative for each argument."""


def make_libm_primitive(name: str, partials: _Partials) -> Primitive:
    """Define a primitive that calls the C math function `name`. NumPy's version folds constants."""
    return Primitive(name, "c", getattr(np, name), partials)


def make_scipy_primitive(name: str, partials: _Partials) -> Primitive:
    """Define a primitive that calls the compiled `scipy.special` function `name`."""
    return Primitive(name, "scipy", getattr(special, name), partials)


def attach_partials(value: Expr, *partials: tuple[Expr, Operand]) -> Expr:
    """Return `value` with a custom derivative rule: one `(argument, partial derivative)` pair for each input.

    The formula of `value` is not differentiated. A partial derivative costs nothing if its argument is data.
    """
    return stop_gradient(value) + sum_exprs(
        keep_gradient_only(stop_gradient(to_real(partial)) * argument)
        for argument, partial in partials
        if not argument.is_data_only
    )


def _get_zero_partials(*_: Expr) -> tuple[float]:
    """Return the derivative of a piecewise constant function of one argument."""
    return (0.0,)


def _divide_or_zero(numerator: Expr, denominator: Expr) -> Expr:
    """Return the quotient, or 0 for a zero `denominator`: the partial derivative at the origin of a norm."""
    return select(denominator.equals(0), 0.0, numerator / denominator)


def _differentiate_erfcx(y: Expr, x: Expr) -> tuple[Expr]:
    """Return the derivative of `y` = erfcx(`x`), by its asymptotic series where the closed form cancels."""
    inverse_square = 1 / square(x)
    series = evaluate_polynomial((0, -1, 1.5, -3.75, 13.125, -59.0625), inverse_square)
    return (select(x > 30, series / math.sqrt(math.pi), 2 * x * y - 2 / math.sqrt(math.pi)),)


exp: Primitive = make_libm_primitive("exp", lambda y, x: (y,))
expm1: Primitive = make_libm_primitive("expm1", lambda y, x: (exp(x),))
log: Primitive = make_libm_primitive("log", lambda y, x: (1 / x,))
log1p: Primitive = make_libm_primitive("log1p", lambda y, x: (1 / (1 + x),))
log2: Primitive = make_libm_primitive("log2", lambda y, x: (1 / (LOG_TWO * x),))
log10: Primitive = make_libm_primitive("log10", lambda y, x: (1 / (math.log(10) * x),))
# As in Stan, the derivative at 0 is 0. Otherwise an argument that underflows would make the gradient NaN.
sqrt: Primitive = make_libm_primitive("sqrt", lambda y, x: (select(y.equals(0), 0.0, 0.5 / y),))
cbrt: Primitive = make_libm_primitive("cbrt", lambda y, x: (1 / (3 * y * y),))
fabs: Primitive = make_libm_primitive("fabs", lambda y, x: (select(x > 0, 1.0, select(x < 0, -1.0, 0.0)),))
floor: Primitive = make_libm_primitive("floor", _get_zero_partials)
ceil: Primitive = make_libm_primitive("ceil", _get_zero_partials)
trunc: Primitive = make_libm_primitive("trunc", _get_zero_partials)
# C rounds ties away from zero, whereas NumPy rounds them to even.
round_half_away = Primitive(
    "round", "c", lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)), _get_zero_partials
)
sin: Primitive = make_libm_primitive("sin", lambda y, x: (cos(x),))
cos: Primitive = make_libm_primitive("cos", lambda y, x: (-sin(x),))
tan: Primitive = make_libm_primitive("tan", lambda y, x: (1 + y * y,))
asin: Primitive = make_libm_primitive("asin", lambda y, x: (1 / sqrt(1 - x * x),))
acos: Primitive = make_libm_primitive("acos", lambda y, x: (-1 / sqrt(1 - x * x),))
atan: Primitive = make_libm_primitive("atan", lambda y, x: (1 / (1 + x * x),))
atan2: Primitive = make_libm_primitive(
    "atan2", lambda _, y, x: (_divide_or_zero(x, x * x + y * y), -_divide_or_zero(y, x * x + y * y))
)
sinh: Primitive = make_libm_primitive("sinh", lambda y, x: (cosh(x),))
cosh: Primitive = make_libm_primitive("cosh", lambda y, x: (sinh(x),))
tanh: Primitive = make_libm_primitive("tanh", lambda y, x: (1 / square(cosh(x)),))
asinh: Primitive = make_libm_primitive("asinh", lambda y, x: (1 / hypot(x, 1),))
acosh: Primitive = make_libm_primitive("acosh", lambda y, x: (1 / sqrt(x * x - 1),))
atanh: Primitive = make_libm_primitive("atanh", lambda y, x: (1 / (1 - x * x),))
hypot: Primitive = make_libm_primitive(
    "hypot", lambda h, x, y: (_divide_or_zero(x, h), _divide_or_zero(y, h))
)
fmod: Primitive = make_libm_primitive("fmod", lambda _, x, y: (1, -trunc(x / y)))
_pow: Primitive = make_libm_primitive(
    "pow",
    lambda z, x, y: (
        select(x.equals(0) | z.equals(0), select(y.equals(1), 1.0, 0.0), y * z / x),
        select(x.equals(0) | z.equals(0), 0.0, z * log(x)),
    ),
)

lgamma: Primitive = make_scipy_primitive("gammaln", lambda y, x: (digamma(x),))
tgamma: Primitive = make_scipy_primitive("gamma", lambda y, x: (y * digamma(x),))
digamma: Primitive = make_scipy_primitive("psi", lambda y, x: (trigamma(x),))
lbeta: Primitive = make_scipy_primitive(
    "betaln", lambda y, a, b: (-digamma_difference(a, b), -digamma_difference(b, a))
)
"""SciPy's log beta function. It has only nine correct digits where one argument is 1e6 times the other."""
erf: Primitive = make_scipy_primitive("erf", lambda y, x: (2 / math.sqrt(math.pi) * exp(-x * x),))
erfc: Primitive = make_scipy_primitive("erfc", lambda y, x: (-2 / math.sqrt(math.pi) * exp(-x * x),))
normal_cdf: Primitive = make_scipy_primitive("ndtr", lambda y, z: (exp(standard_normal_lpdf(z)),))
erfcx: Primitive = make_scipy_primitive("erfcx", _differentiate_erfcx)
normal_lcdf: Primitive = make_scipy_primitive(
    "log_ndtr", lambda y, z: (math.sqrt(2 / math.pi) / erfcx(-math.sqrt(0.5) * z),)
)
normal_quantile: Primitive = make_scipy_primitive("ndtri", lambda z, p: (exp(-standard_normal_lpdf(z)),))


def square(x: Expr) -> Expr:
    return x * x


def evaluate_polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    """Evaluate a polynomial at `x` by Horner's method. `coefficients` starts with the constant term."""
    result = as_expr(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = coefficient + x * result
    return result


def power(base: Operand, exponent: Operand) -> Expr:
    """Return `base` ^ `exponent`, with strength reduction for a small constant exponent."""
    x, y = to_real(base), to_real(exponent)
    if not y.is_constant or x.is_constant:
        return _pow(x, y)
    if abs(y.constant_value) in (0, 0.5, 1, 2, 3, 4):
        absolute_power = (
            sqrt(x)
            if abs(y.constant_value) == 0.5
            else math.prod([x] * int(abs(y.constant_value)), start=as_expr(1.0))
        )
        return absolute_power if y.constant_value >= 0 else 1 / absolute_power
    return _pow(x, y)


def is_nan(x: Expr) -> Expr:
    return ~x.equals(x)


def is_finite(x: Expr) -> Expr:
    return fabs(x) < math.inf


def log1m(x: Expr) -> Expr:
    return log1p(-x)


def _compute_atanh_remainder(r: Expr) -> Expr:
    """Return 2 (atanh(`r`) - `r`) for |`r`| < 0.1, by its Taylor series."""
    return r * square(r) * evaluate_polynomial([2 / (2 * k + 3) for k in range(8)], square(r))


def log1pmx(x: Expr) -> Expr:
    """Return log(1 + `x`) - `x`, without cancellation near zero."""
    r = x / (2 + x)
    return select(fabs(r) < 0.1, _compute_atanh_remainder(r) - x * r, log1p(x) - x)


def half_poisson_deviance(x: Expr, mean: Expr, difference: Expr | None = None) -> Expr:
    """Return `x` log(`x` / `mean`) + `mean` - `x` for `x` >= 0, without cancellation near `x` = `mean`.

    `difference` may supply a more accurate `mean` - `x`.
    """
    difference = mean - x if difference is None else difference
    r = difference / (mean + x)
    direct = difference - select(x.equals(0), 0.0, x * log(mean / x))
    return select(fabs(r) < 0.1, difference * r - x * _compute_atanh_remainder(r), direct)


def negative_abs(x: Expr) -> Expr:
    """Return -|x|, branching on `x > 0`.

    A formula that branches on the same condition then has the correct derivative at zero.
    """
    return select(x > 0, -x, x)


def log1p_exp(x: Expr) -> Expr:
    """Return the softplus log(1 + exp(x)), without overflow."""
    return select(x > 0, x, 0.0) + log1p(exp(negative_abs(x)))


def log1m_exp(x: Expr) -> Expr:
    """Return log(1 - exp(x)).

    Near zero, use the Taylor series of log(sinh(x/2) / (x/2)), because a call of `expm1` cannot be
    vectorized.
    """
    series = evaluate_polynomial((0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600), square(x))
    return select(x > -0.25, log(-x) + 0.5 * x + series, log1m(exp(x)))


def inv_logit(x: Expr) -> Expr:
    """Return the logistic sigmoid 1 / (1 + exp(-x)), without overflow."""
    exp_negative_abs = exp(negative_abs(x))
    return select(x > 0, 1.0, exp_negative_abs) * (1 / (1 + exp_negative_abs))


def logit(p: Expr) -> Expr:
    return log(p / (1 - p))


def log_inv_logit(x: Expr) -> Expr:
    return select(x > 0, 0.0, x) - log1p(exp(negative_abs(x)))


def log1m_inv_logit(x: Expr) -> Expr:
    return -log1p_exp(x)


def log_sum_exp(a: Expr, b: Expr) -> Expr:
    """Return log(exp(a) + exp(b)), without overflow."""
    larger, smaller = select(a > b, a, b), select(a > b, b, a)
    return larger + select(fabs(smaller).equals(math.inf), 0.0, log1p(exp(smaller - larger)))


def log_diff_exp(a: Expr, b: Expr) -> Expr:
    """Return log(exp(a) - exp(b)), without overflow."""
    return a + select(b.equals(-math.inf), 0.0, log1m_exp(b - a))


def multiply_log(factor: Operand, x: Expr, log_x: Expr | None = None) -> Expr:
    """Return `factor` * log(`x`), or 0 if both are 0 (xlogy). `log_x` may supply a more accurate log(`x`)."""
    factor = to_real(factor)
    product = factor * (log(x) if log_x is None else log_x)
    return select(factor.equals(0) & x.equals(0), 0.0, product)


def digamma_difference(x: Expr, n: Expr) -> Expr:
    """Return digamma(`x` + `n`) - digamma(`x`) for `x` > 0 and `n` >= 0, to full relative precision.

    The recurrence and the asymptotic series are subtracted term by term, which factors out `n`.
    """
    recurrence = sum_exprs(n / (x + n + k) / (x + k) for k in range(STIRLING_SHIFT))
    u, v = 1 / (x + STIRLING_SHIFT), 1 / (x + n + STIRLING_SHIFT)
    # Horner's method for the series at u^2, and for its divided difference between u^2 and v^2.
    series = divided_difference = as_expr(0.0)
    for k, bernoulli_number in reversed(list(enumerate(BERNOULLI_NUMBERS, 1))):
        series = bernoulli_number / (2 * k) + square(u) * series
        divided_difference = series + square(v) * divided_difference
    return recurrence + log1p(n * u) + n * v * u * (0.5 + (u + v) * divided_difference)


def trigamma(x: Expr) -> Expr:
    """Return the trigamma function, by upward recurrence and the asymptotic Bernoulli series.

    Use the reflection formula for `x` <= 0.
    """
    reflected_x = select(x > 0, x, 1 - x)
    inverse = 1 / (reflected_x + STIRLING_SHIFT)
    series = inverse * (0.5 * inverse + evaluate_polynomial((1, *BERNOULLI_NUMBERS), square(inverse)))
    reflected_result = series + sum_exprs(1 / square(reflected_x + k) for k in range(STIRLING_SHIFT))
    return select(
        x > 0, reflected_result, square(math.pi / sin(math.pi * (x - round_half_away(x)))) - reflected_result
    )


def standard_normal_lpdf(z: Expr) -> Expr:
    return -0.5 * square(z) - LOG_SQRT_TWO_PI
