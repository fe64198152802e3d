"""The client's retry policy, against scripted responses."""

import httpx
import pytest

from sledge.client import InvalidRequestError, UnavailableError
from sledge.client.connection import Connection


def make_connection(responses, retries):
    """Return a connection that receives `responses` in order, and the list of its retry delays."""
    connection, delays, remaining = Connection("service", None, retries), [], iter(responses)
    connection.http = httpx.Client(
        base_url="http://service", transport=httpx.MockTransport(lambda request: next(remaining))
    )
    connection._retrying.sleep = delays.append
    return connection, delays


def test_delays_double_and_follow_retry_after_up_to_a_limit():
    failures = [
        httpx.Response(502),
        httpx.Response(504),
        httpx.Response(429, headers={"Retry-After": "7"}),
        httpx.Response(503, headers={"Retry-After": "1"}),
        httpx.Response(503, headers={"Retry-After": "3600"}),
    ]
    connection, delays = make_connection([*failures, httpx.Response(200, content=b"ok")], retries=5)

    assert connection.request("GET", "/") == b"ok"
    assert delays == [0.25, 0.5, 7, 2, 30]


@pytest.mark.parametrize(
    ("status", "error_type", "retry_count"),
    [(503, UnavailableError, 2), (500, UnavailableError, 0), (422, InvalidRequestError, 0)],
)
def test_only_transient_statuses_are_retried(status, error_type, retry_count):
    connection, delays = make_connection([httpx.Response(status) for _ in range(3)], retries=2)

    with pytest.raises(error_type, match=f"status {status}"):
        connection.request("GET", "/")
    assert len(delays) == retry_count
