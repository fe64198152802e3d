"""Job failure, timeouts, cancellation, deletion and listing."""

import numpy as np
import pytest

from sledge.spec.limits import MAX_CRASHES
from tests.serving import WAIT_HEADER, load_example, make_long_running_job, make_stan_job, wait_until


def test_a_failure_names_the_statement_and_value_and_the_next_job_runs(service):
    program = """parameters { real x; }
        model { x ~ normal(0, 1); }
        generated quantities {
          vector[2] pair = [1, 2]';
          real picked = pair[x > 2 ? 5 : 1];
        }"""
    failing, next_job = service.submit_job(make_stan_job(program)), service.submit_job(load_example("coin"))

    failed = service.wait_for_job(failing)
    [error] = failed["error"]["errors"]
    assert (failed["status"], failed["converged"], error["line"]) == ("failed", None, 5)
    assert "real picked" in error["source_line"]
    assert "5" in error["detail"]
    assert service.wait_for_job(next_job)["status"] == "succeeded"


def test_a_run_time_size_over_the_storage_limit_fails_before_sampling(service):
    program = """transformed data { int n = 0; for (i in 1:200) n += 1000; }
        parameters { vector[n] z; } model { z ~ normal(0, 1); }"""
    job = service.run_job(make_stan_job(program), "failed")

    assert "`keep`" in job["error"]["detail"]
    assert job["timings"]["warmup"] is None
    assert service.get_link(job, "summary").status_code == 409


def test_a_running_job_has_partial_results_and_cancellation_keeps_them(service):
    job = service.submit_job(make_long_running_job())
    service.wait_for_draws(job)
    wait_until(lambda: service.read_json(job)["progress"]["phase"] == "sampling")
    running = service.http.get(job["links"]["self"], headers={"Prefer": "wait=0.05"}).json()
    early_draws = service.read_json(job, "samples")["variables"]["p"]

    assert (running["status"], running["progress"]["phase"]) == ("running", "sampling")
    assert service.cancel_job(job)["status"] == "cancelled"
    final_draws = np.array(service.read_json(job, "samples")["variables"]["p"])
    assert np.array_equal(final_draws[:, : len(early_draws[0])], early_draws)
    for route in ("samples", "summary", "trace", "autocorrelation", "diagnostics"):
        response = service.get_link(job, route)
        assert (response.status_code, response.headers["Sledge-Partial"]) == (200, "true")
    service.run_job(load_example("coin"))


def test_a_job_cancelled_in_the_queue_never_starts(service):
    blocking_job, queued_job = (
        service.submit_job(make_long_running_job()),
        service.submit_job(load_example("coin")),
    )

    assert service.get_link(queued_job, "summary").status_code == 409
    assert service.http.post(queued_job["links"]["cancel"]).json()["status"] == "cancelled"
    service.cancel_job(blocking_job)
    service.run_job(load_example("coin"))
    assert service.read_json(queued_job)["attempts"] == 0
    assert service.get_link(queued_job, "samples").status_code == 409


def test_cancelling_a_finished_job_does_not_change_it(service):
    job = service.run_job(load_example("coin"))

    assert service.cancel_job(job) == job


@pytest.mark.parametrize("block", ["transformed data", "model", "generated quantities"])
def test_the_timeout_stops_an_infinite_loop(service, block):
    blocks = {"transformed data": "", "parameters": "real x;", "model": "x ~ normal(0, 1);"}
    blocks[block] = blocks.get(block, "") + "real state = 1; while (state > 0) state = 3 - state;"
    program = "\n".join(f"{name} {{ {body} }}" for name, body in blocks.items())

    job = service.run_job(make_stan_job(program, timeout_seconds=0.3), "failed")

    assert job["error"]["errors"][0]["pointer"] == "/timeout_seconds"


def test_delete_removes_finished_running_and_queued_jobs(service):
    jobs = [
        service.run_job(load_example("coin")),
        service.submit_job(make_long_running_job()),
        service.submit_job(load_example("coin")),
    ]
    service.wait_for_attempt(jobs[1])

    for job in reversed(jobs):
        assert service.http.delete(job["links"]["self"]).status_code == 204
    service.run_job(load_example("coin"))

    listed_ids = {job["id"] for job in service.http.get("/v1/jobs").json()["jobs"]}
    for job in jobs:
        assert {service.get_link(job, link).status_code for link in ("self", "spec", "samples")} == {404}
        assert job["id"] not in listed_ids
        assert [path.parent.name for path in service.store.glob(f"*/{job['id']}")] == ["deleted"]


def test_the_job_list_is_filtered_and_paginated_newest_first(service):
    ids = [
        service.run_job(load_example("coin", labels={"paged": str(n % 2)}, draws=10))["id"] for n in range(5)
    ]
    cancelled = service.cancel_job(service.submit_job(make_long_running_job(labels={"paged": "0"})))["id"]

    def list_pages(**query):
        page = service.http.get("/v1/jobs", params=query).json()
        later_pages = list_pages(**query | {"cursor": page["next"]}) if page["next"] else []
        return [[job["id"] for job in page["jobs"]], *later_pages]

    assert list_pages(label="paged", limit=3) == [[cancelled, ids[4], ids[3]], [ids[2], ids[1], ids[0]]]
    assert list_pages(label="paged=0", status="succeeded", limit=2) == [[ids[4], ids[2]], [ids[0]]]
    assert list_pages(label="paged", status="cancelled") == [[cancelled]]
    assert list_pages(label=["paged=0", "paged=1"]) == [[]]


def test_a_job_fails_at_the_crash_limit(service):
    job = service.submit_job(make_long_running_job())
    for attempt in range(1, MAX_CRASHES + 1):
        service.wait_for_attempt(job, attempt)
        service.find_job_process().kill()

    final_job = service.wait_for_job(job)
    assert (final_job["status"], final_job["attempts"]) == ("failed", MAX_CRASHES)
    assert "died" in final_job["error"]["detail"]
    service.run_job(load_example("coin"))


def test_then_redirects_to_the_summary_only_on_success(service):
    def post_job(spec):
        return service.http.post(
            "/v1/jobs?then=summary", json=spec, headers=WAIT_HEADER, follow_redirects=True
        )

    assert [row["variable"] for row in post_job(load_example("coin")).json()] == ["p", "two_heads"]
    failed = post_job(make_stan_job('generated quantities { reject("no"); }'))
    assert (failed.status_code, failed.json()["status"]) == (201, "failed")
