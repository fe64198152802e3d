"""Event handling: keeps the steps of an integrator from passing over a switch of the right-hand side.

An event that depends on the time alone is located ahead of the steps, which end at it. One that depends on
the state is located on the chord of a trial step, which must then be short enough for the jump, and
too short to hold a whole pulse.
"""

import math
import sys
from dataclasses import dataclass

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, make_load, maximum, minimum, select
from ...ir.values import make_vector
from ..formulas import fabs, square
from .chord_evaluation import ChordEvaluator
from .event_search import EventProbe, emit_event_search
from .inlining import InlinedRightHandSide, Point
from .jumps import emit_jumps
from .runge_kutta import OdeSystem

_RELATIVE_TIME_RESOLUTION = 64 * sys.float_info.epsilon
_MIN_TIME_SCALE = 1e-6
"""Near time 0, the resolution is relative to this fraction of the distance to the next output time."""
_MARGIN_FRACTION = 0.01
"""The distance of stage times from an event, relative to the step size times the relative tolerance."""
_MIN_SEGMENT_RESOLUTIONS = 1000
_JUMP_RESOLUTION, _KINK_RESOLUTION = 1e-5, 1e-8
"""The width of a bracket on a chord. That of a jump must be wide enough to measure the smooth change."""
_MIN_PULSE_RESOLUTIONS = 10
"""Events that are closer on a chord than this many resolutions count as one."""


def get_time_resolution(time: Expr, output_time: Expr) -> Expr:
    """Return the width of the bracket around an event at `time`, on the way to `output_time`."""
    return _RELATIVE_TIME_RESOLUTION * maximum(fabs(time), _MIN_TIME_SCALE * (output_time - time))


def _emit_probe(system: OdeSystem, start: Point, end: Point, *, is_state_fixed: bool) -> EventProbe:
    """Emit the test for an event on the line from `start` to `end`."""
    builder = system.builder
    call, probe = InlinedRightHandSide(builder, system.right_hand_side, start, end), EventProbe(builder)
    ChordEvaluator(builder, call.analysis, call.end_inputs, probe, is_state_fixed=is_state_fixed)
    return probe


def _format_search_failure(solver_name: str) -> str:
    return f"{solver_name} cannot determine where the branches of its function change after time {{}}"


class TimeSegment:
    """The interval of time, up to the next event or output time, in which the current steps lie."""

    def __init__(self, builder: IrBuilder, initial_time: Expr) -> None:
        self._builder = builder
        self._start, self._end, self._event_end = (builder.declare_scalar(initial_time) for _ in range(3))
        self._previous_event_end = builder.declare_scalar(initial_time)
        self._margin = builder.declare_scalar(0.0)
        self._ends_at_event, self._is_current = builder.declare_scalar(0), builder.declare_scalar(0)

    @property
    def end(self) -> Expr:
        return make_load(self._end)

    @property
    def ends_at_event(self) -> Expr:
        return make_load(self._ends_at_event) > 0

    @property
    def needs_update(self) -> Expr:
        return make_load(self._is_current).equals(0)

    def is_near_event(self, output_time: Expr) -> Expr:
        """Return whether an event follows the segment or may lie within rounding error of its end.

        The derivative at the end is then not valid in the next segment.
        """
        resolution = get_time_resolution(self.end, output_time)
        return self.end - make_load(self._start) < _MIN_SEGMENT_RESOLUTIONS * resolution

    def clamp_time(self, time: Expr) -> Expr:
        """Return the nearest time in the segment."""
        return minimum(maximum(time, make_load(self._start)), self.end)

    def clamp_stage_time(self, time: Expr) -> Expr:
        """Return the nearest time in the segment at which rounding cannot change the decision of a switch."""
        margin = make_load(self._margin)
        return minimum(maximum(time, make_load(self._start) + margin), self.end - margin)

    def update_margin(self, step_size: Expr, relative_tolerance: Expr, output_time: Expr) -> None:
        """Set the distance of the stage times from the segment's ends, which must not affect the accuracy."""
        start = make_load(self._start)
        resolution = minimum(*(get_time_resolution(time, output_time) for time in (start, self.end)))
        length = self.end - start
        margin = maximum(resolution / 4, _MARGIN_FRACTION * relative_tolerance * minimum(step_size, length))
        self._builder.emit_store(self._margin, minimum(margin, length / 2))

    def invalidate(self) -> None:
        """Mark the segment's end as unknown."""
        self._builder.emit_store(self._is_current, 0)

    def update(self, name: str, system: OdeSystem, point: Point, output_time: Expr) -> None:
        """Extend the segment from `point` to the next event or to `output_time`."""
        builder, start = self._builder, make_load(self._start)
        builder.emit_store(self._start, maximum(start, point.time))
        bracket = emit_event_search(
            builder,
            (start, output_time),
            lambda *times: _emit_probe(
                system, *(Point(time, point.variables) for time in times), is_state_fixed=True
            ),
            lambda time: get_time_resolution(time, output_time),
            _format_search_failure(name),
            start,
        )
        builder.emit_store(self._end, bracket.start)
        builder.emit_store(self._event_end, bracket.end)
        builder.emit_store(self._ends_at_event, bracket.is_found)
        builder.emit_store(self._is_current, 1)

    def add_saltation_terms(self, system: OdeSystem, state: Buffer) -> None:
        """Update the sensitivities of the augmented `state` for the event at the segment's end."""
        variables = system.view_variables(state)
        # The segment may end exactly at the switch, where a singular branch is still defined.
        event_end = make_load(self._event_end)
        start_time = maximum(self.end - (event_end - self.end) / 4, make_load(self._previous_event_end))
        start, end = Point(start_time, variables), Point(event_end, variables)
        call = InlinedRightHandSide(self._builder, system.right_hand_side, start, end)
        emit_jumps(self._builder, call, system.sensitivities, state, may_shift_time=True)

    def cross_event(self) -> None:
        """Start the next segment after the event at this one's end."""
        for buffer in (self._start, self._previous_event_end):
            self._builder.emit_store(buffer, make_load(self._event_end))
        self.invalidate()


