"""The base of samplers that are composed of others."""

from collections.abc import Sequence

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.window import AdaptationWindow
from sledge.mcmc.core.chain import Chain, group_subchains
from sledge.mcmc.core.intrinsics import call_entry
from sledge.mcmc.core.jit import jit
from sledge.mcmc.core.state import POINT_VECTOR_COUNT, ChainState, StateFunction
from sledge.mcmc.kernels.sampler import Sampler


class CompositeSampler(Sampler):
    """Delegates to `children`, each of which has its own subchain, RNG stream, windows and adaptation."""

    scratch_vector_count = POINT_VECTOR_COUNT

    def __init__(
        self,
        density: Density,
        transition: StateFunction,
        children: Sequence[Sampler],
        primary_index: int | None,
    ) -> None:
        """`primary_index` selects the child whose statistics are reported for the composite, if any."""
        super().__init__(density, transition)
        self.children, self.primary_index = children, primary_index
        if primary_index is not None:
            self.statistics = children[primary_index].statistics
        self.uses_gradient = any(child.uses_gradient for child in children)
        self.checks_step_size = any(child.checks_step_size for child in children)
        self.window_scale = max(child.window_scale for child in children)
        self.min_evaluations_per_iteration = sum(child.min_evaluations_per_iteration for child in children)

    def flatten_tree(self) -> list[Sampler]:
        return [self, *(sampler for child in self.children for sampler in child.flatten_tree())]

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        chain = super().create_chain(index, workspace)
        chain.set_subchains([child.create_chain(index, workspace) for child in self.children])
        if self.primary_index is not None and (source := chain.subchains[self.primary_index].momentum_source):
            chain.set_momentum_source(source)
        return chain

    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        for child, subchains in self._pair_children(chains):
            child.initialize_chains(subchains, has_windows)

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        for (child, subchains), subwindow in zip(self._pair_children(chains), window.subwindows, strict=True):
            child.adapt_per_chain(subchains, subwindow)

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:
        for (child, subchains), subwindow in zip(self._pair_children(chains), window.subwindows, strict=True):
            child.adapt_pooled(subchains, subwindow)

    def freeze_metric(self, chains: Sequence[Chain]) -> None:
        for child, subchains in self._pair_children(chains):
            child.freeze_metric(subchains)

    def finish_adaptation(self, chains: Sequence[Chain]) -> None:
        for child, subchains in self._pair_children(chains):
            child.finish_adaptation(subchains)

    def reduce_step_size(self, chains: Sequence[Chain]) -> bool:
        # `sum`, because `any` would skip the children after the first that reduces its step size.
        return sum(child.reduce_step_size(subchains) for child, subchains in self._pair_children(chains)) > 0

    def get_metric_name(self, chain: Chain) -> str | None:
        if self.primary_index is None:
            return None
        return self.children[self.primary_index].get_metric_name(chain.subchains[self.primary_index])

    def _pair_children(self, chains: Sequence[Chain]) -> list[tuple[Sampler, Sequence[Chain]]]:
        """Return each child sampler with its subchain of every chain in `chains`."""
        return list(zip(self.children, group_subchains(chains), strict=True))


@jit
def run_subchain_iteration(state: ChainState, subchain: ChainState) -> None:
    """Run one iteration of `subchain`, and propagate its evaluation count and any halt to `state`."""
    previous_count = subchain.position.evaluation_count
    call_entry(subchain.config.iteration_entry, subchain.address)
    state.position.evaluation_count += subchain.position.evaluation_count - previous_count
    state.scratch.is_halted = subchain.scratch.is_halted
    if subchain.scratch.error_position:
        state.scratch.error_position = subchain.config.joint_point or subchain.scratch.error_position


@jit
def copy_statistics(state: ChainState, subchain: ChainState) -> None:
    """Copy `lp` and the statistics of the last transition from `subchain` to `state`."""
    target, source = state.position.info, subchain.position.info
    state.position.lp = subchain.position.lp
    target.acceptance_rate, target.accepted = source.acceptance_rate, source.accepted
    target.diverging, target.energy, target.step_size = source.diverging, source.energy, source.step_size
    target.n_steps, target.tree_depth = source.n_steps, source.tree_depth
