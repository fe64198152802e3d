"""The registry of built-in functions (`LIBRARY`), their signature notation and overload resolution.

A signature has the form `"vector|row_vector, int -> $1"`. A parameter declared exactly as `int` or `real` is
passed to the implementation as an `Expr`, and any other as a `Value`. In a parameter or the result, `$1` is
the type of the first argument; as a result, `real$1` is that type with base type `int` promoted to `real`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from sledge.frontend.stan.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, BaseType, Domain, Type

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, convert_dtype
from ..ir.values import Value, make_scalar, promote_value

Implementation = Callable[..., Value | Expr]
ResultTypeRule = Callable[[Sequence[Type]], Type | None]
FunctionInliner = Callable[..., Value]
"""Inlines one call of a user-defined function on the argument values, and returns its result."""
CallbackTypeRule = Callable[..., tuple[Sequence[Type], Type]]
"""Maps a higher-order built-in's other argument types to its callback's parameter and return types."""

_TYPE_FAMILIES: dict[str, Callable[[Type], bool]] = {
    "any": lambda stan_type: stan_type.base != "void",
    "array": lambda stan_type: stan_type.array_rank > 0,
    "scalar": REAL.accepts,
    "ints": lambda stan_type: stan_type in (INT, Type("int", 1)),
    "reals": lambda stan_type: stan_type.rank <= 1 and stan_type.base != "void",
    "vectors": lambda stan_type: stan_type.base in ("vector", "row_vector") and stan_type.array_rank <= 1,
    "algebraic": lambda stan_type: stan_type in (VECTOR, ROW_VECTOR, MATRIX),
}
"""Signature patterns that match more than one type."""

_FAMILY_DISPLAY_NAMES = {"any": "any type", "scalar": "real", "algebraic": "vector | row_vector | matrix"}
"""How messages and the catalog spell the type families whose names Stan's manual does not use."""


def to_real_type(stan_type: Type) -> Type:
    """Return `stan_type` with base type `int` promoted to `real`."""
    return replace(stan_type, base="real") if stan_type.base == "int" else stan_type


def _parse_type(text: str) -> Type:
    """Parse a type in signature notation, where each `[]` adds an array dimension."""
    return Type(cast(BaseType, text.partition("[")[0]), text.count("["))


def _format_parameter(parameter: str) -> str:
    """Format a parameter's `|`-separated patterns in Stan's type syntax, for messages and the catalog."""

    def format_pattern(pattern: str) -> str:
        if pattern.startswith("$"):
            return "the same type"
        return (
            _FAMILY_DISPLAY_NAMES.get(pattern, pattern)
            if pattern in _TYPE_FAMILIES
            else str(_parse_type(pattern))
        )

    return " | ".join(dict.fromkeys(map(format_pattern, parameter.split("|"))))


def _matches_pattern(pattern: str, argument_type: Type, argument_types: Sequence[Type]) -> bool:
    """Return whether `argument_type` matches `pattern`. A pattern `$n` refers to `argument_types`."""
    if pattern.startswith("$"):
        return to_real_type(argument_types[int(pattern[1:]) - 1]) == to_real_type(argument_type)
    return (
        _TYPE_FAMILIES[pattern](argument_type)
        if pattern in _TYPE_FAMILIES
        else _parse_type(pattern).accepts(argument_type)
    )


def _parse_result_rule(text: str) -> ResultTypeRule:
    """Parse the result pattern of a signature into a function from argument types to the result type."""
    if match := re.fullmatch(r"(real)?\$(\d)", text):
        argument_index = int(match[2]) - 1
        return lambda argument_types: (
            to_real_type(argument_types[argument_index]) if match[1] else argument_types[argument_index]
        )
    return lambda _: _parse_type(text)


@dataclass(frozen=True)
class Overload:
    """One signature of a built-in, with its implementation."""

    parameters: tuple[str, ...]
    result_rule: ResultTypeRule
    implementation: Implementation

    def infer_result_type(self, argument_types: Sequence[Type]) -> Type | None:
        """Return the result type for `argument_types`, or None if this overload does not accept them."""
        if len(argument_types) != len(self.parameters):
            return None
        for parameter, argument_type in zip(self.parameters, argument_types, strict=True):
            if not any(
                _matches_pattern(pattern, argument_type, argument_types) for pattern in parameter.split("|")
            ):
                return None
        return self.result_rule(argument_types)


