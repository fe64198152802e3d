"""Indexing and bounds checking of abstract values, vectorized over the iterations of the enclosing loops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sledge.errors import DataElement, ElementIndex

from .abstract_value import (
    AbstractValue,
    Array,
    EvaluationBudget,
    Shape,
    count_padded_elements,
    find_first_true,
    make_known,
)


@dataclass(frozen=True)
class AbstractSlice:
    """A slice whose inclusive bounds are abstract values; None for an omitted bound."""

    start: AbstractValue | None
    stop: AbstractValue | None


@dataclass(frozen=True)
class OutOfRangeIndex:
    """An index that is certain to be out of range in the 0-based `dimension`, and its origin in the data."""

    value: int
    origin: DataElement | None
    dimension: int


def find_out_of_range_index(
    shape: Shape, indices: Sequence[AbstractValue | AbstractSlice], budget: EvaluationBudget
) -> OutOfRangeIndex | None:
    """Return the first known index that is out of range for `shape`.

    Indices that exceed `budget` are skipped.
    """
    for dimension, (size, index) in enumerate(zip(shape, indices, strict=False)):
        if isinstance(index, AbstractValue):
            candidates, is_accessed = [index], np.array(True)
        else:
            candidates = [bound for bound in (index.start, index.stop) if bound]
            is_accessed = _is_nonempty(index, size)
        for candidate in candidates:
            numbers = candidate.numbers
            if numbers is None or not budget.try_consume(max(numbers.size, is_accessed.size)):
                continue
            is_out_of_range = ((numbers < 1) | (numbers > (np.inf if size is None else size))) & is_accessed
            if is_out_of_range.any():
                iteration, *inner_index = find_first_true(is_out_of_range)
                element_index = (iteration % len(numbers), *inner_index)
                return OutOfRangeIndex(
                    int(numbers[element_index]),
                    candidate.origin(element_index) if candidate.origin else None,
                    dimension,
                )
    return None


def get_indexed_shape(shape: Shape, indices: Sequence[AbstractValue | AbstractSlice]) -> Shape:
    """Return the shape that results from applying `indices` to a value of `shape`."""
    sizes: list[int | None] = []
    for size, index in zip(shape, indices, strict=False):
        if isinstance(index, AbstractValue):
            sizes += index.shape
        else:
            start, stop = _get_slice_bounds(index, size)
            sizes.append(None if start is None or stop is None else max(0, stop - start + 1))
    return (*sizes, *shape[len(indices) :])


def select_elements(
    container: AbstractValue, indices: Sequence[AbstractValue | AbstractSlice], budget: EvaluationBudget
) -> AbstractValue:
    """Return `container[indices]`. Its elements are known only if every index is known and in range."""
    shape = get_indexed_shape(container.shape, indices)
    numbers = container.numbers
    iteration_counts = [
        len(operand.numbers)
        for operand in (container, *indices)
        if isinstance(operand, AbstractValue) and operand.numbers is not None
    ]
    if (
        numbers is None
        or None in shape
        or not budget.try_consume(max(iteration_counts) * count_padded_elements(shape))
    ):
        return AbstractValue(shape)
    numpy_indices = _build_numpy_indices(numbers, indices)
    if numpy_indices is None:
        return AbstractValue(shape)
    container_origin = container.origin

    def get_origin(index: ElementIndex) -> DataElement:
        assert container_origin
        grids = np.broadcast_arrays(*numpy_indices)
        indexed_rank = grids[0].ndim
        return container_origin((*(int(grid[index[:indexed_rank]]) for grid in grids), *index[indexed_rank:]))

    return AbstractValue(shape, numbers[tuple(numpy_indices)], get_origin if container_origin else None)


def _build_numpy_indices(
    numbers: Array, indices: Sequence[AbstractValue | AbstractSlice]
) -> list[Array] | None:
    """Convert Stan's `indices` to 0-based NumPy advanced indices; None if any is unknown or out of range.

    The first array indexes the iteration axis. Each multi-index gets a separate axis, so that they combine as
    an outer product.
    """
    multi_index_count = sum(isinstance(index, AbstractSlice) or bool(index.shape) for index in indices)
    numpy_indices = [np.arange(len(numbers)).reshape([-1] + [1] * multi_index_count)]
    axis = 0
    for size, index in zip(numbers.shape[1:], indices, strict=False):
        if isinstance(index, AbstractSlice):
            start, stop = _get_slice_bounds(index, size)
            assert start is not None and stop is not None
            index = make_known(np.arange(start, stop + 1)[np.newaxis])
        index_values = index.numbers
        if index_values is None or ((index_values < 1) | (index_values > size)).any():
            return None
        broadcast_shape = [len(index_values)] + [1] * multi_index_count
        if index.shape:
            axis += 1
            broadcast_shape[axis] = index_values.shape[1]
        numpy_indices.append(index_values.reshape(broadcast_shape) - 1)
    return numpy_indices


def _get_slice_bounds(index_slice: AbstractSlice, size: int | None) -> tuple[int | None, int | None]:
    """Return the inclusive bounds of `index_slice`, by default 1 and `size`; None where not constant."""
    return (
        index_slice.start.constant_int if index_slice.start else 1,
        index_slice.stop.constant_int if index_slice.stop else size,
    )


def _is_nonempty(index_slice: AbstractSlice, size: int | None) -> Array:
    """Return a mask of the iterations in which `index_slice` is certain to be non-empty.

    The bounds of an empty slice may be out of range.
    """
    start = index_slice.start.numbers if index_slice.start else 1
    stop = index_slice.stop.numbers if index_slice.stop else size
    return np.array(False if start is None or stop is None else start <= stop)
