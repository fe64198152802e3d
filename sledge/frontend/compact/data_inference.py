"""Infers the types, shapes and grouping levels of the data that a compact model uses."""

from collections import defaultdict
from difflib import get_close_matches
from functools import cache

import numpy as np

from sledge.frontend.data.input_data import InputData
from sledge.frontend.data.levels import SharedLevels
from sledge.frontend.stan import ast
from sledge.spec.datasets import MAX_LABEL_LENGTH
from sledge.tables.column_data import Floats

from .entries import ModelEntry, index_definitions

_MAX_LABEL_COMPARISONS = 10_000
_MIN_LABEL_SIMILARITY = 0.66
"""The `difflib` ratio of a three-letter label with one wrong letter is 2/3."""


class DataTypeInference:
    """What is inferred about the data. The second pass over the entries uses what the first one adds."""

    def __init__(self, input_data: InputData | None, entries: list[ModelEntry]) -> None:
        self.input_data = input_data
        self.int_names: set[str] = set()
        """The data that are used where only an int is valid. The rest are reals, so that 1 / 2 is 0.5."""
        self.get_levels = cache(self._compute_levels)
        self._linked_columns: dict[str, list[str]] = {}
        self._fitted_columns: set[str] = set()
        """The columns whose labels are levels. Any other holds new rows, and may only refer to those."""
        self._guessed_ranks = {} if input_data else _guess_ranks(entries)
        self._link_grouping_columns(entries)
        self._link_compared_columns(entries)

    def get_shape(self, name: str) -> tuple[int | None, ...] | None:
        """Return the shape of the data variable `name`, or None if there is no such variable."""
        if self.input_data is None:
            return (None,) * self._guessed_ranks[name] if name in self._guessed_ranks else None
        return self.input_data.get_shape(name) if name in self.input_data.names else None

    def is_column(self, node: ast.Node) -> bool:
        """Return whether `node` is the name of a one-dimensional data variable."""
        return isinstance(node, ast.Name) and len(self.get_shape(node.name) or ()) == 1

    def get_group(self, column: str) -> str:
        """Return the representative of the columns that share their levels with `column`."""
        return self._linked_columns.get(column, [column])[0]

    def get_variable_numbers(self, node: ast.Node) -> Floats | None:
        """Return the values of `node` if it names a data variable that is used as numbers."""
        if (
            self.input_data
            and isinstance(node, ast.Name)
            and not node.alias
            and node.name in self.input_data.names
        ):
            return self.input_data.get_numbers(node.name)
        return None

    def are_rows_in_level_order(self, column: str) -> bool:
        """Return whether `column` has one row for each of its levels, in their order."""
        levels = self.get_levels(self.get_group(column))
        return not levels or np.array_equal(levels.codes[column], np.arange(len(levels.labels)) + 1)

    def _compute_levels(self, group: str) -> SharedLevels | None:
        """Factorize the columns that `group` represents. Return None if there are no data."""
        if self.input_data is None:
            return None
        levels = self.input_data.share_levels(self._linked_columns.get(group, [group]), self._fitted_columns)
        is_label_too_long = np.array([len(label) > MAX_LABEL_LENGTH for label in levels.labels], bool)
        for column, codes in levels.codes.items():
            if (is_too_long := is_label_too_long[codes - 1]).any():
                reason = f"is over {MAX_LABEL_LENGTH:,} characters long, which is too long for a label"
                raise self.input_data.make_element_error(column, (int(is_too_long.argmax()),), reason)
        return levels

    def _link_grouping_columns(self, entries: list[ModelEntry]) -> None:
        """Make the columns that index one parameter share their levels, as in `skill[home] - skill[away]`."""
        definitions, fitted_entries = index_definitions(entries), _find_fitted_entries(entries)
        for entry, node in ((item, node) for item in entries for node in item.walk_nodes()):
            if not (isinstance(node, ast.Indexed) and isinstance(node.container, ast.Name)):
                continue
            if not (definition := definitions.get(node.container.name)):
                continue
            for size, index in zip(definition.sizes, node.indices, strict=False):
                if not (self.is_column(size) and self.is_column(index)):
                    continue
                assert isinstance(size, ast.Name) and isinstance(index, ast.Name)
                columns = size.name, index.name
                if len(set(map(self.get_group, columns))) == 2 and self._can_share_levels(*columns):
                    self._link_columns(*columns)
                if definition.section == "priors" or definition in fitted_entries:
                    self._fitted_columns.add(size.name)
                # Without observations, the columns of the key's own table stand for the fitted ones.
                is_same_table = not fitted_entries and len(set(map(self.get_shape, columns))) == 1
                if entry in fitted_entries or is_same_table:
                    self._fitted_columns.add(index.name)

    def _link_compared_columns(self, entries: list[ModelEntry]) -> None:
        """Give a column of new rows, as in `new_sex == 'f'`, the levels of the fitted one in `sex == 'f'`."""
        fitted_entries = _find_fitted_entries(entries)
        fitted_names = set[str]().union(*(entry.get_used_names() for entry in fitted_entries))
        columns_by_label = defaultdict[str, set[str]](set)
        for node in (node for entry in entries for node in entry.walk_nodes()):
            match node:
                case ast.Call(
                    symbol=str(),
                    arguments=[ast.Name() as column, ast.Label(text=label)]
                    | [ast.Label(text=label), ast.Name() as column],
                ) if self._is_label_column(column):
                    columns_by_label[label].add(column.name)
        for columns in columns_by_label.values():
            for name in sorted(columns - fitted_names - self._linked_columns.keys()):
                if fitted := self._find_fitted_column(name, columns & fitted_names):
                    if fitted not in self._linked_columns:
                        self._fitted_columns.add(fitted)
                    self._link_columns(fitted, name)

    def _find_fitted_column(self, name: str, candidates: set[str]) -> str | None:
        """Return the item of `candidates` for which the column `name` holds new rows, or None."""
        assert self.input_data
        for fitted in sorted(candidates):
            if name in (f"new_{fitted}", f"{fitted}_new"):
                return fitted
        if len(candidates) == 1 and self.get_shape(name) != self.get_shape(fitted := min(candidates)):
            return fitted
        # `name` may be another variable, with labels of its own. Only a likely misspelling links it.
        column = self.input_data.get_column_data(name)
        if column.is_ordered or not candidates:
            return None
        candidate_labels = {
            fitted: self.input_data.get_column_data(fitted).factorize()[0] for fitted in sorted(candidates)
        }
        unknown_labels = set(column.factorize()[0]).difference(*candidate_labels.values())
        for fitted, labels in candidate_labels.items():
            if len(labels) * len(unknown_labels) > _MAX_LABEL_COMPARISONS:
                continue
            folded_labels = [label.casefold() for label in labels]
            if any(
                get_close_matches(label.casefold(), folded_labels, 1, _MIN_LABEL_SIMILARITY)
                for label in unknown_labels
            ):
                return fitted
        return None

    def _is_label_column(self, node: ast.Name) -> bool:
        """Return whether `node` names a column of labels other than dates."""
        if not (self.input_data and self.is_column(node) and self.input_data.is_categorical(node.name)):
            return False
        return not self.input_data.get_column_data(node.name).is_date

    def _link_columns(self, *columns: str) -> None:
        linked = [name for column in columns for name in self._linked_columns.get(column, [column])]
        self._linked_columns |= dict.fromkeys(linked, linked)

    def _can_share_levels(self, first: str, second: str) -> bool:
        return self.input_data is None or self.input_data.is_text(first) == self.input_data.is_text(second)


