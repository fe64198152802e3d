"""Lazy views of vectors and matrices, and write-once storage for results."""

from collections.abc import Callable
from dataclasses import replace

from sledge.frontend.stan.types import MATRIX, VECTOR, Type

from ..ir.builder import IrBuilder
from ..ir.expressions import ZERO, Expr, Operand, as_expr, minimum, select, stop_gradient, to_real
from ..ir.values import Value, allocate_variable, emit_element_loops, make_matrix, make_vector

ROW_MAJOR_MATRIX = Type("real", 2)
"""The storage type for a matrix whose rows should be contiguous in memory."""


class WriteOnceContainer:
    """A new container whose elements are each assigned at most once, before they are read.

    No value is overwritten, so reverse-mode differentiation needs no tape for it.
    """

    def __init__(self, builder: IrBuilder, stan_type: Type, *sizes: Expr) -> None:
        self._builder, self._variable = builder, allocate_variable(builder, stan_type, sizes)
        self._variable.buffer.is_write_once = True
        self.value = self._variable.value
        self.at = self._variable.at

    def set_element(self, element: Operand, *index: Expr) -> None:
        self._builder.emit_store(self._variable.buffer, element, self._variable.compute_offset(*index))

    def set_slice(self, value: Value, *leading_indices: Expr) -> None:
        """Copy `value` into the subcontainer at `leading_indices`."""
        with emit_element_loops(self._builder, value) as index:
            self.set_element(value.at(*index), *leading_indices, *index)


def map_elements(x: Value, formula: Callable[[Expr], Expr]) -> Value:
    """Return a lazy container of `formula` applied to each element of `x`."""
    return Value(x.type, x.shape, lambda *index: formula(x.at(*index)))


def as_reals(x: Value) -> Value:
    if x.dtype == "real":
        return x
    return replace(map_elements(x, to_real), type=replace(x.type, base="real"), is_view=x.is_view)


def detach_elements(x: Value) -> Value:
    """Return `x` as reals through which no gradient flows (stop-gradient)."""
    return replace(map_elements(as_reals(x), stop_gradient), is_view=x.is_view)


def as_matrix(x: Value) -> Value:
    """View a vector as an n x 1 matrix, a row vector as 1 x n, and a scalar as 1 x 1."""
    one = as_expr(1)
    if len(x.shape) == 2:
        return replace(x, type=MATRIX)
    if not x.shape:
        return make_matrix(one, one, lambda i, j: x.at(), is_view=True)
    if x.type.base == "row_vector":
        return make_matrix(one, x.shape[0], lambda i, j: x.at(j), is_view=x.is_view)
    return make_matrix(x.shape[0], one, lambda i, j: x.at(i), is_view=x.is_view)


def transpose_value(x: Value) -> Value:
    """Return a transposed view of the vector, row vector or matrix `x`."""
    if len(x.shape) == 1:
        return replace(x, type=VECTOR if x.type.base == "row_vector" else Type("row_vector"))
    return make_matrix(x.shape[1], x.shape[0], lambda i, j: x.at(j, i), is_view=x.is_view)


def reverse_axes(x: Value, axis_count: int = 1) -> Value:
    """Return a view of `x` with the order of the elements reversed along its first `axis_count` axes."""

    def get_element(*index: Expr) -> Expr:
        return x.at(*(x.shape[axis] - 1 - i if axis < axis_count else i for axis, i in enumerate(index)))

    return replace(x, at=get_element)


def get_column(x: Value, j: Expr = ZERO) -> Value:
    return make_vector(x.shape[0], lambda i: x.at(i, j), is_view=x.is_view)


def get_diagonal(x: Value) -> Value:
    return make_vector(minimum(*x.shape), lambda i: x.at(i, i), is_view=x.is_view)


def make_identity(row_count: Expr, column_count: Expr) -> Value:
    return make_matrix(row_count, column_count, lambda i, j: to_real(i.equals(j)), is_view=True)


def get_lower_triangle(x: Value) -> Value:
    """Return a view of `x` with zeros in place of the elements above the diagonal."""
    return make_matrix(
        x.shape[0], x.shape[1], lambda i, j: select(j <= i, x.at(i, j), 0.0), is_view=x.is_view
    )


def map_columns(builder: IrBuilder, x: Value, row_count: Expr, function: Callable[[Value], Value]) -> Value:
    """Return the matrix of `row_count` rows whose columns are `function` of the columns of `x`."""
    result = WriteOnceContainer(builder, ROW_MAJOR_MATRIX, x.shape[1], row_count)
    with builder.emit_loop(x.shape[1]) as j:
        result.set_slice(function(get_column(x, j)), j)
    return transpose_value(result.value)
