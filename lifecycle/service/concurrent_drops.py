"""Gives simultaneous drops of one object a single winner, also when different processes serve them.

Some catalogs look a table up by name and then rename it by id. There both renames succeed, and the second
takes the table from under the first one's parked name. So a drop first waits for one that is under way. If
that takes too long, both go ahead, and the first to be recorded keeps the table.
"""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar

from sqlmodel import col, select

from lifecycle.deletion import Deletion, audit_note_for, transition
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.store import Ledger, WriteResult
from lifecycle.ledger.transaction import Reader, Transaction, utc_now
from lifecycle.names import Kind, fold_case
from lifecycle.states import Event, State
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused
from lifecycle.upstream.parking import find_parked, rename_parked

T = TypeVar("T")
# Looks at an intent under the ledger's lock, and may raise.
IntentCheck = Callable[[Transaction, Deletion], None]

# How long a drop waits for another. A client that repeats a drop which got no answer may wait this long too.
MAX_WAIT = timedelta(seconds=1)
_POLLS = 40


class _Conflict(Exception):
    """Raised by a decision that cannot be made until another drop of the same object has been looked at."""

    def __init__(self, other: Deletion) -> None:
        self.other = other


def begin_after_other_drops(ledger: Reader, begin: Callable[[IntentCheck], T]) -> T:
    """Run `begin`, which looks at the object and records the intent with the check that it is given.

    If another drop of the object gets in between, wait for that one and run `begin` again.
    """
    started, seen = utc_now(), set[str]()

    def check(transaction: Transaction, intent: Deletion) -> None:
        for other in _overlapping(transaction, intent, started):
            if other.id not in seen and other.state_since > started - MAX_WAIT:
                raise _Conflict(other)

    while True:
        try:
            return begin(check)
        except _Conflict as conflict:
            seen.add(conflict.other.id)
            _wait_for(ledger, conflict.other)


def settle_unless_duplicate(
    ledger: Ledger,
    service: Catalog,
    intent: Deletion,
    entry: Entry | None,
    settle: Callable[[Transaction], ChangeSet],
    *,
    found: bool = True,
) -> WriteResult:
    """Commit `settle`, which may record the drop as parked, or abort the drop if another has won the table.

    `entry` is what was parked. `found` says that it has just been seen under its parked name.
    """
    intent = intent.changed(uuid=entry.uuid) if entry and entry.uuid else intent
    seen = set[tuple[str, State]]()

    def decide(transaction: Transaction) -> ChangeSet:
        if (changes := settle(transaction)) and intent.kind is not Kind.NAMESPACE:
            for other in _overlapping(transaction, intent, intent.deleted_at):
                # One that is still under way will check for itself, so it matters only if it has the table.
                if (other.id, other.state) not in seen and (other.state is State.RETAINED or not found):
                    raise _Conflict(other)
        return changes

    while True:
        try:
            return ledger.transact(decide)
        except _Conflict as conflict:
            other = conflict.other
        if _yield_to(ledger, service, intent, other):
            return _abort_duplicate(ledger, intent, other)
        seen.add((other.id, other.state))


def _overlapping(ledger: Reader, deletion: Deletion, since: datetime) -> list[Deletion]:
    """List the other drops of the same object that are under way, or were recorded at `since` or later."""
    query = select(Deletion).where(col(Deletion.closed_at).is_(None))
    if deletion.uuid:
        query = query.where(Deletion.uuid == deletion.uuid)
    else:
        query = query.where(Deletion.namespace == deletion.namespace, Deletion.name == deletion.name)
    return [
        other
        for other in ledger.all(query)
        if other.id != deletion.id
        and (other.prefix, other.kind) == (deletion.prefix, deletion.kind)
        and fold_case(other.table.levels) == fold_case(deletion.table.levels)
        and (other.state is State.DROPPING or (other.state is State.RETAINED and other.deleted_at >= since))
    ]


def _wait_for(ledger: Reader, other: Deletion) -> None:
    for _ in range(_POLLS):
        if ledger.current(other).state is not State.DROPPING:
            return
        time.sleep(MAX_WAIT.total_seconds() / _POLLS)


def _yield_to(ledger: Reader, service: Catalog, deletion: Deletion, other: Deletion) -> bool:
    """Leave the table to the other drop if that has won it, and return whether it has.

    It has not if each has an entry of its own, as when a table is dropped, registered again and dropped.
    """
    theirs, ours = find_parked(service, other), find_parked(service, deletion)
    if ours is None:
        return theirs is not None or other.state is State.RETAINED
    current = ledger.current(other)
    if theirs or (current.state, current.state_since) != (State.RETAINED, other.state_since):
        return False
    # The table goes back, since the other's client has had its answer, and a hold may already name its id.
    try:
        rename_parked(service, ours.name, other.parked.name, deletion.kind)
    except UpstreamRefused:
        if not find_parked(service, other):
            raise
    return True


def _abort_duplicate(ledger: Ledger, deletion: Deletion, winner: Deletion) -> WriteResult:
    def decide(transaction: Transaction) -> ChangeSet:
        current = transaction.current(deletion)
        noted = audit_note_for(
            current, "drop.aborted", current.deleted_by, why="duplicate", duplicate_of=winner.id
        )
        if current.state is State.DROPPING:
            return transition(current, Event.ABORT, transaction.now) + noted
        return noted if current.state is State.ABORTED else NOTHING

    return ledger.transact(decide)
