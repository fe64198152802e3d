"""Admission control: queue limits, per-owner quotas and idempotency keys."""

from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from redis import RedisError

from sledge.errors import InvalidJobError, Problem
from sledge.scheduling.job_manager import JobManager, make_job
from sledge.spec.kinds import AnySpec
from sledge.spec.settings import Settings
from sledge.spec.status import Job
from sledge.storage.job_store import IdempotencyRecord

_KEY_REUSED_MESSAGE = (
    "This Idempotency-Key was already used with a different body. Use a new key for a new job."
)


class QueueFullError(Exception):
    """The queue, or the owner's quota of unfinished jobs, is full."""


@dataclass(frozen=True)
class IdempotentRequest:
    """A request with an idempotency key: hashes of its owner and key, and of its body (`fingerprint`)."""

    key_hash: str
    fingerprint: str

    @classmethod
    def from_key(cls, owner: str, key: str, body: bytes) -> Self:
        return cls(sha256(f"{owner}/{key}".encode()).hexdigest(), sha256(body).hexdigest())


class AdmissionController:
    """Decides whether a request creates a job, returns an existing job or is rejected."""

    def __init__(self, job_manager: JobManager, settings: Settings) -> None:
        self._job_manager = job_manager
        self._settings = settings

    def check_capacity(self, owner: str) -> None:
        """Raise StoreFullError if the disk is full, or QueueFullError if the queue or `owner`'s quota is."""
        self._job_manager.store.blob_store.check_free_space()
        # While Redis is unavailable the jobs cannot be counted, and the request is admitted.
        with suppress(RedisError):
            owner_counts = self._job_manager.index.count_jobs_by_status(owner)
            if owner_counts["queued"] + owner_counts["running"] >= (
                limit := self._settings.max_jobs_per_owner
            ):
                raise QueueFullError(
                    f"You have reached the limit of {limit:,} unfinished jobs (--max-jobs-per-owner)."
                )
            if self._job_manager.index.count_jobs_by_status()["queued"] >= (
                limit := self._settings.max_queued_jobs
            ):
                raise QueueFullError(
                    f"The queue has reached its limit of {limit:,} jobs (--max-queued-jobs)."
                )

    def find_existing_job(self, request: IdempotentRequest) -> Job | None:
        """Return the current state of the job that an earlier `request` with the same key created, if any."""
        record = self._get_idempotency_record(request)
        return self._get_current_job(record.job.id) if record else None

    def admit_job(self, spec: AnySpec, owner: str, request: IdempotentRequest | None) -> Job:
        """Create and enqueue a job for `spec`.

        Concurrent calls with the same idempotent `request` share one job.
        """
        if not request:
            return self._job_manager.submit_job(spec, owner)
        while not (record := self._get_idempotency_record(request)):
            new_record = IdempotencyRecord(fingerprint=request.fingerprint, job=make_job(spec, owner))
            self._job_manager.store.create_idempotency_record(request.key_hash, new_record)
        # The request that created the record may have crashed, so any request with the key completes the
        # job's creation.
        return self._get_current_job(record.job.id) or self._job_manager.accept_job(record.job, spec)

    def _get_idempotency_record(self, request: IdempotentRequest) -> IdempotencyRecord | None:
        """Return the record for `request`'s key, discarding it if its job was deleted.

        Raise InvalidJobError if the key was used with a different body.
        """
        store = self._job_manager.store
        record = store.get_idempotency_record(request.key_hash)
        if record and store.is_deleted(record.job.id):
            store.delete_idempotency_record(request.key_hash, record.job.id)
            return None
        if record and record.fingerprint != request.fingerprint:
            raise InvalidJobError(Problem(_KEY_REUSED_MESSAGE, "/header/Idempotency-Key"))
        return record

    def _get_current_job(self, job_id: str) -> Job | None:
        """Return the state of `job_id` from the index, or from the store on a miss or a Redis error."""
        try:
            return self._job_manager.index.get_job(job_id) or self._job_manager.store.get_job(job_id)
        except RedisError:
            return self._job_manager.store.get_job(job_id)
