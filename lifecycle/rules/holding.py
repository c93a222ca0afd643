"""Placing and releasing holds."""

from dataclasses import replace

from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.eligibility import kept_files, require_retained
from lifecycle.errors import BadInput
from lifecycle.ledger.changes import NOTHING, ChangeSet, create, note, update
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.names import MAX_NAME_LENGTH, check_storable
from lifecycle.rules import ties
from lifecycle.rules.holds import Hold
from lifecycle.rules.reassessing import follow_change
from lifecycle.rules.rulebook import Rulebook, rulebook

_SAME = ("case", "reason", "kind", "prefix", "namespace", "name", "deletion_id", "uuid", "released_at")


def same_in_force(ledger: Reader, hold: Hold) -> Hold | None:
    """Holds stack, but placing one again for the same case and reason is no news."""
    return ledger.first(select(Hold).where(*(getattr(Hold, name) == getattr(hold, name) for name in _SAME)))


def require_placeable(ledger: Reader, hold: Hold) -> None:
    require_text(case=hold.case, reason=hold.reason)
    deletion = ledger.get(Deletion, hold.deletion_id) if hold.deletion_id else None
    if deletion and deletion.closed_at and not kept_files(deletion):
        require_retained(deletion, "held")


def place(moment: Moment, hold: Hold) -> ChangeSet:
    require_placeable(moment, hold)
    if same_in_force(moment, hold):
        return NOTHING
    placed = create(hold) + _note(hold, "hold.placed", hold.placed_by, hold.reason)
    return placed + follow_change(moment, lambda: with_hold(rulebook(moment), hold))


def release(moment: Moment, hold: Hold, actor: str, reason: str) -> ChangeSet:
    require_text(reason=reason)
    if hold.released_at:
        return NOTHING
    released = update(hold, released_at=moment.now, released_by=actor, release_reason=reason)
    released += ties.cut(moment, hold.id) + _note(hold, "hold.released", actor, reason)
    return released + follow_change(moment, lambda: without_hold(rulebook(moment), hold))


def with_hold(rules: Rulebook, hold: Hold) -> Rulebook:
    return replace(rules, holds=[*without_hold(rules, hold).holds, hold])


def without_hold(rules: Rulebook, hold: Hold) -> Rulebook:
    return replace(rules, holds=[other for other in rules.holds if other.id != hold.id])


def require_text(**texts: str) -> None:
    for name, text in texts.items():
        if not text.strip() or len(text) > MAX_NAME_LENGTH:
            raise BadInput(
                f"The {name} must have 1 to {MAX_NAME_LENGTH:,} characters: the audit log records it."
            )
        check_storable(text)


def _note(hold: Hold, action: str, actor: str, reason: str) -> ChangeSet:
    details = {
        name: getattr(hold, name) for name in ("case", "kind", "warehouse", "namespace", "name", "uuid")
    }
    return note(action, actor, hold.deletion_id, hold=hold.id, reason=reason, **details)
