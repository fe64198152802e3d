"""The difference between the values of a formula at two points, without the cancellation of a subtraction.

Each operation has an exact rule, like the chain rule with finite differences in place of derivatives. A term
that does not depend on the argument drops out, however large it is.
"""

import math
from collections.abc import Callable
from functools import cache

from ..ir.buffers import make_scalar_buffer
from ..ir.expressions import CallExpr, Expr, Primitive, as_expr, make_load, select
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_substitution, rebuild_node
from . import formulas as f
from .saddle_point import compute_log_ratio

_LINEAR_OPCODES = (Opcode.ADD, Opcode.NEG, Opcode.STOP_GRADIENT, Opcode.GRADIENT_ONLY)
_MAX_NESTED_PRODUCTS = 4
"""A longer chain is a correction series. Its value is small, and the product rule would multiply its code."""


def _subtract_normal_lcdfs(start: Expr, end: Expr, step: Expr) -> Expr:
    start_ratio, end_ratio = (f.erfcx(-math.sqrt(0.5) * z) for z in (start, end))
    return select(
        (start < 0) & (end < 0),
        f.log(end_ratio / start_ratio) - 0.5 * step * (start + end),
        f.normal_lcdf(end) - f.normal_lcdf(start),
    )


def _subtract_lgammas(start: Expr, end: Expr, step: Expr) -> Expr:
    stirling = (start - 0.5) * compute_log_ratio(end, start, step) + step * (
        f.log(end) - 1 - 1 / (12 * start * end)
    )
    return select((start > 1e4) & (end > 1e4), stirling, f.lgamma(end) - f.lgamma(start))


_CALL_RULES: dict[Primitive, Callable[[Expr, Expr, Expr], Expr]] = {
    f.log: lambda start, end, step: compute_log_ratio(end, start, step),
    f.log1p: lambda start, end, step: compute_log_ratio(1 + end, 1 + start, step),
    f.exp: lambda start, end, step: select(
        f.fabs(step) < 1, f.exp(start) * f.expm1(step), f.exp(end) - f.exp(start)
    ),
    f.sin: lambda start, _, step: 2 * f.cos(start + 0.5 * step) * f.sin(0.5 * step),
    f.fabs: lambda start, end, step: select(
        start * end > 0, select(start > 0, step, -step), f.fabs(end) - f.fabs(start)
    ),
    f.lgamma: _subtract_lgammas,
    f.normal_lcdf: _subtract_normal_lcdfs,
}
"""Each rule maps the two values of the argument, and their difference, to the difference of the results."""


def compute_difference(formula: Callable[[Expr], Expr], start: Expr, end: Expr, step: Expr) -> Expr:
    """Return `formula(end) - formula(start)`. `step` is `end` - `start`, and may be below their precision."""
    placeholder = make_scalar_buffer("real")
    argument = make_load(placeholder)
    at_start, at_end = (make_substitution(placeholder, argument, point) for point in (start, end))

    def is_varying(node: Expr) -> bool:
        return placeholder in node.reads

    @cache
    def count_nested_products(node: Expr) -> int:
        """Return the length of the longest chain of products of two varying factors that ends at `node`."""
        if node.opcode not in (Opcode.ADD, Opcode.NEG, Opcode.MUL) or not is_varying(node):
            return 0
        is_nonlinear = node.opcode is Opcode.MUL and all(map(is_varying, node.args))
        return is_nonlinear + max(map(count_nested_products, node.args))

    @cache
    def subtract_values(node: Expr) -> Expr:
        if not is_varying(node):
            return as_expr(0.0)
        if node is argument:
            return step
        if node.opcode in _LINEAR_OPCODES:
            return rebuild_node(node, [subtract_values(operand) for operand in node.args])
        if isinstance(node, CallExpr) and (rule := _CALL_RULES.get(node.primitive)):
            (operand,) = node.args
            return rule(at_start(operand), at_end(operand), subtract_values(operand))
        plain_difference = at_end(node) - at_start(node)
        if node.opcode in (Opcode.MUL, Opcode.DIV):
            left, right = node.args
            if not is_varying(right):
                return rebuild_node(node, [subtract_values(left), right])
            if node.opcode is Opcode.MUL and not is_varying(left):
                return left * subtract_values(right)
            if count_nested_products(node) > _MAX_NESTED_PRODUCTS:
                return plain_difference
            left_step, right_step = subtract_values(left), subtract_values(right)
            difference = (
                left_step * at_end(right) + at_start(left) * right_step
                if node.opcode is Opcode.MUL
                else (left_step - at_start(node) * right_step) / at_end(right)
            )
            # Between distant points, it is the derivative of the rule that cancels, and not the subtraction.
            return select(f.fabs(difference) < 0.5 * f.fabs(at_start(node)), difference, plain_difference)
        if node.opcode is Opcode.SELECT:
            condition, if_true, if_false = node.args
            return select(
                at_start(condition) & at_end(condition),
                subtract_values(if_true),
                select(at_start(condition) | at_end(condition), plain_difference, subtract_values(if_false)),
            )
        return plain_difference

    return subtract_values(formula(argument))
