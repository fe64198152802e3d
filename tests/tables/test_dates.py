"""Date columns: their spellings, order and ambiguities."""

import json
from datetime import date, datetime

import pandas as pd
import pytest

from sledge.errors import InvalidJobError
from sledge.tables.column_data import factorize_jointly, has_known_order
from sledge.tables.text_columns import encode_texts
from tests.tables.helpers import encode_parquet, get_column_values, parse_table

DAYS = [date(2026, 6, 1), date(2025, 12, 30), date(2026, 1, 1), date(2025, 12, 31), date(2026, 6, 1)]
TIMES = [datetime(2026, 1, 1, 13, 5), datetime(2026, 1, 1, 0, 30, 7), datetime(2025, 12, 30, 12)]


def parse_cells(cells, **options):
    return parse_table("day;y\n" + "".join(f"{cell};a\n" for cell in cells), **options).columns[0]


def assert_equals_days(column_data):
    labels, indices = column_data.factorize()
    assert labels == ["2025-12-30", "2025-12-31", "2026-01-01", "2026-06-01"]
    assert indices.tolist() == [3, 0, 2, 1, 3]
    assert column_data.to_days().tolist() == [(day - date(1970, 1, 1)).days for day in DAYS]
    assert has_known_order([column_data])


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%-m/%-d", "%Y. %m. %d.", "%Y年%-m月%-d日", "%Y-%m-%dT00:00:00.000Z", "%Y-%b-%d"),
        *("%-m/%-d/%Y", "%-m/%-d/%y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d.%m.%y", "%-d. %-m. %Y"),
        *("%-d %b %Y", "%d-%b-%y", "%d%b%Y", "%b %-d, %Y", "%A, %B %-d, %Y", "%-m/%-d/%Y 12:00 AM"),
    ],
)
def test_spellings_give_chronological_levels_in_files_and_inline_lists(spelling):
    cells = [day.strftime(spelling) for day in DAYS]
    column = parse_cells(cells)
    assert column.metadata.type == "date"
    assert_equals_days(column.get_validated_data())
    assert_equals_days(encode_texts(cells))


@pytest.mark.parametrize(
    "body",
    [
        encode_parquet({"day": DAYS}),
        encode_parquet({"day": [str(day) for day in DAYS]}),
        encode_parquet(pd.DataFrame({"day": pd.to_datetime(DAYS)})),
        encode_parquet(pd.DataFrame({"day": pd.to_datetime(DAYS).tz_localize("UTC").as_unit("ns")})),
        encode_parquet(pd.DataFrame({"day": pd.Categorical(DAYS)})),
        json.dumps([{"day": f"{day:%m/%d/%Y}"} for day in DAYS]),
        "day\n1. Juni 2026\n30 déc. 2025\n1 de enero de 2026\n12/31/2025\n2026-06-01\n",
    ],
    ids=range(7),
)
def test_every_format_has_date_columns(body):
    [column] = parse_table(body).columns
    assert column.metadata.type == "date"
    assert_equals_days(column.get_validated_data())


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d %H:%M:%S.%f", "%-m/%-d/%Y %-I:%M:%S %p", "%d.%m.%Y, %H:%M:%S"]
)
def test_times_of_day_are_ordered_and_give_fractional_days(spelling):
    column = parse_cells([time.strftime(spelling) for time in TIMES])
    assert column.metadata.levels == ["2025-12-30T12:00", "2026-01-01T00:30:07", "2026-01-01T13:05"]
    expected = [(time - datetime(1970, 1, 1)).total_seconds() / 86400 for time in TIMES]
    assert column.get_days().tolist() == expected


def test_utc_offsets_are_applied():
    column = parse_cells(["2025-10-26 02:30:00+02:00", "2025-10-26 02:15:00.5+01", "2025-10-25T20:00-0430"])
    assert column.metadata.levels == ["2025-10-26T00:30", "2025-10-26T01:15:00.500"]


@pytest.mark.parametrize("cells", [["Jan 2026", "Dec 2025"], ["Jan-26", "Dec-25"], ["1/2026", "12/2025"]])
def test_months_are_dates(cells):
    column = parse_cells(cells)
    assert (column.metadata.levels, column.get_days().tolist()) == (["2025-12", "2026-01"], [20454, 20423])


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        (
            ["01/01/2024", "01/02/2024"],
            "row 3 .* '01/02/2024', which is ambiguous.*date_order=dmy or date_order=mdy",
        ),
        (["25/12/30", "25/12/31"], "date_order=dmy or date_order=ymd"),
        (
            ["13/01/2024", "01/14/2024"],
            "row 3 .* '01/14/2024', which is not a valid date in the order day, month",
        ),
        (["2023-02-27", "2023-02-28", "2023-02-29"], "row 4 .* not a valid date"),
        (["2023-02-27", "2023-02-28", "2023-03-01 25:00"], "row 4 .* not a valid date"),
        (["2023-02-27", "soon", "2023-02-28"], "row 3 .* 'soon', which is not a valid date.*date_order=none"),
        (["2023-02-27", "#VALUE!", "2023-02-28"], "row 3 .* spreadsheet error"),
        (["2023-02-27", "NA", "2023-02-28"], "row 3 .* marked as missing"),
        (["12/30/55", "12/30/75"], "row 2 .* century is ambiguous"),
        (["2023-02-27 10:00Z", "2023-02-27 11:00"], "row 3 .* no UTC offset"),
    ],
)
def test_ambiguous_or_invalid_date_is_rejected_when_used(cells, expected_message):
    column = parse_cells(cells)
    with pytest.raises(InvalidJobError, match=expected_message):
        column.get_validated_data()
    assert encode_texts(cells).cell_error


@pytest.mark.parametrize(
    ("date_order", "expected"),
    [("dmy", "2003-02-01"), ("mdy", "2003-01-02"), ("ymd", "2001-02-03"), ("none", "01/02/03")],
)
def test_date_order_resolves_the_ambiguity(date_order, expected):
    table = parse_table("day,iso\n01/02/03,2024-01-02\n", date_order=date_order)
    assert get_column_values(table) == {"day": [expected], "iso": ["2024-01-02"]}


def test_date_order_is_not_overridden_by_the_cells():
    with pytest.raises(InvalidJobError, match="not a valid date in the order day, month, year"):
        parse_cells(["12/30/2025"], date_order="dmy").get_validated_data()


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.10", "1.2.9"],
        ["2010-11", "2011-12", "2012-13"],
        ["4001-01-02", "4001-01-03"],
        ["45-67-89", "46-67-89"],
        ["Lot 2024-01-02", "Bin 2024-01-02"],
        ["Plot-12", "Plot-13"],
    ],
)
def test_codes_that_resemble_dates_stay_text(cells):
    column = parse_cells(cells)
    assert (column.metadata.type, column.get_validated_data().texts) == ("text", cells)


def test_dates_are_not_numbers_and_text_has_no_days():
    day, text = parse_table("day,text\n2024-01-02,a\n").columns
    with pytest.raises(InvalidJobError, match=r"is a date, not a number.*days\("):
        day.get_numbers()
    with pytest.raises(InvalidJobError, match="is not a date"):
        text.get_days()


def test_date_columns_share_chronological_levels():
    columns = [encode_texts(["1/13/2026 9:00", "12/30/2025"]), encode_texts(["2026-01-13", "2025-12-30"])]
    labels, indices = factorize_jointly(columns)
    assert labels == ("2025-12-30", "2026-01-13", "2026-01-13T09:00")
    assert [array.tolist() for array in indices] == [[3, 1], [2, 1]]
