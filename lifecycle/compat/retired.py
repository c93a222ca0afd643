"""Released names that Icebin no longer needs, as thin wrappers. Only the hook imports this module."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, TextIO

from botocore.parsers import ResponseParserError, RestXMLParser
from botocore.session import get_session
from sqlalchemy import ColumnElement
from sqlmodel import select

from gateway.asgi import Answer
from gateway.catalog.aliases import resolve_for_rules
from gateway.catalog.answers import settle_reservations
from gateway.catalog.idempotency import evidence_of
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from gateway.catalog.rules import enforcer_for
from gateway.management.access import LinkView
from gateway.management.effects import EffectsView
from gateway.management.setup import Applied, SetupOrder
from gateway.management.views import RestoreView
from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.iceberg.reader import (
    IgnoreError,
    ignore_all,
    ignore_in_dropped_table,
    ignore_in_other_table,
    ignore_unless_refused,
)
from lifecycle.idempotency.attempts import Attempt, Key, Refusal
from lifecycle.idempotency.drops import DropKey
from lifecycle.idempotency.evidence import RequestOutcome
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Transaction
from lifecycle.names import TableName
from lifecycle.queries.lookup import deletion_in_scopes
from lifecycle.references.excuses import Excuses
from lifecycle.references.full_scan import FullScan, begin_scan
from lifecycle.references.index import IndexedTable
from lifecycle.references.indexer import Indexer
from lifecycle.references.live_tables import LiveTables
from lifecycle.references.other_table_reader import has_left_the_catalog
from lifecycle.references.scanner import ScannedTable
from lifecycle.rules import pausing
from lifecycle.rules.holds import Hold
from lifecycle.rules.policy_changes import PolicyChange
from lifecycle.rules.rulebook import Rulebook
from lifecycle.runtime import Runtime
from lifecycle.service import policies, restores
from lifecycle.service.access import issue_sign_in_link
from lifecycle.service.drops import DropResolver, drop_object
from lifecycle.service.live_tables import TableChange
from lifecycle.service.reservations import Arrival, OpenReservations, reserve
from lifecycle.service.setup import SetupRun
from lifecycle.settings.model import Settings, StorageSettings
from lifecycle.storage.registry import Storage
from lifecycle.storage.s3.connection import parse_timestamp
from lifecycle.text.redaction import redact_text, secrets_in
from lifecycle.upstream.client import Catalog
from workers.jobs import decisions


def outdate_plans(moment: Transaction, hold: Hold) -> ChangeSet:
    """Return the changes that running purges need for a new hold: none, since each batch checks the rules."""
    return NOTHING


def parse_contents(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Put the objects of an S3 listing into `customized_response_dict`, unless the answer is unusual."""
    if response_dict["status_code"] != 200:
        return
    shape = get_session().get_service_model("s3").operation_model("ListObjectsV2").output_shape
    with suppress(ResponseParserError, KeyError, ValueError):
        listing = RestXMLParser(parse_timestamp).parse({"headers": {}} | response_dict, shape)
        customized_response_dict["Contents"] = [
            {name: item[name] for name in ("Key", "Size", "LastModified")} for item in listing["Contents"]
        ]


def as_text(raw: BinaryIO, errors: str = "strict") -> TextIO:
    """Return a stream of UTF-8 or UTF-16 as text."""
    buffered = io.BufferedReader(raw)  # type: ignore[type-var]
    return io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors)


def keys_with_lines(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield each key of a TOML text with its line. An array of tables is one key, set where it begins."""
    table: tuple[str, ...] = ()
    arrays, name = set(), r"""[\w-]++|"[^"]*+"|'[^']*+'"""
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.match(rf"\s*+(\[\[?)?((?:{name}|[\s.])++)(?(1)\]+\s*(#|$)|=)", line):
            names = tuple(each.strip("\"'") for each in re.findall(name, found[2]))
            table, key = (names, names) if found[1] else (table, table + names)
            if found[1] != "[" and table not in arrays:
                yield key, number
            arrays |= {table} if found[1] == "[[" else set()


def without_secrets(text: str, settings: Settings) -> str:
    """Return the text without the secrets of the settings."""
    return redact_text(text, secrets_in(settings), spare_words=True)


@dataclass(frozen=True)
class KeyedDrop:
    """A drop that carries an idempotency key."""

    ledger: Ledger
    attempt: Attempt
    meant: DropResolver
    authorize: Callable[[Key, Deletion | None], None]
    refusal_for: Callable[[Exception], Refusal]

    def run(self) -> Deletion:
        """Carry out the drop, or answer for the key's earlier attempt."""
        return drop_object(self.ledger, self.meant, DropKey(self.attempt, self.authorize, self.refusal_for))