def _find_fitted_entries(entries: list[ModelEntry]) -> set[ModelEntry]:
    """Return the likelihoods and `log_density`, and the definitions that they depend on."""
    fitted_entries, names = set[ModelEntry](), set[str]()
    for entry in reversed(entries):
        if entry.section in ("likelihood", "log_density") or entry.name in names:
            fitted_entries.add(entry)
            names |= entry.get_used_names()
    return fitted_entries


def _guess_ranks(entries: list[ModelEntry]) -> dict[str, int]:
    """Guess the rank of each data variable, for a model that is checked without data.

    Indices, lower-case sizes and the names in a likelihood or `log_density` are columns. An upper-case name
    that multiplies a parameter vector is a matrix. Everything else is a scalar.
    """
    definitions = index_definitions(entries)
    ranks: dict[str, int] = {}
    for entry in entries:
        size_nodes = [node for size in entry.sizes for node in ast.walk_preorder(size)]
        if entry.section != "likelihood":
            size_names = (node.name for node in size_nodes if isinstance(node, ast.Name))
            ranks = {name: int(not name.isupper()) for name in size_names} | ranks
        for node in entry.walk_nodes():
            match node:
                case ast.Call(symbol="*", arguments=[ast.Name(name=left), ast.Name(name=right)]):
                    if left.isupper() and right in definitions and definitions[right].sizes:
                        ranks.setdefault(left, 2)
                case ast.Indexed(indices=indices) | ast.Call(name="days", arguments=indices):
                    ranks = {index.name: 1 for index in indices if isinstance(index, ast.Name)} | ranks
                case ast.Name(name=name):
                    ranks.setdefault(name, int(entry.section in ("likelihood", "log_density")))
    return {name: rank for name, rank in ranks.items() if name not in definitions}
