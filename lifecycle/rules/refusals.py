"""Audits refusals so that a client which keeps trying cannot flood the audit log.

The first is an entry at once. Its repeats are counted, and become one more entry when its period ends.
"""

from datetime import datetime, timedelta
from typing import Any

from sqlmodel import select

from lifecycle.ledger.changes import (
    NOTHING,
    AuditNote,
    ChangeSet,
    Row,
    audit_note,
    combine,
    create,
    delete,
    id_from,
    update,
)
from lifecycle.ledger.columns import json_column, key_column
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, utc_now

PERIOD = timedelta(minutes=10)


class RecentRefusal(Row, table=True):
    """A refusal that has been audited in the present period, and how often it has been repeated since."""

    __tablename__ = "recent_refusal"

    id: str = key_column()
    action: str
    actor: str
    details: dict[str, Any] = json_column()
    since: datetime
    repeats: int


def refusal_id(note: AuditNote) -> str:
    """Return what a refusal has in common with its repeats: all but the message, which quotes the client."""
    return id_from(note.action, note.actor, {key: v for key, v in note.details.items() if key != "message"})


def record_refusal(ledger: Reader, now: datetime, note: AuditNote, times: int = 1) -> ChangeSet:
    """Return the changes that audit a refusal that happened so many times, or count it as a repeat."""
    recent = ledger.get(RecentRefusal, refusal_id(note))
    if recent and now < recent.since + PERIOD:
        return update(recent, repeats=recent.repeats + times)
    audited = ChangeSet(notes=(note,))
    if recent:
        return _summary(recent) + update(recent, since=now, repeats=times - 1) + audited
    said: dict[str, Any] = {"action": note.action, "actor": note.actor, "details": dict(note.details)}
    return create(RecentRefusal(id=refusal_id(note), since=now, repeats=times - 1, **said)) + audited


def sum_up_refusals(ledger: Ledger) -> None:
    """Audit the repeats of each refusal whose period has ended, and forget it."""
    ended = select(RecentRefusal).where(RecentRefusal.since <= utc_now() - PERIOD)
    if ledger.first(ended):
        ledger.transact(lambda tx: combine(_summary(each) + delete(each) for each in tx.all(ended)))


def _summary(recent: RecentRefusal) -> ChangeSet:
    if not recent.repeats:
        return NOTHING
    return audit_note(
        recent.action, recent.actor, **recent.details, repeats=recent.repeats, since=recent.since
    )
