"""Size queries, repetition, conversion, reshaping, slicing and concatenation of containers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sledge.frontend.stan.types import MATRIX, VECTOR, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import FALSE, ZERO, Expr, as_expr, make_load, select
from ...ir.indexing import IndexRange, index_value, stack_values
from ...ir.values import (
    Value,
    allocate_variable,
    check_shape,
    copy_value,
    emit_element_loops,
    make_matrix,
    make_scalar,
    materialize_value,
    require_same_size,
)
from ..registry import builtin
from ..views import as_matrix, as_reals, reverse_axes

_SEQUENCE_PATTERN = "vector|row_vector|array"

builtin("size", "any -> int")(lambda _, x: x.shape[0] if x.type.array_rank else x.size)
builtin("num_elements", "any -> int")(lambda _, x: x.size)
builtin("rows", "algebraic -> int")(lambda _, x: as_matrix(x).shape[0])
builtin("cols", "algebraic -> int")(lambda _, x: as_matrix(x).shape[1])


@builtin("dims", "any -> int[]")
def _dims(builder: IrBuilder, x: Value) -> Value:
    """Return the sizes of `x`. As in Stan, a vector has both a row count and a column count."""
    array_sizes, element_sizes = x.shape[: x.type.array_rank], x.shape[x.type.array_rank :]
    if len(element_sizes) == 1:
        element_sizes = (
            (*element_sizes, as_expr(1)) if x.type.base == "vector" else (as_expr(1), *element_sizes)
        )
    return stack_values(
        builder, Type("int", 1), [make_scalar(size) for size in (*array_sizes, *element_sizes)]
    )


@builtin("rep_vector", "real, int -> vector")
@builtin("rep_row_vector", "real, int -> row_vector")
@builtin("rep_matrix", "real, int, int -> matrix")
def _repeat_scalar(builder: IrBuilder, x: Expr, *sizes: Expr) -> Value:
    return _repeat_value(builder, make_scalar(x), *sizes)


def _infer_rep_array_type(argument_types: Sequence[Type]) -> Type:
    return replace(argument_types[0], array_rank=argument_types[0].array_rank + len(argument_types) - 1)


@builtin("rep_array", "any, int", "any, int, int", "any, int, int, int", result_rule=_infer_rep_array_type)
@builtin("rep_matrix", "row_vector, int -> matrix")
def _repeat_value(builder: IrBuilder, x: Value, *sizes: Expr) -> Value:
    """Return a view of `x` repeated along new leading axes of `sizes`."""
    x, shape = materialize_value(builder, x), check_shape(builder, (*sizes, *x.shape), "a repeated value")
    return Value(x.type, shape, lambda *index: x.at(*index[len(sizes) :]), is_view=True)


@builtin("rep_matrix", "vector, int -> matrix")
def _repeat_column(builder: IrBuilder, x: Value, count: Expr) -> Value:
    rows = _repeat_value(builder, x, count)
    return make_matrix(rows.shape[1], rows.shape[0], lambda i, j: rows.at(j, i), is_view=True)


@builtin("to_vector", "vector|row_vector|real[] -> vector")
@builtin("to_row_vector", "vector|row_vector|real[] -> row_vector")
@builtin("to_array_1d", "vector|row_vector -> real[]")
@builtin("to_array_2d", "matrix -> real[][]")
@builtin("to_matrix", "matrix|real[][]|row_vector[] -> matrix")
def _convert_container(builder: IrBuilder, x: Value) -> Value:
    """Return `x` unchanged: the registry converts it to the signature's result type."""
    return x


@builtin("to_vector", "matrix -> vector")
@builtin("to_row_vector", "matrix -> row_vector")
@builtin("to_array_1d", "matrix -> real[]")
@builtin(
    "to_array_1d",
    "array",
    result_rule=lambda types: Type(types[0].base, 1) if types[0].rank == types[0].array_rank else None,
)
def _flatten_container(builder: IrBuilder, x: Value) -> Value:
    """Flatten `x` in storage order: column-major for a matrix, and row-major for an array."""
    flat_copy = copy_value(builder, x)
    return Value(
        Type("int" if x.dtype == "int" else "real", 1),
        (x.size,),
        lambda i: make_load(flat_copy.buffer, i),
        is_view=True,
    )


_RESHAPE_PARAMETERS = "real[]|algebraic, int, int"


@builtin("to_matrix", f"{_RESHAPE_PARAMETERS} -> matrix", f"{_RESHAPE_PARAMETERS}, int -> matrix")
def _reshape_to_matrix(
    builder: IrBuilder, x: Value, row_count: Expr, column_count: Expr, *column_major: Expr
) -> Value:
    """Reshape `x` in column-major order, or in row-major order if the optional `column_major` flag is 0."""
    row_count, column_count = check_shape(builder, [row_count, column_count], "the result of to_matrix")
    require_same_size(builder, "to_matrix", x.size, row_count * column_count)
    elements = as_reals(_flatten_container(builder, x) if len(x.shape) > 1 else x)
    is_row_major = column_major[0].equals(0) if column_major else FALSE
    return make_matrix(
        row_count,
        column_count,
        lambda i, j: elements.at(select(is_row_major, i * column_count + j, j * row_count + i)),
        is_view=elements.is_view,
    )


