"""Each process prepares a job once, and every later step reuses the `PreparedJob`."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from sledge.cli.main import main
from sledge.frontend.data.evaluator import ConstantEvaluator
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.kinds import SPEC_CLASSES
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tasks.execution import JobRunner
from sledge.tasks.kinds import RUN_FUNCTIONS
from sledge.tasks.model_check import check_model
from sledge.tasks.model_loading import load_model
from sledge.tasks.preparation import parse_spec, validate_job

MAX_STORED_BYTES = 2**30
PROGRAM = """data { int n; vector[n] y; } transformed data { int k = n - 1; }
    parameters { vector[k] mu; } model { y ~ normal(sum(mu), 1); mu ~ normal(0, 1); }"""
STAN_JOB = {
    "model": {"stan": PROGRAM},
    "data": {"n": 2, "y": [0.5, 1]},
    "chains": 2,
    "init": [{"mu": [0]}, {"mu": [1]}],
    "draws": 10,
    "seed": 1,
}
COMPACT_JOB = {
    "model": {"priors": {"p": "beta(2, 2)"}, "likelihood": {"heads": "binomial(n, p)"}},
    "data": {"n": 20, "heads": 14},
    "seed": 1,
}
ONE_PREPARATION = {"load_model": 1, "check_program": 1, "ConstantEvaluator.__init__": 1}


@pytest.fixture
def call_counts():
    """Count the calls of the preparation steps on all threads, however their callers import them."""
    counts, monitoring = Counter(), sys.monitoring
    tool_id, event = monitoring.PROFILER_ID, monitoring.events.PY_START
    functions = (load_model, check_program, ConstantEvaluator.__init__)
    monitoring.use_tool_id(tool_id, "call_counts")
    monitoring.register_callback(tool_id, event, lambda code, offset: counts.update([code.co_qualname]))
    for function in functions:
        monitoring.set_local_events(tool_id, function.__code__, event)
    yield counts
    monitoring.free_tool_id(tool_id)


def run_job(job, store_directory):
    output = Attempt(FileSystemBlobStore(store_directory), "job", 1)
    assert JobRunner(job, output, MAX_STORED_BYTES).start().result() is True


def test_validation_prepares_the_job_once(call_counts):
    validate_job(parse_spec(STAN_JOB), MAX_STORED_BYTES)

    assert call_counts == ONE_PREPARATION


def test_the_model_check_prepares_the_job_once(call_counts):
    check_model(parse_spec(STAN_JOB))

    assert call_counts == ONE_PREPARATION


def test_execution_of_a_spec_prepares_the_job_once(call_counts, tmp_path):
    run_job(parse_spec(STAN_JOB), tmp_path)

    assert call_counts == ONE_PREPARATION


def test_the_run_command_prepares_the_job_once(call_counts, tmp_path, monkeypatch):
    monkeypatch.delenv("SLEDGE_URL", raising=False)
    job_path = tmp_path / "job.json"
    job_path.write_text(json.dumps(STAN_JOB))

    main(["run", str(job_path)])

    assert call_counts == ONE_PREPARATION


@pytest.mark.parametrize("document", [STAN_JOB, COMPACT_JOB], ids=["stan", "compact"])
def test_execution_reuses_the_validated_job(call_counts, tmp_path, document):
    job = validate_job(parse_spec(document), MAX_STORED_BYTES)
    call_counts.clear()

    run_job(job, tmp_path)

    assert call_counts == {}


def test_every_spec_class_has_a_run_function():
    assert RUN_FUNCTIONS.keys() == SPEC_CLASSES.keys()


def test_validation_imports_neither_llvm_nor_numba():
    script = (
        "import sys, sledge.tasks.model_check, sledge.tasks.preparation\n"
        "print(sorted({'llvmlite', 'numba'} & sys.modules.keys()))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
