"""The S3 blob store. The endpoint and credentials come from the standard AWS configuration."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from tenacity import RetryError, retry, retry_if_exception, stop_after_attempt

from sledge.spec.limits import S3_MAX_ATTEMPTS, S3_MAX_CONNECTIONS, S3_TIMEOUT_SECONDS
from sledge.spec.settings import S3_SCHEME
from sledge.storage.blob_store import StoreError

_PROBE_KEY = "probe"
_CONFIG = Config(
    max_pool_connections=S3_MAX_CONNECTIONS,
    connect_timeout=S3_TIMEOUT_SECONDS,
    read_timeout=S3_TIMEOUT_SECONDS,
    retries={"mode": "standard", "total_max_attempts": S3_MAX_ATTEMPTS},
    # Several S3-compatible servers reject the checksums that boto adds by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


def _is_write_conflict(error: BaseException) -> bool:
    """Return whether `error` is a 409: another write of the key is in progress, and may still fail."""
    return isinstance(error, ClientError) and _get_status_code(error) == HTTPStatus.CONFLICT


class S3BlobStore:
    """A blob store at `s3://bucket/prefix`.

    The constructor verifies that the server supports conditional writes.
    """

    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix(S3_SCHEME).strip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with _translate_errors():
            self._client = boto3.session.Session().client("s3", config=_CONFIG)
        # A connection must not be shared with a forked process. The client opens new ones as needed.
        os.register_at_fork(before=self._client.close)
        if self.create(_PROBE_KEY) and self.create(_PROBE_KEY):
            self.delete(_PROBE_KEY)
            raise StoreError(
                "The S3 server ignores 'If-None-Match: *', which exactly-once completion requires"
            )

    def create(self, key: str, *chunks: bytes | memoryview, durable: bool = True) -> bool:
        try:
            with _translate_errors():
                return self._put_if_absent(key, b"".join(chunks))
        except RetryError:
            raise StoreError(f"The S3 server returned 409 for {S3_MAX_ATTEMPTS} writes of '{key}'") from None

    def read(self, key: str, start: int = 0, size: int = -1) -> bytes:
        if size == 0:
            return b""
        byte_range = f"bytes={start}-{'' if size < 0 else start + size - 1}"
        with _translate_errors():
            try:
                response = self._client.get_object(
                    Bucket=self._bucket, Key=self._prefix + key, Range=byte_range
                )
            except ClientError as error:
                if _get_status_code(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b""
                raise
            return response["Body"].read()

    def exists(self, key: str) -> bool:
        try:
            with _translate_errors():
                self._client.head_object(Bucket=self._bucket, Key=self._prefix + key)
        except FileNotFoundError:
            return False
        return True

    def list_keys(self, prefix: str) -> list[str]:
        return sorted(key.rpartition("/")[2] for key in self._list_objects(prefix, delimiter="/"))

    def delete(self, key: str) -> None:
        with _translate_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def delete_prefix(self, prefix: str) -> None:
        for key in self._list_objects(prefix, delimiter=""):
            self.delete(key)

    def check_free_space(self, size: int = 0) -> None:
        """Do nothing: S3 does not report free space."""

    @retry(retry=retry_if_exception(_is_write_conflict), stop=stop_after_attempt(S3_MAX_ATTEMPTS))
    def _put_if_absent(self, key: str, body: bytes) -> bool:
        """Write `body` under `key` with a conditional PUT, retrying conflicts. Return False if it exists."""
        try:
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=body, IfNoneMatch="*")
        except ClientError as error:
            if _get_status_code(error) == HTTPStatus.PRECONDITION_FAILED:
                return False
            raise
        return True

    def _list_objects(self, prefix: str, delimiter: str) -> list[str]:
        """Return the keys under `prefix/`: direct children if `delimiter` is "/", all if it is empty."""
        with _translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=f"{self._prefix}{prefix}/", Delimiter=delimiter
            )
            entries = [entry for page in pages for entry in page.get("Contents", ())]
        return [entry["Key"].removeprefix(self._prefix) for entry in entries]


def _get_status_code(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert boto errors to FileNotFoundError for a missing key, and to StoreError otherwise."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        # A HEAD response has no body, so its error code is the HTTP status.
        if isinstance(error, ClientError) and error.response["Error"]["Code"] in ("NoSuchKey", "404"):
            raise FileNotFoundError(str(error)) from None
        raise StoreError(f"Cannot use the S3 store: {error}") from error
