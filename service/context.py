"""The application state that routes receive as a dependency."""

import asyncio
from contextlib import suppress
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from sledge.scheduling.admission import AdmissionController
from sledge.scheduling.job_manager import JobManager
from sledge.spec.limits import FALLBACK_POLL_INTERVAL_SECONDS, MAX_CONCURRENT_HEAVY_REQUESTS
from sledge.spec.settings import Settings
from sledge.spec.status import Job
from sledge.storage.initialization import TOKEN_SECRET_BLOB, get_or_create_secret

from .notifier import JobChangeNotifier
from .tokens import ReadTokenSigner


class AppContext:
    """The settings, job manager, token signer, notifier and concurrency limiters of one API process."""

    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url
        self.settings = settings
        self.job_manager = JobManager.from_settings(settings)
        self.admission = AdmissionController(self.job_manager, settings)
        self.tokens = ReadTokenSigner(
            get_or_create_secret(self.job_manager.store.blob_store, TOKEN_SECRET_BLOB)
        )
        self.notifier = JobChangeNotifier(settings.redis_url)
        # Validation and result computation have separate thread limits, which bound their memory and keep
        # threads free for status polls.
        self.validation_limiter = CapacityLimiter(MAX_CONCURRENT_HEAVY_REQUESTS)
        self.results_limiter = CapacityLimiter(MAX_CONCURRENT_HEAVY_REQUESTS)

    async def wait_for_job(self, job_id: str, wait_seconds: float) -> Job:
        """Long-poll `job_id`: return its state when it finishes, after `wait_seconds`, or on shutdown."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait_seconds
        with self.notifier.subscribe_to_job(job_id) as change_event:
            while True:
                change_event.clear()
                job = await to_thread.run_sync(self.job_manager.get_job, job_id)
                if job.is_finished or clock() >= deadline or self.notifier.is_closed:
                    return job
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(deadline, clock() + FALLBACK_POLL_INTERVAL_SECONDS)):
                        await change_event.wait()


async def _get_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


ContextDependency = Annotated[AppContext, Depends(_get_context)]
