"""Functions that the table tests share."""

import io

import pyarrow as pa
from pyarrow import parquet

from sledge.spec.datasets import ReadOptions
from sledge.tables.reading import read_table


def parse_table(body, **options):
    return read_table(body.encode() if isinstance(body, str) else body, ReadOptions(**options))


def get_column(table, name):
    [column] = [column for column in table.columns if column.metadata.name == name]
    return column


def get_column_values(table):
    """Return the cells of each column of `table` as Python values, by column name."""

    def decode_column(column):
        column_data = column.get_validated_data()
        return (
            [column_data.texts[int(index)] for index in column_data.values]
            if column_data.texts
            else column_data.values.tolist()
        )

    return {column.metadata.name: decode_column(column) for column in table.columns}


def encode_parquet(columns, **options):
    parquet.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()
