"""Holds and policies, applied to a client's request before it is forwarded."""

import logging
from dataclasses import dataclass
from typing import Any

from gateway.catalog import aliases, bodies, drops
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.errors import IcebinError, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.names import TableName
from lifecycle.queries.generations import other_spellings
from lifecycle.rules import guarding
from lifecycle.rules.choices import DroppedName
from lifecycle.rules.rulebook import Rulebook, rulebook
from lifecycle.rules.subjects import Subject
from lifecycle.runtime import Runtime
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stakes:
    """What a request does that a hold or a policy may have a say in."""

    verb: str
    # The names that it gives to a table or view, in each way that the upstream may read them.
    taken: list[TableName]
    renamed: TableName | None = None
    # Those that it removes or replaces without a drop, each with the UUID that it leaves in their place.
    replaced: list[tuple[TableName, str | None]] | None = None


def stakes_of(request: Request, document: dict[str, Any]) -> Stakes | None:
    """None for an ordinary commit, which needs no ledger."""
    match request.route.action:
        case Action.UNREGISTER:
            return Stakes("unregister", [], replaced=[(table, None) for table in request.readings()])
        case Action.CREATE:
            return Stakes("create", bodies.new_names(request, document))
        case Action.REGISTER:
            names = bodies.new_names(request, document)
            if not bodies.overwrites(document):
                return Stakes("register", names)
            return Stakes("overwrite", names, replaced=[(name, None) for name in names])
        case Action.RENAME:
            source, destination = (
                TableName.from_json(document.get(end)) for end in ("source", "destination")
            )
            return Stakes("rename", [destination], renamed=source)
    commits = list(bodies.commits(request, document))
    created = [name for names, commit in commits if bodies.creates(commit) for name in names]
    reidentified: list[tuple[TableName, str | None]] = [
        (name, uuid)
        for names, commit in commits
        if not bodies.creates(commit) and (uuid := bodies.assigned_uuid(commit))
        for name in names
    ]
    return Stakes("commit", created, replaced=reidentified) if created or reidentified else None


@dataclass
class Enforcement:
    """The upstream is asked as the caller before any refusal, so a stranger learns and records nothing."""

    runtime: Runtime
    request: Request
    stakes: Stakes
    _applied: Rulebook | None = None

    def apply(self) -> None:
        self.request = aliases.resolve_for_rules(self.runtime, self.request)
        rules = self._applied = rulebook(self.runtime.ledger)
        if not rules.policies and not rules.holds:
            return
        for name in self.stakes.taken:
            self._require_free(name)
        for name, new_uuid in self.stakes.replaced or ():
            self._require_unguarded(name, new_uuid)
        if self.stakes.renamed:
            aliases.require_plain_names(self.runtime, self.request, self.stakes.renamed, *self.stakes.taken)
            self._carry_guards(self.stakes.renamed, self.stakes.taken[0])

    def follow_up(self) -> None:
        """After a rename, for a hold or a policy that came while it was in flight."""
        ledger, source, destination = self.runtime.ledger, self.stakes.renamed, self.stakes.taken[0]
        try:
            if source is None or rulebook(ledger) is self._applied:
                return
            if not guarding.left_behind(ledger, self._subject(source), destination):
                return
            entry = self._catalog.find(source) or self._catalog.find(destination)
            if entry and entry.uuid:
                self._tie(source, entry, destination)
        except IcebinError as error:
            log.warning("Rules made during the rename of %s may not have followed it. %s", source, error)

    def _require_free(self, name: TableName) -> None:
        ledger, subject = self.runtime.ledger, self._subject(name)
        if not any(policy.dropped_name is DroppedName.RESERVED for policy in rulebook(ledger).policies):
            return
        spellings = other_spellings(ledger, self.runtime.upstream.catalog(subject.prefix), name)

        def decide(moment: Moment) -> ChangeSet:
            if deletion := guarding.reserving(moment, subject, spellings):
                raise guarding.name_reserved(deletion, actor, self.stakes.verb)
            return NOTHING

        if guarding.reserving(ledger, subject, spellings):
            self._look_at(name)
            actor = self._actor
            ledger.transact(decide)

    def _require_unguarded(self, name: TableName, new_uuid: str | None) -> None:
        if (entry := self._look_at(name)) is None or (new_uuid and new_uuid == entry.uuid):
            return
        subject, actor = self._subject(name, entry), self._actor

        def decide(moment: Moment) -> ChangeSet:
            guarding.require_unguarded(moment, subject, actor, self.stakes.verb)
            return NOTHING

        self.runtime.ledger.transact(decide)

    def _carry_guards(self, source: TableName, destination: TableName) -> None:
        """What knows the table by its UUID needs no carrying, so only a guarded name costs a look."""
        ledger = self.runtime.ledger
        if not guarding.left_behind(ledger, self._subject(source), destination):
            return
        if (entry := self._catalog.find(source, self.request.route.kind)) is None:
            return
        if entry.uuid is None:
            raise Refused(
                f"{source} is under a hold or a policy that must follow it, and has no UUID to follow it by"
                f"{f': {entry.damage}' if entry.damage else ''}. So it cannot be renamed.",
                code="cannot-rename",
            )
        self._tie(source, entry, destination)

    def _tie(self, source: TableName, entry: Entry, destination: TableName) -> None:
        subject, actor = self._subject(source, entry), self._actor
        self.runtime.ledger.transact(
            lambda moment: guarding.carry_guards(moment, subject, destination, actor)
        )

    def _look_at(self, name: TableName) -> Entry | None:
        try:
            return self._catalog.find(name, self.request.route.kind)
        except UpstreamRefused as refusal:
            if refusal.status != 403:
                raise
            return Entry()  # The right to change it need not include the right to read it.

    def _subject(self, name: TableName, entry: Entry | None = None) -> Subject:
        prefix, name = aliases.table_meant(self.runtime, self.request, name)
        return Subject(
            warehouses.name_of(self.runtime.upstream, prefix), prefix, name, entry.uuid if entry else None
        )

    @property
    def _catalog(self) -> Catalog:
        return drops.as_caller(self.runtime, self.request)

    @property
    def _actor(self) -> str:
        return drops.caller(self.runtime, self.request)
