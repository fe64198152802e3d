"""The variation of the exponents in a right-hand side that are functions of time.

A smooth pulse, such as `t^5 * exp(-60 * t)` or `pow(sin(t), 400)`, is many orders of magnitude smaller a few
widths from its peak, so a step whose stages all lie there has no error estimate. Limiting the variation of
each exponent within a step puts a stage on the pulse.
"""

from collections.abc import Sequence
from functools import reduce

from ...ir.builder import IrBuilder
from ...ir.expressions import CallExpr, Expr, make_load, maximum, minimum, select
from .. import formulas as f
from .chords import Chord

_EXPONENTIAL_PRIMITIVES = (f.exp, f.expm1, f.sinh, f.cosh, f.tanh, f.erf, f.erfc, f.normal_cdf)
_MIN_EXPONENT, _MAX_EXPONENT = -150.0, 750.0
"""Beyond these, a term is negligible even if a power multiplies it, or overflows."""
_EXPONENT_SCALE = 8.0
"""Variation is relative to this plus the exponent's magnitude. A power up to this degree is not a pulse."""


def is_exponential(node: Expr) -> bool:
    """Return whether `node` may change by many orders of magnitude over a short range of its operands."""
    if not isinstance(node, CallExpr):
        return False
    if node.primitive.name == "pow":
        degree = node.args[1]
        return not degree.is_constant or abs(degree.constant_value) > _EXPONENT_SCALE
    return node.primitive in _EXPONENTIAL_PRIMITIVES


def _measure_variation(values: Sequence[Expr]) -> Expr:
    """Return the width of the range of the exponents `values`, relative to its distance from zero."""
    low, high = (
        minimum(maximum(reduce(extremum, values), _MIN_EXPONENT), _MAX_EXPONENT)
        for extremum in (minimum, maximum)
    )
    return (high - low) / (_EXPONENT_SCALE + maximum(maximum(low, -high), 0.0))


def _measure_power(base: Chord, degree: Chord) -> tuple[Expr, Expr]:
    """Return the change and the span of the exponent `degree * log(abs(base))`."""
    ends = [degree.start * f.log(f.fabs(base.start)), degree.end * f.log(f.fabs(base.end))]
    magnitudes = maximum(maximum(base.low, -base.high), 0.0), maximum(base.high, -base.low)
    degrees = [degree.start] if degree.is_constant else [degree.low, degree.high]
    corners = [factor * f.log(magnitude) for factor in degrees for magnitude in magnitudes]
    is_low_degree = degree.change.equals(0) & (f.fabs(degree.start) + degree.deviation <= _EXPONENT_SCALE)
    change, span = (select(is_low_degree, 0.0, _measure_variation(values)) for values in (ends, corners))
    return change, span


class ExponentVariation:
    """The largest relative variation on an interval, over the exponents that have been recorded."""

    def __init__(self, builder: IrBuilder) -> None:
        self._builder = builder
        self._change, self._span = builder.declare_scalar(0.0), builder.declare_scalar(0.0)
        self._unbounded_count = builder.declare_scalar(0)

    @property
    def change(self) -> Expr:
        """The variation between the two ends."""
        return make_load(self._change)

    @property
    def span(self) -> Expr:
        """A bound on the variation within the interval, unless `is_unbounded`."""
        return make_load(self._span)

    @property
    def is_unbounded(self) -> Expr:
        """Whether chord arithmetic gave no finite bound for an exponent."""
        return make_load(self._unbounded_count) > 0

    def record(self, operands: Sequence[Chord]) -> None:
        """Include the exponent of an exponential function of one operand, or of a power of two."""
        builder, x = self._builder, operands[0]
        if len(operands) == 2:
            change, span = _measure_power(*operands)
        else:
            change, span = _measure_variation([x.start, x.end]), _measure_variation([x.low, x.high])
        has_bound = f.is_finite(x.deviation + operands[-1].deviation)
        # `maximum` drops its second operand if that is NaN, as it is where the exponent is undefined.
        builder.emit_store(self._change, maximum(self.change, change))
        builder.emit_store(self._span, maximum(self.span, select(has_bound, span, change)))
        self.mark_unbounded(~has_bound & x.has_finite_end)

    def mark_unbounded(self, condition: Expr) -> None:
        """Set `is_unbounded` if `condition` is true."""
        self._builder.emit_accumulate(self._unbounded_count, condition)
