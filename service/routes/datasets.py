"""Routes that upload, list, read and delete datasets."""

import hashlib
from http import HTTPStatus
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response

from sledge.spec.datasets import DATASETS_PATH, Dataset, DatasetList, ReadOptions
from sledge.tables.reading import read_table

from ..access import OwnerDependency
from ..context import ContextDependency
from ..errors import describe_error_responses
from ..requests import BODY_ERROR_RESPONSES, IdempotencyKey, read_body

router = APIRouter(prefix=DATASETS_PATH, tags=["datasets"])

_DATASET_NOT_FOUND_RESPONSE = describe_error_responses({HTTPStatus.NOT_FOUND: "There is no such dataset."})
_TABLE_BODY = {
    "required": True,
    "description": "The format is detected from the content. The Content-Type is ignored.",
    "content": {
        "text/csv": {"schema": {"type": "string"}, "example": "county,radon\nAitkin,0.79\nAnoka,1.13\n"},
        "application/json": {"schema": {}, "example": [{"county": "Aitkin", "radon": 0.79}]},
        "application/vnd.apache.parquet": {"schema": {"type": "string", "format": "binary"}},
    },
}


@router.post(
    "",
    status_code=HTTPStatus.CREATED,
    response_description="The table is stored. `notes` describes how it was parsed.",
    responses=BODY_ERROR_RESPONSES
    | describe_error_responses({HTTPStatus.INSUFFICIENT_STORAGE: "The store's disk is full."}),
    openapi_extra={"requestBody": _TABLE_BODY},
)
async def create_dataset(
    request: Request,
    response: Response,
    context: ContextDependency,
    owner: OwnerDependency,
    options: Annotated[ReadOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Dataset:
    """Store a CSV, Parquet or JSON table, which jobs can reference as their `dataset`."""
    body = await read_body(request, context.settings.max_dataset_size, "--max-dataset-size")

    def parse_and_store_table() -> Dataset:
        store = context.job_manager.store
        store.blob_store.check_free_space()
        digest = hashlib.sha256(body).hexdigest() + options.to_digest() if idempotency_key else ""
        return store.datasets.create_dataset(
            read_table(body, options), options.name, owner, idempotency_key, digest
        )

    dataset = await to_thread.run_sync(parse_and_store_table, limiter=context.validation_limiter)
    response.headers["Location"] = f"{DATASETS_PATH}/{dataset.id}"
    return dataset


@router.get("")
def list_datasets(context: ContextDependency, owner: OwnerDependency) -> DatasetList:
    """List the caller's datasets, newest first."""
    return DatasetList(datasets=context.job_manager.store.datasets.list_datasets(owner))


@router.get("/{dataset_id}", responses=_DATASET_NOT_FOUND_RESPONSE)
def get_dataset(dataset_id: str, context: ContextDependency, owner: OwnerDependency) -> Dataset:
    """Return a dataset's row count, columns and parsing notes."""
    if dataset := context.job_manager.store.datasets.get_dataset(dataset_id, owner):
        return dataset
    raise HTTPException(HTTPStatus.NOT_FOUND, f"There is no dataset '{dataset_id}'.")


@router.delete("/{dataset_id}", status_code=HTTPStatus.NO_CONTENT, responses=_DATASET_NOT_FOUND_RESPONSE)
def delete_dataset(dataset_id: str, context: ContextDependency, owner: OwnerDependency) -> None:
    """Delete a dataset. Each job keeps its copy of the columns that it uses until the job is deleted."""
    context.job_manager.store.datasets.delete_dataset(get_dataset(dataset_id, context, owner), owner)
