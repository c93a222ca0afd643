"""Sending one event to one receiver, as the Standard Webhooks convention has it."""

import asyncio
import base64
import hmac
import os
import ssl
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

import aiohttp
import orjson

from lifecycle.events.event import Json
from lifecycle.ledger.audit import timestamp
from lifecycle.settings.events import Webhook, signing_key


class NotDelivered(Exception):
    """Its message never holds any part of the URL, or of the answer, which could repeat the URL."""

    def __init__(self, cause: str, retry_after: timedelta = timedelta(0)) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def payload_of(event: Json) -> bytes:
    at = datetime.fromtimestamp(event["timestamp-ms"] / 1000, UTC)
    return orjson.dumps(
        {"type": event["operation"]["operation-type"], "timestamp": timestamp(at), "data": event}
    )


def signed_headers(keys: Iterable[bytes], message_id: str, at: int, payload: bytes) -> dict[str, str]:
    signed = f"{message_id}.{at}.".encode() + payload
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(at),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }


class Receiver:
    """Through aiohttp, whose timeout covers a whole exchange, however slowly the answer drips."""

    def __init__(self, webhook: Webhook, timeout: timedelta) -> None:
        self._url, self._keys = webhook.url, list(map(signing_key, webhook.secret))
        self._timeout = aiohttp.ClientTimeout(total=timeout.total_seconds())
        self._loop = asyncio.Runner()
        self._session: aiohttp.ClientSession | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._session:
            self._loop.run(self._session.close())
        self._loop.close()

    def send(self, event: Json) -> None:
        try:
            status, retry_after = self._loop.run(self._post(event))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NotDelivered(_cause(error)) from None
        if 300 <= status < 400:
            raise NotDelivered(f"it answered {status}, and no redirect is followed")
        if not 200 <= status < 300:
            seconds = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 9 else 0
            raise NotDelivered(f"it answered {status}", timedelta(seconds=seconds))

    async def _post(self, event: Json) -> tuple[int, str]:
        self._session = self._session or aiohttp.ClientSession(
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"content-type": "application/json", "user-agent": "icebin"},
        )
        payload = payload_of(event)
        headers = signed_headers(self._keys, event["event-id"], int(time.time()), payload)
        async with self._session.post(
            self._url.get_secret_value(), data=payload, headers=headers, allow_redirects=False
        ) as answer:
            return answer.status, answer.headers.get("retry-after", "")


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time (events.webhook_timeout)"
    if isinstance(error, ssl.SSLError | ssl.CertificateError):
        return "TLS failed; to trust a private authority, set SSL_CERT_FILE"
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0).lower()
    return type(error).__name__
