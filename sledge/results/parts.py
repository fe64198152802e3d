"""The storage format of draws: a sequence of immutable blobs called parts.

A part holds the length of its header (8 bytes, little-endian), a JSON header, and then its segments. A
segment holds consecutive draws of one chain as little-endian doubles, column by column, so a variable is one
contiguous byte range. Only the first part's header includes the layout, which can be large.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Protocol

import numpy as np
from pydantic import BaseModel

from sledge.density import Floats
from sledge.results.layout import DrawLayout
from sledge.spec.limits import FLUSH_INTERVAL_FRACTION, MIN_FLUSH_INTERVAL_SECONDS, PART_BYTES

VALUE_DTYPE = np.dtype("<f8")
_LENGTH_BYTES = 8

PartReader = Callable[[int, int], bytes]
"""Reads a byte range of a part, given its offset and size."""


class PartStore(Protocol):
    """Storage for the numbered parts of one run."""

    def write_part(self, number: int, *pieces: bytes | memoryview) -> None:
        """Store the concatenation of `pieces` as the part with the 0-based `number`."""
        ...

    def get_part_readers(self) -> list[PartReader]:
        """Return a byte range reader for each stored part, in order."""
        ...


class _SegmentHeader(BaseModel):
    """The chain, phase and draw count of one segment, as listed in the part header."""

    chain: int
    warmup: bool
    draws: int
    transitions_per_draw: int | None = None


class _PartHeader(BaseModel):
    """The JSON header of a part. `layout` is None except in the first part."""

    layout: DrawLayout | None
    segments: list[_SegmentHeader]


@dataclass(frozen=True)
class Segment:
    """Consecutive draws of one chain, stored at byte `offset` of the part that `reader` reads."""

    chain: int
    is_warmup: bool
    draw_count: int
    reader: PartReader
    offset: int
    transitions_per_draw: int | None
    """The number of transitions between two draws; None if the part does not record it."""

    def read_columns(self, columns: range) -> Floats:
        """Read the contiguous `columns` as a (columns, draws) array."""
        column_bytes = self.draw_count * VALUE_DTYPE.itemsize
        data = self.reader(self.offset + columns.start * column_bytes, len(columns) * column_bytes)
        return np.frombuffer(data, VALUE_DTYPE).reshape(len(columns), self.draw_count)


def read_parts(readers: Sequence[PartReader]) -> tuple[DrawLayout, list[Segment]]:
    """Read the part headers, and return the layout and all segments. `readers` must not be empty."""
    headers = [_read_header(reader) for reader in readers]
    layout = headers[0][0].layout
    assert layout
    column_count = sum(variable.size for variable in layout.variables)
    segments = []
    for reader, (header, offset) in zip(readers, headers, strict=True):
        for entry in header.segments:
            segments.append(
                Segment(entry.chain, entry.warmup, entry.draws, reader, offset, entry.transitions_per_draw)
            )
            offset += entry.draws * column_count * VALUE_DTYPE.itemsize
    return layout, segments


def _read_header(reader: PartReader) -> tuple[_PartHeader, int]:
    """Return a part's header and the byte offset of its first segment."""
    length = int.from_bytes(reader(0, _LENGTH_BYTES), "little")
    return _PartHeader.model_validate_json(reader(_LENGTH_BYTES, length)), _LENGTH_BYTES + length


class PartWriter:
    """Buffers draws, and writes them as a part when the buffer is full or the flush interval has elapsed."""

    def __init__(self, part_store: PartStore, layout: DrawLayout) -> None:
        self._part_store = part_store
        self._layout = layout
        self._pending: dict[tuple[int, bool], list[Floats]] = defaultdict(list)
        self._transitions_per_draw: dict[bool, int | None] = {}
        self._pending_bytes = 0
        self._part_count = 0
        self._start_time = self._last_flush_time = time.monotonic()

    def add_draws(
        self, chain: int, is_warmup: bool, values: Floats, transitions_per_draw: int | None = None
    ) -> None:
        """Buffer the (columns, draws) array `values` for `chain`, and flush at `PART_BYTES`."""
        self._pending[chain, is_warmup].append(values)
        self._transitions_per_draw[is_warmup] = transitions_per_draw
        self._pending_bytes += values.nbytes
        if self._pending_bytes >= PART_BYTES:
            self.flush()

    def flush_if_stale(self) -> None:
        """Flush if the flush interval, which grows with the run time, has elapsed since the last flush."""
        flush_interval = max(
            MIN_FLUSH_INTERVAL_SECONDS, FLUSH_INTERVAL_FRACTION * (self._last_flush_time - self._start_time)
        )
        if time.monotonic() - self._last_flush_time >= flush_interval:
            self.flush()

    def flush(self) -> None:
        """Write the buffered draws, if any, as one part with one segment per chain and phase."""
        if not self._pending:
            return
        arrays = {key: np.hstack(self._pending.pop(key)) for key in sorted(self._pending)}
        segment_headers = [
            _SegmentHeader(
                chain=chain,
                warmup=warmup,
                draws=values.shape[1],
                transitions_per_draw=self._transitions_per_draw[warmup],
            )
            for (chain, warmup), values in arrays.items()
        ]
        layout = None if self._part_count else self._layout
        header = _PartHeader(layout=layout, segments=segment_headers).model_dump_json().encode()
        bodies = (np.ascontiguousarray(values, VALUE_DTYPE).data for values in arrays.values())
        self._part_store.write_part(
            self._part_count, len(header).to_bytes(_LENGTH_BYTES, "little"), header, *bodies
        )
        self._part_count += 1
        self._pending_bytes = 0
        self._last_flush_time = time.monotonic()


class TemporaryPartStore:
    """A `PartStore` in one temporary file, which the operating system deletes even if the process crashes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._part_offsets: list[int] = []

    def write_part(self, number: int, *pieces: bytes | memoryview) -> None:
        """Append a part to the file. Parts must be written in order, so `number` is unused."""
        self._part_offsets.append(self._file.tell())
        self._file.writelines(pieces)
        self._file.flush()

    def get_part_readers(self) -> list[PartReader]:
        return [partial(self._read_range, start) for start in self._part_offsets]

    def _read_range(self, start: int, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start + offset)
