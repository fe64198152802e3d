"""The layout of the parameters in a position vector, and the code that converts between the two."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Type

from ..ir.buffers import ArgumentSlice, Buffer
from ..ir.values import BufferVariable, Shape, copy_value, emit_element_loops, fill_variable, promote_value
from .bounds import DeclaredBounds
from .constraints import (
    check_constraints,
    constrain_parameter,
    get_unconstrained_shape,
    unconstrain_parameter,
)
from .expressions import ExpressionLowering

EntryArgument = Literal["input", "output"]


def make_argument_buffer(argument: EntryArgument, offset: int, element_count: int) -> Buffer:
    """Return a buffer for `element_count` reals at `offset` in an entry point's input or output array."""
    # An empty argument slice would have no element for a clamped index to address.
    argument_slice = ArgumentSlice(argument, offset) if element_count else None
    return Buffer("real", element_count, is_immutable=True, argument_slice=argument_slice)


def make_row_major_variable(argument: EntryArgument, offset: int, shape: Shape) -> BufferVariable:
    """Return a real array of `shape` that lies in row-major order at `offset` in the input or output."""
    return BufferVariable(
        Type("real", len(shape)), shape, make_argument_buffer(argument, offset, _count_elements(shape))
    )


def _count_elements(shape: Shape) -> int:
    """Return the product of the sizes in `shape`, which must be constants."""
    return math.prod(size.constant_int for size in shape)


@dataclass(frozen=True)
class _ParameterSlot:
    """A parameter and its `coordinates` in the position, which `input_buffer` reads."""

    declaration: ast.Declaration
    shape: Shape
    coordinates: slice
    input_buffer: Buffer

    def make_output_variable(self, position_offset: int = 0) -> BufferVariable:
        """Return this parameter's storage in the position that starts at `position_offset` in the output."""
        buffer = make_argument_buffer(
            "output", position_offset + self.coordinates.start, self.coordinates.stop - self.coordinates.start
        )
        return BufferVariable(_promote_to_real(self.declaration.type), self.shape, buffer)


def _promote_to_real(stan_type: Type) -> Type:
    """Return `stan_type` with int elements replaced by reals, as a position stores them."""
    return Type("real", stan_type.array_rank) if stan_type.base == "int" else stan_type


class ParameterLayout:
    """Assigns coordinates to the parameters: the continuous ones in declaration order, then the ints.

    A position holds constrained values if `constrained`, and otherwise unconstrained coordinates. `dimension`
    counts its continuous coordinates, and `position_size` all of them.
    """

    def __init__(self, program: ast.Program, shapes: Mapping[str, Shape], *, constrained: bool) -> None:
        self._constrained = constrained
        self.position_size = self.dimension = 0
        slots = {}
        for declaration in sorted(program.parameters, key=lambda node: node.type.base == "int"):
            shape = shapes[declaration.name]
            coordinate_count = _count_elements(
                shape if constrained else get_unconstrained_shape(declaration, shape)
            )
            coordinates = slice(self.position_size, self.position_size + coordinate_count)
            input_buffer = make_argument_buffer("input", self.position_size, coordinate_count)
            slots[declaration.name] = _ParameterSlot(declaration, shape, coordinates, input_buffer)
            self.position_size += coordinate_count
            if declaration.type.base != "int":
                self.dimension = self.position_size
        self._slots = {declaration.name: slots[declaration.name] for declaration in program.parameters}

    @property
    def coordinates(self) -> dict[str, slice]:
        """Each parameter's slice of a position, by name."""
        return {name: parameter.coordinates for name, parameter in self._slots.items()}

    @property
    def continuous_inputs(self) -> list[Buffer]:
        """The input buffers of the continuous parameters, with respect to which the gradient is taken."""
        return [slot.input_buffer for slot in self._slots.values() if slot.declaration.type.base != "int"]

    def bind_parameters(self, expressions: ExpressionLowering) -> None:
        """Bind each parameter's name to its constrained value at the input position."""
        for parameter in self._slots.values():
            self._bind_parameter(expressions, parameter)

    def emit_unconstrained_position(
        self, expressions: ExpressionLowering, offsets: Mapping[str, int]
    ) -> None:
        """Emit code that writes the coordinates of the parameters named in `offsets` to the output position.

        Each one's constrained value is read in row-major order from its offset in the input. The other
        parameters are read from the input position, because bounds may depend on them.
        """
        for name, parameter in self._slots.items():
            if name not in offsets:
                self._bind_parameter(expressions, parameter)
                continue
            declaration, destination = parameter.declaration, parameter.make_output_variable()
            value = promote_value(
                make_row_major_variable("input", offsets[name], parameter.shape).value, declaration.type
            )
            expressions.scope[name] = value
            if self._is_untransformed(parameter):
                check_constraints(expressions, declaration)
                fill_variable(expressions.builder, destination, value.at)
            else:
                unconstrain_parameter(expressions, declaration, value, destination.buffer)

    def emit_bounds(self, expressions: ExpressionLowering) -> None:
        """Emit code that outputs a position of lower bounds followed by a position of upper bounds.

        A bound that depends on a parameter is output as infinite. Constrained types are skipped.
        """
        builder = expressions.builder
        for parameter in self._slots.values():
            declaration = parameter.declaration
            if declaration.structure:
                continue
            lower, upper = (
                None if self._has_parameter_reference(bound) else bound
                for bound in (declaration.lower, declaration.upper)
            )
            data_only_declaration = ast.Declaration(
                declaration.location, declaration.name, declaration.type, [], None, lower, upper
            )
            bounds = DeclaredBounds(expressions, data_only_declaration, parameter.shape)
            lower_output = parameter.make_output_variable()
            upper_output = parameter.make_output_variable(self.position_size)
            with emit_element_loops(builder, lower_output) as index:
                builder.emit_store(
                    lower_output.buffer,
                    bounds.get_element_bounds(*index).lower,
                    lower_output.compute_offset(*index),
                )
                builder.emit_store(
                    upper_output.buffer,
                    bounds.get_element_bounds(*index).upper,
                    upper_output.compute_offset(*index),
                )

    def _has_parameter_reference(self, bound: ast.Expression | None) -> bool:
        """Return whether the expression `bound` refers to any parameter."""
        nodes = ast.walk_preorder(bound) if bound else ()
        return any(isinstance(node, ast.Name) and node.name in self._slots for node in nodes)

    def _is_untransformed(self, parameter: _ParameterSlot) -> bool:
        """Return whether a position holds the constrained value of `parameter` itself."""
        return self._constrained or parameter.declaration.type.base == "int"

    def _bind_parameter(self, expressions: ExpressionLowering, parameter: _ParameterSlot) -> None:
        """Bind the name of `parameter` to its value at the input position: transformed, or else checked."""
        declaration, scope = parameter.declaration, expressions.scope
        if not self._is_untransformed(parameter):
            scope[declaration.name] = constrain_parameter(
                expressions, declaration, parameter.shape, parameter.input_buffer
            )
            return
        variable = BufferVariable(_promote_to_real(declaration.type), parameter.shape, parameter.input_buffer)
        if declaration.type.base == "int":
            variable = copy_value(expressions.builder, promote_value(variable.value, declaration.type))
            variable.buffer.is_immutable = True
        scope[declaration.name] = variable
        check_constraints(expressions, declaration)
