"""The results of the non-sampling job kinds, and the `print` output of any job."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

RESULT_BLOB_NAME = "result.json"
PRINTED_BLOB_NAME = "printed.json"

JsonReal = float | Literal["NaN", "Inf", "-Inf"]


class OptimizeResult(BaseModel):
    """The result of an `optimize` job."""

    values: dict[str, Any] = Field(
        description="The value of every variable at the maximum, on the constrained scale."
    )
    labels: dict[str, tuple[tuple[str, ...] | None, ...]] = Field(
        description="The labels of each axis, for the variables that have labels."
    )
    log_density: float = Field(description="Includes all constants and excludes the Jacobian.")
    gradient_vanishes: bool = Field(
        description="False at a non-differentiable point or a boundary, or if the optimizer stalled."
    )
    undetermined: list[str] = Field(
        description="Parameters found to be unidentified: changing them does not lower the log density."
    )


class PointEvaluation(BaseModel):
    """The log density and its gradient at one point of an `evaluate` job."""

    log_density: JsonReal = Field(description="Includes all constants and excludes the Jacobian.")
    gradient: dict[str, Any] | None = Field(
        description=(
            "The gradient for each continuous parameter, in its shape; null if the log density is not finite."
        )
    )


class TrajectoryRow(BaseModel):
    """One integrator step of a `trajectory` job, with `position[i]` and `momentum[i]` for 1-based i."""

    model_config = ConfigDict(extra="allow")

    step: int
    potential: JsonReal
    kinetic: JsonReal
    energy: JsonReal


class MarkovChainWarning(BaseModel):
    """A warning that the Markov chain is periodic or has no unique stationary distribution."""

    code: Literal["no_unique_stationary", "periodic"]
    message: str


class MarkovChainResult(BaseModel):
    """The result of a `markov_chain` job."""

    path: list[int] = Field(
        description="The initial state and the state after each step. States are 1-based."
    )
    frequencies: list[float] = Field(description="The relative frequency of each state in `path`.")
    stationary: list[float] | None = Field(
        description="The stationary distribution; null if it is not unique."
    )
    warnings: list[MarkovChainWarning]


TaskResult = OptimizeResult | list[PointEvaluation] | list[TrajectoryRow] | MarkovChainResult


class PrintedOutput(BaseModel):
    """The output of the program's `print` statements."""

    lines: list[str] = Field(
        description="The lines printed by transformed data, followed by those of each chain."
    )
