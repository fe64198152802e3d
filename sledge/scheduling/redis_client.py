"""Redis client factories. By default redis-py does not retry, and fails above 100 connections."""

import redis.asyncio
from redis import BlockingConnectionPool, Redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from sledge.spec.limits import REDIS_MAX_CONNECTIONS, REDIS_RETRIES, REDIS_TIMEOUT_SECONDS

# Every job process opens a new connection. These two values eliminate its HELLO and CLIENT SETINFO handshake.
_PROTOCOL = 2
_DRIVER_INFO = None


def create_redis_client(url: str) -> Redis:
    """Create a synchronous client for `url` with a blocking connection pool, a socket timeout and retries."""
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=REDIS_MAX_CONNECTIONS,
        socket_timeout=REDIS_TIMEOUT_SECONDS,
        retry=Retry(ExponentialBackoff(), REDIS_RETRIES),
        protocol=_PROTOCOL,
        driver_info=_DRIVER_INFO,
    )
    return Redis.from_pool(pool)


def create_subscriber_client(url: str) -> redis.asyncio.Redis:
    """Create an asynchronous pub/sub client for `url`.

    It has no timeout, since a channel may be idle indefinitely.
    """
    return redis.asyncio.Redis.from_url(url, socket_timeout=None, protocol=_PROTOCOL)
