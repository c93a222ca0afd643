"""Bounds the memory that the bodies of all requests in progress take together."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from gateway.asgi import Receive
from lifecycle.errors import IcebinError

# A body up to this size is always taken, so that large ones cannot lock ordinary commits out.
_ALWAYS_TAKEN = 256 << 10


class Busy(IcebinError):
    """The gateway has no room for this body just now."""

    code = "busy"


class BodyBudget:
    """Counts bytes as they arrive, so a client that only announces a large body takes nothing."""

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0

    @contextmanager
    def counting(self, receive: Receive) -> Iterator[Receive]:
        """Give a `receive` whose bytes count until the block ends, and that raises `Busy` past the limit."""
        own = 0

        async def counted() -> MutableMapping[str, Any]:
            nonlocal own
            message = await receive()
            size = len(message.get("body", b""))
            own += size
            self._held += size
            if own > _ALWAYS_TAKEN and self._held > self._limit:
                raise Busy(
                    "Icebin is handling too many large requests (gateway.max_buffered_bytes). Try again."
                )
            return message

        try:
            yield counted
        finally:
            self._held -= own
