"""Chord arithmetic: a value at both ends of an interval, and a bound on its distance from the line between.

It is a first-order form of interval arithmetic. The bound is zero for a linear function, and quadratic in the
width of the interval for any other smooth one. It is NaN or infinite where the interval is too wide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.expressions import CallExpr, Expr, as_expr, maximum, minimum, select, sum_exprs
from ...ir.opcodes import Opcode
from .. import formulas as f

NO_DEVIATION = as_expr(0.0)


@dataclass(frozen=True)
class Chord:
    """A real function on an interval, which stays within `deviation` of the line from `start` to `end`."""

    start: Expr
    end: Expr
    deviation: Expr = NO_DEVIATION

    @property
    def is_constant(self) -> bool:
        """Whether the function is known at compile time to be constant."""
        return self.start is self.end and self.deviation is NO_DEVIATION

    @property
    def change(self) -> Expr:
        """`end - start`, which is zero for a constant infinity too."""
        return select(self.start.equals(self.end), 0.0, self.end - self.start)

    @property
    def low(self) -> Expr:
        return minimum(self.start, self.end) - self.deviation

    @property
    def high(self) -> Expr:
        return maximum(self.start, self.end) + self.deviation

    @property
    def has_finite_end(self) -> Expr:
        """False where the function is undefined or infinite at both ends, and is taken to be so between."""
        return f.is_finite(self.start) | f.is_finite(self.end)


def bound_deviation(node: Expr, operands: Sequence[Chord], start: Expr, end: Expr) -> Expr:
    """Return the deviation of the arithmetic `node` of `operands`, whose values are `start` and `end`."""
    if isinstance(node, CallExpr):
        deviation = _bound_call_deviation(node, operands, start, end)
    elif node.opcode is Opcode.MUL:
        deviation = _bound_product_deviation(*operands)
    elif node.opcode is Opcode.DIV:
        deviation = _bound_product_deviation(operands[0], _invert_chord(operands[1]))
    else:
        return sum_exprs(operand.deviation for operand in operands)
    return select(Chord(start, end).has_finite_end, deviation, 0.0)


def _scale_deviation(deviation: Expr, factor: Expr) -> Expr:
    """Return `deviation * factor`, which is zero for a zero `deviation` even if `factor` is not finite."""
    return select(deviation.equals(0), 0.0, deviation * factor)


def _bound_product_deviation(left: Chord, right: Chord) -> Expr:
    def get_magnitude(chord: Chord) -> Expr:
        return maximum(f.fabs(chord.start), f.fabs(chord.end)) + chord.deviation

    is_linear = left.is_constant or right.is_constant
    return (
        (NO_DEVIATION if is_linear else f.fabs(left.change * right.change) / 4)
        + _scale_deviation(left.deviation, get_magnitude(right))
        + _scale_deviation(right.deviation, get_magnitude(left))
    )


def _invert_chord(x: Chord) -> Chord:
    """Return the chord of 1 / `x`. Its deviation is infinite if `x` may vanish."""
    if x.is_constant:
        return Chord(1 / x.start, 1 / x.start)
    distance = maximum(x.low, -x.high)
    deviation = (f.square(x.change / distance) / 4 + x.deviation / distance) / distance
    return Chord(1 / x.start, 1 / x.end, select(distance > 0, deviation, math.inf))


def _bound_call_deviation(call: CallExpr, operands: Sequence[Chord], start: Expr, end: Expr) -> Expr:
    """Bound the deviation of `call`, as a function of each varying operand in turn.

    A function with at most one inflection point lies between its chord and its tangents at the two ends. Of
    the functions with more, only the sine and the cosine are flat at regular distances.
    """
    primitive = call.primitive
    if primitive in (f.sin, f.cos):
        return f.square(operands[0].change) / 8 + operands[0].deviation
    starts = [operand.start for operand in operands]
    bounds, separate_changes = [], []
    for index, operand in enumerate(operands):
        if operand.is_constant:
            continue
        low, high, at_end = (
            [*starts[:index], value, *starts[index + 1 :]]
            for value in (operand.low, operand.high, operand.end)
        )
        width, change = operand.high - operand.low, primitive(*high) - primitive(*low)
        tangent_errors = (
            f.fabs(width * primitive.partials(primitive(*point), *point)[index] - change)
            for point in (low, high)
        )
        bound = f.fabs(change) * operand.deviation / width + sum_exprs(tangent_errors)
        bounds.append(select(operand.low.equals(operand.high), 0.0, bound))
        separate_changes.append(primitive(*at_end) - start)
    if len(separate_changes) > 1:
        bounds.append(f.fabs(end - start - sum_exprs(separate_changes)))
    return sum_exprs(bounds)
