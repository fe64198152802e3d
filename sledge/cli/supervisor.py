"""The process supervisor: starts child processes, restarts those that exit, and terminates all on
shutdown.
"""

import logging
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from sledge.scheduling.processes import STATUS_FD_VARIABLE, StartupStatus, set_parent_death_signal
from sledge.spec.limits import MIN_RESTART_INTERVAL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DEPENDENCY_POLL_SECONDS = 0.01
_COMPILING_MESSAGE = "Compiling the samplers for this machine. This happens only on the first start."


class StartupError(Exception):
    """The command cannot start, for a reason that its user can fix."""


@dataclass(frozen=True)
class ProcessSpec:
    """How to start a child process. `descriptors` are the file descriptors that it inherits."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    descriptors: tuple[int, ...] = ()


class _ChildProcess:
    """A supervised process, which can be started again after it exits."""

    def __init__(self, spec: ProcessSpec, status_descriptor: int, *, is_dependency: bool) -> None:
        self.spec = spec
        self.is_dependency = is_dependency
        self._status_descriptor = status_descriptor
        self.start()

    def start(self) -> None:
        self.started_at = time.monotonic()
        self.process = subprocess.Popen(
            self.spec.command,
            env={**os.environ, **self.spec.environment, STATUS_FD_VARIABLE: str(self._status_descriptor)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if self.is_dependency else None,
            pass_fds=(self._status_descriptor, *self.spec.descriptors),
            # Ctrl-C then reaches only the supervisor, which terminates its children in order.
            start_new_session=True,
            preexec_fn=partial(set_parent_death_signal, os.getpid()),
        )

    def describe_exit(self) -> str:
        exit_code = self.process.returncode
        outcome = f"was terminated by signal {-exit_code}" if exit_code < 0 else f"exited with {exit_code}"
        return f"{self.spec.name} {outcome}"


class Supervisor:
    """Supervises child processes. Use it as a context manager, in a single-threaded process."""

    def __init__(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self._children: list[_ChildProcess] = []
        self._is_stopping = False
        self._status_reader, self._status_writer = os.pipe()
        self._signal_reader, self._signal_writer = os.pipe()

    def __enter__(self) -> Self:
        os.set_blocking(self._signal_writer, False)
        signal.set_wakeup_fd(self._signal_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for signal_number in _STOP_SIGNALS:
            is_under_nohup = (
                signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN
            )
            if not is_under_nohup:
                signal.signal(signal_number, self._handle_stop_signal)
        return self

    def __exit__(self, *_: object) -> None:
        _terminate_children(
            [child for child in self._children if not child.is_dependency], self._drain_seconds
        )
        _terminate_children([child for child in self._children if child.is_dependency])

    def start(self, spec: ProcessSpec) -> None:
        """Start a Sledge process, which reports its startup status on the supervisor's pipe."""
        self._children.append(_ChildProcess(spec, self._status_writer, is_dependency=False))

    def start_dependency(self, spec: ProcessSpec, is_ready: Callable[[], bool]) -> None:
        """Start a server that the other children need, and block until `is_ready()`.

        It is terminated last.
        """
        self._children.append(_ChildProcess(spec, self._status_writer, is_dependency=True))
        while not (is_ready() or self._is_stopping):
            self._raise_if_child_exited()
            time.sleep(_DEPENDENCY_POLL_SECONDS)

    def monitor_until_stopped(self, ready_line: str) -> None:
        """Print `ready_line` once every child is ready, then restart children that exit until a
        stop signal.
        """
        self._wait_until_ready()
        if not self._is_stopping:
            print(ready_line, flush=True)
        while not self._is_stopping:
            self._restart_exited_children()
            self._poll_startup_status()

    def _wait_until_ready(self) -> None:
        """Block until every child that is not a dependency has reported that it is ready."""
        expected_count = sum(not child.is_dependency for child in self._children)
        received = b""
        while received.count(StartupStatus.READY.value) < expected_count and not self._is_stopping:
            self._raise_if_child_exited()
            statuses = self._poll_startup_status()
            if StartupStatus.COMPILING.value in statuses and StartupStatus.COMPILING.value not in received:
                print(_COMPILING_MESSAGE, flush=True)
            received += statuses

    def _raise_if_child_exited(self) -> None:
        for child in self._children:
            if child.process.poll() is not None:
                raise StartupError(f"{child.describe_exit()} while starting")

    def _restart_exited_children(self) -> None:
        """Restart each child that has exited, at most once in `MIN_RESTART_INTERVAL_SECONDS`."""
        for child in self._children:
            if (
                child.process.poll() is not None
                and time.monotonic() - child.started_at >= MIN_RESTART_INTERVAL_SECONDS
            ):
                log.warning("Restarting, because %s", child.describe_exit())
                child.start()

    def _poll_startup_status(self) -> bytes:
        """Return the status bytes that children have sent.

        Blocks until some arrive or a signal (such as SIGCHLD) is delivered, for at most the restart interval.
        """
        readable, _, _ = select.select(
            [self._status_reader, self._signal_reader], [], [], MIN_RESTART_INTERVAL_SECONDS
        )
        received = {reader: os.read(reader, select.PIPE_BUF) for reader in readable}
        return received.get(self._status_reader, b"")

    def _handle_stop_signal(self, *_: object) -> None:
        self._is_stopping = True


def _terminate_children(children: Sequence[_ChildProcess], drain_seconds: float = 0) -> None:
    """Send SIGTERM to `children`, and SIGKILL after `drain_seconds` plus the shutdown timeout."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + drain_seconds + SHUTDOWN_TIMEOUT_SECONDS
    for child in children:
        try:
            child.process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.process.kill()
            child.process.wait()
