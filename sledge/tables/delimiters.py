"""Detection of the delimiter from a prefix of a delimited text file."""

import re

from sledge.spec.datasets import Delimiter, ReadOptions

from .cell_markers import MISSING_VALUE_MARKERS
from .date_layouts import has_date_layout
from .records import CsvRecord, clear_comments, decode_prefix, get_modal_width, is_number, parse_records

NO_DELIMITER = "\x1f"

_DELIMITERS: dict[Delimiter, str] = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ","}
"""In order of precedence: if two split a file consistently, the later one is assumed to be inside cells."""
_PADDING = re.compile(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^ \r\n])')
"""A quoted cell, or the spaces that align columns: all but one between cells, and all at a line's ends."""


def detect_delimiter(prefix: str, options: ReadOptions) -> str:
    """Return the delimiter with the most consistent cell count, or `NO_DELIMITER` for one column."""
    if options.delimiter:
        return " " if options.delimiter == "space" else _DELIMITERS[options.delimiter]
    if _is_space_delimited(_parse_table_records(prefix, " ", options)):
        return " "
    scores = {}
    for delimiter in _DELIMITERS.values():
        records = _parse_table_records(prefix, delimiter, options)
        width, fraction = get_modal_width(records)
        first_split_record = next((record for record in records if len(record.cells) > 1), None)
        if first_split_record is None:
            continue
        is_header_split = first_split_record is records[0]
        # Below a header without commas, "1,5" is a number with a decimal comma.
        is_decimal_comma = delimiter == "," and is_number(first_split_record.text.strip())
        if is_header_split or (width > 1 and not is_decimal_comma):
            scores[delimiter] = fraction if width > 1 else 0.0
    return max(scores, key=scores.__getitem__, default=NO_DELIMITER)


def remove_alignment(text: memoryview, options: ReadOptions) -> memoryview:
    """If `text` is a table whose columns are aligned with spaces, leave one space between its cells."""
    prefix = decode_prefix(text)
    if not re.search(r"(?m)^ | [ \r\n]", prefix):
        return text
    unpadded = _PADDING.sub(rb"\1", prefix.encode()).decode()
    if detect_delimiter(unpadded, options) != " ":
        return text
    # Two spaces may instead enclose an empty cell.
    padded_fraction, unpadded_fraction = (
        get_modal_width(
            [record for record in _parse_table_records(sample, " ", options) if record.cells][1:]
        )[1]
        for sample in (prefix, unpadded)
    )
    return memoryview(_PADDING.sub(rb"\1", text)) if unpadded_fraction >= padded_fraction else text


def _parse_table_records(prefix: str, delimiter: str, options: ReadOptions) -> list[CsvRecord]:
    """Return the non-empty records of `prefix` that are not comments, or all from `header_row` on."""
    records = parse_records(prefix, delimiter)
    if options.header_row:
        return [*records[options.header_row - 1 :][:1], *clear_comments(records[options.header_row :])]
    return [record for record in clear_comments(records) if record.non_empty_cells]


def _is_space_delimited(records: list[CsvRecord]) -> bool:
    """Return whether `records`, split at spaces, are a table and not words or another format."""
    rows = [record for record in records[1:] if record.non_empty_cells]
    width, fraction = get_modal_width(rows)
    if width < 2 or fraction <= 0.5 or width - len(records[0].cells) not in (0, 1):
        return False
    header = records[0]
    if re.search("[\t;|,]", re.sub('"[^"]*"', "", header.text)) or re.search('"[\t;|,]', rows[0].text):
        return False
    if header.is_quoted and (len(header.cells) > 1 or rows[0].text.startswith('"')):
        return True
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    if len(header.cells) == 1 or has_date_layout(rows[0].text):
        return False
    return any(
        any(map(is_number, cells))
        and all(is_number(cell) or cell in ("", *MISSING_VALUE_MARKERS) for cell in cells)
        for cells in columns
    )
