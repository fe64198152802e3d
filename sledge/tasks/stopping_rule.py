"""The stopping rule of `until`: extend the chains until they reach a target effective sample size (ESS).

Each decision depends only on the draws, so a seed always gives the same chain length.
"""

import math
import time
from typing import Final

import numpy as np

from sledge.diagnostics import R_HAT_LIMIT, Summary
from sledge.results.draws import StoredDraws
from sledge.results.layout import PARAMETERS_BLOCK
from sledge.results.report import DEFAULT_PROB
from sledge.results.views import iter_summaries
from sledge.spec.job import StoppingRule
from sledge.tasks.cancellation import CancellationToken
from sledge.tasks.draw_writer import DrawWriter

_SAFETY_FACTOR: Final = 1.1
# Each check reads every draw, so the chains must grow geometrically. Growth is capped because early ESS
# estimates are noisy.
_MIN_GROWTH: Final = 1.25
_MAX_GROWTH: Final = 4.0
_MIN_DRAWS: Final = 100


class EssStoppingRule:
    """The sampler's callback that decides how many more draws to make.

    `missed_ess` is the target ESS while it is unmet, and `seconds` is the total time spent on diagnostics.
    """

    def __init__(self, until: StoppingRule, writer: DrawWriter, cancellation: CancellationToken) -> None:
        self._until, self._writer, self._cancellation = until, writer, cancellation
        self.missed_ess: float | None = None
        self.seconds = 0.0

    def __call__(self, draw_count: int) -> int:
        """Return the number of draws to add to each chain, which has `draw_count`; 0 ends the run."""
        start_time = time.perf_counter()
        length_ratio = max(map(self._estimate_length_ratio, self._writer.open_stored_draws()))
        self.seconds += time.perf_counter() - start_time
        if length_ratio <= 1:
            self.missed_ess = None
            return 0
        self.missed_ess = self._until.ess
        target_count = math.ceil(
            draw_count * min(max(_SAFETY_FACTOR * length_ratio, _MIN_GROWTH), _MAX_GROWTH)
        )
        return min(max(target_count, _MIN_DRAWS), self._until.max_draws) - draw_count

    def _estimate_length_ratio(self, draws: StoredDraws) -> float:
        """Estimate the required chain length over the current one, for the worst element of `draws`."""
        variables, parts = draws.layout.select_variables(), []
        for part in iter_summaries(draws, variables, DEFAULT_PROB):
            self._cancellation.raise_if_cancelled()
            parts.append(part)
        summary = Summary.concatenate(parts)
        # R-hat minus 1 is approximately proportional to 1 / draw count.
        r_hat_ratios = (summary.r_hat - 1) / (R_HAT_LIMIT - 1)
        ratios = np.maximum(self._until.ess / np.minimum(summary.ess_bulk, summary.ess_tail), r_hat_ratios)
        # An undefined ESS means that a continuous parameter is stuck. Any other variable may validly be
        # constant or NaN.
        is_continuous_parameter = [
            variable.block == PARAMETERS_BLOCK and variable.kind == "real" for variable in variables
        ]
        must_vary = (
            np.repeat(is_continuous_parameter, [variable.size for variable in variables]).astype(bool)
            & ~summary.constant
        )
        must_vary |= np.isfinite(summary.mean) & (summary.minimum != summary.maximum) & ~summary.constant
        return float(np.where(np.isnan(ratios), np.where(must_vary, np.inf, 0), ratios).max(initial=0))
