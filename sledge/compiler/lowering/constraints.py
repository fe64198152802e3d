"""Declared constraints: enforced by a transform for parameters, and checked for all other variables."""

from collections.abc import Sequence

from sledge.frontend.stan import ast

from ..ir.buffers import Buffer
from ..ir.statements import JACOBIAN
from ..ir.values import BufferVariable, Shape, Value, allocate_variable, emit_element_loops
from .bounds import DeclaredBounds
from .constrained_variable import ConstrainedVariable
from .expressions import ExpressionLowering


def get_declarations(statements: Sequence[ast.Statement]) -> list[ast.Declaration]:
    """Return the declarations among `statements`, without those of nested blocks."""
    return [statement for statement in statements if isinstance(statement, ast.Declaration)]


def check_constraints(expressions: ExpressionLowering, declaration: ast.Declaration) -> None:
    """Emit checks that the current value of the declared variable satisfies its constrained type
    and bounds.
    """
    builder = expressions.builder
    builder.location = declaration.location
    value = expressions.lower_value(ast.Name(declaration.location, declaration.name))
    if declaration.structure:
        ConstrainedVariable(declaration, value.shape).check_value(builder, value)
    bounds = DeclaredBounds(expressions, declaration, value.shape)
    if bounds.has_bounds:
        with emit_element_loops(builder, value) as index:
            bounds.check_element(value.at(*index), *index)


def get_unconstrained_shape(declaration: ast.Declaration, shape: Shape) -> Shape:
    """Return the shape of the unconstrained coordinates of a parameter whose declared shape is `shape`."""
    return ConstrainedVariable(declaration, shape).unconstrained_shape if declaration.structure else shape


def constrain_parameter(
    expressions: ExpressionLowering, declaration: ast.Declaration, shape: Shape, coordinates: Buffer
) -> BufferVariable:
    """Emit the constraining transform of `coordinates`, add its log Jacobian, and return the parameter."""
    builder = expressions.builder
    builder.location = declaration.location
    if declaration.structure:
        return ConstrainedVariable(declaration, shape).constrain_coordinates(builder, coordinates)
    unconstrained = BufferVariable(declaration.type, shape, coordinates)
    bounds = DeclaredBounds(expressions, declaration, shape)
    if not bounds.has_bounds:
        return unconstrained
    result = allocate_variable(builder, declaration.type, shape)
    with emit_element_loops(builder, result) as index:
        value, log_jacobian = bounds.get_element_bounds(*index).constrain_element(
            builder, declaration.name, unconstrained.at(*index)
        )
        builder.emit_accumulate(JACOBIAN, log_jacobian)
        builder.emit_store(result.buffer, value, result.compute_offset(*index))
    result.buffer.is_immutable = True
    return result


def unconstrain_parameter(
    expressions: ExpressionLowering, declaration: ast.Declaration, value: Value, coordinates: Buffer
) -> None:
    """Emit code that checks the constraints on `value` and stores its unconstrained form in `coordinates`."""
    builder = expressions.builder
    builder.location = declaration.location
    if declaration.structure:
        ConstrainedVariable(declaration, value.shape).unconstrain_value(builder, value, coordinates)
        return
    destination = BufferVariable(declaration.type, value.shape, coordinates)
    bounds = DeclaredBounds(expressions, declaration, value.shape)
    with emit_element_loops(builder, value) as index:
        x = value.at(*index)
        bounds.check_element(x, *index)
        builder.emit_store(
            coordinates,
            bounds.get_element_bounds(*index).unconstrain_element(x),
            destination.compute_offset(*index),
        )
