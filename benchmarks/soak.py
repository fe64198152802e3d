"""Soak test: mixed jobs under random kills, cancellations and deletions.

Exits with 1 if an invariant is violated.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from sledge.spec.limits import MAX_CRASHES
from tests.operations.adversarial_programs import INVALID_PROGRAMS, NONTERMINATING_PROGRAMS
from tests.serving import ServiceProcess, is_alive, load_example, make_stan_job, wait_until

MAX_IN_FLIGHT = 8
STUCK_SECONDS = 90
MAX_MEMORY_GROWTH = 1.15
PROGRAMS = ("sledge_service", "sledge_worker", "redis.sock")

# The weight, expected final status and spec of each kind of job.
KINDS = {
    "coin": (30, "succeeded", load_example("coin")),
    "eight schools": (25, "succeeded", load_example("eight_schools")),
    "compact": (15, "succeeded", load_example("ab_test")),
    "metropolis": (10, "succeeded", load_example("coin", sampler={"method": "mh"})),
    "hmc": (10, "succeeded", load_example("eight_schools", sampler={"method": "hmc"})),
    "long": (3, "succeeded", load_example("coin", draws=200, thin=2000)),
    "runtime error": (5, "failed", make_stan_job(INVALID_PROGRAMS["division by zero"][0])),
    "infinite loop": (
        2,
        "failed",
        make_stan_job(NONTERMINATING_PROGRAMS["while in the model"], timeout_seconds=0.3),
    ),
}


class Soak:
    """Drives one service, and records every violated invariant in `violations`."""

    def __init__(self, directory, seed):
        self.rng = random.Random(seed)
        self.directory = directory
        self.processes = set()
        self.kinds, self.pending, self.final_states = {}, {}, {}
        self.cancelled, self.deleted = set(), set()
        self.draws = defaultdict(set)
        self.fault_counts = Counter()
        self.violations = []
        self.start()

    def start(self):
        self.service = ServiceProcess(self.directory, "--workers", 2)
        self.redis_directory = self.service.find_child("redis.sock").cwd()

    def request_with_retries(self, method, path, **options):
        """Send a request, retrying on transport errors and 503. Any other 5xx is a violation."""

        def try_request():
            with suppress(httpx.TransportError):
                response = self.service.http.request(method, path, **options)
                return response if response.status_code != 503 else None

        response = wait_until(try_request)
        if response.is_server_error:
            self.violations.append(f"{method} {path} returned {response.status_code}")
        return response

    def run(self, count, fault_probability):
        """Run `count` more jobs, injecting a fault after each submission with `fault_probability`."""
        target_count = len(self.kinds) + count
        while len(self.kinds) < target_count or self.pending:
            if len(self.kinds) < target_count and len(self.pending) < MAX_IN_FLIGHT:
                self.submit()
                if self.rng.random() < fault_probability:
                    self.inject_fault()
            else:
                self.collect_finished_jobs()

    def submit(self):
        [kind] = self.rng.choices(list(KINDS), [weight for weight, _, _ in KINDS.values()])
        spec = KINDS[kind][2] | {"seed": self.rng.randrange(3)}
        response = self.request_with_retries(
            "POST", "/v1/jobs", json=spec, headers={"Idempotency-Key": str(len(self.kinds))}
        )
        job_id = response.raise_for_status().json()["id"]
        self.kinds[job_id], self.pending[job_id] = kind, time.monotonic()

    def inject_fault(self):
        weights = {"cancel": 30, "delete": 30, "job": 27, **dict.fromkeys(PROGRAMS, 4), "everything": 1}
        [fault] = self.rng.choices(list(weights), list(weights.values()))
        self.fault_counts[fault] += 1
        self.processes.update(self.service.list_descendants())
        job_id = self.rng.choice(list(self.pending))
        if fault == "cancel":
            self.cancelled.add(job_id)
            self.request_with_retries("POST", f"/v1/jobs/{job_id}/cancel")
        elif fault == "delete":
            self.deleted.add(job_id)
            del self.pending[job_id]
            self.request_with_retries("DELETE", f"/v1/jobs/{job_id}")
        elif fault == "everything":
            self.service.stop(signal.SIGKILL)
            shutil.rmtree(self.redis_directory)
            self.start()
        else:
            with suppress(psutil.Error, IndexError):  # The process may have exited already.
                target = self.rng.choice(self.find_processes("sledge_worker" if fault == "job" else fault))
                (target.children()[0] if fault == "job" else target).kill()

    def find_processes(self, program):
        children = psutil.Process(self.service.process.pid).children()
        return [
            process for process in children if is_alive(process) and program in " ".join(process.cmdline())
        ]

    def collect_finished_jobs(self):
        for job_id, submitted_at in list(self.pending.items()):
            job = self.request_with_retries(
                "GET", f"/v1/jobs/{job_id}", headers={"Prefer": "wait=0.05"}
            ).json()
            if job["status"] in ("queued", "running") and time.monotonic() - submitted_at < STUCK_SECONDS:
                continue
            del self.pending[job_id]
            self.final_states[job_id] = job
            if job["status"] == "succeeded":
                samples = self.request_with_retries("GET", job["links"]["samples"]).content
                self.draws[self.kinds[job_id], job["seed"]].add(hash(samples))
            if not self.is_expected_outcome(job_id, job):
                self.violations.append(f"{self.kinds[job_id]} was lost, stuck or ended wrongly: {job}")

    def is_expected_outcome(self, job_id, job):
        if job["status"] == "cancelled":
            return job_id in self.cancelled
        if job["status"] == "failed" and job["error"]["status"] == 500:
            return job["attempts"] >= MAX_CRASHES
        return job["status"] == KINDS[self.kinds[job_id]][1]

    def measure_memory(self):
        """Return the resident size of each long-lived process, in MB."""
        return {
            name: max(process.memory_info().rss for process in self.find_processes(name)) / 1e6
            for name in PROGRAMS
        }

    def verify_invariants(self):
        """Check that every job has one final state and one result, and that deletion and listing are
        consistent.
        """
        store = self.service.store
        wait_until(lambda: not list(store.glob("open/[!.]*")))
        for job_id, job in self.final_states.items():
            attempts = {file.name.partition(".")[0] for file in store.glob(f"jobs/{job_id}/attempt-*")}
            if self.request_with_retries("GET", f"/v1/jobs/{job_id}").json() != job or len(attempts) > 1:
                self.violations.append(f"{job_id} has two final states or two results")
        self.violations += [
            f"{kind} gave different draws" for kind, seen in self.draws.items() if len(seen) > 1
        ]
        for job_id in self.deleted:
            if (
                self.request_with_retries("GET", f"/v1/jobs/{job_id}").status_code != 404
                or (store / "jobs" / job_id).exists()
            ):
                self.violations.append(f"{job_id} still exists after its deletion")
        listed, page = set(), {"next": "f" * 26}
        while page["next"]:
            page = self.request_with_retries(
                "GET", "/v1/jobs", params={"cursor": page["next"], "limit": 1000}
            ).json()
            listed.update(job["id"] for job in page["jobs"])
        self.violations += [
            f"{job_id} is wrongly listed or unlisted" for job_id in listed ^ set(self.final_states)
        ]

    def stop(self):
        self.processes.update(self.service.list_descendants())
        self.service.stop()
        self.violations += [f"{process} is left over" for process in self.processes if is_alive(process)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--jobs", type=int, default=1000, help="jobs under fault injection; half as many more check for leaks"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        soak = Soak(Path(directory), options.seed)
        try:
            # A restart would hide a leak, so memory is measured before any fault is injected.
            soak.run(options.jobs // 10, fault_probability=0)
            before = soak.measure_memory()
            soak.run(options.jobs * 4 // 10, fault_probability=0)
            after = soak.measure_memory()
            soak.run(options.jobs, fault_probability=0.2)
            soak.verify_invariants()
        finally:
            soak.stop()
    # Redis is exempt: it holds the job index, which grows.
    soak.violations += [
        f"{name} grew" for name in PROGRAMS[:2] if after[name] > MAX_MEMORY_GROWTH * before[name]
    ]
    print(f"{len(soak.kinds)} jobs in {time.monotonic() - started:.0f} s; faults: {dict(soak.fault_counts)}")
    status_counts = Counter(job["status"] for job in soak.final_states.values())
    print(f"Final states: {dict(status_counts)}, {len(soak.deleted)} deleted")
    print(f"Run more than once: {sum(job.get('attempts', 0) > 1 for job in soak.final_states.values())}")
    print("Memory in MB:", ", ".join(f"{name} {before[name]:.0f} to {after[name]:.0f}" for name in PROGRAMS))
    print("\n".join(soak.violations) or "None lost, none stuck, none with two results, no process left over.")
    sys.exit(bool(soak.violations))


if __name__ == "__main__":
    main()
