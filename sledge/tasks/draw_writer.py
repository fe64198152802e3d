"""Conversion of the sampler's positions to the model's variables, which are streamed to the store."""

from collections.abc import Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from sledge.mcmc import DrawBatch
from sledge.results.draws import StoredDraws
from sledge.results.layout import (
    STATISTICS_BLOCK,
    DrawLayout,
    StoredVariable,
    ValueKind,
    get_column_indices,
)
from sledge.results.parts import PartStore, PartWriter
from sledge.spec.job import SampleSpec
from sledge.spec.limits import BATCH_VALUES
from sledge.tasks.compiled_job import CompiledJob

# Greater than any chain index, because a chain's index is the spawn key of its sampler's RNG.
_GENERATED_QUANTITIES_SPAWN_KEY: Final = 2**31
_VALUE_KINDS: Final[Mapping[str, ValueKind]] = {"f": "real", "i": "int", "u": "int", "b": "bool"}


class DrawWriter:
    """Constrains positions, runs generated quantities and writes the draws.

    The variables in `spec.keep` go to `output`. The other parameters go to `scratch`, for diagnostics only.
    """

    def __init__(
        self, compiled: CompiledJob, spec: SampleSpec, output: PartStore, scratch: PartStore
    ) -> None:
        variables = compiled.variables
        self._kept_variables = [variable for variable in variables if spec.should_keep(variable.name)]
        unkept = [variable for variable in compiled.parameters if not spec.should_keep(variable.name)]
        self._kept_columns = get_column_indices(self._kept_variables)
        self._unkept_columns = get_column_indices(unkept)
        self._draws_per_slice = max(1, BATCH_VALUES // max(1, sum(variable.size for variable in variables)))
        self._model = compiled.model
        self._output, self._scratch = output, scratch
        self._writer: PartWriter | None = None
        self._scratch_writer = PartWriter(
            scratch, DrawLayout.from_variables(unkept, has_all_parameters=False)
        )
        self._workspaces = [compiled.density.create_workspace() for _ in range(spec.chains)]
        # Warm-up has separate RNG streams, so that `save_warmup` does not change later draws.
        self._rngs = {
            (chain, is_warmup): np.random.default_rng(
                np.random.SeedSequence(
                    spec.seed, spawn_key=(_GENERATED_QUANTITIES_SPAWN_KEY, chain, is_warmup)
                )
            )
            for chain in range(spec.chains)
            for is_warmup in {False, spec.save_warmup}
        }

    @property
    def has_unkept_parameters(self) -> bool:
        return len(self._unkept_columns) > 0

    def write_batch(self, batch: DrawBatch) -> None:
        """Compute the variables at each position of `batch`, and buffer them with its sampler statistics."""
        writer = self._writer = self._writer or PartWriter(self._output, self._make_layout(batch.statistics))
        workspace = self._workspaces[batch.chain]
        rng = self._rngs[batch.chain, batch.is_warmup]
        for start in range(0, len(batch.positions), self._draws_per_slice):
            rows = slice(start, start + self._draws_per_slice)
            table = self._model.write_array(workspace, batch.positions[rows], rng).T
            statistics = [values[rows].T for values in batch.statistics.values()]
            columns = np.vstack([table[self._kept_columns], *statistics])
            writer.add_draws(batch.chain, batch.is_warmup, columns, batch.transitions_per_draw)
            if self.has_unkept_parameters and not batch.is_warmup:
                self._scratch_writer.add_draws(batch.chain, False, table[self._unkept_columns])

    def flush_if_stale(self) -> None:
        """Write the buffered output draws if the flush interval has elapsed."""
        if self._writer:
            self._writer.flush_if_stale()

    def flush(self) -> None:
        """Write all buffered draws to `output` and `scratch`."""
        if self._writer:
            self._writer.flush()
        self._scratch_writer.flush()

    def open_stored_draws(self) -> list[StoredDraws]:
        """Flush, and return the kept draws, followed by those of the unkept parameters if there are any."""
        self.flush()
        return [
            StoredDraws.open(self._output),
            *([StoredDraws.open(self._scratch)] if self.has_unkept_parameters else []),
        ]

    def _make_layout(self, statistics: Mapping[str, NDArray[Any]]) -> DrawLayout:
        """Return the output layout: the kept variables, then one variable for each of `statistics`."""
        statistic_variables = [
            StoredVariable(name, STATISTICS_BLOCK, values.shape[1:], _VALUE_KINDS[values.dtype.kind])
            for name, values in statistics.items()
        ]
        return DrawLayout.from_variables(
            [*self._kept_variables, *statistic_variables], has_all_parameters=not self.has_unkept_parameters
        )
