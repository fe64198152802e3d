"""Rows of totals are recognized by their values, and ordinary data are not taken for totals."""

import json
from itertools import product

import numpy as np
import pytest

from sledge.errors import InvalidJobError
from sledge.tables.column_data import ColumnData
from sledge.tables.text_columns import encode_texts
from sledge.tables.totals import find_totals
from tests.tables.helpers import encode_parquet, get_column_values, parse_table

# A row that starts with * is a total. Slashes separate the rows.
TABLES_WITH_TOTALS = {
    "unique labels": "site,y/a,1.5/b,2.5/c,3.5/*All,7.5",
    "decimal commas": "site;y/a;1,5/b;2,5/a;3,5/*Summe;7,5",
    "small integers": "site,y/a,1/b,2/c,3/*Yhteensä,6",
    "names": "site,y/North,10/South,20/East,30/*Everywhere,60",
    "empty label": "site,y/North,4/South,2/East,3/*,9",
    "no label column": "y/12.51/9.25/14.75/11.02/8.4/*55.93",
    "label among years": "year,y/2021,4/2022,2/2023,3/*合計,9",
    "label among dates": "day,y/30 Dec 2025,4/31 Dec 2025,2/1 Jan 2026,3/*Итого,9",
    "label among months": "month,y/Jan,4/Feb,2/Mar,3/*Year,9",
    "first row": "site,y/*World,1375/Asia,820/Europe,310/Africa,245",
    "sorted by label": "site,y/Alabama,512.4/Alaska,73.9/*All,1609.2/Arizona,718.1/Arkansas,304.8",
    "negative values": "site,y/a,-1.52/b,2.75/c,-3.11/d,0.4/*net,-1.48",
    "rounded shares": "site,y/North,33.3/South,21.3/East,12.3/West,33.2/*Both,100.0",
    "suppressed rows": "site,y/s1,410/s2,388/s3,402/s4,371/s5,395/*State,2040",
    "ratio column": "site,n,rate/North,120,0.31/South,75,0.44/East,98,0.27/*Overall,293,0.33",
    "index column": ",site,y/0,a,1.5/1,b,2.5/2,c,3.5/*3,All,7.5",
    "mean": "site,y/a,1.5/b,2.5/c,3.5/*Mittelwert,2.5",
    "unrounded mean": "site,y/North,1.5/South,2.5/East,3.7/*All,2.566666666666667",
    "sum and mean": "site,y/a,1.5/b,2.5/c,3.8/*Sum,7.8/*Mean,2.6",
    "subtotals": "site,y/a,1.5/a,3.5/*a Total,5/b,2.5/b,1/*b Total,3.5",
    "subtotals and total": "site,y/a,1.5/a,3.5/*Summe a,5/b,2.5/b,1/*Summe b,3.5/*Gesamt,8.5",
    "one subtotal": "site,y/North,1.5/North,3.5/*North Total,5/South,2.5/South,1",
    "group of one row": "site,y/a,1.5/a,-3.5/*a Total,-2/b,2.5/*b Total,2.5",
    "shared label": "year,sex,y/2020,F,12/2020,M,17/*2020,Both,29/2021,F,14/2021,M,11/*2021,Both,25",
    "empty labels": "area,site,y/N,a,12/N,b,17/*N,,29/S,c,14/S,d,11/*S,,25/*,,54",
    "above their groups": "site,y/*Asia,820.5/China,510.2/India,310.3/*Europe,149.1/Spain,47.4/Italy,101.7",
    "unrelated labels": "site,y/China,510.2/India,310.3/*Asia,820.5/Spain,47.4/Italy,101.7/*Europe,149.1",
    "margin": "sex,year,y/F,2020,12/F,2021,14/M,2020,17/M,2021,11/*Both,2020,29/*Both,2021,25",
    "two names": "site,y/North,12/South,25/*Total,37",
    "two names and no known word": "site,y/North,12/South,25/*Nationwide,37",
    "small sum of two names": "site,y/North,1/South,2/*Gesamt,3",
    "one row": "site,y/A,5/*Total,5",
    "one nonzero row": "site,y/Red,0/Blue,7/Green,0/*Total,7",
    "integer mean": "site,y/North,12/South,26/East,16/*Average,18",
    "mean in the first row": "site,y/*Moyenne,18/North,12/South,26/East,16",
    "median": "site,y/a,12.5/b,26.1/c,16.7/d,3.3/e,7.9/*Median,12.5",
    "statistics": "site,y/a,12.5/b,26.1/c,16.7/d,3.3/*Sum,58.6/*Mean,14.65/*SD,9.44/*N,4",
    "count before the mean": "site,y/Oslo,12.5/Moss,26.1/Voss,16.7/*N,3/*Mean,18.43/*Std. dev.,6.96",
    "subtotal means": "site,y/a,1.51/a,3.52/*a Average,2.515/b,2.5/b,1.25/*b Average,1.875",
}
ORDINARY_TABLES = [
    "y/1/2/3",
    "y/1/1/2/3/5/8/13",
    "site,y/a,1/b,2/c,3/d,6",
    "site,y/a,1.5/b,2.5/a,3.5/b,7.5",
    "name,y/Alice,100/Bob,200/Carol,300",
    "name,y/Ann,100/Bob,100/Carol,200/Dave,400/Eve,800",
    "firm,y/Shell,3.1/Exxon,4.7/Total,2.2",
    "firm,year,y/Shell,2020,3.1/Exxon,2020,4.7/Total,2020,3.3",
    "id,site/4711,a/1.23457E+15,a/1.23457E+15,a",
    "index,id,site/" + "/".join(f"{row},{row},{'Oslo' if row < 7 else 'Moss'}" for row in range(8)),
    "sector,y/Retail,2/Energy,4/Media,3",
    "treatment,a,b,y/none,0,0,3.1/first,1,0,4.5/second,0,1,5.2/all,1,1,6.3",
    "id,group,y/1,a,5.2/2,b,4.1/3,control,6.3",
    "site,y/a,0/b,0/c,0/none,0",
    "site,y/a,0/b,1/c,0/other,1",
    "dose,y/1,0.2/2,0.3/4,0.1/8,0.9/16,0.8/32,0.7/64,0.5/128,0.6/256,0.4",
    "minutes,y/10,0.2/20,0.3/30,0.1/60,0.9/10,0.8/20,0.7/30,0.5/60,0.6",
    "dose,mg,y/low,10,0.2/mid,20,0.3/high,30,0.1/low,10,0.9/mid,20,0.8/high,30,0.7",
    "id,arm,y/"
    + "/".join(f"{row},{('low', 'mid', 'top')[row // 20]},{row % 7 + 9 * (row == 20)}" for row in range(60)),
    "x,y/-1,2.2/1,3.9/0,3.1",
    "site,y/a,inf/b,1e308/c,1e308/d,-inf/e,1e-320",
    "site,y/a,1e-320/b,1e300/All,1",
]


