"""The specs of the non-sampling job kinds, and the union of all job specs."""

from collections.abc import Mapping
from math import fsum
from typing import Annotated, Final, Literal

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from sledge.spec.field_types import FiniteNumber, NumberOrVector, PositiveNumber
from sledge.spec.job import BaseJobSpec, ModelJobSpec, SampleSpec, SpecWithInit, VariableValues

MAX_POINTS: Final = 100_000
MAX_PRINTED_LINES: Final = 5000
MAX_TRAJECTORY_VALUES: Final = 2_000_000
MAX_STATES: Final = 1000
MAX_MARKOV_STEPS: Final = 5_000_000
ROW_SUM_TOLERANCE: Final = 1e-8


class OptimizeSpec(SpecWithInit):
    """An optimization job: maximizes a model's density on the constrained scale."""

    kind: Literal["optimize"]
    objective: Literal["posterior", "likelihood"] = Field(
        default="posterior", description="`likelihood` excludes the priors of a compact model."
    )


class EvaluateSpec(ModelJobSpec):
    """An evaluation job: computes a model's log density and its gradient at `points`."""

    kind: Literal["evaluate"]
    points: list[VariableValues] = Field(
        min_length=1,
        max_length=MAX_POINTS,
        description="Each point sets every parameter, on the constrained scale.",
    )


class TrajectorySpec(ModelJobSpec):
    """A trajectory job: integrates Hamiltonian dynamics with a unit mass matrix."""

    kind: Literal["trajectory"]
    position: NumberOrVector = Field(
        description="The initial position on the unconstrained scale, in declaration order."
    )
    momentum: NumberOrVector
    step_size: PositiveNumber
    steps: int = Field(ge=1, le=MAX_TRAJECTORY_VALUES)
    integrator: Literal["euler", "modified_euler", "leapfrog"] = "leapfrog"


class MarkovChainSpec(BaseJobSpec):
    """A Markov chain job: simulates a finite-state chain and solves for its stationary distribution."""

    kind: Literal["markov_chain"]
    transition_matrix: list[list[Annotated[FiniteNumber, Field(ge=0, le=1)]]] = Field(
        min_length=1,
        max_length=MAX_STATES,
        description="Row i holds the transition probabilities from state i.",
    )
    start: int = Field(default=1, ge=1, description="The initial state. States are 1-based.")
    steps: int = Field(default=1000, ge=1, le=MAX_MARKOV_STEPS)

    @field_validator("transition_matrix")
    @classmethod
    def _validate_transition_matrix(cls, rows: list[list[float]]) -> list[list[float]]:
        """Require a square matrix whose rows sum to 1."""
        for row_number, row in enumerate(rows, 1):
            if len(row) != len(rows):
                raise _make_validation_error(
                    f"The matrix has {len(rows)} rows, so row {row_number} needs as many entries"
                )
            if abs(fsum(row) - 1) > ROW_SUM_TOLERANCE:
                raise _make_validation_error(
                    f"Each row must sum to 1, and row {row_number} sums to {fsum(row):.12g}"
                )
        return rows

    @field_validator("start")
    @classmethod
    def _validate_start(cls, start: int, info: ValidationInfo) -> int:
        rows = info.data.get("transition_matrix")
        if rows and start > len(rows):
            raise _make_validation_error(f"`start` is {start}, but the states are 1 to {len(rows)}")
        return start


def _make_validation_error(message: str) -> PydanticCustomError:
    """Wrap `message` in a pydantic error, as a context value so that it is not parsed as a template."""
    return PydanticCustomError("markov_chain", "{message}", {"message": message})


AnySpec = SampleSpec | OptimizeSpec | EvaluateSpec | TrajectorySpec | MarkovChainSpec
SPEC_ADAPTER: Final = TypeAdapter[AnySpec](Annotated[AnySpec, Field(discriminator="kind")])
"""Parses a spec with an explicit `kind`, such as a stored spec."""
SPEC_CLASSES: Final[Mapping[str, type[AnySpec]]] = {
    "sample": SampleSpec,
    "optimize": OptimizeSpec,
    "evaluate": EvaluateSpec,
    "trajectory": TrajectorySpec,
    "markov_chain": MarkovChainSpec,
}
