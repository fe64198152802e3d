"""The multinomial no-U-turn sampler (Betancourt, arXiv 1701.02434), with a stack in place of recursion.

A subtree is a sequence of consecutive points, stored as its first momentum, its last momentum and the sum of
all its momenta. The trajectory so far is the subtree at the bottom of the stack. Each new point is pushed as
a subtree of length one, and subtrees of equal length are merged like the carries of a binary counter.
"""

import math
from typing import Final

from sledge.density import Density
from sledge.mcmc.core.energy import accumulate_energy
from sledge.mcmc.core.intrinsics import SIMD_BYTES, broadcast, load, store, sum_lanes
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.leapfrog import check_divergence, refresh_momentum, take_leapfrog_step
from sledge.mcmc.core.rng import draw_uniform
from sledge.mcmc.core.state import MOMENTUM, POINT_VECTOR_COUNT, ChainState
from sledge.mcmc.core.vectors import copy
from sledge.mcmc.kernels.hamiltonian import HamiltonianSampler
from sledge.spec.samplers import NutsSettings

_SUBTREE_VECTOR_COUNT: Final = 3
_SCRATCH_POINT_COUNT: Final = 3  # the two ends of the trajectory, and the newest subtree's proposal
# Weights are not stored as logs, so they must not overflow. At stationarity this has probability e^-600.
_MAX_LOG_WEIGHT: Final = 600.0


class NutsSampler(HamiltonianSampler):
    """NUTS, which doubles each trajectory until it makes a U-turn or reaches `max_depth`."""

    statistics = ("lp", "acceptance_rate", "diverging", "energy", "step_size", "n_steps", "tree_depth")

    def __init__(self, density: Density, settings: NutsSettings) -> None:
        super().__init__(density, settings, run_nuts_transition, max_steps=2**settings.max_depth - 1)
        self.is_self_tuning = settings.step_size is None
        stack_vector_count = (settings.max_depth + 1) * _SUBTREE_VECTOR_COUNT
        self.scratch_vector_count = _SCRATCH_POINT_COUNT * POINT_VECTOR_COUNT + stack_vector_count


@jit
def _initialize_subtree(subtree: Address, point: Address, size: int) -> None:
    """Make `subtree` consist of the single `point`."""
    for offset in range(0, size, SIMD_BYTES):
        momentum = load(point + MOMENTUM * size + offset)
        store(subtree + offset, momentum)
        store(subtree + size + offset, momentum)
        store(subtree + 2 * size + offset, momentum)


@jit
def _reverse_subtree(subtree: Address, size: int) -> None:
    """Swap the first and the last momentum of `subtree`."""
    for offset in range(0, size, SIMD_BYTES):
        first = load(subtree + offset)
        store(subtree + offset, load(subtree + size + offset))
        store(subtree + size + offset, first)


@jit
def _merge_and_check_u_turn(old: Address, size: int) -> bool:
    """Merge the next subtree on the stack into the subtree `old`. Return whether the result has a U-turn.

    Each half is also tested together with the adjacent point of the other, to detect a U-turn between them.
    """
    new = old + _SUBTREE_VECTOR_COUNT * size
    merged_start = merged_end = old_start = old_end = new_start = new_end = broadcast(0.0)
    for offset in range(0, size, SIMD_BYTES):
        old_first, new_first = load(old + offset), load(new + offset)
        old_last, new_last = load(old + size + offset), load(new + size + offset)
        old_sum, new_sum = load(old + 2 * size + offset), load(new + 2 * size + offset)
        merged_sum, old_extended, new_extended = old_sum + new_sum, old_sum + new_first, new_sum + old_last
        merged_start, merged_end = merged_start + merged_sum * old_first, merged_end + merged_sum * new_last
        old_start, old_end = old_start + old_extended * old_first, old_end + old_extended * new_first
        new_start, new_end = new_start + new_extended * old_last, new_end + new_extended * new_last
        store(old + size + offset, new_last)
        store(old + 2 * size + offset, merged_sum)
    minimum = min(sum_lanes(merged_start), sum_lanes(merged_end), sum_lanes(old_start), sum_lanes(old_end))
    return min(minimum, sum_lanes(new_start), sum_lanes(new_end)) <= 0.0


