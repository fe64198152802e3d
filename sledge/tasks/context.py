"""The state of a running job of any kind: output, progress, timings, cancellation and compilation."""

import time
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from sledge.compiler.model import Model
from sledge.density import Floats
from sledge.results.layout import StoredVariable
from sledge.results.parts import PartStore
from sledge.results.report import EncodedReport
from sledge.spec.kinds import MAX_PRINTED_LINES
from sledge.spec.status import Phase, Progress, Timings
from sledge.tasks.cancellation import CancellationToken
from sledge.tasks.compiled_job import CompiledJob
from sledge.tasks.preparation import PreparedJob


class JobOutput(PartStore, Protocol):
    """The destination of a job's draws, diagnostics report and JSON documents."""

    def write_report(self, report: EncodedReport) -> None: ...
    def write_document(self, name: str, body: bytes) -> None: ...


class JobContext:
    """The mutable state of one execution of a job. Any thread may read its public attributes."""

    def __init__(self, seed: int, output: JobOutput, max_stored_bytes: int) -> None:
        self.seed = seed
        self.output = output
        self.max_stored_bytes = max_stored_bytes
        self.cancellation = CancellationToken()
        self.latest_progress = Progress(phase="compile")
        self.timings = Timings()
        self.gradient_evaluations: int | None = None
        self.converged: bool | None = None
        self._start_time = time.perf_counter()
        self._model: Model | None = None
        self._workspaces: list[Floats] = []
        self._transformed_data_prints: list[str] = []

    def report_progress(self, phase: Phase, fraction: float) -> None:
        """Set `latest_progress` to `fraction` (0 to 1) of `phase`."""
        self.latest_progress = Progress(phase=phase, fraction=fraction)

    def compile_model(
        self, job: PreparedJob[Any], *, gradient: bool, value: bool, constrained: bool = False
    ) -> CompiledJob:
        """Compile the program of `job` for its data, and record the compile time.

        `gradient` and `value` select the density's entry points. If `constrained`, a position holds
        constrained values and the density has no Jacobian.
        """
        model = self._model = Model(
            job.program,
            job.data,
            seed=self.seed,
            gradient=gradient,
            value=value,
            constrained=constrained,
            checked_data=job.evaluator.checked_names,
            stop_event=self.cancellation.event,
            transformed_data_prints=self._transformed_data_prints,
        )
        self.timings.compile = time.perf_counter() - self._start_time - model.data_seconds

        def create_workspace() -> Floats:
            workspace = model.density.create_workspace()
            self._workspaces.append(workspace)
            self.cancellation.register_workspace(workspace)
            return workspace

        variables = [
            StoredVariable(
                variable.name,
                variable.block,
                variable.shape,
                "int" if variable.is_integer else "real",
                variable.offset,
                labels=job.labels.get(variable.name, ()),
                constant=tuple(np.flatnonzero(variable.constant_mask).tolist()),
            )
            for variable in model.variables
        ]
        density = replace(model.density, create_workspace=create_workspace, coordinates=model.coordinates)
        return CompiledJob(job, model, density, variables)

    def raise_for_numerical_failure(self, prefix: str) -> None:
        """Raise `RunError`, starting with `prefix`, if the log density had a numerical failure."""
        if self._model:
            self._model.raise_for_numerical_failure(prefix, *self._workspaces)

    def get_printed_lines(self) -> list[str]:
        """Return the output of the model's `print` statements, truncated after `MAX_PRINTED_LINES`."""
        model = self._model
        lines = model.get_printed_lines(*self._workspaces) if model else self._transformed_data_prints
        if len(lines) > MAX_PRINTED_LINES:
            return [*lines[:MAX_PRINTED_LINES], f"... and {len(lines) - MAX_PRINTED_LINES:,} more"]
        return lines
