"""Stan's one-based, bounds-checked indexing, on either side of an assignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sledge.frontend.stan.types import Type

from .builder import IrBuilder
from .dependence import find_access_indices
from .expressions import ZERO, Expr, as_expr, maximum
from .statements import StoreStmt, walk_statements
from .values import (
    BufferVariable,
    Value,
    allocate_variable,
    copy_value,
    emit_element_loops,
    make_data_variable,
    make_scalar,
    materialize_value,
    require_same_shape,
)


@dataclass(frozen=True)
class IndexRange:
    """The one-based indices from `start` to `stop`, inclusive. It is empty if `stop < start`."""

    start: Expr
    stop: Expr


Index = Expr | IndexRange | Value
"""A single index, a range, or an int array (a multi-index)."""


def check_index(
    builder: IrBuilder, index: Expr, size: Expr, description: str, unless: Expr | None = None
) -> Expr:
    """Emit a bounds check of the one-based `index` against `size`, and return the zero-based index.

    The check passes wherever `unless` is true. `description` names the indexed value in the error message.
    """
    in_bounds = (index >= 1) & (index <= size)
    message = f"index {{}} is out of range for {description}: it must be from 1 to {{}}"
    builder.require(in_bounds if unless is None else unless | in_bounds, message, index, size)
    return index - 1


def index_value(
    builder: IrBuilder, container: Value, indices: Sequence[Index], result_type: Type, description: str
) -> Value:
    """Return the lazy value `container[indices]`, with bounds checks. Axes beyond `indices` are kept."""
    axes = [
        _index_axis(builder, index, size, description)
        for index, size in zip(indices, container.shape, strict=False)
    ]
    shape = (*(size for size, _ in axes if size is not None), *container.shape[len(axes) :])

    def get_element(*index: Expr) -> Expr:
        remaining = list(index)
        leading = [map_index(ZERO if size is None else remaining.pop(0)) for size, map_index in axes]
        return container.at(*leading, *remaining)

    return Value(result_type, shape, get_element, container.is_view) if shape else make_scalar(get_element())


def _index_axis(
    builder: IrBuilder, index: Index, size: Expr, description: str
) -> tuple[Expr | None, Callable[[Expr], Expr]]:
    """Apply `index` to one axis of length `size`.

    Return the length of the axis in the result (None if `index` drops the axis), and the function that maps
    a zero-based index of the result to one of the container.
    """
    if isinstance(index, Expr):
        zero_based = check_index(builder, index, size, description)
        return None, lambda _: zero_based
    if isinstance(index, IndexRange):
        length = builder.emit_temporary(maximum(index.stop - index.start + 1, 0))
        start = check_index(builder, index.start, size, description, unless=length <= 0)
        check_index(builder, index.stop, size, description, unless=length <= 0)
        return length, lambda offset: start + offset
    indices = materialize_value(builder, index)
    return indices.shape[0], lambda offset: check_index(builder, indices.at(offset), size, description)


def make_offset_view(variable: BufferVariable) -> Value:
    """Return a value, shaped like `variable`, whose elements are their buffer offsets.

    Indexing it gives the destination of an indexed assignment.
    """
    return Value(variable.type, variable.shape, variable.compute_offset, is_view=True)


def emit_assignment(
    builder: IrBuilder,
    variable: BufferVariable,
    offsets: Value,
    value: Value,
    description: str,
    *,
    may_repeat_offsets: bool,
) -> None:
    """Store `value` at `offsets` in `variable`, through a temporary if `value` may alias the destination.

    `may_repeat_offsets` says that `offsets` may hold duplicates, as a multi-index can.
    """
    buffer = variable.buffer
    require_same_shape(builder, f"assigning to {description}", offsets.shape, value.shape)
    with builder.capture_statements() as direct_stores, emit_element_loops(builder, offsets) as index:
        offset = offsets.at(*index)
        builder.emit_store(buffer, value.at(*index), offset)
    # An accumulation reads its destination too, although `Stmt.reads` omits it.
    accumulates = any(
        isinstance(statement, StoreStmt) and statement.buffer is buffer and statement.is_accumulation
        for statement in walk_statements(direct_stores)
    )
    reads_destination = accumulates or any(buffer in statement.reads for statement in direct_stores)
    if (
        not offsets.shape
        or not reads_destination
        or (not may_repeat_offsets and find_access_indices(buffer, direct_stores) == [offset])
    ):
        builder.emit(*direct_stores)
        return
    value = copy_value(builder, value).value
    with emit_element_loops(builder, offsets) as index:
        builder.emit_store(buffer, value.at(*index), offsets.at(*index))


def stack_values(builder: IrBuilder, result_type: Type, items: Sequence[Value]) -> Value:
    """Stack `items`, which must have equal shapes, along a new first axis."""
    item_shape = items[0].shape if items else (ZERO,) * (result_type.rank - 1)
    for item in items[1:]:
        item_shape = require_same_shape(builder, "the items of a literal", item_shape, item.shape)
    shape = (as_expr(len(items)), *item_shape)
    if not item_shape and all(item.at().is_constant for item in items):
        constants = np.array([item.at().constant_value for item in items])
        return make_data_variable(result_type, constants).value
    result = allocate_variable(builder, result_type, shape)
    for item_index, item in enumerate(items):
        with emit_element_loops(builder, item) as index:
            builder.emit_store(
                result.buffer, item.at(*index), result.compute_offset(as_expr(item_index), *index)
            )
    return result.value
