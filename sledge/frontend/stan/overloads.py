"""Overload resolution, among user-defined functions and the library's."""

from collections.abc import Sequence

from .ast import OPERATORS, Call, Function, Location, Name
from .builtin_names import REMOVED_FUNCTIONS, UNSUPPORTED_FUNCTIONS, is_stan_distribution, is_stan_function
from .errors import CompileError, format_name_suggestion
from .scope import require_unreserved_name
from .types import REAL, HigherOrderSignature, Library, Type

DENSITY_SUFFIXES = ("_lpdf", "_lpmf")
UNNORMALIZED_SUFFIXES = ("_lupdf", "_lupmf")


class OverloadResolver:
    """Resolves calls to the user-defined functions in `definitions`, or else to `library`."""

    def __init__(self, definitions: Sequence[Function], library: Library) -> None:
        self._library = library
        self._overloads: dict[str, dict[tuple[Type, ...], Function]] = {}
        for function in definitions:
            self._add_overload(function)

    def __contains__(self, name: str) -> bool:
        return name in self._overloads or name in self._library

    def is_user_defined(self, name: str) -> bool:
        return name in self._overloads

    def require_defined(self, call: Call) -> None:
        """Raise CompileError unless the function or operator of `call` exists."""
        name = call.name
        if call.symbol:
            if name not in self._library:
                raise CompileError(call.location, f"the operator '{call.symbol}' is not supported yet")
        elif name not in self:
            raise CompileError(call.location, self._format_undefined_error(name))

    def extract_function_argument(self, call: Call) -> None:
        """If `call` is of a higher-order function, move its first argument to `function_argument_name`."""
        signature = self._library.get(call.name)
        if call.function_argument_name or self.is_user_defined(call.name) or signature is None:
            return
        if not isinstance(signature, HigherOrderSignature):
            return
        first = call.arguments[0] if call.arguments else call
        if not isinstance(first, Name) or not self.is_user_defined(normalize_density_name(first.name)):
            hint = format_name_suggestion(first.name, self._overloads) if isinstance(first, Name) else ""
            detail = f"the first argument of '{call.name}' must name a function from the 'functions' block"
            raise CompileError(first.location, detail + hint)
        if first.name.endswith(("_rng", "_lp")):
            raise CompileError(
                first.location, f"'{first.name}' has side effects, so '{call.name}' cannot take it"
            )
        call.function_argument_name, call.arguments = normalize_density_name(first.name), call.arguments[1:]

    def resolve_density_name(self, call: Call) -> str:
        """Return the `_lpdf` or `_lpmf` function for the distribution that `call` names after a `~`."""
        name = call.name
        for suffix in DENSITY_SUFFIXES:
            if self.is_user_defined(name + suffix):
                return name + suffix
        for suffix in DENSITY_SUFFIXES:
            if name + suffix in self:
                return name + suffix
        if is_stan_distribution(name):
            raise CompileError(call.location, f"the distribution '{name}' is not supported yet")
        if name.endswith(DENSITY_SUFFIXES + UNNORMALIZED_SUFFIXES):
            raise CompileError(
                call.location, f"after '~', write '{name.rpartition('_')[0]}' without its suffix"
            )
        densities = (
            function for function in self._list_function_names() if function.endswith(DENSITY_SUFFIXES)
        )
        hint = format_name_suggestion(name, (density.rpartition("_")[0] for density in densities))
        raise CompileError(call.location, f"unknown distribution '{name}'{hint}")

    def resolve_call(self, call: Call) -> Type:
        """Return the result type of `call`, whose arguments are typed, and record its resolved overloads."""
        arguments = [argument.type for argument in call.arguments]
        call.definition = (
            None if call.symbol else self._find_best_overload(call.location, call.name, arguments)
        )
        result = (
            call.definition.return_type
            if call.definition
            else self._infer_library_result_type(call.name, arguments)
        )
        if result is None:
            raise CompileError(call.location, self._format_mismatch_error(call, arguments))
        if call.function_argument_name:
            call.function_argument = self._resolve_function_argument(
                call, call.function_argument_name, arguments
            )
        return result

    def _resolve_function_argument(self, call: Call, name: str, arguments: Sequence[Type]) -> Function:
        """Return the overload of `name` that the higher-order `call` invokes, given its other `arguments`."""
        signature = self._library[call.name]
        assert isinstance(signature, HigherOrderSignature)
        argument_types, expected_type = signature.get_function_argument_types(arguments)
        function = self._find_best_overload(call.location, name, argument_types)
        if function is None or function.return_type != expected_type:
            signatures = " or ".join(
                f"{overload.return_type} {_format_signature(overload)}"
                for overload in self._overloads[name].values()
            )
            expected_signature = f"{expected_type} {name}({_format_types(argument_types)})"
            raise CompileError(call.location, f"'{call.name}' needs {expected_signature}, not {signatures}")
        return function

    def _add_overload(self, function: Function) -> None:
        """Register `function`. Raise CompileError if its signature is invalid or a duplicate."""
        _check_signature(function)
        overloads = self._overloads.setdefault(function.name, {})
        types = tuple(type for _, type in function.parameters)
        if previous := overloads.get(types):
            detail = (
                f"'{function.name}' is already defined for these arguments, on line {previous.location.line}"
            )
            raise CompileError(function.location, detail)
        overloads[types] = function

    def _list_function_names(self) -> list[str]:
        return [*self._overloads, *self._library]

    def _infer_library_result_type(self, name: str, arguments: Sequence[Type]) -> Type | None:
        return self._library[name].infer_result_type(arguments) if name in self._library else None

    def _find_best_overload(
        self, location: Location, name: str, arguments: Sequence[Type]
    ) -> Function | None:
        """Return the user-defined overload of `name` that needs the fewest promotions, or None if none
        matches.
        """
        by_promotions: dict[int, list[Function]] = {}
        for types, function in self._overloads.get(name, {}).items():
            if len(types) == len(arguments) and all(map(Type.accepts, types, arguments, strict=True)):
                promotions = sum(
                    expected != actual for expected, actual in zip(types, arguments, strict=True)
                )
                by_promotions.setdefault(promotions, []).append(function)
        if not by_promotions:
            return None
        best, *ties = by_promotions[min(by_promotions)]
        if ties:
            signatures = f"{_format_signature(best)} and {_format_signature(ties[0])}"
            raise CompileError(location, f"this call is ambiguous: it matches {signatures} equally well")
        return best

    def _format_undefined_error(self, name: str) -> str:
        """Return the message for an undefined function: unsupported, removed from Stan, or misspelled."""
        if name in UNSUPPORTED_FUNCTIONS:
            return f"{UNSUPPORTED_FUNCTIONS[name]} are not supported, so neither is '{name}'"
        if name in REMOVED_FUNCTIONS:
            return f"'{name}' was removed from Stan; write '{REMOVED_FUNCTIONS[name]}'"
        for wrong_suffix, correct_suffix in (
            ("_lpdf", "_lpmf"),
            ("_lpmf", "_lpdf"),
            ("_log", "_lpdf"),
            ("_log", "_lpmf"),
        ):
            if (
                name.endswith(wrong_suffix)
                and (suggestion := name.removesuffix(wrong_suffix) + correct_suffix) in self
            ):
                return f"unknown function '{name}'; did you mean '{suggestion}'?"
        if is_stan_function(name):
            return f"the function '{name}' is not supported yet"
        return f"unknown function '{name}'{format_name_suggestion(name, self._list_function_names())}"

    def _format_mismatch_error(self, call: Call, arguments: Sequence[Type]) -> str:
        """Return the message for a `call` whose argument types match no overload."""
        if call.symbol:
            detail = f"'{call.symbol}' does not apply to {' and '.join(map(str, arguments))}"
            element_wise = OPERATORS.get(f".{call.symbol}")
            if element_wise and self._infer_library_result_type(element_wise, arguments):
                return f"{detail}; to work element by element, write '.{call.symbol}'"
            return detail
        signatures = [_format_signature(function) for function in self._overloads.get(call.name, {}).values()]
        if call.name in self._library:
            signatures.append(self._library[call.name].usage)
        actual_types = _format_types(["function", *arguments] if call.function_argument_name else arguments)
        return f"'{call.name}' cannot take ({actual_types}); it takes {' or '.join(signatures)}"