def join_rows(rows):
    return "\n".join(row.removeprefix("*") for row in rows) + "\n"


@pytest.mark.parametrize("case", TABLES_WITH_TOTALS)
def test_totals_are_rejected_dropped_or_kept(case):
    rows = TABLES_WITH_TOTALS[case].split("/")
    first_number = next(number for number, row in enumerate(rows, 1) if row.startswith("*"))
    with pytest.raises(InvalidJobError, match=f"total in row {first_number} of the file.*totals=drop"):
        parse_table(join_rows(rows))
    clean = parse_table(join_rows(row for row in rows if not row.startswith("*")))
    assert get_column_values(parse_table(join_rows(rows), totals="drop")) == get_column_values(clean)
    assert parse_table(join_rows(rows), totals="keep").rows.count == len(rows) - 1


@pytest.mark.parametrize("encode", [json.dumps, encode_parquet])
def test_totals_are_recognized_in_structured_formats(encode):
    with pytest.raises(InvalidJobError, match="total in row 4, which begins with 'All'"):
        parse_table(encode({"site": ["a", "b", "c", "All"], "y": [1.5, 2.5, 3.5, 7.5]}))


@pytest.mark.parametrize(
    "rows",
    [
        "site,y/a,1.52/b,2.51/c,3.83/Sum,7.86/Spread,1.16",
        "site,y/East,70/Apples,30/Pears,40/West,85/Apples,25/Pears,60/Grand Total,155",
        "site,y/World,9695.98/Asia,8205.15/China,5102.02/Iran,3103.13/Europe,1490.83/South,1490.83/"
        "Spain,473.51/Italy,1017.32/East,8205.15",
    ],
)
def test_drop_is_rejected_if_summary_rows_would_remain(rows):
    with pytest.raises(InvalidJobError, match="remove them from the file"):
        parse_table(join_rows(rows.split("/")), totals="drop")


def test_dropping_totals_keeps_the_row_numbers_of_the_file():
    table = parse_table("site,y\na,1.5\na,3.5\na Total,5\n\nb,2.5\nb,\nb,1\nb Total,3.5\n", totals="drop")
    assert "Rows of totals were dropped: 4, 9." in table.notes
    with pytest.raises(InvalidJobError, match=r"row 7 of the file \(data row 4\), is empty"):
        table.columns[1].get_numbers()


