"""The switch that stops all purging. Drops and restores go on."""

from datetime import datetime
from typing import ClassVar

from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, audit_note, create, delete
from lifecycle.ledger.columns import key_column
from lifecycle.ledger.transaction import Reader, Transaction

_PURGING = "purging"


class Pause(Row, table=True):
    """The one row that exists while purging is paused."""

    __tablename__ = "pause"
    audited: ClassVar[bool] = True
    seldom_changes: ClassVar[bool] = True

    id: str = key_column()
    since: datetime
    paused_by: str
    reason: str | None


def current_pause(ledger: Reader) -> Pause | None:
    """Return the pause that is in force, or None if purging is not paused."""
    return ledger.cached(_read_pause)


def pause(moment: Transaction, actor: str, reason: str | None) -> ChangeSet:
    """Return the changes that pause all purging, or none if it is paused already."""
    if current_pause(moment):
        return NOTHING
    paused = Pause(id=_PURGING, since=moment.now, paused_by=actor, reason=reason)
    return create(paused) + audit_note("paused", actor, reason=reason)


def resume(moment: Transaction, actor: str) -> ChangeSet:
    """Return the changes that end the pause, or none if there is no pause."""
    paused = current_pause(moment)
    return delete(paused) + audit_note("resumed", actor) if paused else NOTHING


def _read_pause(ledger: Reader) -> Pause | None:
    return ledger.get(Pause, _PURGING)
