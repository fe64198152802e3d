"""Reflective HMC: the leapfrog drift on constrained values, reflected at the bounds (Neal, arXiv 1206.1901).

A reflection is reversible and preserves volume and kinetic energy, so the Metropolis test is unchanged.
"""

import math
from typing import Final

from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.metric import apply_metric_factor, update_position
from sledge.mcmc.core.state import MOMENTUM, POINT_VECTOR_COUNT, ChainState, cast_to_state
from sledge.mcmc.core.vectors import add_scaled, clear, copy, dot

AUXILIARY_VECTOR_COUNT: Final = POINT_VECTOR_COUNT + 2
_MAX_REFLECTIONS: Final = 100


@jit
def _drift_diagonal(state: ChainState, position: Address, step_size: float, momentum: Address) -> None:
    """Drift under a diagonal metric, where each coordinate reflects independently, any number of times."""
    config = state.config
    update_position(state, position, step_size, momentum)
    for index in range(config.dimension):
        value = read(position, index)
        lower, upper = read(config.lower_bounds, index), read(config.upper_bounds, index)
        if lower <= value <= upper:
            continue
        width, sign = upper - lower, -1.0
        overshoot = max(lower - value, value - upper) % (2.0 * width)
        if overshoot > width:  # it also reflects at the opposite bound
            overshoot, sign = 2.0 * width - overshoot, 1.0
        write(position, index, lower + overshoot if value < lower else upper - overshoot)
        write(momentum, index, sign * read(momentum, index))


@jit
def _drift_nondiagonal(state: ChainState, position: Address, step_size: float, momentum: Address) -> bool:
    """Drift under a low-rank or dense metric, where a reflection changes every coordinate's momentum.

    Return False if the drift does not end within `_MAX_REFLECTIONS`.
    """
    config = state.config
    size = config.vector_bytes
    shift = state.scratch.auxiliary + POINT_VECTOR_COUNT * size
    normal = shift + size
    for _ in range(_MAX_REFLECTIONS):
        clear(shift, size)
        update_position(state, shift, step_size, momentum)
        fraction, collision_index = 1.0, -1
        for index in range(config.dimension):
            change = read(shift, index)
            bound = read(config.upper_bounds if change > 0.0 else config.lower_bounds, index)
            distance = bound - read(position, index)
            if change != 0.0 and distance / change < fraction:
                fraction, collision_index = max(distance / change, 0.0), index
        add_scaled(position, fraction, shift, size)
        if collision_index < 0:
            return True
        clear(shift, size)
        write(shift, collision_index, 1.0)
        apply_metric_factor(state, normal, shift)
        add_scaled(momentum, -2.0 * dot(normal, momentum, size) / dot(normal, normal, size), normal, size)
        step_size *= 1.0 - fraction
    return False


@jit
def drift_with_reflection(state_address: Address, point: Address, step_size: float) -> float:
    """Move `point` along its momentum, reflecting at the bounds, and return its new log density.

    If the density there is zero, restore the position and reverse the momentum instead.
    """
    state = cast_to_state(state_address)
    size, saved_point = state.config.vector_bytes, state.scratch.auxiliary
    momentum = point + MOMENTUM * size
    copy(saved_point, point, POINT_VECTOR_COUNT * size)
    is_complete = True
    if state.arrays.metric_matrix or state.arrays.metric_rank:
        is_complete = _drift_nondiagonal(state, point, step_size, momentum)
    else:
        _drift_diagonal(state, point, step_size, momentum)
    lp = evaluate_density(state, point) if is_complete else -math.inf
    if lp > -math.inf or state.scratch.is_halted:
        return lp
    copy(point, saved_point, POINT_VECTOR_COUNT * size)
    add_scaled(momentum, -2.0, momentum, size)
    state.adaptation.reversal_count += 1
    return evaluate_density(state, point)
