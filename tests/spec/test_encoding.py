"""Chunked JSON decoding and encoding of large inline data give the same result as a single call."""

import json
import math

import pytest

from sledge.spec.encoding import decode_document, encode_spec
from sledge.tasks.preparation import parse_spec

LONG_LIST = [number / 7 for number in range(40_000)]
ROWS = [LONG_LIST[start : start + 4] for start in range(0, len(LONG_LIST), 4)]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"data": {"a": LONG_LIST, "n": 3, "b": [*LONG_LIST, math.inf, None, True], "X": ROWS}},
        {
            "data": {
                "cube": [ROWS, ROWS],
                "mixed": [*LONG_LIST, "NaN", *LONG_LIST],
                "words": list(map(str, LONG_LIST)),
            }
        },
        {"data": {"text": f'": {LONG_LIST}'}},
        {"init": [{"a": LONG_LIST}], "data": {"a": LONG_LIST}},
    ],
)
def test_chunked_decoding_round_trips(document, indent):
    assert decode_document(json.dumps(document, indent=indent).encode()) == document


@pytest.mark.parametrize("ending", [",]}}", "]", " 1]}}", ",,1]}}"])
def test_syntax_error_reports_position_in_the_whole_document(ending):
    with pytest.raises(ValueError, match=r"line 1 column \d{6}"):
        decode_document((json.dumps({"data": {"a": LONG_LIST}})[:-3] + ending).encode())


def test_chunked_encoding_matches_pydantic():
    spec = parse_spec(
        {"model": {"stan": ""}, "data": {"a": [*LONG_LIST, math.nan], "X": ROWS, "e": [], "n": 1}}
    )
    assert json.loads(encode_spec(spec)) == json.loads(spec.model_dump_json())
