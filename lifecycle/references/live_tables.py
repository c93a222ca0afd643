"""Loads live tables from the upstream, and scans each for its reach."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput, Unavailable
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.reader import DamagedFile
from lifecycle.ledger.transaction import Reader
from lifecycle.process.parallel import map_in_threads
from lifecycle.references.index import TableAddress
from lifecycle.references.reach import coarsen
from lifecycle.references.scanner import ReferenceScanner, ScannedTable, table_files_of
from lifecycle.states import State
from lifecycle.storage.interface import StorageError
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

MAX_ROUNDS = 25
_MAX_LOADS = 3
LISTED_BUT_MISSING = "the upstream lists it, yet says that there is no such table"


class CatalogUnstableError(Unavailable):
    """Tables kept moving, so that `MAX_ROUNDS` tries gave no complete view of the catalog."""

    def __init__(self) -> None:
        super().__init__("Tables kept moving while the catalog was surveyed.")


def load_entry(upstream: Upstream, place: TableAddress) -> Entry | None:
    """Load a table with all its snapshots, or return None if it is missing. A 403 counts as damage."""
    catalog = upstream.catalog(place.prefix).thorough()
    try:
        return catalog.find(place.table, all_snapshots=True)
    except BadInput as error:
        # No URL can name it. A request's body can, whether or not there is such a table.
        with suppress(BadInput):
            if place.table in catalog.entries(place.table.namespace):
                return Entry(damage=str(error).rstrip("."))
        return None
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        return Entry(damage="the upstream does not let Icebin's service credential load it")


@dataclass
class LiveTables:
    """Scans the upstream's tables, by their names."""

    upstream: Upstream
    looker: ReferenceScanner
    # Earlier scans, by metadata location and UUID. A table that has not changed is not read again.
    earlier: Mapping[tuple[str | None, str | None], ScannedTable]

    def scan(self, places: Iterable[TableAddress]) -> dict[TableAddress, ScannedTable]:
        """Scan these tables in parallel, and return those that exist."""
        found = {}
        for address, scanned in map_in_threads(self.scan_one, list(places)):
            if scanned:
                found[address] = scanned
            self.looker.save_cache(now=False)
        return found

    def scan_one(self, place: TableAddress) -> ScannedTable | None:
        """Load and scan one table, or return None if it does not exist."""
        scanned = None
        for _ in range(_MAX_LOADS):
            self.looker.pulse()
            if (entry := load_entry(self.upstream, place)) is None:
                return None
            # A missing manifest may only mean that its snapshot has just expired, so it is loaded again.
            if scanned and entry.metadata_location and entry.metadata_location == scanned.metadata_location:
                break
            scanned = self._scan_entry(place, entry)
            if not scanned.unreadable or scanned.is_on_other_storage(self.looker.storage.roots):
                break
        return scanned

    def scan_if_exists(self, address: TableAddress) -> ScannedTable | None:
        """Scan one table as `scan_one` does, but take a warehouse that does not exist to have none."""
        try:
            return self.scan_one(address)
        except UpstreamRefused as refusal:
            if refusal.type == "NoSuchWarehouseException":
                return None
            raise

    def scan_or_excuse(self, address: TableAddress) -> ScannedTable | None:
        """Scan one table as `scan_if_exists` does, but let no error of the upstream stop an excused one."""
        try:
            return self.scan_if_exists(address)
        except (UpstreamDown, UpstreamRefused) as error:
            if not self.looker.excuses.covers_table(*address):
                raise
            return ScannedTable(*address, unreadable=str(error), excused=True)

    def _scan_entry(self, address: TableAddress, entry: Entry) -> ScannedTable:
        known = self.earlier.get((entry.metadata_location, entry.uuid))
        if known and known.metadata_location and known.read_in_full:
            return replace(known, prefix=address.prefix, table=address.table)
        writes = tuple(self.looker.storage.resolve(entry.directories))
        scanned = ScannedTable(*address, entry.uuid, entry.metadata_location, writes, writes)
        reader = self.looker.reader_for(address, entry.metadata_location)
        try:
            reach, in_full = self.looker.read_reach(table_files_of(entry), entry.metadata_location, reader)
            scanned = replace(scanned, reach=reach, read_in_full=in_full, excused=reader.used_excuse)
        except (Unreadable, DamagedFile) as error:
            scanned = replace(scanned, unreadable=str(error), excused=reader.is_excused)
            may_be_passed_over = any(scanned.is_on_other_storage([r]) for r in self.looker.storage.roots)
            if isinstance(error, DamagedFile) and may_be_passed_over:
                # Its other manifests may name files on the storage whose purges would pass it over.
                reach = self.looker.readable_reach(table_files_of(entry), entry.metadata_location)
                scanned = replace(scanned, reach=coarsen([*writes, *reach]))
        except StorageError as error:
            raise StorageError(f"{address.table} could not be surveyed. {error}") from error
        if not scanned.is_in_doubt:
            return scanned
        is_settled = scanned.excused and not reader.outages
        return replace(
            scanned,
            reach=coarsen([*scanned.reach, *self._earlier_reach(scanned)]),
            excused_under=self.looker.excuses.digest if is_settled else None,
        )

    def _earlier_reach(self, scanned: ScannedTable) -> list[str]:
        """Return where the table pointed when it was last read, since it may well still point there."""
        same = (each for each in self.earlier.values() if each.uuid and each.uuid == scanned.uuid)
        return [directory for each in same for directory in each.reach]


def recorded_deletions(ledger: Reader, prefix: str, deletion_ids: list[str]) -> set[str]:
    """Return the ids that the ledger accounts for. Any other parked table counts as a live one."""
    accounted = select(Deletion.id).where(
        Deletion.prefix == prefix, col(Deletion.state).not_in([State.ABORTED, State.RESTORED])
    )
    return set(ledger.all(accounted.where(col(Deletion.id).in_(deletion_ids))))
