"""Bringing the stored assessments up to date after a hold or a policy has changed."""

from collections.abc import Callable

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, combine, create, delete, update
from lifecycle.ledger.columns import big_number, key
from lifecycle.ledger.reading import Moment, utc_now
from lifecycle.ledger.store import Ledger
from lifecycle.queries.lookup import Selection, page
from lifecycle.rules.assessment import assess_all, store, under
from lifecycle.rules.rulebook import Rulebook
from lifecycle.rules.subjects import Subject
from lifecycle.states import State

_BIN = "bin"
# More would keep drops waiting for the ledger's lock.
_STEP = 200


class Reassessment(Row, table=True):
    """It exists while some open deletion has not been looked at since the last change."""

    __tablename__ = "reassessment"

    id: str = key()
    # The ledger's revision at that change.
    revision: int = big_number()
    after: str | None = None


def follow_change(moment: Moment, rules: Callable[[], Rulebook]) -> ChangeSet:
    """Goes in the change set that leads to `rules`. Purges that are ordered or under way cannot wait."""
    urgent = {
        deletion.id: deletion
        for condition in (col(Deletion.state) == State.PURGING, col(Deletion.ordered_by).is_not(None))
        for deletion in moment.all(select(Deletion).where(condition))
    }.values()
    rulings = rules().rulings(moment, list(map(Subject.of, urgent))) if urgent else []
    at_once = combine(store(moment, d, under(r, d, moment.now)) for r, d in zip(rulings, urgent, strict=True))
    under_way = moment.get(Reassessment, _BIN)
    return at_once + (
        update(under_way, after=None, revision=moment.revision)
        if under_way
        else create(Reassessment(id=_BIN, revision=moment.revision))
    )


def reassess(ledger: Ledger) -> None:
    while reassess_a_step(ledger):
        pass


def reassess_a_step(ledger: Ledger) -> bool:
    """Returns whether there may be more to do."""
    if (cursor := ledger.get(Reassessment, _BIN)) is None:
        return False
    step = page(ledger, Selection(), _STEP, ledger.get(Deletion, cursor.after) if cursor.after else None)
    outdated = [
        d.id for d, now in zip(step, assess_all(ledger, step, utc_now()), strict=True) if now is not d
    ]

    def decide(moment: Moment) -> ChangeSet:
        if (current := moment.get(Reassessment, _BIN)) is None or current.as_values() != cursor.as_values():
            return NOTHING
        stored = moment.all(select(Deletion).where(col(Deletion.id).in_(outdated)))
        assessed = assess_all(moment, stored, moment.now)
        moved = update(cursor, after=step[-1].id) if len(step) == _STEP else delete(cursor)
        return combine(store(moment, *pair) for pair in zip(stored, assessed, strict=True)) + moved

    return bool(ledger.transact(decide))
