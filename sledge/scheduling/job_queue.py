"""The RQ queue. A message means only that a job may need an attempt, so stale duplicates are harmless."""

import secrets
from typing import NoReturn

import rq
from redis import Redis
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer

QUEUE_NAME = "sledge"
ENTRY_POINT = "sledge_worker.execution.process_message"
"""The function name that RQ requires in each message. Workers never resolve the stored name."""

_TRUSTED_FIELDS = (b"data", b"origin", b"status", b"created_at", b"enqueued_at")
_FAILURE_TTL_SECONDS = 60


class QueueMessage(RqJob):
    """An RQ job of which only the id is used.

    Workers call `ENTRY_POINT`, whichever function the message names.
    """

    @property
    def func(self) -> NoReturn:
        raise PermissionError(f"Workers run only {ENTRY_POINT}")

    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        """Load only `_TRUSTED_FIELDS` from `raw_data`, ignoring callbacks, webhooks, retries and the rest."""
        super().restore({field: raw_data[field] for field in _TRUSTED_FIELDS if field in raw_data})
        self.result_ttl = 0
        self.failure_ttl = _FAILURE_TTL_SECONDS


class JobQueue:
    """The FIFO queue of job ids that workers consume."""

    def __init__(self, redis: Redis) -> None:
        self.rq_queue = rq.Queue(QUEUE_NAME, redis, job_class=QueueMessage, serializer=JSONSerializer)

    def enqueue_job(self, job_id: str, *, at_front: bool = False) -> None:
        """Append a message for `job_id` to the queue, or prepend it if `at_front`."""
        # Each message needs a unique id, or RQ's cleanup of one could remove the job's next message.
        message_id = f"{job_id}-{secrets.token_hex(4)}"
        with self.rq_queue.connection.pipeline() as pipeline:
            self.rq_queue.enqueue_call(ENTRY_POINT, job_id=message_id, at_front=at_front, pipeline=pipeline)
            pipeline.execute()

    def acknowledge_message(self, message: RqJob) -> None:
        """Delete the dequeued `message` from RQ.

        From then on, the lease alone indicates that the job is running.
        """
        with self.rq_queue.connection.pipeline(transaction=False) as pipeline:
            pipeline.lrem(self.rq_queue.intermediate_queue_key, 1, message.id)
            pipeline.delete(message.key)
            pipeline.execute()

    def get_queued_job_ids(self) -> set[str]:
        return set(map(parse_job_id, self.rq_queue.get_job_ids()))


def parse_job_id(message_id: str) -> str:
    """Return the job id that prefixes the queue message id `message_id`."""
    return message_id.partition("-")[0]