@jit
def _build_subtree(
    state: ChainState,
    end: Address,
    step_size: float,
    initial_energy: float,
    proposal: Address,
    stack: Address,
) -> tuple[float, float, float]:
    """Take `2 ** tree_depth` leapfrog steps from `end`, and sample one of the new points into `proposal`.

    Return the subtree's weight, which is 0 after a U-turn or a divergence, and the proposal's lp and energy.
    """
    size, info = state.config.vector_bytes, state.position.info
    weight = proposal_lp = proposal_energy = 0.0
    top = stack
    for index in range(1 << info.tree_depth):
        lp, energy = take_leapfrog_step(state, end, step_size)
        info.n_steps += 1
        if check_divergence(state, energy - initial_energy):
            return 0.0, 0.0, 0.0
        point_weight = math.exp(min(initial_energy - energy, _MAX_LOG_WEIGHT))
        info.acceptance_rate += min(point_weight, 1.0)
        weight += point_weight
        if draw_uniform(state) * weight <= point_weight:
            copy(proposal, end, MOMENTUM * size)
            proposal_lp, proposal_energy = lp, energy
        top += _SUBTREE_VECTOR_COUNT * size
        _initialize_subtree(top, end, size)
        carries = index
        while carries & 1:
            top -= _SUBTREE_VECTOR_COUNT * size
            if _merge_and_check_u_turn(top, size):
                return 0.0, 0.0, 0.0
            carries >>= 1
    return weight, proposal_lp, proposal_energy


@jit
def _sample_trajectory(state: ChainState) -> None:
    """Build one NUTS trajectory from a new momentum, and move the chain to a point sampled from it."""
    size, point, info = state.config.vector_bytes, state.arrays.point, state.position.info
    point_size, scratch = POINT_VECTOR_COUNT * size, state.scratch.vectors
    end, other_end = scratch, scratch + point_size
    proposal, stack = scratch + 2 * point_size, scratch + _SCRATCH_POINT_COUNT * point_size

    initial_energy = info.energy = refresh_momentum(state)
    copy(end, point, point_size)
    copy(other_end, point, point_size)
    _initialize_subtree(stack, point, size)
    step_size = info.step_size = state.adaptation.step_size
    info.n_steps = info.tree_depth = info.diverging = 0
    info.acceptance_rate = 0.0
    weight = 1.0
    while True:
        if draw_uniform(state) < 0.5:
            end, other_end, step_size = other_end, end, -step_size
            _reverse_subtree(stack, size)
        subtree_weight, lp, energy = _build_subtree(state, end, step_size, initial_energy, proposal, stack)
        if subtree_weight == 0.0:
            break
        info.tree_depth += 1
        # Biased progressive sampling: favoring the new subtree moves farther, and preserves the posterior.
        if draw_uniform(state) * weight < subtree_weight:
            copy(point, proposal, MOMENTUM * size)
            state.position.lp, info.energy = lp, energy
        weight += subtree_weight
        if _merge_and_check_u_turn(stack, size):
            break
        if 2 * info.n_steps + 1 > state.adaptation.max_steps:
            state.position.totals.max_depth_count += 1
            break
    info.acceptance_rate /= info.n_steps


@jit
def run_nuts_transition(state: ChainState) -> None:
    """Sample `1 + extra_transition_count` NUTS trajectories, and aggregate their statistics."""
    info, totals = state.position.info, state.position.totals
    trajectory_count = 1 + state.adaptation.extra_transition_count
    step_count = depth = diverging = 0
    acceptance_sum, previous_max_depth_count = 0.0, totals.max_depth_count
    for _ in range(trajectory_count):
        _sample_trajectory(state)
        accumulate_energy(state)
        step_count, depth = step_count + info.n_steps, max(depth, info.tree_depth)
        acceptance_sum, diverging = acceptance_sum + info.acceptance_rate, diverging | info.diverging
        if state.scratch.is_halted:
            break
    info.n_steps, info.tree_depth, info.diverging = step_count, depth, diverging
    info.acceptance_rate = acceptance_sum / trajectory_count
    totals.max_depth_count = min(totals.max_depth_count, previous_max_depth_count + 1)
