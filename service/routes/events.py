"""Server-sent events. Each event contains the full job state, so a client can skip events without loss."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Annotated, ClassVar

from anyio import to_thread
from fastapi import APIRouter, Header, Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from sledge.scheduling.job_manager import UnknownJobError
from sledge.spec.limits import FALLBACK_POLL_INTERVAL_SECONDS
from sledge.spec.status import JOBS_PATH, Job

from ..context import AppContext, ContextDependency
from ..errors import HANDLED_ERRORS
from .jobs import JOB_NOT_FOUND_RESPONSE

router = APIRouter(prefix=JOBS_PATH, tags=["jobs"])

_FINAL_EVENT_ID = "end"
_KEEPALIVE_INTERVAL_SECONDS = 15
_JOB_SCHEMA = {"$ref": f"#/components/schemas/{Job.__name__}"}
_OPENAPI_CONTENT = {
    "itemSchema": {
        "properties": {"data": {"contentMediaType": "application/json", "contentSchema": _JOB_SCHEMA}}
    },
    "example": f'data: {{"status": "running", …}}\n\n'
    f'data: {{"status": "succeeded", …}}\nid: {_FINAL_EVENT_ID}\n\n',
}


class _JobBroadcaster:
    """Reads and serializes a job once for each change, and shares the event among all of its streams."""

    _instances: ClassVar[dict[str, _JobBroadcaster]] = {}

    def __init__(self, context: AppContext, job_id: str) -> None:
        self.latest_event = b""
        self.is_closed = False
        self._subscribers: set[asyncio.Event] = set()
        self._reader_task = asyncio.create_task(self._run_reader_loop(context, job_id))

    @classmethod
    @contextmanager
    def subscribe_to_job(
        cls, context: AppContext, job_id: str
    ) -> Iterator[tuple[_JobBroadcaster, asyncio.Event]]:
        """Yield the broadcaster of `job_id`, and an event that is set when it updates or closes.

        The first subscriber starts the broadcaster, and the last one to exit stops it.
        """
        broadcaster = cls._instances[job_id] = cls._instances.get(job_id) or cls(context, job_id)
        update_event = asyncio.Event()
        broadcaster._subscribers.add(update_event)
        try:
            yield broadcaster, update_event
        finally:
            broadcaster._subscribers.remove(update_event)
            if not broadcaster._subscribers:
                del cls._instances[job_id]
                broadcaster._reader_task.cancel()

    async def _run_reader_loop(self, context: AppContext, job_id: str) -> None:
        """Publish `job_id` after each change, until it finishes or is deleted, or the server shuts down."""
        try:
            with context.notifier.subscribe_to_job(job_id) as change_event:
                while not context.notifier.is_closed:
                    change_event.clear()
                    with suppress(*HANDLED_ERRORS):
                        if await self._publish_job(context, job_id):
                            break
                    with suppress(TimeoutError):
                        await asyncio.wait_for(change_event.wait(), FALLBACK_POLL_INTERVAL_SECONDS)
        finally:
            self.is_closed = True
            self._notify_subscribers()

    async def _publish_job(self, context: AppContext, job_id: str) -> bool:
        """Set `latest_event` to the current state of `job_id`. Return whether it is finished or deleted."""
        try:
            job = await to_thread.run_sync(context.job_manager.get_job, job_id)
        except UnknownJobError:
            return True
        event_id = _FINAL_EVENT_ID if job.is_finished else None
        event = format_sse_event(data_str=job.model_dump_json(), id=event_id)
        # Waking a stream without an event would postpone its keep-alive comment.
        if event != self.latest_event:
            self.latest_event = event
            self._notify_subscribers()
        return job.is_finished

    def _notify_subscribers(self) -> None:
        for update_event in self._subscribers:
            update_event.set()


@router.get(
    "/{job_id}/events",
    response_class=Response,  # EventSourceResponse here would require a generator route.
    responses={
        HTTPStatus.OK.value: {
            "description": "The job's current state, then each change. The stream closes when it finishes.",
            "content": {EventSourceResponse.media_type: _OPENAPI_CONTENT},
        },
        HTTPStatus.NO_CONTENT.value: {"description": "`Last-Event-ID` is the id of the final event."},
        **JOB_NOT_FOUND_RESPONSE,
    },
)
async def get_events(
    job_id: str,
    context: ContextDependency,
    last_event_id: Annotated[str, Header(description="Sent by a browser when it reconnects.")] = "",
) -> Response:
    """Stream the job's state as server-sent events."""
    await to_thread.run_sync(context.job_manager.get_job, job_id)
    if last_event_id == _FINAL_EVENT_ID:
        # 204 is the only successful status that stops an EventSource from reconnecting.
        return Response(status_code=HTTPStatus.NO_CONTENT)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventSourceResponse(_stream_events(context, job_id), headers=headers)


async def _stream_events(context: AppContext, job_id: str) -> AsyncIterator[bytes]:
    """Yield each new event of `job_id`, and a keep-alive comment while there is none.

    A generator route would get the comments from FastAPI, but would also encode each event once for each
    stream and pass it through two more tasks, which triples the time to notify many streams.
    """
    sent_event = b""
    with _JobBroadcaster.subscribe_to_job(context, job_id) as (broadcaster, update_event):
        while broadcaster.latest_event != sent_event or not broadcaster.is_closed:
            update_event.clear()
            if broadcaster.latest_event != sent_event:
                yield (sent_event := broadcaster.latest_event)
                continue
            try:
                await asyncio.wait_for(update_event.wait(), _KEEPALIVE_INTERVAL_SECONDS)
            except TimeoutError:
                yield KEEPALIVE_COMMENT
