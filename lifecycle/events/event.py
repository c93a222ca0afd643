"""Defines an event, as the protocol spells it. What the protocol has no field for goes under `x-icebin`."""

import hashlib
import time
import uuid
from dataclasses import dataclass
from typing import Any, Self

from lifecycle.names import Kind, Namespace

Json = dict[str, Any]

ICEBIN_FIELD = "x-icebin"
# The protocol requires a UUID, so this stands for one that could not be learned.
UNKNOWN_UUID = str(uuid.UUID(int=0))


def now_us() -> int:
    return time.time_ns() // 1000


def derived_id(*parts: bytes) -> str:
    """Return a UUID that depends only on these parts, so that a repeated event keeps its id."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return str(uuid.UUID(bytes=digest.digest()[:16], version=4))


def levels_of(identifier: Json) -> Namespace:
    return (*identifier["namespace"], identifier["name"])


@dataclass(frozen=True)
class Event:
    """One event of the feed: its JSON document, and when it happened."""

    # Finer than the document's timestamp, since it orders what one client does within a millisecond.
    at_us: int
    document: Json

    @classmethod
    def of_request(
        cls, request_id: str, at_us: int, actor: Json, operations: list[tuple[Json, Json]]
    ) -> list[Self]:
        """Build a request's events, one for each pair of an operation and its `x-icebin` fields."""
        documents = (
            {
                "event-id": derived_id(request_id.encode(), b"%d" % index),
                "request-id": request_id,
                "request-event-count": len(operations),
                "timestamp-ms": at_us // 1000,
                "actor": actor,
                "operation": operation,
                ICEBIN_FIELD: own,
            }
            for index, (operation, own) in enumerate(operations)
        )
        return [cls(at_us, document) for document in documents]

    @property
    def operation(self) -> Json:
        operation: Json = self.document["operation"]
        return operation

    @property
    def kind(self) -> Kind:
        named = (kind for kind in (Kind.TABLE, Kind.VIEW) if f"{kind}-uuid" in self.operation)
        return next(named, Kind.NAMESPACE)

    @property
    def uuid(self) -> str | None:
        found: str | None = self.operation.get(f"{self.kind}-uuid")
        return None if found == UNKNOWN_UUID else found

    @property
    def identifier(self) -> Json | None:
        """Return the object's name after the operation, or None for a namespace."""
        identifier: Json | None = self.operation.get("identifier") or self.operation.get("destination")
        return identifier

    @property
    def source(self) -> Json | None:
        """Return the object's name before a rename, or None for any other operation."""
        source: Json | None = self.operation.get("source")
        return source

    @property
    def namespace(self) -> Namespace:
        """Return the namespace that the object is in, or that it is."""
        return tuple((self.identifier or self.operation)["namespace"])

    def with_uuid(self, found: str) -> "Event":
        operation = self.operation | {f"{self.kind}-uuid": found}
        return Event(self.at_us, self.document | {"operation": operation})
