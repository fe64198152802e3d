"""HTTP requests with retries. Every request is either idempotent or carries an idempotency key."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import httpx
import tenacity
from pydantic import ValidationError

from sledge.spec import client_limits as limits
from sledge.spec.problems import ProblemDetails

from .errors import UnreachableError, make_response_error

_RETRYABLE_STATUSES = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_EXPONENTIAL_BACKOFF = tenacity.wait_exponential(multiplier=limits.INITIAL_BACKOFF_SECONDS)


class Connection:
    """An HTTP connection pool for one service, with its retry policy."""

    def __init__(self, url: str, api_key: str | None, retries: int) -> None:
        self.http = httpx.Client(
            base_url=url if "://" in url else f"http://{url}",
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(limits.READ_TIMEOUT_SECONDS, connect=limits.CONNECT_TIMEOUT_SECONDS),
        )
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=_compute_retry_delay,
            reraise=True,
        )

    def request(self, method: str, path: str, **options: Any) -> bytes:
        """Send a request with retries, and return the response body."""
        return self.request_with_retries(httpx.Response.read, method, path, **options)

    def request_with_retries[Result](
        self, consume: Callable[[httpx.Response], Result], method: str, path: str, **options: Any
    ) -> Result:
        """Send a request, and return what `consume` returns for the streamed response.

        If the connection breaks while `consume` reads, the request is retried and `consume` is called again.
        """

        def send_request() -> Result:
            with self.http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                return consume(response.raise_for_status())

        try:
            return self._retrying(send_request)
        except httpx.HTTPStatusError as error:
            raise make_response_error(_parse_problem_details(error.response)) from None
        except httpx.TransportError as error:
            raise UnreachableError(f"No response from {self.http.base_url}: {error}") from error


def _is_retryable(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in _RETRYABLE_STATUSES
    return isinstance(error, httpx.TransportError) and not isinstance(error, httpx.UnsupportedProtocol)


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff in seconds, or the response's `Retry-After` if that is longer."""
    error = state.outcome and state.outcome.exception()
    header = error.response.headers.get("retry-after", "") if isinstance(error, httpx.HTTPStatusError) else ""
    requested_seconds = int(header) if header.isdecimal() else 0
    return min(max(_EXPONENTIAL_BACKOFF(state), requested_seconds), limits.MAX_BACKOFF_SECONDS)


def _parse_problem_details(response: httpx.Response) -> ProblemDetails:
    """Parse an error response. One that is not RFC 9457 JSON, as from a proxy, gets a generic detail."""
    try:
        return ProblemDetails.model_validate_json(response.content)
    except ValidationError:
        detail = f"{response.url} returned status {response.status_code} without Sledge's problem details."
        return ProblemDetails(title=response.reason_phrase, status=response.status_code, detail=detail)
