"""Reading of stored draws in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sledge.density import Floats
from sledge.errors import InvalidJobError, Problem
from sledge.results.layout import DrawLayout, StoredVariable, get_column_indices
from sledge.results.parts import PartStore, Segment, read_parts
from sledge.spec.limits import BATCH_VALUES


class DrawsUnavailableError(Exception):
    """The job has stored no draws for the requested phase (warm-up or sampling)."""


@dataclass(frozen=True)
class StoredDraws:
    """A lazy reader of a job's draws. Chains of different lengths are truncated to the shortest."""

    layout: DrawLayout
    segments: dict[int, list[Segment]]
    """The segments of each chain that has draws, in order."""

    @classmethod
    def open(cls, part_store: PartStore, *, warmup: bool = False) -> Self:
        """Read the part headers and index the sampling draws, or the warm-up draws if `warmup`.

        Raise `DrawsUnavailableError` if there are none.
        """
        if not (readers := part_store.get_part_readers()):
            raise DrawsUnavailableError
        layout, all_segments = read_parts(readers)
        segments = defaultdict(list)
        for segment in all_segments:
            if segment.is_warmup == warmup:
                segments[segment.chain].append(segment)
        if not segments:
            raise DrawsUnavailableError
        return cls(layout, dict(sorted(segments.items())))

    @property
    def chains(self) -> list[int]:
        return list(self.segments)

    @property
    def draw_count(self) -> int:
        """The number of draws in the shortest chain."""
        return min(sum(segment.draw_count for segment in segments) for segments in self.segments.values())

    @property
    def transitions_per_draw(self) -> int | None:
        """The number of transitions between two draws, if it is recorded."""
        return self.segments[self.chains[0]][0].transitions_per_draw

    def select_chains(self, chains: Sequence[int]) -> StoredDraws:
        """Return a reader of only `chains`, in that order, or of all chains if `chains` is empty."""
        for chain in chains:
            if chain not in self.segments:
                detail = f"Chain {chain} has no draws. Chains with draws: {', '.join(map(str, self.chains))}"
                raise InvalidJobError(Problem(detail, "/query/chain"))
        return StoredDraws(self.layout, {chain: self.segments[chain] for chain in chains}) if chains else self

    def iter_chain_chunks(
        self, chain: int, variables: Sequence[StoredVariable], draw_indices: range
    ) -> Iterator[Floats]:
        """Yield the `draw_indices` of `variables` in `chain`, as one (columns, draws) array per segment."""
        return self._read_chunks(
            chain, _group_consecutive_columns(get_column_indices(variables)), draw_indices
        )

    def iter_column_batches(self, variables: Sequence[StoredVariable]) -> Iterator[Floats]:
        """Yield `variables` as (columns, chains, draws) batches of about `BATCH_VALUES` values."""
        columns = get_column_indices(variables)
        draw_count = self.draw_count
        batch_size = max(1, BATCH_VALUES // (len(self.segments) * draw_count))
        for start in range(0, len(columns), batch_size):
            batch_columns = columns[start : start + batch_size]
            batch = np.empty((len(batch_columns), len(self.segments), draw_count))
            for position, chain in enumerate(self.segments):
                offset = 0
                for chunk in self._read_chunks(
                    chain, _group_consecutive_columns(batch_columns), range(draw_count)
                ):
                    batch[:, position, offset : offset + chunk.shape[1]] = chunk
                    offset += chunk.shape[1]
            yield batch

    def _read_chunks(
        self, chain: int, column_ranges: Sequence[range], draw_indices: range
    ) -> Iterator[Floats]:
        """Read `column_ranges` from each segment of `chain` that overlaps `draw_indices`."""
        start = 0
        for segment in self.segments[chain]:
            stop = start + segment.draw_count
            first = (
                draw_indices.start
                if draw_indices.start >= start
                else start + (draw_indices.start - start) % draw_indices.step
            )
            if first < min(stop, draw_indices.stop):
                arrays = [
                    segment.read_columns(column_range)[
                        :, first - start : draw_indices.stop - start : draw_indices.step
                    ]
                    for column_range in column_ranges
                ]
                yield arrays[0] if len(arrays) == 1 else np.vstack(arrays)
            start = stop


def _group_consecutive_columns(columns: NDArray[np.intp]) -> list[range]:
    """Group column indices into contiguous ranges, each of which takes one read."""
    breaks = np.flatnonzero(np.diff(columns) != 1) + 1
    return [range(run[0], run[-1] + 1) if run.size else range(0) for run in np.split(columns, breaks)]
