"""The Redis index: the live state of every job, and sorted sets for listing.

It can be rebuilt from the store.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import cast, get_args

from redis import Redis
from redis.commands.core import Script

from sledge.scheduling.metrics import METRICS_KEY, get_metric_increments
from sledge.spec.limits import TOMBSTONE_TTL_SECONDS
from sledge.spec.status import Job, JobPage, JobQuery, Status

CHANGES_CHANNEL = "sledge:changes"
"""The pub/sub channel for the ids of changed jobs. A subscriber must read the job to get its state."""

FULLY_INDEXED = "0"
"""The rebuild watermark of an index that contains every job."""

_WATERMARK_KEY = "sledge:horizon"
_FINISH_TIMES_KEY = "sledge:endings"
_ALL_OWNERS = "*"

# A finished or deleted job is sealed, and later writes to it are ignored.
_PUT_SCRIPT = """
local id, job, ended, channel, joined = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
if redis.call('HGET', KEYS[1], 'sealed') == '1' then return end
redis.call('HSET', KEYS[1], 'job', job)
if ended ~= '' then
    redis.call('HSET', KEYS[1], 'sealed', '1')
    redis.call('ZADD', KEYS[2], ended, id)
    for i = 6, #ARGV, 2 do redis.call('HINCRBYFLOAT', KEYS[3], ARGV[i], ARGV[i + 1]) end
end
for i = 4, #KEYS do
    if i <= joined + 3 then redis.call('ZADD', KEYS[i], 0, id) else redis.call('ZREM', KEYS[i], id) end
