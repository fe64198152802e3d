"""Sorting, ranks and quantiles."""

from sledge.frontend.stan.types import Type

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load, minimum, select, to_int, to_real
from ...ir.indexing import check_index
from ...ir.values import Value, allocate_variable, copy_value, fill_variable, make_scalar, materialize_value
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import ANY, PROBABILITY
from ..registry import builtin
from ..views import as_reals, detach_elements, map_elements

_SORTABLE_PATTERN = "real[]|vector|row_vector"


def _emit_argsort(builder: IrBuilder, x: Value, sign: int) -> Value:
    """Emit the zero-based indices that sort `x` in ascending (`sign` 1) or descending (-1) order.

    The algorithm is a bottom-up merge sort, which is stable.
    """
    size = x.shape[0]
    keys = copy_value(builder, map_elements(detach_elements(x), lambda key: sign * key)).value
    order, merged = (allocate_variable(builder, Type("int", 1), [size]) for _ in range(2))
    fill_variable(builder, order, lambda i: i)
    run_length = builder.declare_scalar(1)
    with builder.emit_while(make_load(run_length) < size):
        with builder.emit_loop((size - 1) // (2 * make_load(run_length)) + 1) as pair:
            start = builder.emit_temporary(2 * pair * make_load(run_length))
            middle, end = (
                builder.emit_temporary(minimum(start + k * make_load(run_length), size)) for k in (1, 2)
            )
            left, right = builder.declare_scalar(start), builder.declare_scalar(middle)
            with builder.emit_loop(end - start) as k:
                first, second = order.at(make_load(left)), order.at(make_load(right))
                is_smaller = (make_load(right) < end) & (keys.at(second) < keys.at(first))
                takes_right = builder.emit_temporary((make_load(left) >= middle) | is_smaller)
                builder.emit_store(merged.buffer, select(takes_right, second, first), start + k)
                builder.emit_accumulate(right, takes_right)
                builder.emit_accumulate(left, ~takes_right)
        fill_variable(builder, order, merged.at)
        builder.emit_store(run_length, 2 * make_load(run_length))
    return order.value


def _sort_elements(builder: IrBuilder, name: str, x: Value, sign: int) -> Value:
    """Check that `x` has no NaN, and return it in ascending (`sign` 1) or descending (-1) order."""
    x = materialize_value(builder, x)
    ConstraintChecker(builder, f"{name}: the argument").check_elements(x, ANY, always=True)
    order = _emit_argsort(builder, x, sign)
    return Value(x.type, x.shape, lambda i: x.at(order.at(i)), is_view=True)


def _register_sort(suffix: str, sign: int) -> None:
    """Register `sort_<suffix>` and `sort_indices_<suffix>`."""
    builtin(f"sort_{suffix}", f"{_SORTABLE_PATTERN} -> $1")(
        lambda builder, x: _sort_elements(builder, f"sort_{suffix}", x, sign)
    )
    builtin(f"sort_indices_{suffix}", f"{_SORTABLE_PATTERN} -> int[]")(
        lambda builder, x: map_elements(_emit_argsort(builder, x, sign), lambda index: index + 1)
    )


_register_sort("asc", 1)
_register_sort("desc", -1)


@builtin("rank", f"{_SORTABLE_PATTERN}, int -> int")
def _rank(builder: IrBuilder, x: Value, index: Expr) -> Expr:
    """Return the number of elements of `x` that are less than the one at the one-based `index`."""
    x = materialize_value(builder, x)
    element = x.at(check_index(builder, index, x.shape[0], "the argument of rank"))
    return builder.emit_sum(x.shape[0], lambda i: x.at(i) < element, "int")


@builtin("quantile", f"{_SORTABLE_PATTERN}, scalar -> real", f"{_SORTABLE_PATTERN}, real[] -> real[]")
def _quantile(builder: IrBuilder, x: Value, probabilities: Value) -> Value:
    """Interpolate linearly between order statistics (type 7, R's default)."""
    builder.require(x.shape[0] > 0, "quantile needs at least one element")
    probabilities = materialize_value(builder, as_reals(probabilities))
    ConstraintChecker(builder, "quantile: the probability").check_elements(probabilities, PROBABILITY)
    sorted_x, last_index = _sort_elements(builder, "quantile", as_reals(x), 1), x.shape[0] - 1

    def interpolate_quantile(probability: Expr) -> Expr:
        fractional_index = probability * last_index
        lower_index = to_int(f.floor(fractional_index))
        low = sorted_x.at(lower_index)
        high = sorted_x.at(minimum(lower_index + 1, last_index))
        weight = fractional_index - to_real(lower_index)
        return select(weight > 0, (1 - weight) * low + weight * high, low)

    return (
        map_elements(probabilities, interpolate_quantile)
        if probabilities.shape
        else make_scalar(interpolate_quantile(probabilities.at()))
    )
