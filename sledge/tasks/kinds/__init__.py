"""One module for each job kind, and the table that dispatches on a spec's `kind`."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from sledge.tasks.context import JobContext
from sledge.tasks.kinds.evaluate import run_evaluate_job
from sledge.tasks.kinds.markov_chain import run_markov_chain_job
from sledge.tasks.kinds.optimize import run_optimize_job
from sledge.tasks.kinds.sample import run_sample_job
from sledge.tasks.kinds.trajectory import run_trajectory_job
from sledge.tasks.preparation import PreparedJob

RunFunction = Callable[[JobContext, PreparedJob[Any]], object]
"""Runs a job, and returns its JSON result document, or None if it wrote draws to the context's output."""

RUN_FUNCTIONS: Final[Mapping[str, RunFunction]] = {
    "sample": run_sample_job,
    "optimize": run_optimize_job,
    "evaluate": run_evaluate_job,
    "trajectory": run_trajectory_job,
    "markov_chain": run_markov_chain_job,
}
