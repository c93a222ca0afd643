"""Makes a repeated drop have one effect. With the same key, it takes only the object that it first saw.

The key is written with the intent and names the deletion, whose state says what to answer. An attempt that
takes over parks under the same name, so that of all the attempts' renames only one can ever land.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from lifecycle.deletion import Deletion
from lifecycle.errors import IcebinError, NotFound
from lifecycle.idempotency.attempts import (
    Attempt,
    InDoubt,
    InFlight,
    Key,
    KeyReused,
    Refusal,
    ReplayedRefusal,
    key_has_changed,
)
from lifecycle.idempotency.writes import Idempotency, IdempotencyWithKey
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.store import Ledger, LedgerDown
from lifecycle.ledger.transaction import Transaction, utc_now
from lifecycle.states import UNSETTLED, State
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.http import UpstreamDown

# How long an attempt is left alone. Taking over too soon wastes a call and harms nothing.
TAKEOVER_DELAY = timedelta(seconds=5)

# Returns what else belongs in the change set of a drop's intent. It may raise, and then nothing is dropped.
IntentChanges = Callable[[Transaction, Deletion], ChangeSet]


@dataclass(frozen=True)
class DropKey:
    """A drop's idempotency key, with what it takes to answer a repeat of the request."""

    attempt: Attempt
    # Raises unless the caller may still hear what came of the key.
    authorize: Callable[[Key, Deletion | None], None]
    # How the caller would be told of an error.
    refusal_for: Callable[[Exception], Refusal]

    @classmethod
    def of(cls, idempotency: Idempotency) -> Self | None:
        """Return the key of an operator's request, or None if it has none."""
        if not isinstance(idempotency, IdempotencyWithKey):
            return None
        return cls(
            idempotency.attempt, lambda first, _: idempotency.authorize(first), idempotency.refusal_for
        )


@dataclass(frozen=True)
class DropSteps:
    """The steps of one attempt at a drop, which `lifecycle.service.drops` supplies."""

    catalog: Catalog
    # Carries out the whole drop, with the given changes in the transaction of its intent.
    carry_out: Callable[[IntentChanges], Deletion]
    # Records an earlier attempt's drop if its rename has landed, and returns whether that drop took effect.
    record_if_parked: Callable[[Deletion], bool]


class _Repeated(Exception):
    """Raised when another attempt has written the key."""

    def __init__(self, first: Key) -> None:
        self.first = first


@dataclass(frozen=True)
class IdempotentDrop:
    """Decides whether a request with a key drops, repeats an answer, waits, or takes over an attempt."""

    ledger: Ledger
    key: DropKey
    # Gives the steps of a new drop, or of one that takes over an earlier attempt's deletion.
    steps_for: Callable[[Deletion | None], DropSteps]

    @property
    def attempt(self) -> Attempt:
        return self.key.attempt

    def run(self) -> Deletion:
        """Carry out the drop if the key is new, and otherwise answer for its earlier attempt."""
        try:
            return self._run_attempt(None, lambda: self._drop(self.steps_for(None), None, None))
        except _Repeated as repeat:
            first = repeat.first
        try:
            return self._replay(first)
        except _Repeated as repeat:
            raise InFlight(repeat.first, now := utc_now(), now) from None

    def _replay(self, first: Key) -> Deletion:
        """Return or raise the earlier attempt's outcome. If it has none and is not busy, take it over."""
        deletion = self.ledger.get(Deletion, first.facts["deletion"]) if "deletion" in first.facts else None
        self.key.authorize(first, deletion)
        if deletion and deletion.state not in UNSETTLED:
            return deletion
        if first.status or not deletion:
            raise ReplayedRefusal(first)
        if first.is_busy(now := utc_now()):
            raise InFlight(first, now, first.busy_until)
        return self._take_over(first, deletion)

    def _take_over(self, first: Key, deletion: Deletion) -> Deletion:
        """Finish an unsettled drop, but only of the object with the UUID that the first attempt saw."""
        steps = self.steps_for(deletion)
        catalog, uuid = steps.catalog, first.facts["uuid"]
        # The name first: a rename that lands between the two looks is then still seen.
        live = catalog.find(deletion.table, deletion.kind) if uuid else None
        if live and live.uuid == uuid:
            return self._run_attempt(first, lambda: self._drop(steps, first, deletion))
        if steps.record_if_parked(deletion):
            return self.ledger.current(deletion)
        overdue_at = deletion.state_since + catalog.upstream.settings.timeout + TAKEOVER_DELAY
        if deletion.state is State.DROPPING and (now := utc_now()) < overdue_at:
            raise InFlight(first, now, overdue_at)
        if not uuid or (live and not live.uuid):
            raise InDoubt(
                f"The first request to drop {deletion} got no answer from the upstream, and Icebin cannot "
                f"tell whether the {deletion.kind} of that name is still the same. It was left alone. "
                "To drop it, send a new request."
            )
        gone = NotFound(f"The {deletion.kind} {deletion} that this request first meant is no longer there.")
        self._store_refusal(first, self.key.refusal_for(gone))
        raise gone

    def _drop(self, steps: DropSteps, seen: Key | None, earlier: Deletion | None) -> Deletion:
        """Carry out the drop with the key in its intent, unless another attempt has got in first."""

        def with_key(transaction: Transaction, deletion: Deletion) -> ChangeSet:
            found = self._require_unchanged(transaction, seen)
            settled = earlier and transaction.current(earlier).state not in UNSETTLED
            if seen and (settled or deletion.uuid != seen.facts["uuid"]):
                raise _Repeated(seen)
            return self.attempt.begin(
                found, transaction.now, TAKEOVER_DELAY, deletion=deletion.id, uuid=deletion.uuid
            )

        return steps.carry_out(with_key)

    def _run_attempt(self, seen: Key | None, work: Callable[[], Deletion]) -> Deletion:
        """Run `work`, and if it fails, store the refusal or release the key.

        No final refusal is given unless it is stored: a repeat of the request could find a new table.
        """
        try:
            return work()
        except (KeyReused, LedgerDown):
            raise
        except IcebinError as error:
            if seen and isinstance(error, NotFound):
                raise _Repeated(seen) from None  # The earlier attempt's rename may just have landed.
            if (refusal := self.key.refusal_for(error)).is_final:
                self._store_refusal(seen, refusal)
            else:
                self._release_key(may_land=isinstance(error, UpstreamDown) and error.sent)
            raise

    def _store_refusal(self, seen: Key | None, refusal: Refusal) -> None:
        self.ledger.transact(
            lambda tx: self.attempt.refuse(self._require_unchanged(tx, seen), tx.now, refusal)
        )

    def _release_key(self, *, may_land: bool) -> None:
        """End this attempt with no outcome, so that a repeat need not wait for it."""
        with suppress(LedgerDown, KeyReused):
            if (found := self.attempt.find(self.ledger)) and self.attempt.owns(found):
                # A UUID is worth keeping, since it ties the next attempt to the same table.
                forget = not may_land and not found.facts["uuid"]
                self.ledger.transact(lambda tx: self.attempt.let_go(self.attempt.find(tx), forget=forget))

    def _require_unchanged(self, transaction: Transaction, seen: Key | None) -> Key | None:
        """Return the stored key. Raise if another attempt has written it since it was `seen`."""
        found = self.attempt.find(transaction)
        if found and key_has_changed(found, seen) and not self.attempt.owns(found):
            raise _Repeated(found)
        return found
