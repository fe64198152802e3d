"""IDs that lost digits on export are rejected as levels, and remain valid as numbers."""

import pytest

from sledge.errors import InvalidJobError
from tests.tables.helpers import encode_parquet, parse_table


@pytest.mark.parametrize(
    "cells",
    [
        ["4711", "1.23457E+15", "1.23457E+15"],
        ["4711", "1,23457E+11", "1,23457E+11"],
        ["4711", "1.23456789012346E+017", "4712"],
        ["4711", "1.23456789012346e+17", "4712"],
        ["AB12", "4E+12", "AB13"],
    ],
)
def test_shortened_id_is_rejected_as_a_level(cells):
    text = "id;site\n" + "".join(f"{cell};a\n" for cell in cells)
    with pytest.raises(InvalidJobError, match=r"column 'id', row 3 of the file.*lost its last digits"):
        parse_table(text).columns[0].get_validated_data().factorize()
    levels, _ = parse_table(text, spellings="keep").columns[0].get_validated_data().factorize()
    assert len(levels) == len(set(cells))


def test_inexact_float_is_rejected_as_a_level():
    [column] = parse_table(encode_parquet({"id": [1.0, 1234567890123456789.0]})).columns
    with pytest.raises(InvalidJobError, match=r"row 2.*lost its last digits"):
        column.get_validated_data().factorize()


def test_shortened_number_is_a_number():
    assert parse_table("gdp\n1.23457E+12\n980\n").columns[0].get_numbers().tolist() == [1.23457e12, 980]


@pytest.mark.parametrize(
    "cell", ["1e+05", "1e+12", "1.23456789012E+11", "123456789012", "1234567890123456789"]
)
def test_exact_id_is_a_level(cell):
    assert len(parse_table(f"id\n{cell}\n7\n").columns[0].get_validated_data().factorize()[0]) == 2
