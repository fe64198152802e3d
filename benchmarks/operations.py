"""Figures for sizing a deployment. Arguments select the parts: throughput, stored, recovery, cancel."""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from sledge.scheduling.job_manager import make_job
from sledge.spec.job import SampleSpec
from sledge.spec.settings import DEFAULT_OWNER
from tests.operations import fault_injection
from tests.operations.adversarial_programs import NONTERMINATING_PROGRAMS
from tests.serving import ServiceProcess, load_example, make_long_running_job, make_stan_job, wait_until

from .latency import make_unique_job
from .serving import describe_machine, pin_to_cores, run_service


def time_call(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def measure_median_latency(action, *arguments):
    return f"{1000 * statistics.median(time_call(action, *arguments) for _ in range(200)):.1f} ms"


def measure_throughput(jobs=200):
    with run_service(workers=2) as service, ThreadPoolExecutor(6) as clients:
        seconds = time_call(
            lambda: list(clients.map(service.run_job, map(make_unique_job, range(1, jobs + 1))))
        )
        print(f"Two workers: {jobs / seconds:.1f} unique eight-schools jobs a second")
        size = sum(file.stat().st_size for file in service.store.rglob("*") if file.is_file())
        print(f"  {size / jobs / 1e3:.0f} kB stored for each")
        for process in service.list_descendants():
            print(
                f"  {process.cmdline()[-1] or process.name()}: {process.memory_full_info().pss / 1e6:.0f} MB"
            )
    with run_service() as service:
        seconds = []
        for number in range(1, 12):
            time.sleep(1)
            seconds.append(
                time_call(
                    lambda spec: service.read_json(service.run_job(spec), "summary"), make_unique_job(number)
                )
            )
        print(f"POST to summary on an idle service: median {statistics.median(seconds):.3f} s")


def measure_stored():
    """Measure a restart with 100 and with 100,000 stored jobs.

    The jobs are copies of one real job's final record, which is all that listing and polling read.
    """
    document = load_example("coin", labels={"batch": "a"})
    spec = SampleSpec.model_validate(document)
    for count in (100, 100_000):
        with tempfile.TemporaryDirectory() as name:
            service = ServiceProcess(Path(name), "--workers", 1)
            first = service.run_job(document)["id"]
            record = (service.store / "ended" / first).read_text()
            service.stop()
            for _ in range(count - 1):
                job_id = make_job(spec, DEFAULT_OWNER).id
                (service.store / "ended" / job_id).write_text(record.replace(first, job_id))
            _measure_restart(Path(name), count, first)


def _measure_restart(directory, count, oldest):
    """Start a service on the store in `directory`, and print the time to readiness and the request
    latencies.
    """
    started = time.perf_counter()
    service = ServiceProcess(directory, "--workers", 1)
    try:
        get = service.http.get
        for path in ("/readyz", "/v1/jobs", f"/v1/jobs/{oldest}"):
            get(path).raise_for_status()
        print(f"{count:,} jobs: ready in {time.perf_counter() - started:.1f} s", end="")
        print(f" (polls meanwhile {measure_median_latency(get, f'/v1/jobs/{oldest}')})", end="")
        wait_until(lambda: time.sleep(0.2) or get("/v1/jobs?status=failed").is_success, 600)
        print(f", all listed after {time.perf_counter() - started:.1f} s")
        paths = {"poll": f"/{oldest}", "list": "", "filtered list": "?label=batch=a&status=succeeded"}
        print(
            "  "
            + ", ".join(
                f"{name} {measure_median_latency(get, f'/v1/jobs{path}')}" for name, path in paths.items()
            ),
            end="",
        )
        print(f", Redis {service.find_child('redis.sock').memory_info().rss / 1e6:.0f} MB")
    finally:
        service.stop()


def measure_recovery():
    with tempfile.TemporaryDirectory() as directory, fault_injection.run_deployment(Path(directory)) as scene:
        for inject_fault in fault_injection.EXPECTED_ATTEMPTS:
            job = scene.start_sampling_job()
            inject_fault(scene)
            fault_ended_at = time.time()
            ended = scene.wait_for_final_state(job)
            delay = datetime.fromisoformat(ended["started_at"]).timestamp() - fault_ended_at
            outcome = f"ran again after {delay:.1f} s" if ended["attempts"] > 1 else "continued"
            print(f"{inject_fault.__name__}: {outcome}; finished after {time.time() - fault_ended_at:.1f} s")


def measure_cancel():
    with run_service() as service:
        for name, spec in (
            {name: make_stan_job(text) for name, text in NONTERMINATING_PROGRAMS.items()}
            | {"sampling": make_long_running_job()}
        ).items():
            job = service.submit_job(spec)
            time.sleep(1)
            print(f"Cancel, {name}: {time_call(service.cancel_job, job):.2f} s")


if __name__ == "__main__":
    pin_to_cores(2)
    print(describe_machine())
    for part in (measure_throughput, measure_stored, measure_recovery, measure_cancel):
        if part.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
            part()
