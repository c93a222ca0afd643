"""What a change of holds or policies would do to the deletions that are already in the bin."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from lifecycle.deletion import Deletion
from lifecycle.ledger.reading import Reader
from lifecycle.lookup import Selection, page
from lifecycle.rules.assessment import under
from lifecycle.rules.holding import with_hold, without_hold
from lifecycle.rules.holds import Hold
from lifecycle.rules.policy_changes import PolicyChange, with_changes
from lifecycle.rules.rulebook import Rulebook, rulebook
from lifecycle.rules.subjects import Subject
from lifecycle.scopes import EVERYWHERE, Scope
from lifecycle.states import State

_STEP = 1000


class Effect(StrEnum):
    SOONER = "sooner"
    # Its files would have been kept.
    ERASED = "erased"
    LATER = "later"
    # Its purge is under way, and stops before its next batch.
    HALTED = "halted"
    # A minimum, a lock or a hold keeps it beyond its erase-within.
    CONFLICT = "conflict"


class Affected(NamedTuple):
    before: Deletion
    after: Deletion
    effects: list[Effect]
    # It stays held, so both are as they would be after its release.
    held: bool


def of_policies(ledger: Reader, changes: Sequence[PolicyChange], now: datetime) -> Iterator[Affected]:
    """Of all the changes together."""
    if reaching := [change.policy for change in changes if change.reaches_the_bin]:
        rules = rulebook(ledger)
        near = [EVERYWHERE if policy.id in rules.tied else policy.scope for policy in reaching]
        yield from _between(ledger, rules, with_changes(rules, changes), near, now)


def of_placing(ledger: Reader, hold: Hold, now: datetime) -> Iterator[Affected]:
    """The same just before the hold is placed and just after."""
    rules = rulebook(ledger)
    return _between(ledger, without_hold(rules, hold), with_hold(rules, hold), _near(rules, hold), now)


def of_releasing(ledger: Reader, hold: Hold, now: datetime) -> Iterator[Affected]:
    rules = rulebook(ledger)
    return _between(ledger, rules, without_hold(rules, hold), _near(rules, hold), now)


def _near(rules: Rulebook, hold: Hold) -> list[Scope]:
    return [EVERYWHERE if hold.uuid or hold.id in rules.tied else Scope(None, hold.namespace)]


def _between(
    ledger: Reader, old: Rulebook, new: Rulebook, near: Sequence[Scope], now: datetime
) -> Iterator[Affected]:
    """Looks at the open deletions in those scopes, in any letter case."""
    selection, after = Selection(near=tuple(near)), None
    while step := page(ledger, selection, _STEP, after):
        subjects, after = list(map(Subject.of, step)), step[-1]
        rulings = zip(step, old.rulings(ledger, subjects), new.rulings(ledger, subjects), strict=True)
        for deletion, was, will_be in rulings:
            before, later = under(was, deletion, now), under(will_be, deletion, now)
            if held := before.held and later.held:
                # What counts for a held one is what will happen once it is released.
                before, later = before.changed(held=False), later.changed(held=False, halted=False)
            if effects := list(_effects(before, later, now)):
                yield Affected(before, later, effects, held)


def _effects(before: Deletion, after: Deletion, now: datetime) -> Iterator[Effect]:
    was, will_be = _purged_at(before, now), _purged_at(after, now)
    if will_be != was:
        sooner = will_be is not None and (was is None or will_be < was)
        yield Effect.SOONER if sooner else Effect.HALTED if after.halted else Effect.LATER
    if after.erases_files and not before.erases_files and not before.ordered_by:
        yield Effect.ERASED
    if _is_in_conflict(after) and not _is_in_conflict(before):
        yield Effect.CONFLICT


def _purged_at(deletion: Deletion, now: datetime) -> datetime | None:
    if deletion.state is State.PURGING or deletion.ordered_by:
        return None if deletion.held else max(now, deletion.keep_until or now)
    return deletion.purge_at and max(now, deletion.purge_at)


def _is_in_conflict(deletion: Deletion) -> bool:
    if deletion.erase_by is None:
        return False
    return (
        deletion.erase_from is None
        or deletion.purge_at is None
        or deletion.purge_at >= deletion.erase_by > deletion.deleted_at
    )
