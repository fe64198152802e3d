"""Interpretation of text columns, shared by table files and inline JSON lists. It does not import Arrow."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sledge.spec.datasets import DateOrder

from .cell_markers import is_spreadsheet_error
from .column_data import CellError, ColumnData, quote_text
from .dates import parse_dates


def encode_texts(cells: Sequence[str], *, detect_dates: bool = True) -> ColumnData:
    """Encode the non-empty strings `cells` as a text or date column. The caller must check `cell_error`."""
    index_by_text = {text: index for index, text in enumerate(dict.fromkeys(cells))}
    indices = np.fromiter(map(index_by_text.__getitem__, cells), float, len(cells))
    column = interpret_texts(
        ColumnData.from_dictionary(list(index_by_text), indices), None if detect_dates else "none"
    )
    if (is_missing := np.isnan(column.values)).any():
        row = int(is_missing.argmax())
        return replace(column, cell_error=CellError(row, f"is {quote_text(cells[row])}, which is not a date"))
    return column


def interpret_texts(column: ColumnData, date_order: DateOrder | None) -> ColumnData:
    """Convert a text `column` of dates to a date column, and record a spreadsheet error as `cell_error`."""
    if not column.texts or not column.parse_error or column.is_date:
        return column
    column = parse_dates(column, date_order)
    joined = "" if column.is_date else "".join(column.texts or ())
    if "#" not in joined and ":5" not in joined and ":7" not in joined:
        return column
    for index, text in enumerate(column.texts or ()):
        if is_spreadsheet_error(text) and (column.values == index).any():
            reason = "which is a spreadsheet error value. Correct the cell or remove its row"
            return replace(column, cell_error=column.make_cell_error(index, reason))
    return column
