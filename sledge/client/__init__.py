"""The Python client of a Sledge service."""

from .errors import (
    AccessError,
    ClientError,
    InvalidRequestError,
    JobCancelledError,
    JobFailedError,
    NoDrawsError,
    NotFoundError,
    ResponseError,
    UnavailableError,
    UnreachableError,
    WaitTimeoutError,
)
from .job import RemoteJob
from .session import Client

__all__ = [
    "AccessError",
    "Client",
    "ClientError",
    "InvalidRequestError",
    "JobCancelledError",
    "JobFailedError",
    "NoDrawsError",
    "NotFoundError",
    "RemoteJob",
    "ResponseError",
    "UnavailableError",
    "UnreachableError",
    "WaitTimeoutError",
]
