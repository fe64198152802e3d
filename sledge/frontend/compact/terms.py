"""Terms: generated Stan expressions, annotated with their type and with what each axis ranges over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sledge.frontend.data.levels import format_order_error
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.types import INT, REAL, VECTOR, Type

from .nodes import GENERATED, make_call, make_indexed, make_infix, make_number


@dataclass(frozen=True)
class Axis:
    """One dimension of a term: positions from 1, or the levels of a grouping column."""

    size: ast.Expression | None
    """The size as a Stan expression, or None if it is known only at run time."""
    length: int | None = None
    """The value of `size`, if it is known during expansion."""
    group: str | None = None
    """The column whose levels the axis ranges over."""
    labels: tuple[str, ...] | None = None
    has_order: bool = True
    """False for the levels of a text column whose order was not given."""
    is_sequence: bool = False
    """Whether the position of an element has a meaning, as in a cumulative sum or in listed data."""

    def __str__(self) -> str:
        return f"one value for each level of '{self.group}'" if self.group else f"{self.length} values"


UNKNOWN_AXIS = Axis(None)


@dataclass(frozen=True, eq=False)
class Temporary:
    """A generated variable that holds an intermediate container, with the statement that fills it."""

    declaration: ast.Declaration
    initializer: ast.Statement


@dataclass(frozen=True)
class Term:
    """The translation of a user's expression."""

    expression: ast.Expression
    type: Type
    axes: tuple[Axis, ...] = ()
    element: Term | None = None
    """The element at the loop index, if it can be computed without computing the container."""
    is_data: bool = True
    is_random: bool = False
    int_dependencies: frozenset[str] | None = None
    """The data variables that, if declared as ints, would make this an int. None if nothing would."""
    temporaries: tuple[Temporary, ...] = ()
    """The local variables that must be computed before the statement that contains `expression`."""
    total: Term | None = None
    """The sum of the elements, if one vectorized call computes it."""
    is_condition: bool = False
    """Whether the elements are truth values, such as the results of a comparison."""
    is_uniform: bool = False
    """Whether the elements are known to be equal, so that their order does not matter."""
    has_reduction: bool = False
    """Whether evaluating `expression` takes a pass over a container, even if the result is a scalar."""

    @classmethod
    def from_operands(cls, operands: Sequence[Term], expression: ast.Expression, type: Type) -> Self:
        """Return a term with unknown axes that inherits the dependencies of `operands`."""
        return cls(
            expression,
            type,
            (UNKNOWN_AXIS,) * type.rank,
            is_data=all(operand.is_data for operand in operands),
            is_random=any(operand.is_random for operand in operands),
            temporaries=collect_temporaries(operands),
            has_reduction=any(operand.has_reduction for operand in operands),
        )

    @classmethod
    def from_int(cls, value: int) -> Self:
        return cls(make_number(value), INT)

    @property
    def is_int(self) -> bool:
        return self.type.base == "int"

    @property
    def sizes(self) -> list[ast.Expression | None]:
        return [axis.size for axis in self.axes]

    def attach_element(self, index: ast.Name) -> Term:
        """Return this variable with `element` set to its element at `index`, if it is one-dimensional."""
        if self.type.rank != 1:
            return self
        expression, type = make_indexed(self.expression, index), INT if self.is_int else REAL
        element = replace(self, expression=expression, type=type, axes=(), element=None, total=None)
        return replace(self, element=element)

    def set_location(self, location: ast.Location) -> Term:
        """Return a copy whose expression, and those of its element and total, are at `location`."""
        element, total = (part and part.set_location(location) for part in (self.element, self.total))
        expression = replace(self.expression, location=location)
        return replace(self, expression=expression, element=element, total=total)

    def to_vector(self) -> Term:
        """Convert a one-dimensional array to a vector, because Stan has no arithmetic on arrays."""
        if self.type.array_rank != 1 or self.type.rank != 1:
            return self
        expression = make_call("to_vector", self.expression)
        return replace(self, expression=expression, type=VECTOR, int_dependencies=None)

    def to_array(self) -> Term:
        """Convert a vector or row vector to an array of reals."""
        expression = make_call("to_array_1d", self.expression)
        return replace(self, expression=expression, type=Type("real", 1), int_dependencies=None)

    def to_condition(self) -> ast.Expression:
        """Return this scalar as a condition. A real is compared with 0, because Stan requires an int."""
        return self.expression if self.is_int else make_infix("!=", self.expression, make_number(0))

    def to_int(self) -> Term:
        """Return the term with the type that it has once its `int_dependencies` are declared as ints."""
        element = self.element and self.element.to_int()
        return replace(self, type=Type("int", self.type.rank), element=element)

    def describe_type(self) -> str:
        """Return the type for an error message, without Stan's distinction of arrays and vectors."""
        if self.type.rank > 1:
            return "a matrix"
        names = ("an integer", "a list of integers") if self.is_int else ("a number", "a list of numbers")
        return names[self.type.rank]


def collect_temporaries(terms: Iterable[Term]) -> tuple[Temporary, ...]:
    """Return the temporaries of `terms` in evaluation order, without duplicates."""
    return tuple(dict.fromkeys(temporary for term in terms for temporary in term.temporaries))


def prepend_temporaries(temporaries: Sequence[Temporary], statement: ast.Statement) -> ast.Statement:
    """Wrap `statement` in a block that first computes `temporaries`, if there are any."""
    prelude = [node for temporary in temporaries for node in (temporary.declaration, temporary.initializer)]
    return ast.Block(GENERATED, [*prelude, statement]) if prelude else statement


def get_variable_type(rank: int, *, is_int: bool) -> Type:
    """Return the declared type for `rank` axes: an int array, or a real, vector or (array of) matrix."""
    if is_int:
        return Type("int", rank)
    return (REAL, VECTOR)[rank] if rank < 2 else Type("matrix", rank - 2)


def broadcast_axes(location: ast.Location, shapes: Sequence[tuple[Axis, ...]]) -> tuple[Axis, ...]:
    """Return the axes of an element-wise operation on `shapes`. Only scalars broadcast."""
    result, *others = [shape for shape in shapes if shape] or [()]
    for other in others:
        if len(other) != len(result):
            raise CompileError(location, "a matrix and a list cannot be combined element-wise")
        result = tuple(unify_axes(location, *pair) for pair in zip(result, other, strict=True))
    return result


def unify_axes(location: ast.Location, first: Axis, second: Axis) -> Axis:
    """Return the better known of two axes that must match. Raise CompileError if they cannot."""
    if first.size is None or second.size is None:
        unknown, other = (first, second) if first.size is None else (second, first)
        if unknown.is_sequence:
            require_level_order(location, other, "its levels are paired with a list by position")
        return unknown if other.size is None and unknown.is_sequence else other
    # Levels are sorted, so pairing them with a list by position would silently misalign them.
    if first.group != second.group or len({first.length, second.length} - {None}) > 1:
        group = first.group or second.group
        hint = f"; to get one value for each row, index by the column, as in 'a[{group}]'" if group else ""
        sides = [str(axis) if axis.group or axis.length is not None else "a list" for axis in (first, second)]
        raise CompileError(location, f"sizes do not match: {sides[0]} against {sides[1]}{hint}")
    return second if first.length is None and second.length is not None else first


def require_level_order(location: ast.Location, axis: Axis, usage: str) -> None:
    """Raise CompileError if `axis` has levels whose order was not given. `usage` says why it matters."""
    if not axis.has_order:
        assert axis.group and axis.labels is not None
        raise CompileError(location, format_order_error(axis.group, axis.labels, usage))
