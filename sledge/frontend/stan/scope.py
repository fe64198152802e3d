"""The type checker's symbol table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from .ast import BlockName, Call, Expression, Function, Indexed, Location, Name, Node, get_children
from .builtin_names import RESERVED_WORDS
from .errors import CompileError, format_name_suggestion
from .types import Type

DATA_BLOCKS = ("data", "transformed data")


@dataclass(frozen=True)
class VariableSymbol:
    """The symbol table entry of a declared variable."""

    location: Location
    type: Type
    block: BlockName
    role: Literal["variable", "loop variable", "function argument"] = "variable"
    is_data: bool = False
    """Whether the variable is independent of the parameters although `block` is not a data block."""


class SymbolTable:
    """The variables in scope, and the program block and function that are being checked."""

    def __init__(self) -> None:
        self.block: BlockName = "functions"
        self.function: Function | None = None
        self._symbols: dict[str, VariableSymbol] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._symbols

    def declare_variable(self, name: str, symbol: VariableSymbol) -> None:
        """Add `name` to the current scope. Raise CompileError if it is reserved or already visible."""
        require_unreserved_name(symbol.location, name)
        if previous := self._symbols.get(name):
            raise CompileError(
                symbol.location, f"'{name}' is already declared, on line {previous.location.line}"
            )
        self._symbols[name] = symbol

    def resolve_name(self, name: Name) -> VariableSymbol:
        """Return the symbol for `name`. Raise CompileError, with a suggestion, if it is not declared."""
        if name.name not in self._symbols:
            hint = format_name_suggestion(name.display_name, self._symbols)
            raise CompileError(name.location, f"'{name.display_name}' is not declared{hint}")
        return self._symbols[name.name]

    @contextmanager
    def enter_scope(self) -> Iterator[None]:
        """Open a nested scope, whose variables are removed on exit."""
        # Stan has no shadowing, so leaving a scope only removes the newest names.
        outer_count = len(self._symbols)
        yield
        while len(self._symbols) > outer_count:
            self._symbols.popitem()

    def is_in_function(self, *suffixes: str) -> bool:
        """Return whether the name of the function that is being checked ends in one of `suffixes`."""
        return self.function is not None and self.function.name.endswith(suffixes)

    def is_data(self, expression: Expression) -> bool:
        """Return whether the typed `expression` needs no gradient, and so may be passed for a `data`
        parameter.
        """
        if self.block in (*DATA_BLOCKS, "generated quantities"):
            return True
        pending: list[Node] = [expression]
        while pending:
            match pending.pop():
                case Expression(type=Type(base="int")):
                    pass
                case Name() as name:
                    symbol = self.resolve_name(name)
                    if not (symbol.is_data or symbol.block in DATA_BLOCKS):
                        return False
                case Call(name="target"):
                    return False
                case Indexed(container=container):
                    pending.append(container)
                case node:
                    pending += get_children(node)
        return True


def require_unreserved_name(location: Location, name: str) -> None:
    """Raise CompileError at `location` if `name` is a reserved word or ends in `__`."""
    if name in RESERVED_WORDS:
        raise CompileError(location, f"'{name}' is a reserved word and cannot be a name")
    if name.endswith("__"):
        raise CompileError(location, f"names that end in '__' are reserved, so '{name}' cannot be one")
