"""Constructors of constant, one-hot and linearly spaced containers, and of the identity matrix."""

from collections.abc import Callable

from sledge.frontend.stan.types import Type

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, as_expr, maximum, select, to_int
from ...ir.values import Value, check_shape
from .. import formulas as f
from ..registry import builtin
from ..views import make_identity

_RESULT_TYPES_BY_SUFFIX = {
    "array": "real[]",
    "int_array": "int[]",
    "vector": "vector",
    "row_vector": "row_vector",
}
_ElementGetter = Callable[[Expr], Expr]


def _register_constructor(
    name: str, parameters: str, result_type: str, make_elements: Callable[..., _ElementGetter]
) -> None:
    """Register the constructor `name` of a one-dimensional container, whose first parameter is the size.

    `make_elements` takes the builder, `name` and the arguments, and returns a function from an index to an
    element.
    """

    @builtin(name, f"{parameters} -> {result_type}")
    def emit_call(builder: IrBuilder, size: Expr, *arguments: Expr) -> Value:
        shape = check_shape(builder, [size], f"the result of {name}")
        get_element = make_elements(builder, name, shape[0], *arguments)
        return Value(
            Type("int" if get_element(as_expr(0)).dtype == "int" else "real", 1),
            shape,
            get_element,
            is_view=True,
        )


def _make_one_hot_elements(builder: IrBuilder, name: str, size: Expr, hot_index: Expr) -> _ElementGetter:
    """Return an element getter that is 1 at the one-based `hot_index`, and 0 elsewhere."""
    message = f"{name}: the index is {{}}, but must be from 1 to {{}}"
    builder.reject_unless((hot_index >= 1) & (hot_index <= size), message, hot_index, size)
    return lambda i: to_int(hot_index.equals(i + 1))


def _make_linspaced_elements(
    builder: IrBuilder, name: str, size: Expr, low: Expr, high: Expr
) -> _ElementGetter:
    """Return an element getter for `size` equally spaced values from `low` to `high`.

    The last real element is exactly `high`, as is a single element of either type.
    """
    message = f"{name}: the bounds are {{}} and {{}}, but must be finite and in ascending order"
    builder.reject_unless(f.is_finite(low) & f.is_finite(high) & (low <= high), message, low, high)
    interval_count = maximum(size - 1, 1)
    if low.dtype == "real":
        return lambda i: select(i < size - 1, low + i * ((high - low) / interval_count), high)
    # Int elements are equally spaced: they end before `high`, or each value is repeated equally often.
    repeat_count = (size + high - low) // (high - low + 1)
    return lambda i: select(
        size > 1, low + i // repeat_count * maximum((high - low) // interval_count, 1), high
    )


def _make_uniform_simplex_elements(builder: IrBuilder, name: str, size: Expr) -> _ElementGetter:
    builder.require(size > 0, f"{name} needs at least one element")
    return lambda _: 1 / size


for _suffix, _result_type in _RESULT_TYPES_BY_SUFFIX.items():
    _bound_types = "int, int" if _suffix == "int_array" else "real, real"
    _register_constructor(f"zeros_{_suffix}", "int", _result_type, lambda *_: lambda _: as_expr(0))
    _register_constructor(f"ones_{_suffix}", "int", _result_type, lambda *_: lambda _: as_expr(1))
    _register_constructor(f"one_hot_{_suffix}", "int, int", _result_type, _make_one_hot_elements)
    _register_constructor(
        f"linspaced_{_suffix}", f"int, {_bound_types}", _result_type, _make_linspaced_elements
    )
_register_constructor("uniform_simplex", "int", "vector", _make_uniform_simplex_elements)

builtin("identity_matrix", "int -> matrix")(
    lambda builder, size: make_identity(*check_shape(builder, [size, size], "the result of identity_matrix"))
)
