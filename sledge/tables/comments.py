"""Classification of rows that start with # below the header: comments, or data with labels such as #12."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sledge.spec.datasets import RowPolicy

from .cell_markers import is_spreadsheet_error
from .column_data import Bools, Ints, quote_text
from .decimal_separators import NUMBER_LIKE_PATTERN
from .raw_table import match_pattern, to_mask
from .records import PROSE_COMMENT_PATTERN
from .table import make_table_error

_NUMBER_PATTERN = f"^{NUMBER_LIKE_PATTERN}$"


def is_comment_line(text: str, policy: RowPolicy | None) -> bool:
    """Return whether the row `text`, which has the wrong number of cells, is a comment."""
    if policy == "keep" or not text.startswith("#") or "\n" in text.rstrip():
        return False
    return policy == "drop" or not (
        text[1:2].isdecimal() or is_spreadsheet_error(re.split("[,;|\t]", text)[0])
    )


def find_comment_rows(columns: list[Any], row_numbers: Ints, policy: RowPolicy | None) -> Bools:
    """Return a mask of the comments among rows with the right number of cells.

    Without a `policy`, raise `InvalidJobError` for a row that could be data or a commented-out row of data.
    """
    is_marked = to_mask(pc.starts_with(columns[0], "#"))
    if policy == "keep" or not is_marked.any():
        return np.zeros_like(is_marked)
    errors = list(filter(is_spreadsheet_error, pc.unique(columns[0].filter(is_marked)).to_pylist()))
    if errors:
        is_marked &= ~to_mask(pc.is_in(columns[0], pc.cast(errors, columns[0].type)))
    if policy == "drop" or not is_marked.any():
        return is_marked
    first_cells, *other_columns = (column.filter(is_marked) for column in columns)
    has_cells, has_numbers = np.zeros((2, len(first_cells)), bool)
    for column in other_columns:
        has_cells |= to_mask(column.is_valid())
        has_numbers |= match_pattern(column, _NUMBER_PATTERN)
    is_prose = match_pattern(first_cells, f"^{PROSE_COMMENT_PATTERN}")
    is_comment = is_prose & ~has_numbers
    unmarked_cells = columns[0].filter(~is_marked).drop_null()
    if other_columns and len(unmarked_cells):
        is_comment |= ~has_cells & ~match_pattern(first_cells, "^#[0-9]")
    remainders = pc.utf8_ltrim(first_cells, "# ")
    resembles_data = to_mask(pc.is_in(remainders, unmarked_cells))
    if len(unmarked_cells) and match_pattern(unmarked_cells, _NUMBER_PATTERN).all():
        resembles_data |= match_pattern(remainders, _NUMBER_PATTERN)
    if not len(unmarked_cells) and match_pattern(remainders, "^[0-9]+$").all():
        return np.zeros_like(is_marked)  # Every row has a label such as "# 12".
    if (is_ambiguous := ~is_comment & (is_prose | resembles_data)).any():
        index = int(is_ambiguous.argmax())
        detail = (
            f"Row {row_numbers[is_marked][index]} starts with {quote_text(first_cells[index].as_py())}, and "
            "could be a comment or data. Upload the table with comments=drop or comments=keep."
        )
        raise make_table_error(detail, "comments")
    is_marked[is_marked] = is_comment
    return is_marked
