"""Reads the event store a page at a time: the events that a caller asks for and may see."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Row, and_, case, func, or_, select, true

from lifecycle.errors import Refused
from lifecycle.events.event import ICEBIN_FIELD, Json
from lifecycle.events.store import EVENTS, EventStore, head_of, indexable, indexable_levels
from lifecycle.ledger.columns import at_or_below
from lifecycle.names import Kind, Namespace
from lifecycle.scopes import EVERYWHERE, Scope, row_in_scopes
from lifecycle.settings.event_types import MOVED_IN, MOVED_OUT

_RENAMED = EVENTS.c.source_name.is_not(None)
_PAGE_BYTES = 4 << 20
_POSITION = EVENTS.c.position


@dataclass(frozen=True)
class Filters:
    """What a reader asks for. An event must pass each filter that is set, by matching any of its values."""

    since_ms: int | None = None
    types: tuple[str, ...] = ()
    # Each matches itself and all below it.
    names: tuple[Namespace, ...] = ()
    uuids: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    warehouse: str | None = None
    actor: str | None = None
    deletion_id: str | None = None


@dataclass(frozen=True)
class Selection:
    """The events that match some filters and lie in a reader's scopes."""

    filters: Filters = Filters()
    scopes: tuple[Scope, ...] = (EVERYWHERE,)

    @property
    def is_confined(self) -> bool:
        """Tell whether a scope is narrower than a warehouse.

        Only then can a rename or a transaction lie partly out of sight, since neither leaves its warehouse.
        """
        return any(scope.namespace for scope in self.scopes)

    @cached_property
    def sees_object(self) -> ColumnElement[bool]:
        """Return the SQL condition that an event's object lies in the scopes."""
        return self._within(EVENTS.c.namespace)

    @cached_property
    def _sees_source(self) -> ColumnElement[bool]:
        return and_(_RENAMED, self._within(EVENTS.c.source_namespace))

    @cached_property
    def condition(self) -> ColumnElement[bool]:
        """Return the SQL condition that an event is visible and passes the filters."""
        filters, columns = self.filters, EVENTS.c
        # A name out of sight must not match, or a filter could be used to guess it.
        conditions = [
            or_(
                and_(self.sees_object, self._named(columns.name)),
                and_(self._sees_source, self._named(columns.source_name)),
            )
        ]
        if filters.since_ms is not None:
            conditions.append(columns.at_us >= filters.since_ms * 1000)
        if filters.types:
            conditions.append(or_(*map(self._of_type, filters.types)))
        if filters.uuids:
            conditions.append(columns.uuid.in_(indexable_levels(filters.uuids)))
        if filters.kinds:
            conditions.append(columns.kind.in_([kind.value for kind in filters.kinds]))
        for name in ("warehouse", "actor", "deletion_id"):
            if (value := getattr(filters, name)) is not None:
                conditions.append(columns[name] == indexable(value))
        return and_(*conditions)

    def shown(self, document: Json) -> Json:
        """Return an event as this reader may see it. A rename across the scopes' edge keeps one name."""
        operation = dict(document["operation"])
        if "source" not in operation:
            return document
        ends = {MOVED_OUT: operation.pop("source"), MOVED_IN: operation.pop("destination")}
        seen = [name for name, end in ends.items() if self._sees(document[ICEBIN_FIELD]["warehouse"], end)]
        if len(seen) == len(ends):
            return document
        return document | {"operation": operation | {"operation-type": seen[0], "identifier": ends[seen[0]]}}

    def _sees(self, warehouse: str, identifier: Json) -> bool:
        return any(scope.contains(Scope(warehouse, tuple(identifier["namespace"]))) for scope in self.scopes)

    def _within(self, namespace: Any) -> ColumnElement[bool]:
        scopes = (
            Scope(scope.warehouse and indexable(scope.warehouse), indexable_levels(scope.namespace))
            for scope in self.scopes
        )
        return row_in_scopes(scopes, EVENTS.c.warehouse, namespace)

    def _named(self, column: Any) -> ColumnElement[bool]:
        names = self.filters.names
        return or_(*(at_or_below(column, indexable_levels(name)) for name in names)) if names else true()

    def _of_type(self, name: str) -> ColumnElement[bool]:
        if name == MOVED_IN:
            return and_(_RENAMED, ~self._sees_source)
        if name == MOVED_OUT:
            return and_(_RENAMED, ~self.sees_object)
        if name.startswith("rename-"):
            return and_(EVENTS.c.type == name, self.sees_object, self._sees_source)
        return EVENTS.c.type == name


