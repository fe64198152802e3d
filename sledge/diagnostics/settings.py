"""The settings of a job, as far as they decide which advice in a warning applies."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelSettings:
    """The settings of a method or a Gibbs block, by their names in a job. None means tuned or unused."""

    method: str = "nuts"
    variables: Sequence[str] | None = None
    """The parameters of a Gibbs block."""
    step_size: float | None = None
    target_accept: float | None = None
    metric: str | None = None
    mass_matrix: object = None
    max_depth: int | None = None
    """Also None if it is at its upper limit."""
    proposal: str | None = None
    scale: object = None
    location: object = None
    width: object = None

    @property
    def is_hamiltonian(self) -> bool:
        return self.method in ("nuts", "hmc", "riemannian")

    @property
    def is_random_walk(self) -> bool:
        return self.method == "mh" and not self.is_independent

    @property
    def is_independent(self) -> bool:
        return self.proposal == "independent"


@dataclass(frozen=True)
class JobSettings:
    """The settings that a warning may tell the user to change."""

    kernels: Sequence[KernelSettings] = (KernelSettings(),)
    """One for each Gibbs block, or else one. With `tempering`, those of its inner sampler."""
    uses_tempering: bool = False
    temperatures: Sequence[float] | None = None
    warmup: int | None = None
    temperature: float = 1.0
    until_ess: float | None = None
    has_init: bool = False
    is_partial: bool = False
    """Whether the job has made fewer draws than it requested."""
    can_try_dense_metric: bool = False
    """Whether the dimension permits the `dense` metric, and warm-up has not selected it already."""
    lower_bounded: frozenset[str] = frozenset()
    """The parameters that are declared with a lower bound or a constrained type."""
    upper_bounded: frozenset[str] = frozenset()
