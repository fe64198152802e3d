"""Execution of the transformed data block before the model is compiled, so that its results are constants."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Type
from sledge.spec.compiler_limits import MAX_STATIC_ELEMENTS

from ..ir.buffers import make_constant_buffer, make_shared_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import FALSE, Expr, as_expr
from ..ir.statements import Body
from ..ir.values import (
    BufferVariable,
    Shape,
    check_shape,
    fill_variable,
    get_dtype,
    get_undefined_value,
    make_data_variable,
)
from .constraints import check_constraints, get_declarations
from .data_checks import check_data_variable
from .expressions import LoweringScope
from .statements import StatementLowering


class TransformedDataLowering(StatementLowering):
    """Lowers the transformed data block and executes it with `execute_body`. `scope` then holds its results.

    The block's top-level variables are in shared memory, so it can be executed in stages whenever the value
    of a size is needed. Before it, each array of `unchecked_data` is checked against its declaration.
    """

    def __init__(
        self,
        program: ast.Program,
        data: LoweringScope,
        unchecked_data: Mapping[str, NDArray[Any]],
        execute_body: Callable[[Body], None],
    ) -> None:
        super().__init__(IrBuilder(check_finite=True), data)
        self._execute_body, self._element_count = execute_body, 0
        for declaration in program.data:
            if (array := unchecked_data.get(declaration.name)) is not None:
                checked_array = check_data_variable(self, declaration, array)
                if checked_array.shape != array.shape:
                    self.scope[declaration.name] = make_data_variable(declaration.type, checked_array)
        self.lower_program_block(program.transformed_data, is_top_level=True)
        declarations = get_declarations(program.transformed_data)
        for declaration in declarations:
            check_constraints(self.expressions, declaration)
        self._execute_pending_statements()
        for declaration in declarations:
            variable = self.scope[declaration.name]
            if isinstance(variable, BufferVariable) and variable.buffer.contents is not None:
                self.scope[declaration.name] = replace(
                    variable, buffer=make_constant_buffer(variable.buffer.contents)
                )

    def evaluate_shape(self, declaration: ast.Declaration) -> Shape:
        """Evaluate and validate the sizes of `declaration`, and return them as constants."""
        self.builder.location = declaration.location
        pending_count = len(self.builder.statements)
        sizes = [self._evaluate_size(self.expressions.lower_scalar(size)) for size in declaration.sizes]
        shape = check_shape(self.builder, sizes, declaration.display_name)
        # A size may fold to a constant although one of its checks fails.
        if list(shape) != sizes or len(self.builder.statements) > pending_count:
            self._execute_pending_statements()
        return shape

    def evaluate_array(self, expression: ast.Expression) -> NDArray[Any]:
        """Evaluate `expression`, and return its elements as reals."""
        # Local variables do not outlive the execution that a size may need, so each use lowers it anew.
        lower_value, rank = self.expressions.lower_value, expression.type.rank
        shape = tuple(self._evaluate_size(lower_value(expression).shape[axis]) for axis in range(rank))
        value, sizes = lower_value(expression), [size.constant_int for size in shape]
        if not rank and (element := value.at()).is_constant:
            self._execute_pending_statements()
            return np.array(element.constant_value, float)
        result = make_shared_buffer("real", math.prod(sizes))
        fill_variable(self.builder, BufferVariable(Type("real", rank), shape, result), value.at)
        self._execute_pending_statements()
        assert result.contents is not None
        return result.contents.reshape(sizes)

    def allocate_variable(self, declaration: ast.Declaration, is_top_level: bool) -> BufferVariable:
        """Allocate a top-level variable in shared memory, within the size limit, and any other locally."""
        if not is_top_level:
            return super().allocate_variable(declaration, is_top_level)
        shape = self.evaluate_shape(declaration)
        element_count = math.prod(size.constant_int for size in shape)
        self._element_count += element_count
        if self._element_count > MAX_STATIC_ELEMENTS:
            self.builder.require(FALSE, f"the transformed data need more than {MAX_STATIC_ELEMENTS} numbers")
            self._execute_pending_statements()
        variable = BufferVariable(
            declaration.type, shape, make_shared_buffer(get_dtype(declaration.type), element_count)
        )
        assert variable.buffer.contents is not None
        variable.buffer.contents.fill(get_undefined_value(variable.buffer.dtype))
        return variable

    def _evaluate_size(self, size: Expr) -> Expr:
        """Return `size` as a constant, executing the pending statements if it is not one already."""
        if size.is_constant:
            return size
        result = make_shared_buffer("int", 1)
        self.builder.emit_store(result, size)
        self._execute_pending_statements()
        assert result.contents is not None
        return as_expr(int(result.contents[0]))

    def _execute_pending_statements(self) -> None:
        """Compile and execute the statements emitted since the last call, and clear them."""
        if self.builder.statements:
            self._execute_body(tuple(self.builder.statements))
            self.builder.statements.clear()
