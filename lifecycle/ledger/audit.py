"""The audit chain. Each entry's hash covers its text and the hash before it."""

import hashlib
import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, Column
from sqlmodel import Field, SQLModel

from lifecycle.ledger.changes import Note
from lifecycle.names import dotted

log = logging.getLogger(__name__)

FIRST_HASH = "0" * 64
_STEPS = (
    "drop.begun",
    "restore.begun",
    "purge.planned",
    "purge.sealed",
    "purge.entry-dropped",
    "purge.no-entry",
)


class AuditEntry(SQLModel, table=True):
    """`text` is the entry, exactly as hashed. The other columns only help to find it."""

    __tablename__ = "audit_entry"

    sequence: int = Field(sa_column=Column(BigInteger, primary_key=True, autoincrement=False))
    at: datetime
    action: str
    deletion_id: str | None = Field(index=True)
    text: str
    hash: str

    @property
    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = json.loads(self.text)
        return content


def chain(notes: Iterable[Note], sequence: int, previous: str, now: datetime) -> list[dict[str, Any]]:
    """The rows of the entries that follow the one with this sequence number and hash."""
    entries = []
    for number, note in enumerate(notes, sequence + 1):
        content = {
            "sequence": number,
            "previous": previous,
            "at": now,
            "action": note.action,
            "actor": note.actor,
            "deletion_id": note.deletion_id,
            "details": note.details,
        }
        text = json.dumps(content, sort_keys=True, separators=(",", ":"), default=timestamp)
        previous = hash_of(text)
        found_by = {name: content[name] for name in ("sequence", "at", "action", "deletion_id")}
        entries.append(found_by | {"text": text, "hash": previous})
    return entries


def log_note(note: Note) -> None:
    name = note.details.get("name")
    subject = f" {dotted([*note.details.get('namespace', ()), name])}" if name else ""
    level = logging.DEBUG if note.action in _STEPS else logging.INFO
    ids = {"action": note.action, "deletion_id": note.deletion_id}
    log.log(level, "%s%s, by %s", note.action, subject, note.actor, extra=ids)


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def timestamp(moment: datetime) -> str:
    """RFC 3339 in UTC, always with microseconds, so that it also sorts as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
