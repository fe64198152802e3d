"""`Client`, which submits jobs, uploads datasets and checks models."""

import io
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pydantic_core import to_json

from sledge.spec.client_limits import DEFAULT_RETRIES, DEFAULT_URL
from sledge.spec.datasets import DATASETS_PATH, Dataset, DatasetList
from sledge.spec.model import CHECK_PATH, CheckedModel
from sledge.spec.status import JOBS_PATH

from .connection import Connection
from .errors import NotFoundError
from .job import RemoteJob

ModelArgument = str | Path | Mapping[str, Any] | None
"""The text or path of a Stan program, or a job's `model` object. None for a `markov_chain` job."""

_JSON_HEADERS = {"Content-Type": "application/json"}


class Client:
    """A connection to one Sledge service."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, retries: int = DEFAULT_RETRIES
    ) -> None:
        """`url` and `api_key` default to the environment variables SLEDGE_URL and SLEDGE_API_KEY."""
        url = url or os.environ.get("SLEDGE_URL") or DEFAULT_URL
        self._connection = Connection(url, api_key or os.environ.get("SLEDGE_API_KEY"), retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def submit(
        self,
        model: ModelArgument = None,
        data: Any = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> RemoteJob:
        """Queue a job. `data` is a mapping or a data frame, and `fields` are the spec's other fields.

        `dataset` may be an id, a `Dataset`, a data frame or a `Path`; the last two are uploaded for this job.
        """
        with self._build_spec(model, data, fields, idempotency_key) as spec:
            return self.post(spec, idempotency_key=idempotency_key)

    def post(self, spec: Mapping[str, Any], *, idempotency_key: str | None = None) -> RemoteJob:
        """Queue a job from a complete `spec`, such as a job file or another job's `spec` route."""
        headers = _make_idempotency_header(idempotency_key) | _JSON_HEADERS
        return RemoteJob(
            self._connection,
            self._connection.request("POST", JOBS_PATH, content=_serialize_json(spec), headers=headers),
        )

    def run(
        self, model: ModelArgument = None, data: Any = None, *, progress: bool = True, **fields: Any
    ) -> RemoteJob:
        """Submit a job and wait until it succeeds. An interrupt cancels it."""
        job = self.submit(model, data, **fields)
        try:
            return job.wait(progress=progress)
        except KeyboardInterrupt:
            job.cancel()
            raise

    def job(self, job_id: str) -> RemoteJob:
        """Fetch the existing job `job_id`."""
        return RemoteJob(self._connection, self._connection.request("GET", _join_path(JOBS_PATH, job_id)))

    def check(self, model: ModelArgument, data: Any = None, **fields: Any) -> CheckedModel:
        """Validate `model` without running it, and return its variables and its Stan program."""
        with self._build_spec(model, data, fields, None) as spec:
            response_body = self._connection.request(
                "POST", CHECK_PATH, content=_serialize_json(spec), headers=_JSON_HEADERS
            )
        return CheckedModel.model_validate_json(response_body)

    def upload(self, table: Any, *, idempotency_key: str | None = None, **options: Any) -> Dataset:
        """Create a dataset from a data frame, or from the path or bytes of a CSV, Parquet or JSON file."""
        if isinstance(table, str | Path):
            table, options = Path(table).read_bytes(), {"name": Path(table).name} | options
        response_body = self._connection.request(
            "POST",
            DATASETS_PATH,
            content=table if isinstance(table, bytes) else _serialize_parquet(table),
            params=options,
            headers=_make_idempotency_header(idempotency_key),
        )
        return Dataset.model_validate_json(response_body)

    def datasets(self) -> list[Dataset]:
        """List the caller's datasets."""
        return DatasetList.model_validate_json(self._connection.request("GET", DATASETS_PATH)).datasets

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._connection.request("DELETE", _join_path(DATASETS_PATH, _get_dataset_id(dataset)))

    @contextmanager
    def _build_spec(
        self, model: ModelArgument, data: Any, fields: dict[str, Any], idempotency_key: str | None
    ) -> Iterator[dict[str, Any]]:
        """Yield the job spec, uploading a data frame or table file as a temporary dataset.

        The dataset is deleted on exit, because a job keeps its own copy of the columns.
        """
        if isinstance(model, Path):
            model = model.read_text(encoding="utf-8-sig")
        table = fields.pop("dataset", None)
        if not (data is None or isinstance(data, Mapping)):
            if table is not None:
                raise ValueError("a job takes one table: pass it as `data` or as `dataset`, not both")
            data, table = None, Path(data) if isinstance(data, str) else data
        is_temporary = not (table is None or isinstance(table, str | Dataset))
        dataset = self.upload(table, idempotency_key=idempotency_key) if is_temporary else table
        spec = {
            "model": {"stan": model} if isinstance(model, str) else model,
            "data": data,
            "levels": (_get_category_orders(data or {}) | (fields.pop("levels", None) or {})) or None,
            "dataset": dataset and _get_dataset_id(dataset),
        }
        try:
            yield {name: value for name, value in spec.items() if value is not None} | fields
        finally:
            if is_temporary:
                with suppress(NotFoundError):
                    self.delete_dataset(dataset)


def _get_category_orders(data: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the levels of each ordered pandas category of text in `data`, whose order JSON would lose."""
    return {
        name: list(values.dtype.categories)
        for name, values in data.items()
        if getattr(getattr(values, "dtype", None), "ordered", False)
        and all(isinstance(category, str) for category in values.dtype.categories)
    }


def _make_idempotency_header(key: str | None) -> dict[str, str]:
    """Return an `Idempotency-Key` header with `key`, or with a random key."""
    return {"Idempotency-Key": key or secrets.token_hex()}


def _join_path(path: str, segment: str) -> str:
    """Append `segment` to the URL `path`, percent-encoded."""
    return f"{path}/{quote(segment, safe='')}"


def _get_dataset_id(dataset: Dataset | str) -> str:
    return dataset if isinstance(dataset, str) else dataset.id


def _serialize_parquet(frame: Any) -> bytes:
    file = io.BytesIO()
    parquet.write_table(pa.table(frame), file, compression="none")
    return file.getvalue()


def _serialize_json(spec: Mapping[str, Any]) -> bytes:
    return to_json(spec, inf_nan_mode="constants", fallback=_to_json_value)


def _to_json_value(value: Any) -> Any:
    """Convert a value that the JSON encoder does not support.

    Arrays, series and frames become nested lists.
    """
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "__array__"):
        array = np.asanyarray(value)
        if array.dtype.kind == "m":
            raise TypeError("a duration has no unit in a model; divide it by one, such as a day")
        # At nanosecond resolution, `tolist` would return integers instead of datetimes.
        return (array.astype("datetime64[us]") if array.dtype.kind == "M" else array).tolist()
    if type(value).__name__ == "NAType":
        return None  # The service then names the missing element.
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")
