"""The search for the first event on an interval: a change of a switch, or the center of a transition.

Chord arithmetic proves that a subinterval has no event, so a pulse of any width is found. A linear
switch takes three probes, and the bracket of any other simple root shrinks quadratically. The search also
ends, with a bracket of width zero, once the exponents have varied as much as one step can resolve.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...ir.builder import IrBuilder
from ...ir.expressions import CallExpr, Expr, make_load, maximum, minimum, select
from ...ir.opcodes import Opcode
from ...ir.rewriting import rebuild_node
from .. import formulas as f
from .chords import Chord
from .exponents import ExponentVariation
from .switches import is_rounding

_MAX_PROBE_COUNT = 1_000_000
MAX_EXPONENT_SPAN, _MAX_EXPONENT_CHANGE = 1.0, 0.75
"""The limit on the exponents' variation in one probe, and the sum over probes that ends a search."""
_MIN_UNBOUNDED_FRACTION = 1e-4
"""In a subinterval below this fraction of the search, an exponent with no bound is judged by its ends."""
_MIN_EXPONENT_RESOLUTIONS = 1000
"""No exponent narrows a probe below this many resolutions, so the stages can avoid a singular start."""
_MAX_LINEAR_ROOT_ERROR = 0.1


class EventProbe:
    """A `SwitchObserver` that tests whether an interval may contain an event."""

    needs_deviations = True

    def __init__(self, builder: IrBuilder) -> None:
        self._builder = builder
        self._bracket = builder.declare_scalar(math.inf), builder.declare_scalar(1.0)
        self._curved_count = builder.declare_scalar(0)
        self.exponents = ExponentVariation(builder)

    @property
    def has_curved_switch(self) -> Expr:
        """Whether the operands of a switch that may change are far from linear on the interval."""
        return make_load(self._curved_count) > 0

    @property
    def bracket(self) -> tuple[Expr, ...]:
        """Estimated bounds on the first event, from 0 to 1. The lower is infinite if there is none."""
        return tuple(map(make_load, self._bracket))

    def resolve_switch(self, switch: Expr, operands: Sequence[Chord]) -> Expr:
        start = rebuild_node(switch, [operand.start for operand in operands])
        if is_rounding(switch):
            self._observe_rounding(switch, *operands)
            return start
        left, right = operands
        end = rebuild_node(switch, [left.end, right.end])
        margin = Chord(left.start - right.start, left.end - right.end, left.deviation + right.deviation)
        is_unchanged = start.equals(end)
        if switch.opcode is Opcode.EQ:
            is_unchanged &= (margin.start < 0).equals(margin.end < 0)
        is_separated = margin.deviation.equals(0) | (margin.low > 0) | (margin.high < 0)
        # The operands are the same function, as are `fmin(x, 1)` and `x` below 1.
        is_identity = margin.start.equals(0) & margin.end.equals(0)
        self._record_event(is_unchanged & (is_separated | is_identity | ~margin.has_finite_end), margin, 0.0)
        return start

    def _observe_rounding(self, rounding: Expr, x: Chord) -> None:
        """Record the first change of `rounding`, whose operand is `x`."""
        primitive = rounding.primitive if isinstance(rounding, CallExpr) else f.trunc
        offset = 0.5 if primitive is f.round_half_away else 0.0
        shifted = x.start - offset
        boundary = offset + select(x.start < x.end, f.floor(shifted) + 1, f.ceil(shifted) - 1)
        is_constant = primitive(x.low).equals(primitive(x.high)) | ~x.has_finite_end
        self._record_event(is_constant, x, boundary)

    def observe_transition(self, argument: Chord, *, selects_formula: bool) -> None:
        is_crossing = argument.deviation.equals(0) & (argument.low < 0) & (argument.high > 0)
        self._record_event(~is_crossing, argument, 0.0)
        if selects_formula:
            # The formula at zero may hold only there, as for a density at the edge of its support.
            self.exponents.mark_unbounded(argument.start.equals(0) & ~argument.end.equals(0))

    def observe_exponential(self, operands: Sequence[Chord]) -> None:
        self.exponents.record(operands)

    def _record_event(self, is_excluded: Expr, x: Chord, boundary: Expr | float) -> None:
        """Unless `is_excluded`, lower the `bracket` to the position at which `x` reaches `boundary`."""
        root, error = (boundary - x.start) / (x.end - x.start), f.fabs(x.deviation / (x.end - x.start))
        has_estimate = (root >= 0) & (root <= 1) & (error < 0.25)
        self._builder.emit_accumulate(self._curved_count, ~is_excluded & ~(error < _MAX_LINEAR_ROOT_ERROR))
        high = select(has_estimate, root + error, 1.0)
        low = select(has_estimate, select(root >= error, root - error, high), 0.5)
        for buffer, bound in zip(self._bracket, (low, high), strict=True):
            self._builder.emit_store(buffer, minimum(make_load(buffer), select(is_excluded, math.inf, bound)))


