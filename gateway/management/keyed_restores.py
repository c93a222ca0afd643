"""A restore that carries a key. The key rides in the intent, and the deletion says how the restore stands."""

from dataclasses import replace

from gateway.management.views import DeletionView, RestoreView
from lifecycle.deletion import Deletion
from lifecycle.idempotency.attempts import InFlight, Key
from lifecycle.idempotency.writes import Once, WithKey
from lifecycle.ledger.reading import Reader
from lifecycle.ledger.store import utc_now
from lifecycle.names import TableName
from lifecycle.runtime import Runtime
from lifecycle.service import reconcile, restores
from lifecycle.service.drops import UNSETTLED, Drop
from lifecycle.states import State


def answer_again(runtime: Runtime, first: Key, deletion: Deletion, target: TableName) -> RestoreView | None:
    """None if the earlier attempt was given up, so that this one is to try anew."""
    ledger = runtime.ledger
    deletion = ledger.current(deletion)
    if first.status:
        return RestoreView.of(deletion, result=first.facts["result"], target=first.facts["target"])
    is_open = deletion.state is State.RESTORING or deletion.doubted_at
    if is_open and utc_now() >= deletion.state_since + reconcile.GRACE:
        reconcile.settle(runtime, deletion)
        deletion = ledger.current(deletion)
    if deletion.state is State.RESTORING:
        overdue_at = deletion.state_since + runtime.settings.upstream.timeout + reconcile.GRACE
        raise InFlight(first, utc_now(), overdue_at)
    if deletion.state is not State.RESTORED or deletion.restore_target != target:
        return None
    replaced = _replaced(ledger, first)
    return RestoreView.of(
        deletion,
        result="restored",
        target=target.to_json(),
        inspection=first.facts["inspection"],
        replaced=DeletionView.of(replaced) if replaced and replaced.state not in UNSETTLED else None,
        warnings=first.facts["warnings"],
    )


def tied_to_key(ledger: Reader, once: Once, deletion: Deletion, drop: Drop) -> tuple[Drop, str | None]:
    """The drop of what is in the way, and its UUID. A repeat replaces only what the first attempt found."""
    if not isinstance(once, WithKey):
        return drop, None
    occupant = drop.catalog.find(drop.table, drop.kind)
    uuid = occupant.uuid if occupant else None
    if once.earlier and (uuid is None or uuid != once.earlier.facts["occupant"]):
        raise restores.name_taken(deletion, drop.table)
    earlier = _replaced(ledger, once.earlier) if once.earlier else None
    tied = replace(
        drop,
        rider=lambda moment, intent: once.intend(moment, replaced=intent.id),
        earlier=earlier if earlier and earlier.state in UNSETTLED else None,
    )
    return tied, uuid


def _replaced(ledger: Reader, first: Key) -> Deletion | None:
    return ledger.get(Deletion, first.facts["replaced"]) if "replaced" in first.facts else None
