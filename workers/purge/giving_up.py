"""Putting a table back into the bin when its purge is stuck before it has cost the table anything."""

from typing import Any

from lifecycle.deletion import SYSTEM, Deletion, Phase, move, note_on
from lifecycle.errors import IcebinError
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.rules import assessment
from lifecycle.runtime import Runtime
from lifecycle.states import Event, State
from lifecycle.upstream.parking import find_parked
from workers.purge.progress import Progress
from workers.purge.upstream_steps import restored_meanwhile


def is_still_whole(runtime: Runtime, deletion: Deletion) -> bool:
    """Tell whether its purge has begun, yet the upstream has its entry and other purges spare its files."""
    if not _is_reversible(deletion):
        return False
    catalog = runtime.upstream.catalog(deletion.prefix)
    try:
        return bool(find_parked(catalog, deletion) or restored_meanwhile(runtime.ledger, catalog, deletion))
    except IcebinError:
        return False


def give_up(moment: Moment, seen: Deletion) -> ChangeSet:
    """Make the deletion `retained` again. The entry stays sealed until a restore takes it."""
    deletion = moment.current(seen)
    if not _is_reversible(deletion):
        return NOTHING
    values: dict[str, Any] = dict(Progress.of(deletion).before or {}, phase=None, progress={}, halted=False)
    # The reconciler then asks whether the rename of a restore that was given up has landed.
    values["doubted_at"] = moment.now if deletion.restore_target else None
    back = deletion.changed(state=State.RETAINED, **values)
    return (
        move(deletion, Event.GIVE_UP_PURGE, moment.now, **values)
        + note_on(deletion, "purge.given-up", SYSTEM)
        + assessment.store(moment, back, assessment.assess(moment, back, moment.now))
    )


def _is_reversible(deletion: Deletion) -> bool:
    has_entry = deletion.state is State.PURGING and deletion.phase is not Phase.DROPPED
    return has_entry and Progress.of(deletion).before is not None
