"""Chunked JSON decoding and encoding of job specs.

Each call to the JSON library holds the GIL, so one call on a large spec would stall other requests.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from sledge.spec.job import BaseJobSpec, ModelJobSpec
from sledge.spec.limits import ENCODING_BATCH_VALUES

_CHUNK_BYTES = 2**17
_LIST_START = re.compile(rb'"\s*:\s*(\[)\s*(\[)?')
_ROW_SEPARATOR = re.compile(rb"\]\s*,")
_NUMBER_SEPARATOR = re.compile(rb",")


def decode_document(text: bytes) -> Any:
    """Parse the JSON `text`, decoding long lists of numbers or rows under its `data` key in chunks."""
    with suppress(ValueError):
        remaining_text, extracted_lists = _extract_long_lists(text)
        document = from_json(remaining_text, allow_inf_nan=True)
        data = document.get("data") if isinstance(document, dict) else None
        for name, value in data.items() if isinstance(data, dict) else ():
            if isinstance(value, str) and value in extracted_lists:
                document["data"][name] = extracted_lists.pop(value)
        if not extracted_lists:
            return document
    # Either a long list is outside `data`, or the JSON is invalid. A single parse handles the former and
    # reports the correct error position for the latter.
    return from_json(text, allow_inf_nan=True)


def _extract_long_lists(text: bytes) -> tuple[bytes, dict[str, list[Any]]]:
    """Decode the long lists in `text`, and replace each with a random placeholder string.

    Return the remaining JSON text and the lists by placeholder. A long list is detected as a long byte range
    that contains no quote.
    """
    fragments, extracted_lists, copied_offset, probe_offset = [], {}, 0, _CHUNK_BYTES
    while probe_offset < len(text):
        next_quote = text.find(b'"', probe_offset) % (len(text) + 1)  # Maps -1 (not found) to len(text).
        list_start = _LIST_START.match(text, text.rfind(b'"', copied_offset, probe_offset))
        end = text.rfind(b"]", probe_offset, next_quote)
        if list_start and end > list_start.end():
            placeholder = secrets.token_hex()
            extracted_lists[placeholder] = _decode_items(
                text, list_start.end(1), end, _ROW_SEPARATOR if list_start[2] else _NUMBER_SEPARATOR
            )
            fragments += [text[copied_offset : list_start.start(1)], to_json(placeholder)]
            copied_offset = end + 1
        probe_offset = next_quote + _CHUNK_BYTES
    return b"".join([*fragments, text[copied_offset:]]), extracted_lists


def _decode_items(text: bytes, start: int, end: int, separator: re.Pattern[bytes]) -> list[Any]:
    """Decode the list items in `text[start:end]`, in chunks that end at a match of `separator`."""
    items: list[Any] = []
    while start <= end:
        separator_match = separator.search(text, min(start + _CHUNK_BYTES, end), end)
        stop = separator_match.end() - 1 if separator_match else end
        if not (chunk_items := from_json(b"[" + text[start:stop] + b"]", allow_inf_nan=True)):
            raise ValueError("empty list item: a comma is repeated or trailing")
        items += chunk_items
        start = stop + 1
    return items


def encode_spec(spec: BaseJobSpec) -> bytes:
    """Serialize `spec` as JSON, encoding its `data` in chunks."""
    if not isinstance(spec, ModelJobSpec):
        return spec.model_dump_json().encode()
    members = (to_json(name) + b":" + b"".join(_encode_in_chunks(value)) for name, value in spec.data.items())
    other_fields = spec.model_dump_json(exclude={"data"}).encode()
    return b"".join([other_fields[:-1], b',"data":{', b",".join(members), b"}}"])


def _encode_in_chunks(value: object) -> Iterator[bytes]:
    """Yield the JSON encoding of `value`, about `ENCODING_BATCH_VALUES` numbers at a time if it is a list."""
    if not isinstance(value, list) or not value:
        yield to_json(value, inf_nan_mode="strings")
        return
    step = max(1, ENCODING_BATCH_VALUES // max(1, len(value[0]) if isinstance(value[0], list) else 1))
    for start in range(0, len(value), step):
        yield (b"," if start else b"[") + to_json(value[start : start + step], inf_nan_mode="strings")[1:-1]
    yield b"]"
