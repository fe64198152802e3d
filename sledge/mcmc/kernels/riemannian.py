"""Riemannian HMC: generalized leapfrog steps under the SoftAbs metric, then a Metropolis test.

The momentum and position updates are implicit, and are solved by fixed-point iteration. A trajectory on which
an iteration does not converge is rejected.
"""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE, estimate_diagonal_scales
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws, compute_mean_square
from sledge.mcmc.core.chain import Chain, set_shared_metric
from sledge.mcmc.core.energy import accumulate_energy
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.leapfrog import check_divergence
from sledge.mcmc.core.metric import Metric
from sledge.mcmc.core.rng import fill_normal
from sledge.mcmc.core.state import GRADIENT, MOMENTUM, POINT_VECTOR_COUNT, ChainState
from sledge.mcmc.core.vectors import add_scaled, copy
from sledge.mcmc.kernels.acceptance import run_metropolis_test
from sledge.mcmc.kernels.hmc import STEP_SIZE_JITTER, HmcSampler, begin_trajectory
from sledge.mcmc.kernels.sampler import Sampler
from sledge.mcmc.kernels.softabs import (
    COEFFICIENTS,
    add_momentum_update,
    allocate_softabs_scratch,
    combine_rows,
    compute_log_determinant,
    compute_softabs_metric,
    compute_third_derivatives,
    get_auxiliary_vector,
    get_basis,
    get_dual_basis,
    project_vector,
)
from sledge.spec.samplers import RiemannianSettings

_INITIAL_STEP_SIZE: Final = 0.25
_MAX_ADAPTED_STEPS: Final = 128
_TARGET_DECORRELATION: Final = 0.8  # one minus the lag-1 autocorrelation of the slowest coordinate
_MAX_ITERATIONS: Final = 40
_MAX_UNCHECKED_ITERATIONS: Final = 24  # a slower solve triggers the reversibility check
_TOLERANCE: Final = 1e-6  # a length under the metric
_REVERSIBILITY_TOLERANCE: Final = 1e-2  # a length under the metric


class RiemannianSampler(Sampler):
    """Riemannian manifold HMC. The chain's diagonal `metric` only scales the Hessian."""

    statistics = HmcSampler.statistics
    scratch_vector_count = 2 * POINT_VECTOR_COUNT + 4
    uses_gradient = True

    def __init__(self, density: Density, settings: RiemannianSettings) -> None:
        super().__init__(density, run_riemannian_transition)
        self.min_evaluations_per_iteration = 10 * density.dimension * (density.dimension + 20)
        self._settings = settings

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        allocate_softabs_scratch(chain)
        chain.config.step_size_jitter = STEP_SIZE_JITTER if self._settings.step_size is None else 0.0
        chain.config.target_accept = self._settings.target_accept
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        settings = self._settings
        set_shared_metric(chains, Metric.create_unit(self.density.dimension))
        for chain in chains:
            adaptation = chain.adaptation
            adaptation.step_size = settings.step_size or _INITIAL_STEP_SIZE
            adaptation.adapts_step_size = settings.step_size is None
            adaptation.max_steps = settings.steps or _MAX_ADAPTED_STEPS
            adaptation.path_length = 0.0 if settings.steps else math.pi

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        for chain, chain_scales in zip(chains, scales, strict=True):
            set_shared_metric([chain], Metric("diagonal", chain_scales))

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        for chain, positions, gradients in zip(chains, window.positions, window.gradients, strict=True):
            _adapt_scales([chain], center_draws(positions), center_draws(gradients))

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        shape = (-1, self.density.dimension)
        positions, gradients = center_draws(window.positions), center_draws(window.gradients)
        _adapt_scales(chains, positions.reshape(shape), gradients.reshape(shape))
        # A U-turn criterion would follow the fastest coordinates, but the slowest must set the path length.
        growth = np.clip(math.sqrt(_TARGET_DECORRELATION / _estimate_min_decorrelation(window)), 0.7, 2.5)
        for chain in chains:
            adaptation = chain.adaptation
            max_length = 0.8 * adaptation.max_steps * adaptation.step_size
            adaptation.path_length = min(growth * adaptation.path_length, max_length)

    def get_metric_name(self, chain: Chain) -> str:
        return "softabs"


def _adapt_scales(chains: Sequence[Chain], positions: Floats, gradients: Floats) -> None:
    """Set the diagonal scales of `chains` from centered draws, to at least the sds of `positions`.

    An underestimate would slow the very moves that could correct it.
    """
    scales = estimate_diagonal_scales(positions, gradients, chains[0].metric.scales)
    scales = np.fmax(scales, np.sqrt(compute_mean_square(positions))).clip(max=MAX_SCALE)
    set_shared_metric(chains, Metric("diagonal", scales))


def _estimate_min_decorrelation(window: AdaptationWindow) -> float:
    """Return one minus the largest lag-1 autocorrelation of the ranks in `window`; robust to heavy tails."""
    chain_count, row_count, dimension = window.positions.shape
    ranks = window.positions.reshape(-1, dimension).argsort(axis=0).argsort(axis=0) / (
        chain_count * row_count
    )
    jumps = np.diff(ranks.reshape(chain_count, row_count, dimension), axis=1)
    return 6 * float(compute_mean_square(jumps).mean(axis=0).min())


