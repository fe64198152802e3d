"""The `sledge run` command: runs one job, on a service or in this process, and prints its results."""

import io
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from sledge.cli.job_files import FileError, JobFiles, read_job_files
from sledge.cli.report import escape_control_characters, format_summary_table, format_verdict
from sledge.cli.run_arguments import format_option
from sledge.client import Client, ClientError, ResponseError
from sledge.client.job import get_samples_format
from sledge.errors import SledgeError
from sledge.spec.client_limits import OVERRIDABLE_JOB_FIELDS, TABLE_OPTIONS
from sledge.spec.datasets import ReadOptions
from sledge.spec.problems import ProblemDetails
from sledge.spec.results import Diagnostics

_INTERRUPTED_EXIT_CODE = 130


class SucceededJob(Protocol):
    """The result methods that local and remote jobs have in common."""

    def summary(self) -> Sequence[Mapping[str, Any]]: ...
    def diagnostics(self) -> Diagnostics: ...
    def result(self) -> Any: ...
    def save(self, path: Path) -> None: ...


def run_and_report(options: Mapping[str, Any]) -> None:
    """Run the job that `options` names and print its results. On an error, exit with its message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not be encodable.
    try:
        _run_and_print(options)
    except SledgeError as error:
        sys.exit(
            escape_control_characters(
                f"sledge: {ResponseError(ProblemDetails.from_problems(error.problems))}"
            )
        )
    except (ClientError, FileError) as error:
        sys.exit(escape_control_characters(f"sledge: {error}"))
    except KeyboardInterrupt:
        print("sledge: interrupted; the job is cancelled", file=sys.stderr, flush=True)
        os._exit(_INTERRUPTED_EXIT_CODE)  # A chain's thread may be blocked in native code.


def _run_and_print(options: Mapping[str, Any]) -> None:
    files = read_job_files(options["job"], options["data"])
    files.document.update(_select_provided_options(options, OVERRIDABLE_JOB_FIELDS))
    if options["levels"]:
        files.document["levels"] = (files.document.get("levels") or {}) | dict(options["levels"])
    has_draws, output_path = files.document.get("kind", "sample") == "sample", options["out"]
    if output_path:
        _check_output_path(output_path, has_draws, [options["job"], options["data"], files.table_path])
    with _run_to_completion(files, _parse_read_options(options), options["url"]) as job:
        if not has_draws:
            text = json.dumps(job.result(), indent=2)
            output_path.write_text(f"{text}\n") if output_path else print(text)
            return
        if output_path:
            job.save(output_path)
        print(format_summary_table(job.summary()), flush=True)
        print("", *format_verdict(job.diagnostics()), sep="\n", file=sys.stderr)


def _select_provided_options(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the `options` among `names` that were set on the command line."""
    return {name: options[name] for name in names if options[name] is not None}


def _parse_read_options(options: Mapping[str, Any]) -> ReadOptions:
    """Validate the table options, or exit with a message that names the invalid one."""
    try:
        return ReadOptions.model_validate(_select_provided_options(options, TABLE_OPTIONS))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        sys.exit(f"sledge: {format_option(str(error['loc'][0]))}: {error['msg']}")


def _check_output_path(output_path: Path, has_draws: bool, input_paths: Sequence[Path | None]) -> None:
    """Raise `FileError` if `output_path` cannot be written or is an input, before any time is spent
    sampling.
    """
    if not output_path.parent.is_dir() or output_path.is_dir():
        raise FileError(output_path, "cannot be written: it must be a file in an existing directory")
    if output_path.resolve() in [path.resolve() for path in input_paths if path]:
        raise FileError(output_path, "is an input of the job, and would be overwritten")
    if has_draws:
        try:
            get_samples_format(output_path)
        except ValueError as error:
            raise FileError(output_path, f"cannot be written: {error}") from None


def _run_to_completion(
    files: JobFiles, read_options: ReadOptions, url: str | None
) -> AbstractContextManager[SucceededJob]:
    """Return a context manager that runs the job, on the service at `url` if there is one, and yields it."""
    if url:
        return _run_job_remotely(files, read_options, url)
    from sledge.cli.local import run_job_locally  # Loads LLVM, which only a local run needs.

    return run_job_locally(files, read_options, _print_to_stderr)


@contextmanager
def _run_job_remotely(files: JobFiles, read_options: ReadOptions, url: str) -> Iterator[SucceededJob]:
    """Upload the table, submit the job to the service at `url` and wait for it. An interrupt cancels it."""
    with Client(url) as client:
        dataset = files.table_path and client.upload(
            files.table_path, **read_options.model_dump(exclude_unset=True)
        )
        try:
            _print_to_stderr(dataset.notes if dataset else ())
            job = client.post(files.document | ({"dataset": dataset.id} if dataset else {}))
        finally:
            if dataset:
                client.delete_dataset(dataset)
        _print_to_stderr([f"Job {job.id}"])
        try:
            job.wait(progress=sys.stderr.isatty())
        except KeyboardInterrupt:
            job.cancel()
            raise
        finally:
            if job.state.is_finished and job.state.attempts:
                _print_to_stderr(job.get("printed")["lines"])
        yield job


def _print_to_stderr(lines: Sequence[str]) -> None:
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)
