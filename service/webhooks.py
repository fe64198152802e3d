"""Webhook delivery, with Standard Webhooks signatures and protection against server-side request forgery."""

import base64
import hmac
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import anyio
import httpx
import orjson

from sledge.errors import InvalidJobError, Problem
from sledge.spec.limits import WEBHOOK_CONNECT_TIMEOUT_SECONDS, WEBHOOK_TIMEOUT_SECONDS
from sledge.spec.status import Job
from sledge.spec.webhook import Webhook, WebhookAttempt, get_signing_key

Address = IPv4Address | IPv6Address
Networks = Sequence[IPv4Network | IPv6Network]
Resolver = Callable[[str], Awaitable[Sequence[str]]]

_PRIVATE_ADDRESS_MESSAGE = (
    "The host has a private address, and the operator has not listed it in --webhook-networks"
)


class _DeliveryError(Exception):
    """No connection to the receiver was made. The message becomes the `detail` of the attempt."""


def is_address_allowed(address: Address, networks: Networks) -> bool:
    """Return whether `address` is a public unicast address, or is in one of the operator's `networks`."""
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if any(address in network for network in networks):
        return True
    if isinstance(address, IPv6Address) and (address.is_site_local or address.sixtofour or address.teredo):
        return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def validate_webhook_host(webhook: Webhook, networks: Networks) -> None:
    """Raise InvalidJobError if `webhook` names localhost or a private IP literal outside `networks`.

    Other hostnames are resolved and checked at each delivery.
    """
    host = (webhook.url.host or "").strip("[]")
    with suppress(ValueError):
        addresses = ("127.0.0.1", "::1") if host == "localhost" else (host,)
        if not any(is_address_allowed(ip_address(address), networks) for address in addresses):
            raise InvalidJobError(Problem(_PRIVATE_ADDRESS_MESSAGE, "/webhook/url"))


async def _resolve_host(host: str) -> list[str]:
    """Return the IP addresses of `host`."""
    return [
        address_info[4][0] for address_info in await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    ]


class WebhookSender:
    """Sends webhook requests, only to public addresses and to the private `networks`."""

    def __init__(self, networks: Networks, resolve_host: Resolver = _resolve_host) -> None:
        self._networks = networks
        self._resolve_host = resolve_host
        self._ssl_context = httpx.create_ssl_context()

    async def send_webhook(self, webhook: Webhook, job: Job) -> WebhookAttempt:
        """Make one attempt to deliver the final state of `job` to `webhook`, and return its outcome."""
        status_code = None
        try:
            with anyio.fail_after(WEBHOOK_TIMEOUT_SECONDS):
                status_code = await self._post_event(webhook, job)
            detail = f"The receiver responded with status {status_code}"
            if httpx.codes.is_redirect(status_code):
                detail += ", and redirects are not followed"
        except _DeliveryError as error:
            detail = str(error)
        except TimeoutError, httpx.TimeoutException:
            detail = f"The receiver did not respond within {WEBHOOK_TIMEOUT_SECONDS} s"
        except httpx.HTTPError, httpx.InvalidURL:
            detail = "The receiver's response was not valid HTTP, or was truncated"
        return WebhookAttempt(at=datetime.now(UTC), status_code=status_code, detail=detail)

    async def _post_event(self, webhook: Webhook, job: Job) -> int:
        """POST the signed event for `job` to the first reachable allowed address. Return the status code."""
        url = httpx.URL(str(webhook.url))
        host = url.raw_host.decode()
        event = {
            "type": f"job.{job.status}",
            "timestamp": job.finished_at,
            "data": job.model_dump(mode="json"),
        }
        body = orjson.dumps(event)
        headers = {"Host": url.netloc.decode(), "Content-Type": "application/json"}
        headers |= _build_signature_headers(f"msg_{job.id}", body, webhook.secret)
        timeout = httpx.Timeout(None, connect=WEBHOOK_CONNECT_TIMEOUT_SECONDS)
        cause: object = None
        # Pin the connection to the checked address: no proxy, and no second DNS lookup.
        async with httpx.AsyncClient(verify=self._ssl_context, timeout=timeout, trust_env=False) as client:
            for address in await self._resolve_allowed_addresses(host):
                try:
                    async with client.stream(
                        "POST",
                        url.copy_with(host=address),
                        content=body,
                        headers=headers,
                        extensions={"sni_hostname": host},
                        follow_redirects=False,
                    ) as response:
                        return response.status_code
                except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                    cause = str(error) or "timed out"
        raise _DeliveryError(f"The connection failed: {cause}")

    async def _resolve_allowed_addresses(self, host: str) -> list[str]:
        """Resolve `host` and return its allowed addresses. Raise _DeliveryError if there are none."""
        try:
            addresses = await self._resolve_host(host)
        except OSError, UnicodeError:
            raise _DeliveryError("The hostname could not be resolved") from None
        if allowed := [
            address for address in addresses if is_address_allowed(ip_address(address), self._networks)
        ]:
            return allowed
        raise _DeliveryError(_PRIVATE_ADDRESS_MESSAGE)


def _build_signature_headers(message_id: str, body: bytes, secret: str | None) -> dict[str, str]:
    """Return the Standard Webhooks headers for `body`, with an HMAC-SHA256 signature if `secret` is set."""
    timestamp = str(int(datetime.now(UTC).timestamp()))
    headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
    if secret:
        signature = hmac.digest(
            get_signing_key(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256"
        )
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers
