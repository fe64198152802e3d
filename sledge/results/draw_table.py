"""A selection of stored draws as a table with one row per draw, which is the input of every exporter."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from sledge.density import Floats
from sledge.results.draws import StoredDraws
from sledge.results.layout import (
    RESERVED_SUFFIX,
    STATISTICS_BLOCK,
    StoredVariable,
    ValueKind,
    get_column_names,
)
from sledge.spec.results import SamplesQuery

INDEX_COLUMNS = ("chain", "draw")


@dataclass(frozen=True)
class DrawTable:
    """The `draw_indices` of `variables` in each chain.

    The first two columns are the chain and draw indices.
    """

    draws: StoredDraws
    variables: Sequence[StoredVariable]
    draw_indices: range
    is_warmup: bool = False

    @classmethod
    def from_query(cls, draws: StoredDraws, query: SamplesQuery) -> Self:
        """Select the chains, variables and draws in `query`.

        Without `var`, select all variables and statistics.
        """
        draws = draws.select_chains(query.chain)
        layout = draws.layout
        variables = (
            layout.select_variables(query.var)
            if query.var
            else [*layout.select_variables(), *layout.statistics.values()]
        )
        return cls(
            draws, variables, range(draws.draw_count)[query.start : query.stop : query.thin], query.warmup
        )

    @property
    def model_variables(self) -> list[StoredVariable]:
        return [variable for variable in self.variables if variable.block != STATISTICS_BLOCK]

    @property
    def statistics(self) -> list[StoredVariable]:
        """All sampler statistics, selected or not, for formats that store them in a separate group."""
        return list(self.draws.layout.statistics.values())

    @property
    def row_count(self) -> int:
        return len(self.draws.chains) * len(self.draw_indices)

    @property
    def column_count(self) -> int:
        return len(INDEX_COLUMNS) + sum(variable.size for variable in self.variables)

    def get_header(self) -> list[str]:
        """Return the column names.

        A built-in name that collides with a model variable gets `RESERVED_SUFFIX`.
        """
        used_names = self.draws.layout.model_variables
        variables = [
            replace(variable, name=disambiguate_name(variable.name, used_names))
            if variable.block == STATISTICS_BLOCK
            else variable
            for variable in self.variables
        ]
        return [
            *(disambiguate_name(name, used_names) for name in INDEX_COLUMNS),
            *get_column_names(variables),
        ]

    def group_columns_by_kind(self) -> list[tuple[ValueKind, slice]]:
        """Return the value kind and column slice of each run of consecutive columns of one kind."""
        sizes: list[tuple[ValueKind, int]] = [("int", len(INDEX_COLUMNS))]
        sizes += [(variable.kind, variable.size) for variable in self.variables if variable.size]
        groups, start = [], 0
        for kind, group in groupby(sizes, key=lambda pair: pair[0]):
            stop = start + sum(size for _, size in group)
            groups.append((kind, slice(start, stop)))
            start = stop
        return groups

    def iter_row_blocks(self, max_values: int) -> Iterator[Floats]:
        """Yield the table in row order as (columns, rows) blocks.

        A block has at most `max_values` values, but at least one row.
        """
        for chain in self.draws.chains:
            offset = 0
            for values in self._iter_chunks(chain, self.variables, max_values // self.column_count):
                indices = self.draw_indices[offset : offset + values.shape[1]]
                offset += len(indices)
                yield np.vstack([_make_index_columns(chain, indices), values])

    def iter_variable_draws(self, chain: int, variable: StoredVariable, max_values: int) -> Iterator[Floats]:
        """Yield the draws of `variable` in `chain` as (draws, *shape) arrays.

        An array has at most `max_values` values, but at least one draw.
        """
        for values in self._iter_chunks(chain, [variable], max_values // max(1, variable.size)):
            yield values.T.reshape(values.shape[1], *variable.shape)

    def iter_column_blocks(self, rows: range, max_values: int) -> Iterator[tuple[ValueKind, Floats]]:
        """Yield `rows` in column order, as pairs of a value kind and a (columns, rows) block.

        A block has at most `max_values` values, but at least one column.
        """
        draws_per_chain = len(self.draw_indices)
        chain_ranges = [
            (chain, self.draw_indices[max(0, rows.start - first_row) : rows.stop - first_row])
            for chain, first_row in zip(
                self.draws.chains, range(0, self.row_count, draws_per_chain), strict=True
            )
            if first_row < rows.stop
        ]
        yield "int", np.hstack([_make_index_columns(chain, indices) for chain, indices in chain_ranges])
        step = max(1, max_values // len(rows))
        for variable in self.variables:
            for start in range(0, variable.size, step):
                column_block = replace(
                    variable, shape=(min(step, variable.size - start),), offset=variable.offset + start
                )
                chunks = (
                    chunk
                    for chain, indices in chain_ranges
                    for chunk in self.draws.iter_chain_chunks(chain, [column_block], indices)
                )
                # Copy each chunk, because a view would keep its entire segment in memory.
                yield variable.kind, np.hstack([chunk.copy() for chunk in chunks])

    def _iter_chunks(
        self, chain: int, variables: Sequence[StoredVariable], max_draws: int
    ) -> Iterator[Floats]:
        """Yield the selected draws of `variables` in `chain` as (columns, up to `max_draws`) arrays."""
        step = max(1, max_draws)
        for chunk in self.draws.iter_chain_chunks(chain, variables, self.draw_indices):
            yield from (chunk[:, start : start + step] for start in range(0, chunk.shape[1], step))


def _make_index_columns(chain: int, indices: range) -> Floats:
    """Return the chain and draw index columns as a (2, draws) array."""
    return np.vstack(
        [np.full(len(indices), chain), np.arange(indices.start, indices.stop, indices.step)], dtype=float
    )


def disambiguate_name(name: str, used_names: Container[str]) -> str:
    """Append `RESERVED_SUFFIX` to `name` until it is not in `used_names`."""
    return disambiguate_name(name + RESERVED_SUFFIX, used_names) if name in used_names else name
