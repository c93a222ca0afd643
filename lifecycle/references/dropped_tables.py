"""Scans dropped tables, which the ledger knows even after the upstream has forgotten them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlmodel import col, or_, select

from lifecycle.deletion import Deletion
from lifecycle.eligibility import protects_its_files
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import TableFiles
from lifecycle.iceberg.reader import DamagedFile, TableReader
from lifecycle.ledger.changes import NOTHING, ChangeSet, combine, create, delete, new_id, update
from lifecycle.ledger.columns import starts_with
from lifecycle.ledger.transaction import Reader, Transaction
from lifecycle.process.parallel import map_in_threads
from lifecycle.references.reach import Reach, coarsen
from lifecycle.references.records import DroppedReach
from lifecycle.references.scanner import (
    ReferenceScanner,
    errors_to_ignore,
    is_excused,
    may_write_in_roots,
    settings_digest,
    table_files_of,
)
from lifecycle.states import State
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import ancestors
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.http import UpstreamRefused
from lifecycle.upstream.parking import ParkedEntry, find_parked

_BATCH_SIZE, _SCANS_AT_ONCE = 200, 16
_NOT_READ_IN_FULL = ""


def load_last_version(
    upstream: Upstream, reader: TableReader, deletion: Deletion
) -> tuple[TableFiles | None, str | None]:
    """Return a dropped table's last metadata, and the location of that file.

    The metadata is None if its location is unknown, or if the reader ignores the error in reading it.
    """
    parked = _find_if_still_parked(upstream, deletion)
    if parked and not parked.entry.damage:
        return table_files_of(parked.entry), parked.entry.metadata_location
    location = deletion.metadata_location
    return reader.metadata(location) if location else None, location


@dataclass
class DroppedTables:
    """Scans the dropped tables that guard their files, and records their reach in the ledger."""

    upstream: Upstream
    looker: ReferenceScanner

    def scan_pending(self, *, but: str) -> list[tuple[Deletion, str]]:
        """Record the reach of each that lacks one. Returns those that cannot be read, with the cause."""
        ledger, unreadable = self.looker.ledger, []
        ids = ledger.all(select(Deletion.id).where(col(Deletion.unsurveyed_since).is_not(None)))
        ids += ledger.all(
            select(DroppedReach.deletion_id).where(
                DroppedReach.directory == _NOT_READ_IN_FULL, DroppedReach.scope != self._scope
            )
        )
        for outcomes in self._scan_in_batches(ids, but):
            unreadable += [(deletion, cause) for deletion, cause in outcomes if isinstance(cause, str)]
            self._store({d.id: reach for d, reach in outcomes if not isinstance(reach, str)})
        return unreadable

    def rescan_damaged(self, *, but: str) -> None:
        """Scan again those in the bin that could not be read in full.

        One may have been repaired, or only have been unreachable for a while.
        """
        if self.looker.settings.protect != "all":
            return
        in_part = select(DroppedReach.deletion_id).where(DroppedReach.directory == _NOT_READ_IN_FULL)
        still_open = select(Deletion.id).where(
            col(Deletion.id).in_(in_part), col(Deletion.closed_at).is_(None)
        )
        for outcomes in self._scan_in_batches(self.looker.ledger.all(still_open), but):
            self._store(
                {d.id: r for d, r in outcomes if not isinstance(r, str) and _NOT_READ_IN_FULL not in r}
            )

    def _scan_in_batches(self, ids: list[str], but: str) -> Iterator[list[tuple[Deletion, Reach | str]]]:
        for start in range(0, len(ids), _BATCH_SIZE):
            batch = select(Deletion).where(col(Deletion.id).in_(ids[start : start + _BATCH_SIZE]))
            guarding = [d for d in self.looker.ledger.all(batch) if d.id != but and protects_its_files(d)]
            yield list(map_in_threads(self._find_reach, guarding, _SCANS_AT_ONCE))

    def _find_reach(self, deletion: Deletion) -> Reach | str:
        """Return a dropped table's reach, or why it cannot be read."""
        scanner, storage = self.looker, self.looker.storage
        scanner.pulse()
        writes, ignore = storage.resolve(deletion.directories), errors_to_ignore(scanner.settings, deletion)
        excused = is_excused(scanner.settings, deletion)
        try:
            table, location = load_last_version(self.upstream, TableReader(storage, ignore), deletion)
            if table:
                reach, in_full = scanner.find_reach(table, location, ignore)
                return reach if in_full else (*reach, *imported_directories(deletion), _NOT_READ_IN_FULL)
        except (Unreadable, DamagedFile) as error:
            if not excused and may_write_in_roots(storage, writes):
                return str(error)
        except StorageError as error:
            if not excused:
                raise StorageError(f"{deletion_label(deletion)} could not be surveyed. {error}") from error
        return (*writes, *imported_directories(deletion), _NOT_READ_IN_FULL)

    def _store(self, reaches: dict[str, Reach]) -> None:
        def stored(transaction: Transaction, deletion_id: str) -> ChangeSet:
            deletion = transaction.get(Deletion, deletion_id)
            # Its own purge may have ended meanwhile, and recorded what is left of it.
            if deletion is None or not protects_its_files(deletion):
                return NOTHING
            return record_reach(transaction, deletion, reaches[deletion_id], self._scope)

        if reaches:
            self.looker.pulse()
            self.looker.ledger.transact(lambda tx: combine(stored(tx, key) for key in reaches))

    @property
    def _scope(self) -> str:
        return settings_digest(self.looker.storage, self.looker.settings)


