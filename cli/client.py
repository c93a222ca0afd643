"""The management API's client.

It uses `http.client`, which loads quickly, follows no redirect and uses no proxy.
"""

import http.client
import json
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from time import sleep, time_ns
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from cli.address import Server
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused, Unavailable

Json = dict[str, Any]

_ROOT = "/icebin/v1"
_LARGEST_PAGE = 1000
_MAX_ANSWER_BYTES = 64 << 20
_CONNECT_SECONDS = 10
_READ_SECONDS = 60
# A restore or a dry run answers only once it has looked at every file of the table.
_WRITE_SECONDS = 3600
# Before each repeat of a write whose answer was lost.
RETRY_PAUSES = (0.1, 0.5, 1.0, 2.0)
# A server keeps a key for at least this long, whatever its settings.
_RETRY_SECONDS = 300
# If a proxy asks for a longer pause than this, the command fails at once.
_PROXY_PAUSE_SECONDS = 10
_ERRORS: dict[int, type[IcebinError]] = {
    400: BadInput,
    403: Refused,
    404: NotFound,
    409: Refused,
    410: Refused,
    413: BadInput,
    503: Unavailable,
}
# Whatever their HTTP status, these say nothing about the thing that was asked for.
_PLAIN_FAILURES = ("blocked", "bad-route")


class _Reply(NamedTuple):
    status: int
    content: bytes
    retry_after: int | None

    @property
    def is_icebin_error(self) -> bool:
        return self.content.startswith(b'{"error"')

    @property
    def is_proxy_failure(self) -> bool:
        return self.status in (502, 503, 504) and not self.is_icebin_error

    def pause(self, pauses: Iterator[float]) -> float | None:
        """Return the seconds to wait before the next try, or None to give up.

        Only Icebin, whose first attempt is still at work, may ask for a retry again and again.
        """
        if self.retry_after and self.is_icebin_error:
            return self.retry_after
        pause, asked = next(pauses, None), self.retry_after or 0
        return max(pause, asked) if pause and asked <= _PROXY_PAUSE_SECONDS else None


