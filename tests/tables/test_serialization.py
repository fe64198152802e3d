"""The stored format of a table."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from sledge.errors import InvalidJobError
from sledge.spec.datasets import Dataset, ReadOptions
from sledge.tables.serialization import TableHeader, deserialize_table, serialize_table
from tests.tables.helpers import parse_table

RELEASED_BLOB = (
    b'\xd5\x01\x00\x00\x00\x00\x00\x00{"dataset":{"id":"0","name":null,"created_at":"2027-01-01T00:00:00Z",'
    b'"rows":3,"columns":[{"name":"town","header":"town","type":"text","empty_cells":0,"level_count":2,"lev'
    b'els":["BONN","Bonn"]},{"name":"y","header":"y","type":"real","empty_cells":1,"level_count":null,"leve'
    b'ls":null},{"name":"day","header":"day","type":"text","empty_cells":0,"level_count":2,"levels":["1/2/2'
    b'6","12/30/25"]}],"notes":[]},"owner":"red","digest":"","runs":[[0,2],[1,4]],"ends":[269,321,444]}\x00'
    b'\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xf0?\x00\x00\x00\x00\x00\x00\x00\x00[["Bonn","BO'
    b'NN"],{"row":0,"complaint":"is \'Bonn\', which is not a number"},false,false,{"row":1,"complaint":"is '
    b"'BONN', and another row has 'Bonn'. Upload the table with spellings=merge if such labels are one leve"
    b'l, or else with spellings=keep"}]\x00\x00\x00\x00\x00\x00\xf8?\x00\x00\x00\x00\x00\x00\xf8\x7f\x00'
    b"\x00\x00\x00\x00\x00\x00@[null,null,false,false,null]\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
    b'\x00\x00\xf0?\x00\x00\x00\x00\x00\x00\x00\x00[["1/2/26","12/30/25"],{"row":0,"complaint":"is \'1/2/26'
    b"', which is not a number\"},false,false,null]"
)
"""A dataset as the first release stored it."""


def serialize_to_blob(table):
    metadata = [column.metadata for column in table.columns]
    dataset = Dataset(
        id="0", name=None, created_at=datetime.now(UTC), rows=table.rows.count, columns=metadata, notes=[]
    )
    return b"".join(serialize_table(TableHeader(dataset=dataset, owner="red"), table.columns))


def open_blob(blob):
    return deserialize_table(lambda offset, size: blob[offset : offset + size])


def test_column_errors_round_trip_with_stable_json_keys():
    table = parse_table("town\nBonn\nBONN\nBonn\n")
    blob = serialize_to_blob(table)
    _, [restored] = open_blob(blob)

    assert b'[["Bonn","BONN"],{"row":0,"complaint":"' in blob
    assert restored.load().values.tolist() == [0, 1, 0]
    assert restored.load().cell_error == table.columns[0].load().cell_error


def test_level_error_round_trips():
    _, [restored] = open_blob(serialize_to_blob(parse_table("id\n1.23457E+15\n7\n")))
    with pytest.raises(InvalidJobError, match=r"column 'id'.*lost its last digits"):
        restored.get_validated_data().factorize()


def test_dates_and_codes_round_trip():
    table = parse_table("day,site,unclear\n1/1/2026,1.1,1/2/2026\n12/30/2025,1.10,2/1/2026\n")
    for column, restored in zip(table.columns, open_blob(serialize_to_blob(table))[1], strict=True):
        assert restored.load().values.tolist() == column.load().values.tolist()
        assert replace(restored.load(), values=None) == replace(column.load(), values=None, notes=())


def test_options_digest_matches_that_of_a_released_dataset():
    assert ReadOptions(decimal="comma").to_digest() == (
        '{"name":null,"delimiter":null,"decimal":"comma","header_row":null,"encoding":"utf-8","spellings":null}'
    )
    assert ReadOptions(totals="drop").to_digest() != ReadOptions().to_digest()


def test_released_dataset_opens_whole():
    header, columns = open_blob(RELEASED_BLOB)
    town, y, day = columns
    with pytest.raises(InvalidJobError, match=r"row 4 of the file \(data row 2\), is 'BONN'"):
        town.get_validated_data()
    np.testing.assert_array_equal(y.load().values, [1.5, np.nan, 2])
    assert (day.metadata.type, day.get_validated_data().texts) == ("text", ["1/2/26", "12/30/25"])
    assert b"".join(serialize_table(header, columns)) == RELEASED_BLOB
