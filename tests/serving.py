"""Helpers that run real `sledge` processes and build job specs for them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
TIMEOUT_SECONDS = 180
"""The timeout for every wait on an event. Only a failing test reaches it."""
STARTUP_TIMEOUT_SECONDS = 300
WAIT_HEADER = {"Prefer": f"wait={TIMEOUT_SECONDS}"}


def load_example(name, **overrides):
    """Return the job spec `examples/<name>.json`, with its top-level fields replaced by `overrides`."""
    return json.loads((EXAMPLES_DIRECTORY / f"{name}.json").read_text()) | overrides


def make_stan_job(program, **overrides):
    """Return a seeded job spec for the Stan `program`, with the top-level fields in `overrides`."""
    return {"model": {"stan": program}, "seed": 1, **overrides}


def make_long_running_job(**overrides):
    """Return a job spec that stores a few hundred draws a second, for hours."""
    return load_example("coin", draws=2_000_000, thin=10_000, warmup=200, **overrides)


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` until it returns a truthy value, and return that value.

    Fail after `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def get_clean_environment():
    """Return the environment without any `SLEDGE_` variable."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SLEDGE_")}


def is_alive(process):
    """Return whether the psutil `process` exists and is not a zombie."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class SledgeProcess:
    """A `sledge` subprocess. The constructor returns once the process has printed its ready line."""

    def __init__(self, directory, *arguments, environment=None):
        self._log_path = directory / f"log-{time.time_ns()}"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "sledge", *map(str, arguments)],
                cwd=directory,
                env=get_clean_environment() | (environment or {}),
                stdout=log,
                stderr=log,
            )
        wait_until(
            lambda: " is ready" in self.log or self.process.poll() is not None, STARTUP_TIMEOUT_SECONDS
        )
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return self._log_path.read_text()

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def find_child(self, command_fragment):
        """Return the one child process whose command line contains `command_fragment`.

        The fragments in use are "redis.sock", "sledge_service" and "sledge_worker".
        """
        children = psutil.Process(self.process.pid).children()
        [child] = [process for process in children if command_fragment in " ".join(process.cmdline())]
        return child

    def find_job_process(self):
        """Return the process that the only worker has forked to run jobs."""
        [process] = self.find_child("sledge_worker").children()
        return process

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number` to the process, and return its exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_SECONDS)


class ServiceProcess(SledgeProcess):
    """A `sledge serve` subprocess on a free port, with an HTTP client for it."""

    def __init__(self, directory, *options, environment=None):
        super().__init__(directory, "serve", "--port", 0, *options, environment=environment)
        self.store = directory / "sledge-store"
        self.port = re.search(r"ready at http://\S+:(\d+)", self.log)[1]
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", timeout=2 * TIMEOUT_SECONDS, trust_env=False
        )

    def stop(self, signal_number=signal.SIGTERM):
        self.http.close()
        return super().stop(signal_number)

    def submit_job(self, spec):
        """POST `spec` without waiting, and return the accepted job."""
        response = self.http.post("/v1/jobs", json=spec)
        assert response.status_code == 202, response.text
        return response.json()

    def run_job(self, spec, status="succeeded"):
        """POST `spec`, wait for the job to finish, assert that it has `status`, and return it."""
        response = self.http.post("/v1/jobs", json=spec, headers=WAIT_HEADER)
        assert response.status_code == 201, response.text
        assert response.json()["status"] == status, response.text + self.log
        return response.json()

    def get_link(self, job, link="self", **query):
        """GET the route `job["links"][link]` with the parameters in `query`, and return the response."""
        return self.http.get(job["links"][link], params=query)

    def read_json(self, job, link="self", **query):
        """GET the route `job["links"][link]`, assert a 200, and return the parsed body."""
        response = self.get_link(job, link, **query)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_for_job(self, job):
        """Wait for `job` to finish, and return its final state."""
        return self.http.get(job["links"]["self"], headers=WAIT_HEADER).json()

    def wait_for_attempt(self, job, attempt_number=1):
        """Wait until `job` is running its attempt `attempt_number`."""

        def is_running():
            state = self.get_link(job).json()
            return (state["status"], state.get("attempts")) == ("running", attempt_number)

        wait_until(is_running)

    def wait_for_draws(self, job):
        """Wait until every chain of `job` has stored a draw."""
        chain_count = self.read_json(job, "spec")["chains"]
        wait_until(lambda: len(self.get_link(job, "samples", stop=1).json().get("chains", ())) == chain_count)

    def cancel_job(self, job):
        """Cancel `job`, and return its final state."""
        self.http.post(job["links"]["cancel"]).raise_for_status()
        return self.wait_for_job(job)
