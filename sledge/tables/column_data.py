"""The values of one column, and the factorization of categorical columns into levels."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sledge.errors import InvalidJobError, Problem, format_number

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Labels = tuple[tuple[str, ...] | None, ...]
"""The labels of each axis of a variable; None for an axis with numeric indices."""

_MICROSECONDS_PER_DAY = 86_400_000_000
_DIGITS = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_TRUNCATING_REPR = reprlib.Repr()
_TRUNCATING_REPR.maxstring = 60

quote_text = _TRUNCATING_REPR.repr
"""Quote a string for an error message, truncating it to 60 characters."""


@dataclass(frozen=True)
class CellError:
    """An error in the cell at the 0-based `row`. The field names are part of the stored table format."""

    row: int
    complaint: str
    """The error message, as a predicate that follows the location of the cell: "is empty"."""


@dataclass(frozen=True)
class ColumnData:
    """The values of a numeric column, or of a dictionary-encoded column of text or dates."""

    values: Floats
    """The numbers or, for text, each cell's index into `texts`. NaN marks an empty cell."""
    texts: Sequence[str] | None = None
    """The dictionary of a text column.

    It is sorted only on use, because an ID column can have a million entries.
    """
    parse_error: CellError | None = None
    """A cell that prevents conversion of the text to numbers. None for numeric IDs such as 007."""
    is_mostly_numeric: bool = False
    """Whether the text is mostly numbers, and so probably a numeric column with a typo rather than labels."""
    is_ordered: bool = False
    """Whether `texts` are the levels in order, as in an ordered Parquet category. Some may be unused."""
    cell_error: CellError | None = None
    """A cell that prevents any use of the column: a near-duplicate label, a bad date or an error value."""
    level_error: Problem | None = None
    """A problem that prevents use of the cells as levels, but not as numbers: IDs that lost digits."""
    is_date: bool = False
    """Whether `texts` are ISO 8601 dates, in chronological order."""
    has_numeric_type: bool = False
    """Whether the column is numeric, and has `texts` only to keep the levels 1.1 and 1.10 distinct."""
    notes: Sequence[str] = ()
    """Remarks on how the cells were read. They are stored with the dataset, and not with the column."""

    @classmethod
    def from_dictionary(cls, texts: Sequence[str], indices: Floats, *, is_ordered: bool = False) -> Self:
        """Create a text column from the distinct `texts` and each cell's index into them."""
        column = cls(indices, texts, is_ordered=is_ordered)
        for index, text in enumerate(texts):
            if not _DECIMAL.fullmatch(text):
                return replace(column, parse_error=column.make_cell_error(index, "which is not a number"))
        return column

    def make_cell_error(self, index: int, reason: str) -> CellError:
        """Create an error for the first cell that holds `texts[index]`. `reason` follows the quoted text."""
        assert self.texts is not None
        return CellError(
            int((self.values == index).argmax()), f"is {quote_text(self.texts[index])}, {reason}"
        )

    def to_numbers(self) -> Floats:
        """Return the cells as floats. The column must have no `parse_error` and no empty cell."""
        return self.values if self.texts is None else np.array(self.texts, float)[self.values.astype(np.intp)]

    def to_days(self) -> Floats:
        """Return the days since 1970-01-01 of a date column with no empty cell. Times give fractions."""
        days: Floats = np.array(self.texts, "datetime64[us]").view(np.int64) / _MICROSECONDS_PER_DAY
        return days[self.values.astype(np.intp)]

    def get_levels(self) -> list[str]:
        """Return the distinct normalized labels, in natural order unless they are ordered or are dates."""
        distinct = dict.fromkeys(map(normalize_label, self.texts or ()))
        return list(distinct) if self.is_ordered or self.is_date else sort_naturally(distinct)

    def factorize(self) -> tuple[list[str], Ints]:
        """Return the ordered level labels and each cell's 0-based index into them. No cell may be empty."""
        if self.level_error:
            raise InvalidJobError(self.level_error)
        if self.texts is not None:
            levels = self.get_levels()
            return levels, _get_label_indices(levels, map(normalize_label, self.texts))[
                self.values.astype(np.intp)
            ]
        distinct, indices = np.unique(self.values + 0.0, return_inverse=True)  # Adding 0.0 normalizes -0.0.
        return [format_number(value) for value in distinct], indices


def normalize_label(text: str) -> str:
    """Strip `text` and apply Unicode NFC, so that composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", text.strip())


def factorize_jointly(columns: Sequence[ColumnData]) -> tuple[tuple[str, ...], list[Ints]]:
    """Return the union of the levels of `columns`, and each column's 1-based indices into that union."""
    factorizations = [column.factorize() for column in columns]
    labels = factorizations[0][0]
    if any(column_labels != labels for column_labels, _ in factorizations[1:]):
        labels = _find_joint_order(columns) or sort_naturally(
            {label for column_labels, _ in factorizations for label in column_labels}
        )
    return tuple(labels), [
        _get_label_indices(labels, column_labels)[indices] + 1 for column_labels, indices in factorizations
    ]


def has_known_order(columns: Sequence[ColumnData]) -> bool:
    """Return whether the shared levels of `columns` are numbers, dates or an ordered category.

    Otherwise `factorize_jointly` sorts them by their spelling, which has no meaning in a model.
    """
    if _find_joint_order(columns) is not None:
        return True
    if any(column.parse_error or column.is_ordered for column in columns):
        return False
    labels = {label for column in columns for label in column.texts or ()}
    return len(set(map(Decimal, labels))) == len(labels)


def _find_joint_order(columns: Sequence[ColumnData]) -> list[str] | None:
    """Return the levels of `columns` in order, if all are dates or their ordered categories agree."""
    if all(column.is_date for column in columns):
        return sorted({label for column in columns for label in column.texts or ()})
    orders = [column.get_levels() for column in columns if column.is_ordered]
    if not orders:
        return None
    longest = max(orders, key=len)
    labels = {label for column in columns for label in column.factorize()[0]}
    is_consistent = labels <= set(longest) and all(
        (np.diff(_get_label_indices(longest, order)) > 0).all() for order in orders
    )
    return longest if is_consistent else None


def sort_naturally(labels: Iterable[str]) -> list[str]:
    """Sort `labels` in natural order, ignoring case: 'site 2' < 'site 10', and 'apple' < 'Berry'."""

    def get_sort_key(label: str) -> tuple[bool, float, str, str]:
        if _DECIMAL.fullmatch(label):
            return False, float(label), "", label
        return True, 0.0, _DIGITS.sub(lambda digits: digits[0].zfill(20), label.casefold()), label

    return sorted(labels, key=get_sort_key)


def _get_label_indices(levels: Sequence[str], labels: Iterable[str]) -> Ints:
    """Return the index in `levels` of each of `labels`."""
    index_by_label = {label: index for index, label in enumerate(levels)}
    return np.array([index_by_label[label] for label in labels], np.int64)
