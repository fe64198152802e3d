"""Step size adaptation by dual averaging (Hoffman and Gelman, 2014)."""

import math
import statistics
from collections.abc import Sequence
from typing import Final

from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import MAX_LOG_STEP_SIZE, AdaptationState, ChainState

# At the customary 0.05, the step size oscillates so widely that a short run ends far above its target.
_GAMMA: Final = 0.2
_T0: Final = 10.0
_KAPPA: Final = 0.75
_STEP_SIZE_REDUCTION: Final = 0.86


@jit
def update_dual_averaging(state: ChainState) -> None:
    """Update the step size from the acceptance rate of the last transition.

    If `update_count` is 0, first restart the algorithm from the current step size.
    """
    adaptation, info = state.adaptation, state.position.info
    averaging = adaptation.dual_averaging
    if averaging.update_count == 0:
        averaging.mu = math.log(adaptation.step_size)
        averaging.mean_acceptance_error = 0.0
    averaging.update_count += 1
    count = float(averaging.update_count)
    error = state.config.target_accept - info.acceptance_rate
    if adaptation.reversal_count:  # a reversed step conserves energy, but does not move the position
        error += info.acceptance_rate * min(adaptation.reversal_count / info.n_steps, 1.0)
        adaptation.reversal_count = 0
    averaging.mean_acceptance_error += (error - averaging.mean_acceptance_error) / (count + _T0)
    log_step_size = averaging.mu - math.sqrt(count) / _GAMMA * averaging.mean_acceptance_error
    log_step_size = min(max(log_step_size, -MAX_LOG_STEP_SIZE), adaptation.max_log_step_size)
    averaging.log_step_size_average += (log_step_size - averaging.log_step_size_average) * count**-_KAPPA
    adaptation.step_size = math.exp(log_step_size)


def restart_dual_averaging(adaptation: AdaptationState) -> None:
    """Set `step_size` to the average of the iterates, which is less noisy than the last, and restart."""
    averaging = adaptation.dual_averaging
    if averaging.update_count:
        adaptation.step_size = math.exp(averaging.log_step_size_average)
        averaging.update_count = 0


def finish_step_size_adaptation(adaptations: Sequence[AdaptationState]) -> None:
    """Stop adapting step sizes, path lengths and widths, and pool the adapted step sizes.

    A step size within a factor of 2 of the median differs from it only by noise, and is replaced by it. An
    outlier is kept, since its chain may be in a region that requires it.
    """
    adapted = [adaptation for adaptation in adaptations if adaptation.dual_averaging.update_count]
    for adaptation in adaptations:
        restart_dual_averaging(adaptation)
        adaptation.adapts_step_size = adaptation.adapts_path_length = adaptation.adapts_widths = False
        adaptation.large_energy_error_count = 0
    if adapted:
        median = statistics.median(adaptation.step_size for adaptation in adapted)
        for adaptation in adapted:
            if 0.5 < adaptation.step_size / median < 2:
                adaptation.step_size = median


def reduce_step_size_on_energy_error(adaptations: Sequence[AdaptationState]) -> bool:
    """If any chain recorded a large energy error, reduce every step size, reset the counts and return True.

    Such errors predict divergences, which are too rare to observe in warm-up.
    """
    if not any(adaptation.large_energy_error_count for adaptation in adaptations):
        return False
    for adaptation in adaptations:
        adaptation.step_size *= _STEP_SIZE_REDUCTION
        adaptation.large_energy_error_count = 0
    return True
