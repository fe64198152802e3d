"""Processes one queue message in the job process: acquires the lease, runs an attempt, stores the outcome."""

import logging
import re
from datetime import UTC, datetime

from sledge.logs import JobLogAdapter
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.job_queue import parse_job_id
from sledge.scheduling.lease import Lease
from sledge.spec.settings import Settings
from sledge.spec.status import JOB_ID_PATTERN, Job
from sledge.tasks.execution import JobRunner

from .errors import make_internal_error
from .monitor import JobMonitor

log = logging.getLogger(__name__)


def process_message(job_manager: JobManager, settings: Settings, message_id: str) -> bool:
    """Run the job that the queue message `message_id` refers to, if it needs an attempt and is not leased.

    Return whether the job ran and succeeded. Only then is it certain that no job thread is still running.
    """
    job_id = parse_job_id(message_id)
    lease = job_manager.make_lease(job_id, holder=message_id)
    if not (re.fullmatch(JOB_ID_PATTERN, job_id) and lease.acquire_or_renew()):
        return False
    # After an exception, such as a store outage, the lease is left to expire, which delays the retry.
    job = job_manager.reconcile_job_state(job_id)
    final_job = _run_attempt(job_manager, job, lease, settings) if job else None
    if final_job:
        job_manager.finish_job(final_job)
    lease.release()
    return final_job is not None and final_job.status == "succeeded"


def _run_attempt(job_manager: JobManager, job: Job, lease: Lease, settings: Settings) -> Job | None:
    """Run the next attempt of `job` and return its final state, or None if another process has claimed it."""
    attempt = job_manager.store.get_attempt(job.id, job.attempts + 1)
    if not attempt.mark_started():
        return None
    try:
        spec = job_manager.store.load_spec(job.id)
    except FileNotFoundError:
        error = make_internal_error("The job's spec is missing from the store.")
        return job.with_final_status("failed", error)
    runner = JobRunner(spec, attempt, settings.max_stored_size)
    started_at = datetime.now(UTC)
    runner.timings.queued = (started_at - job.created_at).total_seconds()
    running_job = job.with_fields(status="running", started_at=started_at, attempts=attempt.number)
    JobLogAdapter(log, job.id).info("started attempt %d", attempt.number, extra={"attempts": attempt.number})
    monitor = JobMonitor(job_manager, running_job, lease, runner)
    return monitor.monitor_until_done(spec.timeout_seconds, settings)
