"""Converts exceptions to RFC 9457 problem details responses."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from redis import RedisError
from starlette.exceptions import HTTPException as StarletteHTTPException

from sledge.errors import Problem, SledgeError
from sledge.scheduling.admission import QueueFullError
from sledge.scheduling.job_index import IndexRebuildingError
from sledge.scheduling.job_manager import UnknownJobError
from sledge.spec.error_messages import format_suggestion
from sledge.spec.limits import MAX_LISTED_PROBLEMS, QUEUE_FULL_RETRY_AFTER_SECONDS
from sledge.spec.problems import ProblemDetails
from sledge.storage.blob_store import StoreError, StoreFullError

log = logging.getLogger(__name__)

PROBLEM_MEDIA_TYPE = "application/problem+json"
_RETRY_AFTER_HEADER = {"Retry-After": "1"}
HANDLED_ERRORS = (UnknownJobError, QueueFullError, StoreError, IndexRebuildingError, RedisError)

_ROUTER_DETAILS: Mapping[int, str] = {
    HTTPStatus.NOT_FOUND: "There is no such route. /docs lists them all.",
    HTTPStatus.METHOD_NOT_ALLOWED: "This route does not allow that method. /docs lists the allowed methods.",
}


def make_problem_response(problem: ProblemDetails, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_MEDIA_TYPE)


def make_error_response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return a problem details response with the HTTP `status` and the message `detail`."""
    return make_problem_response(ProblemDetails.from_status(status, detail), headers)


def describe_error_responses(descriptions: Mapping[HTTPStatus, str]) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the error statuses in `descriptions`."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{ProblemDetails.__name__}"}}}
    return {int(status): {"description": text, "content": content} for status, text in descriptions.items()}


def convert_error_to_response(error: Exception) -> Response:
    """Return the HTTP response for `error`, which is an instance of one of `HANDLED_ERRORS`."""
    match error:
        case UnknownJobError():
            return make_error_response(HTTPStatus.NOT_FOUND, f"There is no job '{error}'.")
        case QueueFullError():
            return make_error_response(
                HTTPStatus.TOO_MANY_REQUESTS, str(error), {"Retry-After": str(QUEUE_FULL_RETRY_AFTER_SECONDS)}
            )
        case StoreFullError():
            return make_error_response(
                HTTPStatus.INSUFFICIENT_STORAGE, f"{error.strerror}. Delete jobs to free space."
            )
        case StoreError():
            log.warning("%s", error)
            detail = "The store is unavailable. No job is lost."
        case IndexRebuildingError():
            detail = "The job index is being rebuilt, newest jobs first."
        case _:
            detail = "Redis is unavailable. No job is lost."
    return make_error_response(HTTPStatus.SERVICE_UNAVAILABLE, detail, _RETRY_AFTER_HEADER)


def install_error_handlers(app: FastAPI) -> None:
    """Register the exception handlers that make every error from `app` a problem details response."""

    @app.exception_handler(SledgeError)
    async def handle_sledge_error(request: Request, error: SledgeError) -> Response:
        return make_problem_response(ProblemDetails.from_problems(error.problems))

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_parameter(request: Request, error: RequestValidationError) -> Response:
        errors = error.errors()[:MAX_LISTED_PROBLEMS]
        return make_problem_response(
            ProblemDetails.from_problems(
                [_convert_parameter_error(request, parameter_error) for parameter_error in errors]
            )
        )

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        return make_error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(StarletteHTTPException)
    async def handle_routing_error(request: Request, error: StarletteHTTPException) -> Response:
        """The router and static files raise this base class, with only the status phrase as `detail`."""
        detail = _ROUTER_DETAILS.get(error.status_code, error.detail)
        return make_error_response(error.status_code, detail, error.headers)

    async def handle_service_error(request: Request, error: Exception) -> Response:
        return convert_error_to_response(error)

    for error_class in HANDLED_ERRORS:
        app.add_exception_handler(error_class, handle_service_error)

    @app.exception_handler(Exception)
    async def handle_internal_error(request: Request, error: Exception) -> Response:
        return make_error_response(
            HTTPStatus.INTERNAL_SERVER_ERROR, "Internal error. The service's log has the cause."
        )


def _convert_parameter_error(request: Request, error: Mapping[str, Any]) -> Problem:
    """Convert the pydantic `error` on a request parameter to a Problem. Suggest a name if it is unknown."""
    source, name = error["loc"][:2]
    detail = error["msg"]
    if error["type"] == "extra_forbidden":
        operation = request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]
        known_names = [
            parameter["name"] for parameter in operation["parameters"] if parameter["in"] == source
        ]
        detail = f"Unknown parameter '{name}'. {format_suggestion(name, known_names)}"
    return Problem(detail, f"/{source}/{name}")
