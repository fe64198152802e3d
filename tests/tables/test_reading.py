"""Parsing of CSV, JSON and Parquet files, including the dialects that spreadsheets export."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sledge.cli.job_files import read_job_files
from sledge.errors import InvalidJobError
from sledge.tables.column_data import factorize_jointly, has_known_order
from sledge.tables.decoding import decode_text
from sledge.tables.text_columns import encode_texts
from tests.tables.helpers import encode_parquet, get_column, get_column_values, parse_table

CLEAN_CSV = "town,count,depth\nKöln,1,1.5\nÅre 2,1200,-0.25\nKöln,3,1234.125\n"
COLUMNS = {"town": ["Köln", "Åre 2", "Köln"], "count": [1, 1200, 3], "depth": [1.5, -0.25, 1234.125]}
GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
R_TABLE = '"town" "count" "depth"\n"1" "Köln" 1 1.5\n"2" "Åre 2" 1200 -0.25\n"3" "Köln" 3 1234.125\n'

FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": GERMAN_CSV,
    "points for thousands": GERMAN_CSV.replace("1200", "1.200").replace("1234,125", "1.234,125"),
    "commas for thousands": CLEAN_CSV.replace("1200", '"1,200"').replace("1234.125", '"1,234.125"'),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN_CSV.splitlines()),
    "spaces": " " + CLEAN_CSV.replace(",", " , "),
    "empty rows": "\n" + CLEAN_CSV.replace("\nÅ", "\n\n,,\n  \nÅ") + "\n\n",
    "title": "Wells, by town\n\n" + CLEAN_CSV,
    "padded title": "Brunnen;;\nJahr;2024;\n;;\n" + GERMAN_CSV,
    "delimiter named by Excel": "sep=;\n" + GERMAN_CSV,
    "trailing delimiters": CLEAN_CSV.replace("\n", ",\n"),
    "typographic minus": CLEAN_CSV.replace("-", "\u2212"),
    "JSON columns": json.dumps(COLUMNS),
    "JSON rows": json.dumps(
        [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
    ),
    "write.table": R_TABLE,
    "write.table with tabs": R_TABLE.replace(" ", "\t").replace("Åre\t", "Åre "),
    "write.table with commas": R_TABLE.replace(" ", ",").replace("Åre,", "Åre "),
    "write.table with decimal commas": R_TABLE.replace(".", ","),
    "write.table without quotes": R_TABLE.replace(" ", "\t").replace("Åre\t", "Åre ").replace('"', ""),
    "write.table without row names": R_TABLE.replace('"1" ', "").replace('"2" ', "").replace('"3" ', ""),
    "aligned": ' town  count  depth \r\n Köln    1    1.5\r\n "Åre 2"  1200  -0.25\r\n Köln 3 1234.125\r\n',
    "comment with a comma": "# trial 4, spring, wet\n" + CLEAN_CSV,
    "comment without a space": "#trial, spring, wet\n" + CLEAN_CSV,
    "many comments": "# a; b; c\n" * 300 + CLEAN_CSV,
    "comments among rows": CLEAN_CSV.replace("\nÅ", "\n#moved\n# dry, cold, late\n#gap,,\nÅ") + "# end",
    "header in a comment": "# made by a script\n# " + CLEAN_CSV,
    "pandas JSON": pd.DataFrame(COLUMNS).to_json(),
    "Parquet": encode_parquet(COLUMNS),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_parse_to_the_same_columns(variant):
    assert get_column_values(parse_table(FILE_VARIANTS[variant])) == COLUMNS


@pytest.mark.parametrize(
    ("encoding", "delimiter", "sites"),
    [
        ("Windows-1252", ",", ["Zürich", "Genève", "Zürich"]),
        ("Windows-1252", ";", ["Orléans", "Besançon", "Nîmes"]),
        ("UTF-16", "\t", ["Zürich", "Genève", "Zürich"]),
        ("Windows-1250", ";", ["Łódź", "Kraków", "Gdańsk"]),
        ("Windows-1251", ";", ["Москва", "Казань", "Пермь"]),
    ],
)
def test_encoding_is_detected_and_noted(encoding, delimiter, sites):
    text = f"site{delimiter}y\r\n" + "".join(f"{site}{delimiter}1.5\r\n" for site in sites)
    table = parse_table(text.encode(encoding))
    assert get_column_values(table) == {"site": sites, "y": [1.5] * 3}
    assert "encoding was detected as" in table.notes[0]


@pytest.mark.parametrize(
    ("first_label", "offset"),
    [("\x1b$B$a\x1b(B", 100), ("a", 2**23 - 1), ("a\x01", 2**23 + 9), ("<meta charset=latin-1>", 2**23 + 9)],
)
def test_valid_utf8_is_never_misread(first_label, offset):
    text = f"site\n{first_label}\n".ljust(offset, "a") + "é\n"
    assert decode_text(text.encode()) == text


def test_encoding_is_detected_after_a_long_ascii_prefix():
    text = "site\n".ljust(2**23 + 9, "a") + "\nZürich\n"
    assert decode_text(text.encode("windows-1252")) == text


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "mac-roman"])
def test_encoding_option_overrides_detection(encoding):
    assert get_column_values(parse_table(CLEAN_CSV.encode(encoding), encoding=encoding)) == COLUMNS
    with pytest.raises(InvalidJobError, match=r"not utf-8 text.*specify its encoding"):
        parse_table(CLEAN_CSV.encode(encoding), encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_job_file_is_decoded_like_a_table(tmp_path, encoding):
    job = {"data": {"site": ["Zürich", "Genève", "Zürich"]}}
    (path := tmp_path / "job.json").write_text(json.dumps(job, ensure_ascii=False), encoding)
    assert read_job_files(path, None).document == job


def test_utf8_is_read_after_a_long_ascii_prefix(monkeypatch):
    monkeypatch.setattr("sledge.tables.decoding._DETECTED_BYTES", 16)
    assert get_column_values(parse_table(CLEAN_CSV)) == COLUMNS


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('"y"\n"1" 1.5\n"2" 2.5\n', {"y": [1.5, 2.5]}),
        ('"y"\n"1"\t1.5\n"2"\t2.5\n', {"y": [1.5, 2.5]}),
        ('"a" "b"\n"1" "x" "u"\n"2" "y" "v"\n', {"a": ["x", "y"], "b": ["u", "v"]}),
        ('"mpg" "cyl"\n"Fiat 128" 32.4 4\n', {"column_1": ["Fiat 128"], "mpg": [32.4], "cyl": [4]}),
        ("site y\n1 a 1.5\n2 b 2.5\n", {"site": ["a", "b"], "y": [1.5, 2.5]}),
        ("# x y\n1.5e+00 2.0e+00\n3.0e+00 4.0e+00\n", {"x": [1.5, 3], "y": [2, 4]}),
        ("sale date\n30 Dec 2025\n", {"sale_date": ["2025-12-30"]}),
        ("full name\nAnn Lee\nBo Wu\n", {"full_name": ["Ann Lee", "Bo Wu"]}),
        ("site\ty\n1\t2\t\n2\t3\t\n", {"site": [1, 2], "y": [2, 3]}),
        ("#,y\n1,2\n2,5\n", {"column_1": [1, 2], "y": [2, 5]}),
        ("tag,y\n#news,1\n#art,2\nnone,4\n", {"tag": ["#news", "#art", "none"], "y": [1, 2, 4]}),
        ("lot,y\n#1,1\n#2,2\n", {"lot": ["#1", "#2"], "y": [1, 2]}),
        ('y\n"12,34,567"\n"1,000.5"\n', {"y": [1234567, 1000.5]}),
        ("y;z\nWAHR;1\nFALSCH;2\n", {"y": [1, 0], "z": [1, 2]}),
        ("x,y\n1,1.234\n2,2.345\n", {"x": [1, 2], "y": [1.234, 2.345]}),
        ("x,y\n1,1.125\n2,3\n", {"x": [1, 2], "y": [1.125, 3]}),
        ("x\ty\n0.5\t1.234\n2\t2.345\n", {"x": [0.5, 2], "y": [1.234, 2.345]}),
        ("x\ty\n0,5\t1.250\n2\t980\n", {"x": [0.5, 2], "y": [1250, 980]}),
    ],
)
def test_small_file_gives_the_expected_columns(body, expected):
    assert get_column_values(parse_table(body)) == expected


@pytest.mark.parametrize("comment", ["#a,9.5", "# c,9.5"])
def test_commented_out_row_requires_a_policy(comment):
    text = f"site,y\na,1.5\n{comment}\nb,2.5\n"
    with pytest.raises(InvalidJobError, match=r"Row 3 starts with '#.*comments=drop or comments=keep"):
        parse_table(text)
    assert get_column_values(parse_table(text, comments="drop"))["y"] == [1.5, 2.5]
    assert get_column_values(parse_table(text, comments="keep"))["y"] == [1.5, 9.5, 2.5]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("", "is empty"),
        ("a,b", "header but no rows"),
        ("1,2\n3,4\n", "no header"),
        ("a,a\n1,2\n", "2 columns have the header 'a'"),
        ("a,b\n1,2\n3\n4,5\n", "Row 3 has 1 cells where the table has 2"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 3 has 3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "header in row 1 has 2 cells, but the rows have 4"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3 of the file .* is never closed"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "begins with 'Total'"),
        ("a,b\n1,2,5\n2,4,5\n", "header in row 1 has 2 cells, but the rows have 3"),
        ('"a" "t"\n"x" 2025-01-01 10:00:00\n"y" 2025-01-02 10:00:00\n', "but the rows have 3"),
        ("a,b\nx,u\na,b\ny,v\n", "header is repeated in row 3"),
        ("a,b\n#1,2\n#2\n#3,4\n", "Row 3 has 1 cells"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        (encode_parquet(COLUMNS)[:-9], "corrupt"),
        ('{"a": [1], "b": [1, 2]}', "'b' has 2 rows"),
        ('[{"a": 1}', "not valid JSON"),
        ("a," * 5001 + "a\n1\n", "limit is 5,000"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_malformed_file_is_rejected_with_the_cause(body, expected_message):
    with pytest.raises(InvalidJobError, match=expected_message):
        parse_table(body)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("Title\n\nx,y\n1,2\n\n3,\n", r"'y', row 6 of the file \(data row 2\), is empty"),
        ("x,y\n1,2\n3,NA\n", "row 3 of the file .* marked as missing"),
        ("y\n1\n\n2\n", "row 3 of the file .* is empty"),
        ('[{"y": 1}, {"x": 2}]', "'y', row 2, is empty"),
        (encode_parquet({"y": [1.0, np.nan]}), "'y', row 2, is empty"),
        ("x,y\n1,2\n3,4 kg\n5,6\n", "row 3 of the file .* is '4 kg'"),
        ('x,y\n1,"1,234"\n2,7\n', "decimal=point or decimal=comma"),
        ("x;y\n1;1.234\n2;7\n", "decimal=point or decimal=comma"),
        ("x\ty\na\t1.250\nb\t980\na\t12.400\n", "row 2 .* is '1.250', .* decimal=point or decimal=comma"),
        ("x\ty\na\t1.251\nb\t12.437\n", "decimal=point or decimal=comma"),
        ("x,y\na,1.251\nb,980\n", "decimal=point or decimal=comma"),
        ("x,y\n1.1,1.250\n1.2,98\n", "decimal=point or decimal=comma"),
        ("x;y\n1.1;1,250\n1.2;98\n", "decimal=point or decimal=comma"),
        ("y\n1.250\n12.400\n", "decimal=point or decimal=comma"),
        ("y\n" + "7\n" * 300 + "1.250\n", "row 302 .* decimal=point or decimal=comma"),
        ('"x","y"\n1,"NA"\n2,NA\n3,"b"\n', "row 3 of the file .* marked as missing"),
        ('"x","y"\n1,"a"\nNA,NA\n3,"b"\n', "row 3 of the file .* marked as missing"),
        ('"x" "y" "z"\n"a" 1 1\n"b"  2\n"c" 3 3\n', "row 3 of the file .* is empty"),
        ("x;y\n1,5;1,5\n2;2.5\n", "decimal separator differs from the other cells"),
    ],
)
def test_invalid_cell_raises_only_when_its_column_is_used(body, expected_message):
    [column] = [column for column in parse_table(body).columns if column.metadata.name == "y"]
    with pytest.raises(InvalidJobError, match=expected_message):
        column.get_numbers()


def test_read_options_resolve_ambiguous_files():
    assert get_column_values(parse_table("x;y\n1;1.234\n", decimal="comma"))["y"] == [1234]
    assert get_column_values(parse_table("x;y\n1;1.234\n", decimal="point"))["y"] == [1.234]
    assert get_column_values(parse_table("made,today\n2023,2024\n5,6\n", header_row=2)) == {
        "x2023": [5],
        "x2024": [6],
    }


def test_single_column_with_title_and_decimal_commas():
    assert get_column_values(parse_table("My depths\n\ny\n1,5\n2\n2,25\n")) == {"y": [1.5, 2, 2.25]}


def test_notes_list_skipped_rows_and_renamed_columns():
    table = parse_table("Penguins\n,Body mass (g),real,Größe,Body_mass_g\n0,1,2,3,4\n\n1,1,2,3,4\n")
    assert list(get_column_values(table)) == ["column_1", "Body_mass_g_2", "real_", "Grosse", "Body_mass_g"]
    assert table.notes[:2] == [
        "Row 1 is above the header and was skipped: 'Penguins'.",
        "Empty rows were skipped: 4.",
    ]
    assert "Column 'Body mass (g)' is named Body_mass_g_2 in models." in table.notes


def test_numeric_ids_stay_text_and_booleans_become_numbers():
    table = parse_table("zip,id,flag,land\n02134,9007199254740993,TRUE,NA\n2134,9007199254740992,false,DE\n")
    assert get_column_values(table) == {
        "zip": ["02134", "2134"],
        "id": ["9007199254740993", "9007199254740992"],
        "flag": [1, 0],
        "land": ["NA", "DE"],
    }
    assert table.columns[0].get_numbers().tolist() == [2134, 2134]


@pytest.mark.parametrize("near_duplicate", ["BONN", "Bonn.", "\uff22onn"])
def test_levels_are_nfc_normalized_and_near_duplicates_require_a_policy(near_duplicate):
    text = f"town\nK\u00f6ln\nKo\u0308ln\n{near_duplicate}\nBonn\nBonn\n"
    with pytest.raises(InvalidJobError, match=f"row 4 .* is '{near_duplicate}', and another row has 'Bonn'"):
        parse_table(text).columns[0].get_validated_data()
    levels, positions = parse_table(text, spellings="merge").columns[0].get_validated_data().factorize()
    assert (levels, positions.tolist()) == (["Bonn", "Köln"], [1, 1, 0, 0, 0])
    assert set(parse_table(text, spellings="keep").columns[0].get_validated_data().get_levels()) == {
        "Bonn",
        near_duplicate,
        "Köln",
    }


def test_levels_are_in_natural_order():
    [column] = parse_table("site\nsite 10\nBerry\nsite 2\napple\n").columns
    assert column.metadata.levels == ["apple", "Berry", "site 2", "site 10"]


@pytest.mark.parametrize(
    "codes", [["1.1", "1.10", "1.2"], ["1", "1.0", "2"], ["1E2", "100", "7"], ["1" * 22, "1" * 21 + "2", "3"]]
)
def test_codes_that_are_equal_as_numbers_are_distinct_levels(codes):
    text = "site\n" + "\n".join(codes)
    [column] = parse_table(text).columns
    levels, indices = column.get_validated_data().factorize()
    assert [levels[index] for index in indices] == codes
    assert column.get_numbers().tolist() == list(map(float, codes))
    assert has_known_order([column.load()]) == (len(codes[0]) == 22)
    assert len(parse_table(text, spellings="merge").columns[0].load().factorize()[0]) == 2


@pytest.mark.parametrize(
    ("cells", "expected_levels"),
    [
        (["1,1", "1,10"], ["1.1", "1.10"]),
        (["1.9", "1.10"], ["1.10", "1.9"]),
        (["0.50", "1.00", "0.25"], ["0.25", "0.5", "1"]),
        (["-0.0", "0.0", "1.5"], ["0", "1.5"]),
    ],
)
def test_only_significant_zeros_are_kept_in_labels(cells, expected_levels):
    column = parse_table("x;y\n" + "".join(f"{cell};a\n" for cell in cells)).columns[0]
    assert (column.metadata.type, column.load().factorize()[0]) == ("real", expected_levels)


@pytest.mark.parametrize(
    "error",
    [
        "#REF!",
        "#DIV/0!",
        "#NAME?",
        "#N/A",
        "#BEZUG!",
        "#NV",
        "#¡VALOR!",
        "#ЗНАЧ!",
        "Err:502",
        "Fehler:502",
        "#####",
    ],
)
def test_spreadsheet_error_is_rejected_when_its_column_is_used(error):
    table = parse_table(f"site,y\na,1.5\n{error}\t,2.5\nb,3.5\n")
    assert get_column(table, "y").get_numbers().tolist() == [1.5, 2.5, 3.5]
    for column in (table.columns[0], *parse_table(encode_parquet({"site": ["a", error, "b"]})).columns):
        with pytest.raises(InvalidJobError, match=r"row [23].*which is a spreadsheet error value"):
            column.get_validated_data()
    assert encode_texts(["a", error]).cell_error.row == 1


def test_unordered_category_has_its_used_levels_in_natural_order():
    dose = pa.DictionaryArray.from_arrays([2, 0], ["low", "unused", "high"])
    [column] = parse_table(encode_parquet({"dose": dose})).columns
    assert column.metadata.levels == ["high", "low"]
    assert not has_known_order([column.load()])


@pytest.mark.parametrize("row_group_size", [1, 10])
def test_ordered_category_keeps_all_levels_in_order(row_group_size):
    levels = ["low", "medium", "high", "extreme"]
    frame = pd.DataFrame({"dose": pd.Categorical(["high", "low", "high"], levels, ordered=True)})
    [column] = parse_table(encode_parquet(frame, row_group_size=row_group_size)).columns
    columns = [column.get_validated_data(), encode_texts(["medium", "high"])]
    labels, indices = factorize_jointly(columns)
    assert (list(labels), [array.tolist() for array in indices]) == (levels, [[3, 1, 3], [2, 3]])
    assert has_known_order(columns)
    assert not has_known_order([*columns, encode_texts(["other"])])
