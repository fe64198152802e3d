"""Reconciles Redis with the store after a crash or data loss, and enforces the retention period."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sledge.scheduling.job_index import FULLY_INDEXED
from sledge.scheduling.job_manager import JobManager, UnknownJobError
from sledge.scheduling.lease import Lease
from sledge.spec.limits import RECONCILE_BATCH_SIZE


class Reconciler:
    """Rebuilds the index, requeues orphaned jobs and deletes expired ones.

    Every API process has a reconciler. Leader election through a lease lets only one of them run.
    """

    def __init__(self, job_manager: JobManager, retention_days: float | None = None) -> None:
        self._job_manager = job_manager
        self._retention_days = retention_days
        self._leader_lease = Lease(job_manager.redis, "reconciler")
        self._watermark: str | None = None
        self._unindexed_ids: list[str] = []
        self._orphan_candidates: set[str] = set()

    def run_once(self) -> bool:
        """Run one batch of each reconciliation task if this process is the leader.

        Return whether work remains.
        """
        if not self._leader_lease.acquire_or_renew():
            return False
        return any([self._rebuild_index(), self._recover_orphaned_jobs(), self._delete_expired_jobs()])

    def release_leadership(self) -> None:
        """Release the leader lease, so that another reconciler can take over before it expires."""
        self._leader_lease.release()

    def _rebuild_index(self) -> bool:
        """Index one batch of stored jobs, and return whether more remain.

        The newest jobs come first, so that the first page of each listing is available immediately.
        """
        index, store = self._job_manager.index, self._job_manager.store
        watermark = index.get_rebuild_watermark()
        if watermark == FULLY_INDEXED:
            return False
        if not watermark:
            index.begin_rebuild()
            self._job_manager.outbox.schedule_all_webhooks()
            self._orphan_candidates = set(store.list_active_job_ids())
        if not watermark or watermark != self._watermark:
            stored_ids = {*store.list_active_job_ids(), *store.list_finished_job_ids()}
            self._unindexed_ids = sorted(
                job_id for job_id in stored_ids if not watermark or job_id < watermark
            )
        batch = self._unindexed_ids[-RECONCILE_BATCH_SIZE:]
        jobs_by_id = {job_id: store.get_job(job_id) for job_id in batch}
        for job_id in batch:
            if not jobs_by_id[job_id] and store.is_deleted(job_id):
                self._job_manager.purge_job(job_id)
        watermark = batch[0] if len(self._unindexed_ids) > len(batch) else FULLY_INDEXED
        index.add_rebuild_batch(filter(None, jobs_by_id.values()), watermark)
        self._watermark = watermark
        del self._unindexed_ids[-RECONCILE_BATCH_SIZE:]
        return watermark != FULLY_INDEXED

    def _recover_orphaned_jobs(self) -> bool:
        """Recover a batch of active jobs that are neither queued nor leased. Return whether more remain."""
        unqueued_ids = (
            set(self._job_manager.store.list_active_job_ids()) - self._job_manager.queue.get_queued_job_ids()
        )
        # A job that is absent from the queue in only one scan may be in transit to the queue or to a worker.
        orphan_ids, self._orphan_candidates = sorted(unqueued_ids & self._orphan_candidates), unqueued_ids
        recovered_count = 0
        for job_id in orphan_ids:
            recovered_count += self._job_manager.recover_job(job_id)
            if recovered_count == RECONCILE_BATCH_SIZE:
                return True
        return False

    def _delete_expired_jobs(self) -> bool:
        """Delete one batch of jobs that are past the retention period, and return whether more may remain."""
        if self._retention_days is None:
            return False
        cutoff = datetime.now(UTC) - timedelta(days=self._retention_days)
        expired_ids = self._job_manager.index.list_ids_finished_before(cutoff, RECONCILE_BATCH_SIZE)
        for job_id in expired_ids:
            with suppress(UnknownJobError):
                self._job_manager.delete_job(job_id)
        return len(expired_ids) == RECONCILE_BATCH_SIZE