end
redis.call('PUBLISH', channel, id)
"""
_RETURN_IF_MISSING_SCRIPT = "if redis.call('EXISTS', KEYS[1]) == 0 then return end"


class IndexRebuildingError(Exception):
    """The query needs jobs that the index rebuild has not reached."""


class JobIndex:
    """Stores job states in Redis, lists them by owner, status and label, and publishes each change."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._put_script = redis.register_script(_PUT_SCRIPT)
        self._update_script = redis.register_script(_RETURN_IF_MISSING_SCRIPT + _PUT_SCRIPT)

    def put_job(self, job: Job, pipeline: Redis | None = None) -> None:
        """Insert or replace `job` and publish the change, unless its entry is sealed.

        Use `pipeline` if provided.
        """
        self._run_script(self._put_script, job, pipeline)

    def update_job(self, job: Job) -> None:
        """Replace the state of `job` only if it is already indexed.

        Workers report progress with this: after Redis loses its data, only the store knows whether the job
        was deleted.
        """
        self._run_script(self._update_script, job)

    def get_job(self, job_id: str) -> Job | None:
        return _decode_job(self._redis.hget(_get_job_key(job_id), "job"))

    def remove_job(self, job: Job) -> None:
        """Remove `job` from the index, leaving a sealed tombstone that expires, and publish the change."""
        key = _get_job_key(job.id)
        with self._redis.pipeline() as pipeline:
            pipeline.hdel(key, "job")
            pipeline.hset(key, "sealed", "1")
            pipeline.expire(key, TOMBSTONE_TTL_SECONDS)
            for set_key in {_FINISH_TIMES_KEY, *_get_job_set_keys(job), *_get_status_set_keys(job.owner)}:
                pipeline.zrem(set_key, job.id)
            pipeline.publish(CHANGES_CHANNEL, job.id)
            pipeline.execute()

    def list_jobs(self, owner: str, query: JobQuery) -> JobPage:
        """Return one page of `owner`'s jobs that match `query`, newest first.

        Raise IndexRebuildingError if the page could include jobs that are not indexed yet.
        """
        watermark = self.get_rebuild_watermark()
        required_sets = {
            _get_owner_set_key(owner),
            *(_get_label_set_key(owner, label) for label in query.label),
        }
        if query.status:
            required_sets.add(_get_status_set_key(owner, query.status))
        smallest_set = min(required_sets, key=self._redis.zcard)
        candidates = self._iter_newest_first(smallest_set, query.cursor, batch_size=query.limit + 1)
        jobs = list(
            islice((job for job in candidates if required_sets <= _get_job_set_keys(job)), query.limit + 1)
        )
        page_jobs = jobs[: query.limit]
        has_more = len(jobs) > len(page_jobs)
        if watermark != FULLY_INDEXED and not (watermark and has_more and page_jobs[-1].id >= watermark):
            raise IndexRebuildingError
        return JobPage(jobs=page_jobs, next=page_jobs[-1].id if has_more else None)

    def count_jobs_by_status(self, owner: str = _ALL_OWNERS) -> dict[Status, int]:
        """Return the number of jobs in each status, for `owner` or by default for all owners."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for status in get_args(Status):
                pipeline.zcard(_get_status_set_key(owner, status))
            return dict(zip(get_args(Status), pipeline.execute(), strict=True))

    def list_ids_finished_before(self, cutoff: datetime, limit: int) -> list[str]:
        """Return the ids of up to `limit` jobs that finished before `cutoff`, oldest first."""
        ids = cast(
            list[bytes], self._redis.zrangebyscore(_FINISH_TIMES_KEY, "-inf", cutoff.timestamp(), 0, limit)
        )
        return [job_id.decode() for job_id in ids]

    def get_rebuild_watermark(self) -> str | None:
        """Return the job id from which the index is complete.

        The result is None if Redis is empty, "" before the first rebuild batch, and `FULLY_INDEXED` after the
        last.
        """
        watermark = cast(bytes | None, self._redis.get(_WATERMARK_KEY))
        return None if watermark is None else watermark.decode()

    def begin_rebuild(self) -> None:
        """Reset the rebuild watermark to "", which means that no job is indexed yet."""
        self._redis.set(_WATERMARK_KEY, "")

    def add_rebuild_batch(self, jobs: Iterable[Job], watermark: str) -> None:
        """Index `jobs`, and lower the rebuild watermark to `watermark`."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for job in jobs:
                self.put_job(job, pipeline)
            # If Redis lost its data during the batch, the key stays absent and the rebuild restarts.
            pipeline.set(_WATERMARK_KEY, watermark, xx=True)
            pipeline.execute()

    def _run_script(self, script: Script, job: Job, pipeline: Redis | None = None) -> None:
        """Run the Lua `script` that atomically stores `job` and updates its set memberships and metrics."""
        added_sets = _get_job_set_keys(job)
        removed_sets = _get_status_set_keys(job.owner) - added_sets
        finish_time = job.finished_at.timestamp() if job.finished_at else ""
        arguments = (
            job.id,
            job.model_dump_json(exclude={"links"}),
            finish_time,
            CHANGES_CHANNEL,
            len(added_sets),
        )
        keys = [_get_job_key(job.id), _FINISH_TIMES_KEY, METRICS_KEY, *added_sets, *removed_sets]
        script(keys, [*arguments, *get_metric_increments(job)], pipeline)

    def _iter_newest_first(self, set_key: str, cursor: str | None, batch_size: int) -> Iterator[Job]:
        """Yield the jobs in the sorted set `set_key` with ids below `cursor`, in reads of `batch_size`."""
        upper_bound = f"({cursor}" if cursor else "+"
        while ids := cast(list[bytes], self._redis.zrevrangebylex(set_key, upper_bound, "-", 0, batch_size)):
            with self._redis.pipeline(transaction=False) as pipeline:
                for job_id in ids:
                    pipeline.hget(_get_job_key(job_id.decode()), "job")
                texts = pipeline.execute()
            yield from filter(None, map(_decode_job, texts))
            upper_bound = f"({ids[-1].decode()}"


def _decode_job(text: bytes | str | None) -> Job | None:
    return Job.model_validate_json(text) if text else None


def _get_job_key(job_id: str) -> str:
    return f"sledge:job:{job_id}"


def _get_owner_set_key(owner: str) -> str:
    return f"sledge:jobs:{owner}"


def _get_status_set_key(owner: str, status: str) -> str:
    return f"{_get_owner_set_key(owner)}:status:{status}"


def _get_label_set_key(owner: str, label: str) -> str:
    return f"{_get_owner_set_key(owner)}:label:{label}"


def _get_status_set_keys(owner: str) -> set[str]:
    """Return the keys of every status set that could contain a job of `owner`."""
    return {
        _get_status_set_key(scope, status) for scope in (owner, _ALL_OWNERS) for status in get_args(Status)
    }


def _get_job_set_keys(job: Job) -> set[str]:
    """Return the keys of the owner, status and label sets that `job` belongs to."""
    labels = [*job.labels, *(f"{key}={value}" for key, value in job.labels.items())]
    return {
        _get_owner_set_key(job.owner),
        *(_get_status_set_key(scope, job.status) for scope in (job.owner, _ALL_OWNERS)),
        *(_get_label_set_key(job.owner, label) for label in labels),
    }
