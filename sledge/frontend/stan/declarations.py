"""Builds declarations from the current and the removed array syntax, and validates their constraints."""

from dataclasses import dataclass

from lark import Token

from sledge.spec.language_limits import MAX_DIMENSIONS

from .ast import Declaration, Expression, Location
from .errors import CompileError, format_name_suggestion
from .tokens import get_token_location
from .types import BaseType, Type

_UNCONSTRAINED_TYPES: dict[str, tuple[BaseType, tuple[int, ...]]] = {
    "int": ("int", (0,)),
    "real": ("real", (0,)),
    "vector": ("vector", (1,)),
    "row_vector": ("row_vector", (1,)),
    "matrix": ("matrix", (2,)),
}
_STRUCTURED_TYPES: dict[str, tuple[BaseType, tuple[int, ...]]] = {
    "simplex": ("vector", (1,)),
    "unit_vector": ("vector", (1,)),
    "sum_to_zero_vector": ("vector", (1,)),
    "ordered": ("vector", (1,)),
    "positive_ordered": ("vector", (1,)),
    "cov_matrix": ("matrix", (1,)),
    "corr_matrix": ("matrix", (1,)),
    "cholesky_factor_corr": ("matrix", (1,)),
    "cholesky_factor_cov": ("matrix", (1, 2)),
    "sum_to_zero_matrix": ("matrix", (2,)),
    "row_stochastic_matrix": ("matrix", (2,)),
    "column_stochastic_matrix": ("matrix", (2,)),
}
_TYPES = _UNCONSTRAINED_TYPES | _STRUCTURED_TYPES
"""For each type keyword, its base type and the allowed numbers of sizes."""

SQUARE_MATRIX_TYPES = frozenset(
    keyword for keyword, (base, size_counts) in _TYPES.items() if base == "matrix" and 1 in size_counts
)
"""The keywords whose one size stands for both the rows and the columns."""

_BOUNDS = {"lower", "upper"}
_SCALING = {"offset", "multiplier"}


@dataclass(frozen=True)
class Declarator:
    """One name in a declaration.

    `array_sizes` follow the name in the removed array syntax, as in `real x[N]`.
    """

    name: Token
    array_sizes: list[Expression] | None
    value: Expression | None


def make_checked_type(location: Location, base: BaseType, array_rank: int) -> Type:
    """Return the type. Raise CompileError at `location` if it has more than MAX_DIMENSIONS dimensions."""
    result = Type(base, array_rank)
    if result.rank > MAX_DIMENSIONS:
        raise CompileError(location, f"a value may have at most {MAX_DIMENSIONS} dimensions")
    return result


def make_unsized_type(type_keyword: Token, array_rank: int) -> Type:
    """Return the type of a function's parameter or result, which cannot be a constrained type."""
    if type_keyword in _STRUCTURED_TYPES:
        raise CompileError(
            get_token_location(type_keyword),
            f"a function's signature cannot have constrained types; write '{_TYPES[type_keyword][0]}'",
        )
    return make_checked_type(get_token_location(type_keyword), _TYPES[type_keyword][0], array_rank)


def make_declaration(
    array_sizes: list[Expression] | None,
    type_keyword: Token,
    constraints: list[tuple[Token, Expression]],
    sizes: list[Expression],
    declarator: Declarator,
) -> Declaration:
    """Return the declaration of `declarator`, whose type is written as `array[...] keyword<...>[...]`."""
    location = get_token_location(declarator.name)
    if array_sizes and declarator.array_sizes:
        raise CompileError(location, "array sizes go in 'array[...]' or after the name, not in both")
    array_sizes = array_sizes or declarator.array_sizes or []
    by_keyword = _collect_constraints(type_keyword, constraints)
    return Declaration(
        location,
        declarator.name.value,
        make_checked_type(location, _TYPES[type_keyword][0], len(array_sizes)),
        array_sizes + _get_element_sizes(type_keyword, sizes),
        structure=type_keyword.value if type_keyword in _STRUCTURED_TYPES else None,
        lower=by_keyword.get("lower"),
        upper=by_keyword.get("upper"),
        offset=by_keyword.get("offset"),
        multiplier=by_keyword.get("multiplier"),
        value=declarator.value,
    )


def _get_element_sizes(type_keyword: Token, sizes: list[Expression]) -> list[Expression]:
    """Check the number of `sizes` after `type_keyword`. Repeat the one size of a square matrix type."""
    base, size_counts = _TYPES[type_keyword]
    if len(sizes) in size_counts:
        return sizes * 2 if base == "matrix" and len(sizes) == 1 else sizes
    if size_counts == (0,):
        raise CompileError(
            get_token_location(type_keyword),
            f"'{type_keyword}' takes no size; an array is written 'array[N] {type_keyword}'",
        )
    example = "two sizes" if size_counts == (2,) else "one size"
    raise CompileError(
        get_token_location(type_keyword),
        f"'{type_keyword}' takes {example}, as in '{type_keyword}[{', '.join('MN'[-size_counts[0] :])}]'",
    )


def _collect_constraints(
    type_keyword: Token, constraints: list[tuple[Token, Expression]]
) -> dict[str, Expression]:
    """Return `constraints` by keyword, rejecting unknown, duplicate and incompatible ones."""
    by_keyword: dict[str, Expression] = {}
    for keyword, value in constraints:
        location = get_token_location(keyword)
        if type_keyword in _STRUCTURED_TYPES:
            raise CompileError(
                location, f"'{type_keyword}' is already a constrained type and takes no other constraint"
            )
        if keyword not in _BOUNDS | _SCALING:
            hint = format_name_suggestion(keyword, _BOUNDS | _SCALING)
            raise CompileError(location, f"expected 'lower', 'upper', 'offset' or 'multiplier'{hint}")
        if keyword in by_keyword:
            raise CompileError(location, f"'{keyword}' is specified twice")
        if type_keyword == "int" and keyword in _SCALING:
            raise CompileError(location, f"an int takes no '{keyword}'")
        by_keyword[keyword.value] = value
        if by_keyword.keys() & _BOUNDS and by_keyword.keys() & _SCALING:
            raise CompileError(location, "bounds cannot be combined with 'offset' or 'multiplier'")
    return by_keyword
