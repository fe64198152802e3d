"""Conversion of the Arrow columns of a `RawTable` to numbers, dates or text."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sledge.spec.datasets import ReadOptions

from .column_data import ColumnData
from .dates import make_date_column
from .decimal_separators import detect_decimal_separator
from .number_parsing import parse_column
from .raw_table import RawTable, to_floats, to_string_list, trim_strings
from .spellings import normalize_levels
from .table import make_table_error
from .text_columns import interpret_texts

_THREAD_COUNT = 4
_EXACT_INTEGER_LIMIT = 2**53


def convert_columns(raw_table: RawTable, options: ReadOptions) -> list[ColumnData]:
    """Infer the type of each column of `raw_table`, and convert its cells."""
    string_arrays = [array for array in raw_table.columns if array.type == pa.string()]
    table_separator = detect_decimal_separator(string_arrays) if string_arrays else None

    def convert_array(array: Any) -> ColumnData:
        if array.type == pa.string():
            column_data = parse_column(array, options, table_separator, raw_table.delimiter)
        else:
            column_data = _convert_typed_array(array)
        return normalize_levels(interpret_texts(column_data, options.date_order), options.spellings)

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(convert_array, raw_table.columns))


def _convert_typed_array(array: Any) -> ColumnData:
    """Convert a non-string Arrow array to numbers or dates. Categories and inexact integers become text."""
    arrow_type = array.type
    if pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type) or pa.types.is_null(arrow_type):
        return ColumnData(to_floats(array))
    if pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return make_date_column(array.to_numpy(zero_copy_only=False).astype("datetime64[us]"))
    if pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type):
        numbers = to_floats(array)
        if pa.types.is_decimal(arrow_type) or not (abs(numbers) >= _EXACT_INTEGER_LIMIT).any():
            return ColumnData(numbers)
    try:
        encoded = array if pa.types.is_dictionary(arrow_type) else pc.dictionary_encode(array)
        dictionary, indices = encoded.dictionary, encoded.indices
        if not encoded.type.ordered:  # An unused level of an ordered category still has a rank.
            used_indices = pc.unique(indices).drop_null().sort()
            dictionary, indices = dictionary.take(used_indices), pc.index_in(indices, used_indices)
        # Re-encode, because trimming can merge dictionary entries.
        texts = pc.dictionary_encode(trim_strings(dictionary.cast(pa.string())))
    except pa.ArrowException:
        raise make_table_error(
            f"A column has the type {arrow_type}, which is neither numbers, dates nor text."
        ) from None
    return ColumnData.from_dictionary(
        to_string_list(texts.dictionary),
        to_floats(texts.indices.take(indices)),
        is_ordered=encoded.type.ordered,
    )
