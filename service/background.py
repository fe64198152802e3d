"""The API's background tasks: the pub/sub listener, the reconciler and the webhook dispatcher."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio
from anyio import to_thread
from fastapi import FastAPI
from redis import RedisError

from sledge.logs import JobLogAdapter
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.reconciler import Reconciler
from sledge.spec.limits import (
    MAX_CONCURRENT_WEBHOOKS,
    RECONCILE_INTERVAL_SECONDS,
    WEBHOOK_POLL_INTERVAL_SECONDS,
)
from sledge.spec.status import Job
from sledge.spec.webhook import Webhook, WebhookAttempt
from sledge.storage.blob_store import StoreError

from .context import AppContext
from .webhooks import WebhookSender

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
    """Run the background tasks for the lifespan of `app`, after one initial reconciliation."""
    context: AppContext = app.state.context
    reconciler = Reconciler(context.job_manager, context.settings.retention_days)
    dispatcher = _WebhookDispatcher(context.job_manager, WebhookSender(context.settings.webhook_networks))
    await _run_reconciler_once(reconciler)
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(context.notifier.run_listener_loop)
        task_group.start_soon(_run_reconciler_loop, reconciler)
        task_group.start_soon(dispatcher.run_dispatch_loop)
        yield
        task_group.cancel_scope.cancel()
    with suppress(RedisError):
        reconciler.release_leadership()


async def _run_reconciler_loop(reconciler: Reconciler) -> None:
    """Run `reconciler` periodically, and without a pause while it has work remaining."""
    while True:
        if not await _run_reconciler_once(reconciler):
            await anyio.sleep(RECONCILE_INTERVAL_SECONDS)


async def _run_reconciler_once(reconciler: Reconciler) -> bool:
    """Run one reconciliation batch on a thread, logging any error. Return whether work remains."""
    with _log_and_suppress_errors("Reconciliation"):
        return await to_thread.run_sync(reconciler.run_once)
    return False


class _WebhookDispatcher:
    """Claims due webhooks from the outbox and sends them concurrently."""

    def __init__(self, job_manager: JobManager, sender: WebhookSender) -> None:
        self._job_manager = job_manager
        self._sender = sender
        self._in_flight_count = 0

    async def run_dispatch_loop(self) -> None:
        """Poll the outbox indefinitely, keeping up to `MAX_CONCURRENT_WEBHOOKS` deliveries in flight."""
        async with anyio.create_task_group() as task_group:
            while True:
                await anyio.sleep(WEBHOOK_POLL_INTERVAL_SECONDS)
                with suppress(RedisError):  # The reconciler logs Redis outages.
                    free_slots = MAX_CONCURRENT_WEBHOOKS - self._in_flight_count
                    for job_id in await to_thread.run_sync(
                        self._job_manager.outbox.claim_due_webhooks, free_slots
                    ):
                        self._in_flight_count += 1
                        task_group.start_soon(self._deliver_webhook, job_id)

    async def _deliver_webhook(self, job_id: str) -> None:
        """Send the claimed webhook of `job_id` if it is due, and record the attempt."""
        with _log_and_suppress_errors("Webhook delivery"):
            if delivery := await to_thread.run_sync(self._get_due_delivery, job_id):
                await to_thread.run_sync(
                    self._record_attempt, job_id, await self._sender.send_webhook(*delivery)
                )
        self._in_flight_count -= 1

    def _get_due_delivery(self, job_id: str) -> tuple[Webhook, Job] | None:
        """Return the webhook and final state of `job_id` if a delivery is due.

        Unschedule it if the job is unfinished.
        """
        store, outbox = self._job_manager.store, self._job_manager.outbox
        job = store.get_job(job_id)
        if job and job.is_finished:
            return (webhook, job) if (webhook := outbox.get_due_webhook(job_id)) else None
        outbox.unschedule_webhook(job_id)
        # The job may have finished, and scheduled its webhook, just before it was unscheduled.
        if (job := store.get_job(job_id)) and job.is_finished:
            outbox.schedule_webhook(job_id)
        return None

    def _record_attempt(self, job_id: str, attempt: WebhookAttempt) -> None:
        """Log and store the delivery `attempt`. Purge `job_id` again if it was deleted meanwhile."""
        JobLogAdapter(log, job_id).info(
            "webhook: %s", attempt.detail, extra={"status_code": attempt.status_code}
        )
        self._job_manager.outbox.record_attempt(job_id, attempt)
        if self._job_manager.store.is_deleted(job_id):
            self._job_manager.purge_job(job_id)


@contextmanager
def _log_and_suppress_errors(task_name: str) -> Iterator[None]:
    """Log and suppress any exception from the background task `task_name`, so that its loop continues."""
    try:
        yield
    except (RedisError, StoreError) as error:
        log.warning("%s is postponed: %s", task_name, error)
    except Exception:
        log.exception("%s failed, and will be retried", task_name)