def _format_types(types: Sequence[Type | str]) -> str:
    return ", ".join(map(str, types))


def _format_signature(function: Function) -> str:
    return f"{function.name}({_format_types([type for _, type in function.parameters])})"


def _check_signature(function: Function) -> None:
    """Check the name of `function`, and the signature that a suffix such as `_lpdf` requires."""
    location, name = function.location, function.name
    require_unreserved_name(location, name)
    if name.endswith(UNNORMALIZED_SUFFIXES):
        raise CompileError(
            location, f"define '{normalize_density_name(name)}' instead; that also defines '{name}'"
        )
    if not name.endswith((*DENSITY_SUFFIXES, "_lcdf", "_lccdf")):
        return
    if function.return_type != REAL or not function.parameters:
        raise CompileError(
            location, f"'{name}' must take the variate as its first argument, and return a real"
        )
    is_discrete = function.parameters[0][1].base == "int"
    if name.endswith("_lpdf") and is_discrete:
        raise CompileError(
            location, "the first argument of an '_lpdf' function must be real; for ints, name it '_lpmf'"
        )
    if name.endswith("_lpmf") and not is_discrete:
        raise CompileError(
            location, "the first argument of an '_lpmf' function must be int; for reals, name it '_lpdf'"
        )


def normalize_density_name(name: str) -> str:
    """Replace the suffix `_lupdf` or `_lupmf` with `_lpdf` or `_lpmf`.

    Sledge never drops a density's constants.
    """
    if name.endswith(UNNORMALIZED_SUFFIXES):
        return f"{name[: -len('lupdf')]}lp{name[-2:]}"
    return name
