"""Latency from POST to summary for a program that is new to the service, with all processes on one core."""

import statistics
import time

from tests.serving import load_example

from .serving import describe_machine, pin_to_cores, run_service

JOB_COUNT = 21


def make_unique_job(index):
    """Return the eight schools job with a constant that depends on `index`, so that no cache could apply."""
    spec = load_example("eight_schools", seed=index)
    text = spec["model"]["stan"]
    spec["model"]["stan"] = text.replace("normal(0, 5)", f"normal(0, {5 + index / 1000})")
    assert spec["model"]["stan"] != text
    return spec


def main():
    pin_to_cores(1)
    seconds, jobs = [], []
    with run_service() as service:
        for index in range(1, JOB_COUNT + 1):
            started = time.perf_counter()
            jobs.append(service.run_job(make_unique_job(index)))
            service.read_json(jobs[-1], "summary")
            seconds.append(time.perf_counter() - started)
    print(describe_machine())
    print(f"POST to summary: median {statistics.median(seconds):.3f} s, first {seconds[0]:.3f} s, ", end="")
    print(f"slowest {max(seconds):.3f} s, of {JOB_COUNT} jobs")
    for phase in jobs[0]["timings"]:
        print(f"  {phase}: {1000 * statistics.median(job['timings'][phase] for job in jobs):.1f} ms")


if __name__ == "__main__":
    main()
