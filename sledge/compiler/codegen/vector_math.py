"""Inline `exp`, `log` and `log1p` for vectorized loops, since the C library's are scalar.

The polynomials are Chebyshev interpolants. Results are within 3 ulp over the entire range.
"""

import math
import struct
from collections.abc import Callable, Sequence

from ..ir.expressions import Expr, as_expr, make_node, maximum, minimum, select
from ..ir.opcodes import Opcode

# ln 2 as the sum of two doubles. The first has 32 significant bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDING_SHIFT = 1.5 * 2.0**52
"""Adding this rounds a double to an integer, and leaves that integer in the low bits of the sum."""
_EXPONENT_BIAS, _FRACTION_BITS = 1023, 52

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP_COEFFICIENTS = (
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)
# (2 atanh(s) - 2 s) / s^3 in powers of s^2, for |s| <= 3 - 2 sqrt(2)
_LOG_COEFFICIENTS = (
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
)


def _get_bit_pattern(number: float) -> int:
    """Return the IEEE 754 encoding of `number` as a signed 64-bit integer."""
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _cast_to_bits(value: Expr) -> Expr:
    return make_node(Opcode.BITCAST, "int", value)


def _cast_from_bits(bits: Expr) -> Expr:
    return make_node(Opcode.BITCAST, "real", bits)


def _make_bitwise(opcode: Opcode, bits: Expr, operand: int) -> Expr:
    return make_node(opcode, "int", bits, as_expr(operand))


def _evaluate_polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    """Evaluate a polynomial, constant term first, by Estrin's scheme (lower latency than Horner's)."""
    terms = [as_expr(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = paired + terms[2 * len(paired) :], x * x
    return terms[0]


def _expand_exp(x: Expr) -> Expr:
    """Build exp(x) as exp(r) * 2^exponent, after Cody-Waite range reduction to |r| <= ln(2) / 2."""
    x = minimum(maximum(x, -746.0), 710.0)
    rounded = x * (1 / math.log(2)) + _ROUNDING_SHIFT
    exponent = rounded - _ROUNDING_SHIFT
    r = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    mantissa = 1 + (r + r * r * _evaluate_polynomial(_EXP_COEFFICIENTS, r))
    # Two factors, since 2^exponent alone is out of range for the largest and the subnormal results.
    biased = _cast_to_bits(rounded) + (2 * _EXPONENT_BIAS - _get_bit_pattern(_ROUNDING_SHIFT))
    half = _make_bitwise(Opcode.SHIFT_RIGHT, biased, 1)
    first, second = (
        _cast_from_bits(_make_bitwise(Opcode.SHIFT_LEFT, part, _FRACTION_BITS))
        for part in (half, biased - half)
    )
    return mantissa * first * second


def split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """Return the exponent e and the mantissa m in [sqrt(1/2), sqrt(2)) of a positive normal x = m 2^e."""
    min_mantissa_bits = _get_bit_pattern(math.sqrt(0.5))
    shifted = _cast_to_bits(x) + (_get_bit_pattern(1.0) - min_mantissa_bits)
    biased = _cast_from_bits(
        _make_bitwise(Opcode.SHIFT_RIGHT, shifted, _FRACTION_BITS) + _get_bit_pattern(_ROUNDING_SHIFT)
    )
    exponent = biased - (_ROUNDING_SHIFT + _EXPONENT_BIAS)
    return exponent, _cast_from_bits(
        _make_bitwise(Opcode.BIT_AND, shifted, 2**_FRACTION_BITS - 1) + min_mantissa_bits
    )


def _expand_reduced_log(x: Expr, exponent: Expr, fraction: Expr) -> Expr:
    """Build log(x) for x = (1 + fraction) 2^exponent, with IEEE results for x <= 0 and x = inf."""
    s = fraction / (2 + fraction)
    correction = s * (s * s * _evaluate_polynomial(_LOG_COEFFICIENTS, s * s) - fraction) + exponent * _LN2_LOW
    result = exponent * _LN2_HIGH + (fraction + correction)
    return select(x > 0, select(x < math.inf, result, x), select(x.equals(0), -math.inf, math.nan))


def _expand_log(x: Expr) -> Expr:
    """Build log(x). A subnormal x is first scaled into the normal range."""
    is_subnormal = x < 2.0**-1022
    exponent, mantissa = split_exponent(x * select(is_subnormal, 2.0**54, 1.0))
    return _expand_reduced_log(x, exponent - select(is_subnormal, 54.0, 0.0), mantissa - 1)


def _expand_log1p(x: Expr) -> Expr:
    """Build log(1 + x). Near zero the fraction is x itself, which avoids the rounding error of 1 + x."""
    exponent, mantissa = split_exponent(1 + x)
    return _expand_reduced_log(1 + x, exponent, select(exponent.equals(0), x, mantissa - 1))


VECTOR_EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _expand_exp,
    "log": _expand_log,
    "log1p": _expand_log1p,
}
"""Maps the name of a primitive to the function that builds its inline implementation."""
