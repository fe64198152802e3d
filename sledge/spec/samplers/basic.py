"""Settings of the methods that have one transition kernel: Metropolis-Hastings, HMC, NUTS and slice."""

from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

from pydantic import Field, model_validator

from sledge.spec.compatibility import (
    ParameterTraits,
    get_continuous_dimension,
    get_covariance_error,
    get_length_error,
)
from sledge.spec.field_types import (
    FiniteNumber,
    NumberOrVector,
    PositiveNumber,
    PositiveNumberOrVector,
    Probability,
    ScaleOrCovariance,
)
from sledge.spec.samplers.base import MethodSettings, SettingErrors

DEFAULT_TARGET_ACCEPT: Final = 0.8
DEFAULT_DEGREES_OF_FREEDOM: Final = 4.0
MAX_TREE_DEPTH: Final = 20
MAX_STEPS: Final = 2**MAX_TREE_DEPTH
MAX_DENSE_DIMENSION: Final = 1000
MAX_RIEMANNIAN_DIMENSION: Final = 50

MetricKind = Literal["auto", "unit", "diagonal", "low_rank", "dense"]
ProposalKind = Literal["normal", "uniform", "student_t", "langevin", "independent"]
StepCount = Annotated[int, Field(strict=True, ge=1, le=MAX_STEPS)]


class MetropolisSettings(MethodSettings):
    """Metropolis-Hastings with a random-walk, Langevin or independence proposal."""

    method: Literal["mh"] = "mh"
    update: Literal["block", "component"] = Field(
        default="block", description="`block` updates all coordinates jointly, `component` one at a time."
    )
    proposal: ProposalKind = "normal"
    scale: ScaleOrCovariance | None = Field(
        default=None,
        description="The proposal's standard deviation (half-width if `uniform`), a list with one per "
        "coordinate, or a covariance matrix. Adapted during warm-up if omitted.",
    )
    location: NumberOrVector | None = Field(
        default=None,
        description="The center of an `independent` proposal. Adapted during warm-up if omitted.",
    )
    degrees_of_freedom: FiniteNumber | None = Field(
        default=None,
        ge=1,
        le=1e6,
        description=f"Degrees of freedom of a `student_t` proposal ({DEFAULT_DEGREES_OF_FREEDOM:g} if "
        "omitted). With an `independent` proposal, selects a Student-t instead of a normal distribution.",
    )

    @property
    def needs_gradient(self) -> bool:
        return self.proposal == "langevin"

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check the shapes of `scale` and `location`, and that each setting applies to `proposal`."""
        dimension = get_continuous_dimension(parameters)
        yield "scale", _get_scale_error("scale", "covariance", self.scale, dimension)
        yield "location", get_length_error("location", self.location, dimension)
        is_matrix = isinstance(self.scale, list) and any(isinstance(row, list) for row in self.scale)
        if is_matrix and self.update == "component":
            yield "scale", "Component-wise updates take one `scale` per coordinate, not a covariance matrix"
        if self.location is not None and self.proposal != "independent":
            yield (
                "location",
                f"`location` requires an independent proposal, but `proposal` is {self.proposal}",
            )
        if self.degrees_of_freedom is not None and self.proposal not in ("student_t", "independent"):
            yield "degrees_of_freedom", f"`degrees_of_freedom` does not apply to a {self.proposal} proposal"


class HamiltonianSettings(MethodSettings):
    """Settings shared by the Hamiltonian methods with a constant mass matrix, `hmc` and `nuts`."""

    step_size: PositiveNumber | None = Field(
        default=None, description="The leapfrog step size. Adapted during warm-up if omitted."
    )
    metric: MetricKind = Field(
        default="auto",
        description="The structure of the adapted mass matrix. Defaults to `unit` if `step_size` is set.",
    )
    mass_matrix: ScaleOrCovariance | None = Field(
        default=None,
        description="A fixed mass matrix, instead of `metric`: the momentum's variance, a list with one per "
        "coordinate, or its covariance matrix.",
    )
    target_accept: Probability | None = Field(
        default=None,
        description="The target acceptance rate of step size adaptation. If omitted, it is "
        f"{DEFAULT_TARGET_ACCEPT}, or higher if warm-up detects high curvature.",
    )
    bounds: Literal["transform", "reflect"] = Field(
        default="transform",
        description="`transform` samples the log or logit of a bounded parameter; `reflect` reflects "
        "trajectories at its bounds.",
    )
    save_momentum: bool = Field(
        default=False, strict=True, description="Store each draw's initial momentum as a sampler statistic."
    )

    @model_validator(mode="before")
    @classmethod
    def _set_unit_metric_for_fixed_step_size(cls, fields: Any) -> Any:
        """Default `metric` to `unit` if `step_size` is set, because adaptation would rescale that step."""
        if isinstance(fields, dict) and fields.get("step_size") is not None and not fields.get("mass_matrix"):
            return {"metric": "unit", **fields}
        return fields

    @property
    def needs_gradient(self) -> bool:
        return True

    @property
    def uses_reflection(self) -> bool:
        return self.bounds == "reflect"

    @property
    def saves_momentum(self) -> bool:
        return self.save_momentum

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check `mass_matrix`, `metric` and `bounds` against the dimension and the constraints."""
        dimension = get_continuous_dimension(parameters)
        yield "mass_matrix", _get_scale_error("mass_matrix", "mass matrix", self.mass_matrix, dimension)
        if self.mass_matrix is not None and self.metric != "auto":
            yield "metric", "Set either `metric`, to adapt the mass matrix, or `mass_matrix`, but not both"
        if self.metric == "dense":
            subject = "A dense metric"
            yield "metric", _get_dimension_limit_error(subject, dimension, MAX_DENSE_DIMENSION, "low_rank")
        for parameter in parameters if self.uses_reflection else ():
            if reason := parameter.reflection_error:
                yield (
                    "bounds",
                    f"`reflect` does not support '{parameter.name}', which {reason}; use `transform`",
                )


