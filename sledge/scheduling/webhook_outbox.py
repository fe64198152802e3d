"""The outbox of pending webhooks. The store holds the webhooks, and Redis holds only their schedule."""

import json
import time
from http import HTTPStatus
from typing import cast

from redis import Redis

from sledge.spec.limits import WEBHOOK_CLAIM_TIMEOUT_SECONDS, WEBHOOK_RETRY_DELAYS_SECONDS
from sledge.spec.webhook import Webhook, WebhookAttempt, WebhookReport
from sledge.storage.blob_store import BlobStore

_WEBHOOKS_PREFIX = "webhooks"
_SCHEDULE_KEY = "sledge:webhooks"

# A claim only postpones the due time, so it expires if the sender crashes.
_CLAIM_SCRIPT = """
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])
for _, id in ipairs(due) do redis.call('ZADD', KEYS[1], ARGV[2], id) end
return due
"""


class WebhookOutbox:
    """Stores pending webhooks and their delivery attempts, and schedules retries with backoff."""

    def __init__(self, blob_store: BlobStore, redis: Redis) -> None:
        self._blob_store = blob_store
        self._redis = redis

    def add_webhook(self, job_id: str, webhook: Webhook) -> None:
        """Store `webhook` for `job_id`.

        This is the only copy of its secret, and is deleted after the last attempt.
        """
        text = json.dumps({"url": str(webhook.url), "secret": webhook.secret})
        self._blob_store.create(_get_webhook_key(job_id), text.encode())

    def schedule_webhook(self, job_id: str) -> None:
        """Make the webhook of the finished job `job_id` due, if it has one that is not scheduled yet."""
        if self._blob_store.exists(_get_webhook_key(job_id)):
            self._redis.zadd(_SCHEDULE_KEY, {job_id: 0}, nx=True)

    def schedule_all_webhooks(self) -> None:
        """Schedule every stored webhook after Redis has lost its data.

        The dispatcher unschedules unfinished jobs.
        """
        if job_ids := self._blob_store.list_keys(_WEBHOOKS_PREFIX):
            self._redis.zadd(_SCHEDULE_KEY, dict.fromkeys(job_ids, 0), nx=True)

    def claim_due_webhooks(self, limit: int) -> list[str]:
        """Claim up to `limit` due webhooks for exclusive delivery, and return their job ids."""
        now = time.time()
        due_ids = self._redis.eval(
            _CLAIM_SCRIPT, 1, _SCHEDULE_KEY, now, now + WEBHOOK_CLAIM_TIMEOUT_SECONDS, limit
        )
        return [job_id.decode() for job_id in cast(list[bytes], due_ids)]

    def get_due_webhook(self, job_id: str) -> Webhook | None:
        """Return the claimed webhook of `job_id` if an attempt is due. Otherwise reschedule or delete it."""
        due_at = _compute_next_attempt_time(self._read_attempts(job_id))
        if due_at is None or due_at > time.time():
            self._reschedule_webhook(job_id, due_at)
            return None
        try:
            return Webhook.model_validate_json(self._blob_store.read(_get_webhook_key(job_id)))
        except FileNotFoundError:
            self.unschedule_webhook(job_id)
            return None

    def record_attempt(self, job_id: str, attempt: WebhookAttempt) -> None:
        """Store the delivery `attempt` for `job_id`, and schedule a retry if one is needed."""
        attempts = self._read_attempts(job_id)
        self._blob_store.create(_get_attempt_key(job_id, len(attempts)), attempt.model_dump_json().encode())
        self._reschedule_webhook(job_id, _compute_next_attempt_time([*attempts, attempt]))

    def unschedule_webhook(self, job_id: str) -> None:
        """Remove `job_id` from the schedule, keeping its stored webhook."""
        self._redis.zrem(_SCHEDULE_KEY, job_id)

    def delete_webhook(self, job_id: str) -> None:
        self._blob_store.delete(_get_webhook_key(job_id))

    def get_report(self, job_id: str) -> WebhookReport | None:
        """Return the webhook delivery status and attempts of `job_id`, or None if it has no webhook."""
        is_pending = self._blob_store.exists(_get_webhook_key(job_id))
        attempts = self._read_attempts(job_id)
        if not (attempts or is_pending):
            return None
        if _compute_next_attempt_time(attempts) is not None:
            return WebhookReport(status="pending", attempts=attempts)
        return WebhookReport(status="delivered" if attempts[-1].is_success else "failed", attempts=attempts)

    def _reschedule_webhook(self, job_id: str, due_at: float | None) -> None:
        """Schedule the webhook of `job_id` for the Unix time `due_at`, or delete it if `due_at` is None."""
        if due_at is None:
            self.delete_webhook(job_id)
            self.unschedule_webhook(job_id)
        else:
            self._redis.zadd(_SCHEDULE_KEY, {job_id: due_at})

    def _read_attempts(self, job_id: str) -> list[WebhookAttempt]:
        attempts: list[WebhookAttempt] = []
        while True:
            try:
                text = self._blob_store.read(_get_attempt_key(job_id, len(attempts)))
            except FileNotFoundError:
                return attempts
            attempts.append(WebhookAttempt.model_validate_json(text))


def _compute_next_attempt_time(attempts: list[WebhookAttempt]) -> float | None:
    """Return the Unix time of the next delivery, or None after a success, a 410 or the last retry."""
    if not attempts:
        return 0
    last_attempt = attempts[-1]
    if (
        last_attempt.is_success
        or last_attempt.status_code == HTTPStatus.GONE
        or len(attempts) > len(WEBHOOK_RETRY_DELAYS_SECONDS)
    ):
        return None
    return last_attempt.at.timestamp() + WEBHOOK_RETRY_DELAYS_SECONDS[len(attempts) - 1]


def _get_webhook_key(job_id: str) -> str:
    return f"{_WEBHOOKS_PREFIX}/{job_id}"


def _get_attempt_key(job_id: str, number: int) -> str:
    return f"jobs/{job_id}/webhook-{number}.json"
