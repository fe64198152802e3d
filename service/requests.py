"""Parsing of request bodies and headers."""

import gzip
import io
import re
import zlib
from http import HTTPStatus
from typing import Annotated

from anyio import to_thread
from fastapi import Depends, Header, HTTPException, Request
from pydantic import ByteSize
from starlette.requests import ClientDisconnect

from sledge.spec.encoding import decode_document
from sledge.spec.limits import MAX_IDEMPOTENCY_KEY_LENGTH, MAX_WAIT_SECONDS

from .errors import describe_error_responses

BODY_ERROR_RESPONSES = describe_error_responses(
    {
        HTTPStatus.BAD_REQUEST: "The body cannot be read.",
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The body is too large.",
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The Content-Encoding is neither identity nor gzip.",
    }
)
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=MAX_IDEMPOTENCY_KEY_LENGTH,
        description="A retry with the same key and body returns the resource that the first created.",
    ),
]

_WAIT_PATTERN = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', re.IGNORECASE | re.ASCII)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


async def _parse_wait_seconds(
    prefer: Annotated[
        str, Header(description="`wait=N`: respond when the job finishes, or after N seconds.")
    ] = "",
) -> float:
    """Return N from the header `Prefer: wait=N`, capped at `MAX_WAIT_SECONDS`, or 0 if it is absent."""
    wait_match = _WAIT_PATTERN.search(prefer)
    return min(float(wait_match[1]), MAX_WAIT_SECONDS) if wait_match else 0.0


WaitSeconds = Annotated[float, Depends(_parse_wait_seconds)]


async def read_body(request: Request, limit: ByteSize, option: str = "--max-body-size") -> bytes:
    """Read the body of `request`, decompressing it if it is gzip.

    Raise a 413 that names the command-line `option` if the body exceeds `limit`, before or after
    decompression.
    """
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        detail = "Unsupported Content-Encoding. Send the body uncompressed, or with 'Content-Encoding: gzip'."
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, detail, {"Accept-Encoding": "gzip"})
    _check_body_size(int(request.headers.get("content-length", 0)), limit, option)
    body = io.BytesIO()
    try:
        async for chunk in request.stream():
            body.write(chunk)
            _check_body_size(body.tell(), limit, option)
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body is truncated.") from None
    if encoding == "identity":
        return body.getvalue()
    content = await to_thread.run_sync(_decompress_gzip, body.getvalue(), limit + 1)
    _check_body_size(len(content), limit, option)
    return content


def _decompress_gzip(compressed: bytes, max_bytes: int) -> bytes:
    """Return up to `max_bytes` of the decompressed content. Raise a 400 if `compressed` is not valid gzip."""
    try:
        with gzip.open(io.BytesIO(compressed)) as file:
            return file.read(max_bytes)
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body is not valid gzip, or is truncated.") from None


def parse_json(body: bytes) -> object:
    """Parse `body` as JSON or raise a 400.

    The Content-Type is ignored, since `curl -d` sends that of a form.
    """
    try:
        return decode_document(body.removeprefix(_BYTE_ORDER_MARK))
    except ValueError as error:
        detail = f"The body is not valid JSON: {error}."
        if not body.lstrip().startswith(b"{"):
            detail += " It must be the job as one JSON object; with curl, send a file as -d @job.json."
        raise HTTPException(HTTPStatus.BAD_REQUEST, detail) from None


def _check_body_size(size: int, limit: ByteSize, option: str) -> None:
    if size > limit:
        detail = f"The body exceeds the limit of {limit.human_readable(separator=' ')} ({option})."
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
