"""The inputs of the convergence checks, and the column masks that the checks share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import nan

import numpy as np

from sledge.diagnostics.arrays import BoolMask, Floats
from sledge.diagnostics.formatting import format_list
from sledge.diagnostics.settings import JobSettings
from sledge.diagnostics.summary import Summary

R_HAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
MAX_LISTED_VARIABLES = 10


@dataclass(frozen=True)
class ColumnDescriptor:
    """The name and role of one scalar column of draws."""

    name: str
    is_parameter: bool = True
    is_int: bool = False


@dataclass(frozen=True)
class ChainStatistics:
    """The sampler statistics of one chain after warm-up. NaN means that a statistic does not apply."""

    acceptance_rate: float = nan
    divergences: int = 0
    max_depth_hits: int = 0
    """Trajectories truncated by `max_depth` or, with `hmc`, by the limit on the adapted step count."""
    bfmi: float = nan
    invalid_proposals: int = 0
    """Proposals rejected because the log density was NaN or the model called `reject` or failed a check."""
    step_size: float = nan
    restarts: int | None = None
    """The number of times that warm-up gave the chain a new random position; None if unknown."""
    component_acceptance: Mapping[str, float] = field(default_factory=dict)
    """The acceptance rate by element name, for component-wise Metropolis updates."""
    block_acceptance: Sequence[float] = ()
    temperatures: Sequence[float] = ()
    swap_rates: Sequence[float] = ()
    """The swap acceptance rate of each pair of adjacent temperatures."""


@dataclass(frozen=True)
class ConvergenceWarning:
    """A failed check, with a message that suggests a fix. The fields are serialized in the diagnostics."""

    code: str
    message: str
    threshold: float | None = None
    variables: tuple[str, ...] = ()
    """At most `MAX_LISTED_VARIABLES` names, in decreasing order of severity."""
    chains: tuple[int, ...] = ()


@dataclass(frozen=True)
class FlaggedColumns:
    """The columns that failed a check. `names` is truncated; `count` is their total number."""

    names: tuple[str, ...]
    count: int
    worst_index: int
    """The column index of `names[0]`."""

    def __str__(self) -> str:
        return format_list(self.names, self.count)


@dataclass(frozen=True)
class DiagnosticInputs:
    """A run's summary and sampler statistics, with cached boolean masks over its columns."""

    columns: Sequence[ColumnDescriptor]
    summary: Summary
    chains: Sequence[ChainStatistics]
    ess_target: float | None = None
    """The value of `until.ess` if sampling stopped before reaching it, or else None."""
    settings: JobSettings = field(default_factory=JobSettings)
    causes: list[str] = field(default_factory=list)
    """The codes of the warnings so far whose cause no number of draws would overcome."""

    @property
    def draw_count(self) -> int:
        return int(self.summary.draws[0])

    @property
    def required_ess(self) -> int:
        return ESS_PER_CHAIN * len(self.summary.chain_mean[0])

    @cached_property
    def is_parameter(self) -> BoolMask:
        """The parameter columns, excluding those that are constant by construction."""
        is_declared_parameter: BoolMask = np.array(
            [column.is_parameter for column in self.columns], dtype=bool
        )
        return is_declared_parameter & ~self.summary.constant

    @cached_property
    def is_continuous(self) -> BoolMask:
        is_int: BoolMask = np.array([column.is_int for column in self.columns], dtype=bool)
        return self.is_parameter & ~is_int

    @cached_property
    def must_converge(self) -> BoolMask:
        """The parameters to check. An int with one value in all chains is exempt: it may be a point mass."""
        varies: BoolMask = self.summary.minimum != self.summary.maximum
        return self.is_continuous | (self.is_parameter & varies)

    @cached_property
    def magnitude(self) -> Floats:
        """The largest absolute draw of each column. It is non-finite if any draw is non-finite."""
        return np.maximum(-self.summary.minimum, self.summary.maximum)

    @cached_property
    def is_frozen(self) -> BoolMask:
        """The checked parameters that are constant within every chain."""
        has_zero_sd: BoolMask = (self.summary.chain_sd == 0).all(axis=1)
        return self.must_converge & has_zero_sd

    @cached_property
    def is_moving(self) -> BoolMask:
        """The checked parameters that are finite and vary within at least one chain."""
        return self.must_converge & np.isfinite(self.magnitude) & ~self.is_frozen

    @cached_property
    def ess(self) -> Floats:
        """The minimum of the bulk and tail ESS of each column."""
        return np.minimum(self.summary.ess_bulk, self.summary.ess_tail)

    # These two comparisons are negated so that a NaN statistic fails the check.
    @cached_property
    def has_high_r_hat(self) -> BoolMask:
        return self.must_converge & ~(self.summary.r_hat < R_HAT_LIMIT)

    @cached_property
    def has_low_ess(self) -> BoolMask:
        return self.must_converge & ~(self.ess >= self.required_ess)

    def select_variables(self, names: Collection[str]) -> BoolMask:
        """Return a mask of the columns that are elements of the variables `names`."""
        return np.array([column.name.partition("[")[0] in names for column in self.columns], dtype=bool)

    def find_chains(self, predicate: Callable[[ChainStatistics], bool]) -> tuple[int, ...]:
        """Return the indices of the chains whose statistics satisfy `predicate`."""
        return tuple(index for index, chain in enumerate(self.chains) if predicate(chain))

    def flag_columns(self, mask: BoolMask, severity: Floats | None = None) -> FlaggedColumns | None:
        """Return the columns in `mask`, sorted by decreasing `severity`, or None if there are none."""
        indices = np.flatnonzero(mask)
        if not indices.size:
            return None
        if severity is not None:
            indices = indices[np.argsort(-severity[indices], kind="stable")]
        names = tuple(self.columns[index].name for index in indices[:MAX_LISTED_VARIABLES])
        return FlaggedColumns(names, len(indices), int(indices[0]))
