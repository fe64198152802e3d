"""NumPy implementations of the built-in functions that are common in sizes, bounds and indices.

All arithmetic is in float64, which represents Stan's 32-bit ints exactly.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import comb

from sledge.frontend.stan.ast import Call

from .abstract_value import (
    AbstractValue,
    Array,
    EvaluationBudget,
    Shape,
    count_padded_elements,
    get_static_shape,
    make_known,
    make_unknown,
)

_CONSTANTS = {
    "pi": math.pi,
    "e": math.e,
    "sqrt2": math.sqrt(2),
    "positive_infinity": math.inf,
    "negative_infinity": -math.inf,
    "machine_precision": math.ulp(1.0),
}
_ELEMENT_WISE: dict[tuple[str, int], Callable[..., Array]] = {
    ("plus", 1): np.positive,
    ("minus", 1): np.negative,
    ("logical_negation", 1): np.logical_not,
    ("abs", 1): np.abs,
    ("fabs", 1): np.abs,
    ("sqrt", 1): np.sqrt,
    ("square", 1): np.square,
    ("exp", 1): np.exp,
    ("log", 1): np.log,
    ("floor", 1): np.floor,
    ("ceil", 1): np.ceil,
    ("to_int", 1): np.trunc,
    ("is_nan", 1): np.isnan,
    ("is_inf", 1): np.isinf,
    ("add", 2): np.add,
    ("subtract", 2): np.subtract,
    ("multiply", 2): np.multiply,
    ("elt_multiply", 2): np.multiply,
    ("divide", 2): np.divide,
    ("elt_divide", 2): np.divide,
    ("int_divide", 2): np.divide,
    ("modulus", 2): np.fmod,
    ("pow", 2): np.power,
    ("scalar_pow", 2): np.power,
    ("elt_pow", 2): np.power,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("fmin", 2): np.fmin,
    ("fmax", 2): np.fmax,
    ("choose", 2): lambda n, k: np.asarray(comb(n, k)).round(),
    ("logical_lt", 2): np.less,
    ("logical_lte", 2): np.less_equal,
    ("logical_gt", 2): np.greater,
    ("logical_gte", 2): np.greater_equal,
    ("logical_eq", 2): np.equal,
    ("logical_neq", 2): np.not_equal,
    ("logical_and", 2): np.logical_and,
    ("logical_or", 2): np.logical_or,
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "mean": np.add,
}
SIZE_FUNCTIONS = ("size", "num_elements", "rows", "cols", "dims")
_REPLICATION_FUNCTIONS = ("rep_vector", "rep_row_vector", "rep_matrix", "rep_array")
_EXACT_REAL_FUNCTIONS = ("plus", "minus", "abs", "fabs", "min", "max", "fmin", "fmax", "floor", "ceil")


def is_evaluated_exactly(call: Call) -> bool:
    """Return whether a known result of `call` on exact arguments is certain to equal the compiled code's.

    Real arithmetic may round differently, and `choose` does not check its arguments here.
    """
    if call.type.base == "int":
        return call.name != "choose"
    return call.name in (*_EXACT_REAL_FUNCTIONS, *_REPLICATION_FUNCTIONS, *_CONSTANTS)


def evaluate_call(call: Call, arguments: Sequence[AbstractValue], budget: EvaluationBudget) -> AbstractValue:
    """Constant-fold `call` on `arguments`.

    The result is unknown for a user-defined or unsupported function.
    """
    name, rank = call.name, call.type.rank
    if call.definition:
        return make_unknown(rank)
    if not arguments:
        return make_known(np.array([_CONSTANTS[name]])) if name in _CONSTANTS else make_unknown(rank)
    first = arguments[0]
    if name in ("multiply", "divide") and all(argument.shape for argument in arguments):
        return _infer_matrix_product_shape(call, *arguments) if name == "multiply" else make_unknown(rank)
    if function := _ELEMENT_WISE.get((name, len(arguments))):
        return _evaluate_element_wise(function, arguments, rank, budget)
    if name in SIZE_FUNCTIONS:
        return _evaluate_size_function(call, first.shape)
    if name in _REPLICATION_FUNCTIONS and not first.shape:
        return _evaluate_replication(first, tuple(size.constant_int for size in arguments[1:]), budget)
    if name == "transpose" and rank == 2:
        return (
            AbstractValue(first.shape[::-1])
            if first.numbers is None
            else make_known(first.numbers.swapaxes(1, 2))
        )
    if name in ("transpose", "to_vector", "to_row_vector", "to_array_1d") and len(first.shape) == 1:
        return first
    if name in _REDUCTIONS and first.numbers is not None:
        is_matrix = call.arguments[0].type.base == "matrix"
        return _evaluate_reduction(name, first.numbers.mT if is_matrix else first.numbers, budget)
    return make_unknown(rank)


def _evaluate_reduction(name: str, numbers: Array, budget: EvaluationBudget) -> AbstractValue:
    """Apply the reduction `name` to `numbers`, separately in each loop iteration."""
    if not budget.try_consume(numbers.size) or not (numbers.size or name in ("sum", "prod")):
        return make_unknown(0)
    rows = numbers.astype(float).reshape(len(numbers), numbers[0].size)
    if not rows.size:
        return make_known(_REDUCTIONS[name].reduce(rows, axis=1))
    # Compiled code folds from left to right, whereas `reduce` adds pairwise and rounds differently.
    results = _REDUCTIONS[name].accumulate(rows, axis=1)[:, -1]
    return make_known(results / rows.shape[1] if name == "mean" else results.copy())


def _evaluate_element_wise(
    function: Callable[..., Array], arguments: Sequence[AbstractValue], rank: int, budget: EvaluationBudget
) -> AbstractValue:
    """Apply `function` element-wise, broadcasting scalars.

    Containers of different shapes give an unknown result.
    """
    shapes = {argument.shape for argument in arguments if argument.shape} or {()}
    shape = shapes.pop()
    if shapes or len(shape) != rank:
        return make_unknown(rank)
    numbers = [argument.numbers for argument in arguments if argument.numbers is not None]
    if len(numbers) < len(arguments) or not budget.try_consume(
        max(map(len, numbers)) * count_padded_elements(shape)
    ):
        return AbstractValue(shape)
    return make_known(function(*(expand_to_rank(operand, rank).astype(float) for operand in numbers)))


def expand_to_rank(numbers: Array, rank: int) -> Array:
    """Append axes of length 1 until `numbers` has `rank` axes after the iteration axis, for broadcasting."""
    return numbers.reshape(numbers.shape + (1,) * (rank + 1 - numbers.ndim))


def _infer_matrix_product_shape(call: Call, left: AbstractValue, right: AbstractValue) -> AbstractValue:
    """Return only the shape of `left * right`, because NumPy may round differently from the compiled code."""
    rows = () if call.arguments[0].type.base == "row_vector" else left.shape[:1]
    columns = () if call.arguments[1].type.base == "vector" else right.shape[-1:]
    return AbstractValue(rows + columns)


def _evaluate_size_function(call: Call, shape: Shape) -> AbstractValue:
    """Evaluate `size`, `num_elements`, `rows`, `cols` or `dims` for an argument of `shape`."""
    argument_type = call.arguments[0].type
    if not argument_type.array_rank and call.name in ("rows", "cols", "dims"):
        shape = {"vector": (*shape, 1), "row_vector": (1, *shape)}.get(argument_type.base, shape)
    if call.name == "rows" or (call.name == "size" and argument_type.array_rank):
        shape = shape[:1]
    elif call.name == "cols":
        shape = shape[1:]
    sizes = get_static_shape(shape)
    # The length of `dims` of a vector differs between Stan versions.
    if sizes is None or (call.name == "dims" and argument_type.base.endswith("vector")):
        return make_unknown(call.type.rank)
    return make_known(np.array([sizes if call.name == "dims" else math.prod(sizes)], dtype=float))


def _evaluate_replication(scalar: AbstractValue, shape: Shape, budget: EvaluationBudget) -> AbstractValue:
    """Evaluate a `rep_*` function: broadcast `scalar` to `shape`."""
    sizes = get_static_shape(shape)
    if any(size is not None and size < 0 for size in shape):
        return make_unknown(len(shape))
    if (
        sizes is None
        or scalar.numbers is None
        or not budget.try_consume(len(scalar.numbers) * count_padded_elements(sizes))
    ):
        return AbstractValue(shape)
    return make_known(
        np.broadcast_to(expand_to_rank(scalar.numbers, len(sizes)), (len(scalar.numbers), *sizes))
    )
