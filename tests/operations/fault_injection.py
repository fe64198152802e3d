"""Faults to inject while a job runs. Each fault function returns once the deployment is able to recover."""

import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from sledge.scheduling.redis_client import create_redis_client
from tests.serving import ServiceProcess, is_alive, load_example, wait_until

REDIS_OUTAGE_SECONDS = 10
"""The minimum duration of an outage. It exceeds the duration of a lease."""
SLOW_JOB = load_example("coin", seed=7, chains=2, draws=200, thin=10_000)

_PAUSE_HOOK_DIRECTORY = Path(__file__).with_name("pause_hook")


class Deployment:
    """A service with one worker, and an external Redis server that can be stopped and restarted."""

    def __init__(self, directory, redis_directory):
        self.directory = directory
        self.socket_path = Path(redis_directory, "redis.sock")
        self._pause_file = directory.resolve() / "pause"
        self.start_redis()
        self.start_service()

    def start_redis(self):
        executable = shutil.which("redis-server") or shutil.which("valkey-server")
        command = [executable, "--port", "0", "--unixsocket", self.socket_path, "--save", ""]
        self.redis = subprocess.Popen(command, cwd=self.socket_path.parent, stdout=subprocess.DEVNULL)
        wait_until(self.socket_path.exists)

    def stop_redis(self):
        self.redis.kill()
        self.redis.wait()
        self.socket_path.unlink()

    def execute_redis_command(self, command):
        with create_redis_client(f"unix://{self.socket_path}") as redis:
            return redis.execute_command(command)

    def start_service(self):
        options = ("--workers", 1, "--redis-url", f"unix://{self.socket_path}")
        environment = {"PYTHONPATH": str(_PAUSE_HOOK_DIRECTORY), "TEST_PAUSE_FILE": str(self._pause_file)}
        self.service = ServiceProcess(self.directory, *options, environment=environment)

    def start_sampling_job(self):
        """Submit `SLOW_JOB`, and return it after its warm-up. It cannot finish until `allow_completion`."""
        self._pause_file.touch()
        job = self.service.submit_job(SLOW_JOB)
        wait_until(
            lambda: self.service.read_json(job)["progress"]["phase"] not in ("queued", "compile", "warmup")
        )
        assert self.service.read_json(job)["status"] == "running"
        return job

    def allow_completion(self):
        """Remove the pause file, so that jobs can store their reports and finish."""
        self._pause_file.unlink(missing_ok=True)

    def wait_for_final_state(self, job):
        """Allow `job` to finish, and return its final state, retrying through API and Redis restarts."""

        def is_finished():
            with suppress(httpx.TransportError):  # Killing the API resets its open connections.
                return self.service.get_link(job).json().get("finished_at")

        self.allow_completion()
        wait_until(is_finished)
        return self.service.read_json(job)


@contextmanager
def run_deployment(directory):
    """Yield a `Deployment` with its store in `directory`, and stop its processes on exit."""
    with tempfile.TemporaryDirectory(dir="/tmp") as redis_directory:
        deployment = Deployment(directory, redis_directory)
        try:
            yield deployment
        finally:
            deployment.service.stop()
            deployment.redis.kill()
            deployment.redis.wait()


def kill_job_process(deployment):
    process = deployment.service.find_job_process()
    process.kill()
    wait_until(lambda: not is_alive(process))


def kill_worker(deployment):
    """Kill the worker, and wait for the parent death signal to kill its job process."""
    orphan = deployment.service.find_job_process()
    deployment.service.find_child("sledge_worker").kill()
    wait_until(lambda: not is_alive(orphan))


def kill_api(deployment):
    api = deployment.service.find_child("sledge_service")
    api.kill()
    wait_until(lambda: not is_alive(api))


def kill_service(deployment):
    """Kill the supervisor, wait for all of its descendants to exit, and start the service again."""
    descendants = deployment.service.list_descendants()
    deployment.service.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, descendants)))
    deployment.start_service()


def simulate_redis_outage(deployment):
    """Stop Redis until the running job has stored its final state, and restart it from a snapshot."""
    finished_directory = deployment.service.store / "ended"
    finished_before = set(finished_directory.glob("[!.]*"))
    deployment.execute_redis_command("SAVE")
    deployment.stop_redis()
    deployment.allow_completion()
    time.sleep(REDIS_OUTAGE_SECONDS)
    wait_until(lambda: set(finished_directory.glob("[!.]*")) - finished_before)
    assert deployment.service.http.get("/readyz").status_code == 503
    deployment.start_redis()


def flush_redis(deployment):
    deployment.execute_redis_command("FLUSHALL")


EXPECTED_ATTEMPTS = {
    kill_job_process: 2,
    kill_worker: 2,
    kill_api: 1,
    kill_service: 2,
    simulate_redis_outage: 1,
    flush_redis: 1,
}
"""For each fault, the number of attempts that the job which was running needs."""
