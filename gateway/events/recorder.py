"""Notes forwarded changes in the buffer, and flushes that from a thread. No request waits or fails for it."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from gateway.catalog.callers import caller_of
from gateway.catalog.request import IDEMPOTENCY_KEY, Request
from gateway.catalog.routes import FORWARDED_CHANGES, Action
from gateway.events.operations import MAX_DETAIL_BYTES, operations_of
from lifecycle.errors import IcebinError, Unavailable
from lifecycle.events.buffer import BufferFull, Writer
from lifecycle.events.event import Event, Json, derived_id, now_us
from lifecycle.events.feed import record_of
from lifecycle.runtime import Runtime

log = logging.getLogger(__name__)

# A flush comes this long after a record, or at this size. The time is well within the feed's settling time.
_FLUSH_SECONDS, _FLUSH_BYTES = 0.1, 1 << 20
# How often an idle gateway looks for what a killed one left.
_IDLE_SECONDS = 10
_RETRY_SECONDS = 1
_COMPLAIN_SECONDS = 60
_PARTING_SECONDS = 2


class Recorder:
    def __init__(self, runtime: Runtime, count_loss: Callable[[str], None]) -> None:
        self._ledger, self._feed, self._count_loss = runtime.ledger, runtime.feed, count_loss
        self._writer = Writer(self._feed.folder, runtime.settings.events.max_buffer_bytes)
        self._salt: str | None = None
        self._recorded, self._urgent, self._closing = (threading.Event() for _ in range(3))
        self._complained: dict[str, float] = {}
        self._flusher = threading.Thread(target=self._keep_flushing, name="events", daemon=True)
        self._flusher.start()

    def witness(self, request: Request, status: int, answer: Sequence[bytes]) -> None:
        """Call it before the client has the answer, so that the event precedes whatever it does next."""
        if not (request.route.action in FORWARDED_CHANGES and 200 <= status < 300):
            return
        try:
            if operations := operations_of(request, _start_of(answer)):
                events = Event.of_request(_id_of(request), now_us(), self._actor(request), operations)
                self._writer.append(record_of(request.route.prefix, events))
        except BufferFull as error:
            self._lose("buffer-full", str(error))
        except OSError as error:
            self._lose("disk", error.strerror or str(error))
        except Exception as error:  # The change has been made, so its client must hear that.
            self._lose("unreadable", f"a request made no sense ({type(error).__name__})")
        self._recorded.set()
        if self._writer.in_segment >= _FLUSH_BYTES:
            self._urgent.set()

    def close(self) -> None:
        """What cannot be flushed in a moment is left for the next start."""
        for signal in (self._closing, self._urgent, self._recorded):
            signal.set()
        self._flusher.join(_PARTING_SECONDS)

    def _actor(self, request: Request) -> Json:
        name = caller_of(request.header(b"authorization"), self._salt or "")
        # Without the ledger's salt, a fingerprint would match no other, and could be tried against guesses.
        unsalted = self._salt is None and name.startswith("token:")
        return {"id": "unknown" if unsalted else name, "verified": "false"}

    def _keep_flushing(self) -> None:
        self._writer.finish_segment()
        self._learn_salt()
        while not self._closing.is_set():
            # While the store is down, the segment is left to grow, or there would be thousands.
            while not self._flush() and not self._closing.wait(_RETRY_SECONDS):
                if self._writer.in_segment >= _FLUSH_BYTES:
                    self._writer.finish_segment()
            self._learn_salt()
            if self._recorded.wait(_IDLE_SECONDS):
                self._urgent.wait(_FLUSH_SECONDS)
                self._recorded.clear()
                self._urgent.clear()
                self._writer.finish_segment()
        self._writer.finish_segment(last=True)
        self._flush()

    def _flush(self) -> bool:
        try:
            self._feed.flush()
        except Exception as error:
            self._writer.sync()
            cause = error if isinstance(error, IcebinError | OSError) else type(error).__name__
            self._complain("flush", f"Events stay in the buffer for now. {cause}")
            return False
        finally:
            with suppress(OSError):
                self._writer.measure()
        return True

    def _learn_salt(self) -> None:
        with suppress(Unavailable):
            self._salt = self._ledger.salt

    def _lose(self, reason: str, cause: str) -> None:
        self._count_loss(reason)
        self._complain(reason, f"Events are being lost on their way to the buffer: {cause}.")

    def _complain(self, topic: str, message: str) -> None:
        if time.monotonic() >= self._complained.get(topic, 0):
            self._complained[topic] = time.monotonic() + _COMPLAIN_SECONDS
            log.warning("%s", message)


def _id_of(request: Request) -> str:
    """An upstream that honours keys answers a repeat as it did the first, and that must be one event."""
    if key := request.header(IDEMPOTENCY_KEY):
        # The gateway may give each try of a create another location, so that goes by its name.
        creates = request.route.action is Action.CREATE
        asked = str(request.document()["name"]).encode() if creates else request.body
        return derived_id(key.strip().lower().encode(), request.path.encode(), asked)
    return str(uuid.uuid4())


def _start_of(answer: Sequence[bytes]) -> bytes:
    start = b""
    for chunk in answer:
        if len(start := start + chunk[: MAX_DETAIL_BYTES - len(start)]) == MAX_DETAIL_BYTES:
            break
    return start
