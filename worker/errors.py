"""The errors with which a worker fails a job."""

from http import HTTPStatus

from sledge.errors import Problem
from sledge.spec.problems import ProblemDetails
from sledge.spec.settings import Settings


def make_internal_error(detail: str) -> ProblemDetails:
    """Return a 500 error with the message `detail`, for a failure that the job's spec did not cause."""
    return ProblemDetails.from_status(HTTPStatus.INTERNAL_SERVER_ERROR, detail)


def make_timeout_error(timeout_seconds: float, settings: Settings) -> ProblemDetails:
    """Return the 422 error for a job that exceeded the lower of `timeout_seconds` and `max_job_seconds`."""
    if timeout_seconds <= settings.max_job_seconds:
        limit = f"its `timeout_seconds` of {timeout_seconds:g}"
    else:
        limit = f"this service's limit of {settings.max_job_seconds:g} s (--max-job-seconds)"
    problem = Problem(f"The job did not finish within {limit}", "/timeout_seconds")
    return ProblemDetails.from_problems([problem])


def make_memory_limit_error(settings: Settings) -> ProblemDetails:
    """Return the 422 error for a job that exceeded the memory limit `settings.max_job_memory`."""
    detail = (
        f"The job exceeded this service's memory limit of "
        f"{settings.max_job_memory.human_readable(separator=' ')} (--max-job-memory). "
        "Try smaller variables or fewer chains."
    )
    return ProblemDetails.from_problems([Problem(detail, "/model")])
