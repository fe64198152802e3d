"""The S3 blob store, against a real S3 server."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sledge.storage.blob_store import FileSystemBlobStore, StoreError
from sledge.storage.s3 import S3BlobStore
from tests.operations.s3_server import BUCKET, WEED_EXECUTABLE, run_s3_server
from tests.serving import ServiceProcess, SledgeProcess, load_example, make_long_running_job

pytestmark = pytest.mark.skipif(
    not (WEED_EXECUTABLE or os.environ.get("SLEDGE_TESTS_NEED_S3")),
    reason="needs SeaweedFS: scripts/install-seaweedfs",
)


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(params=["file system", "s3"])
def blob_store(request, tmp_path):
    return (
        S3BlobStore(f"s3://{BUCKET}/{tmp_path.name}")
        if request.param == "s3"
        else FileSystemBlobStore(tmp_path)
    )


def test_both_blob_stores_satisfy_the_interface(blob_store):
    assert blob_store.create("a/b/c", b"0123", memoryview(b"456789"))
    assert blob_store.create("a/empty")
    assert blob_store.create("ab/other", b"x")

    assert not blob_store.create("a/b/c", b"again")
    byte_ranges = [(), (7,), (2, 3), (8, 50), (4, 0), (10, 5)]
    assert [blob_store.read("a/b/c", *byte_range) for byte_range in byte_ranges] == [
        b"0123456789",
        b"789",
        b"234",
        b"89",
        b"",
        b"",
    ]
    assert (blob_store.read("a/empty"), blob_store.exists("a/empty"), blob_store.exists("a/none")) == (
        b"",
        True,
        False,
    )
    assert (blob_store.list_keys("a/b"), blob_store.list_keys("none")) == (["c"], [])
    blob_store.delete("a/none")
    blob_store.delete_prefix("a")
    assert blob_store.exists("ab/other")
    with pytest.raises(FileNotFoundError):
        blob_store.read("a/b/c")


def test_exactly_one_concurrent_writer_creates_an_s3_key():
    blob_store = S3BlobStore(f"s3://{BUCKET}/race")
    with ThreadPoolExecutor(3) as executor:
        was_created = list(executor.map(lambda number: blob_store.create("key", bytes([number])), range(3)))

    assert was_created.count(True) == 1
    assert blob_store.read("key") == bytes([was_created.index(True)])


def test_invalid_credentials_raise_store_error(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    with pytest.raises(StoreError, match="Cannot use the S3 store"):
        S3BlobStore(f"s3://{BUCKET}")


def test_two_workers_that_share_only_redis_and_s3_finish_jobs(tmp_path, redis_url, service, request):
    shared_options = ("--redis-url", redis_url, "--store", f"s3://{BUCKET}/shared")

    def start_process(name):
        (directory := tmp_path / name).mkdir()
        command = (
            ServiceProcess(directory, "--workers", 0, *shared_options)
            if name == "api"
            else SledgeProcess(directory, "worker", *shared_options)
        )
        request.addfinalizer(command.stop)
        return command

    with ThreadPoolExecutor() as executor:
        api, *workers = executor.map(start_process, ["api", "first", "second"])
    long_job = api.submit_job(make_long_running_job())
    api.wait_for_draws(long_job)
    job = api.run_job(load_example("eight_schools", seed=3))

    assert {(long_job["id"] in worker.log, job["id"] in worker.log) for worker in workers} == {(1, 0), (0, 1)}
    assert api.cancel_job(long_job)["status"] == "cancelled"
    assert api.read_json(long_job, "summary")
    file_system_job = service.run_job(load_example("eight_schools", seed=3))
    for route in ("samples", "summary", "trace"):
        assert api.read_json(job, route) == service.read_json(file_system_job, route)
    assert all(file.name.startswith("log-") for file in tmp_path.glob("*/*"))
    api.http.delete(job["links"]["self"])
    assert not S3BlobStore(f"s3://{BUCKET}/shared").list_keys(f"jobs/{job['id']}")
