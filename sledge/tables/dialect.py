"""Detection of the structure of a delimited text file: its header row, row names and quoting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sledge.spec.datasets import ReadOptions

from .cell_markers import MISSING_VALUE_MARKERS
from .delimiters import detect_delimiter
from .records import (
    PROSE_COMMENT_PATTERN,
    CsvRecord,
    clear_comments,
    get_modal_width,
    is_number,
    parse_records,
)
from .table import make_table_error


@dataclass(frozen=True)
class CsvDialect:
    """The detected structure of a delimited file. `preamble` holds the rows above the header."""

    delimiter: str
    preamble: list[CsvRecord]
    header: CsvRecord
    column_count: int
    """The number of cells in a data row. Trailing delimiters can make it exceed the header's cell count."""
    has_row_names: bool
    """Whether each row starts with a cell that has no header, as R's write.table writes it."""
    has_quoted_text: bool
    """Whether the file quotes all text, as R does, so that NA without quotes is a missing value."""


def detect_dialect(prefix: str, options: ReadOptions) -> CsvDialect:
    """Detect the delimiter and header row from the file's `prefix`, unless `options` set them."""
    delimiter = detect_delimiter(prefix, options)
    records = parse_records(prefix, delimiter)
    if not any(record.non_empty_cells for record in records):
        raise make_table_error("The file is empty. With curl, send it as --data-binary @table.csv.")
    uncommented = clear_comments(records)
    if options.header_row:
        header_index = options.header_row - 1
    else:
        header_index = _detect_header_index(uncommented)
        header_index = _find_commented_header(records, uncommented, header_index, delimiter)
    if header_index >= len(records) or not records[header_index].non_empty_cells:
        raise make_table_error(f"Row {header_index + 1} is empty, so it cannot be the header.", "header_row")
    header = _remove_comment_mark(records[header_index], delimiter)
    if not options.header_row and all(map(is_number, header.non_empty_cells)):
        detail = (
            f"Row {header_index + 1} holds only numbers, so the file seems to have no header. "
            f"Add a row of names, or set header_row={header_index + 1} if these are the names."
        )
        raise make_table_error(detail, "header_row")
    rows = [record for record in uncommented[header_index + 1 :] if record.non_empty_cells]
    width, _ = get_modal_width([header, *rows])
    return CsvDialect(
        delimiter,
        records[:header_index],
        header,
        column_count=max(width, len(header.non_empty_cells)),
        has_row_names=width == len(header.cells) + 1 and _has_row_names(header, rows, delimiter),
        has_quoted_text=header.is_quoted and any('"' in row.text for row in rows),
    )


def _remove_comment_mark(record: CsvRecord, delimiter: str) -> CsvRecord:
    """Drop a leading # that spaces separate from the column names, as NumPy's savetxt writes it."""
    return (
        replace(record, cells=record.cells[1:]) if delimiter == " " and record.cells[:1] == ["#"] else record
    )


def _find_commented_header(
    records: Sequence[CsvRecord], uncommented: Sequence[CsvRecord], first_index: int, delimiter: str
) -> int:
    """Return `first_index`, or the index above it if that row is a header that starts with #."""
    if first_index == 0 or not records[first_index - 1].text.startswith("#"):
        return first_index
    comment, first = _remove_comment_mark(records[first_index - 1], delimiter), records[first_index]
    if len(comment.non_empty_cells) < len(first.non_empty_cells) or len(comment.cells) != len(first.cells):
        return first_index
    later_rows = [row for row in uncommented[first_index + 1 :] if len(row.cells) == len(first.cells)]
    numeric_indices = {index for row in later_rows for index, cell in enumerate(row.cells) if is_number(cell)}
    if numeric_indices:
        non_names = ("", *MISSING_VALUE_MARKERS)
        is_data = all(is_number(first.cells[i]) or first.cells[i] in non_names for i in numeric_indices)
    else:
        is_data = first.has_numbers or not re.match(PROSE_COMMENT_PATTERN, comment.text)
    return first_index - 1 if is_data else first_index


