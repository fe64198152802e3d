"""Counters and histograms of finished jobs, kept in Redis so that all API processes share them."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Self, cast

from redis import Redis

from sledge.spec.result_limits import JOB_SECONDS_BUCKETS
from sledge.spec.status import Job, Timings

METRICS_KEY = "sledge:tally"
PHASES = (*Timings.model_fields, "total")


def get_metric_increments(job: Job) -> list[str | float]:
    """Return alternating hash fields and increments, to apply once when `job`'s final state is indexed."""
    return [item for pair in _iter_increments(job) for item in pair]


def _iter_increments(job: Job) -> Iterator[tuple[str, float]]:
    """Yield a (field, increment) pair for each counter and histogram bucket that a finished `job` adds to."""
    if job.finished_at is None:
        return
    yield job.status, 1
    if job.converged is False:
        yield "unconverged", 1
    total_seconds = (job.finished_at - job.created_at).total_seconds()
    for phase, seconds in (*job.timings, ("total", total_seconds)):
        if seconds is not None:
            yield f"{phase}:sum", seconds
            yield f"{phase}:{bisect_left(JOB_SECONDS_BUCKETS, seconds)}", 1


@dataclass(frozen=True)
class JobMetrics:
    """A snapshot of the job counters and duration histograms."""

    _fields: dict[bytes, bytes]

    @classmethod
    def from_redis(cls, redis: Redis) -> Self:
        return cls(cast(dict[bytes, bytes], redis.hgetall(METRICS_KEY)))

    def get_counter(self, field: str) -> float:
        """Return the counter `field`, such as a final status or "unconverged", or 0 if it is unset."""
        return float(self._fields.get(field.encode(), 0))

    def get_duration_sum(self, phase: str) -> float:
        """Return the seconds that finished jobs spent in `phase`, in total."""
        return self.get_counter(f"{phase}:sum")

    def get_duration_buckets(self, phase: str) -> list[tuple[float, float]]:
        """Return the (upper bound, cumulative count) pairs of the duration histogram of `phase`."""
        counts = (
            self.get_counter(f"{phase}:{bucket_index}") for bucket_index in range(len(JOB_SECONDS_BUCKETS))
        )
        return list(zip(JOB_SECONDS_BUCKETS, accumulate(counts), strict=True))
