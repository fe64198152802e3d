"""An RQ worker that pre-forks its job process, and keeps job state in the store instead of in RQ."""

import logging
import time
from contextlib import suppress
from math import inf
from types import FrameType

import rq
from redis import RedisError
from redis.client import Pipeline
from rq.exceptions import StopRequested
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer

from sledge.logs import JobLogAdapter
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.job_queue import QueueMessage, parse_job_id
from sledge.spec.limits import (
    MIN_RESTART_INTERVAL_SECONDS,
    MONITOR_INTERVAL_SECONDS,
    REDIS_TIMEOUT_SECONDS,
    WORKER_HEARTBEAT_INTERVAL_SECONDS,
)
from sledge.spec.settings import Settings
from sledge.storage.blob_store import StoreError

from .job_process import JobProcess

log = logging.getLogger(__name__)


class PreforkWorker(rq.Worker):
    """Passes each queue message to a pre-forked `JobProcess`, and recovers the job if that is killed."""

    max_connection_wait_time = MIN_RESTART_INTERVAL_SECONDS

    def __init__(self, job_manager: JobManager, settings: Settings) -> None:
        super().__init__(
            [job_manager.queue.rq_queue],
            connection=job_manager.redis,
            job_class=QueueMessage,
            serializer=JSONSerializer,
        )
        self._job_manager = job_manager
        self._settings = settings
        self._is_busy = False
        self._drain_deadline = inf
        self._last_heartbeat_at = -inf
        self._job_process: JobProcess | None = JobProcess(job_manager, settings)

    @property
    def dequeue_timeout(self) -> int:
        return WORKER_HEARTBEAT_INTERVAL_SECONDS

    @property
    def connection_timeout(self) -> int:
        return REDIS_TIMEOUT_SECONDS

    def subscribe(self) -> None:
        """Disable RQ's command channel, whose thread would make forking unsafe and exit slow."""

    def check_for_suspension(self, burst: bool) -> None:
        """Disable RQ's suspension check, which would stop the worker whenever Redis is unavailable."""

    def set_state(self, state: str, pipeline: Pipeline | None = None) -> None:
        """Disable RQ's worker state updates, which would stop the worker whenever Redis is unavailable."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Send a worker heartbeat, rate-limited because RQ calls this three times for each job."""
        if time.monotonic() - self._last_heartbeat_at >= WORKER_HEARTBEAT_INTERVAL_SECONDS / 2:
            self._last_heartbeat_at = time.monotonic()
            with suppress(RedisError):
                super().heartbeat(timeout, pipeline)
                self._job_manager.record_worker_heartbeat(self.name, is_alive=True)

    def execute_job(self, job: RqJob, queue: rq.Queue) -> None:
        """Run the queue message `job` in the job process. Pre-fork a replacement if the process exits."""
        self._is_busy = True
        job_id = parse_job_id(job.id)
        owner = self._get_job_owner(job_id)
        if not (self._job_process and self._job_process.can_serve_owner(owner)):
            self._terminate_job_process()
            self._job_process = JobProcess(self._job_manager, self._settings)
        job_process = self._job_process
        job_process.submit_job(job.id, owner)
        with suppress(RedisError):
            self._job_manager.queue.acknowledge_message(job)
        self._wait_for_job_process(job_process, job_id)
        if not job_process.is_reusable():
            self._job_process = None
            if fatal_signal := job_process.reap_process():
                with suppress(RedisError, StoreError):  # On failure, the reconciler recovers the job later.
                    self._recover_killed_job(job.id, fatal_signal)
            if not self._stop_requested:
                self._job_process = JobProcess(self._job_manager, self._settings)
        self._is_busy = False

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """Begin a graceful shutdown.

        A job still running after `drain_seconds` is killed, and restarts from scratch.
        """
        if self._stop_requested:
            return
        self._stop_requested = True
        self._drain_deadline = time.monotonic() + self._settings.drain_seconds
        if not self._is_busy:
            raise StopRequested

    def teardown(self) -> None:
        """Terminate the job process and deregister this worker."""
        self._terminate_job_process()
        with suppress(RedisError):
            self._job_manager.record_worker_heartbeat(self.name, is_alive=False)
            super().teardown()  # type: ignore[no-untyped-call]

    def _get_job_owner(self, job_id: str) -> str | None:
        """Return the owner of `job_id`, or None if the job is not indexed or Redis is unavailable."""
        with suppress(RedisError):
            indexed_job = self._job_manager.index.get_job(job_id)
            return indexed_job.owner if indexed_job else None
        return None

    def _terminate_job_process(self) -> None:
        if self._job_process:
            self._job_process.kill()
            self._job_process.reap_process()

    def _wait_for_job_process(self, job_process: JobProcess, job_id: str) -> None:
        """Wait for `job_process` to finish `job_id`, sending heartbeats.

        Kill the process at the drain deadline, or if another process has finished or deleted the job.
        """
        checked_at = time.monotonic()
        while not job_process.wait_until_done(MONITOR_INTERVAL_SECONDS):
            if time.monotonic() >= self._drain_deadline:
                job_process.kill()
            elif time.monotonic() - checked_at >= WORKER_HEARTBEAT_INTERVAL_SECONDS:
                checked_at = time.monotonic()
                self.heartbeat()
                if self._is_job_finished(
                    job_id
                ):  # The process is hung, and another one has finalized the job.
                    job_process.kill()

    def _is_job_finished(self, job_id: str) -> bool:
        """Return whether the store shows `job_id` as finished or deleted.

        Return False if the store is unavailable.
        """
        with suppress(StoreError):
            job = self._job_manager.store.get_job(job_id)
            return job is None or job.is_finished
        return False

    def _recover_killed_job(self, message_id: str, fatal_signal: int) -> None:
        """Release the killed job process's lease and recover its job, without waiting for lease expiry.

        A kill at the drain deadline is recorded as an interruption, so that it does not count as a crash.
        """
        job_id = parse_job_id(message_id)
        lease = self._job_manager.make_lease(job_id, holder=message_id)
        if time.monotonic() < self._drain_deadline:
            JobLogAdapter(log, job_id).warning("process was killed by signal %d", fatal_signal)
        elif lease.acquire_or_renew():
            JobLogAdapter(log, job_id).info("was interrupted by a shutdown")
            self._job_manager.store.mark_interrupted(job_id)
        lease.release()
        self._job_manager.recover_job(job_id)
