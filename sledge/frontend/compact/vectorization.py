"""Generates loops over rows, and the temporaries that they need, where Stan has no vectorized operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Type

from .assembly import GeneratedStatement
from .data_block import DataBlockBuilder
from .nodes import GENERATED, make_call, make_indexed, make_loop, make_transpose, make_variable_declaration
from .terms import Axis, Temporary, Term, broadcast_axes, get_variable_type, prepend_temporaries

TermBuilder = Callable[[Sequence[Term]], Term | None]
"""Applies an operation to operands. Returns None if Stan has no overload for their types."""


@dataclass(frozen=True)
class RowLoop:
    """A loop of `index` over `axis`. Its `size` is an expression even if that of `axis` is unknown."""

    index: ast.Name
    axis: Axis
    size: ast.Expression

    def wrap_statement(self, body: ast.Statement) -> ast.For:
        return make_loop(self.index, self.size, body)


class Vectorizer:
    """Applies operations to terms row by row. The rows of a term are the items along its first axis."""

    def __init__(self, data_block: DataBlockBuilder) -> None:
        self.transformed_data: list[GeneratedStatement] = []
        """The statements that depend only on data."""
        self.loop_index = data_block.loop_index
        self._data_block = data_block

    def apply_element_wise(
        self, location: ast.Location, terms: Sequence[Term], build: TermBuilder
    ) -> Term | None:
        """Apply `build` to `terms` as one vectorized expression if Stan has one, and otherwise in a loop."""
        if not (axes := broadcast_axes(location, [term.axes for term in terms])):
            return build(terms)
        # A random scalar is one draw, whether or not a later operation inlines this one in a loop.
        terms = [self._store_term(term) if term.is_random and not term.axes else term for term in terms]
        vectorized = build(terms)
        has_elements = all(term.element and _has_rows_of(term, axes[0]) for term in terms if term.axes)
        if len(axes) != 1 or (vectorized and not has_elements):
            return vectorized and replace(vectorized, axes=axes)
        loop, rows = self.split_rows(location, terms, [REAL] * len(terms))
        element = build(rows)
        if vectorized or not element:
            return vectorized and replace(vectorized, axes=axes, element=element)
        assert loop
        return self.collect_rows(location, loop, element)

    def split_rows(
        self, location: ast.Location, terms: Sequence[Term], row_types: Sequence[Type]
    ) -> tuple[RowLoop | None, list[Term]]:
        """Return a loop over the rows that `terms` share, and the row of each term at the loop's index.

        A term with the rank of its item of `row_types` is the same in every row. The loop is None if all are.
        """
        if not (axis := unify_row_axes(location, terms, row_types)):
            return None, list(terms)
        is_split = [term.type.rank > type.rank for term, type in zip(terms, row_types, strict=True)]
        terms, size = list(terms), axis.size
        if size is None:
            first = is_split.index(True)
            stored = self._store_term(terms[first])
            size = _make_size(stored, 0)
            terms[first] = replace(stored, axes=(replace(axis, size=size), *stored.axes[1:]))
        return RowLoop(self.loop_index, axis, size), [
            self._select_row(term, type, replace(axis, size=size)) if split else self._hoist_invariant(term)
            for term, type, split in zip(terms, row_types, is_split, strict=True)
        ]

    def collect_rows(self, location: ast.Location, loop: RowLoop, row: Term) -> Term:
        """Return a container whose item at the index of `loop` is `row`: a scalar or a row vector."""
        variable, row = self._generate_name(), row.set_location(location)
        type = Type(row.type.base, 1) if row.axes else get_variable_type(1, is_int=row.is_int)
        assignment = ast.Assignment(location, make_indexed(variable, loop.index), row.expression)
        container = replace(row, type=type, axes=(replace(loop.axis, size=loop.size), *row.axes))
        result = self._define_temporary(container, variable, loop.wrap_statement(assignment))
        # An enclosing loop computes the element itself, so that `?:` evaluates only the selected branch.
        element = result.element if row.is_data or row.is_random else row
        return replace(result, axes=(loop.axis, *row.axes), element=element if loop.axis.size else None)

    def convert_to_row_array(self, location: ast.Location, matrix: Term) -> Term:
        """Return `matrix` as an array of row vectors."""
        matrix = self._store_term(matrix)
        columns = replace(matrix.axes[1], size=_make_size(matrix, 1))
        loop, [row] = self.split_rows(location, [matrix], [ROW_VECTOR])
        assert loop
        array = self.collect_rows(location, loop, replace(row, axes=(columns,), int_dependencies=None))
        return replace(array, element=None)

    def add_data_statement(self, statement: ast.Statement) -> None:
        """Append `statement` to `transformed data`."""
        self.transformed_data.append(GeneratedStatement(statement, self._data_block.current_source))

    def _select_row(self, term: Term, row_type: Type, axis: Axis) -> Term:
        """Return the row of `term` at the loop index, which ranges over `axis`."""
        if not _has_rows_of(term, axis):
            # The assignment to a variable of the loop's size checks the size of `term` at run time.
            term = self._copy_term(replace(term, axes=(axis, *term.axes[1:])))
        elif not term.element:
            term = self._store_term(term)
        if term.element:
            return term.element
        expression: ast.Expression = make_indexed(term.expression, self.loop_index)
        if term.type == MATRIX and row_type == VECTOR:
            expression = make_transpose(expression)
        return replace(term, expression=expression, type=row_type, axes=term.axes[1:])

    def _hoist_invariant(self, term: Term) -> Term:
        """Store `term`, which every row uses, in a temporary if a loop must not evaluate it repeatedly."""
        if term.axes or term.is_random:
            return self._store_term(term)
        if not term.has_reduction:
            return term
        # Local even for data, since the element that uses it is discarded if no loop inlines it.
        return replace(self._store_term(replace(term, is_data=False)), is_data=term.is_data)

    def _store_term(self, term: Term) -> Term:
        """Return `term` as a variable, copying it to a temporary unless it is one."""
        is_variable = isinstance(term.expression, ast.Name)
        return term.attach_element(self.loop_index) if is_variable else self._copy_term(term)

    def _copy_term(self, term: Term) -> Term:
        variable = self._generate_name()
        return self._define_temporary(term, variable, ast.Assignment(GENERATED, variable, term.expression))

    def _generate_name(self) -> ast.Name:
        return self._data_block.generate_name("part", "(...)")

    def _define_temporary(self, term: Term, variable: ast.Name, initializer: ast.Statement) -> Term:
        """Declare `variable` with the type and axes of `term`, and return it as a term.

        If `term` depends only on data, `initializer` goes in `transformed data`, so that it runs once.
        """
        sizes = [_make_size(term, dimension) for dimension in range(len(term.axes))]
        declaration = make_variable_declaration(variable, term.type, sizes)
        temporaries = (*term.temporaries, Temporary(declaration, initializer))
        if term.is_data:
            self.add_data_statement(declaration)
            self.add_data_statement(prepend_temporaries(term.temporaries, initializer))
            temporaries = ()
        result = replace(
            term, expression=variable, temporaries=temporaries, element=None, has_reduction=False, total=None
        )
        return result.attach_element(self.loop_index)


def list_row_types(term: Term) -> list[Type]:
    """Return the types that one row of `term` can be passed as, and then the type of `term` itself."""
    if term.type.rank == 1:
        return [INT if term.is_int else REAL, term.type]
    if term.type == MATRIX:
        return [VECTOR, ROW_VECTOR, MATRIX]
    return [Type("int", 1), term.type] if term.type == Type("int", 2) else [term.type]


def unify_row_axes(location: ast.Location, terms: Sequence[Term], row_types: Sequence[Type]) -> Axis | None:
    """Return the first axis of the `terms` that have a higher rank than their `row_types`, if any."""
    pairs = zip(terms, row_types, strict=True)
    axes = broadcast_axes(location, [term.axes[:1] for term, type in pairs if term.type.rank > type.rank])
    return axes[0] if axes else None


def _has_rows_of(term: Term, axis: Axis) -> bool:
    """Return whether `term` is known to have the size of `axis`, with which its first axis was unified."""
    first = term.axes[0]
    return first.size is not None and (first.length is not None or first.size is axis.size)


def _make_size(term: Term, dimension: int) -> ast.Expression:
    """Return the size of `term` along the 0-based `dimension`, as a Stan expression."""
    if size := term.axes[dimension].size:
        return size
    if term.type.rank == 1:
        return make_call("num_elements", term.expression)
    return make_indexed(make_call("dims", term.expression), ast.Number(GENERATED, dimension + 1))
