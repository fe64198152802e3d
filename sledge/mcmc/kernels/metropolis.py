"""Block Metropolis-Hastings: one proposal for all coordinates, adaptive unless `scale` is set."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws, compute_mean_square
from sledge.mcmc.core.chain import Chain, set_shared_metric
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.metric import Metric, compute_symmetric_root, update_position, update_whitened_gradient
from sledge.mcmc.core.state import MOMENTUM, POINT_VECTOR_COUNT, WHITENED_GRADIENT, ChainState
from sledge.mcmc.core.vectors import add_scaled, clear, copy, dot
from sledge.mcmc.kernels.acceptance import run_metropolis_test
from sledge.mcmc.kernels.proposals import (
    MetropolisHastingsSampler,
    compute_independent_hastings_term,
    draw_proposal_noise,
)
from sledge.spec.samplers import MetropolisSettings

_MAX_COVARIANCE_DIMENSION: Final = 50  # above this, a random walk estimates a covariance too slowly
_MAX_WINDOW_SCALE: Final = 100


class BlockMetropolisSampler(MetropolisHastingsSampler):
    """Adaptive Metropolis. The proposal covariance is the chain's metric times the squared step size."""

    statistics = ("lp", "acceptance_rate", "accepted")

    def __init__(self, density: Density, settings: MetropolisSettings) -> None:
        dimension = max(density.dimension, 1)
        super().__init__(density, settings, run_metropolis_transition, block_size=dimension)
        self.window_scale = min(4 * (dimension + 1), _MAX_WINDOW_SCALE)

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        if self._is_adaptive:
            for chain, chain_scales in zip(chains, scales, strict=True):
                self._install_metric([chain], Metric("diagonal", chain_scales), self._optimal_step_size)

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        for chain, positions in zip(chains, window.positions, strict=True):
            self._adapt_covariance([chain], center_draws(positions), window.length)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        super().adapt_pooled(chains, window)
        deviations = center_draws(window.positions).reshape(-1, self.density.dimension)
        self._adapt_covariance(chains, deviations, window.length * len(chains))

    def _set_scale(self, chains: Sequence[Chain], scale: Floats | None) -> None:
        if scale is None:
            metric = Metric.create_unit(self.density.dimension)
        else:
            metric = Metric.from_covariance(scale) if scale.ndim == 2 else Metric("diagonal", scale)
        self._install_metric(chains, metric, self._optimal_step_size if scale is None else 1.0)
        for chain in chains:
            chain.adaptation.adapts_step_size = scale is None
            if self._is_independent and metric.matrix is not None:
                chain.set_adaptation_array("inverse_metric_matrix", np.linalg.inv(metric.matrix))

    def _get_posterior_scale(self, chains: Sequence[Chain]) -> Floats:
        metric = chains[0].metric
        if metric.matrix is None:
            return metric.scales
        root = metric.matrix * metric.scales
        return root.T @ root + np.diag((1e-7 * metric.scales) ** 2)  # positive definite despite rounding

    def _adapt_covariance(self, chains: Sequence[Chain], deviations: Floats, iteration_count: int) -> None:
        """Set the proposal covariance from `deviations`, the centered draws of `iteration_count` iterations.

        The sample covariance is shrunk toward the one implied by the current proposal, to keep it full rank.
        """
        if not self._is_adaptive:
            return
        dimension = self.density.dimension
        expected_moves = iteration_count * self._target_accept
        sample_weight = expected_moves / (expected_moves + dimension**2 / 2 + 5)
        slowest = min(chains, key=lambda chain: chain.adaptation.step_size)
        implied_scales = slowest.metric.scales * slowest.adaptation.step_size / self._optimal_step_size
        variances = sample_weight * compute_mean_square(deviations) + (1 - sample_weight) * implied_scales**2
        scales = np.sqrt(variances).clip(1 / MAX_SCALE, MAX_SCALE)
        metric = Metric("diagonal", scales)
        if 1 < dimension <= _MAX_COVARIANCE_DIMENSION and np.isfinite(variances).all():
            previous_factor = np.eye(dimension) if slowest.metric.matrix is None else slowest.metric.matrix
            sample_rows = deviations * math.sqrt(sample_weight / len(deviations))
            implied_rows = previous_factor * implied_scales * math.sqrt(1 - sample_weight)
            factor = compute_symmetric_root(np.concatenate([sample_rows, implied_rows]) / np.sqrt(variances))
            metric = Metric("dense", scales, matrix=factor)
        self._install_metric(chains, metric, self._optimal_step_size)

    def _install_metric(self, chains: Sequence[Chain], metric: Metric, step_size: float) -> None:
        """Set `metric` and `step_size` on `chains`, and invalidate their whitened gradients."""
        set_shared_metric(chains, metric)
        for chain in chains:
            chain.adaptation.step_size = step_size
            chain.position_state.is_stale |= self.uses_gradient


@jit
def _compute_squared_mahalanobis_distance(state: ChainState, offsets: Address) -> float:
    """Return the squared distance from the proposal's location to the chain's point. `offsets` is scratch."""
    size, arrays = state.config.vector_bytes, state.arrays
    for index in range(state.config.dimension):
        offset = read(arrays.point, index) - read(arrays.proposal_location, index)
        write(offsets, index, offset / read(arrays.metric_scales, index))
    if not arrays.metric_matrix:
        return dot(offsets, offsets, size)
    squared_distance = 0.0
    for row in range(state.config.dimension):
        whitened = dot(arrays.inverse_metric_matrix + row * size, offsets, size)
        squared_distance += whitened * whitened
    return squared_distance


@jit
def run_metropolis_transition(state: ChainState) -> None:
    """Make a random walk, Langevin (MALA) or independent proposal, and accept or reject it."""
    config, arrays = state.config, state.arrays
    size, step_size, proposal = config.vector_bytes, state.adaptation.step_size, state.scratch.vectors
    noise = proposal + POINT_VECTOR_COUNT * size
    draw_proposal_noise(state, noise, config.dimension)
    hastings_term = 0.0
    if arrays.proposal_location:
        squared_distance = _compute_squared_mahalanobis_distance(state, noise + size)
        hastings_term = compute_independent_hastings_term(
            state, squared_distance, dot(noise, noise, size), config.dimension
        )
    elif config.uses_gradient:
        hastings_term = 0.5 * dot(noise, noise, size)
        add_scaled(noise, 0.5 * step_size, arrays.point + WHITENED_GRADIENT * size, size)
    copy(proposal, arrays.proposal_location or arrays.point, size)
    update_position(state, proposal, step_size, noise)
    lp = evaluate_density(state, proposal)
    if config.uses_gradient and lp > -math.inf:
        # After this update, `noise` is the negated noise of the reverse proposal.
        update_whitened_gradient(state, proposal)
        add_scaled(noise, 0.5 * step_size, proposal + WHITENED_GRADIENT * size, size)
        hastings_term -= 0.5 * dot(noise, noise, size)
        if not math.isfinite(hastings_term):
            state.position.totals.nan_rejection_count += math.isnan(hastings_term)
            clear(noise, size)  # a non-diagonal metric spreads NaN to the padding, which no draw overwrites
    if run_metropolis_test(state, lp - state.position.lp + hastings_term):
        copy(arrays.point, proposal, MOMENTUM * size if config.uses_gradient else size)
        state.position.lp = lp
