"""A drop that carries a key. However often it is sent, it takes one object: the one that it first saw.

The key is written with the intent and names the deletion, whose state says what to answer. An attempt that
takes over parks under the same name, so that of all the attempts' renames only one can ever land.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from lifecycle.deletion import Deletion
from lifecycle.errors import IcebinError, NotFound
from lifecycle.idempotency.attempts import (
    Attempt,
    InDoubt,
    InFlight,
    Key,
    Refusal,
    Replayed,
    Reused,
    has_moved,
)
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import Ledger, LedgerDown, utc_now
from lifecycle.names import Kind
from lifecycle.service import drops, namespace_drops
from lifecycle.service.concurrent_drops import settle_unless_beaten
from lifecycle.service.drops import UNSETTLED, Drop
from lifecycle.states import State
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from lifecycle.upstream.parking import find_parked

# How long an attempt is left alone. Taking over too soon wastes a call and harms nothing.
PATIENCE = timedelta(seconds=5)


class _Repeated(Exception):
    def __init__(self, first: Key) -> None:
        self.first = first


@dataclass(frozen=True)
class KeyedDrop:
    ledger: Ledger
    attempt: Attempt
    # The drop that the request means: anew, or in the place of an earlier attempt's deletion.
    meant: Callable[[Deletion | None], Drop]
    # Raises unless the caller may still hear what came of the key.
    authorize: Callable[[Key, Deletion | None], None]
    # How the caller would be told of an error.
    refusal_for: Callable[[Exception], Refusal]

    def run(self) -> Deletion:
        try:
            return self._attempt(None, lambda: self._drop(self.meant(None), None))
        except _Repeated as repeat:
            first = repeat.first
        try:
            return self._answer_again(first)
        except _Repeated as repeat:
            raise InFlight(repeat.first, now := utc_now(), now) from None

    def _answer_again(self, first: Key) -> Deletion:
        deletion = self.ledger.get(Deletion, first.facts["deletion"]) if "deletion" in first.facts else None
        self.authorize(first, deletion)
        if deletion and deletion.state not in UNSETTLED:
            return deletion
        if first.status or not deletion:
            raise Replayed(first)
        if first.is_busy(now := utc_now()):
            raise InFlight(first, now, first.busy_until)
        return self._take_over(first, deletion)

    def _take_over(self, first: Key, deletion: Deletion) -> Deletion:
        request = replace(self.meant(deletion), earlier=deletion)
        catalog, uuid = request.catalog, first.facts["uuid"]
        # The name first: a rename that lands between the two looks is then still seen.
        there = catalog.find(deletion.table, deletion.kind) if uuid else None
        if there and there.uuid == uuid:
            return self._attempt(first, lambda: self._drop(request, first))
        if self._has_landed(request, deletion):
            return self.ledger.current(deletion)
        overdue_at = deletion.state_since + catalog.upstream.settings.timeout + PATIENCE
        if deletion.state is State.DROPPING and (now := utc_now()) < overdue_at:
            raise InFlight(first, now, overdue_at)
        if not uuid or (there and not there.uuid):
            raise InDoubt(
                f"The first request to drop {deletion} got no answer from the upstream, and Icebin cannot "
                f"tell whether the {deletion.kind} of that name is still the same. It was left alone. "
                "To drop it, send a new request."
            )
        gone = NotFound(f"The {deletion.kind} {deletion} that this request first meant is no longer there.")
        self._store(first, self.refusal_for(gone))
        raise gone

    def _has_landed(self, request: Drop, deletion: Deletion) -> bool:
        parked = None
        with suppress(UpstreamRefused):  # The right to drop need not include the right to read.
            parked = find_parked(request.catalog, deletion)
        if parked is None:
            return False

        def decide(moment: Moment) -> ChangeSet:
            if namespace_drops.is_superseded(moment, deletion):
                return NOTHING
            return drops.settle_parked(moment, deletion, parked.entry, late=True)

        service = request.catalog.as_service()
        settle_unless_beaten(self.ledger, service, deletion, parked.entry, decide)
        return self.ledger.current(deletion).state not in UNSETTLED

    def _drop(self, request: Drop, seen: Key | None) -> Deletion:
        def with_key(moment: Moment, deletion: Deletion) -> ChangeSet:
            found = self._unmoved(moment, seen)
            settled = request.earlier and moment.current(request.earlier).state not in UNSETTLED
            if seen and (settled or deletion.uuid != seen.facts["uuid"]):
                raise _Repeated(seen)
            return self.attempt.begin(found, moment.now, PATIENCE, deletion=deletion.id, uuid=deletion.uuid)

        carry_out = namespace_drops.drop_namespace if request.kind is Kind.NAMESPACE else drops.drop
        return carry_out(self.ledger, replace(request, rider=with_key))

    def _attempt(self, seen: Key | None, work: Callable[[], Deletion]) -> Deletion:
        """No final refusal is given unless it is stored: the repeat of one could find a new table."""
        try:
            return work()
        except (Reused, LedgerDown):
            raise
        except IcebinError as error:
            if seen and isinstance(error, NotFound):
                raise _Repeated(seen) from None  # The earlier attempt's rename may just have landed.
            if (refusal := self.refusal_for(error)).is_final:
                self._store(seen, refusal)
            else:
                self._let_go(may_land=isinstance(error, UpstreamDown) and error.sent)
            raise

    def _store(self, seen: Key | None, refusal: Refusal) -> None:
        self.ledger.transact(lambda m: self.attempt.refuse(self._unmoved(m, seen), m.now, refusal))

    def _let_go(self, *, may_land: bool) -> None:
        with suppress(LedgerDown, Reused):
            if (found := self.attempt.find(self.ledger)) and self.attempt.owns(found):
                # A UUID is worth keeping, since it ties the next attempt to the same table.
                forget = not may_land and not found.facts["uuid"]
                self.ledger.transact(lambda m: self.attempt.let_go(self.attempt.find(m), forget=forget))

    def _unmoved(self, moment: Moment, seen: Key | None) -> Key | None:
        found = self.attempt.find(moment)
        if found and has_moved(found, seen) and not self.attempt.owns(found):
            raise _Repeated(found)
        return found