def test_possible_coincidence_is_data_with_a_note():
    table = parse_table("site,y\nOslo,2\nBergen,3\nMoss,5\n")
    assert table.rows.count == 3
    assert "row 4 of the file" in table.notes[0]


def test_summary_label_without_matching_values_is_data_with_a_note():
    text = "site,rate\nNorth,0.31\nSouth,0.44\nTotal,0.33\n"
    assert parse_table(text).rows.count == 3
    assert "its label names a summary" in parse_table(text).notes[0]
    assert parse_table(text, totals="drop").rows.count == 2


def test_drop_takes_a_weak_match_only_if_it_is_the_first():
    rows = ["site,y", "Oslo,2", "Bergen,3", "Moss,5"]
    assert parse_table(join_rows(rows), totals="drop").rows.count == 2
    assert parse_table("site,y\nOslo,12\nBergen,25\nMoss,37\n,74\n", totals="drop").rows.count == 3


@pytest.mark.parametrize("rows", ORDINARY_TABLES, ids=lambda rows: rows[:40])
def test_ordinary_table_is_accepted(rows):
    assert parse_table(join_rows(rows.split("/"))).rows.count == rows.count("/")


NAMES = [
    "".join(parts)
    for parts in product(["Al", "Ber", "Cor", "Dun", "Es", "Fal"], ["by", "ton", "wick", "ford", "ham"])
]
VALUE_GENERATORS = {
    "small integers": lambda rng, size: rng.integers(0, 6, size),
    "counts": lambda rng, size: rng.poisson(2, size),
    "binary": lambda rng, size: rng.integers(0, 2, size),
    "sparse": lambda rng, size: rng.integers(1, 9, size) * (rng.random(size) < 0.2),
    "cumulative": lambda rng, size: rng.poisson(3, size).cumsum(),
    "row numbers": lambda rng, size: np.arange(size) + rng.integers(2),
    "signed": lambda rng, size: rng.normal(size=size).round(1),
    "heavy-tailed": lambda rng, size: rng.lognormal(3, 1.5, size).round(),
}
LABEL_GENERATORS = {
    "none": lambda rng, size: None,
    "codes": lambda rng, size: [f"s{row}" for row in range(size)],
    "groups": lambda rng, size: rng.choice(list("abc"), size).tolist(),
    "named groups": lambda rng, size: rng.choice(NAMES[:3], size).tolist(),
    "balanced": lambda rng, size: np.resize(NAMES[:3], size).tolist(),
    "blocks": lambda rng, size: sorted(np.resize(NAMES[:3], size).tolist()),
    "names": lambda rng, size: rng.choice(NAMES, size, replace=False).tolist(),
}


def make_random_columns(rng, value_kind, label_kind, row_count):
    labels = LABEL_GENERATORS[label_kind](rng, row_count)
    numbers = [VALUE_GENERATORS[value_kind](rng, row_count) for _ in range(rng.integers(1, 4))]
    return ([encode_texts(labels)] if labels else []) + [ColumnData(array.astype(float)) for array in numbers]


def count_false_positives(value_kind, label_kind, table_count, row_counts=(3, 4, 5, 6, 8, 12, 30)):
    rng = np.random.default_rng(1)
    tables = (
        make_random_columns(rng, value_kind, label_kind, rng.choice(row_counts)) for _ in range(table_count)
    )
    return sum(totals.is_significant for totals in map(find_totals, tables) if totals)


@pytest.mark.parametrize("label_kind", LABEL_GENERATORS)
def test_random_tables_are_not_taken_for_totals(label_kind):
    # A row with a new name that is exactly the sum of the other rows cannot be told from a total.
    allowed_count = 1 if label_kind.startswith("name") else 0
    assert sum(count_false_positives(kind, label_kind, 25) for kind in VALUE_GENERATORS) <= allowed_count


@pytest.mark.parametrize("label_kind", ["codes", "groups", "named groups", "names"])
@pytest.mark.parametrize("value_kind", ["small integers", "counts", "cumulative", "heavy-tailed"])
def test_total_of_a_random_table_is_found(value_kind, label_kind):
    rng = np.random.default_rng(2)
    for _ in range(10):
        labels, values = LABEL_GENERATORS[label_kind](rng, 20), VALUE_GENERATORS[value_kind](rng, 20)
        totals = find_totals(
            [encode_texts([*labels, "Kokku"]), ColumnData(np.append(values, 1.0 * values.sum()))]
        )
        assert (totals.rows.tolist(), totals.is_significant) == ([20], True)
