"""Execution of whole jobs in this process, without a service."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from sledge.results.draws import StoredDraws
from sledge.results.report import estimate_sampler_statistics, make_report
from sledge.spec.kind_results import RESULT_BLOB_NAME
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tasks.execution import JobRunner
from sledge.tasks.preparation import parse_spec, validate_job

_MAX_STORED_BYTES = 2**30


@dataclass
class SampleResults:
    """A `sample` job's summary rows and draws by name, and its complete and partial diagnostics."""

    summary: dict
    draws: dict
    diagnostics: dict
    partial_diagnostics: dict | None

    @property
    def warnings(self):
        return {warning["code"]: warning for warning in self.diagnostics["warnings"]}


def make_program(parameters, model, generated=""):
    return {
        "stan": f"parameters {{ {parameters}; }} model {{ {model}; }} generated quantities {{ {generated} }}"
    }


def run_job(model, *, with_partial_diagnostics=False, **fields):
    """Run a job with seed 1, and return its `SampleResults`, or the result of another kind."""
    spec = parse_spec({"model": model, "seed": 1, **fields})
    with tempfile.TemporaryDirectory() as directory:
        attempt = Attempt(FileSystemBlobStore(Path(directory)), "job", 1)
        JobRunner(validate_job(spec, _MAX_STORED_BYTES), attempt, _MAX_STORED_BYTES).start().result()
        if spec.kind != "sample":
            return orjson.loads(attempt.read_document(RESULT_BLOB_NAME))
        stored, report, partial = StoredDraws.open(attempt), attempt.read_report(), None
        if with_partial_diagnostics:
            partial = orjson.loads(
                make_report(stored, estimate_sampler_statistics(stored, spec)).encoded.diagnostics
            )
        draws = {
            variable.name: np.concatenate(list(stored.iter_column_batches([variable]))).squeeze()
            for variable in stored.layout.variables
        }
        summary = {row["variable"]: row for row in orjson.loads(report.summary)}
        return SampleResults(summary, draws, orjson.loads(report.diagnostics), partial)
