"""The choice between the direct formula of a log density and its saddle-point form.

At a large count or shape, the log gamma terms of the direct formula cancel.
"""

from collections.abc import Callable

from ...ir.builder import IrBuilder
from ...ir.expressions import FALSE, Expr, make_load, select
from ...ir.values import Value, emit_element_loops

MAX_DIRECT_SIZE = 2**22
"""Up to this count or shape, a sum of log gamma terms has an absolute error under 1e-7.

Such a sum is faster, and the optimization passes can split it into sufficient statistics.
"""


def is_large(size: Expr) -> Expr:
    """Return whether the count or shape `size` needs a saddle-point form. It folds for most data."""
    return size > MAX_DIRECT_SIZE


def emit_has_large_element(builder: IrBuilder, sizes: Value) -> Expr:
    """Emit whether any element of `sizes` is large. It folds if the test of every element does."""
    large_count = builder.declare_scalar(0)
    with emit_element_loops(builder, sizes) as index:
        builder.emit_accumulate(large_count, is_large(sizes.at(*index)))
    return make_load(large_count) > 0


def select_saddle_point(size: Expr, direct: Expr, build_saddle_point: Callable[[], Expr]) -> Expr:
    """Return the log density `build_saddle_point()` where `size` is large, and otherwise `direct`.

    Below -`size`, the terms of `direct` no longer cancel, whereas the other form's means may underflow.
    """
    if is_large(size) is FALSE:
        return direct
    saddle_point = build_saddle_point()
    return select(is_large(size) & (saddle_point > -size), saddle_point, direct)
