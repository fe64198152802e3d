"""Gradient ascent out of the far tails, before the first adaptation window.

A random initial position can have a log density of -1e20. There, rounding error hides every change in energy,
so the step size of a Hamiltonian sampler collapses. The ascent stops well short of the mode: R-hat requires
dispersed chains, and the mode of a hierarchical model is far from its typical set.
"""

import math
from typing import Final

from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import read
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.state import GRADIENT, WHITENED_GRADIENT, ChainState
from sledge.mcmc.core.vectors import add_scaled, copy

_MAX_STEPS: Final = 1000
_MAX_STEP_LENGTH: Final = 0.5  # in the maximum norm
_MIN_GAIN_PER_COORDINATE: Final = 10.0  # in log density


@jit
def _compute_max_norm(state: ChainState, vector: Address) -> float:
    """Return the largest absolute value in `vector`, or NaN if any element is NaN."""
    norm = 0.0
    for index in range(state.config.dimension):
        magnitude = abs(read(vector, index))
        if magnitude > norm or math.isnan(magnitude):
            norm = magnitude
    return norm


@jit
def run_gradient_ascent(state: ChainState) -> None:
    """Move the chain's point uphill, with backtracking, until the predicted gain of a step is small."""
    size, point, trial = state.config.vector_bytes, state.arrays.point, state.scratch.vectors
    gradient = point + GRADIENT * size
    min_gain = _MIN_GAIN_PER_COORDINATE * (state.config.dimension + 1)
    step_length = _MAX_STEP_LENGTH
    for _ in range(_MAX_STEPS):
        gradient_norm = _compute_max_norm(state, gradient)
        if state.scratch.is_halted or step_length * gradient_norm < min_gain:
            return
        copy(trial, point, size)
        add_scaled(trial, step_length / gradient_norm, gradient, size)
        lp = evaluate_density(state, trial)
        if lp > state.position.lp and math.isfinite(_compute_max_norm(state, trial + GRADIENT * size)):
            copy(point, trial, WHITENED_GRADIENT * size)
            state.position.lp = lp
            step_length = min(1.5 * step_length, _MAX_STEP_LENGTH)
        else:
            step_length *= 0.5
