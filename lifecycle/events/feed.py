"""Brings the buffers and the audit log together in the store, in the order in which things happened.

Whoever reads the feed does this first, so nothing polls while nobody listens.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from lifecycle.events import audit_events, buffer
from lifecycle.events.event import ICEBIN_FIELD, Event, Json, now_us
from lifecycle.events.pages import Page, Selection, read_page
from lifecycle.events.store import BATCH, EventStore, store_url
from lifecycle.events.uuids import UuidResolver, lacks_uuid
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import utc_now
from lifecycle.settings.model import Settings
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Upstream

log = logging.getLogger("workers.events.feed")

# An event gets its position only at this age, by when what other gateways saw before it has arrived too.
# Longer keeps the order through slower flushes, and makes a reader that has caught up wait longer.
_SETTLING_US = 400_000


def record_of(prefix: str, events: list[Event]) -> Json:
    """Pack one request's events into a record for the buffer.

    It holds the prefix, since naming the warehouse can take a call, which is left to the flush.
    """
    return {"prefix": prefix, "at_us": events[0].at_us, "events": [event.document for event in events]}


class Feed:
    """The events feed: it publishes what the buffer and the audit log hold, and reads pages of the result."""

    def __init__(self, settings: Settings, ledger: Ledger, upstream: Upstream) -> None:
        self.store, self.folder = EventStore(store_url(settings)), settings.home / "events"
        self._ledger, self._upstream, self._retain = ledger, upstream, settings.events.retain
        # SQLite means one machine, where a reader sees the buffer itself.
        self._settling_us = 0 if self.store.engine.name == "sqlite" else _SETTLING_US

    def read(self, selection: Selection, after: int | None, size: int) -> Page:
        """Read a page, and catch up if it reaches the end of the feed.

        So a page with no `more` has all that this gateway and the ledger knew when it was asked for.
        """
        page = read_page(self.store, selection, after, size)
        if page.more:
            return page
        self.catch_up()
        rest = read_page(self.store, selection, page.end, size - len(page.events))
        return replace(rest, events=page.events | rest.events)

    def names_of(self, warehouse: str | None) -> set[str | None]:
        """Return the given name of a warehouse, and the one under which its new events are stored."""
        return {warehouse, warehouse and warehouses.canonical_name(self._upstream, warehouse)}

    def catch_up(self) -> None:
        """Publish all that has happened until now."""
        began = now_us()
        self._publish(began - self._settling_us)
        if self._settling_us and self.store.waiting(began, limit=1):
            time.sleep(min(max(began + self._settling_us - now_us(), 0), self._settling_us) / 1e6)
            self._publish(began)

    def flush(self, *, unfinished_too: bool = False) -> None:
        """Move what is in this home's buffer to the store, whichever process wrote it."""
        for segment in buffer.segments(self.folder):
            if segment.finished or unfinished_too:
                records = segment.records()
                while batch := list(islice(records, BATCH)):
                    self.store.add(list(self._events_in(batch)))
            if segment.finished:
                if segment.damaged:
                    self.store.note_damage(segment.damaged)
                    log.warning("Skipped %d damaged records in %s.", segment.damaged, segment.path)
                segment.path.unlink(missing_ok=True)

    def trim(self) -> None:
        """Delete the events that are past their retention."""
        while self.store.trim(int((utc_now() - self._retain).timestamp() * 1000)):
            pass

    def _publish(self, until_us: int) -> None:
        self.flush(unfinished_too=True)
        while self._read_audit_log():
            pass
        resolver = UuidResolver(self.store, self._ledger, self._upstream)
        while events := self.store.waiting(until_us):
            for event in filter(lacks_uuid, events):
                if uuid := resolver.uuid_of(event):
                    self.store.amend(event.with_uuid(uuid))
            self.store.publish(events)

    def _read_audit_log(self) -> bool:
        """Copy the next batch of the audit log's events to the store. Return whether there are more."""
        head, since = self.store.head(), utc_now() - self._retain
        batch = audit_events.read_after(self._ledger, head.audit_sequence, head.audit_hash, since)
        if batch.hash != head.audit_hash:
            self.store.add(batch.events)
            self.store.note_audit(head.audit_hash, batch.sequence, batch.hash)
        return batch.more

    def _events_in(self, records: Iterable[Json]) -> Iterator[Event]:
        for record in records:
            place = {"warehouse": warehouses.name_of(self._upstream, record["prefix"])}
            for document in record["events"]:
                yield Event(record["at_us"], document | {ICEBIN_FIELD: place | document[ICEBIN_FIELD]})
