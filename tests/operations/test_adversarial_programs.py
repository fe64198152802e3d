"""Adversarial programs produce a clear error or can be cancelled, and do not affect the service."""

import re

import pytest

from tests.operations.adversarial_programs import INVALID_PROGRAMS, NONTERMINATING_PROGRAMS, make_program
from tests.serving import WAIT_HEADER, load_example, make_stan_job, wait_until


@pytest.fixture(autouse=True)
def assert_service_healthy(service):
    """After each test, assert that the service still runs jobs, and that no process crashed or restarted."""
    processes = service.find_child("sledge_service"), service.find_child("sledge_worker")
    log_offset = len(service.log)
    yield
    service.run_job(load_example("coin", draws=10))
    assert (service.find_child("sledge_service"), service.find_child("sledge_worker")) == processes
    assert not re.search("Traceback|signal", service.log[log_offset:])
    assert len(service.log) - log_offset < 10_000


@pytest.mark.parametrize("name", INVALID_PROGRAMS)
def test_an_invalid_program_reports_the_cause_and_the_line(service, name):
    program, error_pattern = INVALID_PROGRAMS[name]
    body = service.http.post("/v1/jobs", json=make_stan_job(program), headers=WAIT_HEADER).json()
    problem = body.get("error", body)

    assert problem and problem["status"] == 422, body
    assert re.search(error_pattern, problem["detail"]), problem["detail"]
    assert problem["errors"][0].get("line"), problem


@pytest.mark.parametrize("name", NONTERMINATING_PROGRAMS)
def test_cancellation_stops_a_nonterminating_program(service, name):
    job = service.submit_job(make_stan_job(NONTERMINATING_PROGRAMS[name]))
    service.wait_for_attempt(job)
    # No event marks entry to the loop. Consumed CPU time approximates it; the assertions hold either way.
    process = service.find_job_process()
    initial_cpu_seconds = process.cpu_times().user
    wait_until(lambda: process.cpu_times().user > initial_cpu_seconds + 0.15)

    assert service.cancel_job(job)["status"] == "cancelled"
    wait_until(lambda: not process.is_running())


def test_excessive_print_output_is_truncated(service):
    job = service.run_job(
        make_stan_job(make_program(model='for (i in 1:1000) print("flood ", i, " ", x);'), draws=100)
    )

    assert sum(file.stat().st_size for file in (service.store / "jobs" / job["id"]).iterdir()) < 2**21
