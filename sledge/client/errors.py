"""The exceptions that the client raises."""

from collections.abc import Mapping
from http import HTTPStatus

from sledge.spec.problems import ErrorDetail, ProblemDetails


class ClientError(Exception):
    """The base class of the client's exceptions."""


class UnreachableError(ClientError):
    """No attempt received a response."""


class WaitTimeoutError(ClientError, TimeoutError):
    """The job did not finish within the timeout. It continues to run."""


class JobCancelledError(ClientError):
    """The job was cancelled. Its stored draws remain available."""


class ResponseError(ClientError):
    """The service returned an error. `problem.errors` has the JSON pointers, lines and columns."""

    def __init__(self, problem: ProblemDetails) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return "\n".join(map(_format_with_source_line, self.problem.errors)) or self.problem.detail


class InvalidRequestError(ResponseError):
    """The model, data, table or a setting was rejected."""


class AccessError(ResponseError):
    """The API key is missing or invalid."""


class NotFoundError(ResponseError):
    """The job or dataset does not exist."""


class NoDrawsError(ResponseError):
    """The job has no results yet, or finished without any."""


class UnavailableError(ResponseError):
    """The service was at capacity or returned a server error, after any retries."""


class JobFailedError(ResponseError):
    """The job was accepted, and failed while running."""


_ERROR_TYPES_BY_STATUS: Mapping[int, type[ResponseError]] = {
    HTTPStatus.UNAUTHORIZED: AccessError,
    HTTPStatus.FORBIDDEN: AccessError,
    HTTPStatus.NOT_FOUND: NotFoundError,
    HTTPStatus.CONFLICT: NoDrawsError,
    HTTPStatus.TOO_MANY_REQUESTS: UnavailableError,
}


def make_response_error(problem: ProblemDetails) -> ResponseError:
    """Create the `ResponseError` subclass that corresponds to `problem.status`."""
    default_type = InvalidRequestError if problem.status // 100 == 4 else UnavailableError
    return _ERROR_TYPES_BY_STATUS.get(problem.status, default_type)(problem)


def _format_with_source_line(error: ErrorDetail) -> str:
    """Format `error`, followed by its source line and a caret under its column."""
    source = f"\n    {error.source_line.expandtabs(1)}" if error.source_line else ""
    return f"{error}{source}" + (f"\n    {'^':>{error.column}}" if source and error.column else "")
