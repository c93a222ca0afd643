"""Writing to the event store. An event arrives without a position, and is in the feed once it has one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, TimeoutError

from lifecycle.errors import BadInput, Unavailable
from lifecycle.events import tables
from lifecycle.events.event import Event, now_us
from lifecycle.events.tables import EVENTS, HEAD
from lifecycle.ledger.database import connect
from lifecycle.settings.model import Settings

BATCH = 500
# An event stamped further ahead than this comes from a wrong clock, and is not waited for.
_MOST_SKEW_US = 2_000_000

_UNPUBLISHED = EVENTS.c.position.is_(None)
_UPDATE_UNPUBLISHED = EVENTS.update().where(EVENTS.c.id == bindparam("event_id"), _UNPUBLISHED)


class StoreDown(Unavailable):
    code = "event-store-down"


def store_url(settings: Settings) -> str:
    if settings.events.database_url:
        return settings.events.database_url.get_secret_value()
    if not settings.ledger_url.startswith("sqlite"):
        return settings.ledger_url
    # SQLite has one write lock for a whole file, and events must not take the ledger's.
    ledger = Path(make_url(settings.ledger_url).database or "")
    return f"sqlite:///{ledger.parent / ledger.stem}-events.db"


def head_of(connection: Connection) -> Row[Any]:
    head = connection.execute(HEAD.select()).one()
    tables.require_known(head.version)
    return head


class EventStore:
    def __init__(self, url: str) -> None:
        try:
            self.engine = connect(url)
        except BadInput as error:
            raise BadInput(str(error).replace("database_url", "events.database_url")) from None
        self.insert = sqlite.insert if self.engine.name == "sqlite" else postgresql.insert
        self._checked = False

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """The first one creates the tables, if they are missing."""
        try:
            with self.engine.connect() as connection:
                if not self._checked:
                    tables.create_if_missing(connection)
                    self._checked = True
                yield connection
                connection.commit()
        except DBAPIError as error:
            self._checked = False
            cause = str(error.orig).strip().partition("\n")[0]
            raise StoreDown(f"The event store is not available: {cause}.") from error
        except TimeoutError as error:
            raise StoreDown("The event store is not available: all connections to it are busy.") from error

    def head(self) -> Row[Any]:
        with self.transaction() as connection:
            return head_of(connection)

    def add(self, events: Sequence[Event]) -> None:
        """Those that it has already are left as they are."""
        if events:
            with self.transaction() as connection:
                adding = self.insert(EVENTS).on_conflict_do_nothing(index_elements=["id"])
                connection.execute(adding, list(map(tables.row_of, events)))

    def note_audit(self, was: str, sequence: int, its_hash: str) -> None:
        moving = HEAD.update().where(HEAD.c.audit_hash == was)
        with self.transaction() as connection:
            connection.execute(moving.values(audit_sequence=sequence, audit_hash=its_hash))

    def note_damage(self, records: int) -> None:
        with self.transaction() as connection:
            connection.execute(HEAD.update().values(damaged_records=HEAD.c.damaged_records + records))

    def waiting(self, until_us: int, limit: int = BATCH) -> list[Event]:
        """The oldest of those that have no position yet."""
        due = (EVENTS.c.at_us <= until_us) | (EVENTS.c.at_us > now_us() + _MOST_SKEW_US)
        query = select(EVENTS.c.at_us, EVENTS.c.document).where(_UNPUBLISHED, due)
        with self.transaction() as connection:
            rows = connection.execute(query.order_by(EVENTS.c.at_us, EVENTS.c.arrival).limit(limit))
            return [Event(at_us, orjson.loads(document)) for at_us, document in rows]

    def amend(self, event: Event) -> None:
        with self.transaction() as connection:
            connection.execute(
                _UPDATE_UNPUBLISHED, tables.row_of(event) | {"event_id": event.document["event-id"]}
            )

    def publish(self, events: Sequence[Event]) -> None:
        """In this order. One that somebody else has published meanwhile leaves a position unused."""
        if not events:
            return
        latest_ms = max(now_us(), *(event.at_us for event in events)) // 1000
        taking = HEAD.update().values(
            position=HEAD.c.position + len(events), published_ms=_at_least(HEAD.c.published_ms, latest_ms)
        )
        with self.transaction() as connection:
            last, at_ms = connection.execute(taking.returning(HEAD.c.position, HEAD.c.published_ms)).one()
            places = [
                {"event_id": event.document["event-id"], "position": position, "published_ms": at_ms}
                for position, event in enumerate(events, last - len(events) + 1)
            ]
            connection.execute(_UPDATE_UNPUBLISHED, places)

    def trim(self, before_ms: int) -> bool:
        """Forget a batch of what was published before then. False once nothing of that is left."""
        old = select(EVENTS.c.position, EVENTS.c.at_us).where(EVENTS.c.published_ms < before_ms)
        batch = old.order_by(EVENTS.c.published_ms, EVENTS.c.position).limit(10 * BATCH).subquery()
        with self.transaction() as connection:
            last, at_us = connection.execute(select(*map(func.max, batch.c))).one()
            if last is None:
                return False
            connection.execute(
                HEAD.update().values(
                    trimmed_position=_at_least(HEAD.c.trimmed_position, last),
                    trimmed_ms=_at_least(HEAD.c.trimmed_ms, at_us // 1000),
                )
            )
            connection.execute(EVENTS.delete().where(EVENTS.c.position <= last))
            return True


def _at_least(column: ColumnElement[int], value: int) -> ColumnElement[int]:
    return case((column < value, value), else_=column)
