"""Arithmetic, comparison and logical operators. Vector and matrix products are in `linalg.products`."""

import operator
from collections.abc import Callable
from dataclasses import replace

from sledge.frontend.stan.types import MAX_INT, MIN_INT

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, to_bool
from ...ir.values import Value, broadcast_formula
from ..formulas import power
from ..registry import builtin
from .scalars import infer_broadcast_type

_BinaryFormula = Callable[[Expr, Expr], Expr]


def check_int_overflow(builder: IrBuilder, result: Expr) -> Expr:
    """Require that `result` fits Stan's 32-bit int, and return it.

    Ints are computed in 64 bits, so an overflow is detected instead of wrapping around.
    """
    message = f"integer overflow: the result {{}} exceeds the limit of {MAX_INT} in magnitude; use reals"
    builder.require((result >= MIN_INT) & (result <= MAX_INT), message, result)
    return result


def _register_int_operator(names: str, formula: _BinaryFormula, *, is_division: bool = False) -> None:
    """Register a binary int operator with an overflow check, and a zero-divisor check if `is_division`."""

    @builtin(names, "int, int -> int")
    def emit_call(builder: IrBuilder, left: Expr, right: Expr) -> Expr:
        if is_division:
            builder.require(~right.equals(0), "integer division of {} by zero", left)
        return check_int_overflow(builder, formula(left, right))


def _register_real_operator(name: str, description: str, formula: _BinaryFormula, *signatures: str) -> None:
    """Register a broadcasting binary operator. `description` names it in size mismatch errors."""

    @builtin(name, *signatures, result_rule=infer_broadcast_type)
    def emit_call(builder: IrBuilder, left: Value, right: Value) -> Value:
        return broadcast_formula(builder, description, formula, left, right)


def _register_logical_operator(name: str, formula: _BinaryFormula) -> None:
    """Register a comparison or logical operator on two scalars, which returns 0 or 1."""
    builtin(name, "scalar, scalar -> int")(lambda _, left, right: formula(left.at(), right.at()))


_register_int_operator("add", operator.add)
_register_int_operator("subtract", operator.sub)
_register_int_operator("multiply elt_multiply", operator.mul)
_register_int_operator("divide elt_divide int_divide", operator.floordiv, is_division=True)
_register_int_operator("modulus", operator.mod, is_division=True)

_ELEMENTWISE_OPERANDS = "scalar|algebraic, scalar|algebraic"
_register_real_operator("add", "'+'", operator.add, _ELEMENTWISE_OPERANDS)
_register_real_operator("subtract", "'-'", operator.sub, _ELEMENTWISE_OPERANDS)
_register_real_operator("multiply", "'*'", operator.mul, "scalar, scalar|algebraic", "algebraic, scalar")
_register_real_operator("divide", "'/'", operator.truediv, "scalar|algebraic, scalar")
# These descriptions also suit compact models, whose `*` and `/` expand to `.*` and `./`.
_register_real_operator("elt_multiply", "element-wise '*'", operator.mul, _ELEMENTWISE_OPERANDS)
_register_real_operator("elt_divide", "element-wise '/'", operator.truediv, _ELEMENTWISE_OPERANDS)
_register_real_operator("scalar_pow", "'^'", power, "scalar, scalar")

_register_logical_operator("logical_lt", Expr.__lt__)
_register_logical_operator("logical_lte", Expr.__le__)
_register_logical_operator("logical_gt", Expr.__gt__)
_register_logical_operator("logical_gte", Expr.__ge__)
_register_logical_operator("logical_eq", Expr.equals)
_register_logical_operator("logical_neq", lambda left, right: ~left.equals(right))
_register_logical_operator("logical_and", lambda left, right: to_bool(left) & to_bool(right))
_register_logical_operator("logical_or", lambda left, right: to_bool(left) | to_bool(right))

builtin("logical_negation", "scalar -> int")(lambda _, x: ~to_bool(x.at()))
builtin("plus", "any -> $1")(lambda _, x: x)


@builtin("minus", "any -> $1")
def _minus(builder: IrBuilder, x: Value) -> Value:
    if x.dtype == "real":
        return replace(x, at=lambda *index: -x.at(*index))
    return replace(x, at=lambda *index: check_int_overflow(builder, -x.at(*index)), is_view=False)
