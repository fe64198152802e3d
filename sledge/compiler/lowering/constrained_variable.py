"""Transforms and checks for a variable of a constrained type, or for an array of such."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Type

from ..ir.buffers import Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, maximum
from ..ir.values import BufferVariable, Shape, Value, allocate_variable, emit_element_loops
from ..stdlib.constraint_checks import ConstraintChecker
from .constrained_types import CONSTRAINED_TYPES


class ConstrainedVariable:
    """Applies the operations of a declaration's constrained type to each vector or matrix of the variable."""

    def __init__(self, declaration: ast.Declaration, shape: Shape) -> None:
        assert declaration.structure
        self._declaration, self._constrained_type = declaration, CONSTRAINED_TYPES[declaration.structure]
        array_rank = declaration.type.array_rank
        self._array_shape, self._item_shape = shape[:array_rank], shape[array_rank:]
        self.unconstrained_shape = (
            *self._array_shape,
            maximum(self._constrained_type.count_coordinates(*self._item_shape), 0),
        )

    def check_value(self, builder: IrBuilder, value: Value) -> None:
        """Emit checks that each array item of `value` satisfies the constrained type."""
        with self._emit_array_loops(builder) as index:
            self._constrained_type.check(self._make_checker(builder, index), value.get_subvalue(*index))

    def constrain_coordinates(self, builder: IrBuilder, coordinates: Buffer) -> BufferVariable:
        """Emit the constraining transform of `coordinates`, add its log Jacobian, and return the result."""
        result = allocate_variable(builder, self._declaration.type, (*self._array_shape, *self._item_shape))
        with self._emit_array_loops(builder) as index:
            self._check_sizes(self._make_checker(builder, index))
            item = self._constrained_type.constrain(
                builder, self._wrap_coordinates(coordinates).value.get_subvalue(*index), *self._item_shape
            )
            with emit_element_loops(builder, item) as element_index:
                builder.emit_store(
                    result.buffer, item.at(*element_index), result.compute_offset(*index, *element_index)
                )
        result.buffer.is_immutable = result.buffer.is_write_once = True
        return result

    def unconstrain_value(self, builder: IrBuilder, value: Value, output: Buffer) -> None:
        """Emit code that checks `value` and stores its unconstrained coordinates in `output`."""
        self.check_value(builder, value)
        with self._emit_array_loops(builder) as index:
            coordinates = self._constrained_type.unconstrain(
                self._make_checker(builder, index), value.get_subvalue(*index)
            )
            with builder.emit_loop(self.unconstrained_shape[-1]) as k:
                builder.emit_store(
                    output, coordinates.at(k), self._wrap_coordinates(output).compute_offset(*index, k)
                )

    def _wrap_coordinates(self, buffer: Buffer) -> BufferVariable:
        """View `buffer` as an array with one vector of unconstrained coordinates for each item."""
        return BufferVariable(Type("vector", len(self._array_shape)), self.unconstrained_shape, buffer)

    def _check_sizes(self, checker: ConstraintChecker) -> None:
        """Emit checks that the constrained type permits the declared sizes."""
        if self._declaration.structure == "cholesky_factor_cov":
            checker.check_tall_or_square(*self._item_shape)
        for size in () if self._constrained_type.may_be_empty else self._item_shape:
            checker.builder.require(size > 0, f"{checker.description} cannot be empty", *checker.indices)

    @contextmanager
    def _emit_array_loops(self, builder: IrBuilder) -> Iterator[list[Expr]]:
        """Emit nested loops over the array dimensions, and yield their indices."""
        with ExitStack() as loops:
            yield [loops.enter_context(builder.emit_loop(size)) for size in self._array_shape]

    def _make_checker(self, builder: IrBuilder, index: list[Expr]) -> ConstraintChecker:
        """Return a constraint checker whose messages name the array item at `index`."""
        reported_indices = tuple(axis_index + 1 for axis_index in index[:2])
        placeholders = ", ".join(["{}"] * len(reported_indices) + ["..."] * len(index[2:3]))
        name = f"the {self._declaration.structure} {self._declaration.name}"
        return ConstraintChecker(builder, f"{name}[{placeholders}]" if index else name, reported_indices)
