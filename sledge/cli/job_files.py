"""Reads the input files of `sledge run`: a job or a Stan program, and JSON data or a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from sledge.tables.decoding import decode_text


class FileError(Exception):
    """A file named on the command line cannot be used."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}")


@dataclass(frozen=True)
class JobFiles:
    """A job's JSON document, and the path of its table if it has one."""

    document: dict[str, Any]
    table_path: Path | None


def read_job_files(path: Path, data_path: Path | None) -> JobFiles:
    """Read the job or Stan program at `path`.

    The job's `dataset` may be a file name, relative to `path`. `data_path` replaces the job's `data` if it
    holds a JSON object, and otherwise the job's table.
    """
    job = {"model": {"stan": _read_text(path)}} if path.suffix.lower() == ".stan" else _read_json(path)
    if not isinstance(job, dict):
        raise FileError(path, "must hold the job as one JSON object")
    table_path = None
    if isinstance(dataset := job.get("dataset"), str) and Path(dataset).suffix:
        table_path = path.parent / job.pop("dataset")
    if data_path and data_path.suffix.lower() == ".json" and isinstance(data := _read_json(data_path), dict):
        job["data"] = data
    elif data_path:
        table_path = data_path
        job.pop("dataset", None)
    return JobFiles(job, table_path)


def _read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except UnicodeError:
        raise FileError(path, "is not text in a known encoding; save it as UTF-8") from None


def _read_json(path: Path) -> Any:
    try:
        return from_json(_read_text(path), allow_inf_nan=True)
    except ValueError as error:
        hint = "" if path.suffix.lower() == ".json" else "; the name of a Stan program must end in .stan"
        raise FileError(path, f"is not valid JSON: {error}{hint}") from None
