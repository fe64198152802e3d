"""Job change notifications, fanned out to waiting requests from one Redis subscription for each process."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError
from tenacity import retry, retry_if_exception_type, retry_if_result, wait_fixed

from sledge.scheduling.job_index import CHANGES_CHANNEL
from sledge.scheduling.redis_client import create_subscriber_client
from sledge.spec.limits import MIN_RESTART_INTERVAL_SECONDS


class JobChangeNotifier:
    """Wakes the long polls and event streams that subscribe to a job when the job changes."""

    def __init__(self, redis_url: str) -> None:
        self.is_closed = False
        self._redis_url = redis_url
        self._subscribers: dict[str, set[asyncio.Event]] = defaultdict(set)

    @contextmanager
    def subscribe_to_job(self, job_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the job `job_id` may have changed."""
        change_event = asyncio.Event()
        self._subscribers[job_id].add(change_event)
        try:
            yield change_event
        finally:
            self._subscribers[job_id].remove(change_event)
            if not self._subscribers[job_id]:
                del self._subscribers[job_id]

    def close(self) -> None:
        """Set `is_closed` and wake every subscriber, so that waiting requests return before shutdown."""
        self.is_closed = True
        self._notify_subscribers(*self._subscribers)

    @retry(
        retry=retry_if_exception_type(RedisError) | retry_if_result(lambda _: True),
        wait=wait_fixed(MIN_RESTART_INTERVAL_SECONDS),
    )
    async def run_listener_loop(self) -> None:
        """Relay change messages from Redis to the subscribers, reconnecting when the subscription ends."""
        async with create_subscriber_client(self._redis_url) as redis, redis.pubsub() as subscription:
            await subscription.subscribe(CHANGES_CHANNEL)
            async for message in subscription.listen():
                if message["type"] == "message":
                    self._notify_subscribers(message["data"].decode())
                else:  # A subscription confirmation: any job may have changed while disconnected.
                    self._notify_subscribers(*self._subscribers)

    def _notify_subscribers(self, *job_ids: str) -> None:
        for job_id in job_ids:
            for change_event in self._subscribers.get(job_id, ()):
                change_event.set()
