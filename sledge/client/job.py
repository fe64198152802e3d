"""`RemoteJob`, the client's handle on a job."""

import math
import shutil
import tempfile
import time
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np
import orjson
from numpy.typing import NDArray

from sledge.spec.client_limits import FORMATS_BY_SUFFIX, LONG_POLL_SECONDS, PROGRESS_INTERVAL_SECONDS
from sledge.spec.results import Diagnostics, SamplesFormat
from sledge.spec.status import JOBS_PATH, Job, Status

from .connection import Connection
from .errors import JobCancelledError, JobFailedError, WaitTimeoutError
from .progress import show_progress_bar


def get_samples_format(path: Path) -> SamplesFormat:
    """Return the download format for the suffix of `path`, or raise `ValueError`."""
    if path.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise ValueError(f"the file name for draws must end in one of {', '.join(FORMATS_BY_SUFFIX)}")
    return FORMATS_BY_SUFFIX[path.suffix.lower()]


class RemoteJob:
    """A job on a service. `state` is its last fetched state.

    The keyword arguments of a result method are the query parameters of its route.
    """

    def __init__(self, connection: Connection, response_body: bytes) -> None:
        self._connection = connection
        self.state = Job.model_validate_json(response_body)

    def __repr__(self) -> str:
        return f"<RemoteJob {self.id} {self.status}>"

    @property
    def id(self) -> str:
        return self.state.id

    @property
    def status(self) -> Status:
        return self.state.status

    @property
    def converged(self) -> bool | None:
        return self.state.converged

    def refresh(self, wait: float = 0) -> Self:
        """Fetch the job's state. Long-polls for up to `wait` seconds, returning early if the job finishes."""
        return self._request_state("GET", "", headers={"Prefer": f"wait={wait:.3f}"})

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Block until the job succeeds. Raise if it fails or is cancelled, or after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        poll_seconds = PROGRESS_INTERVAL_SECONDS if progress else LONG_POLL_SECONDS
        with show_progress_bar(is_shown=progress) as update_progress:
            while not self.state.is_finished:
                self.refresh(max(0, min(poll_seconds, deadline - time.monotonic())))
                update_progress(self.state.progress)
                if not self.state.is_finished and time.monotonic() >= deadline:
                    raise WaitTimeoutError(f"Job {self.id} is still {self.status} after {timeout:g} s.")
        if self.state.error:
            raise JobFailedError(self.state.error)
        if self.status == "cancelled":
            raise JobCancelledError(f"Job {self.id} was cancelled.")
        return self

    def cancel(self) -> Self:
        """Cancel the job and wait until it has stopped. The draws stored so far are kept."""
        self._request_state("POST", "/cancel")
        while not self.state.is_finished:
            self.refresh(LONG_POLL_SECONDS)
        return self

    def delete(self) -> None:
        self._connection.request("DELETE", self._make_path(""))

    def get(self, route: str, **query: Any) -> Any:
        """Return the JSON of any route under the job, such as `trace`, `histogram` or `spec`."""
        return orjson.loads(self._connection.request("GET", self._make_path(f"/{route}"), params=query))

    def summary(self, *variables: str, **query: Any) -> list[dict[str, Any]]:
        """Return the summary, with one row for each element, in a form that `pandas.DataFrame` accepts."""
        rows: list[dict[str, Any]] = self.get("summary", var=variables, **query)
        return rows

    def diagnostics(self, *variables: str, **query: Any) -> Diagnostics:
        """Return the convergence verdict, its warnings and the statistics of each chain."""
        return Diagnostics.model_validate(self.get("diagnostics", var=variables, **query))

    def result(self) -> Any:
        """Return the result of a job whose kind is not `sample`."""
        return self.get("result")

    def draws(self, *variables: str, **query: Any) -> dict[str, NDArray[Any]]:
        """Return arrays of shape (chains, draws, ...) for the named `variables` or sampler statistics.

        Without names, return all variables.
        """
        samples = self.get("samples", var=variables, **query)
        statistics = {name: values for name, values in samples["sample_stats"].items() if name in variables}
        return {name: _to_array(values) for name, values in (statistics | samples["variables"]).items()}

    def save(self, path: str | Path, *variables: str, **query: Any) -> None:
        """Write the draws to `path` as .csv, .json, .parquet or .nc, once the download is complete."""
        path = Path(path)
        query |= {"var": variables, "format": get_samples_format(path)}

        def write_response(response: httpx.Response) -> None:
            write_buffered_file(path, response.iter_bytes())

        self._connection.request_with_retries(
            write_response, "GET", self._make_path("/samples"), params=query
        )

    def to_arviz(self, *variables: str, **query: Any) -> Any:
        """Return the posterior and the sampler statistics as ArviZ data, with labels as coordinates.

        Requires the `arviz` package.
        """
        arviz = import_module("arviz")
        with tempfile.TemporaryDirectory() as directory:
            self.save(path := Path(directory, "draws.nc"), *variables, **query)
            lazy_tree = arviz.from_netcdf(path)
            loaded_tree = lazy_tree.load()
            lazy_tree.close()
            return loaded_tree

    def _make_path(self, route: str) -> str:
        return f"{JOBS_PATH}/{self.id}{route}"

    def _request_state(self, method: str, route: str, **options: Any) -> Self:
        """Send a request that returns the job, and store the response in `state`."""
        self.state = Job.model_validate_json(
            self._connection.request(method, self._make_path(route), **options)
        )
        return self


def write_buffered_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Collect `chunks` in a temporary file and then copy them to `path`, which a failed download leaves
    intact.
    """
    with tempfile.TemporaryFile() as buffer:
        buffer.writelines(chunks)
        buffer.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(buffer, file)


def _to_array(nested: list[Any]) -> NDArray[Any]:
    """Convert nested JSON lists of draws to an array."""
    array = np.array(nested)
    # JSON encodes a non-finite draw as a string.
    return np.array(nested, object).astype(float) if array.dtype.kind == "U" else array
