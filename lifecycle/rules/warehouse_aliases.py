"""Keeps the ledger to one prefix and one name for each warehouse, where the upstream accepts several.

Requests are translated as they arrive, and rows that were stored under an alias are rewritten once. So all
other code can compare prefixes and names as text.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from lifecycle.deletion import SYSTEM_ACTOR, Deletion
from lifecycle.errors import IcebinError
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.changes import NOTHING, ChangeSet, audit_note, combine, create, delete, update
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, Transaction
from lifecycle.names import TableName
from lifecycle.references.reservations import Reservation
from lifecycle.rules import subjects
from lifecycle.rules.assessment import reassess, start_reassessment
from lifecycle.rules.holds import Hold
from lifecycle.rules.policies import Policy
from lifecycle.rules.rulebook import rulebook
from lifecycle.upstream import vendors, warehouses
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.warehouses import UsedPrefix

# What can do without the upstream waits for it at most once in this many seconds.
_RETRY_SECONDS = 60


@dataclass
class WarehouseAliases:
    """One process's translator of warehouse aliases, which also rewrites the rows stored under one."""

    ledger: Ledger
    upstream: Upstream
    # The stored spellings that this process has found to be canonical.
    _checked: "_Spellings | None" = None
    _retry_at: float = 0

    def merge(self) -> None:
        """Rewrite what is stored under an alias. Raises if there may be such rows and it cannot.

        Call it before holds and policies decide anything, or one under another spelling would be missed.
        """
        if self.upstream.known_vendor and not self.upstream.known_vendor.has_aliases:
            return
        if (stored := self.ledger.cached(_read_spellings)) == self._checked:
            return
        # A plain name can be an alias only of one that the settings give, or gave.
        named = self.upstream.settings.warehouses or self.upstream.known_vendor
        candidates = (each for each in stored.prefixes | stored.names if named or vendors.may_be_alias(each))
        if any(self.upstream.vendor_for(each).has_aliases for each in candidates):
            self._rewrite(stored)

    def try_merge(self) -> None:
        """Call `merge` and ignore its failure, for what must go on while the upstream or ledger is down."""
        if self._may_ask():
            try:
                self.merge()
            except IcebinError:
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def name(self, given: str) -> str:
        """Return the name under which a warehouse is stored, or the given one if the upstream is down."""
        if self._may_ask():
            with suppress(IcebinError):
                return warehouses.canonical_name(self.upstream, given)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        return given

    def _may_ask(self) -> bool:
        return self.upstream.known_vendor is not None or time.monotonic() >= self._retry_at

    def _rewrite(self, stored: "_Spellings") -> None:
        upstream = self.upstream
        prefixes = {prefix: warehouses.canonical_prefix(upstream, prefix) for prefix in stored.prefixes}
        names = {name: warehouses.canonical_name(upstream, name) for name in stored.names}
        # A name that the settings have since dropped is known only from the rows that have it.
        pairs: Any = select(Deletion.warehouse, Deletion.prefix).distinct()
        names |= {name: warehouses.name_of(upstream, prefix) for name, prefix in self.ledger.all(pairs)}
        renames = _Renames(_changed(prefixes), _changed(names))
        if (renames.prefixes or renames.names) and self.ledger.transact(renames.apply):
            reassess(self.ledger)
        else:
            self._checked = stored


@dataclass(frozen=True)
class _Spellings:
    prefixes: frozenset[str]
    names: frozenset[str]


def _read_spellings(ledger: Reader) -> _Spellings:
    """Read the prefixes and warehouse names that the ledger holds.

    Deletions are left out, since they are many, and each one's prefix is among the used ones.
    """
    rules = rulebook(ledger)
    names = {hold.warehouse for hold in rules.holds} | {policy.warehouse for policy in rules.policies}
    prefixes = {*warehouses.used_prefixes(ledger), *(hold.prefix for hold in rules.holds)}
    return _Spellings(frozenset(prefixes), frozenset(filter(None, names)))


def _changed(mapping: Mapping[str, str]) -> dict[str, str]:
    return {old: new for old, new in mapping.items() if old != new}


@dataclass(frozen=True)
class _Renames:
    """Each alias, with what takes its place."""

    prefixes: Mapping[str, str]
    names: Mapping[str, str]

    def apply(self, transaction: Transaction) -> ChangeSet:
        """Rewrite everything in one change set, so that no rule is ever apart from what it covers."""
        policies = list(self._policies(transaction))
        rule_ids = {old.id: new.id for old, new in policies}
        changes = (
            combine(self._deletions_and_holds(transaction))
            + combine(self._reservations_and_used_prefixes(transaction))
            + combine(delete(old) + create(new) for old, new in policies)
            + subjects.move_attachments(transaction, rule_ids, self.prefixes, _attached_names(transaction))
        )
        if not changes:
            return NOTHING
        merged = audit_note(
            "warehouses.merged", SYSTEM_ACTOR, prefixes=dict(self.prefixes), names=dict(self.names)
        )
        return start_reassessment(transaction, lambda: rulebook(transaction)) + changes + merged

    def _deletions_and_holds(self, transaction: Transaction) -> Iterator[ChangeSet]:
        def aliased(table: type[Deletion | Hold]) -> ColumnElement[bool]:
            return col(table.prefix).in_(self.prefixes) | col(table.warehouse).in_(self.names)

        rows: list[Deletion | Hold] = [
            *transaction.all(select(Deletion).where(aliased(Deletion))),
            *transaction.all(select(Hold).where(aliased(Hold))),
        ]
        for row in rows:
            prefix = self.prefixes.get(row.prefix, row.prefix)
            yield update(row, prefix=prefix, warehouse=self.names.get(row.warehouse, row.warehouse))

    def _reservations_and_used_prefixes(self, transaction: Transaction) -> Iterator[ChangeSet]:
        for reservation in transaction.all(
            select(Reservation).where(col(Reservation.prefix).in_(self.prefixes))
        ):
            yield update(reservation, prefix=self.prefixes[reservation.prefix])
        used = transaction.all(select(UsedPrefix).where(col(UsedPrefix.id).in_(self.prefixes)))
        yield delete(*used)
        yield from (
            warehouses.record_used_prefix(transaction, prefix)
            for prefix in {self.prefixes[row.id] for row in used}
        )

    def _policies(self, transaction: Transaction) -> Iterator[tuple[Policy, Policy]]:
        """Pair each policy under an alias with its successor. Two of one name both stay in force."""
        stored = sorted(rulebook(transaction).policies, key=str)
        taken = {policy.id for policy in stored}
        for policy in stored:
            if policy.warehouse is not None and policy.warehouse in self.names:
                named = replace(policy.named, warehouse=self.names[policy.warehouse])
                while named.id in taken:
                    named = replace(named, name=f"{named.name} ({policy.warehouse})")
                taken.add(named.id)
                yield policy, policy.changed(id=named.id, version=0, **vars(named))


def _attached_names(ledger: Reader) -> set[TableName]:
    """Read from the audit log the names of tables with attached rules. An attachment has only a digest."""
    carried = ledger.all(select(AuditEntry).where(AuditEntry.action == "rules.carried"))
    return {TableName.from_json(entry.content["details"]["to"]) for entry in carried}
