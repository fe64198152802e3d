"""Elementary scalar functions and constants. Stan also applies the functions to containers elementwise."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sledge.frontend.stan.types import MAX_INT, MIN_INT, REAL, Domain, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Operand, as_expr, maximum, minimum, select, to_int, to_real
from ...ir.values import Value, broadcast_formula
from .. import formulas as f
from ..domains import check_domain
from ..probabilities import compute_log, compute_log_complement, compute_log_probabilities
from ..rare_branches import emit_branch_value
from ..registry import builtin, to_real_type

_BinaryEmitter = Callable[[IrBuilder, Expr, Expr], Expr]
_MAX_EXPONENT_RANGE = 2100
"""The ratio of any two nonzero doubles is below 2 to this power."""


def infer_broadcast_type(argument_types: Sequence[Type]) -> Type | None:
    """Return the container type in `argument_types`: real if there is none, and None if they differ."""
    container_types = {to_real_type(argument_type) for argument_type in argument_types if argument_type.rank}
    return None if len(container_types) > 1 else next(iter(container_types), REAL)


def check_arguments(builder: IrBuilder, name: str, **arguments: tuple[Expr, Domain]) -> None:
    """Check each `(value, domain)` pair. Its keyword is the argument's name in the error message."""
    for argument, (x, domain) in arguments.items():
        check_domain(builder, f"{name}: {argument}", domain, x)


def register_elementwise(names: str, formula: Callable[..., Operand], arity: int = 1) -> None:
    """Register `formula` of `arity` reals as a broadcasting built-in under the space-separated `names`."""

    @builtin(names, ", ".join(["any"] * arity), result_rule=infer_broadcast_type)
    def emit_call(builder: IrBuilder, *arguments: Value) -> Value:
        return broadcast_formula(
            builder, names.split()[0], lambda *elements: formula(*map(to_real, elements)), *arguments
        )


def binary_elementwise_builtin(name: str, signature: str) -> Callable[[_BinaryEmitter], _BinaryEmitter]:
    """Register the decorated function of a builder and two scalars as a broadcasting built-in.

    For functions that emit statements or take an int. `signature` has scalar types, as in "int, real ->
    real".
    """
    parameters, _, result_base_type = signature.partition(" -> ")
    base_types = parameters.split(", ")
    patterns = ", ".join(
        "ints|int[][]|int[][][]" if base_type == "int" else "any" for base_type in base_types
    )

    def infer_result_type(arguments: Sequence[Type]) -> Type | None:
        pairs = zip(base_types, arguments, strict=True)
        # An int array is compatible with any container of the same rank, because Stan has no int vectors.
        real_containers = [argument for base_type, argument in pairs if base_type == "real" and argument.rank]
        container_type = infer_broadcast_type(real_containers or arguments)
        if container_type is None or any(
            argument.rank not in (0, container_type.rank) for argument in arguments
        ):
            return None
        return replace(container_type, base="int") if result_base_type == "int" else container_type

    def register(emit_scalar: _BinaryEmitter) -> _BinaryEmitter:
        def emit_element(builder: IrBuilder, *elements: Expr) -> Expr:
            return emit_scalar(
                builder,
                *(
                    x if base_type == "int" else to_real(x)
                    for base_type, x in zip(base_types, elements, strict=True)
                ),
            )

        @builtin(name, patterns, result_rule=infer_result_type)
        def emit_call(builder: IrBuilder, *arguments: Value) -> Value:
            return broadcast_formula(builder, name, partial(emit_element, builder), *arguments)

        return emit_scalar

    return register


def _register_constant(name: str, value: float) -> None:
    builtin(name, "-> real")(lambda _: as_expr(value))


_register_constant("pi", math.pi)
_register_constant("e", math.e)
_register_constant("sqrt2", math.sqrt(2))
_register_constant("log2", f.LOG_TWO)
_register_constant("log10", math.log(10))
_register_constant("not_a_number", math.nan)
_register_constant("positive_infinity", math.inf)
_register_constant("negative_infinity", -math.inf)
_register_constant("machine_precision", sys.float_info.epsilon)


@builtin("abs", "any", result_rule=lambda arguments: arguments[0] if arguments[0].base == "int" else None)
def _integer_abs(builder: IrBuilder, x: Value) -> Value:
    def get_element(*index: Expr) -> Expr:
        element = x.at(*index)
        return maximum(element, -element)

    return replace(x, at=get_element, is_view=False)


@builtin(
    "to_int",
    "any",
    result_rule=lambda types: replace(types[0], base="int") if types[0].rank == types[0].array_rank else None,
)
def _to_int(builder: IrBuilder, x: Value) -> Value:
    def truncate_element(element: Expr) -> Expr:
        builder.require(
            (element > MIN_INT - 1) & (element < MAX_INT + 1),
            "to_int: {} is outside the range of an int",
            element,
        )
        return to_int(element)

    return broadcast_formula(builder, "to_int", truncate_element, x)


