"""Block Gibbs sampling: each block of coordinates is updated by its own method, given all the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sledge.density import Density, Floats
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.evaluation import gather_block, scatter_block
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import ChainState, cast_to_state
from sledge.mcmc.interface import ChainReport
from sledge.mcmc.kernels.composite import CompositeSampler, copy_statistics, run_subchain_iteration
from sledge.mcmc.kernels.discrete import DiscreteSampler
from sledge.mcmc.kernels.sampler import Sampler
from sledge.spec.samplers import BlockSettings, ExactBlock, MethodSettings, MetropolisBlock

SamplerFactory = Callable[[Density, MethodSettings], Sampler]


@dataclass(frozen=True)
class _GibbsUpdate:
    """The update of the discrete or of the continuous coordinates of one block."""

    sampler: Sampler
    block_index: int
    position_indices: NDArray[np.intp] | None = None
    """The indices of the continuous coordinates; None for `int` elements, which are updated in place."""


class GibbsSampler(CompositeSampler):
    """A systematic scan over `updates`."""

    def __init__(
        self, density: Density, updates: Sequence[_GibbsUpdate], primary_index: int | None = None
    ) -> None:
        self.statistics = ("lp", "acceptance_rate")
        if any("diverging" in update.sampler.statistics for update in updates):
            self.statistics += ("diverging",)
        super().__init__(density, run_gibbs_transition, [update.sampler for update in updates], primary_index)
        self._updates = updates

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        for child_index, (update, subchain) in enumerate(zip(self._updates, chain.subchains, strict=True)):
            subchain.config.acceptance_weight = (
                1 / len(self.children) if self.primary_index is None else child_index == self.primary_index
            )
            if update.position_indices is None:
                subchain.arrays.point = chain.arrays.point
            else:
                subchain.restrict_to_block(chain, update.position_indices)
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        for chain in chains:
            for update, subchain in zip(self._updates, chain.subchains, strict=True):
                if update.position_indices is not None:
                    subchain.gradient[:] = chain.gradient[update.position_indices]
        super().initialize_chains(chains, has_windows)

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:
        for update, (child, subchains) in zip(self._updates, self._pair_children(chains), strict=True):
            if update.position_indices is not None:
                child.set_scales(subchains, scales[:, update.position_indices])

    def build_report(self, chain: Chain) -> ChainReport:
        pairs = zip(self.children, chain.subchains, strict=True)
        reports = [child.build_report(subchain) for child, subchain in pairs]
        component_rates: dict[int, float] = {}
        block_rates: dict[int, list[float]] = {}
        for update, report in zip(self._updates, reports, strict=True):
            indices = update.position_indices
            for index, rate in report.component_acceptance.items():
                component_rates[index if indices is None else int(indices[index])] = rate
            if self.primary_index is None and report.acceptance_rate is not None:
                block_rates.setdefault(update.block_index, []).append(report.acceptance_rate)
        return replace(
            super().build_report(chain),
            max_depth_hits=sum(report.max_depth_hits for report in reports),
            rejections=sum(report.rejections for report in reports),
            nan_rejections=sum(report.nan_rejections for report in reports),
            step_size=None if self.primary_index is None else reports[self.primary_index].step_size,
            bfmi=None if self.primary_index is None else reports[self.primary_index].bfmi,
            component_acceptance=dict(sorted(component_rates.items())),
            block_acceptance=tuple(sum(rates) / len(rates) for rates in block_rates.values()),
        )


def create_mixed_sampler(density: Density, settings: MethodSettings, factory: SamplerFactory) -> GibbsSampler:
    """Return a sampler that updates the `int` parameters, and then the continuous ones with `settings`.

    The continuous update comes last so that its statistics describe the recorded draw.
    """
    updates = _create_block_updates(density, np.arange(density.size), settings, factory, block_index=0)
    return GibbsSampler(density, updates, primary_index=len(updates) - 1)


def create_blocked_sampler(
    density: Density, blocks: Sequence[BlockSettings], factory: SamplerFactory
) -> GibbsSampler:
    """Return a sampler that updates the user's `blocks` in order."""
    updates = []
    for block_index, block in enumerate(blocks):
        spans = (span for name, span in density.coordinates.items() if name in block.variables)
        position_indices = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        updates += _create_block_updates(density, position_indices, block, factory, block_index)
    return GibbsSampler(density, updates)


def _create_block_updates(
    density: Density,
    position_indices: NDArray[np.intp],
    settings: MethodSettings,
    factory: SamplerFactory,
    block_index: int,
) -> list[_GibbsUpdate]:
    """Return one update for any discrete `position_indices`, then one for any continuous ones."""
    is_discrete = position_indices >= density.dimension
    discrete_indices, continuous_indices = position_indices[is_discrete], position_indices[~is_discrete]
    updates = []
    if len(discrete_indices):
        method = settings.method if isinstance(settings, ExactBlock | MetropolisBlock) else "auto"
        updates.append(_GibbsUpdate(DiscreteSampler(density, discrete_indices, method), block_index))
    if len(continuous_indices):
        conditional = replace(
            density,
            dimension=len(continuous_indices),
            discrete_bounds=density.discrete_bounds[:0],
            bounds=None if density.bounds is None else density.bounds[:, continuous_indices],
        )
        updates.append(_GibbsUpdate(factory(conditional, settings), block_index, continuous_indices))
    return updates


@jit
def run_gibbs_transition(state: ChainState) -> None:
    """Run one iteration of each subchain in turn, conditional on the current joint position."""
    acceptance_rate, diverging = 0.0, 0
    address = state.config.first_subchain
    while address:
        subchain = cast_to_state(address)
        config, info = subchain.config, subchain.position.info
        subchain.position.lp, subchain.position.is_stale = state.position.lp, config.uses_gradient
        if config.joint_point:
            gather_block(subchain, subchain.arrays.point, config.joint_point)
        run_subchain_iteration(state, subchain)
        if state.scratch.is_halted:
            return
        if config.joint_point:
            scatter_block(subchain, subchain.arrays.point)
        copy_statistics(state, subchain)
        acceptance_rate += config.acceptance_weight * info.acceptance_rate
        diverging |= info.diverging
        address = config.next_subchain
    state.position.info.acceptance_rate, state.position.info.diverging = min(acceptance_rate, 1.0), diverging
