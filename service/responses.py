"""Result responses: computed in chunks on a thread, streamed, and given an ETag once the job has finished."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Annotated, Any

from anyio import Semaphore, to_thread
from fastapi import Depends, Header, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from sledge.results.draws import DrawsUnavailableError, StoredDraws
from sledge.spec.limits import RESPONSE_CHUNK_BYTES
from sledge.spec.result_limits import (
    DRAWS_CACHE_SIZE,
    MAX_CONCURRENT_LARGE_DOWNLOADS,
    STREAM_SEND_TIMEOUT_SECONDS,
)
from sledge.spec.status import Job
from sledge.storage.job_store import Attempt, JobStore

from .context import AppContext, ContextDependency
from .errors import describe_error_responses
from .routes.jobs import JOB_NOT_FOUND_RESPONSE

JSON_MEDIA_TYPE = "application/json"
CSV_MEDIA_TYPE = "text/csv"
PARTIAL_HEADER = "Sledge-Partial"

_OPENAPI_HEADERS = {
    "ETag": {"description": "Present once the job has finished.", "schema": {"type": "string"}},
    PARTIAL_HEADER: {"description": "`true` unless the job succeeded.", "schema": {"type": "string"}},
}
_open_cached_draws = lru_cache(DRAWS_CACHE_SIZE)(StoredDraws.open)


def describe_result_responses(description: str, content: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses of a result route. `content` lists its media types other than JSON."""
    return {
        HTTPStatus.OK.value: {"description": description, "content": content, "headers": _OPENAPI_HEADERS},
        HTTPStatus.NOT_MODIFIED.value: {"description": "`If-None-Match` contains this result's ETag."},
        **JOB_NOT_FOUND_RESPONSE,
        **describe_error_responses({HTTPStatus.CONFLICT: "The job has no draws."}),
    }


@dataclass(frozen=True)
class JobResults:
    """Access to the stored output of the latest attempt of `job`."""

    job: Job
    store: JobStore

    @property
    def attempt(self) -> Attempt:
        return self.store.get_attempt(self.job.id, self.job.attempts)

    @property
    def is_complete(self) -> bool:
        return self.job.status == "succeeded"

    def open_draws(self, *, warmup: bool = False) -> StoredDraws:
        """Open the sampling draws, or the warm-up draws if `warmup`. Raise a 409 if there are none."""
        try:
            return (_open_cached_draws if self.is_complete else StoredDraws.open)(self.attempt, warmup=warmup)
        except DrawsUnavailableError:
            raise HTTPException(HTTPStatus.CONFLICT, _explain_missing_draws(self.job, warmup)) from None


@dataclass
class ResponseBody:
    """A lazily generated response body, with its media type and headers."""

    fragments: Iterator[bytes]
    media_type: str = JSON_MEDIA_TYPE
    headers: dict[str, str] = field(default_factory=dict)
    is_large: bool = False
    """A large body is generated only after the status is sent, so `fragments` must raise no client error."""
    is_exhausted: bool = False

    def read_chunk(self, *, allow_early_return: bool = True) -> bytes:
        """Join fragments until they reach `RESPONSE_CHUNK_BYTES` or are exhausted.

        If `allow_early_return`, also return at an empty fragment, with which a slow generator yields its
        thread.
        """
        chunk = []
        size = 0
        for fragment in self.fragments:
            chunk.append(fragment)
            size += len(fragment)
            if size >= RESPONSE_CHUNK_BYTES or (allow_early_return and not fragment):
                break
        else:
            self.is_exhausted = True
        return b"".join(chunk)

    def close(self) -> None:
        """Drop the generator, which releases its temporary files without waiting for garbage collection."""
        self.fragments = iter(())


