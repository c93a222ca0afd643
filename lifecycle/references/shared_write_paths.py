"""Decides which tables a purge may know by their fingerprints, and makes those in the background."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.errors import IcebinError
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.reader import DamagedFile
from lifecycle.ledger.store import Ledger
from lifecycle.process.parallel import map_in_threads
from lifecycle.references import index
from lifecycle.references.dropped_tables import deletions_pointing_into, load_last_version
from lifecycle.references.fingerprints import Fingerprints, fingerprinted_versions
from lifecycle.references.index import IndexedTable, TableAddress, in_chunks
from lifecycle.references.live_tables import load_entry
from lifecycle.references.scanner import ReferenceScanner, ScannedTable, table_files_of
from lifecycle.states import State
from lifecycle.storage.interface import StorageError
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import as_directory, overlap
from lifecycle.upstream.client import Upstream

log = logging.getLogger(__name__)

# A table may be loaded after its drop has begun, and a row is dated only when its whole batch is stored.
_DROP_MARGIN = timedelta(hours=1)


@dataclass(frozen=True)
class SharedWritePaths:
    """The directories of a purged table, and its location, in which other tables must be known exactly."""

    directories: Sequence[str]
    location: str | None

    @classmethod
    def of(cls, storage: Storage, deletion: Deletion, directories: Sequence[str]) -> "SharedWritePaths":
        location = storage.resolve([as_directory(deletion.location)])[0] if deletion.location else None
        return cls(directories, location)

    def are_all_it_shares(self, writes: Iterable[str], reach: Iterable[str]) -> bool:
        """Tell whether a table writes in the directories, and points nowhere into the location.

        There, even a file that it names and that is missing keeps orphans from being removed.
        """
        if self.location is None:
            return False
        return overlap(writes, self.directories) and not overlap(reach, [self.location])

    def admit(self, scanned: ScannedTable) -> bool:
        """Tell whether a fingerprint may stand for this live table."""
        return not scanned.is_in_doubt and self.are_all_it_shares(scanned.writes, scanned.reach)

    def unchanged(self, ledger: Ledger, rows: Mapping[TableAddress, IndexedTable]) -> set[TableAddress]:
        """Return the admitted tables that have a fingerprint of their row's version, and are still live."""
        admitted = {a: row for a, row in rows.items() if self.admit(ScannedTable.from_json(row.facts))}
        known = fingerprinted_versions(ledger, (row.uuid for row in admitted.values() if row.uuid))
        current = {
            a: row for a, row in admitted.items() if (row.uuid, row.facts["metadata_location"]) in known
        }
        if not current:
            return set()
        # A drop leaves no mark, so the ledger must tell whose rows may have outlived their tables.
        uuids, since = select(col(Deletion.uuid)), min(row.read_at for row in current.values()) - _DROP_MARGIN
        dropped = set(ledger.all(uuids.where(Deletion.deleted_at >= since)))
        for chunk in in_chunks(uuid for uuid, _ in known):
            dropped.update(
                ledger.all(uuids.where(col(Deletion.uuid).in_(chunk), col(Deletion.closed_at).is_(None)))
            )
        return {address for address, row in current.items() if row.uuid not in dropped}


def fingerprint_neighbours(
    upstream: Upstream, scanner: ReferenceScanner, dropped: Iterable[Deletion]
) -> None:
    """Update the fingerprints that the purges of these tables will need. A purge makes any that fails."""
    ledger, storage = scanner.ledger, scanner.storage
    fingerprints = Fingerprints(ledger, storage, scanner.pulse)

    def update(other: ScannedTable | Deletion) -> None:
        scanner.pulse()
        with suppress(Unreadable, DamagedFile):
            if isinstance(other, Deletion):
                reader = scanner.reader_for(other, other.metadata_location)
                table, location = load_last_version(upstream, reader, other)
                if table:
                    fingerprints.update(table, location)
            elif entry := load_entry(upstream, TableAddress(other.prefix, other.table)):
                fingerprints.update(table_files_of(entry), entry.metadata_location)

    others = _neighbours(ledger, storage, dropped)
    known = fingerprinted_versions(ledger, (other.uuid for other in others if other.uuid))
    outdated = [
        other for other in others if other.uuid and (other.uuid, other.metadata_location) not in known
    ]
    try:
        list(map_in_threads(update, outdated))
    except (IcebinError, StorageError) as error:
        log.warning("Tables that share a write path were left for a purge to read. %s", error)


def _neighbours(
    ledger: Ledger, storage: Storage, dropped: Iterable[Deletion]
) -> list[ScannedTable | Deletion]:
    """Return the tables, live or in the bin, that write where one of these did outside its location."""
    owners: dict[str, set[str | None]] = {}
    for deletion in dropped:
        paths = SharedWritePaths.of(storage, deletion, storage.resolve(deletion.directories))
        for directory in paths.directories:
            if paths.location and not directory.startswith(paths.location) and storage.in_roots(directory):
                owners.setdefault(directory, set()).add(deletion.uuid)
    found: dict[str, ScannedTable | Deletion] = {}
    for directory, uuids in owners.items():
        for row in index.rows_pointing_into(ledger, [directory]):
            scanned = ScannedTable.from_json(row.facts)
            if row.uuid not in uuids and not scanned.is_in_doubt and overlap(scanned.writes, [directory]):
                found[row.id] = scanned
        in_the_bin = [
            other
            for other in deletions_pointing_into(ledger, [directory])
            if other.state is State.RETAINED and overlap(storage.resolve(other.directories), [directory])
        ]
        if len(in_the_bin) > 1:  # No purge needs the fingerprint of its own table.
            found |= {other.id: other for other in in_the_bin}
    return list(found.values())
