"""The child process that runs jobs. It is forked before its first job arrives.

Fork, copy-on-write and exit cost as much as a small job, so the process is reused after a small job succeeds.
It never serves two owners, because its memory may still hold an earlier job's data.
"""

import gc
import logging
import os
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from redis import RedisError

from sledge.logs import JobLogAdapter
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.job_queue import parse_job_id
from sledge.scheduling.processes import get_peak_memory, set_parent_death_signal
from sledge.spec.limits import MAX_PROCESS_GROWTH_BYTES, PRELOAD_IDLE_SECONDS
from sledge.spec.settings import Settings
from sledge.storage.blob_store import StoreError

from .execution import process_message
from .preload import run_preload_job

log = logging.getLogger(__name__)

_READY_FOR_NEXT_JOB = b"."


class JobProcess:
    """The worker's handle on a forked job process, which it controls through a socket pair."""

    def __init__(self, job_manager: JobManager, settings: Settings) -> None:
        self._channel, child_channel = socket.socketpair()
        parent_pid = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            self._channel.close()
            _run_job_loop(parent_pid, child_channel, job_manager, settings)
        child_channel.close()
        self._has_run_job = False
        self._owner: str | None = None

    def can_serve_owner(self, owner: str | None) -> bool:
        """Return whether the process is unused, or has run only jobs of `owner`.

        None means an unknown owner.
        """
        return not self._has_run_job or (owner is not None and owner == self._owner)

    def submit_job(self, message_id: str, owner: str | None) -> None:
        """Send the queue message id `message_id`, for a job of `owner`, to the process."""
        self._has_run_job, self._owner = True, owner
        with suppress(OSError):  # If the process died while idle, `wait_until_done` reports it.
            self._channel.sendall(f"{message_id}\n".encode())

    def wait_until_done(self, timeout_seconds: float) -> bool:
        """Return whether the process finishes its job, or exits, within `timeout_seconds`."""
        return _wait_until_readable(self._channel, timeout_seconds)

    def is_reusable(self) -> bool:
        """Return True if the process is waiting for another job, or False if it exited.

        Call after `wait_until_done`.
        """
        with suppress(ConnectionResetError):
            return self._channel.recv(1) == _READY_FOR_NEXT_JOB
        return False

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)

    def reap_process(self) -> int | None:
        """Wait for the process to exit, and return the signal that killed it, if any."""
        self._channel.close()
        _, status = os.waitpid(self._pid, 0)
        return os.WTERMSIG(status) if os.WIFSIGNALED(status) else None


def _run_job_loop(
    parent_pid: int, channel: socket.socket, job_manager: JobManager, settings: Settings
) -> NoReturn:
    """Run the jobs whose message ids arrive on `channel`. This is the main function of the forked child.

    Exit after a job that does not succeed, or once peak memory has grown by more than
    `MAX_PROCESS_GROWTH_BYTES`.
    """
    try:
        set_parent_death_signal(parent_pid)
        # The worker controls shutdown, even if the whole process group is signaled.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        with suppress(OSError):  # Make the Linux OOM killer choose a job process before any service process.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if not _wait_until_readable(channel, PRELOAD_IDLE_SECONDS):
            _prefault_memory(job_manager)
        max_peak_memory = get_peak_memory() + MAX_PROCESS_GROWTH_BYTES
        for line in channel.makefile():
            if (
                not _try_process_message(job_manager, settings, line.strip())
                or get_peak_memory() > max_peak_memory
            ):
                break
            channel.sendall(_READY_FOR_NEXT_JOB)
            gc.collect()
    finally:
        os._exit(0)


def _try_process_message(job_manager: JobManager, settings: Settings, message_id: str) -> bool:
    """Process the queue message `message_id`, logging any exception. Return whether its job succeeded."""
    try:
        return process_message(job_manager, settings, message_id)
    except (RedisError, StoreError) as error:
        JobLogAdapter(log, parse_job_id(message_id)).warning("will be recovered by the reconciler: %s", error)
    except Exception:
        JobLogAdapter(log, parse_job_id(message_id)).exception(
            "was aborted by an exception, and will be retried"
        )
    return False


def _prefault_memory(job_manager: JobManager) -> None:
    """Trigger the copy-on-write page faults, and connect to Redis, before the first job arrives.

    Those faults otherwise take a third of a small job's time.
    """
    with suppress(OSError, RedisError):
        run_preload_job()
        job_manager.redis.ping()


def _wait_until_readable(channel: socket.socket, timeout_seconds: float) -> bool:
    """Return whether data or end-of-file arrives on `channel` within `timeout_seconds`."""
    return bool(select.select([channel], [], [], timeout_seconds)[0])
