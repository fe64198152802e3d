"""The authoritative checks of the data's sizes and bounds, for declarations that the front end left open.

Compiled code computes each size and bound, unless it folds to a constant. The front end's validation then
compares the data with it, so an error has the same message and location either way.
"""

from typing import Any, Protocol

from numpy.typing import NDArray

from sledge.frontend.data.arrays import conform_to_shape
from sledge.frontend.data.constraints import check_bound, get_bound_expressions
from sledge.frontend.data.evaluator import DATA_POINTER
from sledge.frontend.data.validation import locate_element_errors
from sledge.frontend.stan import ast

from ..ir.values import Shape


class DataEvaluator(Protocol):
    """Evaluates expressions of the data with compiled code."""

    def evaluate_shape(self, declaration: ast.Declaration) -> Shape: ...
    def evaluate_array(self, expression: ast.Expression) -> NDArray[Any]: ...


def check_data_variable(
    evaluator: DataEvaluator, declaration: ast.Declaration, array: NDArray[Any]
) -> NDArray[Any]:
    """Return `array` in the shape of `declaration`. Raise InvalidJobError if it violates a size or bound."""
    shape = tuple(size.constant_int for size in evaluator.evaluate_shape(declaration))
    with locate_element_errors(DATA_POINTER, declaration.name):
        array = conform_to_shape(array, shape)
        for side, expression in get_bound_expressions(declaration) if array.size else ():
            check_bound(array, side, evaluator.evaluate_array(expression), is_open=False)
    return array
