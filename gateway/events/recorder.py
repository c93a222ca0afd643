"""Turns forwarded changes into events, appends them to the buffer, and flushes that from a thread.

No request waits for the event store, or fails because of it.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import orjson

from gateway.catalog import bodies
from gateway.catalog.outlines import ABRIDGED
from gateway.catalog.request import IDEMPOTENCY_KEY, Request, caller_name
from gateway.catalog.routes import FORWARDED_CHANGES, Action
from lifecycle.errors import IcebinError, Unavailable
from lifecycle.events.buffer import BufferFull, Writer
from lifecycle.events.event import UNKNOWN_UUID, Event, Json, derived_id, now_us
from lifecycle.events.feed import record_of
from lifecycle.names import Kind, TableName
from lifecycle.runtime import Runtime
from lifecycle.text.redaction import redacted_document

log = logging.getLogger(__name__)

# The most that an event holds of an operation's updates and requirements, or of its properties.
MAX_DETAIL_BYTES = 128 << 10
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_UUID_FIELD = re.compile(rb'"(?:table|view)-uuid"\s{0,8}:\s{0,8}"(%s)"' % _UUID.encode())
# For each list in new metadata: the update that adds an item, and the one that makes the last item current.
_UPDATES_BY_LIST = (
    ("schemas", "add-schema", "schema", "set-current-schema", "schema-id"),
    ("partition-specs", "add-spec", "spec", "set-default-spec", "spec-id"),
    ("sort-orders", "add-sort-order", "sort-order", "set-default-sort-order", "sort-order-id"),
    ("versions", "add-view-version", "view-version", "set-current-view-version", "view-version-id"),
)
# An operation, and what Icebin adds to it.
OperationWithExtras = tuple[Json, Json]
# A flush comes this long after a record, or at this size. The time is well within the feed's settling time.
_FLUSH_SECONDS, _FLUSH_BYTES = 0.1, 1 << 20
# How often an idle gateway looks for what a killed one left.
_IDLE_SECONDS = 10
_RETRY_SECONDS = 1
_WARN_EVERY_SECONDS = 60
_CLOSE_TIMEOUT_SECONDS = 2


class Recorder:
    """Records one gateway process's events, and owns the thread that flushes them."""

    def __init__(self, runtime: Runtime, count_loss: Callable[[str], None]) -> None:
        self._ledger, self._feed, self._count_loss = runtime.ledger, runtime.feed, count_loss
        self._writer = Writer(self._feed.folder, runtime.settings.events.max_buffer_bytes)
        self._salt: str | None = None
        self._recorded, self._urgent, self._closing = (threading.Event() for _ in range(3))
        self._next_warning_at: dict[str, float] = {}
        self._flusher = threading.Thread(target=self._keep_flushing, name="events", daemon=True)
        self._flusher.start()

    def record_answer(self, request: Request, status: int, answer: Sequence[bytes]) -> None:
        """Append the events of a forwarded change to the buffer, if it succeeded. Never raise.

        Call it before the client has the answer, so that the event precedes whatever the client does next.
        """
        if not (request.route.action in FORWARDED_CHANGES and 200 <= status < 300):
            return
        try:
            if operations := operations_of(request, _start_of(answer)):
                events = Event.of_request(_id_of(request), now_us(), self._actor(request), operations)
                self._writer.append(record_of(request.route.prefix, events))
        except BufferFull as error:
            self._report_loss("buffer-full", str(error))
        except OSError as error:
            self._report_loss("disk", error.strerror or str(error))
        except Exception as error:  # The change has been made, so its client must hear that.
            self._report_loss("unreadable", f"a request made no sense ({type(error).__name__})")
        self._recorded.set()
        if self._writer.in_segment >= _FLUSH_BYTES:
            self._urgent.set()

    def close(self) -> None:
        """Flush once more and stop. What cannot be flushed quickly is left for the next start."""
        for signal in (self._closing, self._urgent, self._recorded):
            signal.set()
        self._flusher.join(_CLOSE_TIMEOUT_SECONDS)

    def _actor(self, request: Request) -> Json:
        name = caller_name(request.header(b"authorization"), self._salt or "")
        # Without the ledger's salt, a fingerprint would match no other, and could be tried against guesses.
        unsalted = self._salt is None and name.startswith("token:")
        return {"id": "unknown" if unsalted else name, "verified": "false"}

    def _keep_flushing(self) -> None:
        self._writer.finish_segment()
        self._load_salt()
        while not self._closing.is_set():
            # While the store is down, the segment is left to grow, or there would be thousands.
            while not self._flush() and not self._closing.wait(_RETRY_SECONDS):
                if self._writer.in_segment >= _FLUSH_BYTES:
                    self._writer.finish_segment()
            self._load_salt()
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
            self._warn_throttled("flush", f"Events stay in the buffer for now. {cause}")
            return False
        finally:
            with suppress(OSError):
                self._writer.measure()
        return True

    def _load_salt(self) -> None:
        with suppress(Unavailable):
            self._salt = self._ledger.salt

    def _report_loss(self, reason: str, cause: str) -> None:
        self._count_loss(reason)
        self._warn_throttled(reason, f"Events are being lost on their way to the buffer: {cause}.")

    def _warn_throttled(self, topic: str, message: str) -> None:
        if time.monotonic() >= self._next_warning_at.get(topic, 0):
            self._next_warning_at[topic] = time.monotonic() + _WARN_EVERY_SECONDS
            log.warning("%s", message)


