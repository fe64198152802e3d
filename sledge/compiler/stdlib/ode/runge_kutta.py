"""The interface and the shared operations of the Runge-Kutta methods.

A method integrates the augmented state that `sensitivities` describes, and controls the error of all of it.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sledge.frontend.stan.types import Type

from ...autodiff.forward_mode import ForwardDifferentiator, TangentGetter
from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Operand, as_expr, make_load, maximum, select
from ...ir.values import (
    BufferVariable,
    Value,
    allocate_variable,
    make_data_variable,
    make_vector,
    materialize_value,
)
from ..formulas import fabs, is_nan, square
from .sensitivities import RightHandSide, Sensitivities

ElementGetter = Callable[[Expr], Expr]

_SENSITIVITY_TOLERANCE_FACTOR = 10
"""The ratio of the sensitivities' local error to the state's, which is held well below the tolerances."""
_ROUNDING_ERROR = 1000 * sys.float_info.epsilon
"""The error that the rounding of a state variable causes in its sensitivities, relative to that variable."""


@dataclass(frozen=True)
class OdeSystem:
    """An ODE's right-hand side, dimensions and tolerances, with operations on augmented states."""

    builder: IrBuilder
    variable_count: Expr
    right_hand_side: RightHandSide
    sensitivities: Sensitivities
    relative_tolerance: Expr
    absolute_tolerance: Expr
    controls_sensitivities: Buffer
    """A flag: whether the error norm of the current step includes the sensitivities."""
    clamp_time: Callable[[Expr], Expr] = lambda time: time
    """Maps the time of a stage to one on the same side of each event as the step."""

    @property
    def column_count(self) -> Expr:
        return self.sensitivities.column_count

    @property
    def size(self) -> Expr:
        """The element count of an augmented state."""
        return self.variable_count * self.column_count

    def allocate_state(self, get_element: Callable[[Expr], Operand] | None = None) -> Buffer:
        """Allocate an augmented state, filled from `get_element` if provided."""
        description = "the state of an ODE with its sensitivities"
        buffer = allocate_variable(self.builder, Type("real", 1), [self.size], description=description).buffer
        if get_element:
            self.fill_state(buffer, get_element)
        return buffer

    def fill_state(self, buffer: Buffer, get_element: Callable[[Expr], Operand]) -> None:
        with self.builder.emit_loop(self.size) as i:
            self.builder.emit_store(buffer, get_element(i), i)

    def view_variables(self, state: Buffer) -> Value:
        """Return a vector that reads the state variables of the augmented `state`."""
        return make_vector(
            self.variable_count, lambda i: make_load(state, i * self.column_count), is_view=True
        )

    def fill_derivatives(self, array: BufferVariable, row: Expr, time: Expr, state: Buffer) -> None:
        """Store the time derivative of the augmented `state` in `row` of `array`."""
        builder, sensitivities = self.builder, self.sensitivities
        time = self.clamp_time(time)
        if sensitivities.is_empty:
            fill_row(builder, array, row, self.right_hand_side(time, self.view_variables(state)).at)
            return
        seeds: dict[Buffer, TangentGetter] = {
            state: lambda index, column: make_load(state, index + column),
            sensitivities.parameters: sensitivities.get_parameter_tangent,
        }
        if sensitivities.time_shifts:
            time = make_load(time_buffer := builder.declare_scalar(time))
            seeds[time_buffer] = lambda _, column: sensitivities.get_time_shift(column)
        with builder.capture_statements() as body:
            derivatives = materialize_value(builder, self.right_hand_side(time, self.view_variables(state)))
        differentiator = ForwardDifferentiator(builder, body, self.column_count, seeds)
        with builder.emit_loop(self.variable_count) as i:
            derivative = derivatives.at(i)
            with builder.emit_loop(self.column_count) as column:
                element = select(column.equals(0), derivative, differentiator.get_tangent(derivative, column))
                builder.emit_store(
                    array.buffer, element, array.compute_offset(row, i * self.column_count + column)
                )

    def get_tolerance(self, magnitude: Expr) -> Expr:
        """Return the permitted error of a state variable of `magnitude`."""
        return self.absolute_tolerance + self.relative_tolerance * magnitude

    def emit_squared_error_norm(
        self, errors: ElementGetter, old_state: ElementGetter, new_state: ElementGetter
    ) -> Expr:
        """Emit the squared norm of `errors`, scaled by the tolerances at `old_state` and `new_state`.

        It omits a sensitivity that is NaN, which no step size would repair, and which reaches the gradient.
        """
        builder = self.builder

        def get_magnitude(index: Expr) -> Expr:
            return maximum(fabs(old_state(index)), fabs(new_state(index)))

        total = builder.declare_scalar(0.0)
        factor = select(make_load(self.controls_sensitivities) > 0, _SENSITIVITY_TOLERANCE_FACTOR, math.inf)
        with builder.emit_loop(self.variable_count) as i, builder.emit_loop(self.column_count) as column:
            row_start = i * self.column_count
            magnitude, is_variable = get_magnitude(row_start + column), column.equals(0)
            rounding_error = _ROUNDING_ERROR * get_magnitude(row_start)
            sensitivity_tolerance = factor * (
                (self.absolute_tolerance + rounding_error) * self.sensitivities.get_inverse_scale(column)
                + self.relative_tolerance * magnitude
            )
            tolerance = select(is_variable, self.get_tolerance(magnitude), sensitivity_tolerance)
            term = square(errors(row_start + column) / tolerance)
            builder.emit_accumulate(total, select(is_nan(term), select(is_variable, math.inf, 0.0), term))
        return make_load(total)


@dataclass(frozen=True)
class TrialStep:
    """The result of an attempted step, which the integrator accepts or rejects."""

    state: Buffer
    squared_error: Expr
    """The squared error norm in units of the tolerances. The step is acceptable if it is at most 1."""
    accept: Callable[[], None]
    """Emits the updates that let the method continue from the new state."""


class RungeKuttaMethod(Protocol):
    """A one-step method with a local error estimate."""

    error_order: int
    """The error estimate is proportional to this power of the step size."""
    derivative_buffer: Buffer
    """The derivative at the current state. An accepted step of size zero evaluates it anew."""

    def attempt_step(self, time: Expr, step_size: Expr, state: ElementGetter) -> TrialStep:
        """Emit one trial step of `step_size` from `state` at `time`."""


def make_constant_table(values: ArrayLike) -> Callable[..., Expr]:
    """Embed `values` as constant data, and return a function from indices to elements."""
    array = np.array(values, float)
    return make_data_variable(Type("real", array.ndim), array).at


def allocate_array_2d(builder: IrBuilder, row_count: Operand, column_count: Operand) -> BufferVariable:
    return allocate_variable(builder, Type("real", 2), (as_expr(row_count), as_expr(column_count)))


def fill_row(builder: IrBuilder, array: BufferVariable, row: Operand, get_element: ElementGetter) -> None:
    with builder.emit_loop(array.shape[1]) as i:
        builder.emit_store(array.buffer, get_element(i), array.compute_offset(as_expr(row), i))
