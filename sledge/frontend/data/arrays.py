"""Strict conversion of decoded JSON to NumPy arrays: no implicit coercion, and no Python loop over valid
input.
"""

import math
import reprlib
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from sledge.errors import ElementIndex, format_number
from sledge.frontend.stan.types import MAX_INT, MIN_INT
from sledge.spec.language_limits import MAX_DIMENSIONS

from .abstract_value import Array, Shape, find_first_true, format_shape

_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)
_LIST_TYPES = (list, tuple)
_NON_FINITE_LITERALS = {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity", "nan")
}


class InvalidElementError(Exception):
    """The element at `index` of a user-supplied value is invalid.

    `reason` is the part of the message after the element's name, such as "is null".
    """

    def __init__(self, index: ElementIndex, reason: str) -> None:
        super().__init__(reason)
        self.index = index
        self.reason = reason


def to_array(value: object, declared_shape: Shape, *, is_int: bool) -> Array:
    """Copy `value` to a new int64 or float64 array of `declared_shape`, or raise InvalidElementError.

    Unknown sizes in `declared_shape` are taken from `value`.
    """
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        shape = _resolve_shape(declared_shape, value.shape)
        numbers = np.array(value, dtype=np.float64, order="C").reshape(shape)
    else:
        value = _as_list(value)
        shape = _resolve_shape(declared_shape, infer_shape(value))
        numbers = _to_floats(_flatten(value, shape), shape)
    return _to_ints(numbers) if is_int else numbers


def conform_to_shape(array: Array, shape: tuple[int, ...]) -> Array:
    """Return `array`, which was read before `shape` was known, or raise InvalidElementError if they differ.

    An empty array takes any empty `shape`, because JSON does not give its inner sizes.
    """
    return array.reshape(shape if array.size == 0 and 0 in shape else _resolve_shape(shape, array.shape))


def _as_list(value: Any) -> Any:
    """Convert a NumPy array to nested lists; return any other `value` unchanged."""
    return value.tolist() if isinstance(value, np.ndarray) else value


def infer_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of the nested list `value`, from its first item at each depth.

    Raggedness is not checked.
    """
    shape: list[int] = []
    while isinstance(value, _LIST_TYPES) and len(shape) <= MAX_DIMENSIONS:
        shape.append(len(value))
        value = _as_list(value[0]) if value else None
    return tuple(shape)


def _resolve_shape(declared_shape: Shape, actual_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the array's shape. Raise InvalidElementError if `actual_shape` contradicts `declared_shape`."""
    shape = actual_shape
    if actual_shape[-1:] == (0,) and declared_shape:
        # An empty JSON list has no inner sizes, and `[]` represents any empty container.
        may_be_empty = 0 in declared_shape or None in declared_shape
        visible_shape = () if actual_shape == (0,) and may_be_empty else actual_shape
        shape = (*visible_shape, *(size or 0 for size in declared_shape[len(visible_shape) :]))
    if not _is_compatible_shape(declared_shape, shape):
        expected, actual = format_shape(declared_shape), format_shape(actual_shape)
        raise InvalidElementError((), f"is declared with {expected}, but was given with {actual}")
    return shape


def _is_compatible_shape(declared_shape: Shape, actual_shape: tuple[int, ...]) -> bool:
    """Return whether the shapes have equal ranks and agree in every size that `declared_shape` knows."""
    return len(declared_shape) == len(actual_shape) and all(
        declared_size in (None, actual_size)
        for declared_size, actual_size in zip(declared_shape, actual_shape, strict=True)
    )


def _flatten(value: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    """Flatten the nested list `value` in row-major order.

    Raise InvalidElementError if a row does not match `shape`.
    """
    if shape and not value:
        return []
    items = [value]
    for depth, size in enumerate(shape):
        if not set(map(type, items)) <= set(_LIST_TYPES) or not set(map(len, items)) <= {size}:
            items = list(map(_as_list, items))
            for index, row in enumerate(items):
                if not isinstance(row, _LIST_TYPES) or len(row) != size:
                    description = (
                        f"has length {len(row)}"
                        if isinstance(row, _LIST_TYPES)
                        else f"is {_describe_item(row)}"
                    )
                    reason = f"{description}, but must be a list of length {size}"
                    raise InvalidElementError(_unravel_index(index, shape[:depth]), reason)
        items = list(chain.from_iterable(items))
    return items


def _to_floats(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Convert `items` to a float64 array of `shape`. The only strings accepted are `_NON_FINITE_LITERALS`."""
    if not _has_only_numbers(items):
        items = [
            _NON_FINITE_LITERALS.get(item.lower(), item) if type(item) is str else item for item in items
        ]
        if not _has_only_numbers(items):
            index = next(index for index, item in enumerate(items) if not isinstance(item, _NUMBER_TYPES))
            hint = "; missing values are not allowed" if items[index] is None else ""
            raise InvalidElementError(
                _unravel_index(index, shape), f"is {_describe_item(items[index])}, but must be a number{hint}"
            )
    try:
        return np.array(items, dtype=np.float64).reshape(shape)
    except OverflowError:
        index = next(i for i, item in enumerate(items) if sys.float_info.max < abs(item) < math.inf)
        raise InvalidElementError(_unravel_index(index, shape), "is too large a number") from None


def _has_only_numbers(items: Sequence[Any]) -> bool:
    return all(issubclass(item_type, _NUMBER_TYPES) for item_type in set(map(type, items)))


def _to_ints(numbers: Array) -> Array:
    """Convert `numbers` to int64.

    Raise InvalidElementError unless each is an integer in Stan's 32-bit range.
    """
    is_int = (numbers == np.trunc(numbers)) & (numbers >= MIN_INT) & (numbers <= MAX_INT)
    if not is_int.all():
        element_index = find_first_true(~is_int)
        limits = f", from {MIN_INT} to {MAX_INT}" if float(numbers[element_index]).is_integer() else ""
        raise InvalidElementError(
            element_index, f"is {format_number(numbers[element_index])}, but must be an int{limits}"
        )
    return numbers.astype(np.int64)


def _unravel_index(index: int, shape: tuple[int, ...]) -> ElementIndex:
    """Convert the flat, row-major `index` to one index for each dimension of `shape`."""
    return tuple(map(int, np.unravel_index(index, shape)))


def _describe_item(item: object) -> str:
    """Describe the JSON type of `item` for an error message."""
    if item is None:
        return "null"
    if isinstance(item, str):
        return f"the text {reprlib.repr(item)}"
    if isinstance(item, _NUMBER_TYPES):
        return "a number"
    return "a list" if isinstance(item, (*_LIST_TYPES, np.ndarray)) else "an object"
