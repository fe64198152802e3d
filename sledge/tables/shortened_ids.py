"""Detection of numbers that may be IDs whose last digits were lost, such as Excel's 1.23457E+15."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .column_data import CellError, ColumnData, quote_text
from .raw_table import get_string_bytes, match_pattern

_MIN_SHORTENED_NUMBER = 1e11
"""Excel's general format writes six significant digits of a number that is at least this large."""
_EXACT_FLOAT_LIMIT = 2.0**53
_SHORTENED_PATTERN = (
    r"^[1-9]([.,][0-9]{1,9})?E\+0?1[1-4]$"  # Excel. R and pandas write e, and keep these digits.
    r"|^[1-9]([.,][0-9]+)?[eE]\+0?(1[5-9]|[2-9][0-9])$"
)


def find_shortened_id(array: Any, column: ColumnData) -> CellError | None:
    """Return the first cell of the Arrow `array` that may be a rounded ID. `column` is its conversion."""
    if column.is_date or (column.texts is None and not (column.values >= _MIN_SHORTENED_NUMBER).any()):
        return None
    if pa.types.is_floating(array.type):
        is_shortened = np.isfinite(column.values) & (column.values >= _EXACT_FLOAT_LIMIT)
    elif array.type == pa.string() and (get_string_bytes(array) == ord("+")).any():
        is_shortened = match_pattern(array, _SHORTENED_PATTERN)
    else:
        return None
    if not is_shortened.any():
        return None
    row = int(is_shortened.argmax())
    return CellError(
        row,
        f"is {quote_text(pc.cast(array[row], pa.string()).as_py())}, which may be an ID that lost its last "
        "digits, so distinct IDs would become one level. Export the column as text with all its digits or, "
        "if the values are exact, upload the table with spellings=keep",
    )