@jit
def _solve_momentum(state: ChainState, point: Address, half_step: float) -> int:
    """Solve the implicit momentum update. Return the iteration count, `_MAX_ITERATIONS` on failure."""
    size = state.config.vector_bytes
    momentum, initial, residual = point + MOMENTUM * size, state.scratch.vectors, state.scratch.vectors + size
    copy(initial, momentum, size)
    for iteration in range(_MAX_ITERATIONS):
        copy(residual, initial, size)
        add_momentum_update(state, residual, half_step, point + GRADIENT * size, momentum)
        add_scaled(residual, -1.0, momentum, size)
        add_scaled(momentum, 1.0, residual, size)
        if project_vector(state, get_basis(state), residual) < _TOLERANCE**2:
            return iteration
    return _MAX_ITERATIONS


@jit
def _solve_position(state: ChainState, point: Address, half_step: float) -> int:
    """Solve the implicit position update. Return the iteration count, `_MAX_ITERATIONS` on failure."""
    size, basis, midpoint = state.config.vector_bytes, get_basis(state), state.scratch.vectors
    velocity, residual = midpoint + size, midpoint + 2 * size
    project_vector(state, basis, point + MOMENTUM * size)
    combine_rows(state, basis, velocity)
    copy(midpoint, point, size)
    add_scaled(midpoint, half_step, velocity, size)
    for iteration in range(_MAX_ITERATIONS):
        copy(point, midpoint, size)
        add_scaled(point, half_step, velocity, size)
        if not compute_softabs_metric(state, point):
            break
        copy(residual, velocity, size)
        project_vector(state, basis, point + MOMENTUM * size)
        combine_rows(state, basis, velocity)
        add_scaled(residual, -1.0, velocity, size)
        if half_step**2 * project_vector(state, get_dual_basis(state), residual) < _TOLERANCE**2:
            return iteration
    return _MAX_ITERATIONS


@jit
def _compute_energy(state: ChainState, point: Address, lp: float) -> float:
    """Return the Hamiltonian at `point`, whose log density is `lp` and whose metric must be current."""
    squared_norm = project_vector(state, get_basis(state), point + MOMENTUM * state.config.vector_bytes)
    return 0.5 * (squared_norm + compute_log_determinant(state)) - lp


@jit
def _integrate_trajectory(
    state: ChainState, point: Address, step_size: float, step_count: int, initial_energy: float
) -> tuple[float, int]:
    """Advance `point` by `step_count` generalized leapfrog steps.

    Return its final log density, or -inf on failure, and the largest iteration count of any implicit solve.
    """
    size, lp, max_iterations = state.config.vector_bytes, 0.0, 0
    momentum = point + MOMENTUM * size
    for _ in range(step_count):
        state.position.info.n_steps += 1
        max_iterations = max(max_iterations, _solve_momentum(state, point, 0.5 * step_size))
        if max_iterations < _MAX_ITERATIONS:
            max_iterations = max(max_iterations, _solve_position(state, point, 0.5 * step_size))
        lp = evaluate_density(state, point) if max_iterations < _MAX_ITERATIONS else -math.inf
        if lp == -math.inf or not compute_third_derivatives(state, point):
            return -math.inf, max_iterations
        add_momentum_update(state, momentum, 0.5 * step_size, point + GRADIENT * size, momentum)
        if check_divergence(state, _compute_energy(state, point, lp) - initial_energy):
            return -math.inf, max_iterations
    return lp, max_iterations


@jit
def run_riemannian_transition(state: ChainState) -> None:
    """Integrate one trajectory from a new momentum, and accept or reject its end point."""
    size, point, info = state.config.vector_bytes, state.arrays.point, state.position.info
    end = state.scratch.vectors + 4 * size
    reverse_end = end + POINT_VECTOR_COUNT * size
    step_count = begin_trajectory(state)
    if not (compute_softabs_metric(state, point) and compute_third_derivatives(state, point)):
        run_metropolis_test(state, -math.inf)
        return
    fill_normal(state, get_auxiliary_vector(state, COEFFICIENTS))
    combine_rows(state, get_dual_basis(state), point + MOMENTUM * size)
    initial_energy = _compute_energy(state, point, state.position.lp)
    copy(end, point, POINT_VECTOR_COUNT * size)
    lp, max_iterations = _integrate_trajectory(state, end, info.step_size, step_count, initial_energy)
    energy = _compute_energy(state, end, lp)
    # Reversibility check. The reverse solves converge at the same rates as the forward ones, so only after a
    # slow solve might they fail or find another root. The move would then violate detailed balance.
    if lp > -math.inf and max_iterations > _MAX_UNCHECKED_ITERATIONS:
        copy(reverse_end, end, POINT_VECTOR_COUNT * size)
        reverse_lp, _ = _integrate_trajectory(state, reverse_end, -info.step_size, step_count, initial_energy)
        add_scaled(reverse_end, -1.0, point, size)
        if not (
            reverse_lp > -math.inf
            and project_vector(state, get_dual_basis(state), reverse_end) < _REVERSIBILITY_TOLERANCE**2
        ):
            energy = math.inf
    if run_metropolis_test(state, initial_energy - energy):
        copy(point, end, MOMENTUM * size)
        state.position.lp = lp
    info.energy = energy if info.accepted else initial_energy
    accumulate_energy(state)
