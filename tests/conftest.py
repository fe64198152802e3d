import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.serving")

from tests.serving import ServiceProcess, wait_until  # noqa: E402


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `sledge serve` process, shared by the tests that do not disrupt it.

    Its one worker runs jobs in order.
    """
    service_process = ServiceProcess(
        tmp_path_factory.mktemp("service"), "--workers", 1, "--max-body-size", "1MiB"
    )
    yield service_process
    service_process.stop()


@pytest.fixture
def start_service(tmp_path):
    """A function that starts a `sledge serve` process for this test alone. Teardown stops the process."""
    processes = []

    def start_process(*options, environment=None):
        processes.append(ServiceProcess(tmp_path, *options, environment=environment))
        return processes[-1]

    yield start_process
    for process in processes:
        process.stop()


@pytest.fixture
def redis_url():
    """The URL of an empty Redis server that is private to the test."""
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        socket_path = Path(directory, "redis.sock")
        command = [executable, "--port", "0", "--unixsocket", socket_path, "--save", ""]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
            wait_until(socket_path.exists)
            yield f"unix://{socket_path}"
            server.kill()
