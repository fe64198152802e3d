"""Compile-time representations of Stan values: a shape, and a function from indices to an element.

Containers are lazy, so a vector expression becomes a single loop, with no temporaries, where it is consumed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from sledge.frontend.stan.types import INT, MATRIX, MIN_INT, REAL, VECTOR, Type
from sledge.spec.settings import get_program_limits

from .buffers import Buffer, DType, copy_to_constant_buffer, make_scalar_buffer
from .builder import IrBuilder
from .expressions import ZERO, Expr, Operand, as_expr, convert_dtype, make_load, to_int, to_real
from .statements import DeclareStmt

Shape = tuple[Expr, ...]


@dataclass(frozen=True)
class Value:
    """A lazily evaluated Stan scalar or container."""

    type: Type
    shape: Shape
    at: Callable[..., Expr]
    """Maps zero-based, in-bounds indices to an element. It may emit statements."""
    is_view: bool = False
    """An element costs no more than a load, so repeated access needs no materialization."""

    @property
    def dtype(self) -> DType:
        return get_dtype(self.type)

    @property
    def size(self) -> Expr:
        """The element count."""
        return math.prod(self.shape, start=as_expr(1))

    def get_subvalue(self, *leading: Expr) -> Value:
        """Return the array item, matrix row or element at the zero-based indices `leading`, unchecked."""
        array_rank = self.type.array_rank - len(leading)
        if len(leading) == len(self.shape):
            return make_scalar(self.at(*leading))
        item_type = replace(self.type, array_rank=array_rank) if array_rank >= 0 else Type("row_vector")
        return Value(
            item_type,
            self.shape[len(leading) :],
            lambda *trailing: self.at(*leading, *trailing),
            self.is_view,
        )


@dataclass(frozen=True)
class BufferVariable:
    """A Stan value that is stored in `buffer`. Arrays are row-major and matrices column-major, as in Stan."""

    type: Type
    shape: Shape
    buffer: Buffer

    def compute_offset(self, *index: Expr) -> Expr:
        """Return the offset in `buffer` of the element at the zero-based `index`."""
        offset = ZERO
        for axis in get_axis_order(self.type):
            offset = offset * self.shape[axis] + index[axis]
        return offset

    def at(self, *index: Expr) -> Expr:
        """Return a load of the element at the zero-based `index`."""
        return make_load(self.buffer, self.compute_offset(*index))

    @property
    def value(self) -> Value:
        """A view of the variable, which reflects later stores to it."""
        return Value(self.type, self.shape, self.at, is_view=True)


def get_dtype(stan_type: Type) -> DType:
    """Return the IR type of the elements of `stan_type`."""
    return "int" if stan_type.base == "int" else "real"


def get_axis_order(stan_type: Type) -> list[int]:
    """Return the axes of `stan_type` from the largest stride in memory to the smallest."""
    axes = list(range(stan_type.rank))
    return axes[:-2] + axes[:-3:-1] if stan_type.base == "matrix" else axes


def make_scalar(operand: Operand) -> Value:
    """Wrap `operand` as a Stan `int` or `real`. A bool becomes the int 0 or 1."""
    element = as_expr(operand)
    element = to_int(element) if element.dtype == "bool" else element
    return Value(INT if element.dtype == "int" else REAL, (), lambda: element, is_view=True)


def make_vector(size: Expr, at: Callable[[Expr], Expr], *, is_view: bool = False) -> Value:
    """Create a lazy vector whose element `i` is `at(i)`."""
    return Value(VECTOR, (size,), at, is_view)


def make_matrix(
    row_count: Expr, column_count: Expr, at: Callable[[Expr, Expr], Expr], *, is_view: bool = False
) -> Value:
    """Create a lazy matrix whose element `(i, j)` is `at(i, j)`."""
    return Value(MATRIX, (row_count, column_count), at, is_view)


def make_data_variable(stan_type: Type, array: NDArray[Any]) -> BufferVariable:
    """Copy `array` into a constant buffer, in the memory layout of `stan_type`."""
    converted = array.astype(float if get_dtype(stan_type) == "real" else int, copy=False)
    shape = tuple(map(as_expr, array.shape))
    return BufferVariable(
        stan_type, shape, copy_to_constant_buffer(converted.transpose(get_axis_order(stan_type)))
    )


def promote_value(value: Value, stan_type: Type) -> Value:
    """Convert `value` to `stan_type`, which must have the same rank."""
    if not value.shape:
        return make_scalar(convert_dtype(value.at(), get_dtype(stan_type)))
    if value.type == stan_type:
        return value
    return replace(
        value, type=stan_type, at=lambda *index: convert_dtype(value.at(*index), get_dtype(stan_type))
    )


@contextmanager
def emit_element_loops(builder: IrBuilder, value: Value | BufferVariable) -> Iterator[list[Expr]]:
    """Emit a loop nest over the elements of `value` in memory order, and yield one index for each axis."""
    index = [ZERO] * len(value.shape)
    with ExitStack() as loops:
        for axis in get_axis_order(value.type):
            index[axis] = loops.enter_context(builder.emit_loop(value.shape[axis]))
        yield index


def check_shape(builder: IrBuilder, sizes: Sequence[Expr], description: str) -> Shape:
    """Emit checks that `sizes` are non-negative and within the variable size limit; return the shape.

    `description` names the value in the error messages.
    """
    shape = tuple(builder.emit_temporary(size) for size in sizes)
    max_size = get_program_limits().max_variable_size
    for size in shape:
        builder.require(size >= 0, f"{description} cannot have the negative size {{}}", size)
    if math.prod(max(size.high, 0) for size in shape) > max_size:
        # The product is real because it can overflow any integer type.
        element_count = math.prod((to_real(size) for size in shape), start=as_expr(1.0))
        message = f"{description} would have {{}} elements, and the limit is {max_size}"
        builder.require(element_count <= max_size, message, element_count)
    # A shape whose check is certain to fail must not allocate memory first.
    is_invalid = (
        any(size.high < 0 for size in shape) or math.prod(max(size.low, 0) for size in shape) > max_size
    )
    return (ZERO,) * len(shape) if is_invalid else shape


def allocate_variable(
    builder: IrBuilder,
    stan_type: Type,
    sizes: Sequence[Expr],
    *,
    description: str = "a result",
    fill_undefined: bool = False,
) -> BufferVariable:
    """Check `sizes` and declare a variable. With `fill_undefined` it holds Stan's uninitialized value."""
    dtype, shape = get_dtype(stan_type), check_shape(builder, sizes, description)
    if shape:
        length = math.prod(shape, start=as_expr(1))
        buffer = builder.declare_array(dtype, length, fill_nan=fill_undefined and dtype == "real")
    else:
        buffer = make_scalar_buffer(dtype)
        builder.emit(DeclareStmt(buffer))
    variable = BufferVariable(stan_type, shape, buffer)
    if fill_undefined and (dtype == "int" or not shape):
        fill_variable(builder, variable, lambda *_: as_expr(get_undefined_value(dtype)))
    return variable


