"""The leapfrog integrator, in whitened coordinates, where the mass matrix is the identity."""

import math
from typing import Final

from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import SIMD_BYTES, broadcast, call_drift, load, store, sum_lanes
from sledge.mcmc.core.jit import Address, inline_jit, jit
from sledge.mcmc.core.metric import update_position, update_whitened_gradient
from sledge.mcmc.core.rng import fill_normal
from sledge.mcmc.core.state import MOMENTUM, WHITENED_GRADIENT, ChainState
from sledge.mcmc.core.vectors import add_scaled, dot

_DIVERGENCE_THRESHOLD: Final = 1000.0
_LARGE_ENERGY_ERROR: Final = 10.0  # almost never reached with an adapted step size on a normal posterior


@jit
def check_divergence(state: ChainState, energy_error: float) -> bool:
    """Return whether `energy_error` is a divergence. If it is large, count it and set `diverging`."""
    if energy_error <= _LARGE_ENERGY_ERROR:
        return False
    state.adaptation.large_energy_error_count += energy_error < math.inf
    state.position.info.diverging = energy_error > _DIVERGENCE_THRESHOLD
    return state.position.info.diverging != 0


@jit
def refresh_momentum(state: ChainState) -> float:
    """Draw a new momentum for the chain's point, and return the Hamiltonian there."""
    momentum = state.arrays.point + MOMENTUM * state.config.vector_bytes
    fill_normal(state, momentum)
    return 0.5 * dot(momentum, momentum, state.config.vector_bytes) - state.position.lp


@inline_jit
def take_leapfrog_step(state: ChainState, point: Address, step_size: float) -> tuple[float, float]:
    """Advance `point` by one leapfrog step. Return its log density and its energy, +inf if rejected."""
    size = state.config.vector_bytes
    gradient, momentum = point + WHITENED_GRADIENT * size, point + MOMENTUM * size
    add_scaled(momentum, 0.5 * step_size, gradient, size)
    if state.config.drift_entry:
        lp = call_drift(state.config.drift_entry, state.address, point, step_size)
    else:
        update_position(state, point, step_size, momentum)
        lp = evaluate_density(state, point)
    if lp == -math.inf:
        return lp, math.inf
    update_whitened_gradient(state, point)
    half_steps, squares = broadcast(0.5 * step_size), broadcast(0.0)
    for offset in range(0, size, SIMD_BYTES):
        updated = load(momentum + offset) + half_steps * load(gradient + offset)
        store(momentum + offset, updated)
        squares = squares + updated * updated
    energy = 0.5 * sum_lanes(squares) - lp
    if math.isnan(energy):
        state.position.totals.nan_rejection_count += 1
        return lp, math.inf
    return lp, energy
