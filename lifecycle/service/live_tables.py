"""Applies holds and policies to a client's change to a live table, before that change is forwarded."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from lifecycle.errors import BadInput, IcebinError, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.transaction import Transaction
from lifecycle.names import Kind, TableName
from lifecycle.queries.generations import other_spellings
from lifecycle.rules import guards
from lifecycle.rules.choices import DroppedName
from lifecycle.rules.rulebook import Rulebook, rulebook
from lifecycle.rules.subjects import Subject
from lifecycle.runtime import Runtime
from lifecycle.upstream import vendors, warehouses
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused

log = logging.getLogger("gateway.catalog.rules")


@dataclass(frozen=True)
class TableChange:
    """What a request does that a hold or a policy may have a say in."""

    verb: str
    # The names that it gives to a table or view, in each way that the upstream may read them.
    taken: list[TableName]
    renamed: TableName | None = None
    # Those that it removes or replaces without a drop, each with the UUID that it leaves in their place.
    replaced: list[tuple[TableName, str | None]] | None = None


@dataclass
class RuleEnforcer:
    """Refuses a change that a hold or a policy forbids, and makes rules follow a table that is renamed.

    The upstream is asked as the caller before any refusal, so a stranger learns and records nothing.
    """

    runtime: Runtime
    # As the caller, and under the canonical prefix.
    catalog: Catalog
    kind: Kind
    # Names the caller for the audit log. It may have to read the ledger, so it is called only at need.
    actor: Callable[[], str]
    change: TableChange
    # The rules that `apply` went by.
    applied: Rulebook | None = None

    def apply(self) -> None:
        """Raise if a rule forbids the change. Before a rename, attach the rules that must follow."""
        rules = self.applied = rulebook(self.runtime.ledger)
        if not rules.policies and not rules.holds:
            return
        for name in self.change.taken:
            self._require_free(name)
        for name, new_uuid in self.change.replaced or ():
            self._require_unguarded(name, new_uuid)
        if self.change.renamed:
            self._require_plain_names(self.change.renamed, *self.change.taken)
            self._carry_guards(self.change.renamed, self.change.taken[0])

    def follow_up(self) -> None:
        """Attach to a renamed table any hold or policy that came while the rename was in flight."""
        ledger, source, destination = self.runtime.ledger, self.change.renamed, self.change.taken[0]
        try:
            if source is None or rulebook(ledger) is self.applied:
                return
            if not guards.guards_left_behind(ledger, self._subject(source), destination):
                return
            entry = self.catalog.find(source) or self.catalog.find(destination)
            if entry and entry.uuid:
                self._attach_rules(source, entry, destination)
        except IcebinError as error:
            log.warning("Rules made during the rename of %s may not have followed it. %s", source, error)

    def _require_free(self, name: TableName) -> None:
        """Raise if a policy keeps this name for a table in the bin."""
        ledger, subject = self.runtime.ledger, self._subject(name)
        if not any(policy.dropped_name is DroppedName.RESERVED for policy in rulebook(ledger).policies):
            return
        spellings = other_spellings(ledger, self.runtime.upstream.catalog(subject.prefix), name)

        def decide(transaction: Transaction) -> ChangeSet:
            if deletion := guards.find_name_holder(transaction, subject, spellings):
                raise guards.name_reserved_error(deletion, actor, self.change.verb)
            return NOTHING

        if guards.find_name_holder(ledger, subject, spellings):
            self._load(name)
            actor = self.actor()
            ledger.transact(decide)

    def _require_unguarded(self, name: TableName, new_uuid: str | None) -> None:
        """Raise if a rule guards the table that would be removed or replaced."""
        if (entry := self._load(name)) is None or (new_uuid and new_uuid == entry.uuid):
            return
        subject, actor = self._subject(name, entry), self.actor()

        def decide(transaction: Transaction) -> ChangeSet:
            guards.require_unguarded(transaction, subject, actor, self.change.verb)
            return NOTHING

        self.runtime.ledger.transact(decide)

    def _carry_guards(self, source: TableName, destination: TableName) -> None:
        """Attach to the table the rules that its new name would leave behind.

        A rule that knows the table by its UUID follows it anyway, so only a guarded name costs a load.
        """
        ledger = self.runtime.ledger
        if not guards.guards_left_behind(ledger, self._subject(source), destination):
            return
        if (entry := self.catalog.find(source, self.kind)) is None:
            return
        if entry.uuid is None:
            raise Refused(
                f"{source} is under a hold or a policy that must follow it, and has no UUID to follow it by"
                f"{f': {entry.damage}' if entry.damage else ''}. So it cannot be renamed.",
                code="cannot-rename",
            )
        self._attach_rules(source, entry, destination)

    def _attach_rules(self, source: TableName, entry: Entry, destination: TableName) -> None:
        subject, actor = self._subject(source, entry), self.actor()
        self.runtime.ledger.transact(lambda tx: guards.carry_guards(tx, subject, destination, actor))

    def _load(self, name: TableName) -> Entry | None:
        try:
            return self.catalog.find(name, self.kind)
        except UpstreamRefused as refusal:
            if refusal.status != 403:
                raise
            return Entry()  # The right to change it need not include the right to read it.

    def _subject(self, name: TableName, entry: Entry | None = None) -> Subject:
        prefix, name = table_meant(self.catalog, name)
        return Subject(
            warehouses.name_of(self.runtime.upstream, prefix), prefix, name, entry.uuid if entry else None
        )

    def _require_plain_names(self, *tables: TableName) -> None:
        """Refuse a rename in which a name picks a branch, since the rules could not follow the table."""
        for table in tables:
            if table_meant(self.catalog, table)[1] != table:
                raise BadInput(
                    f"While there are holds or policies, a rename cannot use a name like {table.name!r}. "
                    "Send the table's plain name, with the branch as the catalog's prefix."
                )


def table_meant(catalog: Catalog, table: TableName) -> tuple[str, TableName]:
    """Return the prefix and the name under which holds and policies know a table in a request."""
    if not vendors.may_be_qualified(table.name):
        return catalog.prefix, table
    prefix, bare = identify_vendor(catalog).split_name(catalog.prefix, table.name)
    return prefix, replace(table, name=bare)


def identify_vendor(catalog: Catalog) -> vendors.Vendor:
    """Recognise the upstream. A caller can read its config even if the service credential cannot."""
    try:
        return catalog.upstream.vendor_for(catalog.prefix)
    except UpstreamRefused:
        return catalog.upstream.vendor_for(catalog.prefix, catalog.credentials)
