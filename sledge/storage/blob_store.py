"""The write-once blob store interface, and its file system implementation."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from sledge.spec.limits import MAX_RECORD_BYTES

_TEMPORARY_PREFIX = "."
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class StoreError(OSError):
    """A store operation failed and left the stored data intact."""


class StoreFullError(StoreError):
    """The disk is full, or a write would use the space reserved by `--min-free-space`."""

    def __init__(self) -> None:
        super().__init__(errno.ENOSPC, "The store's disk is full")


class BlobStore(Protocol):
    """A key-value store of immutable byte strings. Keys are `/`-separated paths, and writes are atomic."""

    def create(self, key: str, *chunks: bytes | memoryview, durable: bool = True) -> bool:
        """Write the concatenated `chunks` under `key`. Return False, and write nothing, if `key` exists.

        If `durable` is False, the blob need not survive a power failure.
        """

    def read(self, key: str, start: int = 0, size: int = -1) -> bytes:
        """Read `size` bytes from offset `start`, or to the end if `size` is negative.

        Raise FileNotFoundError if `key` does not exist.
        """

    def exists(self, key: str) -> bool:
        """Return whether the blob `key` exists."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return the sorted keys directly under `prefix/`, relative to it.

        Nested prefixes may be included.
        """

    def delete(self, key: str) -> None:
        """Delete the blob `key` if it exists."""
        ...

    def delete_prefix(self, prefix: str) -> None:
        """Delete every blob under `prefix/`, recursively."""
        ...

    def check_free_space(self, size: int = 0) -> None:
        """Raise StoreFullError if writing `size` more bytes would use the reserved free space."""


class FileSystemBlobStore:
    """A blob store with one file for each blob under `root`, readable only by the current user."""

    def __init__(self, root: Path, min_free_bytes: int = 0) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root = os.path.abspath(root)
        self._min_free_bytes = min_free_bytes

    def create(self, key: str, *chunks: bytes | memoryview, durable: bool = True) -> bool:
        if (size := sum(memoryview(chunk).nbytes for chunk in chunks)) > MAX_RECORD_BYTES:
            self.check_free_space(size)
        try:
            return self._write_atomically(key, chunks, durable)
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS:
                raise StoreFullError from error
            raise

    def check_free_space(self, size: int = 0) -> None:
        if shutil.disk_usage(self._root).free - size < self._min_free_bytes:
            raise StoreFullError

    def _write_atomically(self, key: str, chunks: Iterable[bytes | memoryview], durable: bool) -> bool:
        """Write `chunks` to a temporary file and hard-link it to `key`. Return False if `key` exists.

        If `durable`, fsync the file and every directory that gained an entry.
        """
        path = self._get_path(key)
        directory = os.path.dirname(path)
        new_directories = _make_directories(directory)
        with _create_temporary_file(directory) as (descriptor, temporary_path):
            with open(descriptor, "wb") as file:
                file.writelines(chunks)
                file.flush()
                if durable:
                    os.fsync(descriptor)
            try:
                os.link(temporary_path, path)
            except FileExistsError:
                return False
        if durable:
            for modified_directory in (directory, *map(os.path.dirname, new_directories)):
                _sync_directory(modified_directory)
        return True

    def read(self, key: str, start: int = 0, size: int = -1) -> bytes:
        with open(self._get_path(key), "rb") as file:
            file.seek(start)
            return file.read(size)

    def exists(self, key: str) -> bool:
        return os.path.exists(self._get_path(key))

    def list_keys(self, prefix: str) -> list[str]:
        try:
            return sorted(
                name for name in os.listdir(self._get_path(prefix)) if not name.startswith(_TEMPORARY_PREFIX)
            )
        except FileNotFoundError:
            return []

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._get_path(key))

    def delete_prefix(self, prefix: str) -> None:
        # A worker may still be writing under `prefix`. It repeats the deletion when it sees the tombstone.
        shutil.rmtree(self._get_path(prefix), ignore_errors=True)

    def _get_path(self, key: str) -> str:
        return f"{self._root}/{key}"


def _make_directories(directory: str) -> list[str]:
    """Create `directory` and its missing parents with mode 0700, and return those that were missing."""
    if os.path.isdir(directory):
        return []
    missing = _make_directories(os.path.dirname(directory))
    with suppress(FileExistsError):
        os.mkdir(directory, mode=0o700)
    return [directory, *missing]


@contextmanager
def _create_temporary_file(directory: str) -> Iterator[tuple[int, str]]:
    """Yield the descriptor and path of a new hidden file in `directory`, and unlink it on exit."""
    descriptor, path = tempfile.mkstemp(prefix=_TEMPORARY_PREFIX, dir=directory)
    try:
        yield descriptor, path
    finally:
        os.unlink(path)


def _sync_directory(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
