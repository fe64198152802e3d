"""Parsing of the first rows of a delimited text file, from which its dialect is detected."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sledge.spec.datasets import SAMPLED_CHARACTERS, SAMPLED_ROWS

from .decimal_separators import NUMBER_LIKE_PATTERN

PROSE_COMMENT_PATTERN = r"#+(\s|$)"
"""The start of a comment that cannot be a label such as #12 or #news."""

is_number = re.compile(NUMBER_LIKE_PATTERN).fullmatch


@dataclass(frozen=True)
class CsvRecord:
    """One parsed row of the file prefix."""

    cells: list[str]
    text: str
    """The row as it is in the file, without its line break."""
    end: int
    """The character offset of the next record."""

    @property
    def non_empty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))

    @property
    def is_quoted(self) -> bool:
        """Whether every cell is in quotes."""
        return self.text.startswith('"') and self.text.count('"') >= 2 * len(self.cells)


def decode_prefix(text: memoryview) -> str:
    """Decode the part of the UTF-8 `text` from which the dialect is detected."""
    return str(text[:SAMPLED_CHARACTERS], "utf-8", "ignore")


def parse_records(prefix: str, delimiter: str) -> list[CsvRecord]:
    """Parse `SAMPLED_ROWS` records from `prefix`, besides any leading comments. Cells are stripped."""
    text = io.StringIO(prefix, newline="")
    records: list[CsvRecord] = []
    start = comment_count = 0
    with suppress(csv.Error):  # A cell above the csv module's size limit ends the sample.
        for cells in csv.reader(text, delimiter=delimiter, skipinitialspace=delimiter != " "):
            row_text, start = prefix[start : text.tell()].rstrip("\r\n"), text.tell()
            comment_count += comment_count == len(records) and row_text[:1] in ("#", "")
            records.append(CsvRecord([cell.strip() for cell in cells], row_text, start))
            if len(records) == SAMPLED_ROWS + comment_count:
                break
    return records


def clear_comments(records: Sequence[CsvRecord]) -> list[CsvRecord]:
    """Remove the cells of the `records` that start with #, unless that would leave no table."""
    for pattern in ("#", PROSE_COMMENT_PATTERN):
        cleared = [replace(row, cells=[]) if re.match(pattern, row.text) else row for row in records]
        if sum(bool(record.non_empty_cells) for record in cleared) > 1:
            return cleared
    return list(records)


def get_modal_width(records: Sequence[CsvRecord]) -> tuple[int, float]:
    """Return the most common cell count of the non-empty `records`, and the fraction that have it."""
    widths = Counter(len(record.cells) for record in records if record.non_empty_cells)
    width = max(widths, key=lambda candidate: (widths[candidate], candidate), default=1)
    return width, widths[width] / max(widths.total(), 1)
