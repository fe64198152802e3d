"""Parallel tempering: hot replicas of each chain cross between modes, and swap positions with colder ones.

The replica at temperature T samples `density^(1/T) * reference^(1 - 1/T)`. Even and odd pairs swap
alternately, and the temperatures are spaced for equal swap rates (Syed, Bouchard-Côté, Deligiannidis and
Doucet, arXiv 1905.02939).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np
from scipy.special import erfcinv

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import MAX_SCALE
from sledge.mcmc.adaptation.window import AdaptationWindow
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_reference_density
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.rng import draw_uniform
from sledge.mcmc.core.state import ChainState, cast_to_state
from sledge.mcmc.core.vectors import copy
from sledge.mcmc.interface import ChainReport
from sledge.mcmc.kernels.composite import CompositeSampler, copy_statistics, run_subchain_iteration
from sledge.mcmc.kernels.sampler import PooledState, Sampler
from sledge.spec.samplers import MAX_REPLICAS, MAX_TUNED_TEMPERATURE

_MIN_REPLICAS: Final = 8
_MIN_SWAP_RATE: Final = 0.35  # the hottest temperature is lowered rather than let swaps be rarer than this
_REFERENCE_WIDTH: Final = 100.0  # in interquartile ranges of the cold draws


@dataclass(slots=True)
class TemperingPooledState(PooledState):
    """The temperature ladder, and the robust posterior moments that define the reference density."""

    temperatures: Floats
    centers: Floats
    spreads: Floats


class TemperingSampler(CompositeSampler):
    """Non-reversible parallel tempering. The draws are those of the first replica, at temperature 1."""

    pooled: TemperingPooledState

    def __init__(
        self, density: Density, temperatures: Sequence[float] | None, create_replica: Callable[[], Sampler]
    ) -> None:
        """With `temperatures` None, the ladder is adapted in warm-up."""
        self._adapts_temperatures = temperatures is None
        if temperatures is None:
            # On a normal posterior, the number of replicas needed grows as the square root of the dimension.
            replica_count = min(max(_MIN_REPLICAS, math.ceil(4 * math.sqrt(density.size))), MAX_REPLICAS)
            ladder = np.geomspace(1, MAX_TUNED_TEMPERATURE, replica_count)
        else:
            ladder = np.array(temperatures)
        super().__init__(
            density, run_tempering_transition, [create_replica() for _ in ladder], primary_index=0
        )
        self.pooled = TemperingPooledState(ladder, np.zeros(density.dimension), np.ones(density.dimension))

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        for replica in chain.subchains[1:]:
            replica.enable_tempering()
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        for chain in chains:
            for replica in chain.subchains:
                replica.position[:], replica.gradient[:] = chain.position, chain.gradient
        positions = np.array([chain.position[: self.density.dimension] for chain in chains])
        self.pooled.centers = positions.mean(axis=0)
        self.pooled.spreads = np.abs(positions).max(axis=0).clip(min=1)
        self._apply_temperatures(chains)
        super().initialize_chains(chains, has_windows)

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        pooled = self.pooled
        pooled.spreads = np.maximum(pooled.spreads, scales.max(axis=0))
        self._apply_temperatures(chains)
        for temperature, (child, replicas) in zip(
            pooled.temperatures, self._pair_children(chains), strict=True
        ):
            child.set_scales(replicas, math.sqrt(temperature) * scales)

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        super().adapt_per_chain(chains, window)
        self._adapt_reference(window, may_shrink=False)
        self._apply_temperatures(chains)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        super().adapt_pooled(chains, window)
        if self._adapts_temperatures:
            self._adapt_temperatures(np.mean([_compute_swap_rates(chain) for chain in chains], axis=0))
        self._adapt_reference(window, may_shrink=True)
        self._apply_temperatures(chains)

    def build_report(self, chain: Chain) -> ChainReport:
        return replace(
            self.children[0].build_report(chain.subchains[0]),
            iterations=chain.position_state.iteration,
            temperatures=tuple(self.pooled.temperatures.tolist()),
            swap_rates=tuple(_compute_swap_rates(chain)),
        )

    def _adapt_reference(self, window: AdaptationWindow, may_shrink: bool) -> None:
        """Fit the reference density to the median and the interquartile range of the draws in `window`.

        A spread at most halves, and only if `may_shrink`: it must still cover modes that no chain has found.
        """
        if self.density.dimension:
            pooled = self.pooled
            lower, pooled.centers, upper = np.quantile(window.positions, [0.25, 0.5, 0.75], axis=(0, 1))
            min_spreads = pooled.spreads / 2 if may_shrink else pooled.spreads
            pooled.spreads = np.fmax(upper - lower, min_spreads).clip(max=MAX_SCALE)

    def _adapt_temperatures(self, swap_rates: Floats) -> None:
        """Space the temperatures for equal swap rates, given the observed `swap_rates` between neighbors.

        On a normal posterior, `erfcinv` of a swap rate is additive along the ladder, like a distance.
        """
        distances = np.append(0, np.cumsum(erfcinv(np.clip(swap_rates, 0.01, 0.99))))
        log_temperatures, max_log_temperature = (
            np.log(self.pooled.temperatures),
            math.log(MAX_TUNED_TEMPERATURE),
        )
        if log_temperatures[-1] < max_log_temperature:
            distances = np.append(distances, distances[-1] * max_log_temperature / log_temperatures[-1])
            log_temperatures = np.append(log_temperatures, max_log_temperature)
        total_distance = min(distances[-1], len(swap_rates) * erfcinv(_MIN_SWAP_RATE))
        even_distances = np.linspace(0, total_distance, len(self.children))
        temperatures = np.exp(np.interp(even_distances, distances, log_temperatures))
        self.pooled.temperatures = temperatures.clip(max=MAX_TUNED_TEMPERATURE)

    def _apply_temperatures(self, chains: Sequence[Chain]) -> None:
        """Set the ladder and the reference density on every replica, and reset the swap statistics."""
        reference = np.array([self.pooled.centers, 1 / (_REFERENCE_WIDTH * self.pooled.spreads)])
        for chain in chains:
            for replica, temperature in zip(chain.subchains, self.pooled.temperatures.tolist(), strict=True):
                inverse_temperature = chain.adaptation.inverse_temperature / temperature
                replica.set_temperature(inverse_temperature, 1 - 1 / temperature, reference)
                replica.position_state.is_stale = True
                totals = replica.position_state.totals
                totals.swap_acceptance_sum, totals.swap_count = 0.0, 0


def _compute_swap_rates(chain: Chain) -> list[float]:
    """Return the mean swap acceptance between each replica of `chain` and the next; NaN without attempts."""
    replica_totals = [replica.position_state.totals for replica in chain.subchains[:-1]]
    return [
        totals.swap_acceptance_sum / totals.swap_count if totals.swap_count else math.nan
        for totals in replica_totals
    ]


@jit
def _compute_log_density_ratio(replica: ChainState) -> float:
    """Return log(density / reference) at the point of `replica`: the term that its temperature divides."""
    reference_lp = evaluate_reference_density(replica, replica.arrays.point, 0)
    return (replica.position.lp - reference_lp) / (1.0 - replica.adaptation.reference_weight)


@jit
def _try_swap(state: ChainState, cold: ChainState, hot: ChainState) -> None:
    """Swap the positions of the adjacent replicas `cold` and `hot`, with the Metropolis probability."""
    weight_difference = hot.adaptation.reference_weight - cold.adaptation.reference_weight
    log_ratio = weight_difference * (_compute_log_density_ratio(hot) - _compute_log_density_ratio(cold))
    probability = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
    cold.position.totals.swap_acceptance_sum += probability
    cold.position.totals.swap_count += 1
    if draw_uniform(state) < probability:
        size = state.config.vector_bytes
        copy(state.scratch.vectors, cold.arrays.point, size)
        copy(cold.arrays.point, hot.arrays.point, size)
        copy(hot.arrays.point, state.scratch.vectors, size)
        cold.position.is_stale = hot.position.is_stale = 1


@jit
def run_tempering_transition(state: ChainState) -> None:
    """Try swaps between the even or the odd pairs of replicas, and run one iteration of each replica.

    A replica's swap precedes its iteration, so that the cold replica's statistics describe the recorded draw.
    """
    address, parity = state.config.first_subchain, state.position.iteration
    while address and not state.scratch.is_halted:
        replica = cast_to_state(address)
        address = replica.config.next_subchain
        if parity % 2 == 0 and address and not replica.position.is_stale:
            _try_swap(state, replica, cast_to_state(address))
        run_subchain_iteration(state, replica)
        parity += 1
    cold = cast_to_state(state.config.first_subchain)
    copy(state.arrays.point, cold.arrays.point, state.config.vector_bytes)
    copy_statistics(state, cold)
