"""Constrained numeric field types shared by the sampler settings and the job specs."""

from typing import Annotated

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticCustomError


def make_union_validator(error_type: str, expected: str) -> WrapValidator:
    """Make a validator that reports "Input should be `expected`" instead of one error per union member."""

    def validate_union(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise PydanticCustomError(error_type, f"Input should be {expected}") from None  # type: ignore[arg-type,unused-ignore]

    return WrapValidator(validate_union)


FiniteNumber = Annotated[float, Field(strict=True, allow_inf_nan=False)]
PositiveNumber = Annotated[FiniteNumber, Field(gt=0)]
Probability = Annotated[FiniteNumber, Field(gt=0, lt=1)]
NumberOrVector = Annotated[
    FiniteNumber | list[FiniteNumber], make_union_validator("shape", "a number or a list of numbers")
]
PositiveNumberOrVector = Annotated[
    PositiveNumber | list[PositiveNumber],
    make_union_validator("shape", "a positive number or a list of positive numbers"),
]
ScaleOrCovariance = Annotated[
    PositiveNumber | list[PositiveNumber] | list[list[FiniteNumber]],
    make_union_validator("shape", "a positive number, a list of positive numbers, or a matrix"),
]
