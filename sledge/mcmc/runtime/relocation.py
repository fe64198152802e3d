"""Recovery of a warm-up whose chains are far from the posterior, or move on entirely the wrong scale."""

import math
from contextlib import suppress
from functools import partial
from typing import Final

import numpy as np

from sledge.density import Floats
from sledge.mcmc.adaptation.scaled_ascent import run_scaled_ascent
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws, compute_mean_square
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_current_point
from sledge.mcmc.core.state import wrap_entry
from sledge.mcmc.runtime.chain_runner import ChainRunner, RunStoppedError

_MIN_GAIN_PER_COORDINATE: Final = 10.0  # in log density; the typical set is 0.5 below the mode
_MIN_SD_RATIO: Final = 0.01  # of a chain's draws to the conditional sd, which the marginal sd always exceeds


def relocate_chains(runner: ChainRunner, window: AdaptationWindow) -> Floats | None:
    """Move the chains that are far out in the tails, and return a row of measured scales for every chain.

    If no chain is far out, and none barely moved a coordinate in `window`, change nothing and return None.
    """
    chains, dimension = runner.chains, runner.sampler.density.dimension
    if not dimension:
        return None
    starts = np.array([chain.position[:dimension] for chain in chains])
    positions, scales = starts.copy(), np.ones_like(starts)
    unresolved_indices = window.find_unresolved_chains()

    def ascend_chain(chain: Chain) -> None:
        saved_point, saved_lp = chain.point.copy(), chain.position_state.lp
        with suppress(RunStoppedError):
            objective, start = partial(_evaluate_trial_position, chain), starts[chain.index]
            # Coordinates that rounding hides from the acceptance test wander, so discard their moves.
            first_position = window.positions[chain.index, 0].copy()
            if chain.index in unresolved_indices and math.isfinite(objective(first_position)[0]):
                start = first_position
            ascent = run_scaled_ascent(objective, start)
            scales[chain.index] = ascent.curvature.scales
            if ascent.lp - saved_lp > _MIN_GAIN_PER_COORDINATE * (dimension + 1):
                positions[chain.index] = ascent.position
        chain.point[:], chain.position_state.lp = saved_point, saved_lp

    runner.run_task(ascend_chain)
    sds = np.sqrt(compute_mean_square(center_draws(window.positions)))
    if np.array_equal(positions, starts) and not (sds < _MIN_SD_RATIO * scales).any():
        return None
    for chain, position in zip(chains, positions, strict=True):
        chain.position[:dimension] = position
    runner.run_function(evaluate_current_point, chains)
    return scales


def _evaluate_trial_position(chain: Chain, position: Floats) -> tuple[float, Floats | None]:
    """Overwrite the continuous coordinates of `chain`, and return the log density and any gradient there.

    A runtime error counts as a rejection, since a trial position may be one that no chain would reach.
    """
    chain.position[: len(position)] = position
    wrap_entry(evaluate_current_point)(chain.address)
    if chain.scratch.error_position:
        chain.scratch.error_position = chain.scratch.is_halted = 0
        chain.position_state.lp = -math.inf
    if chain.scratch.is_halted:
        raise RunStoppedError
    return chain.position_state.lp, chain.gradient.copy() if chain.config.uses_gradient else None
