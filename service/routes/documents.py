"""Routes for a job's stored JSON documents: the result of a non-sampling job, and the printed output."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Response

from sledge.spec.kind_results import RESULT_BLOB_NAME, PrintedOutput, TaskResult
from sledge.spec.status import JOBS_PATH, Job

from ..errors import describe_error_responses
from ..responses import JobResults, ResponderDependency, ResponseBody, describe_result_responses

router = APIRouter(prefix=JOBS_PATH + "/{job_id}", tags=["results"])


@router.get(
    "/result",
    response_model=TaskResult,
    responses=describe_result_responses("The result. Its schema depends on the job's kind.", {})
    | describe_error_responses({HTTPStatus.CONFLICT: "The job has not succeeded, or is of kind `sample`."}),
)
async def get_result(responder: ResponderDependency) -> Response:
    """Return the result of an `optimize`, `evaluate`, `trajectory` or `markov_chain` job."""

    def build_body(results: JobResults) -> ResponseBody:
        if results.job.kind == "sample":
            raise HTTPException(HTTPStatus.CONFLICT, "A job of kind `sample` has a `summary` and `samples`.")
        if not results.is_complete:
            raise _make_status_conflict_error(results.job, "has no result")
        return ResponseBody(iter([results.attempt.read_document(RESULT_BLOB_NAME)]))

    return await responder.create_response(build_body)


@router.get(
    "/printed",
    response_model=PrintedOutput,
    responses=describe_result_responses("The printed lines.", {})
    | describe_error_responses({HTTPStatus.CONFLICT: "The job has not finished."}),
)
async def get_printed(responder: ResponderDependency) -> Response:
    """Return the output of the program's `print` statements, for a job in any final status."""

    def build_body(results: JobResults) -> ResponseBody:
        if not results.job.is_finished:
            raise _make_status_conflict_error(results.job, "has not stored its printed output yet")
        return ResponseBody(iter([results.attempt.read_printed().model_dump_json().encode()]))

    return await responder.create_response(build_body)


def _make_status_conflict_error(job: Job, consequence: str) -> HTTPException:
    """Return a 409 that states the status of `job`, its `consequence`, and its error or a hint to wait."""
    hint = job.error.detail if job.error else "" if job.is_finished else "Wait for it with 'Prefer: wait=N'."
    return HTTPException(
        HTTPStatus.CONFLICT, f"The job's status is {job.status}, so it {consequence}. {hint}".strip()
    )
