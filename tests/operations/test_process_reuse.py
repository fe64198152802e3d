"""The conditions under which a job process is reused for the next job."""

import pytest

from tests.operations.restricted_service import API_KEYS, make_bearer_header
from tests.serving import WAIT_HEADER, is_alive, load_example, make_stan_job, wait_until

REJECTING_PROGRAM = 'parameters { real x; } model { reject("never"); }'
HIGH_MEMORY_PROGRAM = """
transformed data { vector[5000000] v = linspaced_vector(5000000, 0, 1); real m = mean(sort_desc(v)); }
parameters { real x; }
model { x ~ normal(m, 1); }
"""


def get_used_job_process(service):
    """Run a small job on `service`, and return the process that ran it."""
    service.run_job(load_example("coin"))
    return service.find_job_process()


def test_a_reused_job_process_produces_the_draws_of_a_new_one(restricted_service):
    spec = load_example("eight_schools", seed=3)
    used_process = get_used_job_process(restricted_service)
    samples_from_used_process = restricted_service.read_json(restricted_service.run_job(spec), "samples")
    assert restricted_service.find_job_process() == used_process
    restricted_service.run_job(make_stan_job(REJECTING_PROGRAM), "failed")
    wait_until(lambda: not is_alive(used_process))
    assert (
        restricted_service.read_json(restricted_service.run_job(spec), "samples") == samples_from_used_process
    )


def test_a_job_process_is_not_reused_for_another_owner(restricted_service):
    red_process = get_used_job_process(restricted_service)
    job = restricted_service.http.post(
        "/v1/jobs", json=load_example("coin"), headers=WAIT_HEADER | make_bearer_header(API_KEYS["blue"])
    ).json()
    assert job["status"] == "succeeded"
    assert not is_alive(red_process)


@pytest.mark.parametrize(
    ("program", "status"), [(REJECTING_PROGRAM, "failed"), (HIGH_MEMORY_PROGRAM, "succeeded")]
)
def test_a_job_process_exits_after_a_failure_or_high_memory_use(restricted_service, program, status):
    process = get_used_job_process(restricted_service)
    restricted_service.run_job(make_stan_job(program), status)
    assert wait_until(lambda: not is_alive(process))
