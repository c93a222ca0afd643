"""Settles drops and restores whose outcome was never recorded, by asking the upstream what happened."""

import logging
from datetime import timedelta

from sqlmodel import col, select

from lifecycle import states
from lifecycle.deletion import SYSTEM, Deletion
from lifecycle.errors import IcebinError
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.ledger.reading import Moment, utc_now
from lifecycle.names import TableName
from lifecycle.runtime import Runtime
from lifecycle.service import drops, namespace_drops, restore_outcomes
from lifecycle.service.concurrent_drops import settle_unless_beaten
from lifecycle.states import State
from lifecycle.upstream.http import UpstreamDown
from lifecycle.upstream.parking import Parked, find_parked

log = logging.getLogger("workers.reconciler")

# An intent this young is left to the request that made it.
GRACE = timedelta(seconds=2)
# How long a rename that was given up is still looked for.
DOUBT = timedelta(minutes=15)
_UNANSWERED = "the upstream never carried out the rename"


def reconcile(runtime: Runtime) -> int:
    """Returns how many deletions it changed."""
    ledger, changed = runtime.ledger, 0
    intents = select(Deletion).where(
        col(Deletion.state).in_([State.DROPPING, State.RESTORING]), Deletion.state_since <= utc_now() - GRACE
    )
    doubted = select(Deletion).where(col(Deletion.doubted_at).is_not(None))
    for deletion in ledger.all(intents) + ledger.all(doubted):
        try:
            changed += settle(runtime, deletion)
        except IcebinError as error:
            log.warning("Deletion %s is still unsettled. %s", deletion.id, error)
            if isinstance(error, UpstreamDown) and error.status is None:
                break  # Each further one would wait for the same timeout.
    return changed


def settle(runtime: Runtime, deletion: Deletion) -> bool:
    catalog = runtime.upstream.catalog(deletion.prefix)
    parked = find_parked(catalog, deletion)
    back_as = None if parked else restore_outcomes.name_restored_under(runtime.ledger, catalog, deletion)
    patience = runtime.settings.upstream.timeout + GRACE

    def decide(moment: Moment) -> ChangeSet:
        # What the upstream said holds only for the record as it was before the question.
        current = moment.current(deletion)
        if (current.state, current.state_since) != (deletion.state, deletion.state_since):
            return NOTHING
        return _verdict(
            moment, current, parked, back_as, overdue=moment.now >= current.state_since + patience
        )

    if parked and deletion.state in states.UNSETTLED:
        return bool(settle_unless_beaten(runtime.ledger, catalog, deletion, parked.entry, decide))
    return bool(runtime.ledger.transact(decide))


def _verdict(
    moment: Moment, deletion: Deletion, parked: Parked | None, back_as: TableName | None, *, overdue: bool
) -> ChangeSet:
    match deletion.state:
        case State.DROPPING | State.ABORTED if parked and not namespace_drops.is_superseded(moment, deletion):
            return drops.settle_parked(moment, deletion, parked.entry, late=True)
        case State.DROPPING if overdue:
            return drops.settle_aborted(moment, deletion, SYSTEM, _UNANSWERED, certain=False)
        case State.RESTORING | State.RETAINED if back_as:
            return restore_outcomes.settle_restored(moment, deletion, back_as, SYSTEM)
        case State.RESTORING if overdue:
            return restore_outcomes.settle_given_up(moment, deletion, SYSTEM, _UNANSWERED, certain=False)
    if deletion.doubted_at and moment.now >= deletion.doubted_at + DOUBT:
        return update(deletion, doubted_at=None)
    return NOTHING
