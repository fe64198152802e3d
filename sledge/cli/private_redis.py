"""Starts a private Redis server: on a Unix socket that only this user can open, with no persistence."""

import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack

from sledge.cli.supervisor import ProcessSpec, StartupError, Supervisor

# Not TMPDIR, which may exceed the limit of about 100 bytes on a socket path.
_SOCKET_PARENT_DIRECTORY = "/tmp"
_MISSING_SERVER_MESSAGE = (
    "found no redis-server or valkey-server on PATH. Install one (apt install redis-server, "
    "dnf install valkey, or brew install redis), or name a running server with --redis-url."
)


def start_private_redis(supervisor: Supervisor, resources: ExitStack) -> str:
    """Start Redis under `supervisor`, wait until it listens, and return its URL."""
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    if not executable:
        raise StartupError(_MISSING_SERVER_MESSAGE)
    directory = resources.enter_context(
        tempfile.TemporaryDirectory(prefix="sledge-", dir=_SOCKET_PARENT_DIRECTORY)
    )
    socket_path = f"{directory}/redis.sock"
    options = {"port": "0", "unixsocket": socket_path, "unixsocketperm": "700", "dir": directory, "save": ""}
    command = [
        executable,
        *(argument for name, value in options.items() for argument in (f"--{name}", value)),
    ]
    supervisor.start_dependency(ProcessSpec("Redis", command), is_ready=lambda: os.path.exists(socket_path))
    return f"unix://{socket_path}"


def lock_store_directory(store: str, resources: ExitStack) -> None:
    """Take an exclusive lock on the directory `store` until `resources` closes.

    Two services with separate Redis servers would not see each other's leases, and would rerun each other's
    jobs.
    """
    descriptor = os.open(store, os.O_RDONLY)
    resources.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StartupError(f"another `sledge serve` is using {store}. Choose another --store.") from None
