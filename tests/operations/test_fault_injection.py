"""After any process failure during a job, the job finishes exactly once, with the draws of a normal run."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.operations import fault_injection
from tests.serving import load_example, make_long_running_job, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a parent death signal")

# These tests mostly wait, so the groups run concurrently, each on a separate deployment.
FAULT_GROUPS = (
    (fault_injection.kill_job_process, fault_injection.kill_worker, fault_injection.kill_service),
    (fault_injection.kill_api, fault_injection.simulate_redis_outage, fault_injection.flush_redis),
)


def run_jobs_with_fault(inject_fault, deployment):
    """Inject a fault with one job running and one queued. Return their final states and the first's draws."""
    running_job = deployment.start_sampling_job()
    queued_job = deployment.service.submit_job(load_example("coin"))
    inject_fault(deployment)
    return (
        deployment.wait_for_final_state(running_job),
        deployment.wait_for_final_state(queued_job),
        deployment.service.get_link(running_job, "samples").json(),
    )


@pytest.fixture(scope="module")
def futures_by_fault(tmp_path_factory):
    """For each fault, the completed future of its group, whose result maps each fault to its outcome."""

    def run_group(faults, directory):
        with fault_injection.run_deployment(directory) as deployment:
            return {fault: run_jobs_with_fault(fault, deployment) for fault in faults}

    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(run_group, faults, tmp_path_factory.mktemp("deployment"))
            for faults in FAULT_GROUPS
        ]
    return {fault: future for faults, future in zip(FAULT_GROUPS, futures, strict=True) for fault in faults}


@pytest.fixture(scope="module")
def expected_samples(service):
    return service.read_json(service.run_job(fault_injection.SLOW_JOB), "samples")


@pytest.mark.parametrize("fault", fault_injection.EXPECTED_ATTEMPTS)
def test_a_job_succeeds_with_identical_draws_after_a_fault(fault, futures_by_fault, expected_samples):
    job, next_job, samples = futures_by_fault[fault].result()[fault]

    assert (job["status"], job["attempts"]) == ("succeeded", fault_injection.EXPECTED_ATTEMPTS[fault])
    assert (next_job["status"], next_job["attempts"]) == ("succeeded", 1)
    assert samples == expected_samples


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_cancellations_and_deletions_survive_a_redis_restart(restricted_service):
    service = restricted_service
    running, cancelled, deleted = (service.submit_job(make_long_running_job()) for _ in range(3))
    service.wait_for_attempt(running)

    # Suspend the worker too, or it would eventually kill the job process of the deleted job.
    with suspend_process(service.find_child("sledge_worker")), suspend_process(service.find_job_process()):
        service.cancel_job(cancelled)
        for job in (deleted, running):
            service.http.delete(job["links"]["self"])
        service.find_child("redis.sock").kill()
        wait_until(lambda: "Restarting" in service.log)
        wait_until(lambda: service.http.get("/readyz").status_code == 200)
        wait_until(lambda: not (service.store / "open" / running["id"]).exists())
    assert service.get_link(running).status_code == 404
    service.run_job(load_example("coin"))

    cancelled = service.read_json(cancelled)
    assert (cancelled["status"], cancelled["attempts"]) == ("cancelled", 0)
    for job in (deleted, running):
        assert service.get_link(job).status_code == 404
        assert [path.parent.name for path in service.store.glob(f"*/{job['id']}")] == ["deleted"]