def imported_directories(deletion: Deletion) -> list[str]:
    """List the directories besides its own in which a purge of it has left files that it had imported."""
    return list((deletion.progress.get("plan") or {}).get("imported_from", ()))


def deletion_label(deletion: Deletion) -> str:
    """Return how messages and receipts name a dropped table."""
    return f"{deletion} (deletion {deletion.ref})"


def reach_rows(deletion: Deletion, reach: Iterable[str], scope: str = "") -> list[DroppedReach]:
    """Return the rows that store a dropped table's reach."""
    directories = set(reach)
    stored = [*coarsen(directories - {_NOT_READ_IN_FULL}), *(directories & {_NOT_READ_IN_FULL})]
    return [DroppedReach(id=new_id(), deletion_id=deletion.id, directory=d, scope=scope) for d in stored]


def record_reach(ledger: Reader, deletion: Deletion, reach: Iterable[str], scope: str = "") -> ChangeSet:
    """Return the changes that replace a dropped table's stored reach, and mark it as scanned."""
    earlier = ledger.all(select(DroppedReach).where(DroppedReach.deletion_id == deletion.id))
    return (
        delete(*earlier)
        + create(*reach_rows(deletion, reach, scope))
        + update(deletion, unsurveyed_since=None)
    )


def deletions_pointing_into(ledger: Reader, directories: Iterable[str]) -> list[Deletion]:
    """Return the scanned deletions whose reach overlaps the directories, whatever their state."""
    overlapping = [
        or_(col(DroppedReach.directory).in_(list(ancestors(d))), starts_with(DroppedReach.directory, d))
        for d in coarsen(directories)
    ]
    if not overlapping:
        return []
    owners = select(DroppedReach.deletion_id).where(or_(*overlapping))
    return ledger.all(select(Deletion).where(col(Deletion.id).in_(owners)))


def _find_if_still_parked(upstream: Upstream, deletion: Deletion) -> ParkedEntry | None:
    if deletion.state is State.PURGED:
        return None
    try:
        return find_parked(upstream.catalog(deletion.prefix).thorough(), deletion, all_snapshots=True)
    except UpstreamRefused as refusal:
        if refusal.status != 403 and refusal.type != "NoSuchWarehouseException":
            raise
        if deletion.metadata_location is None:
            raise Unreadable(f"the upstream will not load it ({refusal.status} {refusal.type})") from None
        return None  # The record knows its metadata file just as well.
