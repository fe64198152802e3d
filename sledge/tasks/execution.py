"""Job execution: from a `PreparedJob` to its stored result, independent of any queue."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

import orjson
from pydantic import BaseModel

from sledge.errors import RunError
from sledge.spec.kind_results import PRINTED_BLOB_NAME, RESULT_BLOB_NAME, PrintedOutput
from sledge.spec.kinds import AnySpec, OptimizeSpec
from sledge.spec.limits import JOB_STACK_BYTES
from sledge.tasks.cancellation import CancellationError
from sledge.tasks.context import JobContext, JobOutput
from sledge.tasks.kinds import RUN_FUNCTIONS
from sledge.tasks.model_loading import map_error_locations
from sledge.tasks.preparation import PreparedJob, prepare_job


def execute_job(context: JobContext, job: PreparedJob[AnySpec]) -> None:
    """Run `job` on the calling thread, and write its result and printed lines to `context.output`.

    Raise CancellationError if it is cancelled, and SledgeError if the model, data or settings make it fail.
    """
    try:
        with map_error_locations(job.map_error_location):
            result = RUN_FUNCTIONS[job.spec.kind](context, job)
        if result is not None:
            _write_json(context.output, RESULT_BLOB_NAME, result)
    except RunError:
        # Native code that cancellation aborts also raises RunError.
        context.cancellation.raise_if_cancelled()
        raise
    finally:
        if lines := context.get_printed_lines():
            _write_json(context.output, PRINTED_BLOB_NAME, PrintedOutput(lines=lines))


class JobRunner(JobContext):
    """Executes one job on a background thread, so that the caller can monitor and cancel it.

    `job` is the result of `validate_job`, or a spec that another process has validated. A spec is prepared on
    the job thread, where the caller's timeout and memory limit apply.
    """

    def __init__(self, job: PreparedJob[AnySpec] | AnySpec, output: JobOutput, max_stored_bytes: int) -> None:
        self._job = job
        self._spec = job.spec if isinstance(job, PreparedJob) else job
        assert self._spec.seed is not None
        super().__init__(self._spec.seed, output, max_stored_bytes)

    def start(self) -> Future[bool]:
        """Start the job thread. The future is True on completion and False on cancellation, or it raises."""
        threading.stack_size(JOB_STACK_BYTES)  # The compiler is deeply recursive.
        executor = ThreadPoolExecutor(max_workers=1)
        future = executor.submit(self._run_job)
        executor.shutdown(wait=False)
        return future

    def cancel(self) -> None:
        """Cancel the running job without blocking. It stores its draws so far; see `tasks.cancellation`."""
        self.cancellation.cancel()

    def _run_job(self) -> bool:
        """Prepare and execute the job. Return False if it was cancelled."""
        try:
            execute_job(self, self._prepare_job())
        except CancellationError:
            return False
        return True

    def _prepare_job(self) -> PreparedJob[AnySpec]:
        """Return the caller's prepared job if it is the one to execute; otherwise prepare the spec."""
        if isinstance(self._spec, OptimizeSpec) and self._spec.objective == "likelihood":
            # Validation covers the priors too, so it prepares a different program.
            return prepare_job(self._spec, priors=False)
        return self._job if isinstance(self._job, PreparedJob) else prepare_job(self._spec)


def _write_json(output: JobOutput, name: str, document: object) -> None:
    """Serialize `document`, which may contain pydantic models, to the blob `name`."""
    output.write_document(name, orjson.dumps(document, default=BaseModel.model_dump))
