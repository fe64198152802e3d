"""Loads and runs all job code in the parent process, so that forked job processes inherit it initialized.

Running this module populates Numba's cache and exits.
"""

import sys
import tempfile
import threading
from pathlib import Path

from sledge import mcmc
from sledge.compiler import model
from sledge.spec.job import SampleSpec
from sledge.spec.model import ModelSpec
from sledge.storage.blob_store import FileSystemBlobStore
from sledge.storage.job_store import Attempt
from sledge.tasks.execution import JobRunner

_PROGRAM = """
data { int<lower=0> n; vector[n] y; }
parameters { real center; real<lower=0> spread; vector[n] offsets; }
transformed parameters { vector[n] means = center + spread * offsets; }
model { center ~ normal(0, 1); spread ~ cauchy(0, 1); offsets ~ std_normal(); y ~ normal(means, 1); }
generated quantities { real prediction = normal_rng(center, spread); }
"""
_PRELOAD_SPEC = SampleSpec(model=ModelSpec(stan=_PROGRAM), data={"n": 2, "y": [0.5, -1]}, draws=100, seed=0)


def preload_worker() -> None:
    """Load the sampler kernels and the compiler, and run a small job to initialize their caches."""
    mcmc.preload_kernels()
    model.preload_compiler()
    run_preload_job()


def run_preload_job() -> None:
    """Run a small sampling job in a temporary directory, and join every thread that it started."""
    with tempfile.TemporaryDirectory() as directory:
        output = Attempt(FileSystemBlobStore(Path(directory)), "preload", 1)
        JobRunner(_PRELOAD_SPEC, output, sys.maxsize).start().result()
    # A thread that is still exiting could hold a lock at the next fork.
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


if __name__ == "__main__":
    preload_worker()
