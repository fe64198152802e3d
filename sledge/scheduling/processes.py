"""The protocol between the supervisor and its child processes, and process utilities."""

import ctypes
import os
import resource
import signal
import sys
from enum import Enum

STATUS_FD_VARIABLE = "SLEDGE_STATUS_DESCRIPTOR"
"""The environment variable with the descriptor of the pipe on which a child reports its `StartupStatus`."""
LISTENER_FD_VARIABLE = "SLEDGE_LISTENER_DESCRIPTOR"
"""The environment variable with the descriptor of the API's listening socket.

The supervisor owns the socket, so connections wait in its backlog during an API restart.
"""

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


class StartupStatus(Enum):
    """The one-byte messages that a child process sends to the supervisor during startup."""

    COMPILING = b"c"
    READY = b"r"


def notify_supervisor(status: StartupStatus) -> None:
    """Write `status` to the supervisor's startup pipe."""
    os.write(int(os.environ[STATUS_FD_VARIABLE]), status.value)


def get_peak_memory() -> int:
    """Return the peak resident set size of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def set_parent_death_signal(parent_pid: int) -> None:
    """Request SIGKILL when the parent exits (Linux only), and exit if `parent_pid` already has.

    Call this first in a forked child.
    """
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:
        os._exit(1)
