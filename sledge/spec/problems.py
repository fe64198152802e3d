"""The body of every error response: RFC 9457 problem details."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Self

from pydantic import BaseModel, Field

from sledge.errors import Problem
from sledge.spec.limits import MAX_LISTED_PROBLEMS


def _is_none(value: object) -> bool:
    return value is None


class ErrorDetail(BaseModel):
    """One error, with its location in the request."""

    detail: str
    pointer: str = Field(
        description="A JSON pointer into the job spec, or `/query/` followed by a parameter name."
    )
    line: int | None = Field(
        default=None, exclude_if=_is_none, description="The 1-based line number in the model source."
    )
    column: int | None = Field(default=None, exclude_if=_is_none)
    source_line: str | None = Field(default=None, exclude_if=_is_none)

    def __str__(self) -> str:
        position = f"line {self.line}, column {self.column}" if self.line else ""
        # In a compact model, lines and columns are relative to the entry, so the pointer is needed too.
        pointer = "" if position and self.pointer == "/model/stan" else self.pointer
        location = ", ".join(filter(None, (pointer, position)))
        return f"{location}: {self.detail}" if location else self.detail


class ProblemDetails(BaseModel):
    """An RFC 9457 problem details object. `errors` lists the individual errors in the user's input."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[ErrorDetail] = Field(default_factory=list)

    @classmethod
    def from_status(cls, status: int, detail: str) -> Self:
        """Create problem details for the HTTP `status`, with its reason phrase as the title."""
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail)

    @classmethod
    def from_problems(cls, problems: Sequence[Problem]) -> Self:
        """Create a 422 body that lists `problems`, detected either at submission or at run time."""
        errors = [
            ErrorDetail.model_validate(problem, from_attributes=True)
            for problem in problems[:MAX_LISTED_PROBLEMS]
        ]
        count_suffix = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        details = cls.from_status(HTTPStatus.UNPROCESSABLE_ENTITY, f"{errors[0]}{count_suffix}")
        return details.model_copy(update={"errors": errors})