class Client:
    """Calls the management API, and raises its errors as `IcebinError`s.

    Each request has a connection of its own, so threads can share a client and none is ever stale.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._address = urlsplit(server.url)

    def get(self, path: str, /, **query: Any) -> Json:
        return self._object(self._request("GET", path, query))

    def get_all(self, path: str) -> list[Json]:
        """Return a listing that comes whole, as one JSON array."""
        return self._array(self._request("GET", path, {}))

    def post(self, path: str, order: Mapping[str, Any]) -> Json:
        return self._object(self._request("POST", path, {}, json.dumps(order).encode()))

    def delete(self, path: str, /, **query: Any) -> Json:
        return self._object(self._request("DELETE", path, query))

    def pages(self, path: str, /, size: int | None = None, **query: Any) -> Iterator[Json]:
        """Yield the items of a paged listing, fetching only as far as they are read."""
        after, limit = None, min(size or _LARGEST_PAGE, _LARGEST_PAGE)
        while True:
            page = self.get(path, limit=limit, after=after, **query)
            yield from self._array(page.get(path))
            if page["next"] is None:
                return
            if page["next"] == after:
                raise self._unexpected_reply("the same page twice")
            after = page["next"]

    def _request(self, method: str, path: str, query: Mapping[str, Any], body: bytes | None = None) -> Any:
        given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        target = f"{self._address.path}{_ROOT}/{path}?{given}".removesuffix("?")
        headers = {"Authorization": f"Bearer {self._server.token}", "Content-Type": "application/json"}
        if method == "GET":
            reply = self._exchange(self._connect(), method, target, body, headers)
        else:
            reply = self._send_idempotently(method, target, body, headers | {"Idempotency-Key": _new_key()})
        return self._parse_reply(reply.status, reply.content)

    def _send_idempotently(
        self, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> _Reply:
        """Send a write, and repeat it while its answer is lost.

        Its idempotency key makes it take effect only once.
        """
        connection: http.client.HTTPConnection | None = self._connect()
        # By the wall clock, since the monotonic one stops while a laptop sleeps.
        give_up_at, pauses = time_ns() / 1e9 + _RETRY_SECONDS, iter(RETRY_PAUSES)
        while True:
            try:
                reply = self._exchange(connection or self._connect(), method, target, body, headers)
                if reply.retry_after is None and not reply.is_proxy_failure:
                    return reply
                failure = Unavailable(f"{self._server.url} has not said how it went (status {reply.status}).")
                pause = reply.pause(pauses)
            except Unavailable as error:
                failure, pause = error, next(pauses, None)
            if pause is None or not _sleep_within(pause, give_up_at):
                failure.add_note("The change may have been made all the same. See: icebin list --all")
                failure.unsettled = True
                raise failure
            connection = None

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        target: str,
        body: bytes | None,
        headers: dict[str, str],
    ) -> _Reply:
        with closing(connection):
            try:
                connection.sock.settimeout(_READ_SECONDS if method == "GET" else _WRITE_SECONDS)
                connection.request(method, target, body, headers)
                answer = connection.getresponse()
                content = answer.read(_MAX_ANSWER_BYTES)
                if answer.length and len(content) < _MAX_ANSWER_BYTES:
                    raise http.client.HTTPException("it broke off")
            except (OSError, http.client.HTTPException) as failure:
                raise Unavailable(f"{self._server.url} gave no whole answer: {_cause(failure)}.") from None
        asked = answer.getheader("Retry-After", "") if answer.status in (429, 503) else ""
        return _Reply(answer.status, content, int(asked[:9]) if asked.isdecimal() else None)

    def _connect(self) -> http.client.HTTPConnection:
        host = self._address.netloc
        if self._address.scheme == "https":
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                host, timeout=_CONNECT_SECONDS, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(host, timeout=_CONNECT_SECONDS)
        try:
            connection.connect()
        except (OSError, UnicodeError) as failure:
            connection.close()
            error = Unavailable(f"Cannot reach Icebin at {self._server.url}: {_cause(failure)}.")
            if isinstance(failure, ssl.SSLCertVerificationError):
                error.add_note("To trust a private authority, set SSL_CERT_FILE to its certificate.")
            else:
                error.add_note("If it is not running, start it: icebin serve")
            raise error from None
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _parse_reply(self, status: int, content: bytes) -> Any:
        if 300 <= status < 400:
            raise self._unexpected_reply("a redirect, which is never followed")
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            raise self._unexpected_reply(f"status {status} and no JSON") from None
        if status < 300:
            return document
        match document:
            case {"error": {"message": str(message), "type": str(code)}}:
                kind = IcebinError if code in _PLAIN_FAILURES else _ERRORS.get(status, IcebinError)
                error = kind(message, code=code)
                error.unsettled = document["error"].get("unsettled") is True
                raise error
        raise self._unexpected_reply(f"status {status}")

    def _object(self, document: Any) -> Json:
        if not isinstance(document, dict):
            raise self._unexpected_reply("JSON of another shape")
        return _ResponseObject(document, self._unexpected_reply("JSON of another shape"))

    def _array(self, document: Any) -> list[Json]:
        if not isinstance(document, list):
            raise self._unexpected_reply("JSON of another shape")
        return [self._object(item) for item in document]

    def _unexpected_reply(self, what: str) -> IcebinError:
        error = IcebinError(f"{self._server.url} answered with {what}.", code="strange-answer")
        error.add_note("Check that ICEBIN_URL names an Icebin server of this version.")
        return error


class _ResponseObject(Json):
    """An object from the server. A field that it lacks is the server's fault, and is reported as that."""

    def __init__(self, fields: Json, error: IcebinError) -> None:
        super().__init__(fields)
        self._error = error

    def __missing__(self, _: str) -> Any:
        raise self._error


def _sleep_within(seconds: float, deadline: float) -> bool:
    """Sleep unless that would pass the deadline, and return whether there is still time."""
    if time_ns() / 1e9 + seconds > deadline:
        return False
    sleep(seconds)
    return time_ns() / 1e9 <= deadline


def _new_key() -> str:
    """Return an idempotency key: a UUID of version 7, which is the time and then random bits."""
    bits = os.urandom(9).hex()
    digits = f"{time_ns() // 1_000_000:012x}7{bits[:3]}8{bits[3:]}"
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def _cause(failure: Exception) -> str:
    described = getattr(failure, "verify_message", None) or getattr(failure, "strerror", None) or failure
    return str(described).strip().rstrip(".")[:200] or type(failure).__name__
