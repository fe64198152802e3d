"""Routes that create, list, read, cancel and delete jobs."""

from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response
from redis import RedisError

from sledge.scheduling.admission import IdempotentRequest
from sledge.spec.kinds import SPEC_CLASSES, AnySpec
from sledge.spec.limits import CANCEL_WAIT_SECONDS
from sledge.spec.status import JOBS_PATH, Job, JobPage, JobQuery, ReadToken
from sledge.spec.webhook import WebhookReport
from sledge.tasks.preparation import parse_spec, validate_job

from ..access import OwnerDependency
from ..context import AppContext, ContextDependency
from ..errors import describe_error_responses
from ..requests import BODY_ERROR_RESPONSES, IdempotencyKey, WaitSeconds, parse_json, read_body
from ..webhooks import validate_webhook_host

router = APIRouter(prefix=JOBS_PATH, tags=["jobs"])

JOB_NOT_FOUND_RESPONSE = describe_error_responses({HTTPStatus.NOT_FOUND: "There is no such job."})

# The route parses the body itself, off the event loop, so FastAPI cannot infer the schema.
_JOB_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {
                "anyOf": [
                    {"$ref": f"#/components/schemas/{spec_class.__name__}"}
                    for spec_class in SPEC_CLASSES.values()
                ]
            },
            "example": {"model": {"stan": "parameters { real x; } model { x ~ normal(0, 1); }"}},
        }
    },
}


@router.post(
    "",
    status_code=HTTPStatus.ACCEPTED,
    response_description="The job is stored, and will run.",
    responses={
        HTTPStatus.CREATED.value: {"model": Job, "description": "The job finished within the wait time."},
        HTTPStatus.SEE_OTHER.value: {
            "model": Job,
            "description": "With `then`: the job succeeded within the wait time.",
        },
        **BODY_ERROR_RESPONSES,
        **describe_error_responses(
            {
                HTTPStatus.TOO_MANY_REQUESTS: "The queue, or the owner's quota of jobs, is full.",
                HTTPStatus.INSUFFICIENT_STORAGE: "The store's disk is full.",
            }
        ),
    },
    openapi_extra={"requestBody": _JOB_BODY},
)
async def create_job(
    request: Request,
    response: Response,
    context: ContextDependency,
    owner: OwnerDependency,
    wait_seconds: WaitSeconds,
    idempotency_key: IdempotencyKey = None,
    then: Annotated[
        Literal["summary"] | None, Query(description="The route to redirect to if the job succeeds.")
    ] = None,
) -> Job:
    """Validate a job spec and enqueue the job."""
    body = await read_body(request, context.settings.max_body_size)
    job = await to_thread.run_sync(
        _validate_and_submit_job, context, body, owner, idempotency_key, limiter=context.validation_limiter
    )
    if wait_seconds:
        # The job is already stored, so the client must receive its id even if Redis fails.
        with suppress(RedisError):
            job = await context.wait_for_job(job.id, wait_seconds)
    response.headers["Location"] = job.links["self"]
    response.status_code = HTTPStatus.CREATED if job.is_finished else HTTPStatus.ACCEPTED
    if then and job.status == "succeeded":
        response.headers["Location"] = job.links[then if job.kind == "sample" else "result"]
        response.status_code = HTTPStatus.SEE_OTHER
    return job


@router.get("")
def list_jobs(
    context: ContextDependency, owner: OwnerDependency, query: Annotated[JobQuery, Query()]
) -> JobPage:
    """List the caller's jobs, newest first."""
    return context.job_manager.index.list_jobs(owner, query)


@router.get("/{job_id}", responses=JOB_NOT_FOUND_RESPONSE)
async def get_job(job_id: str, context: ContextDependency, wait_seconds: WaitSeconds) -> Job:
    """Return the job's state. With `Prefer: wait=N`, first wait up to N seconds for it to finish."""
    return await context.wait_for_job(job_id, wait_seconds)


@router.post(
    "/{job_id}/cancel",
    response_description="The job is cancelled, or had already finished.",
    responses={
        HTTPStatus.ACCEPTED.value: {"model": Job, "description": "Cancellation is pending."},
        **JOB_NOT_FOUND_RESPONSE,
    },
)
async def cancel_job(job_id: str, response: Response, context: ContextDependency) -> Job:
    """Cancel the job, keeping the draws that it has stored."""
    await to_thread.run_sync(context.job_manager.cancel_job, job_id)
    job = await context.wait_for_job(job_id, CANCEL_WAIT_SECONDS)
    response.status_code = HTTPStatus.OK if job.is_finished else HTTPStatus.ACCEPTED
    return job


@router.delete("/{job_id}", status_code=HTTPStatus.NO_CONTENT, responses=JOB_NOT_FOUND_RESPONSE)
def delete_job(job_id: str, context: ContextDependency) -> None:
    """Stop the job, and delete its spec and results."""
    context.job_manager.delete_job(job_id)


@router.get("/{job_id}/spec", response_model=AnySpec, responses=JOB_NOT_FOUND_RESPONSE)
def get_spec(job_id: str, context: ContextDependency) -> Response:
    """Return the job's spec, with defaults and seed filled in. Posting it again reproduces the draws."""
    with context.job_manager.open_job(job_id):
        return Response(context.job_manager.store.read_spec_json(job_id), media_type="application/json")


@router.get("/{job_id}/token", responses=JOB_NOT_FOUND_RESPONSE)
def get_token(job_id: str, context: ContextDependency) -> ReadToken:
    """Return a read-only token for this job. Unlike an API key, it may be passed in a URL."""
    return ReadToken(token=context.tokens.create_token(context.job_manager.get_job(job_id).id))


@router.get(
    "/{job_id}/webhook",
    responses=describe_error_responses({HTTPStatus.NOT_FOUND: "No such job, or no webhook."}),
)
def get_webhook(job_id: str, context: ContextDependency) -> WebhookReport:
    """Return the delivery status of the job's webhook, and the outcome of each attempt."""
    if report := context.job_manager.outbox.get_report(context.job_manager.get_job(job_id).id):
        return report
    raise HTTPException(HTTPStatus.NOT_FOUND, "The job has no webhook.")


def _validate_and_submit_job(
    context: AppContext, body: bytes, owner: str, idempotency_key: str | None
) -> Job:
    """Parse, validate and enqueue the job in `body`, or return the existing job for `idempotency_key`."""
    idempotent_request = IdempotentRequest.from_key(owner, idempotency_key, body) if idempotency_key else None
    if idempotent_request and (job := context.admission.find_existing_job(idempotent_request)):
        return job
    context.admission.check_capacity(owner)
    spec = context.job_manager.store.datasets.attach_columns(parse_spec(parse_json(body)), owner)
    if spec.webhook:
        validate_webhook_host(spec.webhook, context.settings.webhook_networks)
    validate_job(spec, context.settings.max_stored_size)
    return context.admission.admit_job(spec, owner, idempotent_request)