def operations_of(request: Request, answer: bytes) -> list[OperationWithExtras]:
    """Describe what an accepted request did, as the protocol's operations.

    `answer` is the upstream's body, or only the start of a long one.
    """
    kind = request.route.kind
    if request.route.action is Action.UNREGISTER:
        return [(_operation("drop", kind, request.table(), _uuid_in(answer)) | {"purge": False}, {})]
    body = request.document()
    match request.route.action:
        case Action.CREATE_NAMESPACE:
            created = {"operation-type": "create-namespace", "namespace": _levels(body["namespace"])}
            stored = _parsed(answer).get("properties")
            properties = stored or body.get("properties") or {}
            return [_with_details(created, abridged=not stored and ABRIDGED in body, properties=properties)]
        case Action.CREATE if bodies.is_staged_create(body):
            return []
        case Action.CREATE | Action.REGISTER:
            return [_create_or_register(request, TableName(request.namespace(), body["name"]), answer)]
        case Action.RENAME:
            ends = {end: TableName.from_json(body[end]).to_json() for end in ("source", "destination")}
            return [({"operation-type": f"rename-{kind}", **ends, f"{kind}-uuid": UNKNOWN_UUID}, {})]
        case Action.COMMIT:
            return [_commit(kind, _committed_to(request, body), body, answer)]
        case Action.TRANSACTION:
            changes = body.get("table-changes") or ()
            return [_commit(kind, TableName.from_json(each["identifier"]), each, b"") for each in changes]
    asked = {"updated": list(body.get("updates") or ()), "removed": body.get("removals") or []}
    done = asked | {field: keys for field, keys in _parsed(answer).items() if field in (*asked, "missing")}
    changed = {"operation-type": "update-namespace-properties", "namespace": request.namespace()}
    return [
        _with_details(
            changed, abridged=ABRIDGED in body, **{field: keys or [] for field, keys in done.items()}
        )
    ]


def _create_or_register(request: Request, table: TableName, answer: bytes) -> OperationWithExtras:
    kind, uuid = request.route.kind, _uuid_in(answer)
    if request.route.action is Action.REGISTER and kind is Kind.TABLE:
        return _operation("register", kind, table, uuid), {}
    # The protocol has no operation for registering a view.
    created = _operation("create", kind, table, uuid)
    if not isinstance(metadata := _parsed(answer).get("metadata"), dict):
        return created | {"updates": []}, {"truncated": True}
    return _with_details(created, updates=list(_updates_that_build(metadata, uuid or UNKNOWN_UUID)))


def _updates_that_build(metadata: Json, uuid: str) -> Iterator[Json]:
    """Yield the updates that lead from nothing to this metadata."""
    yield {"action": "assign-uuid", "uuid": uuid}
    yield {"action": "upgrade-format-version", "format-version": metadata.get("format-version")}
    for field, add, item_field, choose, id_field in _UPDATES_BY_LIST:
        items = metadata.get(field) or ()
        yield from ({"action": add, item_field: item} for item in items)
        # A view has no current schema: each of its versions names one.
        if items and (field != "schemas" or "table-uuid" in metadata):
            current = metadata.get("current-version-id", -1) if field == "versions" else -1
            yield {"action": choose, id_field: current}
    yield {"action": "set-location", "location": metadata.get("location")}
    if properties := metadata.get("properties"):
        yield {"action": "set-properties", "updates": properties}


def _commit(kind: Kind, table: TableName, commit: Json, answer: bytes) -> OperationWithExtras:
    updates, requirements = commit.get("updates") or [], commit.get("requirements") or []
    asserted = {str(each.get("type")).lower(): each.get("uuid") for each in requirements}
    assigned = (each.get("uuid") for each in updates if each.get("action") == "assign-uuid")
    said = str(asserted.get(f"assert-{kind}-uuid") or next(assigned, None))
    uuid = _uuid_in(answer) or (said.lower() if re.fullmatch(_UUID, said) else None)
    abridged = ABRIDGED in commit
    if "assert-create" in asserted:
        return _with_details(_operation("create", kind, table, uuid), abridged=abridged, updates=updates)
    return _with_details(
        _operation("update", kind, table, uuid), abridged=abridged, updates=updates, requirements=requirements
    )


def _committed_to(request: Request, body: Json) -> TableName:
    """Return the table of a commit. A `+` in a path has two readings, and the body may say which."""
    readings = request.readings()
    return next((table for table in readings if table.to_json() == body.get("identifier")), readings[0])


def _operation(verb: str, kind: Kind, table: TableName, uuid: str | None) -> Json:
    return {
        "operation-type": f"{verb}-{kind}",
        "identifier": table.to_json(),
        f"{kind}-uuid": uuid or UNKNOWN_UUID,
    }


def _with_details(operation: Json, *, abridged: bool = False, **details: Any) -> OperationWithExtras:
    """Add details to an operation with their secrets redacted, or empty ones if they are too large.

    All that a client wrote freely passes through here. `abridged` details come from an outline, and are left
    out too.
    """
    try:
        if not abridged and len(orjson.dumps([[[[details]]]])) <= MAX_DETAIL_BYTES:
            return operation | redacted_document(details), {}
    except orjson.JSONEncodeError:
        pass  # Nested too deeply, counting the levels that a record and a page put around it.
    return operation | {name: type(value)() for name, value in details.items()}, {"truncated": True}


def _levels(namespace: Any) -> list[str]:
    return [str(level) for level in namespace]


def _uuid_in(answer: bytes) -> str | None:
    found = _UUID_FIELD.search(answer)
    return found[1].decode().lower() if found else None


def _parsed(answer: bytes) -> Json:
    try:
        document = orjson.loads(answer)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _id_of(request: Request) -> str:
    """Return a request's id, which is derived from its idempotency key if it has one.

    An upstream that honours keys answers a repeat as it did the first, and that must be one event.
    """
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
