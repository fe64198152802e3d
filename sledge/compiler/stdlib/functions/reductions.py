"""Reductions of a container to a scalar, and the functions built on them: softmax and the cumulative sum."""

import math
from collections.abc import Callable

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Operand, as_expr, make_load, maximum, minimum, select
from ...ir.values import (
    Value,
    allocate_variable,
    emit_element_loops,
    materialize_value,
    sum_elements,
)
from .. import formulas as f
from ..registry import builtin
from ..views import as_reals, detach_elements, map_elements
from .operators import check_int_overflow

_INT_REDUCTION = "int[] -> int"
_REAL_REDUCTION = "real[]|algebraic -> real"


def fold_elements(
    builder: IrBuilder, x: Value, initial: Operand, combine: Callable[[Expr, Expr], Expr]
) -> Expr:
    """Emit a left fold of `combine` over the elements of `x` in storage order, starting from `initial`."""
    result = builder.declare_scalar(initial, x.dtype)
    with emit_element_loops(builder, x) as index:
        builder.emit_store(result, combine(make_load(result), x.at(*index)))
    return make_load(result)


def _check_nonempty(builder: IrBuilder, name: str, x: Value) -> None:
    builder.require(x.size > 0, f"{name} needs at least one element")


@builtin("sum", _INT_REDUCTION, _REAL_REDUCTION)
def _sum(builder: IrBuilder, x: Value) -> Expr:
    if x.dtype == "real":
        return sum_elements(builder, x)
    return fold_elements(builder, x, 0, lambda total, element: check_int_overflow(builder, total + element))


@builtin("prod", _INT_REDUCTION, _REAL_REDUCTION)
def _prod(builder: IrBuilder, x: Value) -> Expr:
    return fold_elements(
        builder, x, 1, lambda a, b: check_int_overflow(builder, a * b) if x.dtype == "int" else a * b
    )


def propagate_nan(choose: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """Wrap `choose` (minimum or maximum) for a fold, so that a NaN element makes the result NaN."""
    return lambda extremum, element: select(f.is_nan(element), element, choose(extremum, element))


def _register_extremum(name: str, choose: Callable[[Expr, Expr], Expr], empty_result: float) -> None:
    """Register `min` or `max`.

    An empty real container gives `empty_result`; an empty int array is an error.
    """

    @builtin(name, _INT_REDUCTION, _REAL_REDUCTION)
    def emit_call(builder: IrBuilder, x: Value) -> Expr:
        if x.dtype == "real":
            return fold_elements(builder, x, empty_result, propagate_nan(choose))
        _check_nonempty(builder, name, x)
        return fold_elements(builder, x, x.at(as_expr(0)), choose)


_register_extremum("min", minimum, math.inf)
_register_extremum("max", maximum, -math.inf)


@builtin("mean", _REAL_REDUCTION)
def _mean(builder: IrBuilder, x: Value) -> Expr:
    _check_nonempty(builder, "mean", x)
    return sum_elements(builder, as_reals(x)) / x.size


@builtin("variance", _REAL_REDUCTION)
def _variance(builder: IrBuilder, x: Value) -> Expr:
    """Return the sample variance by the corrected two-pass algorithm, or 0 for a single element."""
    x = materialize_value(builder, as_reals(x))
    mean = builder.emit_temporary(_mean(builder, x))
    deviations = map_elements(x, lambda element: element - mean)
    sum_of_squares = sum_elements(builder, map_elements(deviations, f.square))
    # The deviations sum to the rounding error of the mean, which matters where the elements are nearly equal.
    correction = f.square(sum_elements(builder, detach_elements(deviations))) / x.size
    return maximum(sum_of_squares - correction, 0.0) / maximum(x.size - 1, 1)


builtin("sd", _REAL_REDUCTION)(lambda builder, x: f.sqrt(_variance(builder, x)))


def emit_log_sum_exp_shift(builder: IrBuilder, x: Value) -> Expr:
    """Emit the offset to subtract from `x` before exponentiation: its maximum, or 0 if that is not finite.

    The offset cancels in every result, so it is detached from the gradient.
    """
    max_element = fold_elements(builder, detach_elements(x), -math.inf, maximum)
    return select(f.is_finite(max_element), max_element, 0.0)


def _emit_shifted_exp_sum(builder: IrBuilder, x: Value) -> tuple[Expr, Expr]:
    """Return the log-sum-exp shift of the materialized `x`, and the sum of exp(`x` - shift)."""
    shift = emit_log_sum_exp_shift(builder, x)
    return shift, sum_elements(builder, map_elements(x, lambda element: f.exp(element - shift)))


@builtin("log_sum_exp", _REAL_REDUCTION)
def log_sum_exp(builder: IrBuilder, x: Value) -> Expr:
    shift, shifted_sum = _emit_shifted_exp_sum(builder, materialize_value(builder, as_reals(x)))
    return select(shifted_sum.equals(0), -math.inf, shift + f.log(shifted_sum))


@builtin("log_softmax", "vector|row_vector|real[] -> real$1")
def log_softmax(builder: IrBuilder, x: Value) -> Value:
    """Subtract the shift first: the log-sum-exp of large elements would round off the log of the sum."""
    x = materialize_value(builder, as_reals(x))
    shift, shifted_sum = _emit_shifted_exp_sum(builder, x)
    shift, log_sum = builder.emit_temporary(shift), builder.emit_temporary(f.log(shifted_sum))
    return map_elements(x, lambda element: element - shift - log_sum)


def emit_softmax_and_log_sum_exp(builder: IrBuilder, x: Value) -> tuple[Value, Expr]:
    """Return the softmax and the log-sum-exp of `x`, with one `exp` for each element."""
    x = materialize_value(builder, x)
    shift = emit_log_sum_exp_shift(builder, x)
    weights = materialize_value(builder, map_elements(x, lambda element: f.exp(element - shift)))
    total = sum_elements(builder, weights)
    inverse = builder.emit_temporary(1 / total)
    return map_elements(weights, lambda weight: weight * inverse), shift + f.log(total)


@builtin("softmax", "vector|row_vector -> $1")
def softmax(builder: IrBuilder, x: Value) -> Value:
    return emit_softmax_and_log_sum_exp(builder, x)[0]


@builtin("cumulative_sum", "real[]|vector|row_vector -> $1")
def cumulative_sum(builder: IrBuilder, x: Value) -> Value:
    result, running_sum = allocate_variable(builder, x.type, x.shape), builder.declare_scalar(0, x.dtype)
    with builder.emit_loop(x.shape[0]) as i:
        builder.emit_accumulate(running_sum, x.at(i))
        builder.emit_store(
            result.buffer,
            check_int_overflow(builder, make_load(running_sum))
            if x.dtype == "int"
            else make_load(running_sum),
            i,
        )
    return result.value
