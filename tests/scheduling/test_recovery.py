"""Exactly-once completion and recovery, when Redis loses data or receives stale writes."""

from datetime import timedelta

import pytest
import rq
from rq.serializers import JSONSerializer

from sledge.scheduling.job_index import IndexRebuildingError
from sledge.scheduling.job_manager import JobManager, UnknownJobError, make_job
from sledge.scheduling.job_queue import ENTRY_POINT, QueueMessage
from sledge.scheduling.reconciler import Reconciler
from sledge.scheduling.redis_client import create_redis_client
from sledge.spec.job import SampleSpec
from sledge.spec.limits import RECONCILE_BATCH_SIZE
from sledge.spec.settings import DEFAULT_OWNER, Settings
from sledge.spec.status import JobQuery
from tests.serving import load_example

SPEC = SampleSpec.model_validate(load_example("coin"))


@pytest.fixture
def job_manager(tmp_path, redis_url, monkeypatch):
    """A manager on an empty store and Redis. Its leases do not expire during a test."""
    monkeypatch.setattr("sledge.scheduling.lease.LEASE_SECONDS", 3600)
    return JobManager.from_settings(Settings(store=tmp_path, redis_url=redis_url))


def get_indexed_statuses(job_manager):
    return {job.id: job.status for job in job_manager.index.list_jobs(DEFAULT_OWNER, JobQuery()).jobs}


def test_the_first_final_state_wins(job_manager):
    job = job_manager.submit_job(SPEC)

    job_manager.finish_job(job.with_final_status("cancelled"))
    job_manager.finish_job(job.with_final_status("succeeded"))
    job_manager.index.put_job(job.with_fields(status="running"))

    assert job_manager.get_job(job.id).status == job_manager.store.get_job(job.id).status == "cancelled"
    assert job_manager.store.list_active_job_ids() == []


def test_only_the_winning_attempt_keeps_its_draws(job_manager):
    job = job_manager.submit_job(SPEC)
    first, second = (job_manager.store.get_attempt(job.id, attempt_number) for attempt_number in (1, 2))
    for attempt in (first, second):
        attempt.write_part(0, b"draws")

    job_manager.finish_job(job.with_fields(attempts=1).with_final_status("succeeded"))
    job_manager.finish_job(job.with_fields(attempts=2).with_final_status("succeeded"))

    assert (len(first.get_part_readers()), len(second.get_part_readers())) == (1, 0)


def test_a_late_worker_cannot_recreate_a_deleted_job(job_manager, tmp_path):
    job = job_manager.submit_job(SPEC)
    assert job_manager.make_lease(job.id).acquire_or_renew()
    job_manager.delete_job(job.id)
    job_manager.redis.flushall()

    job_manager.store.get_attempt(job.id, 1).write_part(0, b"draws")
    job_manager.finish_job(job.with_fields(attempts=1).with_final_status("succeeded"))

    with pytest.raises(UnknownJobError):
        job_manager.get_job(job.id)
    assert [path.parent.name for path in tmp_path.glob(f"*/{job.id}")] == ["deleted"]


def test_a_flushed_redis_is_rebuilt_with_cancellations_and_deletions(job_manager):
    succeeded, queued, cancelled, deleted = (job_manager.submit_job(SPEC) for _ in range(4))
    job_manager.finish_job(succeeded.with_final_status("succeeded"))
    assert job_manager.make_lease(cancelled.id).acquire_or_renew()
    job_manager.cancel_job(cancelled.id)
    job_manager.delete_job(deleted.id)
    job_manager.redis.flushall()

    assert job_manager.get_job(succeeded.id).status == "succeeded"
    Reconciler(job_manager).run_once()

    assert get_indexed_statuses(job_manager) == {
        succeeded.id: "succeeded",
        queued.id: "queued",
        cancelled.id: "cancelled",
    }
    assert job_manager.queue.get_queued_job_ids() == {queued.id}


def test_only_a_job_that_is_neither_queued_nor_leased_is_requeued(job_manager):
    leased, orphaned = job_manager.submit_job(SPEC), job_manager.submit_job(SPEC)
    job_manager.queue.rq_queue.empty()
    queued = job_manager.submit_job(SPEC)
    assert job_manager.make_lease(leased.id).acquire_or_renew()

    Reconciler(job_manager).run_once()

    assert job_manager.queue.get_queued_job_ids() == {queued.id, orphaned.id}
    assert len(job_manager.queue.rq_queue) == 2