def _has_row_names(header: CsvRecord, rows: Sequence[CsvRecord], delimiter: str) -> bool:
    """Return whether the extra cell of each of `rows` is a row name, and not part of a split cell."""
    rows = [row for row in rows if len(row.cells) == len(header.cells) + 1]
    names, last_cells = [row.cells[0] for row in rows], [row.cells[-1] for row in rows]
    is_quoted = header.is_quoted and all(row.text.startswith('"') for row in rows)
    if len(set(filter(None, names))) < len(names) or not (any if is_quoted else all)(last_cells):
        return False
    is_numbered = all(map(str.isdecimal, names))
    neighbors = [" ".join(pair) for row in rows for pair in pairwise(row.cells)]
    if delimiter == ",":
        has_decimal_comma = any(re.fullmatch(r"-?\d+ \d+", pair) for pair in neighbors)
        return is_quoted and (is_numbered or not has_decimal_comma)
    if delimiter == " ":
        has_date_and_time = any(re.fullmatch(r"[-/.\d]+ \d+:[\d:.]+", pair) for pair in neighbors)
        return (is_quoted or is_numbered) and not has_date_and_time
    return True


def _detect_header_index(records: Sequence[CsvRecord]) -> int:
    """Return the index of the header in `records`, skipping titles and notes that fill too few columns."""
    width, _ = get_modal_width(records)
    non_empty_indices = [index for index, record in enumerate(records) if record.non_empty_cells]
    first, *rows = (records[index] for index in non_empty_indices)
    if len(first.cells) == width - 1 and all(
        row.cells[0].isdecimal() or (first.is_quoted and row.text.startswith('"') and not row.is_quoted)
        for row in rows
    ):
        return non_empty_indices[0]  # A header above row names, which may be as short as a title.
    modal_rows = [record.cells for record in records if len(record.cells) == width]
    used_column_count = sum(map(any, zip(*modal_rows, strict=True)))
    if used_column_count == 1:
        return _detect_single_column_header_index(records, non_empty_indices)

    def count_names(index: int) -> int:
        cells = records[index].cells
        # An exported data frame has an empty header for its index column.
        return len(records[index].non_empty_cells) + (len(cells) > 1 and not cells[0] and bool(cells[1]))

    candidates = [index for index in non_empty_indices if 2 * count_names(index) > used_column_count]
    candidates = candidates or non_empty_indices
    header_index = candidates[0]
    for index in candidates[1:]:
        if count_names(header_index) >= used_column_count or (
            records[index].has_numbers and not records[header_index].has_numbers
        ):
            break
        if count_names(index) > count_names(header_index) and not records[index].has_numbers:
            header_index = index
    # Unquoted decimal commas make data rows wider than the header, so a data row may have been selected.
    is_data = all(map(is_number, records[header_index].non_empty_cells))
    if is_data and header_index and len(records[header_index - 1].non_empty_cells) > 1:
        return header_index - 1
    return header_index


def _detect_single_column_header_index(records: Sequence[CsvRecord], non_empty_indices: list[int]) -> int:
    """Return the index of the header of a one-column file, in which a title is as wide as the header."""
    indices = [
        index for index in non_empty_indices if records[index].non_empty_cells[0] not in MISSING_VALUE_MARKERS
    ]
    first_numeric = next(
        (position for position, index in enumerate(indices) if records[index].has_numbers), 0
    )
    # A title is followed by an empty row or has several words. Otherwise the first row is the header, and
    # later text is a typo among the numbers.
    has_title = first_numeric > 1 and (
        indices[1] > indices[0] + 1 or " " in records[indices[0]].non_empty_cells[0]
    )
    return indices[first_numeric - 1] if has_title else non_empty_indices[0]
