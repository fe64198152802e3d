"""Job state transitions. Each is written to the store first, and then to Redis."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Self

from redis import Redis, RedisError

from sledge.logs import JobLogAdapter
from sledge.scheduling.job_index import JobIndex
from sledge.scheduling.job_queue import JobQueue
from sledge.scheduling.lease import Lease
from sledge.scheduling.redis_client import create_redis_client
from sledge.scheduling.webhook_outbox import WebhookOutbox
from sledge.spec.kinds import AnySpec
from sledge.spec.limits import LEASE_SECONDS, MAX_CRASHES, WORKER_HEARTBEAT_TIMEOUT_SECONDS
from sledge.spec.problems import ProblemDetails
from sledge.spec.settings import DEFAULT_OWNER, Settings
from sledge.spec.status import JOB_ID_PATTERN, Job
from sledge.storage.initialization import open_blob_store
from sledge.storage.job_store import JobStore

# The logger name appears in the documented JSON log records, so it is independent of the module path.
log = logging.getLogger("sledge.jobs.lifecycle")

_WORKERS_KEY = "sledge:workers"
_CRASH_LIMIT_MESSAGE = (
    f"The job's process died {MAX_CRASHES} times, so the job is not retried. It may have run out of memory."
)


class UnknownJobError(LookupError):
    """No job has this id, or the job has been deleted."""


class JobManager:
    """Submits, cancels, deletes, finishes and recovers jobs, across the store, index, queue and outbox."""

    def __init__(self, store: JobStore, redis: Redis) -> None:
        self.store = store
        self.redis = redis
        self.index = JobIndex(redis)
        self.queue = JobQueue(redis)
        self.outbox = WebhookOutbox(store.blob_store, redis)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Open the store and connect to the Redis server that `settings` name."""
        assert settings.redis_url
        return cls(JobStore(open_blob_store(settings)), create_redis_client(settings.redis_url))

    def submit_job(self, spec: AnySpec, owner: str = DEFAULT_OWNER) -> Job:
        """Create a job for `spec` with a new id, store it and enqueue it."""
        return self.accept_job(make_job(spec, owner), spec)

    def accept_job(self, job: Job, spec: AnySpec) -> Job:
        """Store `job` with its `spec` and webhook, then index and enqueue it. This is idempotent."""
        if spec.webhook:
            self.outbox.add_webhook(job.id, spec.webhook)
        if self.store.create_job(job, spec.model_copy(update={"seed": job.seed})):
            JobLogAdapter(log, job.id).info("was accepted", extra={"owner": job.owner})
            # The job is durable. If Redis is unavailable, the reconciler enqueues it later.
            with suppress(RedisError):
                self.index.put_job(job)
                self.queue.enqueue_job(job.id)
        return job

    def get_job(self, job_id: str) -> Job:
        """Return the current state of `job_id` from the index, or else from the store.

        Raise UnknownJobError if absent.
        """
        if re.fullmatch(JOB_ID_PATTERN, job_id) and (
            job := self.index.get_job(job_id) or self.store.get_job(job_id)
        ):
            return job
        raise UnknownJobError(job_id)

    @contextmanager
    def open_job(self, job_id: str) -> Iterator[Job]:
        """Yield the job `job_id` for reading its blobs.

        Raise UnknownJobError if a concurrent delete removes one.
        """
        try:
            yield self.get_job(job_id)
        except FileNotFoundError:
            if self.store.is_deleted(job_id):
                raise UnknownJobError(job_id) from None
            raise

    def cancel_job(self, job_id: str) -> None:
        """Request cancellation of `job_id` unless it has finished. A queued job is cancelled immediately."""
        if not self.get_job(job_id).is_finished:
            self.store.mark_cancelled(job_id)
            self._signal_cancellation(job_id)

    def delete_job(self, job_id: str) -> None:
        """Write the tombstone of `job_id`, remove its index entry and blobs, and stop it if it is running."""
        job = self.get_job(job_id)
        self.store.mark_deleted(job_id)
        self.index.remove_job(job)
        self.purge_job(job_id)
        self._signal_cancellation(job_id)
        JobLogAdapter(log, job_id).info("was deleted")

    def purge_job(self, job_id: str) -> None:
        """Delete the pending webhook and the remaining blobs of the deleted job `job_id`."""
        self.outbox.delete_webhook(job_id)
        self.store.purge_job(job_id)

    def has_cancel_signal(self, job_id: str) -> bool:
        """Return whether Redis holds a cancellation signal for `job_id`.

        This check is cheap, but Redis may lose the signal. `is_cancelled_or_deleted` is authoritative.
        """
        return bool(self.redis.exists(_get_cancel_signal_key(job_id)))

    def is_cancelled_or_deleted(self, job_id: str) -> bool:
        """Return whether the store holds a cancellation marker or a tombstone for `job_id`."""
        return self.store.is_cancelled(job_id) or self.store.is_deleted(job_id)

    def record_worker_heartbeat(self, name: str, *, is_alive: bool) -> None:
        """Register the worker `name` until the heartbeat timeout, or deregister it if `is_alive` is False."""
        now = time.time()
        with self.redis.pipeline(transaction=False) as pipeline:
            pipeline.zadd(_WORKERS_KEY, {name: now + WORKER_HEARTBEAT_TIMEOUT_SECONDS if is_alive else 0})
            pipeline.zremrangebyscore(_WORKERS_KEY, "-inf", now)
            pipeline.execute()

    def count_workers(self) -> int:
        """Return the number of workers with an unexpired heartbeat."""
        return self.redis.zcount(_WORKERS_KEY, time.time(), "+inf")

    def make_lease(self, job_id: str, holder: str | None = None) -> Lease:
        """Return the lease on `job_id` for `holder`, without acquiring it."""
        return Lease(self.redis, job_id, holder)

    def reconcile_job_state(self, job_id: str) -> Job | None:
        """Return the job `job_id` if it needs another attempt. The caller must hold its lease.

        If it is finished, deleted, cancelled or at the crash limit, finalize it and return None.
        """
        job = self.store.get_job(job_id)
        if job is None or job.is_finished:
            self._finalize_job(job_id, job)
            return None
        history = self.store.read_attempt_history(job_id)
        job = job.with_fields(attempts=history.attempt_count)
        if self.store.is_cancelled(job_id):
            self.finish_job(job.with_final_status("cancelled"))
        elif history.crash_count >= MAX_CRASHES:
            self.finish_job(
                job.with_final_status(
                    "failed",
                    ProblemDetails.from_status(HTTPStatus.INTERNAL_SERVER_ERROR, _CRASH_LIMIT_MESSAGE),
                )
            )
        else:
            return job
        return None

    def finish_job(self, job: Job) -> None:
        """Write `job` as the final state unless one is already stored.

        Publish the stored state to the index, and schedule the webhook.
        """
        final_job = self.store.write_final_state(job)
        self._finalize_job(job.id, final_job)
        if final_job is job:
            seconds = (datetime.now(UTC) - job.created_at).total_seconds()
            log_fields = {
                "status": job.status,
                "owner": job.owner,
                "attempts": job.attempts,
                "seconds": seconds,
            }
            JobLogAdapter(log, job.id).info("%s after %.3f s", job.status, seconds, extra=log_fields)

    def recover_job(self, job_id: str) -> bool:
        """Finalize the job `job_id` or requeue it.

        Return False, and do neither, if another process holds its lease.
        """
        lease = self.make_lease(job_id)
        if not lease.acquire_or_renew():
            return False
        try:
            if job := self.reconcile_job_state(job_id):
                self.index.put_job(job)
        finally:
            lease.release()
        if job:
            JobLogAdapter(log, job_id).info("was requeued")
            self.queue.enqueue_job(job_id, at_front=job.attempts > 0)
        return True

    def _signal_cancellation(self, job_id: str) -> None:
        """Signal the worker that runs `job_id` to cancel it, or finalize the job if it is not leased."""
        self.redis.set(_get_cancel_signal_key(job_id), 1, ex=LEASE_SECONDS)
        self.recover_job(job_id)

    def _finalize_job(self, job_id: str, final_job: Job | None) -> None:
        """Publish `final_job` and schedule its webhook, or purge `job_id` if it is deleted.

        Then mark it inactive.
        """
        if final_job:
            self.index.put_job(final_job)
            self.outbox.schedule_webhook(job_id)
            self.store.delete_other_attempts(final_job)
        elif self.store.is_deleted(job_id):
            if indexed_job := self.index.get_job(job_id):
                self.index.remove_job(indexed_job)
            self.purge_job(job_id)
        # This comes last, so that the reconciler repeats the steps above after a crash.
        self.store.remove_active_marker(job_id)


def make_job(spec: AnySpec, owner: str) -> Job:
    """Return the initial state of a job for `spec`, with a new id, and a random seed if `spec` has none."""
    seed = spec.with_seed().seed
    assert seed is not None
    # The timestamp prefix makes ids sort by creation time, which is the order of every listing.
    job_id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"
    return Job(
        id=job_id,
        owner=owner,
        kind=spec.kind,
        name=spec.name,
        labels=spec.labels,
        seed=seed,
        created_at=datetime.now(UTC),
    )


def _get_cancel_signal_key(job_id: str) -> str:
    return f"sledge:stop:{job_id}"
