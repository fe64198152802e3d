"""The coarse search for a step size that precedes dual averaging (Hoffman and Gelman, 2014)."""

import math
from typing import Final

from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.leapfrog import refresh_momentum, take_leapfrog_step
from sledge.mcmc.core.state import MAX_LOG_STEP_SIZE, POINT_VECTOR_COUNT, ChainState
from sledge.mcmc.core.vectors import copy

_MAX_ATTEMPTS: Final = 60


@jit
def find_initial_step_size(state: ChainState) -> None:
    """Double or halve `step_size` to the largest value at which one leapfrog step has a small energy error.

    The whitened gradient of the chain's point must be up to date.
    """
    adaptation, trial_point = state.adaptation, state.scratch.vectors
    initial_energy = refresh_momentum(state)
    is_increasing = False
    for attempt in range(_MAX_ATTEMPTS):
        step_size = 2.0 * adaptation.step_size if is_increasing else adaptation.step_size
        copy(trial_point, state.arrays.point, POINT_VECTOR_COUNT * state.config.vector_bytes)
        adaptation.reversal_count = 0
        _, energy = take_leapfrog_step(state, trial_point, step_size)
        # A large decrease in energy is also an integration error, and would move the chain far away.
        is_accurate = abs(energy - initial_energy) < 0.5 and not adaptation.reversal_count
        if attempt == 0:
            is_increasing = is_accurate
        log_step_size = math.log(step_size)
        is_out_of_range = (
            log_step_size > adaptation.max_log_step_size
            if is_increasing
            else log_step_size < -MAX_LOG_STEP_SIZE
        )
        if state.scratch.is_halted or is_accurate != is_increasing or is_out_of_range:
            return
        adaptation.step_size = step_size if is_increasing else 0.5 * step_size