@dataclass(frozen=True)
class EventBracket:
    """The narrow interval around the first event. Unless `is_found`, both ends are the search's end."""

    is_found: Expr
    start: Expr
    end: Expr


def emit_event_search(
    builder: IrBuilder,
    interval: tuple[Expr, Expr],
    emit_probe: Callable[[Expr, Expr], EventProbe],
    get_resolution: Callable[[Expr], Expr],
    failure_message: str,
    time: Expr,
) -> EventBracket:
    """Emit a search of `interval`, which calls `emit_probe` with the ends of a subinterval.

    `get_resolution` returns the width of a bracket at a position. If the search needs too many probes, it
    rejects the draw with `failure_message`, which formats `time`.
    """
    start, end = interval
    low_buffer, high_buffer = builder.declare_scalar(start), builder.declare_scalar(end)
    low, high = make_load(low_buffer), make_load(high_buffer)
    deferred_high, exponent_change = builder.declare_scalar(start), builder.declare_scalar(0.0)
    is_found, probe_count, was_inconclusive = (builder.declare_scalar(0) for _ in range(3))
    with builder.emit_while((low < end) & make_load(is_found).equals(0)):
        builder.reject_unless(make_load(probe_count) < _MAX_PROBE_COUNT, failure_message, time)
        builder.emit_accumulate(probe_count, 1)
        probe = emit_probe(low, high)
        (fraction, end_fraction), exponents = probe.bracket, probe.exponents
        width, resolution = builder.emit_temporary(high - low), builder.emit_temporary(get_resolution(low))
        is_too_wide = (exponents.span > MAX_EXPONENT_SPAN) | (
            exponents.is_unbounded & (width > _MIN_UNBOUNDED_FRACTION * (end - start))
        )
        is_too_wide &= width > _MIN_EXPONENT_RESOLUTIONS * resolution
        fraction = select(is_too_wide, minimum(fraction, 0.5), fraction)
        is_clear = builder.emit_temporary(fraction > 1)
        builder.emit_store(is_found, ~is_clear & (width <= 1.25 * resolution))
        # Probe up to the estimated bracket, and then across it. After a wrong estimate, halve the width.
        estimate = low + width * select(make_load(was_inconclusive) > 0, minimum(fraction, 0.5), fraction)
        narrowed = maximum(low + resolution, estimate - get_resolution(estimate) / 2)
        extended = select(make_load(deferred_high) > high, make_load(deferred_high), high + 2 * width)
        next_high = minimum(select(is_clear, maximum(extended, high + get_resolution(high)), narrowed), end)
        with builder.emit_if(~is_clear):
            estimate = low + width * end_fraction
            builder.emit_store(deferred_high, estimate + get_resolution(estimate) / 2)
        with builder.emit_if(make_load(is_found).equals(0)):
            next_high = builder.emit_temporary(next_high)
            builder.emit_store(low_buffer, select(is_clear, high, low))
            builder.emit_store(high_buffer, next_high)
        builder.emit_store(was_inconclusive, ~is_clear)
        with builder.emit_if(is_clear & (low < end)):
            builder.emit_accumulate(exponent_change, exponents.change)
            with builder.emit_if(make_load(exponent_change) >= _MAX_EXPONENT_CHANGE):
                # A switch may lie exactly at the probe's end, and its jump needs a point before it.
                builder.emit_store(low_buffer, maximum(start, low - get_resolution(low) / 4))
                builder.emit_store(high_buffer, low)
                builder.emit_store(is_found, 1)
    return EventBracket(make_load(is_found) > 0, low, high)
