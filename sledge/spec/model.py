"""The `model` object of a job, and the response of the model check route."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

CHECK_PATH = "/v1/models/check"
MAX_ENTRIES = 1000
"""Per section of a compact model."""

CompactEntries = Annotated[dict[str, str], Field(max_length=MAX_ENTRIES)]


def make_optional_field(description: str) -> Any:
    """Make a pydantic field that defaults to None and is omitted from serialized output when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None, description=description)


class LikelihoodSpec(BaseModel):
    """A likelihood entry with options. Each option is an expression of the data, evaluated by row."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    distribution: str = Field(description="The distribution of each row, such as `weibull(shape, scale)`.")
    where: str | None = make_optional_field("True in the rows that the entry covers.")
    weights: str | None = make_optional_field("Multiplies each row's log-likelihood.")
    right_censored: str | None = make_optional_field(
        "True in the rows whose real value lies above the recorded one."
    )
    left_censored: str | None = make_optional_field(
        "True in the rows whose real value lies below the recorded one."
    )


def _parse_likelihood(value: object) -> str | LikelihoodSpec:
    """Select the union member by the type of `value`, so that only its own errors are reported."""
    if not isinstance(value, str | dict | LikelihoodSpec):
        message = "Input should be a distribution as a string, or an object with the field `distribution`"
        raise PydanticCustomError("likelihood_type", message)
    return value if isinstance(value, str) else LikelihoodSpec.model_validate(value)


LikelihoodEntries = Annotated[
    dict[str, Annotated[str | LikelihoodSpec, BeforeValidator(_parse_likelihood)]],
    Field(max_length=MAX_ENTRIES),
]


class ModelSpec(BaseModel):
    """A Stan program (`stan` alone) or a compact model (`priors`, with any of the other fields)."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    stan: str | None = make_optional_field("The source code of a Stan program.")
    priors: CompactEntries | None = make_optional_field(
        'Each parameter\'s distribution: {"a[county]": "normal(mu, tau)"}.'
    )
    likelihood: LikelihoodEntries | None = make_optional_field(
        'Each observation\'s distribution: {"y": "normal(a[county], 1)"}.'
    )
    derived: CompactEntries | None = make_optional_field(
        'Named expressions, stored with each draw: {"odds": "p / (1 - p)"}.'
    )
    log_density: str | None = make_optional_field("An expression to add to the log density.")

    @model_validator(mode="after")
    def _validate_model_form(self) -> Self:
        """Require exactly one of a Stan program and a compact model."""
        if self.stan is None and not self.priors:
            message = (
                "A model needs `stan`, the text of a program, or `priors`, as in "
                '{"priors": {"p": "beta(1, 1)"}}'
            )
        elif self.stan is not None and (self.priors or self.likelihood or self.derived or self.log_density):
            message = "A model is either a Stan program, with `stan` alone, or a compact model without it"
        else:
            return self
        raise PydanticCustomError("model_kind", message)


class ModelVariable(BaseModel):
    """A variable that the model declares."""

    name: str
    block: Literal["data", "parameters", "transformed_parameters", "generated_quantities"]
    type: str = Field(description="The Stan type, such as `real` or `array[] int`.")
    shape: list[int] | None = Field(description="Null if the shape depends on data that the request omitted.")
    labels: list[list[str] | None] | None = Field(
        description="The labels of each axis; null if no axis has labels."
    )


class CheckedModel(BaseModel):
    """The result of checking a model without running it."""

    stan: str = Field(description="The Stan program that a job with this model and data would run.")
    variables: list[ModelVariable]
