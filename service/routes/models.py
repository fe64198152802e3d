"""The route that validates a model without running it."""

from anyio import to_thread
from fastapi import APIRouter, Request

from sledge.spec.model import CHECK_PATH, CheckedModel, ModelSpec
from sledge.tasks.model_check import check_model, parse_model_job_spec

from ..access import OwnerDependency
from ..context import ContextDependency
from ..requests import BODY_ERROR_RESPONSES, parse_json, read_body

router = APIRouter(tags=["models"])

_FIELDS = {
    "model": {"$ref": f"#/components/schemas/{ModelSpec.__name__}"},
    "data": {"type": "object"},
    "dataset": {"type": ["string", "null"]},
}
_MODEL_BODY = {
    "required": True,
    "description": "A job spec. Only its model and data are used.",
    "content": {
        "application/json": {
            "schema": {"type": "object", "properties": _FIELDS, "required": ["model"]},
            "example": {"model": {"priors": {"p": "beta(1, 1)"}, "likelihood": {"y": "bernoulli(p)"}}},
        }
    },
}


@router.post(CHECK_PATH, responses=BODY_ERROR_RESPONSES, openapi_extra={"requestBody": _MODEL_BODY})
async def check_posted_model(
    request: Request, context: ContextDependency, owner: OwnerDependency
) -> CheckedModel:
    """Validate a model, and its data if provided. Return its variables and its Stan program."""
    body = await read_body(request, context.settings.max_body_size)

    def parse_and_check_model() -> CheckedModel:
        spec = parse_model_job_spec(parse_json(body))
        return check_model(context.job_manager.store.datasets.attach_columns(spec, owner))

    return await to_thread.run_sync(parse_and_check_model, limiter=context.validation_limiter)
