"""The proposal distributions that block and componentwise Metropolis-Hastings share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.window import AdaptationWindow
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.intrinsics import write
from sledge.mcmc.core.jit import Address, jit
from sledge.mcmc.core.metric import broadcast_to_coordinates
from sledge.mcmc.core.rng import draw_chi_square, draw_normal, draw_uniform
from sledge.mcmc.core.state import POINT_VECTOR_COUNT, ChainState, StateFunction
from sledge.mcmc.kernels.sampler import PooledState, Sampler
from sledge.spec.samplers import DEFAULT_DEGREES_OF_FREEDOM, MetropolisSettings

_LANGEVIN_TARGET_ACCEPT: Final = 0.574


@dataclass(slots=True)
class ProposalPooledState(PooledState):
    """The moments from which an independent proposal is built."""

    location: Floats
    """The `location` setting, or the estimated posterior mean."""
    posterior_sds: Floats
    """Estimated only by componentwise updates; block updates keep theirs in the metric."""


class MetropolisHastingsSampler(Sampler):
    """The base of the `mh` samplers.

    An independent proposal without a `scale` or a `location` runs as a random walk until `freeze_metric`, to
    estimate them.
    """

    scratch_vector_count = POINT_VECTOR_COUNT + 2
    pooled: ProposalPooledState

    def __init__(
        self, density: Density, settings: MetropolisSettings, transition: StateFunction, block_size: int
    ) -> None:
        """`block_size` is the number of coordinates that one proposal changes."""
        super().__init__(density, transition)
        dimension = density.dimension
        location = broadcast_to_coordinates(settings.location or 0.0, dimension)
        self.pooled = ProposalPooledState(location, np.ones(dimension))
        self.uses_gradient = settings.proposal == "langevin"
        self._settings = settings
        self._is_independent = settings.proposal == "independent"
        self._scale = None if settings.scale is None else broadcast_to_coordinates(settings.scale, dimension)
        self._adapts_location = self._is_independent and settings.location is None
        self._is_adaptive = self._scale is None or self._adapts_location
        # The optimal scaling for a normal posterior, with the step size in units of its sd.
        if self.uses_gradient:
            self._optimal_step_size = 1.65 / block_size ** (1 / 6)
            self._target_accept = _LANGEVIN_TARGET_ACCEPT
        else:
            self._optimal_step_size = 2.38 * math.sqrt(
                (3 if settings.proposal == "uniform" else 1) / block_size
            )
            self._target_accept = 0.234 + 0.206 / block_size

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        chain.config.uses_uniform_proposal = self._settings.proposal == "uniform"
        chain.config.target_accept = self._target_accept
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        if self._settings.proposal == "student_t":
            degrees_of_freedom = self._settings.degrees_of_freedom or DEFAULT_DEGREES_OF_FREEDOM
            for chain in chains:
                chain.adaptation.degrees_of_freedom = degrees_of_freedom
        self._set_scale(chains, None if self._is_adaptive else self._scale)
        if not self._is_adaptive:
            self.freeze_metric(chains)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        if self._adapts_location:
            origin = window.positions[0, 0]  # a sum of large values would round away their differences
            self.pooled.location = origin + (window.positions - origin).mean(axis=(0, 1))

    def freeze_metric(self, chains: Sequence[Chain]) -> None:
        if not self._is_independent:
            return
        self._set_scale(chains, self._get_posterior_scale(chains) if self._scale is None else self._scale)
        # A fitted normal has lighter tails than most posteriors, and a chain would get stuck in those tails.
        default_degrees_of_freedom = DEFAULT_DEGREES_OF_FREEDOM if self._scale is None else 0.0
        for chain in chains:
            chain.set_adaptation_array("proposal_location", self.pooled.location)
            chain.adaptation.degrees_of_freedom = (
                self._settings.degrees_of_freedom or default_degrees_of_freedom
            )

    @abstractmethod
    def _set_scale(self, chains: Sequence[Chain], scale: Floats | None) -> None:
        """Fix the proposal's sds or covariance at `scale`. With None, start to adapt them."""

    @abstractmethod
    def _get_posterior_scale(self, chains: Sequence[Chain]) -> Floats:
        """Return warm-up's estimate of the posterior's sds or covariance."""


@jit
def draw_proposal_noise(state: ChainState, noise: Address, count: int) -> None:
    """Write `count` coordinates of a draw from the proposal, with location 0 and scale 1, to `noise`."""
    nu = state.adaptation.degrees_of_freedom
    scale = math.sqrt(nu / draw_chi_square(state, nu)) if nu else 1.0
    for index in range(count):
        if state.config.uses_uniform_proposal:
            write(noise, index, 2.0 * draw_uniform(state) - 1.0)
        else:
            write(noise, index, scale * draw_normal(state))


@jit
def compute_independent_hastings_term(
    state: ChainState, current_squared_distance: float, proposed_squared_distance: float, dimension: int
) -> float:
    """Return log q(current) - log q(proposed) for an independent normal or Student-t proposal q."""
    nu = state.adaptation.degrees_of_freedom
    if nu:
        ratio = (nu + proposed_squared_distance) / (nu + current_squared_distance)
        return 0.5 * (nu + dimension) * math.log(ratio)
    return 0.5 * (proposed_squared_distance - current_squared_distance)
