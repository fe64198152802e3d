"""Runs benchmark jobs through a real service, over HTTP and at default settings."""

import json
import os
import platform
import re
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sledge.frontend.stan.parser import parse_program
from tests.serving import WAIT_HEADER, ServiceProcess, make_stan_job

from .peers import split_into_elements


def pin_to_cores(count):
    """Restrict this process, and the processes that it starts afterwards, to `count` cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])


def describe_machine(*packages):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("sledge-mcmc", "llvmlite", "numba", *packages)
    )
    return (
        f"{processor[1] if processor else platform.machine()}; Python {platform.python_version()}, {versions}"
    )


@contextmanager
def run_service(workers=1):
    with tempfile.TemporaryDirectory() as directory:
        service = ServiceProcess(Path(directory), "--workers", workers)
        try:
            yield service
        finally:
            service.stop()


def get_parameter_names(posterior):
    return [declaration.name for declaration in parse_program(posterior.source).parameters]


def to_json(document):
    return json.dumps(document, default=np.ndarray.tolist).encode()


def sample_posterior(service, posterior, seed, variables=None, **fields):
    """Run a job for `posterior`, and return it with the draws of `variables` (by default, the parameters)."""
    keep = variables or get_parameter_names(posterior)
    spec = make_stan_job(posterior.source, data=posterior.data, seed=seed, keep=keep, **fields)
    job = service.http.post("/v1/jobs", content=to_json(spec), headers=WAIT_HEADER).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = service.wait_for_job(job)
    nested = service.read_json(job, "samples")["variables"] if job["status"] == "succeeded" else {}
    service.http.delete(job["links"]["self"])
    return job, split_into_elements({name: np.array(values, float) for name, values in nested.items()})