class EventsGone(Refused):
    """Some of the events that were asked for are no longer kept."""

    code = "expired"


@dataclass(frozen=True)
class Page:
    """A run of matching events, and the position from which to go on."""

    # By position, oldest first.
    events: dict[int, Json]
    # Where the next page starts. It passes over what did not match, so a quiet filter never falls behind.
    end: int
    more: bool
    # When the feed last grew. All up to `end` was published by then.
    published_ms: int


def read_page(store: EventStore, selection: Selection, after: int | None, size: int) -> Page:
    """Read up to `size` events after a position, or from the oldest that is kept if `after` is None.

    Raise `EventsGone` if some that were asked for are past their retention.
    """
    with store.transaction() as connection:
        head = head_of(connection)
        start = _start(connection, head, selection) if after is None else after
        rows = _rows(connection, selection, start, head.position, size)
        # Only now, since a trim may have run meanwhile.
        _require_kept(head_of(connection), after, selection.filters.since_ms)
        whole = [row for row in rows[:size] if row.document is not None]
        events = {row.position: selection.shown(orjson.loads(row.document)) for row in whole}
        if selection.is_confined:
            _count_only_visible(connection, selection, list(events.values()))
    more = len(whole) < len(rows)
    return Page(events, max(events, default=start) if more else head.position, more, head.published_ms)


def require_same_history(store: EventStore, position: int, published_ms: int) -> None:
    """Raise `EventsGone` if the store was put back from a backup that is older than this position.

    Such a store gives the later positions out again, to other events.
    """
    there = select(EVENTS.c.published_ms).where(position >= _POSITION).order_by(_POSITION.desc()).limit(1)
    with store.transaction() as connection:
        if position > head_of(connection).position or (connection.scalar(there) or 0) > published_ms:
            raise EventsGone(
                "The event store has been put back from a backup that is older than that token. "
                "Start again without it, from the time of the backup."
            )


def position_before_newest(store: EventStore, selection: Selection, count: int) -> int | None:
    """Return the position before the newest `count` matching events, or None if no more match."""
    newest = select(_POSITION).where(selection.condition, _POSITION.is_not(None)).order_by(_POSITION.desc())
    with store.transaction() as connection:
        position: int | None = connection.scalar(newest.offset(count).limit(1))
        return position


def _start(connection: Connection, head: Row[Any], selection: Selection) -> int:
    if (since_ms := selection.filters.since_ms) is None:
        return int(head.trimmed_position)
    later = select(_POSITION).where(EVENTS.c.published_ms >= since_ms)
    first = connection.scalar(later.order_by(EVENTS.c.published_ms, _POSITION).limit(1))
    return int(head.position if first is None else min(first - 1, head.position))


def _rows(connection: Connection, selection: Selection, start: int, end: int, size: int) -> list[Row[Any]]:
    """Fetch one row more than a page, to tell if more follow.

    Those past a page's bytes lack their document.
    """
    matching = select(_POSITION, EVENTS.c.size, EVENTS.c.document).where(
        _POSITION.between(start + 1, end), selection.condition
    )
    found = matching.order_by(_POSITION).limit(size + 1).subquery()
    bytes_before = func.sum(found.c.size).over(order_by=found.c.position) - found.c.size
    document = case((bytes_before < _PAGE_BYTES, found.c.document)).label("document")
    return list(connection.execute(select(found.c.position, document).order_by(found.c.position)))


def _require_kept(head: Row[Any], after: int | None, since_ms: int | None) -> None:
    if after is not None and after < head.trimmed_position:
        raise EventsGone(
            "Events after that position are past their retention (events.retain). "
            "Start again without a token, to get all that are kept."
        )
    if after is None and since_ms is not None and head.trimmed_position and since_ms <= head.trimmed_ms:
        raise EventsGone(
            "Events since that time are past their retention (events.retain). "
            "Ask for a later time, or for none to get all that are kept."
        )


def _count_only_visible(connection: Connection, selection: Selection, documents: list[Json]) -> None:
    """Lower each event's `request-event-count` to the events of its request that the reader sees.

    The true count would tell of changes out of sight, and leave a consumer waiting for them.
    """
    if shared := [document for document in documents if document["request-event-count"] > 1]:
        request = EVENTS.c.shared_request
        theirs = request.in_({document["request-id"] for document in shared})
        counting = select(request, func.count()).where(theirs, selection.sees_object).group_by(request)
        counts = {request_id: count for request_id, count in connection.execute(counting)}  # noqa: C416
        for document in shared:
            document["request-event-count"] = counts.get(document["request-id"], 1)
