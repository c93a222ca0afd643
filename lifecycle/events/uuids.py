"""Finds the UUID that an answer did not hold, as a rename's never does.

By now the name may mean another table: dbt swaps two, and drops one, within milliseconds. So the events
around it are asked first, and the upstream only about a name that nothing has touched since.
"""

import logging
from dataclasses import dataclass

import orjson
from sqlalchemy import ColumnElement, and_, select

from lifecycle.errors import IcebinError, Unavailable
from lifecycle.events.event import ICEBIN_FIELD, Event, Json, levels_of
from lifecycle.events.store import EVENTS, EventStore, indexable, stored_name
from lifecycle.ledger.transaction import Reader
from lifecycle.names import TableName
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Upstream

log = logging.getLogger("workers.events.identities")

_MAX_STEPS = 20


def lacks_uuid(event: Event) -> bool:
    """Tell whether an event is of a forwarded change to a table or view whose UUID is not known."""
    return (
        event.identifier is not None
        and event.uuid is None
        and "deletion-id" not in event.document[ICEBIN_FIELD]
    )


@dataclass
class UuidResolver:
    """Finds missing UUIDs for one run of publishing."""

    store: EventStore
    ledger: Reader
    upstream: Upstream
    # So that a dead upstream costs a batch one timeout, not one for each event.
    _given_up: bool = False

    def uuid_of(self, event: Event) -> str | None:
        """Return the UUID of an event's table or view, or None if it cannot be known for sure."""
        verb = _verb(event)
        if verb in ("rename", "update", "drop") and (found := self._from_earlier(event)):
            return found
        return self._from_later(event) if verb in ("rename", "update", "create", "register") else None

    def _from_earlier(self, event: Event) -> str | None:
        name = event.source or event.identifier
        earlier = self._nearest(event, name or {}, later=False)
        left_there = earlier and _verb(earlier) != "drop" and earlier.identifier == name
        return earlier.uuid if earlier and left_there else None

    def _from_later(self, event: Event) -> str | None:
        for _ in range(_MAX_STEPS):
            if (later := self._nearest(event, event.identifier or {}, later=True)) is None:
                return self._from_upstream(event)
            if later.source != event.identifier and _verb(later) not in ("update", "drop"):
                return None  # Another table has taken the name.
            if later.uuid or _verb(later) == "drop":
                return later.uuid
            event = later
        return None

    def _nearest(self, event: Event, identifier: Json, *, later: bool) -> Event | None:
        """Return the next or the previous change to whatever has that name."""
        name, at_us = stored_name(levels_of(identifier)), EVENTS.c.at_us
        changes = and_(
            EVENTS.c.warehouse == indexable(event.document[ICEBIN_FIELD]["warehouse"]),
            EVENTS.c.kind == event.kind.value,
            ~EVENTS.c.type.startswith("x-"),
            at_us > event.at_us if later else at_us < event.at_us,
        )

        def nearest(named: ColumnElement[bool]) -> list[Event]:
            query = select(at_us, EVENTS.c.document).where(named, changes)
            rows = connection.execute(query.order_by(at_us if later else at_us.desc()).limit(1))
            return [Event(at, orjson.loads(document)) for at, document in rows]

        with self.store.transaction() as connection:
            found = nearest(EVENTS.c.name == name) + nearest(EVENTS.c.source_name == name)
        return min(found, key=lambda other: abs(other.at_us - event.at_us), default=None)

    def _from_upstream(self, event: Event) -> str | None:
        if self._given_up:
            return None
        try:
            prefix, *_ = warehouses.prefixes(
                self.ledger, self.upstream, event.document[ICEBIN_FIELD]["warehouse"]
            )
            return self.upstream.catalog(prefix).load(TableName.from_json(event.identifier), event.kind).uuid
        except IcebinError as error:
            self._given_up = isinstance(error, Unavailable)
            log.warning("Event %s goes without its UUID. %s", event.document["event-id"], error)
            return None


def _verb(event: Event) -> str:
    return str(event.operation["operation-type"]).partition("-")[0]
