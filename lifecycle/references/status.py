"""The state of the reference index, for operators: how current it is, and what it could not read.

It asks only the ledger. Its cost grows with the number of tables in trouble, not with the catalog.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import func, text
from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.eligibility import protects_its_files
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.transaction import Reader, utc_now
from lifecycle.names import Namespace, TableName, dotted
from lifecycle.references import index
from lifecycle.references.dropped_tables import ids_in_doubt
from lifecycle.references.excuses import Excuses
from lifecycle.references.full_scan import UnlistedNamespace, is_leased
from lifecycle.references.index import CatalogScan, ChangedTable, IndexedTable
from lifecycle.references.records import DroppedReach
from lifecycle.references.scan_schedule import BYPASS_WARINESS, DEFAULT_RESCAN
from lifecycle.references.scanner import ScannedTable
from lifecycle.references.unreadable_deletions import UnreadableDeletion
from lifecycle.settings.model import StorageSettings

# A new installation has this long to begin its first scan, and any scan may be this late.
_GRACE = timedelta(minutes=10)
_READ_IN_PART = "not all of its files were read"


class ProblemKind(StrEnum):
    TABLE = "table"
    DROPPED_TABLE = "dropped-table"
    NAMESPACE = "namespace"


@dataclass(frozen=True)
class Problem:
    """A table that cannot be read, or a namespace that cannot be listed."""

    kind: ProblemKind
    prefix: str
    # Empty for the top level of a warehouse.
    namespace: Namespace
    name: str | None
    cause: str
    excused: bool
    # An outage or throttling, which delays purges rather than blocks them.
    is_passing: bool = False
    deletion_id: str | None = None

    @property
    def target(self) -> str:
        return dotted([*self.namespace, *filter(None, [self.name])])

    @property
    def blocks(self) -> bool:
        return not (self.excused or self.is_passing)


@dataclass(frozen=True)
class IndexStatus:
    """How the index stands at one moment."""

    # Whether a scan has ended that still counts. Until then no purge erases a file.
    ready: bool
    # Whether a scan should have ended by now.
    overdue: bool
    last_scan: CatalogScan | None
    # One that has begun since, and whether someone is working on it.
    running_scan: CatalogScan | None
    is_scanning: bool
    # Changed tables that are yet to be read again, and those of them whose last read failed.
    marks_waiting: int
    marks_failed: int
    # Those that block first, and the excused last.
    problems: list[Problem]
    # When a scan last found a change that no gateway had reported, and to which table, if in the last week.
    bypassed_at: datetime | None
    bypassed_by: str | None


def read_status(ledger: Reader, settings: StorageSettings) -> IndexStatus:
    """Return the index's status."""
    state, last, now = index.state(ledger), _newest_scan(ledger, ended=True), utc_now()
    running = _newest_scan(ledger, ended=False)
    if running and last and running.ticket < last.ticket:
        running = None
    is_scanning = running is not None and is_leased(running)
    # A scan under other settings means that they have changed since the last one.
    ready = last is not None and last.ticket > state.rescan_after and (running or last).scope == last.scope
    problems = find_problems(ledger, Excuses.load(ledger, settings), [root.url for root in settings.roots])
    was_bypassed = state.bypassed_at is not None and now - state.bypassed_at < BYPASS_WARINESS
    return IndexStatus(
        ready=ready,
        # Without a root no purge erases a file, so nothing scans.
        overdue=bool(settings.roots) and _is_overdue(ledger, settings, last, is_scanning),
        last_scan=last,
        running_scan=running,
        is_scanning=is_scanning,
        marks_waiting=index.count_marks(ledger),
        marks_failed=ledger.all(select(func.count()).where(col(ChangedTable.failed_at).is_not(None)))[0],
        problems=sorted(problems, key=lambda p: (p.excused, p.is_passing, p.namespace, p.name or "")),
        bypassed_at=state.bypassed_at if was_bypassed else None,
        bypassed_by=state.bypassed_by if was_bypassed else None,
    )


def find_problems(ledger: Reader, excuses: Excuses, roots: Sequence[str]) -> list[Problem]:
    """Return all that the index could not read, each with whether these excuses cover it.

    A table on a kind of storage that none of the given roots is on is left out, since it blocks no purge.
    """
    # A table with a failed mark and an unreadable row counts once, as the row.
    found = (*_unreachable(ledger, excuses), *_unreadable(ledger, excuses, roots))
    live = {(p.prefix, p.target): p for p in found}
    return [*live.values(), *_dropped(ledger, excuses), *_unlisted(ledger, excuses)]


