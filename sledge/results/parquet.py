"""Export of draws as Parquet, streamed one row group at a time.

The writer's memory grows with columns times row groups, so a wide table needs few, large row groups. Each is
therefore staged in one temporary file and encoded into another.
"""

import mmap
import tempfile
from collections.abc import Iterator
from math import ceil
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from sledge.results.draw_table import DrawTable
from sledge.results.formats import DTYPES, EMPTY_CHUNK, cast_to_dtype, stream_and_truncate
from sledge.results.parts import VALUE_DTYPE
from sledge.spec.limits import BATCH_VALUES
from sledge.spec.result_limits import MAX_PARQUET_CHUNKS, ROW_GROUP_VALUES

# Random doubles are incompressible and rarely repeat, and integer columns are few.
_WRITER_OPTIONS = {
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": False,
    "store_schema": False,
}


def export_parquet(table: DrawTable) -> Iterator[bytes]:
    """Stream `table` as a Parquet file with one row per draw."""
    types = (
        pa.from_numpy_dtype(DTYPES[kind])
        for kind, column_slice in table.group_columns_by_kind()
        for _ in range(column_slice.start, column_slice.stop)
    )
    schema = pa.schema(zip(table.get_header(), types, strict=True))
    max_row_groups = max(1, MAX_PARQUET_CHUNKS // table.column_count)
    rows_per_group = max(1, ROW_GROUP_VALUES // table.column_count, ceil(table.row_count / max_row_groups))
    with tempfile.TemporaryFile() as staging_file, tempfile.TemporaryFile() as output_file:
        sink = _PageReleasingWriter(output_file)
        with pq.ParquetWriter(sink, schema, **_WRITER_OPTIONS) as writer:
            for start in range(0, table.row_count, rows_per_group):
                rows = range(start, min(start + rows_per_group, table.row_count))
                staging_file.seek(0)
                for kind, columns in table.iter_column_blocks(rows, BATCH_VALUES):
                    staging_file.write(cast_to_dtype(columns, "int" if kind == "bool" else kind).data)
                    yield EMPTY_CHUNK
                staging_file.flush()
                sink.source = mmap.mmap(staging_file.fileno(), 0, access=mmap.ACCESS_READ)
                writer.write_table(_wrap_as_arrow_table(sink.source, schema, len(rows)), len(rows))
                yield from stream_and_truncate(output_file)
        yield from stream_and_truncate(output_file)


def _wrap_as_arrow_table(source: mmap.mmap, schema: pa.Schema, row_count: int) -> pa.Table:
    """Wrap the memory map `source`, which holds contiguous columns of 8-byte values, as an Arrow table."""
    buffer, column_bytes = pa.py_buffer(source), row_count * VALUE_DTYPE.itemsize
    columns = []
    for index, arrow_type in enumerate(schema.types):
        storage_type = arrow_type if arrow_type == pa.float64() else pa.int64()
        columns.append(
            pa.Array.from_buffers(
                storage_type, row_count, [None, buffer.slice(index * column_bytes, column_bytes)]
            ).cast(arrow_type)
        )
    return pa.Table.from_arrays(columns, schema=schema)


class _PageReleasingWriter:
    """A Parquet output stream that periodically releases the pages of `source` to bound resident memory."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.source: mmap.mmap | None = None
        self._file = file
        self._bytes_since_release = 0

    def write(self, data: bytes) -> None:
        """Append `data` to the file, and release the pages of `source` after each batch of bytes."""
        self._bytes_since_release += self._file.write(data)
        if self.source and self._bytes_since_release >= BATCH_VALUES * VALUE_DTYPE.itemsize:
            self.source.madvise(mmap.MADV_DONTNEED)
            self._bytes_since_release = 0