class HmcSettings(HamiltonianSettings):
    """Hamiltonian Monte Carlo: a leapfrog trajectory followed by a Metropolis acceptance step."""

    method: Literal["hmc"] = "hmc"
    steps: StepCount | None = Field(
        default=None,
        description="Leapfrog steps per iteration. Adapted and jittered if omitted.",
    )


class NutsSettings(HamiltonianSettings):
    """The no-U-turn sampler (NUTS) with multinomial sampling."""

    method: Literal["nuts"] = "nuts"
    max_depth: int = Field(
        default=10,
        strict=True,
        ge=1,
        le=MAX_TREE_DEPTH,
        description="The maximum tree depth: the number of times that a trajectory may double.",
    )


class RiemannianSettings(MethodSettings):
    """Riemannian manifold Hamiltonian Monte Carlo, whose metric depends on the local curvature."""

    method: Literal["riemannian"] = "riemannian"
    step_size: PositiveNumber | None = Field(
        default=None, description="The integrator's step size. Adapted during warm-up if omitted."
    )
    steps: StepCount | None = Field(
        default=None, description="Integrator steps per iteration. Adapted and jittered if omitted."
    )
    target_accept: Probability = Field(
        default=0.9, description="The target acceptance rate of step size adaptation."
    )

    @property
    def needs_gradient(self) -> bool:
        return True

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check the dimension against `MAX_RIEMANNIAN_DIMENSION`."""
        subject = "The cost of a `riemannian` step is cubic in the dimension, so the method"
        dimension = get_continuous_dimension(parameters)
        yield "method", _get_dimension_limit_error(subject, dimension, MAX_RIEMANNIAN_DIMENSION, "nuts")


class SliceSettings(MethodSettings):
    """Univariate slice sampling, one coordinate at a time."""

    method: Literal["slice"] = "slice"
    width: PositiveNumberOrVector | None = Field(
        default=None,
        description="The stepping-out width, or a list with one per coordinate. Adapted if omitted.",
    )

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check the length of `width`."""
        yield "width", get_length_error("width", self.width, get_continuous_dimension(parameters))


def _get_scale_error(field_name: str, matrix_name: str, value: object, dimension: int | None) -> str | None:
    """Return an error message if a `ScaleOrCovariance` has the wrong length or is an invalid covariance."""
    return get_length_error(field_name, value, dimension) or get_covariance_error(matrix_name, value)


def _get_dimension_limit_error(
    subject: str, dimension: int | None, max_dimension: int, alternative: str
) -> str | None:
    """Return an error message that recommends `alternative` if `dimension` exceeds `max_dimension`."""
    if (dimension or 0) <= max_dimension:
        return None
    return (
        f"{subject} supports at most {max_dimension} coordinates, but there are {dimension}; "
        f"use `{alternative}`"
    )