@dataclass(frozen=True)
class StateEvents:
    """The events in a trial step that depend on the state."""

    is_found: Expr
    squared_error: Expr
    """The squared norm of the error that the jumps may cause in the step."""
    may_enclose_pulse: Expr
    """Whether a branch may both start and end in the step, so that the stages may miss its effect."""


def emit_state_events(
    name: str, system: OdeSystem, start: Point, end_time: Expr, end_state: Buffer, *, may_jump: bool
) -> StateEvents:
    """Emit the search for events in a trial step, and their saltation terms if `may_jump`.

    The terms are added to `end_state`.
    """
    builder, end = system.builder, Point(end_time, system.view_variables(end_state))

    def interpolate_point(fraction: Expr) -> Point:
        def interpolate_value(first: Expr, last: Expr) -> Expr:
            return select(fraction < 1, first + fraction * (last - first), last)

        variables = make_vector(
            system.variable_count, lambda i: interpolate_value(start.variables.at(i), end.variables.at(i))
        )
        return Point(interpolate_value(start.time, end.time), variables)

    def add_jump_error(i: Expr, jump: Expr) -> None:
        tolerance = system.get_tolerance(fabs(start.variables.at(i)))
        builder.emit_accumulate(squared_error, square((end.time - start.time) * jump / tolerance))

    def emit_chord_probe(low: Expr, high: Expr) -> EventProbe:
        probe = _emit_probe(system, interpolate_point(low), interpolate_point(high), is_state_fixed=False)
        builder.emit_accumulate(pulse_count, low.equals(0) & high.equals(1) & probe.has_curved_switch)
        return probe

    resolution = _JUMP_RESOLUTION if may_jump else _KINK_RESOLUTION
    position, squared_error = builder.declare_scalar(0.0), builder.declare_scalar(0.0)
    first_event, pulse_count = builder.declare_scalar(math.inf), builder.declare_scalar(0)
    with builder.emit_while(make_load(position) < 1):
        bracket = emit_event_search(
            builder,
            (make_load(position), as_expr(1.0)),
            emit_chord_probe,
            lambda _: as_expr(resolution),
            _format_search_failure(name),
            start.time,
        )
        with builder.emit_if(bracket.is_found):
            if may_jump:
                points = interpolate_point(bracket.start), interpolate_point(bracket.end)
                call = InlinedRightHandSide(builder, system.right_hand_side, *points)
                emit_jumps(builder, call, system.sensitivities, end_state, observe_jump=add_jump_error)
            distance = bracket.start - make_load(first_event)
            builder.emit_accumulate(pulse_count, distance > _MIN_PULSE_RESOLUTIONS * resolution)
            builder.emit_store(first_event, minimum(make_load(first_event), bracket.start))
        builder.emit_store(position, bracket.end)
    is_found = make_load(first_event) <= 1
    return StateEvents(is_found, make_load(squared_error), is_found & (make_load(pulse_count) > 0))
