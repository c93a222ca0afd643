"""The store's tables. They have a version of their own, since they need not be in the ledger's database."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

import orjson
from sqlalchemy import BigInteger, Column, Connection, Index, Integer, MetaData, Table, Text, inspect

from lifecycle.errors import Unavailable
from lifecycle.events.event import OWN, Event, levels_of
from lifecycle.ledger.columns import ORDERED_TEXT, Levels, partial_index
from lifecycle.ledger.entries import FIRST_HASH
from lifecycle.names import Namespace

VERSION = 1
_CREATION_LOCK = 0x1CEB2
# Together these keep a name within the size of one entry of a PostgreSQL index.
_LONGEST_LEVEL, _MOST_LEVELS = 63, 32

_tables = MetaData()


def _number(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, default=0)


# One row. Whoever gives out positions locks it until the commit, so positions appear in their order.
HEAD = Table(
    "event_head",
    _tables,
    Column("version", Integer, primary_key=True, autoincrement=False),
    # Seals continuation tokens. They carry no authority, so it is no credential.
    Column("token_key", Text, nullable=False),
    _number("position"),
    _number("published_ms"),
    # The last position, and the latest timestamp, of the events that are past retention.
    _number("trimmed_position"),
    _number("trimmed_ms"),
    # How far the audit log has been read.
    _number("audit_sequence"),
    Column("audit_hash", Text, nullable=False, default=FIRST_HASH),
    _number("damaged_records"),
)

EVENTS = Table(
    "event",
    _tables,
    Column("arrival", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", ORDERED_TEXT, nullable=False, unique=True),
    _number("at_us"),
    # Both are unset until it is published. The time never falls as positions rise, nor is it before `at_us`.
    Column("position", BigInteger),
    Column("published_ms", BigInteger),
    Column("document", Text, nullable=False),
    _number("size"),
    # The rest only help to find it.
    Column("type", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("warehouse", Text, nullable=False),
    Column("namespace", Levels, nullable=False),
    Column("name", Levels, nullable=False),
    Column("source_namespace", Levels),
    Column("source_name", Levels),
    Column("uuid", Text),
    Column("actor", Text, nullable=False),
    Column("deletion_id", Text),
    # The request's id, if it made several events.
    Column("shared_request", Text),
    partial_index("event_by_position", "position", where="position IS NOT NULL", unique=True),
    partial_index("event_by_time", "published_ms", "position", where="published_ms IS NOT NULL"),
    partial_index("event_waiting", "at_us", "arrival", where="position IS NULL"),
    Index("event_by_type", "type", "position"),
    Index("event_by_name", "name", "at_us"),
    partial_index("event_by_source", "source_name", "at_us", where="source_name IS NOT NULL"),
    partial_index("event_by_uuid", "uuid", "position", where="uuid IS NOT NULL"),
    partial_index("event_by_deletion", "deletion_id", where="deletion_id IS NOT NULL"),
    partial_index("event_by_request", "shared_request", where="shared_request IS NOT NULL"),
)

WEBHOOKS = Table(
    "event_webhook",
    _tables,
    Column("name", Text, primary_key=True),
    # It starts by this time, and has a position from then on.
    _number("since_ms"),
    Column("position", BigInteger),
    Column("holder", Text),
    # Nobody takes it before then: the end of the holder's lease, or of the wait after a failure.
    _number("free_at_ms"),
    # In a row.
    _number("failures"),
    # The timestamp of the event that it is stuck at.
    Column("stuck_at_ms", BigInteger),
    _number("delivered"),
    _number("gaps"),
)


def create_if_missing(connection: Connection) -> None:
    if not inspect(connection).has_table(HEAD.name):
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
        if not inspect(connection).has_table(HEAD.name):
            _tables.create_all(connection, checkfirst=False)
            connection.execute(HEAD.insert().values(version=VERSION, token_key=secrets.token_hex(32)))
    require_known(connection.execute(HEAD.select().with_only_columns(HEAD.c.version)).scalar_one())
    connection.commit()


def require_known(version: int) -> None:
    if version != VERSION:
        raise Unavailable(
            f"The event store is at version {version}, which a newer Icebin wrote; this one knows {VERSION}. "
            "Install the newer Icebin.",
            code="event-store-too-new",
        )


def indexed(text: str) -> str:
    """Itself, or a digest if a database might refuse it: one such event would hold up all the others."""
    encoded = text.encode(errors="surrogatepass")
    plain = len(encoded) <= _LONGEST_LEVEL and text.isprintable()
    return text if plain else hashlib.sha256(encoded).hexdigest()


def indexed_levels(levels: Iterable[str]) -> Namespace:
    return tuple(map(indexed, levels))


def stored_name(levels: Iterable[str]) -> Namespace:
    name = indexed_levels(levels)
    return name if len(name) <= _MOST_LEVELS else (*name[:_MOST_LEVELS], indexed(repr(name)))


def row_of(event: Event) -> dict[str, Any]:
    document, identifier, source = event.document, event.identifier, event.source
    text = orjson.dumps(document)
    return {
        "id": document["event-id"],
        "at_us": event.at_us,
        "document": text.decode(),
        "size": len(text),
        "type": event.operation["operation-type"],
        "kind": event.kind.value,
        "warehouse": indexed(document[OWN]["warehouse"]),
        "namespace": indexed_levels(event.namespace),
        "name": stored_name(levels_of(identifier) if identifier else event.namespace),
        "source_namespace": source and indexed_levels(source["namespace"]),
        "source_name": source and stored_name(levels_of(source)),
        "uuid": event.uuid and indexed(event.uuid),
        "actor": indexed(document["actor"]["id"]),
        "deletion_id": document[OWN].get("deletion-id"),
        "shared_request": document["request-id"] if document["request-event-count"] > 1 else None,
    }
