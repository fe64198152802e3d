"""Runs one job in this process, with a temporary directory as its store and no queue."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from threadpoolctl import threadpool_limits

from sledge.cli.job_files import JobFiles
from sledge.client.job import get_samples_format, write_buffered_file
from sledge.client.progress import show_progress_bar
from sledge.errors import InvalidJobError, Problem, RunError
from sledge.results import formats
from sledge.results.draw_table import DrawTable
from sledge.results.draws import StoredDraws
from sledge.results.netcdf import export_netcdf
from sledge.results.parquet import export_parquet
from sledge.spec.client_limits import PROGRESS_INTERVAL_SECONDS
from sledge.spec.datasets import ReadOptions
from sledge.spec.job import ModelJobSpec
from sledge.spec.kind_results import RESULT_BLOB_NAME
from sledge.spec.results import Diagnostics, SamplesQuery
from sledge.spec.settings import Settings
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tables.joining import attach_columns
from sledge.tables.reading import read_table
from sledge.tasks.execution import JobRunner
from sledge.tasks.preparation import parse_spec, validate_job

_WRITERS = {
    "json": formats.export_json,
    "csv": formats.export_csv,
    "parquet": export_parquet,
    "netcdf": export_netcdf,
}


@dataclass(frozen=True)
class LocalJob:
    """A succeeded local job, with the result methods of `RemoteJob`."""

    _attempt: Attempt

    def summary(self) -> Any:
        return orjson.loads(self._attempt.read_report().summary)

    def diagnostics(self) -> Diagnostics:
        return Diagnostics.model_validate_json(self._attempt.read_report().diagnostics)

    def result(self) -> Any:
        return orjson.loads(self._attempt.read_document(RESULT_BLOB_NAME))

    def save(self, path: Path) -> None:
        table = DrawTable.from_query(StoredDraws.open(self._attempt), SamplesQuery())
        write_buffered_file(path, _WRITERS[get_samples_format(path)](table))


@contextmanager
def run_job_locally(
    files: JobFiles, read_options: ReadOptions, print_lines: Callable[[Sequence[str]], None]
) -> Iterator[LocalJob]:
    """Run the job and yield its results, which last until exit.

    Notes and printed lines go to `print_lines`.
    """
    spec = parse_spec(files.document).with_seed()
    if isinstance(spec, ModelJobSpec) and files.table_path:
        table = read_table(files.table_path.read_bytes(), read_options)
        print_lines(table.notes)
        spec = attach_columns(spec, table.columns)
    elif isinstance(spec, ModelJobSpec) and spec.dataset:
        raise InvalidJobError(Problem("A dataset id requires --url; otherwise name a file.", "/dataset"))
    max_stored_bytes = Settings().max_stored_size
    # One BLAS thread, as in a worker, so that a seed gives the same draws.
    with threadpool_limits(1), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        job = validate_job(spec, max_stored_bytes)
        print_lines([f"Seed {spec.seed}"])
        attempt = Attempt(FileSystemBlobStore(Path(directory)), "job", 1)
        try:
            _wait_for_execution(JobRunner(job, attempt, max_stored_bytes), spec.timeout_seconds)
        finally:
            print_lines(attempt.read_printed().lines)
        yield LocalJob(attempt)


def _wait_for_execution(runner: JobRunner, timeout_seconds: float) -> None:
    """Start `runner` and show its progress until it finishes. Cancel it on a timeout or an interrupt."""
    deadline, future = time.monotonic() + timeout_seconds, runner.start()
    try:
        with show_progress_bar(is_shown=sys.stderr.isatty()) as update_progress:
            while not wait([future], PROGRESS_INTERVAL_SECONDS).done:
                update_progress(runner.latest_progress)
                if time.monotonic() >= deadline:
                    raise RunError(
                        Problem(f"The job timed out after {timeout_seconds:g} s", "/timeout_seconds")
                    )
    finally:
        if not future.done():
            runner.cancel()
    future.result()
