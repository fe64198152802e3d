"""The format-independent output of the file parsers, and helpers for Arrow string arrays."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sledge.spec.datasets import MAX_CELLS, MAX_COLUMNS
from sledge.spec.limits import ENCODING_BATCH_VALUES

from .column_data import Bools, Floats, Ints
from .table import RowIndex, make_table_error

StringArray = Any
"""A pyarrow array of strings."""


@dataclass(frozen=True)
class RawTable:
    """Headers and Arrow columns, before type inference."""

    headers: list[str]
    columns: list[Any]
    """Arrow arrays. String arrays have been processed by `trim_strings`."""
    rows: RowIndex
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None
    """The delimiter of a text file, which is evidence of its locale."""

    def drop_rows(self, indices: Ints, note: str) -> Self:
        """Return a copy without the rows at `indices`, and with `note` added."""
        kept_indices = np.delete(np.arange(self.rows.count), indices)
        return replace(
            self,
            columns=[column.take(kept_indices) for column in self.columns],
            rows=RowIndex.from_row_numbers(self.rows.get_row_numbers()[kept_indices]),
            notes=[*self.notes, note],
        )


def get_string_bytes(texts: Any) -> NDArray[np.uint8]:
    """Return the data buffer of an Arrow string array, for scans that are much faster than per cell."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)


def trim_strings(texts: Any) -> Any:
    """Strip whitespace from each string of an Arrow array, and replace empty strings with null."""
    if get_string_bytes(texts).view(np.int8).min(initial=ord("!")) <= ord(
        " "
    ):  # Non-ASCII bytes are negative as int8, so they also take this branch.
        texts = pc.utf8_trim_whitespace(texts)
    is_empty = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(is_empty, None, texts) if pc.any(is_empty).as_py() else texts


def match_pattern(texts: StringArray, pattern: str) -> Bools:
    """Return a boolean mask of the `texts` that contain a match of the regular expression `pattern`."""
    return to_mask(pc.match_substring_regex(texts, pattern))


def to_mask(booleans: Any) -> Bools:
    """Convert an Arrow array of `booleans` to a NumPy array, with False for null."""
    mask: Bools = booleans.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def to_string_list(texts: StringArray) -> list[str]:
    """Convert `texts` to a Python list in chunks, because the conversion holds the GIL."""
    starts = range(0, len(texts), ENCODING_BATCH_VALUES)
    return [text for start in starts for text in texts[start : start + ENCODING_BATCH_VALUES].to_pylist()]


def to_floats(array: Any) -> Floats:
    """Cast an Arrow array to a float64 NumPy array, with NaN for null."""
    floats: Floats = pc.cast(array, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def check_table_size(column_count: int, row_count: int) -> None:
    """Raise `InvalidJobError` if the table exceeds `MAX_COLUMNS` or `MAX_CELLS`."""
    if column_count > MAX_COLUMNS:
        raise make_table_error(f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if column_count * row_count > MAX_CELLS:
        raise make_table_error(
            f"The table has {column_count * row_count:,} cells, and the limit is {MAX_CELLS:,}."
        )
