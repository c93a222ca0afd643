"""Stores an operator's idempotency key in the same change set as whatever their request does."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from lifecycle.access.roles import Caller, Forbidden, Role
from lifecycle.idempotency.attempts import Attempt, InFlight, Key, Refusal, ReplayedRefusal, key_has_changed
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.ledger.store import Ledger, WriteResult
from lifecycle.ledger.transaction import Transaction, utc_now
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope

Decide = Callable[[Transaction], ChangeSet]
# How long a request of several change sets is left alone, before a repeat takes it for dead.
_RESERVED_FOR = timedelta(seconds=30)


class Idempotency:
    """How a use case writes, so that a repeat of its request has no second effect.

    This base class is for a request without a key, and adds nothing.
    """

    # What an earlier attempt left.
    earlier: Key | None = None

    def transact(self, ledger: Ledger, decide: Decide, **facts: Any) -> WriteResult:
        """Run `decide`, and store the idempotency key and its facts in the same transaction.

        A fact may be a function of the transaction. A repeat writes nothing, and its result is true if the
        first attempt changed anything.
        """
        return ledger.transact(decide)

    def finish(self, **facts: Any) -> None:
        """Record an outcome that has no change set. Even "nothing to do" must stand for a repeat."""

    def reserve(self) -> None:
        """Keep duplicates away from work that takes several change sets. End it with `finish`."""

    def intend(self, moment: Transaction, **facts: Any) -> ChangeSet:
        """Return the change that stores the key with an intent, whose record then says how things stand."""
        return NOTHING


NO_KEY = Idempotency()


class IdempotencyWithKey(Idempotency):
    """The `Idempotency` of a request that carries a key."""

    def __init__(
        self,
        key: str,
        runtime: Runtime,
        caller: Caller,
        request: tuple[bytes, ...],
        refusal_for: Callable[[Exception], Refusal],
    ) -> None:
        self._key, self._runtime, self._caller, self._request = key, runtime, caller, request
        self.refusal_for = refusal_for
        self._loaded = False

    @cached_property
    def attempt(self) -> Attempt:
        salt, lifetime = self._runtime.ledger.salt, self._runtime.settings.gateway.key_lifetime
        attempt = Attempt.of(
            self._key, salt, lifetime, credential=self._caller.name, subject=None, request=self._request
        )
        grants = [[each.role, each.scope.warehouse, each.scope.namespace] for each in self._caller.grants]
        return replace(attempt, given={"grants": grants})

    def load_key(self) -> None:
        """Read what an earlier attempt left. Raise its refusal, or if the caller has lost a role since."""
        if earlier := self.attempt.find(self._runtime.ledger):
            self.authorize(earlier)
            if (earlier.status or 0) >= 400:
                raise ReplayedRefusal(earlier)
        self.earlier, self._loaded = earlier, True

    def authorize(self, earlier: Key) -> None:
        """Raise unless the caller still has every role that the first answer may have rested on."""
        for role, warehouse, namespace in earlier.facts["grants"]:
            scope = Scope(warehouse, tuple(namespace))
            if not any(g.role in (role, Role.ADMIN) and g.scope.contains(scope) for g in self._caller.grants):
                raise Forbidden(
                    f"{self._caller.name} has lost a role since this Idempotency-Key was first used, so that "
                    "answer is not given again."
                )

    def transact(self, ledger: Ledger, decide: Decide, **facts: Any) -> WriteResult:
        if self.earlier and self.earlier.status:
            return WriteResult(anything=self.earlier.facts["changed"])
        attempt = self.attempt

        def with_key(transaction: Transaction) -> ChangeSet:
            found = self._find_unchanged(transaction)
            changes = decide(transaction)
            known = {name: fact(transaction) if callable(fact) else fact for name, fact in facts.items()}
            return changes + attempt.finish(found, transaction.now, 200, changed=bool(changes), **known)

        written = ledger.transact(with_key)
        return replace(written, anything=written.one(Key).facts["changed"])

    def finish(self, **facts: Any) -> None:
        self.transact(self._runtime.ledger, lambda _: NOTHING, **facts)

    def reserve(self) -> None:
        if self.earlier and self.earlier.is_busy(now := utc_now()):
            raise InFlight(self.earlier, now, self.earlier.busy_until)
        attempt = self.attempt
        self._runtime.ledger.transact(
            lambda tx: attempt.begin(self._find_unchanged(tx), tx.now, _RESERVED_FOR)
        )

    def intend(self, moment: Transaction, **facts: Any) -> ChangeSet:
        if self.attempt.owns(found := self._find_unchanged(moment)) and found:
            return update(found, facts=found.facts | facts)
        return self.attempt.begin(found, moment.now, None, **facts)

    def note_refusal(self, error: Exception) -> None:
        """Store a final refusal under the key. Raise if that fails, since a repeat could end otherwise."""
        refusal = self.refusal_for(error)

        def decide(transaction: Transaction) -> ChangeSet:
            found = self._find_unchanged(transaction)
            return NOTHING if found and found.status else self.attempt.refuse(found, transaction.now, refusal)

        if self._loaded and refusal.is_final:
            self._runtime.ledger.transact(decide)

    def _find_unchanged(self, transaction: Transaction) -> Key | None:
        """Return the stored key, or raise if another attempt has written it since it was loaded."""
        found = self.attempt.find(transaction)
        if found and key_has_changed(found, self.earlier) and not self.attempt.owns(found):
            raise InFlight(found, transaction.now, transaction.now)
        return found
