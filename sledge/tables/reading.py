"""Parsing of an uploaded CSV, Parquet or JSON file into a `Table`."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sledge.spec.datasets import MAX_INSPECTED_LEVELS, MAX_LISTED_LEVELS, ColumnMetadata, ReadOptions

from .cell_markers import MISSING_VALUE_MARKERS
from .column_data import ColumnData, Ints, normalize_label, quote_text
from .conversion import convert_columns
from .decoding import detect_encoding
from .delimited import read_delimited
from .identifiers import make_identifiers
from .raw_table import RawTable
from .shortened_ids import find_shortened_id
from .structured import read_json, read_parquet
from .table import Column, RowIndex, Table, format_row_numbers, make_table_error
from .totals import Totals, find_totals

_MAX_TOTALS_LEVELS = 6
_JSON_START = re.compile(rb'\s*(?:(?:```|//).*\n\s*)?(\[\s*[\[{\]]|\{\s*["}])')
"""It allows a code fence or a comment line, so that the error for one is about JSON."""
_UNSUPPORTED_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet workbook or a ZIP archive. Save the sheet as CSV",
    (b"\x1f\x8b",): "compressed with gzip. Decompress it before uploading",
}


def read_table(body: bytes | bytearray, options: ReadOptions) -> Table:
    """Parse the file `body` into typed columns, or raise `InvalidJobError` if it is not a valid table."""
    raw_table = _normalize_headers(_read_raw_table(body, options))
    raw_table, converted_columns = _convert_without_totals(raw_table, options)
    columns = [
        _make_column(name, header, column_data, raw_table.rows)
        for name, header, column_data in zip(
            make_identifiers(raw_table.headers), raw_table.headers, converted_columns, strict=True
        )
    ]
    if options.spellings != "keep":
        columns = list(map(_mark_shortened_ids, columns, raw_table.columns, strict=True))
    column_notes = [note for column in columns for note in _iter_column_notes(column)]
    return Table(columns, raw_table.rows, raw_table.notes + column_notes)


def _convert_without_totals(raw_table: RawTable, options: ReadOptions) -> tuple[RawTable, list[ColumnData]]:
    """Convert the columns of `raw_table`, and reject, drop or keep its totals as `options.totals` says."""
    columns = convert_columns(raw_table, options)
    if options.totals == "keep":
        return raw_table, columns
    # Dropping subtotals can reveal the totals of the next level.
    for remaining_levels in range(_MAX_TOTALS_LEVELS, -1, -1):
        has_dropped_totals = remaining_levels < _MAX_TOTALS_LEVELS
        totals = find_totals(
            columns, verify_all=options.totals == "drop", has_dropped_totals=has_dropped_totals
        )
        if totals is None:
            break
        row_numbers = raw_table.rows.get_row_numbers()[totals.rows]
        # Once totals have been dropped, the option is no evidence for a further, weak match.
        is_confirmed = totals.is_significant or not has_dropped_totals
        if options.totals == "drop" and is_confirmed and totals.is_complete and remaining_levels:
            note = f"Rows of totals were dropped: {format_row_numbers(row_numbers)}."
            raw_table = raw_table.drop_rows(totals.rows, note)
            columns = convert_columns(raw_table, options)  # A label such as Total may have hidden a type.
            continue
        description = _describe_totals(raw_table, totals, row_numbers)
        if not totals.is_significant:
            note = f"{description} It was read as data, since that may be a coincidence."
            return replace(raw_table, notes=[*raw_table.notes, note]), columns
        advice = "Remove such rows, or upload the table with totals=drop; if they are data, with totals=keep."
        if options.totals:
            advice = "Not all of the table's summary rows could be identified, so remove them from the file."
        raise make_table_error(f"{description} {advice}", "totals")
    return raw_table, columns


def _describe_totals(raw_table: RawTable, totals: Totals, row_numbers: Ints) -> str:
    """Name the first row of `totals` by its first cell, and list the other `row_numbers`."""
    first_index = int(totals.rows[0])
    evidence = (
        "its values summarize other rows" if totals.has_matching_values else "its label names a summary"
    )
    first_cell = next(
        cell for column in raw_table.columns if (cell := column[first_index].as_py()) is not None
    )
    others = f" Similar rows: {format_row_numbers(row_numbers[1:])}." if len(row_numbers) > 1 else ""
    return (
        f"The table seems to have a total in {raw_table.rows.format_location(first_index)}, which "
        f"begins with {quote_text(str(first_cell))}: {evidence}.{others}"
    )


def _normalize_headers(raw_table: RawTable) -> RawTable:
    """Check that the headers are unique, and drop the unnamed, empty columns of trailing delimiters."""
    pairs = zip(raw_table.headers, raw_table.columns, strict=True)
    named_arrays = [(header, array) for header, array in pairs if header or array.null_count < len(array)]
    if not named_arrays:
        raise make_table_error("The table has no columns.")
    headers = [normalize_label(header) for header, _ in named_arrays]
    for header, count in Counter(filter(None, headers)).items():
        if count > 1:
            raise make_table_error(
                f"{count} columns have the header {quote_text(header)}. Headers must be unique."
            )
    return replace(raw_table, headers=headers, columns=[array for _, array in named_arrays])


def _read_raw_table(body: bytes | bytearray, options: ReadOptions) -> RawTable:
    """Detect the file format from the first bytes of `body`, and dispatch to its parser."""
    if body.startswith(b"PAR1") and b"\0" in body[:1024]:
        return read_parquet(memoryview(body))
    for signatures, description in _UNSUPPORTED_FORMATS.items():
        if body.startswith(signatures):
            raise make_table_error(f"The file is {description}.")
    if re.match(rb"--\S+\r\nContent-Disposition:", body):
        raise make_table_error(
            "Send the file as the body, not in a form: with curl, --data-binary @table.csv."
        )
    encoding = options.encoding or detect_encoding(body)
    text = _convert_to_utf8(body, encoding)
    raw_table = read_json(text) if _JSON_START.match(text) else read_delimited(text, options)
    if options.encoding or codecs.lookup(encoding).name.startswith("utf-8"):
        return raw_table
    note = f"The file's encoding was detected as {encoding}. If accents are wrong, set `encoding`."
    return replace(raw_table, notes=[note, *raw_table.notes])


def _convert_to_utf8(body: bytes | bytearray, encoding: str) -> memoryview:
    """Transcode `body` from `encoding` to validated UTF-8, without a byte-order mark."""
    advice = "Save it as UTF-8, or specify its encoding, as in encoding=windows-1252 or encoding=utf-16."
    try:
        text = body if codecs.lookup(encoding).name.startswith("utf-8") else body.decode(encoding).encode()
        # Validate with an Arrow cast, which unlike `bytes.decode` does not copy and releases the GIL.
        buffers = [None, pa.py_buffer(np.array([0, len(text)], np.int64)), pa.py_buffer(text)]
        pa.Array.from_buffers(pa.large_binary(), 1, buffers).cast(pa.large_string())
    except UnicodeError, pa.ArrowInvalid:
        raise make_table_error(f"The file is not {encoding} text. {advice}", "encoding") from None
    except LookupError, ValueError:
        raise make_table_error(f"Unknown text encoding {quote_text(encoding)}.", "encoding") from None
    if b"\0" in text[:1024]:
        raise make_table_error(
            f"The file contains NUL bytes, so it is not {encoding} text. {advice}", "encoding"
        )
    return memoryview(text)[len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0 :]


def _make_column(name: str, header: str, column_data: ColumnData, rows: RowIndex) -> Column:
    """Compute the metadata of `column_data`, and wrap both in a `Column`."""
    levels = _get_levels_within_limit(column_data)
    metadata = ColumnMetadata(
        name=name,
        header=header,
        type=_get_column_type(column_data),
        empty_cells=int(np.isnan(column_data.values).sum()),
        level_count=None if column_data.texts is None else len(levels or column_data.texts),
        levels=levels and levels[:MAX_LISTED_LEVELS],
    )
    return Column(metadata, rows, lambda: column_data)


def _mark_shortened_ids(column: Column, array: Any) -> Column:
    """Return `column`, with a `level_error` if its Arrow `array` has IDs that may have lost digits."""
    if (cell_error := find_shortened_id(array, column.read())) is None:
        return column
    column_data = replace(column.read(), level_error=column.make_problem(cell_error))
    return replace(column, read=lambda: column_data)


def _get_column_type(column_data: ColumnData) -> Literal["integer", "real", "text", "date"]:
    if column_data.texts is not None and not column_data.has_numeric_type:
        return "date" if column_data.is_date else "text"
    numbers = column_data.values if column_data.texts is None else np.array(column_data.texts, float)
    is_integer = (numbers == np.trunc(numbers)) & np.isfinite(numbers) | np.isnan(numbers)
    return "integer" if is_integer.all() else "real"


def _get_levels_within_limit(column_data: ColumnData) -> list[str] | None:
    """Return the levels of a text column with at most `MAX_INSPECTED_LEVELS` entries, or else None."""
    if column_data.texts is None or len(column_data.texts) > MAX_INSPECTED_LEVELS:
        return None
    return column_data.get_levels()


def _iter_column_notes(column: Column) -> Iterator[str]:
    """Yield the upload notes on `column`: renaming, how it was read, invalid cells and NA levels."""
    metadata, column_data = column.metadata, column.read()
    if metadata.name != metadata.header:
        subject = f"Column {quote_text(metadata.header)}" if metadata.header else "A column with no header"
        yield f"{subject} is named {metadata.name} in models."
    yield from (f"In the column {metadata.name}, {note}." for note in column_data.notes)
    if column_data.cell_error:
        yield f"{metadata.name} cannot be used yet: {column.make_validation_error(column_data.cell_error)}."
    elif column_data.level_error:
        yield f"{metadata.name} cannot be used as a group: {column_data.level_error.detail}."
    elif column_data.parse_error and column_data.is_mostly_numeric:
        error = column.make_validation_error(column_data.parse_error)
        yield f"{metadata.name} is text, not numbers: {error}."
    elif markers := set(MISSING_VALUE_MARKERS).intersection(_get_levels_within_limit(column_data) or ()):
        yield f"In the text column {metadata.name}, {quote_text(min(markers))} is a level, not an empty cell."
