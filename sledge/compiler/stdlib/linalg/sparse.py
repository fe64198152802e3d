"""Compressed sparse row (CSR) matrices: nonzero values w, column indices v and row start offsets u."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sledge.frontend.stan.types import INT_ARRAY, MATRIX, VECTOR, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import ZERO, Expr, as_expr, make_load
from ...ir.indexing import check_index
from ...ir.values import (
    Value,
    allocate_variable,
    check_shape,
    fill_variable,
    make_vector,
    materialize_value,
    require_same_size,
)
from ..registry import builtin
from ..views import WriteOnceContainer

_CSR_PARAMETERS = "int, int, vector, int[], int[]"


class _CsrMatrix:
    """A CSR matrix whose array sizes and row offsets are checked on construction."""

    def __init__(
        self, builder: IrBuilder, name: str, row_count: Expr, column_count: Expr, *csr_arrays: Value
    ) -> None:
        self._builder, self._name = builder, name
        # Check each size separately, because the dense matrix may exceed the size limit.
        (self.row_count,), (self.column_count,) = (
            check_shape(builder, [size], name) for size in (row_count, column_count)
        )
        self._values, self._column_indices, self._row_starts = (
            materialize_value(builder, array) for array in csr_arrays
        )
        nonzero_count = require_same_size(
            builder, f"{name}, w and v", csr_arrays[0].shape[0], csr_arrays[1].shape[0]
        )
        require_same_size(
            builder, f"{name}, u and the rows plus one", csr_arrays[2].shape[0], self.row_count + 1
        )
        message = f"{name}: u must be non-decreasing from 1 to {{}}, but has {{}} and then {{}}"
        with builder.emit_loop(self.row_count) as i:
            start, stop = self._row_starts.at(i), self._row_starts.at(i + 1)
            builder.require(
                (start >= 1) & (start <= stop) & (stop <= nonzero_count + 1),
                message,
                nonzero_count + 1,
                start,
                stop,
            )

    @contextmanager
    def iterate_row(self, i: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Emit a loop over the entries of row `i`, and yield each zero-based column index and value."""
        with self._builder.emit_loop(self._row_starts.at(i + 1) - self._row_starts.at(i)) as k:
            entry_index = self._row_starts.at(i) - 1 + k
            description = f"the columns in {self._name}"
            yield (
                check_index(
                    self._builder, self._column_indices.at(entry_index), self.column_count, description
                ),
                self._values.at(entry_index),
            )


@builtin("csr_matrix_times_vector", f"{_CSR_PARAMETERS}, vector -> vector")
def _csr_matrix_times_vector(
    builder: IrBuilder, row_count: Expr, column_count: Expr, w: Value, v: Value, u: Value, b: Value
) -> Value:
    sparse = _CsrMatrix(builder, "csr_matrix_times_vector", row_count, column_count, w, v, u)
    b = materialize_value(builder, b)
    require_same_size(builder, "csr_matrix_times_vector", column_count, b.shape[0])

    def emit_element(i: Expr) -> Expr:
        total = builder.declare_scalar(0.0)
        with sparse.iterate_row(i) as (j, value):
            builder.emit_accumulate(total, value * b.at(j))
        return make_load(total)

    return make_vector(sparse.row_count, emit_element)


@builtin("csr_to_dense_matrix", f"{_CSR_PARAMETERS} -> matrix")
def _csr_to_dense_matrix(
    builder: IrBuilder, row_count: Expr, column_count: Expr, *csr_arrays: Value
) -> Value:
    sparse = _CsrMatrix(builder, "csr_to_dense_matrix", row_count, column_count, *csr_arrays)
    result = allocate_variable(builder, MATRIX, [row_count, column_count])
    fill_variable(builder, result, lambda i, j: as_expr(0.0))
    with builder.emit_loop(result.shape[0]) as i, sparse.iterate_row(i) as (j, value):
        builder.emit_store(result.buffer, value, result.compute_offset(i, j))
    return result.value


def _count_row_nonzeros(builder: IrBuilder, x: Value, i: Expr) -> Expr:
    return builder.emit_sum(x.shape[1], lambda j: ~x.at(i, j).equals(0), "int")


def _extract_nonzeros(
    builder: IrBuilder, x: Value, stan_type: Type, make_entry: Callable[[Expr, Expr], Expr]
) -> Value:
    """Return `make_entry(column, value)` for each nonzero element of `x`, in row-major order."""
    x = materialize_value(builder, x)
    result = WriteOnceContainer(
        builder, stan_type, builder.emit_sum(x.shape[0], lambda i: _count_row_nonzeros(builder, x, i), "int")
    )
    offset = builder.declare_scalar(0)
    with (
        builder.emit_loop(x.shape[0]) as i,
        builder.emit_loop(x.shape[1]) as j,
        builder.emit_if(~x.at(i, j).equals(0)),
    ):
        result.set_element(make_entry(j, x.at(i, j)), make_load(offset))
        builder.emit_accumulate(offset, 1)
    return result.value


builtin("csr_extract_w", "matrix -> vector")(
    lambda builder, x: _extract_nonzeros(builder, x, VECTOR, lambda _, value: value)
)
builtin("csr_extract_v", "matrix -> int[]")(
    lambda builder, x: _extract_nonzeros(builder, x, INT_ARRAY, lambda j, _: j + 1)
)


@builtin("csr_extract_u", "matrix -> int[]")
def _csr_extract_u(builder: IrBuilder, x: Value) -> Value:
    starts = WriteOnceContainer(builder, INT_ARRAY, x.shape[0] + 1)
    starts.set_element(1, ZERO)
    with builder.emit_loop(x.shape[0]) as i:
        starts.set_element(starts.at(i) + _count_row_nonzeros(builder, x, i), i + 1)
    return starts.value
