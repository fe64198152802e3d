"""Parsers for the self-describing table formats, Parquet and JSON."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import parquet
from pydantic_core import from_json, to_json

from sledge.spec.datasets import MAX_UNCOMPRESSED_BYTES

from .column_data import quote_text
from .raw_table import RawTable, check_table_size, trim_strings
from .table import RowIndex, make_table_error

_JSON_FORMS = 'a list of rows, [{"x": 1}, {"x": 2}], or an object of columns, {"x": [1, 2]}'


def read_parquet(body: memoryview) -> RawTable:
    """Read the scalar columns of a Parquet file, after checking its metadata against the size limits."""
    try:
        metadata = parquet.read_metadata(pa.BufferReader(body))
        check_table_size(metadata.num_columns, metadata.num_rows)
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        if sum(group.total_byte_size for group in row_groups) > MAX_UNCOMPRESSED_BYTES:
            raise make_table_error(
                f"The uncompressed Parquet data exceed the limit of {MAX_UNCOMPRESSED_BYTES:,} bytes."
            )
        fields = [field for field in metadata.schema.to_arrow_schema() if _is_scalar_type(field.type)]
        scalar_names = [field.name for field in fields]
        # Read as dictionaries, so that a long string repeated in every row is allocated once. A category is
        # one already, and `read_dictionary` would clear its ordered flag.
        plain_names = [field.name for field in fields if not pa.types.is_dictionary(field.type)]
        file = parquet.ParquetFile(pa.BufferReader(body), metadata=metadata, read_dictionary=plain_names)
        table = file.read(scalar_names, use_threads=False)
        columns = [column.combine_chunks() for column in table.columns]
    except (pa.ArrowException, OSError) as error:
        raise make_table_error(f"The Parquet file is corrupt: {error}") from None
    skipped_names = [name for name in file.schema_arrow.names if name not in table.column_names]
    notes = [
        f"Column {quote_text(name)} contains lists, structures or bytes, and was skipped."
        for name in skipped_names
    ]
    return RawTable(table.column_names, columns, RowIndex(table.num_rows), notes)


def _is_scalar_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type` is neither nested nor binary."""
    return not (pa.types.is_nested(arrow_type) or "binary" in str(arrow_type))


def read_json(text: memoryview) -> RawTable:
    """Parse a JSON table: a list of row objects or an object of column lists."""
    try:
        document = from_json(bytes(text), allow_inf_nan=True)
    except ValueError as error:
        raise make_table_error(f"The table is not valid JSON: {error}. It must be {_JSON_FORMS}.") from None
    if isinstance(document, list) and all(isinstance(row, dict) for row in document):
        headers = dict.fromkeys(header for row in document for header in row)
        check_table_size(len(headers), len(document))
        document = {header: [row.get(header) for row in document] for header in headers}
    if not isinstance(document, dict):
        raise make_table_error(f"A JSON table must be {_JSON_FORMS}.")
    if all(isinstance(cells, dict) for cells in document.values()):  # The default form of pandas.
        keys = dict.fromkeys(key for cells in document.values() for key in cells)
        check_table_size(len(document), len(keys))
        document = {header: [cells.get(key) for key in keys] for header, cells in document.items()}
    row_count = None
    for header, cells in document.items():
        if not isinstance(cells, list):
            raise make_table_error(
                f"{quote_text(header)} is not a list of cells. A JSON table must be {_JSON_FORMS}."
            )
        if row_count not in (None, len(cells)):
            raise make_table_error(
                f"Column {quote_text(header)} has {len(cells):,} rows, but the first has {row_count:,}."
            )
        row_count = len(cells)
    check_table_size(len(document), row_count or 0)
    return RawTable(list(document), list(map(_to_arrow_array, document.values())), RowIndex(row_count or 0))


def _to_arrow_array(cells: list[Any]) -> Any:
    """Convert JSON values to a numeric Arrow array if possible, or else to an array of trimmed strings."""
    if set(map(type, cells)) <= {int, float, type(None)}:
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(cells)
    texts = [cell if cell is None or isinstance(cell, str) else to_json(cell).decode() for cell in cells]
    return trim_strings(pa.array(texts, pa.string()))