def _unreadable(ledger: Reader, excuses: Excuses, roots: Sequence[str]) -> Iterator[Problem]:
    for facts in ledger.all(select(IndexedTable.facts).where(text("in_doubt"))):  # As in the partial index.
        scanned = ScannedTable.from_json(dict(facts))
        if roots and scanned.is_on_other_storage(roots):
            continue
        cause = scanned.unreadable or _READ_IN_PART
        excused = (
            excuses.covers_table(scanned.prefix, scanned.table)
            or _is_in_excused_bucket(excuses, scanned.metadata_location, cause)
            or (not scanned.unreadable and any(map(excuses.covers_path, scanned.reach)))
            or scanned.excused_under == excuses.digest
        )
        yield _of_table(scanned.prefix, scanned.table, cause, excused, is_passing=False)


def _unreachable(ledger: Reader, excuses: Excuses) -> Iterator[Problem]:
    for mark in ledger.all(select(ChangedTable).where(col(ChangedTable.failed_at).is_not(None))):
        yield _of_table(*mark.address, mark.error or "", excuses.covers_table(*mark.address), is_passing=True)


def _of_table(prefix: str, table: TableName, cause: str, excused: bool, *, is_passing: bool) -> Problem:
    return Problem(ProblemKind.TABLE, prefix, table.namespace, table.name, cause, excused, is_passing)


def _dropped(ledger: Reader, excuses: Excuses) -> Iterator[Problem]:
    _, read_under_an_excuse = ids_in_doubt(ledger)
    causes = dict.fromkeys(read_under_an_excuse, _READ_IN_PART)
    causes |= {row.id: row.cause for row in ledger.all(select(UnreadableDeletion))}
    for ids in index.in_chunks(causes):
        rows = ledger.all(select(DroppedReach).where(col(DroppedReach.deletion_id).in_(ids)))
        in_excused_bucket = {row.deletion_id for row in rows if excuses.covers_path(row.directory)}
        for each in filter(protects_its_files, ledger.all(select(Deletion).where(col(Deletion.id).in_(ids)))):
            place, cause = (each.prefix, each.namespace, each.name), causes[each.id]
            excused = (
                excuses.covers_deletion(each)
                or _is_in_excused_bucket(excuses, each.metadata_location, cause)
                or (cause == _READ_IN_PART and each.id in in_excused_bucket)
            )
            yield Problem(ProblemKind.DROPPED_TABLE, *place, cause, excused, deletion_id=each.id)


def _is_in_excused_bucket(excuses: Excuses, metadata_location: str | None, cause: str) -> bool:
    """Tell whether a bucket's excuse covers the table's metadata, or the file that the cause begins with."""
    return excuses.covers_path(metadata_location or "") or excuses.covers_path(cause)


def _unlisted(ledger: Reader, excuses: Excuses) -> Iterator[Problem]:
    last = _newest_scan(ledger, ended=True)
    for each in map(UnlistedNamespace.from_json, last.unlisted if last else ()):
        place = each.prefix, each.namespace
        excused = excuses.covers_namespace(*place)
        yield Problem(ProblemKind.NAMESPACE, *place, None, each.cause, excused, each.is_passing)


def _newest_scan(ledger: Reader, *, ended: bool) -> CatalogScan | None:
    has_ended = col(CatalogScan.ended_at).is_not(None)
    scans = select(CatalogScan).where(has_ended if ended else ~has_ended)
    return ledger.first(scans.order_by(col(CatalogScan.ticket).desc()))


def _is_overdue(
    ledger: Reader, settings: StorageSettings, last: CatalogScan | None, is_scanning: bool
) -> bool:
    """Tell whether the last scan is too old, or a first one is missing although Icebin has been in use."""
    if last and last.ended_at:
        allowed = 2 * max(settings.rescan_every or DEFAULT_RESCAN, last.ended_at - last.began_at)
        return utc_now() - last.ended_at > allowed + _GRACE
    first_uses = (
        ledger.first(select(AuditEntry.at).order_by(col(AuditEntry.sequence))),
        ledger.first(select(CatalogScan.began_at).order_by(col(CatalogScan.ticket))),
    )
    return not is_scanning and any(at and utc_now() - at > _GRACE for at in first_uses)
