"""Reads requests and sends answers straight through ASGI. A framework here would cost milliseconds."""

import io
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import dataclass
from typing import Any

import orjson

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

JSON_HEADERS = [(b"content-type", b"application/json")]


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"The request's body is larger than the limit of {limit:,} bytes.")


class Disconnected(Exception):
    """The client left before it had sent all of its request."""


@dataclass(frozen=True)
class Answer:
    """A whole HTTP response, held in memory."""

    status: int
    headers: Headers
    body: bytes = b""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    async def send_to(self, send: Send) -> None:
        length = [] if self.status in (204, 304) else [(b"content-length", b"%d" % len(self.body))]
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers + length})
        await send({"type": "http.response.body", "body": self.body})


def json_answer(status: int, document: Any, headers: Headers | None = None) -> Answer:
    return Answer(status, JSON_HEADERS + (headers or []), orjson.dumps(document))


def header(scope: Scope, name: bytes) -> str | None:
    """Return the first value of a request's header, whose name must be given in lower case."""
    return next((value.decode("latin-1") for key, value in scope["headers"] if key == name), None)


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    """Read a request's whole body. Raise `TooLarge` past `limit` bytes, or `Disconnected`."""
    if int(header(scope, b"content-length") or 0) > limit:
        raise TooLarge(limit)
    # Unlike joining the parts at the end, this never holds or copies a large body twice.
    body = io.BytesIO()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Disconnected
        body.write(message.get("body", b""))
        if body.tell() > limit:
            raise TooLarge(limit)
        if not message.get("more_body"):
            return body.getvalue()