def get_undefined_value(dtype: DType) -> float:
    """Return the value of an uninitialized Stan variable: the minimum int, or NaN."""
    return MIN_INT if dtype == "int" else math.nan


def fill_variable(builder: IrBuilder, variable: BufferVariable, at: Callable[..., Expr]) -> None:
    """Emit loops that store `at(*index)` in each element of `variable`."""
    with emit_element_loops(builder, variable) as index:
        builder.emit_store(variable.buffer, at(*index), variable.compute_offset(*index))


def copy_value(builder: IrBuilder, value: Value) -> BufferVariable:
    """Evaluate `value` into a new variable."""
    variable = allocate_variable(builder, value.type, value.shape)
    fill_variable(builder, variable, value.at)
    return variable


def materialize_value(builder: IrBuilder, value: Value) -> Value:
    """Evaluate `value` into memory unless it is a view, for a consumer that reads its elements repeatedly."""
    return value if value.is_view else copy_value(builder, value).value


def require_same_size(builder: IrBuilder, description: str, first: Expr, second: Expr) -> Expr:
    """Emit a check that two sizes are equal, and return one of them, preferring a constant."""
    builder.require(
        first.equals(second), f"{description}: the sizes {{}} and {{}} do not match", first, second
    )
    return second if second.is_constant and not first.is_constant else first


def require_same_shape(builder: IrBuilder, description: str, first: Shape, second: Shape) -> Shape:
    """Apply `require_same_size` to each axis of two shapes of the same rank."""
    return tuple(require_same_size(builder, description, *sizes) for sizes in zip(first, second, strict=True))


def broadcast_formula(
    builder: IrBuilder, description: str, formula: Callable[..., Operand], *values: Value
) -> Value:
    """Apply `formula` elementwise to `values`, broadcasting scalars. A container result has real elements."""
    containers = [value for value in values if value.shape]
    scalars = [None if value.shape else value.at() for value in values]

    def get_element(*index: Expr) -> Expr:
        pairs = zip(values, scalars, strict=True)
        return as_expr(formula(*(value.at(*index) if scalar is None else scalar for value, scalar in pairs)))

    if not containers:
        return make_scalar(get_element())
    shape = containers[0].shape
    for container in containers[1:]:
        shape = require_same_shape(builder, description, shape, container.shape)
    first_type = containers[0].type
    return Value(
        replace(first_type, base="real") if first_type.base == "int" else first_type, shape, get_element
    )


def sum_elements(builder: IrBuilder, value: Value) -> Expr:
    """Emit loops that add up the elements of `value`, and return the sum."""
    result = builder.declare_scalar(0, value.dtype)
    with emit_element_loops(builder, value) as index:
        builder.emit_accumulate(result, value.at(*index))
    return make_load(result)