builtin("reverse", f"{_SEQUENCE_PATTERN} -> $1")(lambda _, x: reverse_axes(x))


builtin("to_matrix", "vector|row_vector -> matrix")(lambda _, x: as_matrix(x))


def _register_slicing_function(
    name: str, signature: str, make_indices: Callable[..., Sequence[Expr | IndexRange]]
) -> None:
    """Register the built-in `name`, which indexes its first argument with `make_indices(x, *arguments)`."""

    @builtin(name, signature)
    def emit_call(builder: IrBuilder, x: Value, *arguments: Expr) -> Value:
        indices = make_indices(x, *arguments)
        for index in indices:
            if isinstance(index, IndexRange):
                count = index.stop - index.start + 1
                builder.require(
                    count >= 0, f"{name}: the number of elements is {{}}, but must be non-negative", count
                )
        return index_value(builder, x, indices, x.type, f"the argument of {name}")


def _make_range(start: Expr, count: Expr) -> IndexRange:
    """Return the inclusive range of `count` indices that begins at `start`."""
    return IndexRange(start, start + count - 1)


_register_slicing_function(
    "head", f"{_SEQUENCE_PATTERN}, int -> $1", lambda x, n: [_make_range(as_expr(1), n)]
)
_register_slicing_function(
    "tail", f"{_SEQUENCE_PATTERN}, int -> $1", lambda x, n: [_make_range(x.shape[0] - n + 1, n)]
)
_register_slicing_function(
    "segment", f"{_SEQUENCE_PATTERN}, int, int -> $1", lambda x, i, n: [_make_range(i, n)]
)
_register_slicing_function("row", "matrix, int -> row_vector", lambda x, i: [i])
_register_slicing_function(
    "col", "matrix, int -> vector", lambda x, j: [_make_range(as_expr(1), x.shape[0]), j]
)
_register_slicing_function(
    "sub_col", "matrix, int, int, int -> vector", lambda x, i, j, n: [_make_range(i, n), j]
)
_register_slicing_function(
    "sub_row", "matrix, int, int, int -> row_vector", lambda x, i, j, n: [i, _make_range(j, n)]
)
_register_slicing_function(
    "block",
    "matrix, int, int, int, int -> matrix",
    lambda x, i, j, m, n: [_make_range(i, m), _make_range(j, n)],
)


def _concatenate_along_axis(
    builder: IrBuilder, result_type: Type, axis: int, first: Value, second: Value
) -> Value:
    pairs = enumerate(zip(first.shape, second.shape, strict=True))
    shape = [a + b if k == axis else require_same_size(builder, "appending", a, b) for k, (a, b) in pairs]
    result = allocate_variable(builder, result_type, shape)
    for part, start in ((first, ZERO), (second, first.shape[axis])):
        with emit_element_loops(builder, part) as index:
            result_index = [i + start if k == axis else i for k, i in enumerate(index)]
            builder.emit_store(result.buffer, part.at(*index), result.compute_offset(*result_index))
    return result.value


@builtin("append_row", "vector, vector|scalar -> vector", "scalar, vector -> vector")
@builtin("append_col", "row_vector, row_vector|scalar -> row_vector", "scalar, row_vector -> row_vector")
def _concatenate_vectors(builder: IrBuilder, *parts: Value) -> Value:
    first, second = (part if part.shape else _repeat_value(builder, part, as_expr(1)) for part in parts)
    return _concatenate_along_axis(
        builder, VECTOR, 0, replace(first, type=VECTOR), replace(second, type=VECTOR)
    )


def _infer_promoted_type(argument_types: Sequence[Type]) -> Type:
    """Return whichever of the two `argument_types` the other is promoted to."""
    return argument_types[0] if argument_types[0].accepts(argument_types[1]) else argument_types[1]


builtin("append_array", "array, $1", result_rule=_infer_promoted_type)(
    lambda builder, first, second: _concatenate_along_axis(
        builder, _infer_promoted_type([first.type, second.type]), 0, first, second
    )
)
builtin("append_row", "matrix|row_vector, matrix|row_vector -> matrix")(
    lambda builder, top, bottom: _concatenate_along_axis(
        builder, MATRIX, 0, as_matrix(top), as_matrix(bottom)
    )
)
builtin("append_col", "matrix|vector, matrix|vector -> matrix")(
    lambda builder, left, right: _concatenate_along_axis(
        builder, MATRIX, 1, as_matrix(left), as_matrix(right)
    )
)
