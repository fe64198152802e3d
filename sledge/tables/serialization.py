"""The stored format of a table: one blob whose columns can be read independently.

The blob holds the length of a JSON header (8 bytes, little-endian), the header, and then each column: its
values as little-endian doubles, followed by five more fields of its `ColumnData` as a JSON array. A
sixth, the message of `level_error`, is present only if there is one. The column's type is in the header.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import orjson
from pydantic import BaseModel

from sledge.errors import Problem
from sledge.spec.datasets import Dataset

from .column_data import CellError, ColumnData
from .table import DATASET_POINTER, Column, RowIndex

RangeReader = Callable[[int, int], bytes]
"""Reads a byte range, given its offset and size."""

_LENGTH_BYTES = 8
_VALUE_DTYPE = np.dtype("<f8")


class TableHeader(BaseModel):
    """The JSON header of a stored table. `runs` is `RowIndex.runs`."""

    dataset: Dataset
    owner: str
    digest: str = ""
    """The hash of the upload request, if it had an idempotency key."""
    runs: Sequence[Sequence[int]] = ()
    ends: list[int] = []
    """The end offset of each column, relative to the end of the header."""


def serialize_table(header: TableHeader, columns: Sequence[Column]) -> list[bytes | memoryview]:
    """Encode `header` and `columns` as the byte strings whose concatenation is the stored blob."""
    pieces: list[bytes | memoryview] = []
    for column_data in (column.load() for column in columns):
        pieces.append(np.ascontiguousarray(column_data.values, _VALUE_DTYPE).view(np.uint8).data)
        other_fields = [
            column_data.texts,
            column_data.parse_error,
            column_data.is_mostly_numeric,
            column_data.is_ordered,
            column_data.cell_error,
            *([column_data.level_error.detail] if column_data.level_error else []),
        ]
        pieces.append(orjson.dumps(other_fields))
    ends = list(accumulate(map(len, pieces)))[1::2]
    header_json = header.model_copy(update={"ends": ends}).model_dump_json().encode()
    return [len(header_json).to_bytes(_LENGTH_BYTES, "little"), header_json, *pieces]


def deserialize_table(read: RangeReader) -> tuple[TableHeader, list[Column]]:
    """Read a stored table's header, and return it with columns that load lazily through `read`."""
    length = int.from_bytes(read(0, _LENGTH_BYTES), "little")
    header = TableHeader.model_validate_json(read(_LENGTH_BYTES, length))
    rows = RowIndex(header.dataset.rows, header.runs)

    def read_column(column_type: str, start: int, end: int) -> ColumnData:
        stored = read(_LENGTH_BYTES + length + start, end - start)
        values = np.frombuffer(stored, _VALUE_DTYPE, rows.count)
        other_fields = orjson.loads(stored[values.nbytes :])
        texts, parse_error, is_mostly_numeric, is_ordered, cell_error, *level_errors = other_fields
        return ColumnData(
            values,
            texts,
            parse_error and CellError(**parse_error),
            is_mostly_numeric,
            is_ordered,
            cell_error and CellError(**cell_error),
            Problem(level_errors[0], DATASET_POINTER) if level_errors else None,
            is_date=column_type == "date",
            has_numeric_type=texts is not None and column_type in ("integer", "real"),
        )

    extents = zip(header.dataset.columns, [0, *header.ends], header.ends, strict=False)
    return header, [
        Column(metadata, rows, partial(read_column, metadata.type, start, end))
        for metadata, start, end in extents
    ]
