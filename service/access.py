"""Authentication and authorization. The middleware checks every request before routing."""

import hashlib
import re
from functools import lru_cache
from http import HTTPStatus
from typing import Annotated

from anyio import to_thread
from fastapi import Depends, FastAPI, HTTPException, Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from sledge.scheduling.job_manager import UnknownJobError
from sledge.spec.limits import OWNER_CACHE_SIZE
from sledge.spec.settings import DEFAULT_OWNER, is_loopback
from sledge.spec.status import JOBS_PATH

from .context import AppContext
from .errors import HANDLED_ERRORS, convert_error_to_response, make_error_response

PUBLIC_PATHS = ("/", "/embed", "/healthz", "/readyz", "/docs", "/openapi.json")
PUBLIC_PREFIXES = ("/static/",)
"""These paths require no API key, so they must not expose any job data."""

_JOB_PATH_PATTERN = re.compile(rf"{JOBS_PATH}/([^/]+)")
_TOKEN_PARAMETER = "token"
_EXPOSED_HEADERS = ("Content-Disposition", "ETag", "Location", "Retry-After", "Sledge-Partial")


async def _get_request_owner(request: Request) -> str:
    owner: str = request.state.owner
    return owner


OwnerDependency = Annotated[str, Depends(_get_request_owner)]
"""The authenticated owner.

The middleware authorizes paths under a job; listings and datasets filter by this.
"""


def add_access_middleware(app: FastAPI, context: AppContext) -> None:
    """Add `AccessMiddleware` to `app`, wrapped in CORS middleware if `cors_origins` is set."""
    app.add_middleware(AccessMiddleware, context=context)
    if origins := context.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=_EXPOSED_HEADERS,
        )


class AccessMiddleware:
    """ASGI middleware that authenticates each request, and authorizes access to the job in its path."""

    def __init__(self, app: ASGIApp, context: AppContext) -> None:
        self._app = app
        self._context = context
        # Keys are looked up by hash, so that timing reveals nothing about them.
        self._owners_by_key_hash = {
            _hash_key(key): owner for key, owner in context.settings.owners_by_key.items()
        }
        self._get_job_owner = lru_cache(OWNER_CACHE_SIZE)(
            lambda job_id: context.job_manager.get_job(job_id).owner
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        try:
            if scope["type"] == "http":
                await self._authorize_request(Request(scope))
        except HTTPException as error:
            handler = make_error_response(error.status_code, error.detail, error.headers)
        except HANDLED_ERRORS as error:
            handler = convert_error_to_response(error)
        await handler(scope, receive, send)

    async def _authorize_request(self, request: Request) -> None:
        """Check the API key or read token of `request`, and set `request.state.owner`.

        Raise HTTPException (401 or 403) for missing credentials or a foreign origin, and UnknownJobError for
        another owner's job.
        """
        token = _pop_query_token(request)
        path = request.scope["path"]
        if not self._owners_by_key_hash:
            self._check_host_and_origin(request)
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_PREFIXES):
            return
        job_match = _JOB_PATH_PATTERN.match(path)
        key = _get_bearer_credential(request)
        owner = self._owners_by_key_hash.get(_hash_key(key)) if self._owners_by_key_hash else DEFAULT_OWNER
        has_read_token = (
            job_match
            and request.method in ("GET", "HEAD")
            and self._context.tokens.verify_token(token or key, job_match[1])
        )
        if not (owner or has_read_token):
            raise _make_unauthorized_error(token)
        if job_match:
            job_owner = await to_thread.run_sync(self._get_job_owner, job_match[1])
            # A read token is valid only while the job's owner has an API key.
            if job_owner != owner and not (has_read_token and job_owner in self._owners_by_key_hash.values()):
                raise UnknownJobError(job_match[1])
            owner = job_owner
        request.state.owner = owner

    def _check_host_and_origin(self, request: Request) -> None:
        """Raise a 403 unless `Host` is loopback and `Origin` is absent, same-origin or in `cors_origins`.

        A web page can make a browser call a loopback address (CSRF, DNS rebinding), but cannot forge these
        headers.
        """
        host = request.headers.get("host", "").lower()
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(hostname):
            detail = "Without an API key, the Host header must be localhost or a loopback address."
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)
        if request.headers.get("origin") not in (
            None,
            f"http://{host}",
            *self._context.settings.cors_origins,
        ):
            detail = "Without an API key, the Origin header must match Host or be listed in --cors-origins."
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)


def _get_bearer_credential(request: Request) -> str:
    """Return the API key or token in the `Authorization: Bearer` header of `request`, or "" if absent."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _pop_query_token(request: Request) -> str:
    """Remove and return the `token` query parameter of `request`, so that no route, error or log sees it."""
    pairs = request.scope["query_string"].split(b"&")
    token = request.query_params.get(_TOKEN_PARAMETER, "")
    request.scope["query_string"] = b"&".join(
        pair for pair in pairs if not pair.startswith(f"{_TOKEN_PARAMETER}=".encode())
    )
    return token


def _make_unauthorized_error(token: str) -> HTTPException:
    detail = "This service needs an API key, sent as the header 'Authorization: Bearer <key>'."
    if token:
        detail += " A read token allows only GET requests on the job that it was issued for."
    return HTTPException(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
