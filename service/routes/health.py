"""Liveness and readiness probes, for load balancers and orchestrators."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from sledge.scheduling.job_index import IndexRebuildingError

from ..context import ContextDependency

router = APIRouter(tags=["health"])


class Health(BaseModel):
    """The body of a successful liveness or readiness probe."""

    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_liveness() -> Health:
    """Return 200 while the API process is responding."""
    return Health()


@router.get("/readyz")
def check_readiness(context: ContextDependency) -> Health:
    """Return 200 if Redis is available and the job index contains at least the newest jobs."""
    if not context.job_manager.index.get_rebuild_watermark():
        raise IndexRebuildingError
    return Health()
