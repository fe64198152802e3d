"""A fork-join thread pool for the chains.

`concurrent.futures.ThreadPoolExecutor` would do the same job, but a run waits for its threads after every
warm-up window, and the locking in its futures adds about 5% to the sampling time of a small model.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Final

_POLL_INTERVAL_SECONDS: Final = 0.02


class ThreadPool[Argument]:
    """Maps one function at a time over its arguments. Threads start on demand and wake once per map."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[tuple[Callable[[Argument], None], deque[Argument]] | None]
        self._tasks = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._busy_count = 0

    def start_map(
        self, function: Callable[[Argument], None], arguments: Iterable[Argument], thread_count: int
    ) -> None:
        """Start calling `function` on each of `arguments`, on at most `thread_count` threads."""
        pending = deque(arguments)
        self._busy_count = min(thread_count, len(pending))
        while len(self._threads) < self._busy_count:
            thread = threading.Thread(target=self._run_worker_loop, name="sledge-chain", daemon=True)
            thread.start()
            self._threads.append(thread)
        for _ in range(self._busy_count):
            self._tasks.put((function, pending))

    def wait_until_idle(self, poll: Callable[[], None]) -> None:
        """Block until the map is complete, calling `poll` periodically. Re-raise a thread's exception."""
        while self._busy_count:
            try:
                error = self._results.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                poll()
                continue
            self._busy_count -= 1
            if error:
                raise error

    def shutdown(self) -> None:
        """Let the current map finish, and join all threads."""
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _run_worker_loop(self) -> None:
        """Process tasks, posting one result for each, until the sentinel None arrives."""
        while (task := self._tasks.get()) is not None:
            try:
                _drain_queue(*task)
            except Exception as error:
                self._results.put(error)
            else:
                self._results.put(None)


def _drain_queue[Argument](function: Callable[[Argument], None], pending: deque[Argument]) -> None:
    """Call `function` on each argument popped from `pending`, which several threads may share."""
    while True:
        try:
            argument = pending.popleft()
        except IndexError:
            return
        function(argument)
