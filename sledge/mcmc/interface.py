"""The arguments and results of `sample`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from sledge.density import Floats

RunPhase = Literal["warmup", "sampling"]

Initializer = Callable[[int, Floats], Floats]
"""Maps a chain index and a random position to that position with the user's initial values substituted."""

ExtensionRule = Callable[[int], int]
"""Maps the number of draws delivered per chain to the number of additional draws; 0 ends the run."""


@dataclass(frozen=True)
class RunConfig:
    """The settings of a run that do not depend on the method."""

    chains: int
    draws: int
    """The number of draws per chain, after thinning."""
    seed: int
    """Chain c is seeded with `SeedSequence(seed, spawn_key=(c,))`."""
    thin: int = 1
    warmup: int | None = None
    """The number of warm-up iterations, before thinning. With None, warm-up runs until the chains agree."""
    save_warmup: bool = False
    temperature: float = 1.0
    """The density of the constrained parameters is raised to the power 1 / temperature."""
    threads: int | None = None
    """The maximum number of concurrent chains; with None, one per usable core. It never changes the draws."""


@dataclass(frozen=True)
class DrawBatch:
    """One or more consecutive draws of one chain. The receiver owns the arrays."""

    chain: int
    is_warmup: bool
    positions: Floats
    """One row per draw."""
    statistics: Mapping[str, NDArray[Any]]
    """One value per draw (one row, for `momentum`), keyed by ArviZ's names. The settings fix the keys."""
    transitions_per_draw: int
    """The number of transitions between two of these draws, thinning included."""


class ProgressCallback(Protocol):
    """Progress and cancellation. Both methods run on the calling thread, many times a second."""

    def should_stop(self) -> bool:
        """Return True to cancel the run."""

    def report_progress(self, phase: RunPhase, fraction: float) -> None:
        """Receive the completed `fraction` of `phase`, which never decreases within a phase."""


@dataclass(frozen=True)
class ChainReport:
    """Statistics of one chain over every iteration after warm-up, before thinning."""

    iterations: int
    acceptance_rate: float | None
    """None if `iterations` is 0."""
    divergences: int
    max_depth_hits: int
    """Iterations whose trajectory was truncated by `max_depth`, or by the limit on adapted `hmc` steps."""
    rejections: int
    """Proposals that the model rejected, or whose density was zero."""
    nan_rejections: int
    """Proposals whose density or gradient was NaN."""
    step_size: float | None = None
    """None for a method that has no step size."""
    bfmi: float | None = None
    """The E-BFMI over single transitions; None for a method that has no energy."""
    restarts: int = 0
    """The number of times that warm-up found the chain stuck and gave it a new random position."""
    component_acceptance: Mapping[int, float] = field(default_factory=dict)
    """The acceptance rate of each coordinate that is updated separately, keyed by its index in a position."""
    block_acceptance: tuple[float, ...] = ()
    temperatures: tuple[float, ...] = ()
    swap_rates: tuple[float, ...] = ()
    """The swap acceptance rate between each temperature and the next."""


@dataclass(frozen=True)
class RunReport:
    """Statistics of a finished or cancelled run."""

    chains: tuple[ChainReport, ...]
    stopped: bool
    """Whether the run ended before it had made all its draws."""
    warmup_iterations: int
    """Per chain."""
    metric: str | None
    """The kind of metric used in sampling, so never `auto`; None for a method that has no metric."""
    gradient_evaluations: int
    """Over all chains, warm-up included; 0 for a method that uses no gradient."""
    density_evaluations: int
    """Calls of either entry point."""
    warmup_seconds: float
    """Includes the search for initial positions."""
    sampling_seconds: float
    """Excludes the time that the calling thread spent in `on_batch` while no chain ran."""
