"""Algebraic decomposition of a real expression into terms, factors or polynomial coefficients."""

import math
from collections.abc import Iterable

from .expressions import Expr, LoadExpr, as_expr, sum_exprs
from .opcodes import Opcode
from .rewriting import make_rewriter

_MAX_FACTORS = 32
_MAX_SPLIT_MAGNITUDE = 1e6
"""A larger data term of a log density must cancel against another, as in `timestamp[n] - mu`."""


def split_terms(value: Expr) -> list[Expr]:
    """Flatten the real sum `value` into its terms, distributing negations and constant factors over them.

    Passes sum each term over a loop separately, so terms that may cancel catastrophically stay together.
    """
    terms: list[Expr] = []
    expanded: set[Expr] = set()
    stack = [(value, 1.0)]
    while stack:
        term, scale = stack.pop()
        # A shared sum is expanded only once; expanding each use could double the terms at every level.
        if term.opcode is Opcode.ADD and term not in expanded and not _is_difference_of_variables(term):
            expanded.add(term)
            stack += [(term.args[1], scale), (term.args[0], scale)]
        elif term.opcode is Opcode.NEG:
            stack.append((term.args[0], -scale))
        elif _has_constant_factor(term) and 0 < abs(term.args[0].constant_value) < math.inf:
            stack.append((term.args[1], scale * term.args[0].constant_value))
        else:
            terms.append(scale * term)
    return [value] if any(_estimate_data_magnitude(term) > _MAX_SPLIT_MAGNITUDE for term in terms) else terms


def _is_difference_of_variables(addition: Expr) -> bool:
    """Return whether `addition` is like `x[n] - mu`, where no operand is data and so has a known range."""
    left, right = addition.args
    return (
        right.opcode is Opcode.NEG
        and isinstance(left, LoadExpr)
        and isinstance(subtrahend := right.args[0], LoadExpr)
        and not (left.is_data_only or subtrahend.is_data_only)
        and not (left.buffer.is_scalar and subtrahend.buffer.is_scalar)
    )


def _estimate_data_magnitude(term: Expr) -> float:
    """Bound the magnitude of a datum or finite constant, scaled by constants. Any other `term` has 0."""
    if term.is_constant:
        return abs(term.constant_value) if math.isfinite(term.constant_value) else 0
    if term.opcode is Opcode.NEG or (term.opcode is Opcode.TO_REAL and term.is_data_only):
        return _estimate_data_magnitude(term.args[0])
    if _has_constant_factor(term):
        return math.prod(map(_estimate_data_magnitude, term.args))
    if term.opcode is Opcode.DIV and term.args[1].is_constant:
        return _estimate_data_magnitude(term.args[0]) * _estimate_data_magnitude(1 / term.args[1])
    if isinstance(term, LoadExpr) and term.buffer.is_constant:
        return math.inf if math.isnan(term.low) else max(-term.low, term.high)
    return 0


def split_coefficient(term: Expr) -> tuple[float, Expr]:
    """Split `term` into its signed constant coefficient and the remaining factor."""
    if term.opcode is Opcode.NEG:
        coefficient, factor = split_coefficient(term.args[0])
        return -coefficient, factor
    return (term.args[0].constant_value, term.args[1]) if _has_constant_factor(term) else (1.0, term)


def _has_constant_factor(term: Expr) -> bool:
    return term.opcode is Opcode.MUL and term.args[0].is_constant


def split_factors(value: Expr) -> list[Expr]:
    """Flatten the real product `value` into its factors. A divisor becomes its reciprocal."""
    factors: list[Expr] = []
    stack = [value]
    while stack:
        factor = stack.pop()
        if len(factors) + len(stack) >= _MAX_FACTORS:
            factors.append(factor)
        elif factor.opcode is Opcode.MUL:
            stack += factor.args[::-1]
        elif factor.opcode is Opcode.NEG:
            stack += [factor.args[0], as_expr(-1.0)]
        elif factor.opcode is Opcode.DIV and factor.args[0] is not as_expr(1.0):
            stack += [1 / factor.args[1], factor.args[0]]
        else:
            factors.append(factor)
    return factors


def multiply_exprs(factors: Iterable[Expr]) -> Expr:
    """Build the real product of `factors`, multiplied from left to right."""
    return math.prod(factors, start=as_expr(1.0))


def add_low_order_part(value: Expr, unknown: Expr, low_order_part: Expr) -> Expr:
    """Build `value` at `unknown + low_order_part`, where that sum needs more precision than a double has.

    The small part is added to each maximal sum that is linear in `unknown`, after its terms have cancelled.
    """

    def correct_sum(node: Expr) -> Expr | None:
        if not unknown.reads <= node.reads:
            return node
        coefficients = get_quadratic_coefficients(node, unknown) if node.opcode is Opcode.ADD else None
        return node + low_order_part * coefficients[1] if coefficients and len(coefficients) == 2 else None

    return make_rewriter(correct_sum)(value)


def get_quadratic_coefficients(value: Expr, unknown: Expr) -> list[Expr] | None:
    """Return the coefficients of `value` as a polynomial in `unknown`, constant term first.

    Return None unless `value` is a polynomial of degree at most 2.
    """
    memo: dict[Expr, list[Expr] | None] = {unknown: [as_expr(0.0), as_expr(1.0)]}

    def expand_node(node: Expr) -> list[Expr] | None:
        if node not in memo:
            memo[node] = combine_arguments(node) if unknown.reads <= node.reads else [node]
        return memo[node]

    def combine_arguments(node: Expr) -> list[Expr] | None:
        operands = [polynomial for argument in node.args if (polynomial := expand_node(argument))]
        if len(operands) < len(node.args):
            return None
        degrees = [len(polynomial) - 1 for polynomial in operands]
        if not any(degrees):
            return [node]
        match node.opcode:
            case Opcode.TO_REAL:
                return operands[0]
            case Opcode.NEG:
                return [-coefficient for coefficient in operands[0]]
            case Opcode.ADD:
                return [
                    sum_exprs(polynomial[k] for polynomial in operands if k < len(polynomial))
                    for k in range(max(degrees) + 1)
                ]
            case Opcode.DIV if not degrees[1]:
                return [coefficient / node.args[1] for coefficient in operands[0]]
            case Opcode.MUL if sum(degrees) <= 2:
                terms = [(i + j, a * b) for i, a in enumerate(operands[0]) for j, b in enumerate(operands[1])]
                return [
                    sum_exprs(term for power, term in terms if power == k) for k in range(sum(degrees) + 1)
                ]
        return None

    return expand_node(value)
