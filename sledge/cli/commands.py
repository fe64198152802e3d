"""The `sledge serve` and `sledge worker` commands, which start the service's processes under a supervisor."""

import os
import socket
import sys
from contextlib import ExitStack

from redis import RedisError

from sledge.cli.private_redis import lock_store_directory, start_private_redis
from sledge.cli.supervisor import ProcessSpec, StartupError, Supervisor
from sledge.logs import configure_logging
from sledge.scheduling.processes import LISTENER_FD_VARIABLE
from sledge.scheduling.redis_client import create_redis_client
from sledge.spec.settings import SECRET_SETTINGS, Settings, get_environment_variable_name, is_loopback
from sledge.storage.initialization import API_KEY_BLOB, get_or_create_secret, open_blob_store

# Chains provide the parallelism. More BLAS threads would make draws depend on the core count, and are unsafe
# to fork.
_ONE_BLAS_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def serve(settings: Settings) -> None:
    """Run the API, its workers and, without --redis-url, a private Redis."""
    configure_logging(settings.log_format)
    with ExitStack() as resources:
        listener = resources.enter_context(_create_listening_socket(settings))
        blobs = open_blob_store(settings)
        if not settings.owners_by_key and not is_loopback(settings.host):
            settings = settings.model_copy(update={"api_key": get_or_create_secret(blobs, API_KEY_BLOB)})
            print(
                f"Requests need the bearer key in {_format_store_location(settings)}/{API_KEY_BLOB}",
                flush=True,
            )
        with Supervisor(settings.drain_seconds) as supervisor:
            if settings.redis_url:
                _check_redis(settings.redis_url)
            else:
                if not settings.uses_s3:
                    lock_store_directory(settings.store, resources)
                url = start_private_redis(supervisor, resources)
                settings = settings.model_copy(update={"redis_url": url})
            supervisor.start(_make_api_process_spec(settings, listener))
            for _ in range(settings.workers):
                supervisor.start(_make_worker_process_spec(settings))
            workers = f"{settings.workers} worker{'' if settings.workers == 1 else 's'}"
            url, store = _format_listener_url(listener), _format_store_location(settings)
            supervisor.monitor_until_stopped(f"Sledge is ready at {url} ({workers}, store {store})")


def run_worker(settings: Settings) -> None:
    """Run an additional worker for a service that uses the same Redis and store."""
    configure_logging(settings.log_format)
    if not settings.redis_url:
        raise StartupError("a worker requires --redis-url, set to the Redis of its service")
    open_blob_store(settings)
    _check_redis(settings.redis_url)
    with Supervisor(settings.drain_seconds) as supervisor:
        supervisor.start(_make_worker_process_spec(settings))
        supervisor.monitor_until_stopped(f"Sledge worker is ready (store {_format_store_location(settings)})")


def _make_api_process_spec(settings: Settings, listener: socket.socket) -> ProcessSpec:
    environment = _make_child_environment(settings) | {LISTENER_FD_VARIABLE: str(listener.fileno())}
    return ProcessSpec(
        "the API", _make_python_command("sledge_service"), environment, descriptors=(listener.fileno(),)
    )


def _make_worker_process_spec(settings: Settings) -> ProcessSpec:
    """Describe a worker process. Its environment omits the API keys, because it runs users' programs."""
    cleared_api_keys = dict.fromkeys(map(get_environment_variable_name, SECRET_SETTINGS), "")
    return ProcessSpec(
        "a worker",
        _make_python_command("sledge_worker"),
        _make_child_environment(settings) | cleared_api_keys,
    )


def _format_store_location(settings: Settings) -> str:
    """Return the store's S3 URL or absolute path."""
    return settings.store.rstrip("/") if settings.uses_s3 else os.path.realpath(settings.store)


def _make_python_command(module: str) -> list[str]:
    # -P keeps files in the working directory from shadowing Sledge's imports.
    return [sys.executable, "-P", "-m", module]


def _make_child_environment(settings: Settings) -> dict[str, str]:
    return settings.to_environment() | _ONE_BLAS_THREAD


def _create_listening_socket(settings: Settings) -> socket.socket:
    """Bind the API's socket. The supervisor owns it, so connections queue while the API restarts."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise StartupError(f"cannot listen: {error.strerror}. Choose another --port or --host.") from None


def _format_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _check_redis(url: str) -> None:
    """Raise `StartupError` unless the Redis at `url` responds to PING."""
    try:
        with create_redis_client(url) as redis:
            redis.ping()
    except (RedisError, ValueError) as error:
        raise StartupError(f"cannot use the Redis at --redis-url: {error}") from None
