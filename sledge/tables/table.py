"""A parsed table: named, lazily loaded columns whose errors refer to a row of the uploaded file."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from sledge.errors import InvalidJobError, Problem
from sledge.spec.datasets import ColumnMetadata

from .column_data import CellError, ColumnData, Floats, Ints, quote_text

DATASET_POINTER = "/dataset"
_MAX_LISTED_ROWS = 10


@dataclass(frozen=True)
class RowIndex:
    """A table's row count, and the mapping from its row indices to row numbers in the uploaded file."""

    count: int
    runs: Sequence[Sequence[int]] = ()
    """One pair of a 0-based row index and its file row number for each run of consecutive file rows."""

    @classmethod
    def from_row_numbers(cls, row_numbers: Ints) -> Self:
        """Create the index of a table whose rows have the increasing `row_numbers` in the file."""
        run_starts = np.flatnonzero(np.diff(row_numbers, prepend=-1) > 1)
        return cls(len(row_numbers), np.column_stack([run_starts, row_numbers[run_starts]]).tolist())

    def get_row_numbers(self) -> Ints:
        """Return each row's number in the file."""
        first_indices, first_numbers = np.array(self.runs or [[0, 1]]).T
        run_lengths = np.diff(first_indices, append=self.count)
        offsets: Ints = np.repeat(first_numbers - first_indices, run_lengths)
        return np.arange(self.count) + offsets

    def format_location(self, row: int) -> str:
        """Describe the 0-based `row` for an error message, with its file row number if available."""
        if not self.runs:
            return f"row {row + 1}"
        first_index, first_number = self.runs[bisect_right(self.runs, row, key=lambda run: run[0]) - 1]
        return f"row {first_number + row - first_index} of the file (data row {row + 1})"


@dataclass(eq=False)
class Column:
    """A table column whose values are fetched by calling `read` on first use."""

    metadata: ColumnMetadata
    rows: RowIndex
    read: Callable[[], ColumnData]
    cached_data: ColumnData | None = field(default=None, repr=False)
    """Set by `load`, so it also marks the columns that a job has used."""

    def load(self) -> ColumnData:
        """Return the column's data without validation, reading and caching them on the first call."""
        self.cached_data = self.cached_data or self.read()
        return self.cached_data

    def get_validated_data(self) -> ColumnData:
        """Return the column's data, or raise `InvalidJobError` on an empty or invalid cell."""
        column_data = self.load()
        if empty_count := self.metadata.empty_cells:
            count_clause = f", as are {empty_count - 1:,} more" if empty_count > 1 else ""
            message = (
                f"is empty or marked as missing{count_clause}. "
                "Fill it in or remove its row; rows are never dropped automatically"
            )
            raise self.make_validation_error(CellError(int(np.isnan(column_data.values).argmax()), message))
        if column_data.cell_error:
            raise self.make_validation_error(column_data.cell_error)
        return column_data

    def get_numbers(self) -> Floats:
        """Return the cells as floats, or raise `InvalidJobError` if one is empty or is not a number."""
        column_data = self.get_validated_data()
        if column_data.parse_error:
            raise self.make_validation_error(column_data.parse_error)
        return column_data.to_numbers()

    def get_days(self) -> Floats:
        """Return the days since 1970-01-01, or raise `InvalidJobError` if a cell is not a date."""
        column_data = self.get_validated_data()
        if not column_data.is_date:
            message = "is not a date. Write dates as YYYY-MM-DD, and upload the table again"
            raise self.make_validation_error(CellError(0, message))
        return column_data.to_days()

    def format_cell_location(self, row: int) -> str:
        """Describe the cell at the 0-based `row` for an error message, by column header and row number."""
        return f"column {quote_text(self.metadata.header)}, {self.rows.format_location(row)}"

    def make_validation_error(self, cell_error: CellError) -> InvalidJobError:
        """Create an `InvalidJobError` that reports `cell_error` at its location in the file."""
        return InvalidJobError(self.make_problem(cell_error))

    def make_problem(self, cell_error: CellError) -> Problem:
        return Problem(
            f"{self.format_cell_location(cell_error.row)}, {cell_error.complaint}", DATASET_POINTER
        )


@dataclass(frozen=True)
class Table:
    """A parsed table. `notes` describe skipped rows, renamed columns and ambiguous values."""

    columns: Sequence[Column]
    rows: RowIndex
    notes: Sequence[str] = ()


def format_row_numbers(row_numbers: Ints) -> str:
    """Join the first `_MAX_LISTED_ROWS` of `row_numbers`, followed by a count of the rest."""
    remainder_count = len(row_numbers) - _MAX_LISTED_ROWS
    remainder = f" and {remainder_count:,} more" if remainder_count > 0 else ""
    return ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS])) + remainder


def make_table_error(detail: str, option: str | None = None) -> InvalidJobError:
    """Create the error for a file that cannot be parsed.

    `option` is the query parameter that could fix it.
    """
    return InvalidJobError(Problem(detail, f"/query/{option}" if option else ""))
