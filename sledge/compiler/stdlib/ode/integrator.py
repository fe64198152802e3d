"""Adaptive step size control around a Runge-Kutta method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.types import Type

from ...ir.expressions import Expr, keep_gradient_only, make_load, maximum, minimum, select, stop_gradient
from ...ir.values import Value, allocate_variable
from ..formulas import ceil, exp, log, sqrt
from .events import StateEvents, TimeSegment, emit_state_events, get_time_resolution
from .inlining import InlinedRightHandSide, Point
from .runge_kutta import OdeSystem, RungeKuttaMethod, TrialStep
from .state_pulses import emit_pulse_test

_SAFETY_FACTOR, _MIN_STEP_FACTOR, _MAX_STEP_FACTOR = 0.9, 0.2, 6.0
_MIN_RESOLVED_STEP = 1 / 8
"""A step below this fraction of the time resolution cannot be refined, so only the state's error counts.

A sensitivity may be singular where the state is not, as for a fractional power of a state that starts at 0.
"""
_MIN_PULSE_FRACTION = 1e-6
"""A step below this fraction of the time to the next output is not shortened to resolve a pulse."""
_KINK_ERROR_FACTOR = 100.0
"""How far the error estimate may fall short in a step across a kink, where the sensitivities' rates jump."""


@dataclass(frozen=True)
class OdeControls:
    """The solver's control parameters. The field names appear in error messages."""

    relative_tolerance: Expr
    absolute_tolerance: Expr
    max_steps: Expr
    """The limit on the number of steps between two consecutive output times."""