@builtin("log_mix", "real, real, real -> real")
def _log_mix(builder: IrBuilder, weight: Expr, first: Expr, second: Expr) -> Expr:
    builder.reject_unless(
        (weight >= 0) & (weight <= 1), "log_mix: the weight is {}, but must be in [0, 1]", weight
    )
    log_complement, log_weight = compute_log_probabilities(weight)
    is_first_only = log_complement.equals(-math.inf)
    is_boundary = log_weight.equals(-math.inf) | is_first_only

    def compute_boundary_value() -> Expr:
        """Return the one component that remains at a weight of 0 or 1, with the derivative by `weight`."""
        remaining, other = select(is_first_only, first, second), select(is_first_only, second, first)
        ratio = select(f.is_nan(other), 0.0, f.exp(other - remaining))
        return remaining + f.attach_partials(as_expr(0.0), (weight * (1 - weight), ratio - 1))

    interior_value = f.log_sum_exp(log_weight + first, log_complement + second)
    return select(is_boundary, 0.0, interior_value) + emit_branch_value(
        builder, is_boundary, compute_boundary_value
    )


@binary_elementwise_builtin("ldexp", "real, int -> real")
def _ldexp(_: IrBuilder, x: Expr, exponent: Expr) -> Expr:
    # Split the power into three finite factors: it can overflow or underflow where the product does not.
    exponent = minimum(maximum(exponent, -_MAX_EXPONENT_RANGE), _MAX_EXPONENT_RANGE)
    third = exponent // 3
    return x * f.power(2, third) * f.power(2, third) * f.power(2, exponent - 2 * third)


@binary_elementwise_builtin("binary_log_loss", "int, real -> real")
def _binary_log_loss(_: IrBuilder, outcome: Expr, probability: Expr) -> Expr:
    return -select(outcome.equals(0), *compute_log_probabilities(probability))


builtin("is_nan", "real -> int")(lambda _, x: f.is_nan(x))
builtin("is_inf", "real -> int")(lambda _, x: f.fabs(x).equals(math.inf))
builtin("int_step", "real -> int")(lambda _, x: x > 0)
builtin("step", "real -> real")(lambda _, x: select(x < 0, 0.0, 1.0))
builtin("min", "int, int -> int")(lambda _, a, b: minimum(a, b))
builtin("max", "int, int -> int")(lambda _, a, b: maximum(a, b))

register_elementwise("abs fabs", f.fabs)
register_elementwise("floor", f.floor)
register_elementwise("ceil", f.ceil)
register_elementwise("trunc", f.trunc)
register_elementwise("round", f.round_half_away)
register_elementwise("square", f.square)
register_elementwise("sqrt", f.sqrt)
register_elementwise("cbrt", f.cbrt)
register_elementwise("inv", lambda x: 1 / x)
register_elementwise("inv_sqrt", lambda x: 1 / f.sqrt(x))
register_elementwise("inv_square", lambda x: 1 / f.square(x))
register_elementwise("exp", f.exp)
register_elementwise("exp2", lambda x: f.power(2, x))
register_elementwise("expm1", f.expm1)
register_elementwise("log", compute_log)
register_elementwise("log2", f.log2)
register_elementwise("log10", f.log10)
register_elementwise("log1p", f.log1p)
register_elementwise("log1m", compute_log_complement)
register_elementwise("log1p_exp", f.log1p_exp)
register_elementwise("log1m_exp", f.log1m_exp)
register_elementwise("logit", f.logit)
register_elementwise("inv_logit", f.inv_logit)
register_elementwise("log_inv_logit", f.log_inv_logit)
register_elementwise("log1m_inv_logit", f.log1m_inv_logit)
# The result is 1 long before exp(x) overflows, which would make the derivative NaN.
register_elementwise("inv_cloglog", lambda x: -f.expm1(-f.exp(minimum(x, 700.0))))
register_elementwise("sin", f.sin)
register_elementwise("cos", f.cos)
register_elementwise("tan", f.tan)
register_elementwise("asin", f.asin)
register_elementwise("acos", f.acos)
register_elementwise("atan", f.atan)
register_elementwise("sinh", f.sinh)
register_elementwise("cosh", f.cosh)
register_elementwise("tanh", f.tanh)
register_elementwise("asinh", f.asinh)
register_elementwise("acosh", f.acosh)
register_elementwise("atanh", f.atanh)
register_elementwise("erf", f.erf)
register_elementwise("erfc", f.erfc)
register_elementwise("Phi", f.normal_cdf)
register_elementwise("inv_Phi std_normal_qf", f.normal_quantile)
register_elementwise("Phi_approx", lambda x: f.inv_logit(0.07056 * x * x * x + 1.5976 * x))
register_elementwise("lgamma", f.lgamma)
register_elementwise("tgamma", f.tgamma)
register_elementwise("digamma", f.digamma)
register_elementwise("trigamma", f.trigamma)

register_elementwise("pow elt_pow", f.power, 2)
register_elementwise("fmin", lambda a, b: select(f.is_nan(a), b, minimum(a, b)), 2)
register_elementwise("fmax", lambda a, b: select(f.is_nan(a), b, maximum(a, b)), 2)
register_elementwise("fdim", lambda a, b: select(a <= b, 0.0, a - b), 2)
register_elementwise("fmod", f.fmod, 2)
register_elementwise("hypot", f.hypot, 2)
register_elementwise("atan2", f.atan2, 2)
register_elementwise("lmultiply multiply_log", f.multiply_log, 2)
register_elementwise("log_sum_exp", f.log_sum_exp, 2)
register_elementwise("log_diff_exp", f.log_diff_exp, 2)
register_elementwise(
    "log_inv_logit_diff", lambda a, b: f.log_inv_logit(a) + f.log1m_inv_logit(b) + f.log1m_exp(b - a), 2
)
register_elementwise("fma", lambda a, b, c: a * b + c, 3)
