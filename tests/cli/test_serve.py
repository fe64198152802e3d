"""Startup, shutdown and restart of `sledge serve`, on real processes."""

import signal
import socket
import stat
import subprocess
import sys

import pytest

from sledge.spec.limits import MAX_CRASHES
from tests.serving import (
    TIMEOUT_SECONDS,
    get_clean_environment,
    is_alive,
    load_example,
    make_long_running_job,
    wait_until,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def get_startup_error(directory, *arguments, **environment):
    """Run a `sledge` command that must exit with status 1, and return its stderr."""
    command = [sys.executable, "-m", "sledge", *map(str, arguments)]
    result = subprocess.run(
        command,
        cwd=directory,
        env=get_clean_environment() | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_sigint_leaves_no_process_and_a_restart_keeps_every_job(start_service):
    service = start_service("--workers", 1, "--drain-seconds", 0.2)
    finished = service.run_job(load_example("coin"))
    samples = service.read_json(finished, "samples")
    running, queued = service.submit_job(make_long_running_job()), service.submit_job(load_example("coin"))
    service.wait_for_attempt(running)
    descendants = service.list_descendants()

    assert service.stop(signal.SIGINT) == 0
    assert len(descendants) == 4
    assert not any(map(is_alive, descendants))
    assert "Traceback" not in service.log

    service = start_service("--workers", 1, "--drain-seconds", TIMEOUT_SECONDS)
    assert service.read_json(finished) == finished
    assert service.read_json(finished, "samples") == samples
    assert len(service.http.get("/v1/jobs").json()["jobs"]) == 3
    # The shutdown does not count as a crash, so all MAX_CRASHES attempts remain.
    for attempt in range(2, MAX_CRASHES + 1):
        service.wait_for_attempt(running, attempt)
        service.find_job_process().kill()
    service.wait_for_attempt(running, MAX_CRASHES + 1)
    service.cancel_job(running)
    assert service.wait_for_job(queued)["status"] == "succeeded"

    draining = service.submit_job(make_long_running_job(timeout_seconds=0.5))
    wait_until(lambda: service.read_json(draining)["attempts"])
    assert service.stop() == 0
    assert (service.store / "ended" / draining["id"]).exists()


def test_a_non_loopback_host_generates_an_api_key(start_service):
    # Sledge does not recognize this short form as loopback, so the test exposes no port.
    service = start_service("--workers", 0, "--host", "127.1")
    path = service.store / "api-key"
    key = path.read_text().strip()

    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in service.log
    assert key not in service.log
    assert service.http.get("/v1/jobs").status_code == 401
    assert service.http.get("/v1/jobs", headers={"Authorization": f"Bearer {key}"}).status_code == 200


@linux_only
def test_the_api_never_loads_llvm(service):
    service.read_json(service.run_job(load_example("eight_schools")), "summary", prob=0.5)
    api, worker = (
        " ".join(mapped.path for mapped in service.find_child(name).memory_maps())
        for name in ("sledge_service", "sledge_worker")
    )

    for library in ("/llvmlite/", "/numba/"):
        assert library in worker
        assert library not in api


def test_startup_errors_name_their_cause_without_a_traceback(tmp_path, service):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "--port" in get_startup_error(tmp_path, "serve", "--port", occupied_socket.getsockname()[1])
    assert "apt install redis-server" in get_startup_error(tmp_path, "serve", "--port", 0, PATH="")
    assert "SLEDGE_WORKERS" in get_startup_error(tmp_path, "serve", SLEDGE_WORKERS="many")
    assert "another `sledge serve`" in get_startup_error(
        tmp_path, "serve", "--port", 0, "--store", service.store
    )
    assert "sesame" not in get_startup_error(tmp_path, "serve", SLEDGE_API_KEYS="sesame")
    assert "--redis-url" in get_startup_error(tmp_path, "worker")
    assert "cannot use the Redis" in get_startup_error(
        tmp_path, "worker", "--redis-url", f"unix://{tmp_path}/none"
    )
