"""Cooperative cancellation of a running job.

The worker calls `JobRunner.cancel` when the user cancels the job, or when it exceeds its timeout or memory
limit. That cancels the job's `CancellationToken`, which takes effect in three ways:

1. The sampler polls the token, delivers the draws that it has, and returns. The compiler's one-time code,
   such as transformed data, is interrupted through the same event.
2. Python code calls `raise_if_cancelled` between steps, and unwinds with `CancellationError`.
3. After half the grace period, the stop flag of each workspace is set, which aborts native loops.

A job thread that is still running after the grace period ends with its process.
"""

import threading

from sledge.density import STOP, Floats
from sledge.spec.limits import STOP_GRACE_SECONDS


class CancellationError(Exception):
    """Unwinds the job thread after cancellation."""


class CancellationToken:
    """The cancellation state of one job. Any thread may cancel it."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._workspaces: list[Floats] = []

    def cancel(self) -> None:
        """Request cancellation, and schedule the abort of any native code that does not return in time."""
        self.event.set()
        # The abort is delayed, because the final draws still need their generated quantities.
        threading.Timer(STOP_GRACE_SECONDS / 2, self._abort_native_code).start()

    def is_cancelled(self) -> bool:
        return self.event.is_set()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise CancellationError

    def register_workspace(self, workspace: Floats) -> None:
        """Make cancellation abort the native code that runs in `workspace`."""
        self._workspaces.append(workspace)

    def _abort_native_code(self) -> None:
        """Set the stop flag, which long-running compiled loops poll, in every registered workspace."""
        for workspace in self._workspaces:
            workspace[STOP] = 1
