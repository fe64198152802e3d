"""Componentwise Metropolis-Hastings: one proposal and one test for each coordinate in turn."""

import math
from collections.abc import Sequence

import numpy as np

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.width_adaptation import adapt_width
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws, compute_mean_square
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import read, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import GRADIENT, ChainState
from sledge.mcmc.core.vectors import copy
from sledge.mcmc.interface import ChainReport
from sledge.mcmc.kernels.acceptance import (
    accumulate_component_acceptance,
    add_component_acceptance,
    run_metropolis_test,
)
from sledge.mcmc.kernels.proposals import (
    MetropolisHastingsSampler,
    compute_independent_hastings_term,
    draw_proposal_noise,
)
from sledge.spec.samplers import MetropolisSettings


class ComponentwiseMetropolisSampler(MetropolisHastingsSampler):
    """Metropolis-within-Gibbs, with a proposal width for each coordinate."""

    statistics = ("lp", "acceptance_rate", "accepted")
    window_scale = 6

    def __init__(self, density: Density, settings: MetropolisSettings) -> None:
        super().__init__(density, settings, run_componentwise_transition, block_size=1)
        self.min_evaluations_per_iteration = density.dimension

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        chain.allocate_component_sums(self.density.dimension)
        return chain

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        if self._is_adaptive:
            for chain, chain_scales in zip(chains, scales, strict=True):
                chain.set_adaptation_array("widths", self._optimal_step_size * chain_scales)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        super().adapt_pooled(chains, window)
        sds = np.sqrt(compute_mean_square(center_draws(window.positions)).mean(axis=0))
        self.pooled.posterior_sds = np.where(sds > 0, sds, self.pooled.posterior_sds)

    def build_report(self, chain: Chain) -> ChainReport:
        index_pairs = enumerate(range(self.density.dimension))
        return add_component_acceptance(super().build_report(chain), chain, index_pairs)

    def _set_scale(self, chains: Sequence[Chain], scale: Floats | None) -> None:
        for chain in chains:
            chain.adaptation.adapts_widths = scale is None
            chain.set_adaptation_array("widths", np.ones(self.density.dimension) if scale is None else scale)

    def _get_posterior_scale(self, chains: Sequence[Chain]) -> Floats:
        return self.pooled.posterior_sds


@jit
def _update_component(state: ChainState, index: int) -> None:
    """Propose a value for coordinate `index`, and accept or reject it."""
    config, arrays = state.config, state.arrays
    point, size = arrays.point, config.vector_bytes
    gradient, saved_gradient = point + GRADIENT * size, state.scratch.vectors
    noise_vector = saved_gradient + size
    current, width = read(point, index), read(arrays.widths, index)
    draw_proposal_noise(state, noise_vector, 1)
    noise, origin, hastings_term = read(noise_vector, 0), current, 0.0
    if arrays.proposal_location:
        origin = read(arrays.proposal_location, index)
        distance = (current - origin) / width
        hastings_term = compute_independent_hastings_term(state, distance * distance, noise * noise, 1)
    elif config.uses_gradient:
        copy(saved_gradient, gradient, size)
        hastings_term = 0.5 * noise * noise
        noise += 0.5 * width * read(gradient, index)
    write(point, index, origin + width * noise)
    lp = evaluate_density(state, point)
    if config.uses_gradient and lp > -math.inf:
        reverse_noise = noise + 0.5 * width * read(gradient, index)
        hastings_term -= 0.5 * reverse_noise * reverse_noise
        state.position.totals.nan_rejection_count += math.isnan(hastings_term)
    if run_metropolis_test(state, lp - state.position.lp + hastings_term):
        state.position.lp = lp
    elif not state.scratch.is_halted:
        write(point, index, current)
        if config.uses_gradient:
            copy(gradient, saved_gradient, size)


@jit
def run_componentwise_transition(state: ChainState) -> None:
    """Update every coordinate. `acceptance_rate` is their mean, and `accepted` is set if any moved."""
    config, info = state.config, state.position.info
    acceptance_sum, accepted_count = 0.0, 0
    for index in range(config.dimension):
        _update_component(state, index)
        if state.scratch.is_halted:
            return
        acceptance_sum += accumulate_component_acceptance(state, index)
        accepted_count += info.accepted
        adapt_width(state, index, info.acceptance_rate - config.target_accept)
    info.acceptance_rate = acceptance_sum / config.dimension if config.dimension else 1.0
    info.accepted = accepted_count > 0
