"""The inputs of an ODE solve that carry a gradient, and the derivatives of the state with respect to them.

The solver integrates an augmented state: a row-major matrix with one row for each state variable. Column 0 is
the variable, and the others are its sensitivities, first to the parameters and then to the initial state.
Reverse-mode autodiff sees only a linearization at each output time, so the steps need no tape.

After an event at which the right-hand side is singular, such as the start of `pow(t - lag, 0.5)`, the
sensitivities are taken at a fixed distance from that event. At a fixed time they would be unbounded.
"""

from collections.abc import Callable, Sequence

from sledge.frontend.stan.types import VECTOR

from ...autodiff.activity import find_dependent_buffers
from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import (
    ZERO,
    Expr,
    Source,
    as_expr,
    keep_gradient_only,
    make_load,
    maximum,
    select,
    stop_gradient,
    to_real,
)
from ...ir.statements import DeclareStmt, walk_statements
from ...ir.values import BufferVariable, Value, allocate_variable, emit_element_loops, make_scalar
from ..formulas import fabs
from ..views import detach_elements

RightHandSide = Callable[[Expr, Value], Value]
"""Inlines the user-defined function at a time and a state, and returns the state's derivatives."""

_COLUMN_ALIGNMENT = 4
"""The column count is a multiple of this, so that vectorized loops over a row need no mask."""


