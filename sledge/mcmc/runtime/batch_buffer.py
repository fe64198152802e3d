"""The output buffers that native code fills with one chain's draws."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.vectors import get_address
from sledge.mcmc.interface import DrawBatch
from sledge.mcmc.kernels.iteration import STATISTIC_TYPES

_COLUMNS: Final = {name: column for column, name in enumerate(STATISTIC_TYPES)}


class BatchBuffer:
    """Memory for one batch of draws. It must stay alive while the chain runs."""

    def __init__(self, chain: Chain, capacity: int) -> None:
        """Allocate `capacity` rows, at least one, and point the batch cursor of `chain` at them."""
        self._chain = chain
        self._positions = np.empty((capacity, chain.width))
        self._statistics = np.empty((capacity, len(_COLUMNS)))
        chain.batch.positions = get_address(self._positions)
        chain.batch.statistics = get_address(self._statistics)
        if chain.momentum_source:
            self._momenta = np.empty((capacity, chain.momentum_source.width))
            chain.batch.momenta = get_address(self._momenta)

    def extract_batch(self, is_warmup: bool, statistic_names: Sequence[str]) -> DrawBatch:
        """Return the draws that the chain wrote, without padding, with the statistics `statistic_names`."""
        chain = self._chain
        draw_count = chain.batch.draw_count
        positions = np.ascontiguousarray(self._positions[:draw_count, : len(chain.position)])
        rows = self._statistics[:draw_count]
        statistics: dict[str, NDArray[Any]] = {
            name: rows[:, _COLUMNS[name]].astype(STATISTIC_TYPES[name]) for name in statistic_names
        }
        if source := chain.momentum_source:
            momenta = self._momenta[:draw_count, : source.config.dimension]
            statistics["momentum"] = source.metric.unwhiten_momenta(momenta)
        return DrawBatch(chain.index, is_warmup, positions, statistics, chain.transitions_per_draw)
