"""Abstract values: the shape and elements of an expression, as far as the data alone determine them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.errors import DataElement, ElementIndex, Problem
from sledge.spec.language_limits import MAX_EVALUATED_ELEMENTS

Array = NDArray[Any]
Shape = tuple[int | None, ...]
"""The size of each dimension; None where the size is unknown."""

_MAX_UNCOUNTED_ELEMENTS = 64


@dataclass(frozen=True)
class AbstractValue:
    """The statically known shape, elements and provenance of a value, or the error in computing it."""

    shape: Shape
    numbers: Array | None = None
    """The elements, or None if unknown. Axis 0 is the loop iteration, and has length 1 if loop-invariant."""
    origin: Callable[[ElementIndex], DataElement] | None = None
    """Maps an index into `numbers` to the data element that it copies; None for a computed value."""
    error: Problem | None = None
    """The error that evaluation is certain to raise. Deferred, because its branch may not be taken."""

    @property
    def constant_int(self) -> int | None:
        """The value of a scalar int if it is known and equal in every iteration, otherwise None."""
        if self.numbers is None or (self.numbers != self.numbers[0]).any():
            return None
        return int(self.numbers[0])

    def select_iterations(self, iteration_indices: Array) -> AbstractValue:
        """Gather the iterations at `iteration_indices`. An unknown or loop-invariant value is unchanged."""
        if self.numbers is None or len(self.numbers) == 1:
            return self
        origin = self.origin
        reindexed_origin = (
            (lambda index: origin((int(iteration_indices[index[0]]), *index[1:]))) if origin else None
        )
        return AbstractValue(self.shape, self.numbers[iteration_indices], reindexed_origin)


class EvaluationBudget:
    """A limit on the elements evaluated, which bounds the time and memory that an untrusted model can use."""

    def __init__(self) -> None:
        self._remaining_elements = MAX_EVALUATED_ELEMENTS

    def try_consume(self, element_count: int) -> bool:
        """Deduct `element_count` and return True, or return False if it exceeds the remaining budget.

        Counts up to `_MAX_UNCOUNTED_ELEMENTS` always succeed and are not deducted.
        """
        if element_count <= _MAX_UNCOUNTED_ELEMENTS:
            return True
        if element_count > self._remaining_elements:
            return False
        self._remaining_elements -= element_count
        return True


def make_unknown(rank: int) -> AbstractValue:
    """Return an abstract value with `rank` dimensions, whose sizes and elements are unknown."""
    return AbstractValue((None,) * rank)


def make_known(numbers: Array) -> AbstractValue:
    """Return the abstract value of `numbers`, whose axis 0 is the loop iteration."""
    return AbstractValue(numbers.shape[1:], numbers)


def get_static_shape(shape: Shape) -> tuple[int, ...] | None:
    """Return `shape` if all its sizes are known, otherwise None."""
    sizes = tuple(size for size in shape if size is not None)
    return sizes if len(sizes) == len(shape) else None


def count_padded_elements(shape: Sequence[int | None]) -> int:
    """Return the product of the sizes in `shape`, counting zero and unknown sizes as 1.

    An empty dimension must not exempt the other sizes from a limit.
    """
    return math.prod(size or 1 for size in shape)


def find_first_true(mask: Array) -> ElementIndex:
    """Return the multidimensional index of the first True in `mask`, in row-major order."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def format_shape(shape: Shape) -> str:
    """Format `shape` for an error message: "a single value", "length 3" or "shape 2 x ?"."""
    if not shape:
        return "a single value"
    sizes = " x ".join("?" if size is None else str(size) for size in shape)
    return f"length {sizes}" if len(shape) == 1 else f"shape {sizes}"