class Sensitivities:
    """Selects and copies the inputs among the initial state and the right-hand side's `arguments`."""

    def __init__(
        self, builder: IrBuilder, initial_state: Value, initial_time: Value, arguments: Sequence[Value]
    ) -> None:
        self._builder, self._initial_state, self._initial_time = builder, initial_state, initial_time
        is_state_active, self._is_time_active, *argument_activity = _analyze_activity(
            builder, [initial_state, initial_time, *arguments]
        )
        active_arguments = list(zip(arguments, argument_activity, strict=True))
        self._parameter_count = builder.emit_temporary(
            sum((argument.size for argument, is_active in active_arguments if is_active), ZERO)
        )
        self._has_state_columns = is_state_active or self._is_time_active
        self._input_count = builder.emit_temporary(
            self._parameter_count + (initial_state.size if self._has_state_columns else 0)
        )
        self.is_empty = self._input_count is ZERO
        self.column_count = (
            as_expr(1)
            if self.is_empty
            else builder.emit_temporary((self._input_count // _COLUMN_ALIGNMENT + 1) * _COLUMN_ALIGNMENT)
        )
        self._inputs = allocate_variable(builder, VECTOR, [self._input_count]).buffer
        self.parameters = builder.declare_array("real", self._parameter_count)
        """The elements of the arguments that carry a gradient, detached."""
        self.arguments: list[Value] = []
        """The arguments for the right-hand side, through which no gradient flows."""
        offset = ZERO
        for argument, is_active in active_arguments:
            self.arguments.append(self._copy_argument(argument, offset) if is_active else argument)
            offset += argument.size if is_active else 0
        self._inverse_scales = builder.declare_array("real", self.column_count)
        self.time_shifts: Buffer | None = None
        """For each column, the derivative of the time at which it is taken. None if no event can move."""

    def enable_time_shifts(self) -> None:
        """Declare `time_shifts`, which are initially zero."""
        self.time_shifts = self._builder.declare_array("real", self.column_count)
        with self._builder.emit_loop(self.column_count) as column:
            self._builder.emit_store(self.time_shifts, 0.0, column)

    def get_time_shift(self, column: Expr) -> Expr:
        return make_load(self.time_shifts, column) if self.time_shifts else as_expr(0.0)

    def _copy_argument(self, argument: Value, offset: Expr) -> Value:
        """Copy `argument` to the inputs from `offset` on, and return a view of its detached copy."""
        builder, layout = self._builder, BufferVariable(argument.type, argument.shape, self.parameters)
        with emit_element_loops(builder, argument) as index:
            element, element_offset = argument.at(*index), offset + layout.compute_offset(*index)
            builder.emit_store(self._inputs, element, element_offset)
            builder.emit_store(self.parameters, stop_gradient(element), element_offset)
        if not argument.shape:
            return make_scalar(make_load(self.parameters, offset))
        return Value(
            argument.type,
            argument.shape,
            lambda *index: make_load(self.parameters, offset + layout.compute_offset(*index)),
            is_view=True,
        )

    def initialize_state(self, state: Buffer, right_hand_side: RightHandSide) -> None:
        """Fill the augmented `state` with the initial state and its sensitivities."""
        builder, initial_state, time = self._builder, self._initial_state, self._initial_time.at()
        with builder.emit_loop(initial_state.size) as i, builder.emit_loop(self.column_count) as column:
            is_own_column = as_expr(self._has_state_columns) & column.equals(1 + self._parameter_count + i)
            element = select(column.equals(0), stop_gradient(initial_state.at(i)), to_real(is_own_column))
            builder.emit_store(state, element, i * self.column_count + column)
        with builder.emit_loop(self.column_count) as column:
            builder.emit_store(self._inverse_scales, 1.0, column)
        if self._has_state_columns:
            with builder.emit_loop(initial_state.size) as i:
                builder.emit_store(self._inputs, initial_state.at(i), self._parameter_count + i)
        if self._is_time_active:
            # To first order, a later initial time equals an initial state that lies back along the solution.
            derivatives = right_hand_side(stop_gradient(time), detach_elements(initial_state))
            with builder.emit_loop(initial_state.size) as i:
                shift = keep_gradient_only(-stop_gradient(derivatives.at(i)) * time)
                builder.emit_accumulate(self._inputs, shift, self._parameter_count + i)
        with builder.emit_loop(self._input_count) as k:
            magnitude = fabs(stop_gradient(make_load(self._inputs, k)))
            builder.emit_store(self._inverse_scales, 1 / maximum(1.0, magnitude), k + 1)

    def get_inverse_scale(self, column: Expr) -> Expr:
        """Return 1 / max(1, |input|) for the input of `column`, which scales its absolute tolerance."""
        return make_load(self._inverse_scales, column)

    @staticmethod
    def get_parameter_tangent(index: Expr, column: Expr) -> Expr:
        """Return the derivative of `parameters[index]` with respect to the input of `column`."""
        return to_real(column.equals(index + 1))

    def emit_linearization(self, state: Buffer, i: Expr, derivative: Expr) -> Expr:
        """Emit a sum with the gradient of variable `i` of `state`, whose time derivative is `derivative`."""
        builder = self._builder
        total = builder.declare_scalar(0.0)
        # An output that the density does not use may have a non-finite sensitivity.
        total.is_speculative = True
        with builder.emit_loop(self._input_count) as k:
            sensitivity = make_load(state, i * self.column_count + k + 1)
            if self.time_shifts:
                sensitivity -= derivative * self.get_time_shift(k + 1)
            builder.emit_accumulate(total, sensitivity * make_load(self._inputs, k))
        return make_load(total)


def _analyze_activity(builder: IrBuilder, values: Sequence[Value]) -> list[bool]:
    """Return whether each of `values` may carry a gradient.

    Every store to a variable of the current block has been emitted, so its inputs are known. A variable of an
    enclosing block may still be assigned later in a loop, so only the data among those are inactive.
    """
    if not builder.needs_gradient:
        return [False] * len(values)
    statements = list(walk_statements(builder.statements))
    declared = {statement.buffer for statement in statements if type(statement) is DeclareStmt}

    def is_block_input(source: Source) -> bool:
        return isinstance(source, Buffer) and source.contents is None and source not in declared

    reads = frozenset[Source]().union(*(statement.reads for statement in builder.statements))
    active = find_dependent_buffers(statements, filter(is_block_input, reads))

    def is_active(value: Value) -> bool:
        with builder.capture_statements(), emit_element_loops(builder, value) as index:
            sources = value.at(*index).gradient_sources
        return value.size.high > 0 and any(source in active or is_block_input(source) for source in sources)

    return [is_active(value) for value in values]
