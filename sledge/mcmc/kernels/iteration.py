"""The sampling loop that every method shares: transitions, dual averaging, totals, thinning and recording."""

from typing import Final

import numpy as np

from sledge.mcmc.adaptation.dual_averaging import update_dual_averaging
from sledge.mcmc.adaptation.window import record_window_row
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import FLOAT_BYTES, call_entry, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.metric import update_whitened_gradient
from sledge.mcmc.core.state import MOMENTUM, SEARCH_STEP_SIZE, ChainState, cast_to_state
from sledge.mcmc.core.vectors import copy

# In the order in which `_record_draw` writes them.
STATISTIC_TYPES: Final = {
    "lp": np.float64,
    "acceptance_rate": np.float64,
    "accepted": np.bool_,
    "diverging": np.bool_,
    "energy": np.float64,
    "step_size": np.float64,
    "n_steps": np.int64,
    "tree_depth": np.int64,
}
_ROW_BYTES: Final = len(STATISTIC_TYPES) * FLOAT_BYTES


@jit
def _record_draw(state: ChainState) -> None:
    """Append the chain's position, its statistics and optionally its momentum to the batch's buffers."""
    size, batch, info = state.config.vector_bytes, state.batch, state.position.info
    copy(batch.positions + batch.draw_count * size, state.arrays.point, size)
    row = batch.statistics + batch.draw_count * _ROW_BYTES
    write(row, 0, state.position.lp)
    write(row, 1, info.acceptance_rate)
    write(row, 2, info.accepted)
    write(row, 3, info.diverging)
    write(row, 4, info.energy)
    write(row, 5, info.step_size)
    write(row, 6, info.n_steps)
    write(row, 7, info.tree_depth)
    if state.config.momentum_source:
        source = cast_to_state(state.config.momentum_source)
        source_size = source.config.vector_bytes
        momentum = source.arrays.point + MOMENTUM * source_size
        copy(batch.momenta + batch.draw_count * source_size, momentum, source_size)
    batch.draw_count += 1


@jit
def _apply_pending_updates(state: ChainState) -> None:
    """Recompute what a change of the point, the target or the metric has invalidated."""
    if state.position.is_stale:
        state.position.is_stale = 0
        state.position.lp = evaluate_density(state, state.arrays.point)
    if state.config.uses_gradient and state.arrays.metric_scales:
        update_whitened_gradient(state, state.arrays.point)
    if state.adaptation.pending_update == SEARCH_STEP_SIZE and not state.scratch.is_halted:
        call_entry(state.config.step_size_search_entry, state.address)
    state.adaptation.pending_update = 0


@jit
def run_iteration(state: ChainState) -> None:
    """Run one transition, then update the totals, the step size and the adaptation window."""
    position = state.position
    if position.is_stale or state.adaptation.pending_update:
        _apply_pending_updates(state)
    if not state.scratch.is_halted:
        call_entry(state.config.transition_entry, state.address)
    if state.scratch.is_halted:
        return
    position.iteration += 1
    position.totals.acceptance_sum += position.info.acceptance_rate
    position.totals.divergence_count += position.info.diverging
    if state.adaptation.adapts_step_size:
        update_dual_averaging(state)
    if position.iteration == state.adaptation.window.next_iteration:
        record_window_row(state)


@jit
def run_iterations(state: ChainState) -> None:
    """Iterate until `batch.last_iteration`, a full batch, `batch.max_evaluation_count` or a halt."""
    position, batch = state.position, state.batch
    while position.iteration < batch.last_iteration:
        call_entry(state.config.iteration_entry, state.address)
        if state.scratch.is_halted:
            return
        if batch.capacity and position.iteration % state.config.thin == 0:
            _record_draw(state)
            if batch.draw_count == batch.capacity:
                return
        if position.evaluation_count >= batch.max_evaluation_count:
            return
