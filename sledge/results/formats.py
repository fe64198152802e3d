"""Streaming CSV and JSON encoders for results. Floats round-trip exactly, and the JSON has no bare NaN."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.results.draw_table import DrawTable
from sledge.results.layout import StoredVariable, ValueKind
from sledge.spec.limits import ENCODING_BATCH_VALUES, RESPONSE_CHUNK_BYTES

ResultRow = dict[str, Any]
RowPages = Iterable[list[ResultRow]]
"""Result rows in batches."""

DTYPES: Mapping[ValueKind, type[np.generic]] = {"real": np.float64, "int": np.int64, "bool": np.bool_}
EMPTY_CHUNK = b""
"""Yielded by a stream that has no output yet, so that its consumer can cancel it."""


def cast_to_dtype(values: Floats, kind: ValueKind) -> NDArray[Any]:
    """Cast `values` to the NumPy dtype of `kind`. A non-finite `int` value becomes the minimum int64."""
    if kind == "int":
        values = np.where(np.isfinite(values), values, np.iinfo(np.int64).min)
    return np.ascontiguousarray(values, DTYPES[kind])


def to_json_values(values: Floats, kind: ValueKind) -> NDArray[Any]:
    """Cast `values` to the type of `kind`, replacing non-finite values with "NaN", "Inf" or "-Inf"."""
    if np.isfinite(values).all():
        return cast_to_dtype(values, kind)
    mixed = cast_to_dtype(values, kind).astype(object)
    for text, predicate in (("NaN", np.isnan), ("Inf", np.isposinf), ("-Inf", np.isneginf)):
        mixed[predicate(values)] = text
    return mixed


def to_nullable_list(values: Floats) -> list[Any]:
    """Convert `values` to nested lists, with None for each non-finite value."""
    nested_lists: list[Any] = np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
    return nested_lists


def encode_rows_as_json(pages: RowPages) -> Iterator[bytes]:
    """Stream the rows of `pages` as one JSON array of objects."""
    return _join_json_array([orjson.dumps(page)[1:-1]] for page in pages if page)


def encode_rows_as_csv(fields: Iterable[str], pages: RowPages) -> Iterator[bytes]:
    """Stream the rows of `pages` as CSV with the header `fields`.

    CSV formula injection is impossible, because a user's label always follows its variable's name.
    """
    yield _encode_csv_lines([fields])
    for page in pages:
        yield _encode_csv_lines(map(_format_csv_cell, row.values()) for row in page)


def export_json(table: DrawTable) -> Iterator[bytes]:
    """Stream `table` as a `Samples` object: nested arrays by variable, indexed by chain and draw."""
    yield b'{"chains":' + orjson.dumps(table.draws.chains) + b',"variables":'
    yield from _encode_variables(table, table.model_variables)
    yield b',"sample_stats":'
    yield from _encode_variables(table, table.statistics)
    yield b"}"


def export_json_rows(table: DrawTable) -> Iterator[bytes]:
    """Stream `table` as a JSON array with one object per draw."""
    row_template = b"{%b}" % b",".join(
        orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in table.get_header()
    )
    yield from _join_json_array(
        [b",".join(row_template % tuple(line.split(b",")) for line in lines)]
        for lines in _iter_line_batches(table)
    )


def export_csv(table: DrawTable) -> Iterator[bytes]:
    """Stream `table` as CSV with one row per draw."""
    yield _encode_csv_lines([table.get_header()])
    for lines in _iter_line_batches(table):
        yield b"\r\n".join(lines).replace(b'"', b"") + b"\r\n"


def _iter_line_batches(table: DrawTable) -> Iterator[Iterator[bytes]]:
    """Yield batches of rows, each row as comma-separated JSON values.

    Columns of one kind are encoded together, because orjson is fastest on NumPy arrays.
    """
    column_groups = table.group_columns_by_kind()
    for block in table.iter_row_blocks(ENCODING_BATCH_VALUES):
        encoded_groups = (
            _encode_ndarray(to_json_values(block[columns].T, kind))[2:-2].split(b"],[")
            for kind, columns in column_groups
        )
        yield map(b",".join, zip(*encoded_groups, strict=True))


def stream_and_truncate(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the contents of `file` in chunks, then truncate it for reuse."""
    file.seek(0)
    yield from iter(partial(file.read, RESPONSE_CHUNK_BYTES), b"")
    file.seek(0)
    file.truncate()


def _encode_variables(table: DrawTable, variables: Iterable[StoredVariable]) -> Iterator[bytes]:
    """Stream a JSON object that maps the name of each of `variables` to its draws by chain."""
    yield b"{"
    for index, variable in enumerate(variables):
        yield (b"," if index else b"") + orjson.dumps(variable.name) + b":"
        yield from _join_json_array(
            _join_json_array(_encode_chain(table, chain, variable)) for chain in table.draws.chains
        )
    yield b"}"


def _encode_chain(table: DrawTable, chain: int, variable: StoredVariable) -> Iterator[list[bytes]]:
    """Yield the draws of `variable` in `chain` as JSON fragments without the enclosing brackets."""
    for rows in table.iter_variable_draws(chain, variable, ENCODING_BATCH_VALUES):
        yield [_encode_ndarray(to_json_values(rows, variable.kind))[1:-1]]


def _encode_ndarray(values: NDArray[Any]) -> bytes:
    """Serialize `values` as nested JSON arrays, falling back to `tolist` for an object array."""
    return orjson.dumps(values, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def _join_json_array(items: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
    """Stream a JSON array of `items`, each of which is a sequence of encoded fragments."""
    yield b"["
    for index, fragments in enumerate(items):
        if index:
            yield b","
        yield from fragments
    yield b"]"


def _format_csv_cell(value: object) -> object:
    """Write a boolean as `true` or `false`, as in JSON. Other values are unchanged."""
    return str(value).lower() if isinstance(value, bool) else value


def _encode_csv_lines(lines: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    return text.getvalue().encode()
