"""The chain rule: reverse-mode differentiation of one expression with respect to its loads.

A value that does not affect the result may be infinite or NaN, and so may its partial derivatives. Three
rules keep those out of the gradient:

- The untaken arm of a select contributes nothing.
- A stored value with a zero adjoint, such as an element that is never read, contributes nothing.
- Nor does the argument of a function that has saturated, as in `exp(-inf)` or `1 / inf`.

The last two replace the partial derivative with zero, and not the product, which stays a fused multiply-add.
"""

from collections.abc import Sequence, Set
from functools import reduce

from ..ir.expressions import (
    FALSE,
    TRUE,
    CallExpr,
    Expr,
    LoadExpr,
    Operand,
    Source,
    as_expr,
    select,
    sum_exprs,
)
from ..ir.finiteness import DataSingularities, is_always_finite
from ..ir.opcodes import Opcode

_GuardedAdjoint = dict[Expr, Expr]
"""An adjoint as a map from each guard (a condition) to the contribution that applies under it.

The guards are applied last, because the untaken arm of a select may have NaN partial derivatives.
"""

_UNBOUNDED_PRIMITIVES = frozenset(("log", "log1p", "log2", "log10", "sqrt", "fabs", "gammaln"))
"""Functions that never saturate: an argument that is not finite gives a result that is not finite."""


def propagate_adjoint(
    root: Expr, seed: Expr, active: Set[Source], singularities: DataSingularities, *, is_speculative: bool
) -> dict[LoadExpr, Expr]:
    """Backpropagate `seed`, the adjoint of `root`, and return the increment for each `active` load.

    Every increment is zero where `seed` is. With `is_speculative`, that is one guard on each increment.
    """
    is_unused = seed.equals(0)
    guard, is_unused = (~is_unused, FALSE) if is_speculative else (TRUE, is_unused)
    adjoints: dict[Expr, _GuardedAdjoint] = {root: {guard: seed}}
    # For each node, a condition that implies a zero adjoint, or None if the node's uses disagree on it.
    zero_conditions: dict[Expr, Expr | None] = {root: is_unused}
    increments: dict[LoadExpr, Expr] = {}

    def needs_mask(node: Expr, partial: Expr) -> bool:
        if is_always_finite(partial):
            return False
        # Saturation hides no NaN, so below it a product only needs a mask if the data make a factor infinite.
        return is_unused is not FALSE or node.opcode is not Opcode.MUL or singularities.is_singular(partial)

    for node in reversed(_sort_active_nodes(root, active)):
        guard, adjoint = _merge_guards(adjoints.pop(node))
        if isinstance(node, LoadExpr):
            increments[node] = select(guard, adjoint, 0.0)
            continue
        if (is_zero := zero_conditions[node]) is None:
            is_zero = adjoint.equals(0)
        if node.opcode is Opcode.SELECT:
            condition, if_true, if_false = node.args
            contributions = [(if_true, guard & condition, adjoint), (if_false, guard & ~condition, adjoint)]
        else:
            contributions = []
            for argument, partial in zip(node.args, map(as_expr, _build_partials(node)), strict=True):
                if not active.isdisjoint(argument.gradient_sources):
                    if is_zero is not FALSE and needs_mask(node, partial):
                        partial = select(is_zero, 0.0, partial)
                    contributions.append((argument, guard, adjoint * partial))
        for argument, argument_guard, contribution in contributions:
            condition = contribution.equals(0) if _can_saturate(node, argument) else is_zero
            if zero_conditions.setdefault(argument, condition) is not condition:
                zero_conditions[argument] = None
            guarded = adjoints.setdefault(argument, {})
            if argument_guard in guarded:
                contribution = guarded[argument_guard] + contribution
            guarded[argument_guard] = contribution
    return increments


def _can_saturate(node: Expr, argument: Expr) -> bool:
    """Return whether `node` can be finite, with a zero partial derivative, where `argument` is infinite."""
    if isinstance(node, CallExpr):
        return node.primitive.name not in _UNBOUNDED_PRIMITIVES
    if node.opcode is Opcode.MUL:
        # A custom derivative rule multiplies the argument by its partial derivative, which has no gradient.
        return any(factor.opcode is Opcode.STOP_GRADIENT for factor in node.args)
    return node.opcode is Opcode.DIV and argument is node.args[1]


def _sort_active_nodes(root: Expr, active: Set[Source]) -> list[Expr]:
    """Return the nodes under `root` whose gradient reaches an `active` buffer, each after its arguments."""
    postorder: dict[Expr, None] = {}

    def visit_node(node: Expr) -> None:
        if node not in postorder and not active.isdisjoint(node.gradient_sources):
            for argument in node.args:
                visit_node(argument)
            postorder[node] = None

    visit_node(root)
    return list(postorder)


def _merge_guards(guarded: _GuardedAdjoint) -> tuple[Expr, Expr]:
    """Combine the contributions in `guarded` into one `(guard, adjoint)` pair."""
    guards = list(guarded)
    if len(guards) == 1:
        return guards[0], guarded[guards[0]]
    if len(guards) == 2 and guards[0] is ~guards[1]:
        return TRUE, select(guards[0], *guarded.values())
    return reduce(Expr.__or__, guards), sum_exprs(
        select(guard, adjoint, 0.0) for guard, adjoint in guarded.items()
    )


def _build_partials(node: Expr) -> Sequence[Operand]:
    """Return the partial derivative of `node` with respect to each of its arguments."""
    match node.opcode:
        case Opcode.ADD:
            return 1, 1
        case Opcode.GRADIENT_ONLY:
            return (1,)
        case Opcode.NEG:
            return (-1,)
        case Opcode.MUL:
            return node.args[::-1]
        case Opcode.DIV:
            reciprocal = 1 / node.args[1]
            return reciprocal, -(node * reciprocal)
    assert isinstance(node, CallExpr)
    return node.primitive.partials(node, *node.args)
