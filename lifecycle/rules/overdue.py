"""Deletions whose `erase-within` has run out while their files are still there."""

from datetime import datetime

from sqlalchemy import bindparam, false, text
from sqlmodel import col, func, select

from lifecycle.deletion import STILL_TO_ERASE, SYSTEM, Deletion, note_on
from lifecycle.eligibility import is_overdue, is_restrained
from lifecycle.ledger.changes import ChangeSet, update
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.rules.assessment import refresh

_OVERDUE = (text(STILL_TO_ERASE), col(Deletion.erase_by) <= bindparam("now"))
_UNNOTED = select(Deletion).where(col(Deletion.overdue_noted) == false(), *_OVERDUE)
_UNNOTED = _UNNOTED.order_by(col(Deletion.erase_by)).limit(bindparam("limit"))


def count(ledger: Reader, now: datetime) -> int:
    return ledger.all(select(func.count()).where(*_OVERDUE), now=now)[0]


def unnoted(ledger: Reader, now: datetime, limit: int) -> list[Deletion]:
    return ledger.all(_UNNOTED, now=now, limit=limit)


def take_note(moment: Moment, stored: Deletion) -> ChangeSet:
    """Once, in the audit log."""
    deletion, changes = refresh(moment, stored)
    if not is_overdue(deletion, moment.now):
        return changes
    why = "held" if deletion.held else "minimum" if is_restrained(deletion, moment.now) else "not-purged"
    why = "files-kept" if deletion.closed_at else why
    details = {"erase_by": deletion.erase_by, "policy": deletion.erase_policy, "why": why}
    return (
        changes + update(deletion, overdue_noted=True) + note_on(deletion, "erase.overdue", SYSTEM, **details)
    )