@dataclass(frozen=True)
class _ResultResponder:
    """Builds the response to one result request, handling `If-None-Match` and streaming."""

    _job_id: str
    _request: Request
    _context: AppContext
    _client_etags: set[str]

    async def create_response(self, build_body: Callable[[JobResults], ResponseBody]) -> Response:
        """Call `build_body` on a thread, and return a buffered, streamed or 304 response."""
        return await to_thread.run_sync(
            self._build_response, build_body, limiter=self._context.results_limiter
        )

    def _build_response(self, build_body: Callable[[JobResults], ResponseBody]) -> Response:
        """Return a 304 if the client's ETag matches.

        Otherwise send `build_body`'s result, streaming it if it is long.
        """
        with self._context.job_manager.open_job(self._job_id) as job:
            results = JobResults(job, self._context.job_manager.store)
            headers = self._build_headers(results)
            if headers.get("ETag") in self._client_etags:
                return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
            body = build_body(results)
            body.headers |= headers
            if body.is_large:
                return _LargeChunkedResponse(body)
            # Compute the first chunk before the status is sent, so that an error can still set the status.
            first_chunk = body.read_chunk(allow_early_return=False)
        if body.is_exhausted:
            return Response(first_chunk, headers=body.headers, media_type=body.media_type)
        return _ChunkedResponse(
            first_chunk, body, partial(to_thread.run_sync, limiter=self._context.results_limiter)
        )

    def _build_headers(self, results: JobResults) -> dict[str, str]:
        """Return the cache control, ETag (finished jobs only) and partial-result headers for `results`."""
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        if not results.is_complete:
            headers[PARTIAL_HEADER] = "true"
        if results.job.is_finished:
            url = self._request.url
            digest = hashlib.sha256(f"{self._request.app.version} {url.path}?{url.query}".encode())
            headers |= {"ETag": f'"{digest.hexdigest()[:32]}"', "Cache-Control": "private, no-cache"}
        return headers


async def _create_responder(
    job_id: str,
    request: Request,
    context: ContextDependency,
    if_none_match: Annotated[str, Header(description="ETags of results that the client has cached.")] = "",
) -> _ResultResponder:
    client_etags = {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}
    return _ResultResponder(job_id, request, context, client_etags)


ResponderDependency = Annotated[_ResultResponder, Depends(_create_responder)]


class _ChunkedResponse(StreamingResponse):
    """Streams `first_chunk` and then the rest of `body`, computing each chunk through `run_in_thread`."""

    def __init__(
        self,
        first_chunk: bytes,
        body: ResponseBody,
        run_in_thread: Callable[[Callable[[], bytes]], Awaitable[bytes]],
    ):
        async def iter_chunks() -> AsyncIterator[bytes]:
            yield first_chunk
            while not body.is_exhausted:
                yield await run_in_thread(body.read_chunk)

        super().__init__(iter_chunks(), headers=body.headers, media_type=body.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            async with asyncio.timeout(STREAM_SEND_TIMEOUT_SECONDS):
                await send(message)

        # If the job was deleted or the client stalled, truncate the response. The client detects the missing
        # final chunk.
        with suppress(FileNotFoundError, TimeoutError):
            await super().__call__(scope, receive, send_with_timeout)


class _LargeChunkedResponse(_ChunkedResponse):
    """Streams a large body, subject to the limit on concurrent large downloads.

    It uses one dedicated thread, because the allocator retains freed buffers for each thread that allocated
    them.
    """

    _semaphore = Semaphore(MAX_CONCURRENT_LARGE_DOWNLOADS)

    def __init__(self, body: ResponseBody) -> None:
        self._body = body
        self._executor = ThreadPoolExecutor(max_workers=1)
        super().__init__(b"", body, lambda function: asyncio.wrap_future(self._executor.submit(function)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._semaphore:
            try:
                await super().__call__(scope, receive, send)
            finally:
                self._executor.submit(self._body.close)
                self._executor.shutdown(wait=False)


def _explain_missing_draws(job: Job, warmup: bool) -> str:
    """Return the error detail that says why `job` has no draws, or no warm-up draws if `warmup`."""
    if job.kind != "sample":
        return f"A job of kind `{job.kind}` produces no draws. Use its `result` route."
    if job.error:
        return f"The job failed before it stored any draws. {job.error.detail}"
    if warmup:
        return "The job has stored no warm-up draws. They are stored only if `save_warmup` is true."
    if job.is_finished:
        return f"The job was {job.status} before it stored any draws."
    return f"The job is {job.status}, and has stored no draws yet. GET it with 'Prefer: wait=N' to wait."
