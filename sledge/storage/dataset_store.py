"""Storage for uploaded datasets, and for each job's copy of the columns that it uses."""

import hashlib
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from sledge.errors import InvalidJobError, Problem
from sledge.spec.datasets import DATASET_ID_PATTERN, Dataset
from sledge.spec.job import BaseJobSpec, ModelJobSpec
from sledge.storage.blob_store import BlobStore
from sledge.tables.column_data import ColumnData, quote_text
from sledge.tables.joining import attach_columns, detach_columns
from sledge.tables.serialization import TableHeader, deserialize_table, serialize_table
from sledge.tables.table import DATASET_POINTER, Column, Table

_ID_LENGTH = 26


class DatasetStore:
    """Reads and writes the tables under `datasets/OWNER/ID` and `jobs/ID/table`."""

    def __init__(self, blob_store: BlobStore) -> None:
        self._blob_store = blob_store

    def create_dataset(
        self, table: Table, name: str | None, owner: str, idempotency_key: str | None, digest: str
    ) -> Dataset:
        """Store `table` as a dataset of `owner`, and return its metadata.

        If `idempotency_key` was used before, return the existing dataset, or raise InvalidJobError if its
        `digest` differs.
        """
        dataset = Dataset(
            id=_hash_to_id([owner, idempotency_key or secrets.token_hex()]),
            name=name,
            created_at=datetime.now(UTC),
            rows=table.rows.count,
            columns=[column.metadata for column in table.columns],
            notes=list(table.notes),
        )
        header = TableHeader(dataset=dataset, owner=owner, digest=digest, runs=table.rows.runs)
        blob_key = f"{_get_owner_prefix(owner)}/{dataset.id}"
        if self._blob_store.create(blob_key, *serialize_table(header, table.columns)):
            return dataset
        existing, _ = self._open_table(blob_key)
        if existing.digest != digest:
            detail = "This Idempotency-Key was already used for a different table."
            raise InvalidJobError(Problem(detail, "/header/idempotency-key"))
        return existing.dataset

    def get_dataset(self, dataset_id: str, owner: str) -> Dataset | None:
        """Return the metadata of `owner`'s dataset `dataset_id`, or None if it does not exist."""
        if re.fullmatch(DATASET_ID_PATTERN, dataset_id):
            with suppress(FileNotFoundError):
                return self._open_table(f"{_get_owner_prefix(owner)}/{dataset_id}")[0].dataset
        return None

    def list_datasets(self, owner: str) -> list[Dataset]:
        """Return the metadata of `owner`'s datasets, newest first."""
        datasets = filter(
            None,
            (self.get_dataset(name, owner) for name in self._blob_store.list_keys(_get_owner_prefix(owner))),
        )
        return sorted(datasets, key=lambda dataset: dataset.created_at, reverse=True)

    def delete_dataset(self, dataset: Dataset, owner: str) -> None:
        self._blob_store.delete(f"{_get_owner_prefix(owner)}/{dataset.id}")

    def attach_columns[Spec: BaseJobSpec](self, spec: Spec, owner: str) -> Spec:
        """Return the posted `spec` with the lazily loaded columns of `spec.dataset` added to its data.

        Fall back to the job copy `spec.dataset_copy` if the dataset was deleted. Raise InvalidJobError if
        `owner` has neither.
        """
        if not isinstance(spec, ModelJobSpec) or spec.dataset is None:
            return spec
        dataset_keys = (
            [f"{_get_owner_prefix(owner)}/{spec.dataset}"]
            if re.fullmatch(DATASET_ID_PATTERN, spec.dataset)
            else []
        )
        for blob_key in dataset_keys + ([_get_copy_key(spec.dataset_copy)] if spec.dataset_copy else []):
            with suppress(FileNotFoundError):
                header, columns = self._open_table(blob_key)
                if (header.owner, header.dataset.id) == (owner, spec.dataset):
                    for column in columns:
                        column.read = partial(_read_column_data, spec.dataset, column.read)
                    return attach_columns(spec, columns)
        raise _make_unknown_dataset_error(spec.dataset)

    def copy_columns_to_job[Spec: BaseJobSpec](self, spec: Spec, job_id: str, owner: str) -> Spec:
        """Copy the dataset columns that validation loaded to the job `job_id`, and return the spec to store.

        The returned spec has no attached columns, and its `dataset_copy` is `job_id`.
        """
        if not isinstance(spec, ModelJobSpec) or spec.dataset is None:
            return spec
        posted_spec, columns = detach_columns(spec)
        used_columns = [column for column in columns if column.cached_data]
        if not columns:
            # An idempotent retry can complete the first request without validation, so no column is attached.
            # Copy them all.
            _, used_columns = detach_columns(self.attach_columns(spec, owner))
        rows = used_columns[0].rows if used_columns else None
        dataset = Dataset(
            id=spec.dataset,
            name=None,
            created_at=datetime.now(UTC),
            rows=rows.count if rows else 0,
            columns=[column.metadata for column in used_columns],
            notes=[],
        )
        header = TableHeader(dataset=dataset, owner=owner, runs=rows.runs if rows else ())
        self._blob_store.create(_get_copy_key(job_id), *serialize_table(header, used_columns))
        return posted_spec.model_copy(update={"dataset_copy": job_id})

    def attach_copied_columns[Spec: BaseJobSpec](self, stored_spec: Spec) -> Spec:
        """Return `stored_spec` with the job's copy of the dataset columns added to its data."""
        if not isinstance(stored_spec, ModelJobSpec) or stored_spec.dataset_copy is None:
            return stored_spec
        return attach_columns(stored_spec, self._open_table(_get_copy_key(stored_spec.dataset_copy))[1])

    def _open_table(self, blob_key: str) -> tuple[TableHeader, list[Column]]:
        """Read the header of the table at `blob_key`. The data of each column is read on demand."""
        return deserialize_table(partial(self._blob_store.read, blob_key))


def _read_column_data(dataset_id: str, read: Callable[[], ColumnData]) -> ColumnData:
    """Call `read`, and raise InvalidJobError if the dataset `dataset_id` was deleted after it was opened."""
    try:
        return read()
    except FileNotFoundError:
        raise _make_unknown_dataset_error(dataset_id) from None


def _make_unknown_dataset_error(dataset_id: str) -> InvalidJobError:
    detail = (
        f"There is no dataset {quote_text(dataset_id)}. POST the table to /v1/datasets, and pass its `id`."
    )
    return InvalidJobError(Problem(detail, DATASET_POINTER))


def _get_owner_prefix(owner: str) -> str:
    return f"datasets/{owner}"


def _get_copy_key(job_id: str) -> str:
    return f"jobs/{job_id}/table"


def _hash_to_id(value: object) -> str:
    """Derive a dataset id from the SHA-256 digest of `value`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_ID_LENGTH]
