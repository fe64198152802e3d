"""The configuration and the mass matrix adaptation that `hmc` and `nuts` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.mass_matrix_adaptation import (
    estimate_diagonal_scales,
    estimate_initial_scales,
    estimate_metric,
)
from sledge.mcmc.adaptation.step_size_search import find_initial_step_size
from sledge.mcmc.adaptation.window import AdaptationWindow, center_draws
from sledge.mcmc.core.chain import Chain, set_shared_metric
from sledge.mcmc.core.jit import compile_drift_function
from sledge.mcmc.core.metric import Metric, broadcast_to_coordinates
from sledge.mcmc.core.state import (
    MAX_LOG_STEP_SIZE,
    SEARCH_STEP_SIZE,
    WHITEN_GRADIENT,
    StateFunction,
    compile_entry,
)
from sledge.mcmc.kernels.reflection import AUXILIARY_VECTOR_COUNT, drift_with_reflection
from sledge.mcmc.kernels.sampler import PooledState, Sampler, estimate_step_operations
from sledge.spec.samplers import DEFAULT_TARGET_ACCEPT, HamiltonianSettings

_INITIAL_MAX_STEPS: Final = 15
_EIGENVECTOR_BUDGET: Final = 0.5  # the fraction of a window's operations that `auto` may spend on them


@dataclass(slots=True)
class HamiltonianPooledState(PooledState):
    """What mass matrix adaptation carries from one pooled window to the next."""

    max_window_evaluations: int = 0


class HamiltonianSampler(Sampler):
    """The base of samplers that integrate leapfrog trajectories under a constant metric."""

    uses_gradient = True
    pooled: HamiltonianPooledState

    def __init__(
        self, density: Density, settings: HamiltonianSettings, transition: StateFunction, max_steps: int
    ) -> None:
        super().__init__(density, transition)
        self.pooled = HamiltonianPooledState()
        self.checks_step_size = settings.step_size is None and settings.target_accept is None
        self._settings = settings
        self._max_steps = max_steps
        self._adapts_metric = settings.metric != "unit" and settings.mass_matrix is None
        self._limits_early_trajectories = self._adapts_metric

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        config = chain.config
        config.target_accept = self._settings.target_accept or DEFAULT_TARGET_ACCEPT
        config.step_size_search_entry = compile_entry(find_initial_step_size)
        if self._settings.save_momentum:
            chain.set_momentum_source(chain)
        if self.density.bounds is not None:
            config.drift_entry = compile_drift_function(drift_with_reflection)
            config.lower_bounds, config.upper_bounds = map(chain.allocate_array, self.density.bounds)
            chain.scratch.auxiliary = chain.allocate_array(np.zeros((AUXILIARY_VECTOR_COUNT, chain.width)))
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        for chain in chains:
            chain.adaptation.step_size, chain.adaptation.adapts_step_size = 1.0, True
        if has_windows and self._adapts_metric:
            for chain in chains:
                self._install_metric([chain], Metric("diagonal", estimate_initial_scales(chain.gradient)))
                chain.adaptation.max_steps = self._limit_early_steps(_INITIAL_MAX_STEPS)
        else:
            self._install_metric(chains, self._create_fixed_metric())
            self.freeze_metric(chains)

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        if self._adapts_metric:
            for chain, chain_scales in zip(chains, scales, strict=True):
                self._install_metric([chain], Metric("diagonal", chain_scales))

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        if not self._adapts_metric:
            return
        previous_scales = np.array([chain.metric.scales for chain in chains])
        positions, gradients = center_draws(window.positions), center_draws(window.gradients)
        estimated_scales = estimate_diagonal_scales(positions, gradients, previous_scales)
        for chain, scales in zip(chains, estimated_scales, strict=True):
            self._update_metric([chain], Metric("diagonal", scales), step_growth=1.3)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        if not self._adapts_metric:
            return
        step_operations, pooled = estimate_step_operations(self.density), self.pooled
        # Use the costliest window so far: a later one may be cheap only because of the eigenvectors found.
        pooled.max_window_evaluations = max(pooled.max_window_evaluations, window.count_evaluations())
        budget = _EIGENVECTOR_BUDGET * step_operations * pooled.max_window_evaluations
        # Gradients carry no information on bounds, so a coordinate confined only by its bounds would produce
        # spurious eigenvectors.
        forces_diagonal = self._settings.metric == "auto" and self.density.bounds is not None
        kind = "diagonal" if forces_diagonal else self._settings.metric
        metric = estimate_metric(kind, window, chains[0].metric.scales, step_operations, budget)
        self._update_metric(chains, metric, step_growth=2.0)

    def freeze_metric(self, chains: Sequence[Chain]) -> None:
        for chain in chains:
            adaptation = chain.adaptation
            adaptation.max_steps = self._max_steps
            # A user's step size applies to the final metric; under the earlier ones, the step size adapts.
            if self._settings.step_size is not None:
                adaptation.step_size = self._settings.step_size
                adaptation.adapts_step_size, adaptation.pending_update = False, WHITEN_GRADIENT

    def get_metric_name(self, chain: Chain) -> str:
        return chain.metric.kind

    def _create_fixed_metric(self) -> Metric:
        """Return the metric of the `mass_matrix` setting, or the unit metric without one."""
        if self._settings.mass_matrix is None:
            return Metric.create_unit(self.density.dimension)
        mass_matrix = broadcast_to_coordinates(self._settings.mass_matrix, self.density.dimension)
        return Metric.from_covariance(mass_matrix, -1)

    def _update_metric(self, chains: Sequence[Chain], metric: Metric, step_growth: float) -> None:
        """Install an adapted `metric`, and raise each chain's `max_steps` by the factor `step_growth`."""
        self._install_metric(chains, metric)
        for chain in chains:
            adaptation = chain.adaptation
            adaptation.max_steps = self._limit_early_steps(
                round(step_growth * (adaptation.max_steps + 1)) - 1
            )

    def _install_metric(self, chains: Sequence[Chain], metric: Metric) -> None:
        """Set `metric` on `chains`, and schedule a step size search before their next transition."""
        max_log_step_size = MAX_LOG_STEP_SIZE
        if self.density.bounds is not None:
            # On a flat density between bounds, the energy error does not limit the step size.
            half_widths = np.diff(self.density.bounds, axis=0)[0] / 2
            if self._adapts_metric:
                metric = replace(metric, scales=np.minimum(metric.scales, half_widths))
            max_log_step_size = min(np.log(np.max(half_widths / metric.scales)), MAX_LOG_STEP_SIZE)
        set_shared_metric(chains, metric)
        for chain in chains:
            chain.adaptation.pending_update = SEARCH_STEP_SIZE
            chain.adaptation.max_log_step_size = max_log_step_size

    def _limit_early_steps(self, step_count: int) -> int:
        """Return the limit on leapfrog steps while the metric adapts: at most `step_count`, if limited.

        Under a poor metric, a long trajectory is hardly more informative than a short one.
        """
        return min(step_count, self._max_steps) if self._limits_early_trajectories else self._max_steps
