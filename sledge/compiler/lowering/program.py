"""Lowering of the blocks that depend on the parameters to the bodies of a model's entry points."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sledge.frontend.stan import ast

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr
from ..ir.statements import JACOBIAN, TARGET, Body, transform_statements
from ..ir.values import Shape, fill_variable
from .constrained_types import CONSTRAINED_TYPES
from .constraints import check_constraints, get_declarations
from .expressions import LoweringScope
from .parameter_layout import ParameterLayout, make_row_major_variable
from .statements import StatementLowering
from .transformed_data import TransformedDataLowering

BlockName = Literal["parameters", "transformed_parameters", "generated_quantities"]


@dataclass(frozen=True)
class OutputVariable:
    """A variable's columns in a `write_array` row: its elements in row-major order, from `offset`."""

    name: str
    block: BlockName
    shape: tuple[int, ...]
    is_integer: bool
    offset: int
    structure: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant_mask(self) -> NDArray[np.bool_]:
        """For each column, whether the type fixes its value, as on the diagonal of a correlation matrix."""
        mask = np.zeros(self.shape, bool)
        if self.structure:
            constrained_type = CONSTRAINED_TYPES[self.structure]
            mask[...] = constrained_type.get_constant_mask(*self.shape[-constrained_type.rank :])
        return mask.ravel()


class ProgramLowering:
    """Lays out the parameters and output columns of `program`, and lowers each of its entry points."""

    def __init__(
        self, program: ast.Program, data: TransformedDataLowering, *, constrained: bool, gradient: bool
    ) -> None:
        self._program, self._data, self._has_gradient = program, data, gradient
        self._shapes: dict[str, Shape] = {}
        self.outputs: list[OutputVariable] = []
        self.column_count = 0
        blocks: tuple[BlockName, ...] = "parameters", "transformed_parameters", "generated_quantities"
        for block in blocks:
            for declaration in get_declarations(getattr(program, block)):
                shape = self._shapes[declaration.name] = data.evaluate_shape(declaration)
                sizes = tuple(size.constant_int for size in shape)
                is_integer = declaration.type.base == "int"
                self.outputs.append(
                    OutputVariable(
                        declaration.name, block, sizes, is_integer, self.column_count, declaration.structure
                    )
                )
                self.column_count += math.prod(sizes)
        self.parameter_layout = ParameterLayout(program, self._shapes, constrained=constrained)

    def lower_log_density(self, *, check_finite: bool = False) -> Body:
        """Return the IR that accumulates the log density and the log Jacobian at the input position.

        With `check_finite`, it rejects at the first statement that adds a non-finite term.
        """
        lowering = self._lower_parameter_blocks(check_finite, needs_gradient=self._has_gradient)
        lowering.lower_program_block(self._program.model)
        return tuple(lowering.builder.statements)

    def lower_write_array(self) -> Body:
        """Return the IR that maps a position to one row with the values of all the output variables."""
        lowering = self._lower_parameter_blocks(check_finite=False)
        lowering.builder.check_finite = True
        self._lower_and_check_block(lowering, self._program.generated_quantities)
        for output in self.outputs:
            value = lowering.expressions.lower_value(ast.Name(lowering.builder.location, output.name))
            fill_variable(
                lowering.builder,
                make_row_major_variable("output", output.offset, self._shapes[output.name]),
                value.at,
            )
        return _remove_density_updates(lowering.builder)

    def lower_unconstrain(self, names: Collection[str]) -> Body:
        """Return the IR that writes the coordinates of the parameters in `names` to the output position.

        Its input is a position followed by a `write_array` row that holds those parameters' constrained
        values.
        """
        lowering = self._create_statement_lowering(check_finite=True)
        offsets = {
            output.name: self.parameter_layout.position_size + output.offset
            for output in self.outputs
            if output.name in names
        }
        self.parameter_layout.emit_unconstrained_position(lowering.expressions, offsets)
        return _remove_density_updates(lowering.builder)

    def lower_bounds(self) -> Body:
        """Return the IR that outputs each coordinate's lower and upper bound, if data determine them."""
        lowering = self._create_statement_lowering(check_finite=True)
        self.parameter_layout.emit_bounds(lowering.expressions)
        return tuple(lowering.builder.statements)

    def _create_statement_lowering(
        self, check_finite: bool, needs_gradient: bool = False
    ) -> StatementLowering:
        """Return a statement lowering with an empty body, and the data and transformed data in scope."""
        builder = IrBuilder(check_finite=check_finite, needs_gradient=needs_gradient)
        return _StaticShapeLowering(builder, dict(self._data.scope), self._shapes)

    def _lower_parameter_blocks(self, check_finite: bool, needs_gradient: bool = False) -> StatementLowering:
        """Start a body with the parameters and transformed parameters blocks, and return its lowering."""
        lowering = self._create_statement_lowering(check_finite, needs_gradient)
        self.parameter_layout.bind_parameters(lowering.expressions)
        self._lower_and_check_block(lowering, self._program.transformed_parameters)
        return lowering

    def _lower_and_check_block(
        self, lowering: StatementLowering, statements: Sequence[ast.Statement]
    ) -> None:
        """Lower a program block, and then check the constraints of its top-level variables."""
        lowering.lower_program_block(statements, is_top_level=True)
        for declaration in get_declarations(statements):
            check_constraints(lowering.expressions, declaration)


class _StaticShapeLowering(StatementLowering):
    """Gives the top-level variables of each block their precomputed constant shapes."""

    def __init__(self, builder: IrBuilder, scope: LoweringScope, shapes: dict[str, Shape]) -> None:
        super().__init__(builder, scope)
        self._shapes = shapes

    def lower_sizes(self, declaration: ast.Declaration, is_top_level: bool) -> Sequence[Expr]:
        return (
            self._shapes[declaration.name] if is_top_level else super().lower_sizes(declaration, is_top_level)
        )


def _remove_density_updates(builder: IrBuilder) -> Body:
    """Return the statements of `builder` without the updates of the target and the log Jacobian."""
    return transform_statements(
        tuple(builder.statements),
        lambda statement: (statement,) if statement.bodies else (),
        lambda statement: not statement.writes.isdisjoint((TARGET, JACOBIAN)),
    )