@dataclass
class Builtin:
    """A Stan function and its overloads, in resolution order."""

    name: str
    overloads: list[Overload] = field(default_factory=list)
    domains: Sequence[Domain] = ()

    @property
    def usage(self) -> str:
        parameter_lists = (
            ", ".join(map(_format_parameter, overload.parameters)) for overload in self.overloads
        )
        return " or ".join(
            f"{self.name}({parameter_list})" for parameter_list in dict.fromkeys(parameter_lists)
        )

    def infer_result_type(self, argument_types: Sequence[Type]) -> Type | None:
        """Return the result type of the first overload that accepts `argument_types`, or None."""
        return next(
            filter(None, (overload.infer_result_type(argument_types) for overload in self.overloads)), None
        )

    def emit_call(self, builder: IrBuilder, *arguments: Value) -> Value:
        """Emit a call of the first overload that accepts the types of `arguments`."""
        argument_types = [argument.type for argument in arguments]
        overload = next(overload for overload in self.overloads if overload.infer_result_type(argument_types))
        converted_arguments = [
            convert_dtype(argument.at(), "real" if parameter == "real" else "int")
            if parameter in ("int", "real")
            else argument
            for parameter, argument in zip(overload.parameters, arguments, strict=True)
        ]
        return _promote_result(
            overload.implementation(builder, *converted_arguments), overload.infer_result_type(argument_types)
        )


@dataclass(kw_only=True)
class HigherOrderBuiltin(Builtin):
    """A built-in whose first argument is a user-defined function (the callback).

    Its overloads describe the arguments after the callback. If `is_variadic`, any number of others may
    follow.
    """

    callback_type_rule: CallbackTypeRule
    is_variadic: bool

    @property
    def usage(self) -> str:
        return super().usage.replace("(", "(function, ").replace(")", ", ...)" if self.is_variadic else ")")

    def infer_result_type(self, argument_types: Sequence[Type]) -> Type | None:
        return super().infer_result_type(
            argument_types[: len(self.overloads[0].parameters) if self.is_variadic else None]
        )

    def get_function_argument_types(self, argument_types: Sequence[Type]) -> tuple[Sequence[Type], Type]:
        """Return the callback's parameter types and return type, given the other `argument_types`."""
        return self.callback_type_rule(*argument_types)

    def emit_call_with_callback(
        self, builder: IrBuilder, callback: FunctionInliner, *arguments: Value
    ) -> Value:
        """Emit a call that inlines `callback`.

        All overloads share one implementation, which receives every argument as a `Value`.
        """
        result = self.overloads[0].implementation(builder, callback, *arguments)
        return _promote_result(result, self.infer_result_type([argument.type for argument in arguments]))


def _promote_result(result: Value | Expr, result_type: Type | None) -> Value:
    """Convert an implementation's `result` to a `Value` of `result_type`."""
    assert result_type is not None
    return promote_value(make_scalar(result) if isinstance(result, Expr) else result, result_type)


LIBRARY: dict[str, Builtin] = {}


def _parse_overload(
    signature: str, implementation: Implementation, result_rule: ResultTypeRule | None = None
) -> Overload:
    """Build an `Overload` from `signature`. A `result_rule` overrides the part after the arrow."""
    parameters, _, result_pattern = (part.strip() for part in signature.partition("->"))
    patterns = tuple(parameters.split(", ")) if parameters else ()
    return Overload(patterns, result_rule or _parse_result_rule(result_pattern), implementation)


def builtin[Decorated: Implementation](
    names: str, *signatures: str, result_rule: ResultTypeRule | None = None
) -> Callable[[Decorated], Decorated]:
    """Register the decorated implementation of `signatures` under each of the space-separated `names`.

    `result_rule` replaces the part after the arrow where the notation cannot express the result type. It
    returns None to reject the argument types.
    """

    def register(implementation: Decorated) -> Decorated:
        for signature in signatures:
            overload = _parse_overload(signature, implementation, result_rule)
            for name in names.split():
                LIBRARY.setdefault(name, Builtin(name)).overloads.append(overload)
        return implementation

    return register


def higher_order_builtin[Decorated: Implementation](
    name: str, signature: str, callback_type_rule: CallbackTypeRule
) -> Callable[[Decorated], Decorated]:
    """Register the decorated implementation as a built-in whose first argument is a user-defined function.

    `signature` omits that argument. Its parameters may end in `, ...` to accept any number of further
    arguments.
    """

    def register(implementation: Decorated) -> Decorated:
        entry = LIBRARY.setdefault(
            name,
            HigherOrderBuiltin(name, callback_type_rule=callback_type_rule, is_variadic="..." in signature),
        )
        entry.overloads.insert(0, _parse_overload(signature.replace(", ...", ""), implementation))
        return implementation

    return register


def call_builtin(builder: IrBuilder, name: str, *arguments: Value) -> Value:
    """Emit a call of the built-in `name`, for a built-in that is defined in terms of others."""
    return LIBRARY[name].emit_call(builder, *arguments)
