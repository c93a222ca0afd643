"""The audit log's table, and how entries are added to it. Each entry's hash covers the hash before it."""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, Column, Index
from sqlmodel import Field, SQLModel

from lifecycle.ledger.changes import AuditNote
from lifecycle.ledger.columns import namespace_column
from lifecycle.ledger.hash_chain import FORMAT, canonical_json, hash_of
from lifecycle.names import Kind, Namespace, dotted

log = logging.getLogger(__name__)

_DEBUG_ACTIONS = (
    "drop.begun",
    "restore.begun",
    "purge.planned",
    "purge.sealed",
    "purge.entry-dropped",
    "purge.no-entry",
)


class AuditEntry(SQLModel, table=True):
    """One entry of the audit log. `text` is exactly what was hashed; the rest only helps to find it."""

    __tablename__ = "audit_entry"
    __table_args__ = (
        # A search reads this and not the entries, which are ten times its size. One index serves any mix of
        # filters, and a drop only appends to it. PostgreSQL could not index a long name.
        Index(
            "audit_entry_in_brief",
            "sequence",
            "at",
            "action",
            "actor",
            "warehouse",
            "namespace",
            "deletion_id",
        ).ddl_if(dialect="sqlite"),
    )

    sequence: int = Field(sa_column=Column(BigInteger, primary_key=True, autoincrement=False))
    at: datetime
    action: str
    deletion_id: str | None = Field(index=True)
    actor: str | None
    warehouse: str | None
    # None if the entry names no scope.
    namespace: Namespace | None = namespace_column(nullable=True)
    text: str
    hash: str

    @property
    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = json.loads(self.text)
        return content


def chain_entries(
    notes: Iterable[AuditNote], sequence: int, previous: str, now: datetime
) -> list[dict[str, Any]]:
    """Return the rows for these notes, chained after the entry with this sequence number and hash."""
    entries = []
    for number, note in enumerate(notes, sequence + 1):
        content = {
            "format": FORMAT,
            "sequence": number,
            "previous": previous,
            "at": now,
            "action": note.action,
            "actor": note.actor,
            "deletion_id": note.deletion_id,
            "details": note.details,
        }
        text = canonical_json(_round_tripped(content))
        previous = hash_of(text)
        found_by = {name: content[name] for name in ("sequence", "at", "action", "deletion_id")}
        entries.append(found_by | _search_columns(note) | {"text": text, "hash": previous})
    return entries


def log_note(note: AuditNote) -> None:
    """Write a committed audit entry to the process's log. Intermediate steps go to the debug level."""
    name = note.details.get("name")
    levels = [] if note.action.startswith("policy.") else [*(note.details.get("namespace") or ())]
    subject = f" {dotted(named)}" if (named := levels + ([name] if name else [])) else ""
    level = logging.DEBUG if note.action in _DEBUG_ACTIONS else logging.INFO
    ids = {"action": note.action, "deletion_id": note.deletion_id}
    log.log(level, "%s%s, by %s", note.action, subject, note.actor, extra=ids)


def timestamp(moment: datetime) -> str:
    """Format a time as RFC 3339 in UTC, always with microseconds, so that it also sorts as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _round_tripped(content: dict[str, Any]) -> Any:
    """Return the content as it would be after being written as JSON and read back.

    What is hashed must survive that: keys become text, and jq writes 2.0 as 2.
    """
    return json.loads(json.dumps(content, default=timestamp), parse_float=_plain_number)


def _plain_number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _search_columns(note: AuditNote) -> dict[str, Any]:
    warehouse, namespace = note.details.get("warehouse"), note.details.get("namespace")
    if note.details.get("kind") == Kind.NAMESPACE and (name := note.details.get("name")):
        namespace = (*(namespace or ()), name)
    elif warehouse is not None:
        namespace = namespace or ()
    # An actor can come from an unverified JWT, and what PostgreSQL cannot store must not fail the change.
    actor = note.actor.replace("\0", "?").encode(errors="replace").decode()
    return {
        "actor": actor,
        "warehouse": warehouse,
        "namespace": None if namespace is None else tuple(namespace),
    }
