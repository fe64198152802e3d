"""Slice sampling, one coordinate at a time: stepping out, then shrinkage (Neal, arXiv physics/0009028)."""

import math
from collections.abc import Sequence
from typing import Final

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.width_adaptation import adapt_width
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.metric import broadcast_to_coordinates
from sledge.mcmc.core.rng import draw_uniform
from sledge.mcmc.core.state import ChainState
from sledge.mcmc.kernels.sampler import Sampler
from sledge.spec.samplers import SliceSettings

_MAX_STEPS_OUT: Final = 100
_WIDTH_IN_SDS: Final = 3.0  # about the mean width of a slice of a normal density
_MAX_SHRINKS: Final = 2000  # enough to cross the range of a double


class SliceSampler(Sampler):
    """Univariate slice sampling, with an interval width for each coordinate."""

    statistics = ("lp", "acceptance_rate", "n_steps")
    window_scale = 2

    def __init__(self, density: Density, settings: SliceSettings) -> None:
        super().__init__(density, run_slice_transition)
        self.min_evaluations_per_iteration = 4 * density.dimension
        self._width = settings.width

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        widths = broadcast_to_coordinates(self._width or 1.0, self.density.dimension)
        for chain in chains:
            chain.adaptation.adapts_widths = self._width is None
            chain.position_state.info.acceptance_rate = 1.0
            chain.set_adaptation_array("widths", widths)

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        if self._width is None:
            for chain, chain_scales in zip(chains, scales, strict=True):
                chain.set_adaptation_array("widths", _WIDTH_IN_SDS * chain_scales)


@jit
def _try_value(state: ChainState, index: int, value: float, log_height: float) -> bool:
    """Set coordinate `index` to `value`, and return whether the log density is at least `log_height`.

    After a halt, return False without moving, so that the point remains the position of the error.
    """
    if state.scratch.is_halted:
        return False
    write(state.arrays.point, index, value)
    state.position.lp = evaluate_density(state, state.arrays.point)
    state.position.info.n_steps += 1
    return state.position.lp >= log_height


@jit
def _sample_coordinate(state: ChainState, index: int) -> None:
    """Draw coordinate `index` from a slice of its conditional density, and adapt its width."""
    current, current_lp = read(state.arrays.point, index), state.position.lp
    width = read(state.arrays.widths, index)
    log_height = current_lp + math.log(1.0 - draw_uniform(state))
    left = current - width * draw_uniform(state)
    right = left + width
    # The limit on steps must be split at random between the two sides, or it would bias the draw.
    max_left_steps = int(_MAX_STEPS_OUT * draw_uniform(state))
    step_count = shrink_count = 0
    while step_count < max_left_steps and _try_value(state, index, left, log_height):
        left, step_count = left - width, step_count + 1
    max_steps = step_count + _MAX_STEPS_OUT - 1 - max_left_steps
    while step_count < max_steps and _try_value(state, index, right, log_height):
        right, step_count = right + width, step_count + 1
    while not state.scratch.is_halted:
        value = left + draw_uniform(state) * (right - left)
        if _try_value(state, index, value, log_height):
            break
        left, right = (value, right) if value < current else (left, value)
        shrink_count += 1
        if shrink_count == _MAX_SHRINKS:
            write(state.arrays.point, index, current)
            state.position.lp = current_lp
            break
    adapt_width(state, index, (step_count - shrink_count) / (step_count + shrink_count + 1))


@jit
def run_slice_transition(state: ChainState) -> None:
    """Slice-sample every coordinate in turn. `n_steps` counts the density evaluations."""
    state.position.info.n_steps = 0
    for index in range(state.config.dimension):
        _sample_coordinate(state, index)
