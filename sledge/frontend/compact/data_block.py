"""Builds the `data` block of the expansion and the values that go with it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sledge.errors import format_number
from sledge.frontend.data.levels import is_exchangeable
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError, format_name_suggestion, make_source_error
from sledge.frontend.stan.types import INT, INT_ARRAY, VECTOR
from sledge.tables.column_data import Floats, Ints, quote_text
from sledge.tables.identifiers import make_unique_name

from .assembly import GeneratedStatement
from .data_inference import DataTypeInference
from .entries import COMPACT_MODEL_POINTER
from .nodes import GENERATED, make_number, make_variable_declaration
from .terms import Axis, Term, get_variable_type

_MAX_LISTED_NAMES = 12
_CONVENTIONAL_NAMES = ("N", "K", "i")
"""Generated names that error messages show as they are."""


class ColumnOrigin(NamedTuple):
    """The user's column from which a generated data variable takes one value for each level."""

    column: str
    rows: Ints
    """The 0-based row that each element comes from."""


class DataBlockBuilder:
    """Declares each data variable on first use, and allocates the names of generated variables.

    Several methods take `group_axis`, the axis of the entry's key if that is a single group, as in
    `a[county]`. In such an entry, a column has one value for each level instead of one for each row.
    """

    def __init__(self, inference: DataTypeInference, used_names: Iterable[str]) -> None:
        self.inference = inference
        self.current_source = ast.SourceString(COMPACT_MODEL_POINTER, "")
        """The value string of the entry that is being expanded."""
        self.declarations: list[GeneratedStatement] = []
        self.values: dict[str, object] = {}
        self.origins: dict[str, ColumnOrigin] = {}
        self._input_data = inference.input_data
        self._used_names = {*used_names, *(self._input_data.names if self._input_data else ())}
        self._axes: dict[object, Axis] = {}
        self._terms: dict[object, Term] = {}
        self.loop_index = self.generate_name("i", "the row")

    def generate_name(self, preferred_name: str, alias: str | None) -> ast.Name:
        """Return an unused name based on `preferred_name`, which error messages show as `alias`."""
        name = make_unique_name(preferred_name, self._used_names)
        self._used_names.add(name)
        return ast.Name(GENERATED, name, name if alias is None or name in _CONVENTIONAL_NAMES else alias)

    def declare_numbers(self, node: ast.Name, group_axis: Axis | None, defined_names: Iterable[str]) -> Term:
        """Return the term for the numeric data variable `node`.

        `defined_names` are suggested, along with the data, if there is no such variable.
        """
        name, shape = node.name, self.inference.get_shape(node.name)
        if shape is None:
            raise CompileError(node.location, self._format_undefined_error(name, defined_names))
        group_axis = self._match_group_axis(group_axis, name)
        if (key := (name, group_axis)) not in self._terms:
            value = self._input_data.get_numbers(name) if self._input_data else None
            axes = tuple(self._declare_positional_axis(length, dim) for dim, length in enumerate(shape))
            variable = ast.Name(GENERATED, name)
            if group_axis:
                variable, axes = self.generate_name(f"{name}_by_{group_axis.group}", name), (group_axis,)
                value = self._select_value_per_level(variable, name, value, group_axis)
            type = get_variable_type(len(axes), is_int=name in self.inference.int_names)
            is_uniform = value is not None and is_exchangeable(value)
            term = Term(variable, type, axes, int_dependencies=frozenset([name]), is_uniform=is_uniform)
            self._declare_variable(make_variable_declaration(variable, type, term.sizes), value)
            self._terms[key] = term.attach_element(self.loop_index)
        return self._terms[key]

    def declare_days(self, column: ast.Name, group_axis: Axis | None) -> Term:
        """Return a vector with the days since 1970-01-01 of each date in `column`."""
        name, group_axis = column.name, self._match_group_axis(group_axis, column.name)
        if (key := ("days", name, group_axis)) not in self._terms:
            value = self._input_data.get_days(name) if self._input_data else None
            if self._input_data and value is None:
                raise CompileError(column.location, f"'{name}' is not a column of dates, such as 2026-01-31")
            variable = self.generate_name(f"{name}_days", name)
            if group_axis:
                value = self._select_value_per_level(variable, name, value, group_axis)
            axis = group_axis or self._declare_positional_axis(None if value is None else len(value), 0)
            self._declare_variable(make_variable_declaration(variable, VECTOR, [axis.size]), value)
            self._terms[key] = Term(variable, VECTOR, (axis,)).attach_element(self.loop_index)
        return self._terms[key]

    def declare_group_axis(self, column: str) -> Axis:
        """Return the axis over the levels of `column`, declaring their count."""
        group = self.inference.get_group(column)
        if group not in self._axes:
            levels = self.inference.get_levels(group)
            labels = levels.labels if levels else None
            length = None if labels is None else len(labels)
            size = self._declare_size(f"n_{group}", length, f"the levels of {group}")
            self._axes[group] = Axis(size, length, group, labels, has_order=not levels or levels.has_order)
        return self._axes[group]

    def declare_comparison_axis(self, columns: Sequence[str]) -> Axis:
        """Return an axis with the levels of all `columns`, which are one or two that are compared."""
        if self._input_data is None or len(set(map(self.inference.get_group, columns))) == 1:
            return self.declare_group_axis(columns[0])
        if (key := tuple(columns)) not in self._axes:
            levels = self._input_data.share_levels(columns, columns)
            length = len(levels.labels)
            self._axes[key] = Axis(make_number(length), length, columns[0], levels.labels, levels.has_order)
        return self._axes[key]

    def declare_level_indices(self, column: str, axis: Axis, group_axis: Axis | None) -> Term:
        """Return an int array with the 1-based index along `axis` of each label in `column`."""
        group_axis = self._match_group_axis(group_axis, column)
        if (key := (column, axis, group_axis)) not in self._terms:
            value: Floats | Ints | None = self._compute_level_indices(column, axis)
            if group_axis:
                variable, result_axis = (
                    self.generate_name(f"{column}_by_{group_axis.group}", column),
                    group_axis,
                )
                value = self._select_value_per_level(variable, column, value, group_axis)
            else:
                # A column that cannot also be used as numbers lends its name to its indices.
                keeps_name = self._is_own_axis(column, axis) and self._is_non_numeric(column)
                variable = (
                    ast.Name(GENERATED, column)
                    if keeps_name
                    else self.generate_name(f"{column}_level", column)
                )
                result_axis = self._declare_positional_axis(None if value is None else len(value), 0)
            declaration = make_variable_declaration(variable, INT_ARRAY, [result_axis.size])
            self._declare_variable(replace(declaration, lower=make_number(1), upper=axis.size), value)
            self._terms[key] = Term(variable, INT_ARRAY, (result_axis,)).attach_element(self.loop_index)
        return self._terms[key]

    def get_constant(self, node: ast.Node) -> float | None:
        """Return the value of a literal or of a scalar data variable, and otherwise None."""
        if isinstance(node, ast.Number):
            return node.value
        if isinstance(node, ast.Name) and self._input_data and self.inference.get_shape(node.name) == ():
            return float(self._input_data.get_numbers(node.name))
        return None

    def get_constant_label(self, node: ast.Node) -> str | None:
        """Return a literal, or a scalar or string data variable, as a label. Return None for other nodes."""
        if (
            isinstance(node, ast.Name)
            and self._input_data
            and (text := self._input_data.get_string(node.name))
        ):
            return text
        number = self.get_constant(node)
        return None if number is None else format_number(number)

    def _is_own_axis(self, column: str, axis: Axis) -> bool:
        return self._axes.get(self.inference.get_group(column)) == axis

    def _is_non_numeric(self, column: str) -> bool:
        if not self._input_data:
            return False
        column_data = self._input_data.get_column_data(column)
        return bool(column_data.parse_error) and (column_data.is_date or not column_data.is_ordered)

    def _declare_variable(self, declaration: ast.Declaration, value: object) -> None:
        self.declarations.append(GeneratedStatement(declaration, self.current_source))
        self.values[declaration.name] = value

    def _declare_size(self, preferred_name: str, length: int | None, alias: str | None) -> ast.Name:
        variable = self.generate_name(preferred_name, alias)
        declaration = make_variable_declaration(variable, INT, [])
        self._declare_variable(replace(declaration, lower=make_number(0)), length)
        return variable

    def _declare_positional_axis(self, length: int | None, dimension: int) -> Axis:
        """Return the one axis of this `length`. Unknown lengths share one axis for each `dimension`."""
        key = length if length is not None else (None, dimension)
        if key not in self._axes:
            alias = None if length is None else str(length)
            self._axes[key] = Axis(self._declare_size("K" if dimension else "N", length, alias), length)
        return self._axes[key]

    def _match_group_axis(self, axis: Axis | None, name: str) -> Axis | None:
        """Return `axis` if its grouping column has the shape of the variable `name`, and otherwise None."""
        shape = self.inference.get_shape(name)
        return (
            axis if axis and axis.group and shape and shape == self.inference.get_shape(axis.group) else None
        )

    def _compute_level_indices(self, column: str, axis: Axis) -> Ints | None:
        """Look up each label of `column` in `axis`. Raise InvalidJobError for one that is not a level."""
        if self._input_data is None or axis.labels is None or axis.group is None:
            return None
        if self._is_own_axis(column, axis) and (levels := self.inference.get_levels(axis.group)):
            return levels.codes[column]
        return self._input_data.encode_column(column, axis.labels, axis.group)

    def _select_value_per_level(
        self, variable: ast.Name, name: str, values: Floats | Ints | None, axis: Axis
    ) -> Floats | None:
        """Reduce the column `name` to one of its `values` per level of `axis`, requiring that they agree.

        The result is the value of the generated `variable`. It is None if the model is checked without data.
        """
        if values is None:
            return None
        assert self._input_data and axis.group and axis.labels is not None
        row_levels = self._compute_level_indices(axis.group, axis)
        assert row_levels is not None
        level_values = np.full(len(axis.labels), np.nan)
        observed_levels, first_rows = np.unique(row_levels, return_index=True)
        level_values[observed_levels - 1] = values[first_rows]
        self.origins[variable.name] = ColumnOrigin(name, first_rows)
        if len(observed_levels) < len(level_values):
            label = quote_text(axis.labels[int(np.isnan(level_values).argmax())])
            detail = f"'{name}' has no value for {label}, which is not in '{axis.group}'"
            raise make_source_error(self.current_source, detail)
        if (differs := (level_values[row_levels - 1] != values) & ~np.isnan(values)).any():
            row = int(differs.argmax())
            reason = (
                f"differs from an earlier row of {quote_text(axis.labels[row_levels[row] - 1])}, "
                f"but {self.current_source.pointer} needs one value of it for each level of '{axis.group}'"
            )
            raise self._input_data.make_element_error(name, (row,), reason)
        return level_values

    def _format_undefined_error(self, name: str, defined_names: Iterable[str]) -> str:
        data_names = list(self._input_data.names) if self._input_data else []
        ellipsis = ", ..." if len(data_names) > _MAX_LISTED_NAMES else ""
        listing = (
            f"; the data are {', '.join(data_names[:_MAX_LISTED_NAMES])}{ellipsis}" if data_names else ""
        )
        hint = format_name_suggestion(name, [*defined_names, *data_names]) or listing
        return f"'{name}' is not in the data, and has no prior{hint}"
