"""Each resource limit produces a clear error, and does not affect other jobs."""

import errno
import gzip
import json
import os
import shutil

import pytest
from fastapi.testclient import TestClient
from sledge_service.app import create_app
from sledge_service.context import AppContext

from sledge.scheduling.job_manager import JobManager
from sledge.spec.job import SampleSpec
from sledge.spec.limits import MAX_RECORD_BYTES
from sledge.spec.settings import Settings
from sledge.storage.blob_store import FileSystemBlobStore, StoreFullError
from tests.operations.restricted_service import (
    API_KEYS,
    MAX_JOBS_PER_OWNER,
    MAX_QUEUED_JOBS,
    make_bearer_header,
)
from tests.serving import WAIT_HEADER, ServiceProcess, load_example, make_long_running_job, make_stan_job

COIN_BODY = json.dumps(load_example("coin")).encode()


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (gzip.compress(COIN_BODY), "gzip", 201),
        (gzip.compress(COIN_BODY[:9]) + gzip.compress(COIN_BODY[9:]), "GZIP", 201),
        (gzip.compress(b" " * 2**24) * 60, "gzip", 413),
        (gzip.compress(COIN_BODY)[:-9], "gzip", 400),
        (COIN_BODY, "gzip", 400),
        (COIN_BODY, "br", 415),
    ],
    ids=["valid", "two members", "1 GB decompressed", "truncated", "uncompressed", "unknown encoding"],
)
def test_the_body_size_limit_applies_after_decompression(restricted_service, body, encoding, status):
    assert len(body) < 2**20
    response = restricted_service.http.post(
        "/v1/jobs", content=body, headers=WAIT_HEADER | {"Content-Encoding": encoding}
    )

    assert response.status_code == status, response.text


def test_a_full_queue_or_owner_quota_rejects_jobs_until_one_finishes(restricted_service):
    def post_job(owner, **headers):
        return restricted_service.http.post(
            "/v1/jobs", content=COIN_BODY, headers=make_bearer_header(API_KEYS[owner]) | headers
        )

    running = restricted_service.submit_job(make_long_running_job())
    restricted_service.wait_for_attempt(running)
    idempotency_header = {"Idempotency-Key": "queued"}
    accepted = [
        post_job("red", **idempotency_header),
        *(post_job("red") for _ in range(MAX_JOBS_PER_OWNER - 2)),
    ]
    over_owner_quota = post_job("red")
    accepted += [post_job("blue") for _ in range(MAX_QUEUED_JOBS - len(accepted))]
    over_queue_limit = post_job("green")

    assert {response.status_code for response in accepted} == {202}
    assert post_job("red", **idempotency_header).json()["id"] == accepted[0].json()["id"]
    for response, option in (
        (over_owner_quota, "--max-jobs-per-owner"),
        (over_queue_limit, "--max-queued-jobs"),
    ):
        assert (response.status_code, option in response.text) == (429, True)
        assert int(response.headers["Retry-After"]) > 0
    restricted_service.cancel_job(running)
    restricted_service.wait_for_job(accepted[0].json())
    assert post_job("green", **WAIT_HEADER).json()["status"] == "succeeded"


def test_the_operator_timeout_fails_a_job_and_frees_its_worker(start_service):
    service = start_service("--workers", 1, "--max-job-seconds", 0.5)
    jobs = [service.submit_job(make_long_running_job()) for _ in range(2)]

    for job in jobs:
        assert "0.5 s (--max-job-seconds)" in service.wait_for_job(job)["error"]["detail"]


def test_a_job_over_the_memory_limit_fails_without_a_retry(restricted_service):
    # The infinite loop keeps the job from finishing between two checks of its memory.
    program = """transformed data {
          vector[90000000] big;
          for (i in 1:90000000) big[i] = uniform_rng(0, 1);
          real state = 1;
          while (state > 0) state = 3 - state;
        }
        parameters { real x; } model { x ~ normal(sum(big), 1); }"""
    job = restricted_service.run_job(make_stan_job(program), "failed")

    assert (job["attempts"], "500.0 MiB (--max-job-memory)" in job["error"]["detail"]) == (1, True)
    restricted_service.run_job(load_example("coin"))


def test_program_limits_follow_the_command_line_options(tmp_path):
    def make_job(statements, declarations=""):
        return make_stan_job(
            f"parameters {{ real x; }} model {{ {declarations} x ~ std_normal(); {statements} }}"
        )

    limits = {"program-characters": 40_000, "program-tokens": 9000, "variable-size": 1000}
    depth_limits = {"statement-depth": 200, "expression-depth": 2000}
    options = [f"--max-{name}={value}" for name, value in (limits | depth_limits).items()]
    service = ServiceProcess(tmp_path, "--workers", 1, *options)
    try:
        for spec, expected_message in (
            (make_job(" " * 40_000), "over 40,000 characters"),
            (make_job(";" * 9000), "over 9,000 tokens"),
            (make_job("", "vector[1001] v;"), "the limit is 1,000 elements"),
        ):
            response = service.http.post("/v1/jobs", json=spec)
            assert (response.status_code, expected_message in response.text) == (422, True), response.text
        failed_job = service.run_job(
            make_job("target += sum(rep_vector(x, n));", "int n = 1; n = 1001;"), "failed"
        )
        assert "the limit is 1000" in failed_job["error"]["detail"]
        loops = "".join(f"for (i{level} in 1:1) " for level in range(199))
        service.run_job(make_job(loops + "target += x" + " + 1" * 1999 + ";"))
    finally:
        service.stop()


def test_a_full_disk_rejects_new_jobs_and_keeps_existing_ones_usable(tmp_path, redis_url):
    settings = Settings(store=tmp_path, redis_url=redis_url)
    existing_job = JobManager.from_settings(settings).submit_job(
        SampleSpec.model_validate(load_example("coin"))
    )
    full_disk_settings = settings.model_copy(update={"min_free_space": shutil.disk_usage(tmp_path).total})

    with TestClient(create_app(AppContext(full_disk_settings)), base_url="http://localhost") as http:
        response = http.post("/v1/jobs", content=COIN_BODY)
        assert (response.status_code, "disk is full" in response.text) == (507, True)
        assert [job["id"] for job in http.get("/v1/jobs").json()["jobs"]] == [existing_job.id]
        assert http.post(existing_job.links["cancel"]).json()["status"] == "cancelled"
        assert http.get(existing_job.links["spec"]).status_code == 200
        assert http.delete(existing_job.links["self"]).status_code == 204
    attempt = JobManager.from_settings(full_disk_settings).store.get_attempt(existing_job.id, 1)
    with pytest.raises(StoreFullError):
        attempt.write_part(0, bytes(MAX_RECORD_BYTES + 1))


def test_a_write_that_fails_with_enospc_leaves_no_file(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(StoreFullError):
        FileSystemBlobStore(tmp_path).create("key", b"draws")

    assert not list(tmp_path.iterdir())
