"""Monitoring of a running job: lease renewal, progress, cancellation, the timeout and the memory limit."""

import logging
import os
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from http import HTTPStatus

from redis import RedisError

from sledge.errors import SledgeError
from sledge.logs import JobLogAdapter
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.lease import Lease
from sledge.scheduling.processes import get_peak_memory
from sledge.spec.limits import LEASE_RENEWAL_INTERVAL_SECONDS, MONITOR_INTERVAL_SECONDS, STOP_GRACE_SECONDS
from sledge.spec.problems import ProblemDetails
from sledge.spec.settings import Settings
from sledge.spec.status import Job
from sledge.storage.blob_store import StoreError, StoreFullError
from sledge.tasks.execution import JobRunner

from .errors import make_internal_error, make_memory_limit_error, make_timeout_error

log = logging.getLogger(__name__)

_STORE_POLL_INTERVAL_SECONDS = LEASE_RENEWAL_INTERVAL_SECONDS


class _IntervalTimer:
    """A polled timer that fires at most once every `interval_seconds`."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._reset_at = time.monotonic()

    def reset_if_elapsed(self) -> bool:
        """Return whether the interval has elapsed, and if so start the next one."""
        now = time.monotonic()
        has_elapsed = now - self._reset_at >= self._interval_seconds
        if has_elapsed:
            self._reset_at = now
        return has_elapsed


class JobMonitor:
    """Supervises one attempt from the main thread, while `runner` executes the job on another thread."""

    def __init__(self, job_manager: JobManager, job: Job, lease: Lease, runner: JobRunner) -> None:
        self._job_manager = job_manager
        self._job = job
        self._lease = lease
        self._runner = runner
        self._lease_renewal_timer = _IntervalTimer(LEASE_RENEWAL_INTERVAL_SECONDS)
        self._store_poll_timer = _IntervalTimer(_STORE_POLL_INTERVAL_SECONDS)

    def monitor_until_done(self, timeout_seconds: float, settings: Settings) -> Job:
        """Start the job, and return its final state once it completes or has to be stopped.

        The job is stopped on cancellation, at the memory limit `settings.max_job_memory`, and at the timeout,
        which is the lower of `timeout_seconds` and `settings.max_job_seconds`.
        """
        deadline = time.monotonic() + min(timeout_seconds, settings.max_job_seconds)
        with suppress(RedisError):
            self._publish_progress()
        future = self._runner.start()
        while not wait([future], min(MONITOR_INTERVAL_SECONDS, deadline - time.monotonic())).done:
            if get_peak_memory() > settings.max_job_memory:
                # There is no grace period at the memory limit, because the job could keep allocating.
                self._runner.cancel()
                return self._get_job_state().with_final_status("failed", make_memory_limit_error(settings))
            has_cancel_signal = False
            # The job continues during a Redis outage: the store alone ensures exactly-once completion.
            with suppress(RedisError):
                self._renew_lease_if_due()
                self._publish_progress()
                has_cancel_signal = self._job_manager.has_cancel_signal(self._job.id)
            if has_cancel_signal or self._poll_store_for_cancellation():
                return self._stop_gracefully(future).with_final_status("cancelled")
            if time.monotonic() >= deadline:
                timeout_error = make_timeout_error(timeout_seconds, settings)
                return self._stop_gracefully(future).with_final_status("failed", timeout_error)
        if error := future.exception():
            return self._get_job_state().with_final_status("failed", self._convert_exception(error))
        return (
            self._get_job_state().with_fields(converged=self._runner.converged).with_final_status("succeeded")
        )

    def _renew_lease_if_due(self) -> None:
        """Renew the lease once in each lease renewal interval. Exit the process if the lease is lost."""
        if self._lease_renewal_timer.reset_if_elapsed() and not self._lease.acquire_or_renew():
            JobLogAdapter(log, self._job.id).warning("lost its lease to another process")
            os._exit(0)

    def _publish_progress(self) -> None:
        """Write the job's current progress and timings to the Redis index."""
        self._job_manager.index.update_job(self._get_job_state())

    def _poll_store_for_cancellation(self) -> bool:
        """Return whether the store marks the job as cancelled or deleted, in case Redis lost the signal.

        Return False between poll intervals, and while the store is unavailable.
        """
        if self._store_poll_timer.reset_if_elapsed():
            with suppress(StoreError):
                return self._job_manager.is_cancelled_or_deleted(self._job.id)
        return False

    def _stop_gracefully(self, future: Future[bool]) -> Job:
        """Cancel the runner, wait up to `STOP_GRACE_SECONDS` for its `future`, and return the job's state."""
        self._runner.cancel()
        # A thread that outlives the grace period ends when the process exits.
        wait([future], STOP_GRACE_SECONDS)
        return self._get_job_state()

    def _get_job_state(self) -> Job:
        """Return the job with the runner's latest progress, timings and gradient evaluation count."""
        runner = self._runner
        return self._job.with_fields(
            progress=runner.latest_progress,
            timings=runner.timings,
            gradient_evaluations=runner.gradient_evaluations,
        )

    def _convert_exception(self, error: BaseException) -> ProblemDetails:
        """Convert the exception `error` from the job thread to the job's `error` field.

        A StoreError other than a full disk is re-raised, so that the job is retried instead of failed.
        """
        if isinstance(error, SledgeError):
            return ProblemDetails.from_problems(error.problems)
        if isinstance(error, StoreFullError):
            return ProblemDetails.from_status(HTTPStatus.INSUFFICIENT_STORAGE, f"{error.strerror}.")
        if isinstance(error, StoreError):
            raise error
        if not self._job_manager.store.is_deleted(self._job.id):
            JobLogAdapter(log, self._job.id).error("raised an internal error", exc_info=error)
        if isinstance(error, MemoryError):
            detail = "The worker ran out of memory."
        elif isinstance(error, OSError):
            detail = f"A system call failed on the worker: {error.strerror}."
        else:
            detail = "Internal error while running this job. The worker's log has the cause."
        return make_internal_error(detail)
