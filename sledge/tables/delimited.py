"""Parsing of delimited text (CSV, TSV) into string columns, with a note for every skipped row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sledge.spec.datasets import SAMPLED_CHARACTERS, ReadOptions, RowPolicy

from .column_data import Bools, Ints, quote_text
from .comments import find_comment_rows, is_comment_line
from .delimiters import NO_DELIMITER, remove_alignment
from .dialect import CsvDialect, detect_dialect
from .raw_table import RawTable, check_table_size, get_string_bytes, match_pattern, to_mask, trim_strings
from .records import decode_prefix, is_number
from .table import RowIndex, format_row_numbers, make_table_error

_BLOCK_BYTES = 2**21
"""Arrow's read block size, which is also the maximum row length that is guaranteed to parse."""
_MAX_QUOTED_PREAMBLE_ROWS = 10


@dataclass
class _InvalidRowHandler:
    """Arrow's callback for a row with the wrong cell count: skips an empty row or a comment, or aborts."""

    delimiter: str
    comment_policy: RowPolicy | None
    empty_row_numbers: list[int] = field(default_factory=list)
    comment_row_numbers: list[int] = field(default_factory=list)
    invalid_row: Any = None

    def __call__(self, row: Any) -> str:
        if not row.text.replace(self.delimiter, "").strip():
            self.empty_row_numbers.append(row.number)
        elif is_comment_line(row.text, self.comment_policy):
            self.comment_row_numbers.append(row.number)
        else:
            self.invalid_row = row
            return "error"
        return "skip"


@dataclass(frozen=True)
class _ParsedRows:
    """The rows below the header. Row numbers count from the start of the file."""

    columns: list[Any]
    row_numbers: Ints
    is_non_empty: Bools
    skipped_empty_rows: Ints
    skipped_comment_rows: Ints


def read_delimited(text: memoryview, options: ReadOptions) -> RawTable:
    """Detect the dialect of `text`, which must be valid UTF-8, and parse it into string columns."""
    text = remove_alignment(text, options)
    prefix = decode_prefix(text)
    dialect = detect_dialect(prefix, options)
    check_table_size(dialect.column_count, 0)
    parsed = _read_rows(text[len(prefix[: dialect.header.end].encode()) :], dialect, options.comments)
    columns, row_numbers, is_non_empty = parsed.columns, parsed.row_numbers, parsed.is_non_empty
    check_table_size(dialect.column_count, len(row_numbers))
    is_comment = find_comment_rows(columns, row_numbers, options.comments)
    is_data = is_non_empty & ~is_comment
    if dialect.column_count == 1 and is_data.any():
        # In a one-column table, an empty row between data rows is treated as an empty cell.
        is_non_empty[is_data.argmax() : len(is_data) - is_data[::-1].argmax()] = True
        is_data = is_non_empty & ~is_comment
    empty_rows = np.union1d(parsed.skipped_empty_rows, row_numbers[~is_non_empty])
    comment_rows = np.union1d(parsed.skipped_comment_rows, row_numbers[is_comment])
    if not is_data.all():
        columns, row_numbers = [column.filter(is_data) for column in columns], row_numbers[is_data]
    rows = RowIndex.from_row_numbers(row_numbers)
    notes = list(
        _iter_row_notes(dialect, empty_rows, comment_rows, _find_multiline_rows(columns, row_numbers))
    )
    headers = _get_headers(dialect, columns)
    _check_last_quote(columns[-1], rows, decode_prefix(text[-SAMPLED_CHARACTERS:]))
    _check_repeated_header(headers, columns, rows)
    if dialect.has_row_names and match_pattern(columns[0], "^[0-9]+$").all():
        headers, columns = headers[1:], columns[1:]
        notes.append("The first cell of each row has no header, and was skipped as a row number.")
    elif dialect.has_row_names:
        notes.append("The first cell of each row has no header, and was read as a row name.")
    return RawTable(headers, columns, rows, notes, dialect.delimiter)


def _iter_row_notes(
    dialect: CsvDialect, empty_rows: Ints, comment_rows: Ints, multiline_rows: Ints
) -> Iterator[str]:
    """Yield the upload notes on rows above the header, `empty_rows`, `comment_rows` and `multiline_rows`."""
    preamble = [(number, row) for number, row in enumerate(dialect.preamble, 1) if row.non_empty_cells]
    for number, row in preamble[:_MAX_QUOTED_PREAMBLE_ROWS]:
        text = " ".join(row.non_empty_cells)
        yield f"Row {number} is above the header and was skipped: {quote_text(text)}."
    for description, row_numbers in {
        "More rows above the header were skipped": np.array(
            [number for number, _ in preamble[_MAX_QUOTED_PREAMBLE_ROWS:]]
        ),
        "Empty rows were skipped": empty_rows,
        "Comment rows were skipped": comment_rows,
        "These rows have a quoted cell with a line break": multiline_rows,
    }.items():
        if len(row_numbers):
            yield f"{description}: {format_row_numbers(row_numbers)}."


