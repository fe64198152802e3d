"""One interface to the user's data, whether they are inline JSON or the columns of a dataset."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from sledge.errors import DataElement, ElementIndex, InvalidJobError, Problem
from sledge.frontend.stan.errors import format_name_suggestion
from sledge.tables.column_data import (
    ColumnData,
    Floats,
    Ints,
    factorize_jointly,
    has_known_order,
    normalize_label,
    quote_text,
)
from sledge.tables.identifiers import make_identifiers
from sledge.tables.joining import match_columns_ignoring_case
from sledge.tables.table import DATASET_POINTER, Column
from sledge.tables.text_columns import encode_texts

from .arrays import InvalidElementError, infer_shape, to_array
from .evaluator import DATA_POINTER
from .levels import LEVELS_POINTER, LevelOrders, SharedLevels, format_label_suggestion


class InputData:
    """The user's data by variable name. A key that is not a valid identifier is converted to one.

    `levels` orders columns. Each key is a variable name, a key of the data or a column header.
    """

    def __init__(self, data: Mapping[str, object], levels: LevelOrders | None = None) -> None:
        self.identifiers = dict(zip(data, make_identifiers(list(data)), strict=True))
        """The variable name for each key of the data and each column header."""
        self._keys = {name: key for key, name in self.identifiers.items()}
        self._values = {name: data[key] for name, key in self._keys.items()}
        self.names = self._values.keys()
        self.identifiers |= {
            value.metadata.header: name for name, value in self._values.items() if isinstance(value, Column)
        }
        self.get_numbers = cache(self._convert_to_numbers)
        self.get_column_data = cache(self._convert_to_column_data)
        self._orders: dict[str, list[str]] = {}
        """The labels that `levels` lists for each variable."""
        if levels:
            self._read_orders(levels)

    def get_shape(self, name: str) -> tuple[int, ...]:
        value = self._values[name]
        return (value.rows.count,) if isinstance(value, Column) else infer_shape(value)

    def get_string(self, name: str) -> str | None:
        """Return the value of `name` if it is a single string, and otherwise None."""
        value = self._values.get(name)
        return value if isinstance(value, str) else None

    def is_text(self, name: str) -> bool:
        """Return whether `name` is a column of text or dates, or a list whose first item is a string."""
        value = self._values.get(name)
        if isinstance(value, Column):
            return value.metadata.type in ("text", "date")
        return isinstance(value, list) and (isinstance(value[0], str) if value else name in self._orders)

    def is_categorical(self, name: str) -> bool:
        """Return whether `name` is in `levels`, or holds labels and not mistyped or quoted numbers."""
        if name in self._orders or not self.is_text(name):
            return name in self._orders
        value = self._values[name]
        if isinstance(value, Column):
            column = self.get_column_data(name)
            return bool(column.parse_error) and not column.is_mostly_numeric
        assert isinstance(value, list)
        return set(map(type, value)) == {str} and not _is_number(value[0])

    def get_days(self, name: str) -> Floats | None:
        """Return the days since 1970-01-01 of the column `name`, or None if it does not hold dates."""
        column = self._read_column(name, detect_dates=True)
        return column.to_days() if column.is_date else None

    def share_levels(self, names: Sequence[str], defining_names: Container[str]) -> SharedLevels:
        """Give the columns `names` one encoding. Raise InvalidJobError for a label that is not a level.

        The levels are those in `levels`, or else the labels of the `defining_names` among `names`, if any.
        """
        ordered_names = [name for name in names if name in self._orders]
        if ordered_names:
            sources = [max(ordered_names, key=lambda name: len(self._orders[name]))]
            for name in ordered_names:
                self._require_same_order(name, sources[0])
        else:
            sources = [name for name in names if name in defining_names] or list(names)
        columns = list(map(self.get_column_data, sources))
        labels, source_codes = factorize_jointly(columns)
        codes = dict(zip(sources, source_codes, strict=True))
        codes |= {name: self.encode_column(name, labels, sources[0]) for name in names if name not in codes}
        return SharedLevels(labels, codes, len(labels) < 2 or has_known_order(columns))

    def encode_column(self, name: str, labels: Sequence[str], group: str) -> Ints:
        """Return the 1-based index in `labels`, the levels of `group`, of each row of the column `name`."""
        return self._look_up_labels(name, self.get_column_data(name), labels, f"a level of '{group}'")

    def make_element_error(self, name: str, index: ElementIndex, reason: str) -> InvalidJobError:
        """Return an error for the element `index` of `name`. `reason` completes a sentence about it."""
        problem = Problem.from_template(t"{DataElement(name, index)} {reason}", DATA_POINTER)
        return InvalidJobError(self.locate_problem(problem, name, index))

    def locate_problem(self, problem: Problem, name: str, index: ElementIndex) -> Problem:
        """Point `problem` at the element `index` of `name` under the user's key, or at the dataset's cell."""
        value = self._values[name]
        if isinstance(value, Column):
            located = locate_in_column(problem, value)
            return Problem(located.detail, located.pointer)
        return Problem(problem.detail, DataElement(self._keys[name], index).to_pointer(DATA_POINTER))

    def _read_orders(self, levels: LevelOrders) -> None:
        """Validate `levels`, and record its labels for every name of each column."""
        values = self._values | match_columns_ignoring_case(self._values, levels.keys())
        orders_by_header: dict[str, list[str]] = {}
        for key, given_labels in levels.items():
            name, labels = self.identifiers.get(key, key), list(map(normalize_label, given_labels))
            value = values.get(name)
            if isinstance(value, Column):
                # Loading also includes the column in the job's copy of the dataset, which its spec needs.
                value.load()
                first_labels = orders_by_header.setdefault(value.metadata.header, labels)
            else:
                first_labels = self._orders.setdefault(name, labels)
            [(label, count)] = Counter(labels).most_common(1)
            if name not in values:
                detail = f"{quote_text(key)} is not in the data{format_name_suggestion(key, self.names)}"
            elif not (isinstance(value, Column) or len(infer_shape(value)) == 1):
                detail = f"{quote_text(key)} is not a column, and `levels` orders only those"
            elif count > 1:
                detail = f"{quote_text(label)} is listed {count} times in the levels of {quote_text(key)}"
            elif first_labels != labels:
                detail = f"{quote_text(key)} has different levels under another of its names"
            else:
                continue
            raise InvalidJobError(Problem(detail, DataElement(key).to_pointer(LEVELS_POINTER)))
        for name, value in self._values.items():
            if isinstance(value, Column) and value.metadata.header in orders_by_header:
                self._orders[name] = orders_by_header[value.metadata.header]
        for name in self._orders:
            if not self.is_text(name):
                self.get_column_data(name)  # Rejects an unlisted value, even if it is used only as a number.

    def _require_same_order(self, name: str, reference: str) -> None:
        """Raise InvalidJobError unless the levels of `name` are a subsequence of those of `reference`."""
        remaining_labels = iter(self._orders[reference])
        if not all(label in remaining_labels for label in self._orders[name]):
            detail = f"'{name}' and '{reference}' share their levels, but `levels` lists them differently"
            raise InvalidJobError(Problem(detail, LEVELS_POINTER))

    def _convert_to_numbers(self, name: str) -> Floats:
        """Return the variable `name` as numbers. Those of an ordered text column are its 1-based levels."""
        value = self._values[name]
        if self.is_text(name) and self.is_categorical(name):
            column = self.get_column_data(name)
            if column.is_ordered and not column.is_date:
                return (column.factorize()[1] + 1).astype(np.float64)
            assert column.parse_error
            hint = "" if column.is_date else "; to number its labels from 1, give their order in `levels`"
            raise self.make_element_error(
                name, (column.parse_error.row,), column.parse_error.complaint + hint
            )
        if isinstance(value, Column):
            return value.get_numbers()
        try:
            return to_array(value, self.get_shape(name), is_int=False)
        except InvalidElementError as error:
            raise self.make_element_error(name, error.index, error.reason) from None

    def _convert_to_column_data(self, name: str) -> ColumnData:
        """Return the one-dimensional variable `name` for use as levels, in the order of `levels` if given."""
        order = self._orders.get(name)
        column = self._read_column(name, detect_dates=order is None)
        if order is None:
            return column
        codes = self._look_up_labels(name, column, order, "among its `levels`")
        return ColumnData.from_dictionary(order, (codes - 1).astype(np.float64), is_ordered=True)

    def _read_column(self, name: str, *, detect_dates: bool) -> ColumnData:
        """Return the one-dimensional variable `name` as it was given. Reject NaN and empty text."""
        value = self._values[name]
        if isinstance(value, Column):
            return value.get_validated_data()
        if not self.is_text(name):
            numbers = self.get_numbers(name)
            if (is_nan := np.isnan(numbers)).any():
                raise self.make_element_error(name, (int(is_nan.argmax()),), "is NaN, which is not a level")
            return ColumnData(numbers)
        assert isinstance(value, list)
        if not (set(map(type, value)) <= {str} and all(map(str.strip, value))):
            row = next(row for row, item in enumerate(value) if not (isinstance(item, str) and item.strip()))
            reason = "is empty or is not text, but the first item of its list is text"
            raise self.make_element_error(name, (row,), reason)
        column = encode_texts(value, detect_dates=detect_dates)
        if column.cell_error:
            raise self.make_element_error(name, (column.cell_error.row,), column.cell_error.complaint)
        return column

    def _look_up_labels(self, name: str, column: ColumnData, labels: Sequence[str], expected: str) -> Ints:
        """Return the 1-based index in `labels` of each row of `column`, which must be `expected`."""
        index_by_label = {label: index for index, label in enumerate(labels, 1)}
        own_labels, codes = column.factorize()
        indices: Ints = np.array([index_by_label.get(label, 0) for label in own_labels], np.int64)[codes]
        if not indices.all():
            row = int(indices.argmin())
            label = own_labels[codes[row]]
            reason = (
                f"is {quote_text(label)}, which is not {expected}{format_label_suggestion(label, labels)}"
            )
            raise self.make_element_error(name, (row,), reason)
        return indices


def locate_in_column(problem: Problem, column: Column) -> Problem:
    """Point `problem` at the dataset, and name the cell of `column` in place of the data element."""
    element = find_data_element(problem)
    if not (problem.template and element and element.index):
        return replace(problem, pointer=DATASET_POINTER)
    cell = column.format_cell_location(element.index[0])
    is_subject = not problem.template.strings[0] and problem.template.values[0] is element
    replacement = f"{cell}," if is_subject else element.name
    detail = problem.substitute(lambda value: replacement if value is element else None).detail
    detail = detail if is_subject else f"{cell}: {detail}"
    return replace(problem, detail=detail, pointer=DATASET_POINTER, template=None)


def find_data_element(problem: Problem) -> DataElement | None:
    """Return the first data element that the message of `problem` names, if any."""
    values = problem.template.values if problem.template else ()
    return next((value for value in values if isinstance(value, DataElement)), None)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