class AdaptiveIntegrator:
    """Emits the integration loop of one solver call, with error-based step size control."""

    def __init__(
        self,
        name: str,
        system: OdeSystem,
        method_factory: Callable[[OdeSystem], RungeKuttaMethod],
        max_steps: Expr,
        initial_time: Expr,
    ) -> None:
        self._name, self._system, self._max_steps = name, system, max_steps
        self._builder = builder = system.builder
        self._state = system.allocate_state()
        system.sensitivities.initialize_state(self._state, system.right_hand_side)
        self._time = builder.declare_scalar(stop_gradient(initial_time))
        self._point = Point(make_load(self._time), system.view_variables(self._state))
        self._proposed_step_size = builder.declare_scalar(0.0)
        self._needs_restart = builder.declare_scalar(1)
        """Whether the next step has size zero, to evaluate the derivative at the start or after an event."""
        with builder.capture_statements():
            call = InlinedRightHandSide(builder, system.right_hand_side, self._point, self._point)
        self._switches = call.analysis
        if self._switches.has_opaque_events:
            detail = (
                f"{name} cannot determine where the branches of its function change, because one depends on "
                "a decomposition of a matrix that varies with the time or the state. Replace the "
                "decomposition in that condition with a formula of the matrix's elements, or the branch with "
                "a smooth function such as `inv_logit`"
            )
            raise CompileError(builder.location, detail)
        self._segment = None
        if self._switches.has_time_events:
            self._segment = segment = TimeSegment(builder, self._point.time)
            system, sensitivities = replace(system, clamp_time=segment.clamp_stage_time), system.sensitivities
            if not sensitivities.is_empty and self._switches.has_moving_events(sensitivities.parameters):
                sensitivities.enable_time_shifts()
        self._method = method_factory(system)

    def integrate(self, times: Value) -> Value:
        """Emit the integration, and return the array of states at the output `times`."""
        builder, system = self._builder, self._system
        result = allocate_variable(builder, Type("vector", 1), (times.shape[0], system.variable_count))
        derivatives = system.view_variables(self._method.derivative_buffer)
        with builder.emit_loop(times.shape[0]) as n:
            self._advance_to_time(builder.emit_temporary(stop_gradient(times.at(n))))
            with builder.emit_loop(system.variable_count) as i:
                element = self._point.variables.at(i)
                if not system.sensitivities.is_empty:
                    linearization = system.sensitivities.emit_linearization(self._state, i, derivatives.at(i))
                    element += keep_gradient_only(linearization)
                if builder.needs_gradient and not (time := times.at(n)).is_data_only:
                    element += keep_gradient_only(derivatives.at(i) * time)
                builder.emit_store(result.buffer, element, result.compute_offset(n, i))
        return result.value

    def _advance_to_time(self, output_time: Expr) -> None:
        """Emit the steps to `output_time`. One of them ends at each event that depends on the time alone."""
        builder, system, segment = self._builder, self._system, self._segment
        has_reached_time, step_count = builder.declare_scalar(0), builder.declare_scalar(0)
        output_interval = builder.emit_temporary(output_time - self._point.time)
        if segment:
            segment.invalidate()
        with builder.emit_while(make_load(has_reached_time).equals(0)):
            message = f"{self._name} did not reach time {{}} within its limit of {{}} steps"
            builder.reject_unless(
                make_load(step_count) <= self._max_steps, message, output_time, self._max_steps
            )
            builder.emit_accumulate(step_count, 1)
            if segment:
                with builder.emit_if(segment.needs_update):
                    with builder.emit_if(segment.is_near_event(output_time)):
                        builder.emit_store(self._needs_restart, 1)
                    segment.update(self._name, system, self._point, output_time)
                step_size = make_load(self._proposed_step_size)
                segment.update_margin(step_size, system.relative_tolerance, output_time)
            end_time = segment.end if segment else output_time
            builder.emit_store(has_reached_time, self._attempt_step(end_time, output_time, output_interval))
            if segment:
                with builder.emit_if((make_load(has_reached_time) > 0) & segment.ends_at_event):
                    if system.sensitivities.time_shifts:
                        segment.add_saltation_terms(system, self._state)
                    segment.cross_event()
                    builder.emit_store(has_reached_time, 0)

    def _attempt_step(self, end_time: Expr, output_time: Expr, output_interval: Expr) -> Expr:
        """Emit a trial step and its acceptance test, and return whether it reached `end_time`."""
        builder, system, time = self._builder, self._system, self._point.time
        remaining_time = builder.emit_temporary(end_time - time)
        remaining_steps = ceil(remaining_time / make_load(self._proposed_step_size))
        is_restart = make_load(self._needs_restart) > 0
        is_last = builder.emit_temporary(~is_restart & (remaining_steps <= 1))
        step_size = builder.emit_temporary(
            select(is_restart, 0.0, select(is_last, remaining_time, remaining_time / remaining_steps))
        )
        is_resolved = step_size > _MIN_RESOLVED_STEP * get_time_resolution(time, output_time)
        builder.emit_store(system.controls_sensitivities, is_restart | is_resolved)
        new_time = builder.emit_temporary(select(is_last, end_time, time + step_size))
        trial = self._method.attempt_step(time, step_size, partial(make_load, self._state))
        squared_error, has_jump = builder.declare_scalar(trial.squared_error), builder.declare_scalar(0)
        is_accepted = make_load(squared_error) <= 1
        # The error of a step that may have missed a pulse is unknown; this value halves the step.
        halving_error = 4.0**self._method.error_order
        if self._switches.may_have_state_pulses:
            with builder.emit_if(is_accepted & is_resolved):
                chord = self._get_step_ends(trial, new_time)
                is_too_long = emit_pulse_test(system, *chord, self._method.derivative_buffer, output_interval)
                builder.emit_accumulate(squared_error, select(is_too_long, halving_error, 0.0))
        if self._switches.has_state_branches:
            with builder.emit_if(is_accepted):
                trial_error = builder.emit_temporary(make_load(squared_error))
                events = self._handle_state_events(trial, new_time)
                is_long = step_size > _MIN_PULSE_FRACTION * (output_time - time)
                pulse_error = select(events.may_enclose_pulse & is_long, halving_error, 0.0)
                jump_error = events.squared_error
                builder.emit_store(has_jump, jump_error > 0)
                kink_error = select(events.is_found, _KINK_ERROR_FACTOR**2 * trial_error, 0.0)
                event_error = maximum(maximum(jump_error, pulse_error), kink_error)
                builder.emit_accumulate(
                    squared_error, select(is_resolved & (event_error > 1), event_error, 0.0)
                )
        with builder.emit_if(is_accepted):
            trial.accept()
            system.fill_state(self._state, partial(make_load, trial.state))
            builder.emit_store(self._time, new_time)
            builder.emit_store(self._needs_restart, make_load(has_jump))
        self._update_step_size(step_size, make_load(squared_error), output_time - time)
        return is_last & is_accepted

    def _get_step_ends(self, trial: TrialStep, new_time: Expr) -> tuple[Point, Point]:
        """Return the points at both ends of `trial`, with their times clamped to the current segment."""
        start, end = self._point, Point(new_time, self._system.view_variables(trial.state))
        if segment := self._segment:
            start, end = (replace(point, time=segment.clamp_time(point.time)) for point in (start, end))
        return start, end

    def _handle_state_events(self, trial: TrialStep, new_time: Expr) -> StateEvents:
        """Emit the handling of the events in `trial`, and return them."""
        start, end = self._get_step_ends(trial, new_time)
        may_jump = self._switches.has_state_events
        events = emit_state_events(self._name, self._system, start, end.time, trial.state, may_jump=may_jump)
        if segment := self._segment:
            # The other branch may compare the time with other values.
            with self._builder.emit_if(events.is_found):
                segment.invalidate()
        return events

    def _update_step_size(self, step_size: Expr, squared_error: Expr, remaining_time: Expr) -> None:
        """Set the next step size from `squared_error`, with the elementary (integral) controller.

        Reject the draw if the step size underflows.
        """
        builder, time = self._builder, self._point.time
        proposed_step_size = make_load(self._proposed_step_size)
        optimal_factor = _SAFETY_FACTOR * exp(log(squared_error) * (-0.5 / self._method.error_order))
        factor = minimum(maximum(_MIN_STEP_FACTOR, optimal_factor), _MAX_STEP_FACTOR)
        # Do not reduce the step size only because an output time or an event shortened this step.
        builder.emit_store(
            self._proposed_step_size,
            maximum(step_size * factor, select(factor >= 1, proposed_step_size, 0.0)),
        )
        with builder.emit_if(~(squared_error <= 1)):
            message = (
                f"{self._name} cannot advance past time {{}}: the step size underflowed "
                "because the derivatives are non-finite or too large"
            )
            builder.reject_unless(time + proposed_step_size > time, message, time)
        # The initial step of size zero has evaluated the first derivative: estimate the initial step size.
        with builder.emit_if(proposed_step_size.equals(0)):
            state = partial(make_load, self._state)
            derivative = partial(make_load, self._method.derivative_buffer)
            state_norm, derivative_norm = (
                self._system.emit_squared_error_norm(elements, state, state)
                for elements in (state, derivative)
            )
            initial_step_size = select(
                state_norm > 1, 0.1 * sqrt(state_norm / derivative_norm), 1e-3 * remaining_time
            )
            builder.emit_store(
                self._proposed_step_size,
                maximum(1e-12 * remaining_time, minimum(0.5 * remaining_time, initial_step_size)),
            )