def test_the_reconciler_publishes_a_stored_but_unpublished_final_state(job_manager):
    reconciler = Reconciler(job_manager)
    reconciler.run_once()
    job = job_manager.submit_job(SPEC)
    job_manager.queue.rq_queue.empty()
    job_manager.store.write_final_state(job.with_final_status("succeeded"))

    reconciler.run_once()
    reconciler.run_once()

    assert get_indexed_statuses(job_manager) == {job.id: "succeeded"}
    assert job_manager.queue.get_queued_job_ids() == set()


def test_a_job_is_accepted_while_redis_is_unavailable(job_manager, tmp_path):
    job = JobManager(job_manager.store, create_redis_client(f"unix://{tmp_path}/none")).submit_job(SPEC)

    Reconciler(job_manager).run_once()

    assert job_manager.queue.get_queued_job_ids() == {job.id}


def test_the_index_is_rebuilt_newest_first_and_never_returns_an_incomplete_page(job_manager):
    stored_jobs = [
        make_job(SPEC, DEFAULT_OWNER).with_final_status("succeeded")
        for _ in range(2 * RECONCILE_BATCH_SIZE + 1)
    ]
    for job in stored_jobs:
        job_manager.store.blob_store.create(f"ended/{job.id}", job.model_dump_json().encode(), durable=False)
    newest_first = [job.id for job in reversed(stored_jobs)]

    def list_job_ids(limit):
        return [job.id for job in job_manager.index.list_jobs(DEFAULT_OWNER, JobQuery(limit=limit)).jobs]

    first = Reconciler(job_manager)
    assert first.run_once()
    assert list_job_ids(50) == newest_first[:50]
    with pytest.raises(IndexRebuildingError):
        list_job_ids(1000)
    assert job_manager.get_job(stored_jobs[0].id) == stored_jobs[0]

    first.release_leadership()
    second = Reconciler(job_manager)
    assert second.run_once()
    job_manager.redis.flushall()
    while second.run_once():
        pass
    assert list_job_ids(1000) == newest_first


def test_only_finished_jobs_past_a_retention_period_are_deleted(job_manager):
    old, recent, queued = (job_manager.submit_job(SPEC) for _ in range(3))
    job_manager.finish_job(
        old.with_final_status("succeeded").with_fields(finished_at=old.created_at - timedelta(days=2))
    )
    job_manager.finish_job(recent.with_final_status("succeeded"))

    for retention_days, expected_jobs in ((None, [old, recent, queued]), (1, [recent, queued])):
        reconciler = Reconciler(job_manager, retention_days)
        reconciler.run_once()
        reconciler.release_leadership()
        assert (
            set(get_indexed_statuses(job_manager))
            == set(job_manager.store.blob_store.list_keys("jobs"))
            == {job.id for job in expected_jobs}
        )


def test_a_lease_has_one_holder(job_manager):
    first, second = job_manager.make_lease("job"), job_manager.make_lease("job")

    assert (first.acquire_or_renew(), first.acquire_or_renew()) == (True, True)
    assert (second.acquire_or_renew(), second.release()) == (False, False)
    assert (first.release(), second.acquire_or_renew()) == (True, True)


def test_a_worker_runs_a_job_whichever_function_its_message_names(job_manager, start_service, redis_url):
    job = job_manager.submit_job(SPEC)
    job_manager.queue.rq_queue.empty()
    message_id = f"{job.id}-00000000"
    job_manager.queue.rq_queue.enqueue_call("no_such_module.no_such_function", job_id=message_id)
    # Only this message can acquire the lease, so the reconciler cannot be what starts the job.
    assert job_manager.make_lease(job.id, holder=message_id).acquire_or_renew()

    service = start_service("--workers", 1, "--redis-url", redis_url, "--store", ".")

    assert service.wait_for_job(job.model_dump())["status"] == "succeeded"


def test_queue_messages_cannot_run_other_functions_or_callbacks(job_manager):
    unrestricted_queue = rq.Queue(
        job_manager.queue.rq_queue.name, job_manager.redis, serializer=JSONSerializer
    )
    callback = rq.Callback("os.getpid")
    foreign_message = unrestricted_queue.enqueue("os.getpid")
    entry_point_message = unrestricted_queue.enqueue(
        ENTRY_POINT,
        on_success=callback,
        on_failure=callback,
        on_stopped=callback,
        webhooks=[rq.Webhook("http://receiver.invalid/", "finished")],
    )
    foreign_message, entry_point_message = (
        QueueMessage.fetch(job.id, job_manager.redis, JSONSerializer)
        for job in (foreign_message, entry_point_message)
    )

    with pytest.raises(PermissionError):
        foreign_message.perform()
    assert (
        entry_point_message.success_callback,
        entry_point_message.failure_callback,
        entry_point_message.stopped_callback,
    ) == (None, None, None)
    assert entry_point_message.webhooks == []