def _read_rows(text: memoryview, dialect: CsvDialect, comment_policy: RowPolicy | None) -> _ParsedRows:
    """Parse `text`, the UTF-8 bytes after the header."""
    if not len(text):
        raise make_table_error(
            "The file has a header but no rows. With curl, send it as --data-binary @table.csv."
        )
    header_row = len(dialect.preamble) + 1
    names = list(map(str, range(dialect.column_count)))
    handler = _InvalidRowHandler(dialect.delimiter, comment_policy)
    try:
        table = csv.read_csv(
            pa.py_buffer(text),
            # Arrow reports row numbers only in single-threaded mode.
            csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=["NA"],
                strings_can_be_null=dialect.has_quoted_text,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        raise make_table_error(_describe_invalid_row(handler.invalid_row, header_row)) from None
    empty_rows, comment_rows = (
        np.array(handler.empty_row_numbers, int),
        np.array(handler.comment_row_numbers, int),
    )
    skipped_indices = np.concatenate([empty_rows, comment_rows]) - 1
    row_numbers = np.delete(np.arange(1, table.num_rows + len(skipped_indices) + 1), skipped_indices)
    columns = [_strip_quotes(trim_strings(column.combine_chunks())) for column in table.columns]
    # Before trimming, only NA is null. A row of NA is a row of data.
    has_content = [column.is_valid() for column in columns] + [table.column(0).is_null().combine_chunks()]
    return _ParsedRows(
        columns,
        row_numbers + header_row,
        to_mask(reduce(pc.or_, has_content)),
        empty_rows + header_row,
        comment_rows + header_row,
    )


def _strip_quotes(texts: Any) -> Any:
    """Remove the enclosing quotes that Arrow keeps when a space precedes them, as in `1, "a"`."""
    if not (len(texts) and (texts[0].as_py() or "").startswith('"')):
        return texts
    return trim_strings(pc.replace_substring_regex(texts, '^"([^"]*)"$', r"\1"))


def _describe_invalid_row(row: Any, header_row: int) -> str:
    """Return the error message for a `row` with the wrong cell count; None means an overlong row."""
    if row is None:
        return "A row of the file exceeds the length limit. Look for a quote that is never closed."
    if row.text.count('"') % 2:
        advice = "It has a quote that is never closed."
    elif row.actual_columns > row.expected_columns:
        advice = "Quote any cell that contains the delimiter, such as a number with a decimal comma."
    else:
        advice = "Complete the row or, if it is a note, remove it."
    return (
        f"Row {row.number + header_row} has {row.actual_columns} cells where the table has "
        f"{row.expected_columns}: {quote_text(row.text)}. {advice}"
    )


def _get_headers(dialect: CsvDialect, columns: list[Any]) -> list[str]:
    """Return one header per column, or raise `InvalidJobError` if header and data widths differ."""
    header_cells = [""] * dialect.has_row_names + dialect.header.cells
    has_unnamed_column = any(column.null_count < len(column) for column in columns[len(header_cells) :])
    if has_unnamed_column or any(header_cells[dialect.column_count :]):
        raise make_table_error(
            f"The header in row {len(dialect.preamble) + 1} has {len(header_cells)} cells, but the rows have "
            f"{dialect.column_count}. Name every column, and quote any cell that contains the delimiter."
        )
    return (header_cells + [""] * dialect.column_count)[: dialect.column_count]


def _check_last_quote(last_column: Any, rows: RowIndex, tail: str) -> None:
    """Reject a table whose last cell has an unclosed quote. `tail` is the end of the file."""
    last_cell = rows.count and last_column[-1].as_py()
    if last_cell and "\n" in last_cell and not tail.rstrip("\r\n\t ,;|" + NO_DELIMITER).endswith('"'):
        raise make_table_error(
            f"A quote in {rows.format_location(rows.count - 1)} is never closed, "
            "so the rows after it are read as one cell."
        )


def _check_repeated_header(headers: list[str], columns: list[Any], rows: RowIndex) -> None:
    """Reject a table of several columns with a copy of the header among its rows, as joined files have."""
    named_columns = [(header, column) for header, column in zip(headers, columns, strict=True) if header]
    is_header = np.full(rows.count, len(named_columns) > 1 and not all(map(is_number, filter(None, headers))))
    for header, column in named_columns:
        if not is_header.any():
            return
        is_header &= to_mask(pc.equal(column, header))
    if is_header.any():
        raise make_table_error(
            f"The header is repeated in {rows.format_location(int(is_header.argmax()))}. Remove that row."
        )


def _find_multiline_rows(columns: list[Any], row_numbers: Ints) -> Ints:
    """Return the numbers of rows with a newline in a cell, which stray quotes may have merged."""
    has_newline = np.zeros(len(row_numbers), bool)
    for column in columns:
        if (get_string_bytes(column) == ord("\n")).any():
            has_newline |= pc.match_substring(column, "\n").fill_null(False).to_numpy(zero_copy_only=False)
    return row_numbers[has_newline]
