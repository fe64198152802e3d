"""The interface of a sampling method. A new method subclasses `Sampler` and is listed in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from sledge.density import Density, Floats
from sledge.mcmc.adaptation.dual_averaging import (
    finish_step_size_adaptation,
    reduce_step_size_on_energy_error,
)
from sledge.mcmc.adaptation.window import AdaptationWindow
from sledge.mcmc.core.chain import Chain
from sledge.mcmc.core.energy import compute_transition_bfmi
from sledge.mcmc.core.state import StateFunction, compile_entry
from sledge.mcmc.interface import ChainReport
from sledge.mcmc.kernels.iteration import run_iteration


@dataclass(slots=True)
class PooledState:
    """The adaptation state that a sampler keeps for all its chains. Subclasses add arrays and numbers."""


class Sampler(ABC):
    """A transition kernel and its adaptation.

    Whatever changes during a run must be in a chain's position or adaptation state, or in `pooled`. A
    restored run calls `create_chain` and then overwrites those; it does not call `initialize_chains`.
    """

    statistics: tuple[str, ...]
    """The keys of `STATISTIC_TYPES` that the transition sets."""
    scratch_vector_count: int = 0
    uses_gradient: bool = False
    checks_step_size: bool = False
    """Whether warm-up may reduce the adapted step size after large energy errors."""
    is_self_tuning: bool = False
    """Whether a warm-up of automatic length may restart stuck chains, and add transitions to each draw."""
    window_scale: int = 1
    """The number of iterations that explore about as much as one iteration of a Hamiltonian method."""
    min_evaluations_per_iteration: int = 1
    """An estimate, used only to decide whether a batch is large enough to parallelize."""

    def __init__(self, density: Density, transition: StateFunction) -> None:
        self.density = density
        self.pooled = PooledState()
        self._transition = transition

    def flatten_tree(self) -> list[Sampler]:
        """Return this sampler and all its descendants, in preorder."""
        return [self]

    def create_chain(self, index: int, workspace: Floats) -> Chain:
        """Return a chain with its constant configuration and its scratch memory, but no position."""
        chain = Chain(index, self.density, workspace, self.uses_gradient, self.scratch_vector_count)
        chain.config.iteration_entry = compile_entry(run_iteration)
        chain.config.transition_entry = compile_entry(self._transition)
        return chain

    @abstractmethod
    def initialize_chains(self, chains: Sequence[Chain], has_windows: bool) -> None:
        """Set the initial adaptation state of `chains`, which are at their initial positions.

        If `has_windows` is False, neither `adapt_per_chain` nor `adapt_pooled` will be called.
        """

    def set_scales(self, chains: Sequence[Chain], scales: Floats) -> None:  # noqa: B027
        """After `initialize_chains`, start adapting from `scales`: conditional sds, a row per chain."""

    def adapt_per_chain(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:  # noqa: B027
        """Adapt each chain on its own draws in `window`, which may still be far from the typical set."""

    def adapt_pooled(self, chains: Sequence[Chain], window: AdaptationWindow) -> None:  # noqa: B027
        """Adapt all `chains` on their pooled draws in `window`."""

    def freeze_metric(self, chains: Sequence[Chain]) -> None:  # noqa: B027
        """Switch `chains` to their final metric or proposal, before the terminal buffer."""

    def finish_adaptation(self, chains: Sequence[Chain]) -> None:
        """Fix the step sizes, path lengths and widths of `chains`, after the terminal buffer."""
        finish_step_size_adaptation([chain.adaptation for chain in chains])

    def reduce_step_size(self, chains: Sequence[Chain]) -> bool:
        """Reduce the step size if the last check had a large energy error, and return whether it did."""
        adaptations = [chain.adaptation for chain in chains]
        return self.checks_step_size and reduce_step_size_on_energy_error(adaptations)

    def get_metric_name(self, chain: Chain) -> str | None:
        """Return the kind of metric to report for `chain`, or None if the method has none."""
        return None

    def build_report(self, chain: Chain) -> ChainReport:
        """Return the statistics of `chain` over the current phase."""
        iterations, totals = chain.position_state.iteration, chain.position_state.totals
        return ChainReport(
            iterations=iterations,
            acceptance_rate=totals.acceptance_sum / iterations if iterations else None,
            divergences=totals.divergence_count,
            max_depth_hits=totals.max_depth_count,
            rejections=totals.rejection_count,
            nan_rejections=totals.nan_rejection_count,
            step_size=chain.adaptation.step_size if "step_size" in self.statistics else None,
            bfmi=compute_transition_bfmi(totals.energy),
            restarts=chain.adaptation.restart_count,
        )


def estimate_step_operations(density: Density) -> float:
    """Return the operations in one evaluation of `density`, plus sampler overhead with a diagonal metric."""
    return density.operation_count + 8.0 * density.dimension + 400.0
