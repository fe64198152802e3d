"""Values that are computed in a branch, for formulas that are too slow to evaluate in an arm of a select.

To replace a fast formula under a rare `condition`, add `select(condition, 0.0, fast)` to the value of a rare
branch. If `condition` is loop-invariant, loop versioning recovers the fast formula for the other passes.
"""

from collections.abc import Callable, Sequence

from ..ir.buffers import Buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import FALSE, TRUE, Expr, as_expr, make_load
from ..ir.statements import make_definition


def emit_branch_values(
    builder: IrBuilder,
    condition: Expr,
    value_count: int,
    emit_values: Callable[[], Sequence[Expr]],
    *,
    is_rare: bool,
) -> Sequence[Expr]:
    """Emit a branch that runs `emit_values` if `condition` holds. Return its results, or zeros otherwise."""
    if condition is FALSE:
        return [as_expr(0.0)] * value_count
    if condition is TRUE:
        return emit_values()
    # Store forwarding skips a speculative scalar, so it remains a sum that can be fused into the target.
    results = [Buffer("real", 1, is_scalar=True, is_speculative=True) for _ in range(value_count)]
    for result in results:
        builder.emit(*make_definition(result, 0.0))
    with builder.emit_if(condition, is_rare=is_rare):
        for result, value in zip(results, emit_values(), strict=True):
            builder.emit_accumulate(result, value)
    return [make_load(result) for result in results]


def emit_branch_value(
    builder: IrBuilder, condition: Expr, emit_value: Callable[[], Expr], *, is_rare: bool = True
) -> Expr:
    """Call `emit_branch_values` for one value."""
    return emit_branch_values(builder, condition, 1, lambda: [emit_value()], is_rare=is_rare)[0]
