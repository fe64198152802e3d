"""Leases: exclusive locks in Redis that expire unless their holder renews them."""

import secrets

from redis import Redis

from sledge.spec.limits import LEASE_SECONDS

_ACQUIRE_OR_RENEW_SCRIPT = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""
_RELEASE_SCRIPT = (
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
)


class Lease:
    """The lease on `resource` (a job id, or "reconciler") for `holder`, which defaults to a random token."""

    def __init__(self, redis: Redis, resource: str, holder: str | None = None) -> None:
        self._redis = redis
        self._key = f"sledge:lease:{resource}"
        self._holder = holder or secrets.token_hex()

    def acquire_or_renew(self) -> bool:
        """Acquire the lease or extend it by `LEASE_SECONDS`. Return False if another holder has it."""
        return bool(self._redis.eval(_ACQUIRE_OR_RENEW_SCRIPT, 1, self._key, self._holder, LEASE_SECONDS))

    def release(self) -> bool:
        """Release the lease if this holder has it, and return whether it did."""
        return bool(self._redis.eval(_RELEASE_SCRIPT, 1, self._key, self._holder))
