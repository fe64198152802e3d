"""Server-sent events and Prometheus metrics."""

import json
from contextlib import ExitStack

from prometheus_client.parser import text_string_to_metric_families

from tests.serving import load_example, make_long_running_job, make_stan_job


def iter_job_events(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def test_every_concurrent_stream_ends_with_the_final_state(service):
    job = service.submit_job(make_long_running_job())
    with ExitStack() as stack:
        responses = [
            stack.enter_context(service.http.stream("GET", job["links"]["events"])) for _ in range(20)
        ]
        streams = list(map(iter_job_events, responses))
        assert all(next(stream)["status"] in ("queued", "running") for stream in streams)
        assert any(state["progress"]["phase"] == "sampling" for state in streams[0])
        # Closing one stream does not affect the others.
        responses[0].close()
        final_job = service.cancel_job(job)

        assert [list(stream)[-1] for stream in streams[1:]] == [final_job] * 19
        assert responses[1].headers["Content-Type"].startswith("text/event-stream")


def test_a_finished_job_sends_one_event_and_a_reconnection_gets_204(service):
    job = service.run_job(load_example("coin"))
    response = service.get_link(job, "events")
    [last_id] = (line.removeprefix("id: ") for line in response.iter_lines() if line.startswith("id: "))

    assert (list(iter_job_events(response)), last_id) == ([job], "end")
    assert "no-store" in response.headers["Cache-Control"]
    assert response.headers["X-Accel-Buffering"] == "no"
    assert service.http.get(job["links"]["events"], headers={"Last-Event-ID": last_id}).status_code == 204


def test_a_stream_closes_when_its_job_is_deleted(service):
    job = service.submit_job(make_long_running_job())
    with service.http.stream("GET", job["links"]["events"]) as response:
        stream = iter_job_events(response)
        next(stream)
        service.http.delete(job["links"]["self"])
        assert all(state["finished_at"] is None for state in stream)
    assert service.get_link(job, "events").status_code == 404


def scrape_metrics(service):
    """Return the samples from /metrics, keyed by the tuple of the metric name and its label values."""
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_jobs_workers_and_requests(service):
    before = scrape_metrics(service)
    succeeded = service.run_job(load_example("coin", draws=10))
    service.run_job(make_stan_job('transformed data { reject("no"); }'), "failed")
    service.read_json(succeeded, "summary")
    service.http.get("/no/such/route")
    running = service.submit_job(make_long_running_job())
    service.wait_for_attempt(running)
    queued = service.submit_job(make_long_running_job())
    after = scrape_metrics(service)
    service.cancel_job(queued)
    service.cancel_job(running)

    def get_increase(*key):
        return after[key] - before.get(key, 0)

    assert (after["sledge_queue_depth",], after["sledge_jobs", "running"], after["sledge_workers",]) == (
        1,
        1,
        1,
    )
    assert [get_increase("sledge_jobs_ended_total", status) for status in ("succeeded", "failed")] == [1, 1]
    assert get_increase("sledge_jobs_unconverged_total") == 1
    assert get_increase("sledge_job_seconds_count", "total") == 2
    assert abs(get_increase("sledge_job_seconds_sum", "sampling") - succeeded["timings"]["sampling"]) < 1e-9
    assert get_increase("sledge_http_requests_total", "GET", "/v1/jobs/{job_id}/summary", "200") == 1
    assert get_increase("sledge_http_requests_total", "GET", "other", "404") == 1