def visible_to(caller: Caller) -> ColumnElement[bool]:
    """Return the condition that the caller may see a deletion."""
    return deletion_in_scopes(caller.scopes(Right.VIEW))


@dataclass(frozen=True)
class Inquiry:
    """The `Evidence` of a catalog request, read from the request itself."""

    catalog: Catalog
    request: Request

    @property
    def document(self) -> dict[str, Any]:
        return {} if self.request.route.action is Action.UNREGISTER else self.request.document()

    @property
    def commits(self) -> list[tuple[list[TableName], dict[str, Any]]]:
        return evidence_of(self.catalog, self.request).commits

    @property
    def displaced(self) -> list[TableName]:
        return evidence_of(self.catalog, self.request).displaced

    def brings_files(self) -> bool:
        return evidence_of(self.catalog, self.request).brings_files()

    def mark(self) -> str | None:
        return evidence_of(self.catalog, self.request).mark()

    def fate(self, mark: str | None) -> RequestOutcome:
        return evidence_of(self.catalog, self.request).outcome(mark)


class Staked(OpenReservations):
    """Open reservations that an HTTP answer settles."""

    def settle(self, answer: Answer) -> None:
        settle_reservations(self, answer)


def stake(runtime: Runtime, prefix: str, arrivals: list[Arrival]) -> Staked:
    """Reserve the places of the arriving tables."""
    return Staked(runtime, prefix, reserve(runtime, prefix, arrivals).arrivals)


@dataclass
class Enforcement:
    """A `RuleEnforcer` that is built from a catalog request."""

    runtime: Runtime
    request: Request
    stakes: TableChange
    _applied: Rulebook | None = None

    def apply(self) -> None:
        self.request = resolve_for_rules(self.runtime, self.request)
        enforcer = enforcer_for(self.runtime, self.request, self.stakes)
        enforcer.apply()
        self._applied = enforcer.applied

    def follow_up(self) -> None:
        enforcer = enforcer_for(self.runtime, self.request, self.stakes)
        enforcer.applied = self._applied
        enforcer.follow_up()


def preview_policies(runtime: Runtime, caller: Caller, changes: Sequence[PolicyChange]) -> EffectsView:
    """Return the API's view of what the changes together do to the bin."""
    return EffectsView.from_preview(policies.preview_changes(runtime, caller, changes))


class Application:
    """Applies a setup that is given as the API's body, and returns the API's answer."""

    def __init__(self, runtime: Runtime, caller: Caller, order: SetupOrder) -> None:
        self._setup = SetupRun(runtime, caller, order.to_request())

    def run(self) -> Applied:
        return Applied.of(self._setup.run())


def answer_again(runtime: Runtime, first: Key, deletion: Deletion, target: TableName) -> RestoreView | None:
    """Return the answer to the first restore with this idempotency key, or None if that was given up."""
    earlier = restores.earlier_result(runtime, first, deletion, target)
    return RestoreView.of_result(earlier) if earlier else None


def resume_purging(moment: Transaction, actor: str) -> ChangeSet:
    """Return the changes that end a pause, and make the jobs that it interrupted plan afresh."""
    resumed = pausing.resume(moment, actor)
    return resumed + decisions.rearm_waiting(moment) if resumed else NOTHING


def new_link(ledger: Ledger, token: str) -> LinkView:
    return LinkView.of(issue_sign_in_link(ledger, token))


class ListingLiveTables(LiveTables):
    """Scans live tables, and can also find them all."""

    def sight_all(self) -> list[ScannedTable]:
        """Scan the whole catalog into the reference index, and return every live table."""
        FullScan(indexer := Indexer(self.upstream, self.looker), begin_scan(indexer)).run()
        return [ScannedTable.from_json(row.facts) for row in self.looker.ledger.all(select(IndexedTable))]


def forgiveness_for(settings: StorageSettings, other: TableName | Deletion) -> IgnoreError:
    """Return the function that decides which read errors in another table a purge ignores."""
    if is_excused(settings, other):
        return ignore_all
    if isinstance(other, Deletion):
        return ignore_unless_refused if has_left_the_catalog(other) else ignore_in_dropped_table
    return ignore_in_other_table


def is_excused(settings: StorageSettings, other: TableName | Deletion) -> bool:
    """Tell whether `storage.excused` names the table."""
    excuses = Excuses(frozenset(settings.excused))
    return excuses.covers_deletion(other) if isinstance(other, Deletion) else excuses.covers_table("", other)


def may_write_in_roots(storage: Storage, writes: Sequence[str]) -> bool:
    """Tell whether a table with these write directories, or with none known, may write in a storage root."""
    return not writes or any(map(storage.in_roots, writes))
