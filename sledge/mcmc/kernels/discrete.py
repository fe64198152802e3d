"""Single-site updates of `int` parameters: from the exact full conditional, or by Metropolis."""

import math
from collections.abc import Sequence
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.width_adaptation import adapt_width
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import SIMD_BYTES, read, write
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.rng import draw_normal, draw_uniform
from sledge.mcmc.core.state import ChainState
from sledge.mcmc.interface import ChainReport
from sledge.mcmc.kernels.acceptance import (
    accumulate_component_acceptance,
    add_component_acceptance,
    run_metropolis_test,
)
from sledge.mcmc.kernels.sampler import Sampler

MAX_BOUNDED_RANGE: Final = 10**9  # an `int` with a range this wide is treated as unbounded

# `auto` enumerates a site that has few levels, or whose share of a sweep's evaluations covers its levels.
_MAX_ALWAYS_ENUMERATED_LEVELS: Final = 8
_SWEEP_EVALUATION_BUDGET: Final = 1024
_UNIFORM_PROPOSAL_PROBABILITY: Final = 0.1
_TARGET_ACCEPT: Final = 0.4

# The columns of `ChainConfig.sites`.
_POSITION_INDEX: Final = 0
_LOWER: Final = 1
_UPPER: Final = 2
_IS_EXACT: Final = 3


class DiscreteSampler(Sampler):
    """Updates the `int` elements at `position_indices` of a joint position, in place."""

    statistics = ("lp", "acceptance_rate")

    def __init__(
        self,
        density: Density,
        position_indices: NDArray[np.intp],
        update: Literal["auto", "exact", "mh"] = "auto",
    ) -> None:
        super().__init__(density, run_discrete_transition)
        site_count = len(position_indices)
        lower, upper = density.discrete_bounds[position_indices - density.dimension].T
        level_counts = upper - lower + 1
        is_cheap = level_counts <= max(_MAX_ALWAYS_ENUMERATED_LEVELS, _SWEEP_EVALUATION_BUDGET // site_count)
        self._is_exact = is_cheap if update == "auto" else np.full(site_count, update == "exact")
        self._sites = np.transpose([position_indices, lower, upper, self._is_exact])
        self._position_indices = position_indices
        self.min_evaluations_per_iteration = int(np.where(self._is_exact, level_counts - 1, 1).sum())
        self.window_scale = 1 if self._is_exact.all() else 4

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        chain.config.sites, chain.config.site_count = chain.allocate_array(self._sites), len(self._sites)
        chain.allocate_component_sums(len(self._sites))
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        for chain in chains:
            chain.adaptation.adapts_widths = True
            chain.set_adaptation_array("widths", np.ones(len(self._sites)))

    def build_report(self, chain: Chain) -> ChainReport:
        metropolis_sites = np.flatnonzero(~self._is_exact)
        position_indices = self._position_indices[metropolis_sites]
        index_pairs = zip(metropolis_sites.tolist(), position_indices.tolist(), strict=True)
        return add_component_acceptance(super().build_report(chain), chain, index_pairs)


@jit
def _draw_from_conditional(state: ChainState, position_index: int, lower: float, upper: float) -> None:
    """Draw the element at `position_index` from its full conditional, by enumerating its levels.

    It uses weighted reservoir sampling, so that no level's density has to be stored.
    """
    point = state.arrays.point
    current = selected = read(point, position_index)
    max_lp, total_weight = state.position.lp, 1.0  # weights are relative to exp(max_lp)
    for level in range(int(lower), int(upper) + 1):
        if level == current:
            continue
        write(point, position_index, level)
        lp = evaluate_density(state, point)
        if state.scratch.is_halted:
            return
        if lp > max_lp:
            max_lp, total_weight = lp, total_weight * math.exp(max_lp - lp)
        weight = math.exp(lp - max_lp)
        total_weight += weight
        if draw_uniform(state) * total_weight < weight:
            selected, state.position.lp = float(level), lp
    write(point, position_index, selected)
    state.position.info.acceptance_rate = 1.0


@jit
def _update_by_metropolis(
    state: ChainState, site_index: int, position_index: int, lower: float, upper: float
) -> None:
    """Propose a random walk step of adapted width or, occasionally, a uniform value within the bounds.

    Both proposals are symmetric.
    """
    point = state.arrays.point
    current = read(point, position_index)
    is_uniform = upper - lower < MAX_BOUNDED_RANGE and draw_uniform(state) < _UNIFORM_PROPOSAL_PROBABILITY
    if is_uniform:
        value = lower + int(draw_uniform(state) * (upper - lower + 1.0))
    else:
        jump = draw_normal(state) * (1.0 + read(state.arrays.widths, site_index))
        value = current + math.copysign(1.0 + (abs(jump) - abs(jump) % 1.0), jump)
    lp = -math.inf
    if lower <= value <= upper:
        write(point, position_index, value)
        lp = evaluate_density(state, point)
    if run_metropolis_test(state, lp - state.position.lp):
        state.position.lp = lp
    elif not state.scratch.is_halted:
        write(point, position_index, current)
    if not is_uniform:
        adapt_width(state, site_index, state.position.info.acceptance_rate - _TARGET_ACCEPT)


@jit
def run_discrete_transition(state: ChainState) -> None:
    """Update every site in turn. `acceptance_rate` is the mean over the sites."""
    acceptance_sum = 0.0
    # A level with zero density is normal for a discrete parameter, so it is not counted as a rejection.
    rejection_count = state.position.totals.rejection_count
    for site_index in range(state.config.site_count):
        site = state.config.sites + site_index * SIMD_BYTES
        position_index, lower, upper = (
            int(read(site, _POSITION_INDEX)),
            read(site, _LOWER),
            read(site, _UPPER),
        )
        if read(site, _IS_EXACT):
            _draw_from_conditional(state, position_index, lower, upper)
        else:
            _update_by_metropolis(state, site_index, position_index, lower, upper)
        if state.scratch.is_halted:
            return
        acceptance_sum += accumulate_component_acceptance(state, site_index)
    state.position.info.acceptance_rate = acceptance_sum / state.config.site_count
    state.position.totals.rejection_count = rejection_count
