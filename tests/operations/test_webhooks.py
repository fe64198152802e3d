"""Webhook delivery. Hostnames resolve only to this module's receivers, so no test reaches another host."""

import asyncio
import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address, ip_network

import pytest
import standardwebhooks
from fastapi.testclient import TestClient
from sledge_service.app import create_app
from sledge_service.context import AppContext
from sledge_service.webhooks import WebhookSender, is_address_allowed, validate_webhook_host

from sledge.errors import InvalidJobError
from sledge.scheduling.job_manager import JobManager, make_job
from sledge.spec.job import SampleSpec
from sledge.spec.limits import WEBHOOK_RETRY_DELAYS_SECONDS
from sledge.spec.settings import Settings
from sledge.spec.webhook import Webhook, WebhookAttempt
from tests.serving import load_example, wait_until

SECRET = "whsec_" + base64.b64encode(b"a secret of 24 bytes ...").decode()
FINISHED_JOB = make_job(SampleSpec.model_validate(load_example("coin")), "red").with_final_status("succeeded")
LOOPBACK = [ip_network("127.0.0.1")]


class Receiver(ThreadingHTTPServer):
    """A loopback HTTP server that records requests. It returns `statuses` in order, then repeats the last."""

    def __init__(self, *statuses, location=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                requests.append((self.rfile.read(int(self.headers["Content-Length"] or 0)), self.headers))
                self.send_response(statuses[min(len(requests), len(statuses)) - 1])
                self.send_header("Location", location)
                self.end_headers()

            do_GET = do_POST

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def get_url(self, host="127.0.0.1"):
        return f"http://{host}:{self.server_port}/hook"


def send_webhook(url, networks, resolved_address="127.0.0.1", secret=None):
    """Make one delivery to `url` with DNS stubbed to return `resolved_address`, and return the attempt."""
    resolved_hosts = []

    async def resolve_host(host):
        resolved_hosts.append(host)
        return [resolved_address]

    attempt = asyncio.run(
        WebhookSender(networks, resolve_host).send_webhook(Webhook(url=url, secret=secret), FINISHED_JOB)
    )
    assert len(resolved_hosts) == 1
    return attempt


def test_a_webhook_is_signed_and_retried_without_exposing_its_secret(restricted_service):
    with Receiver(500, 204) as receiver:
        job = restricted_service.run_job(
            load_example("coin", webhook={"url": receiver.get_url(), "secret": SECRET})
        )
        path = job["links"]["self"] + "/webhook"
        wait_until(lambda: restricted_service.http.get(path).json()["status"] == "delivered")

    events = [
        standardwebhooks.Webhook(SECRET).verify(body, dict(headers)) for body, headers in receiver.requests
    ]
    assert [(event["type"], event["data"]) for event in events] == [("job.succeeded", job)] * 2
    assert len({headers["webhook-id"] for _, headers in receiver.requests}) == 1
    attempts = restricted_service.http.get(path).json()["attempts"]
    assert [attempt["status_code"] for attempt in attempts] == [500, 204]
    assert restricted_service.read_json(job, "spec")["webhook"] == {"url": receiver.get_url()}
    assert SECRET not in restricted_service.log
    wait_until(lambda: not any((restricted_service.store / "webhooks").iterdir()))
    assert not any(
        SECRET.encode() in file.read_bytes() for file in restricted_service.store.rglob("*") if file.is_file()
    )


def test_a_pending_retry_is_delivered_after_redis_is_flushed(tmp_path, redis_url):
    settings = Settings(store=tmp_path, redis_url=redis_url, webhook_networks="127.0.0.1")
    job_manager = JobManager.from_settings(settings)
    failed_attempt = WebhookAttempt(at="2000-01-01T00:00:00Z", status_code=500, detail="")
    with Receiver(204) as receiver:
        spec = load_example("coin", webhook={"url": receiver.get_url(), "secret": SECRET})
        job = job_manager.submit_job(SampleSpec.model_validate(spec))
        job_manager.finish_job(job.with_final_status("succeeded"))
        job_manager.outbox.record_attempt(job.id, failed_attempt)
        job_manager.redis.flushall()

        with TestClient(create_app(AppContext(settings))):
            wait_until(lambda: job_manager.outbox.get_report(job.id).status == "delivered")

    [(body, headers)] = receiver.requests
    assert standardwebhooks.Webhook(SECRET).verify(body, dict(headers))["data"]["id"] == job.id
    assert [attempt.status_code for attempt in job_manager.outbox.get_report(job.id).attempts] == [500, 204]


def test_an_unprefixed_secret_signs_with_its_utf8_bytes():
    with Receiver(200) as receiver:
        assert send_webhook(receiver.get_url("receiver.invalid"), LOOPBACK, secret="open sesame").is_success
    [(body, headers)] = receiver.requests

    assert (
        standardwebhooks.Webhook(b"open sesame").verify(body, dict(headers))["data"]["id"] == FINISHED_JOB.id
    )
    assert headers["Host"] == f"receiver.invalid:{receiver.server_port}"


@pytest.mark.parametrize("resolved_address", ["127.0.0.1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("networks", [[], [ip_network("127.0.0.2")]])
def test_a_hostname_that_resolves_to_a_private_address_is_blocked(resolved_address, networks):
    with Receiver(200) as receiver:
        attempt = send_webhook(receiver.get_url("receiver.invalid"), networks, resolved_address)

    assert (receiver.requests, attempt.status_code) == ([], None)
    assert "--webhook-networks" in attempt.detail


def test_a_redirect_is_not_followed():
    with Receiver(200) as second, Receiver(307, location=second.get_url()) as first:
        attempt = send_webhook(first.get_url(), LOOPBACK)

    assert (attempt.status_code, attempt.is_success, second.requests) == (307, False, [])


def test_addresses_are_classified_without_a_connection():
    private_addresses = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.168.0.1
        224.0.0.1 240.0.0.1 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::
        fc00::1 fe80::1 fec0::1 ff02::1"""

    assert not any(is_address_allowed(ip_address(address), []) for address in private_addresses.split())
    assert all(is_address_allowed(ip_address(address), []) for address in ("93.184.216.34", "2606:2800::1"))
    assert is_address_allowed(ip_address("::ffff:10.1.2.3"), [ip_network("10.0.0.0/8")])
    for host in ("localhost", "2130706433", "0x7f.1", "[::1]"):
        with pytest.raises(InvalidJobError, match="private address"):
            validate_webhook_host(Webhook(url=f"http://{host}/"), [])


@pytest.mark.parametrize(
    ("webhook", "pointer"),
    [
        ({"url": "ftp://receiver.invalid/"}, "/webhook/url"),
        ({"url": "http://red:hidden@receiver.invalid/"}, "/webhook/url"),
        ({"url": "http://receiver.invalid/", "secret": "whsec_hidden!"}, "/webhook/secret"),
    ],
)
def test_an_invalid_webhook_is_rejected_without_echoing_its_secret(restricted_service, webhook, pointer):
    # The spec has no model, so it is rejected even if webhook validation is broken.
    response = restricted_service.http.post("/v1/jobs", json={"webhook": webhook})

    assert pointer in [error["pointer"] for error in response.json()["errors"]]
    assert "hidden" not in response.text


@pytest.mark.parametrize(
    ("status_code", "attempt_count"), [(410, 1), (None, len(WEBHOOK_RETRY_DELAYS_SECONDS) + 1)]
)
def test_retries_stop_after_a_410_or_the_last_delay(tmp_path, redis_url, status_code, attempt_count):
    outbox = JobManager.from_settings(Settings(store=tmp_path, redis_url=redis_url)).outbox
    outbox.add_webhook(FINISHED_JOB.id, Webhook(url="http://receiver.invalid/"))
    outbox.schedule_webhook(FINISHED_JOB.id)

    while outbox.claim_due_webhooks(1):
        assert outbox.claim_due_webhooks(1) == []
        assert outbox.get_due_webhook(FINISHED_JOB.id)
        outbox.record_attempt(
            FINISHED_JOB.id, WebhookAttempt(at="2000-01-01T00:00:00Z", status_code=status_code, detail="")
        )

    report = outbox.get_report(FINISHED_JOB.id)
    assert (report.status, len(report.attempts)) == ("failed", attempt_count)
