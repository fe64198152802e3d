"""Hamiltonian Monte Carlo: leapfrog steps, then a Metropolis test."""

import math
from collections.abc import Sequence
from typing import Final

from sledge.density import Density, Floats
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.energy import accumulate_energy
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.leapfrog import check_divergence, refresh_momentum, take_leapfrog_step
from sledge.mcmc.core.rng import draw_uniform
from sledge.mcmc.core.state import MOMENTUM, POINT_VECTOR_COUNT, ChainState
from sledge.mcmc.core.vectors import add_scaled, copy, dot
from sledge.mcmc.kernels.acceptance import run_metropolis_test
from sledge.mcmc.kernels.hamiltonian import HamiltonianSampler
from sledge.spec.samplers import HmcSettings

STEP_SIZE_JITTER: Final = 0.3

_MAX_ADAPTED_STEPS: Final = 1024
_TARGET_U_TURN_RATE: Final = 1 / 3  # the fraction of trajectories that make a U-turn at the optimal length
_PATH_LEARNING_RATE: Final = 0.15


class HmcSampler(HamiltonianSampler):
    """Static HMC. Adapted path lengths and steps are jittered, as a fixed trajectory may be periodic."""

    statistics = ("lp", "acceptance_rate", "accepted", "diverging", "energy", "step_size", "n_steps")
    scratch_vector_count = POINT_VECTOR_COUNT + 1

    def __init__(self, density: Density, settings: HmcSettings) -> None:
        super().__init__(density, settings, run_hmc_transition, settings.steps or _MAX_ADAPTED_STEPS)
        self._adapts_path_length = settings.steps is None
        self._jitters_step_size = not self._adapts_path_length and settings.step_size is None
        self._limits_early_trajectories &= self._adapts_path_length

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        chain.config.step_size_jitter = STEP_SIZE_JITTER if self._jitters_step_size else 0.0
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        super().initialize_chains(chains, has_windows)
        for chain in chains:
            chain.adaptation.adapts_path_length = self._adapts_path_length
            chain.adaptation.path_length = math.pi if self._adapts_path_length else 0.0


@jit
def begin_trajectory(state: ChainState) -> int:
    """Draw a jittered step size into `info.step_size`, and return the number of leapfrog steps to take."""
    adaptation, info = state.adaptation, state.position.info
    jitter = state.config.step_size_jitter * (2.0 * draw_uniform(state) - 1.0)
    info.step_size = adaptation.step_size * (1.0 + jitter)
    info.n_steps = info.diverging = 0
    if adaptation.path_length == 0.0:
        return adaptation.max_steps
    max_steps = adaptation.path_length / adaptation.step_size
    if max_steps > adaptation.max_steps:
        state.position.totals.max_depth_count += 1
        max_steps = float(adaptation.max_steps)
    return 1 + int(draw_uniform(state) * max_steps)


@jit
def _adapt_path_length(state: ChainState, has_u_turn: bool, end_lp: float) -> None:
    """Update `path_length` toward the length at which `_TARGET_U_TURN_RATE` of trajectories make a U-turn."""
    adaptation = state.adaptation
    if end_lp == -math.inf:
        error = -1.0  # a smaller step size cannot correct a trajectory that leaves the support
    elif state.position.info.diverging:
        error = 0.0
    else:
        error = _TARGET_U_TURN_RATE - has_u_turn
    length = adaptation.path_length * math.exp(_PATH_LEARNING_RATE * error)
    # The step size oscillates while it adapts, so move gradually toward the range of lengths that it permits.
    if length > adaptation.step_size * adaptation.max_steps:
        length = min(length, adaptation.path_length * math.exp(-_PATH_LEARNING_RATE))
    elif length < adaptation.step_size:
        length = max(length, adaptation.path_length * math.exp(_PATH_LEARNING_RATE))
    adaptation.path_length = length


@jit
def run_hmc_transition(state: ChainState) -> None:
    """Integrate one trajectory from a new momentum, and accept or reject its end point."""
    size, end, info = state.config.vector_bytes, state.scratch.vectors, state.position.info
    momentum, momentum_sum = end + MOMENTUM * size, end + POINT_VECTOR_COUNT * size
    initial_energy = energy = refresh_momentum(state)
    copy(end, state.arrays.point, POINT_VECTOR_COUNT * size)
    copy(momentum_sum, momentum, size)
    step_count = begin_trajectory(state)
    lp, has_u_turn = state.position.lp, False
    while info.n_steps < step_count:
        lp, energy = take_leapfrog_step(state, end, info.step_size)
        info.n_steps += 1
        if check_divergence(state, energy - initial_energy):
            break
        if state.adaptation.adapts_path_length and not has_u_turn:
            add_scaled(momentum_sum, 1.0, momentum, size)
            has_u_turn = dot(momentum_sum, momentum, size) <= 0.0
    if state.adaptation.adapts_path_length:
        _adapt_path_length(state, has_u_turn, lp)
    # The momentum flip that makes the proposal symmetric is omitted: it does not change the energy, and the
    # momentum is discarded.
    if run_metropolis_test(state, initial_energy - energy):
        copy(state.arrays.point, end, MOMENTUM * size)
        state.position.lp = lp
    info.energy = energy if info.accepted else initial_energy
    accumulate_energy(state)
