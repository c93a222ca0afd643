"""Scans the live tables. The catalog changes meanwhile, so nothing that is missing is taken for empty."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.errors import Unavailable
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.reader import DamagedFile
from lifecycle.names import TableName, parked_id
from lifecycle.process.parallel import map_in_threads
from lifecycle.references.scanner import (
    ReferenceScanner,
    ScannedTable,
    errors_to_ignore,
    is_excused,
    may_write_in_roots,
    table_files_of,
)
from lifecycle.states import State
from lifecycle.storage.interface import StorageError
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused

MAX_ROUNDS = 25
_MAX_LOADS = 3
_LISTED_BUT_MISSING = "the upstream lists it, yet says that there is no such table"


class TableAddress(NamedTuple):
    """Where a table is in the upstream: its catalog prefix and its name."""

    prefix: str
    table: TableName


class CatalogUnstableError(Unavailable):
    """Tables kept moving, so that `MAX_ROUNDS` tries gave no complete view of the catalog."""

    def __init__(self) -> None:
        super().__init__("Tables kept moving while the catalog was surveyed.")


def load_entry(upstream: Upstream, place: TableAddress) -> Entry | None:
    """Load a table with all its snapshots, or return None if it is missing. A 403 counts as damage."""
    try:
        return upstream.catalog(place.prefix).find(place.table, all_snapshots=True)
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        return Entry(damage="the upstream does not let Icebin's service credential load it")


@dataclass
class LiveTables:
    """Lists the upstream's tables, and scans each for its reach."""

    upstream: Upstream
    looker: ReferenceScanner
    # Earlier scans, by metadata location and UUID. A table that has not changed is not read again.
    earlier: Mapping[tuple[str | None, str | None], ScannedTable]

    def scan_all(self) -> list[ScannedTable]:
        """Scan every live table, listing the catalog again until no listed table has gone missing."""
        scanned_tables: dict[TableAddress, ScannedTable] = {}
        misses = Counter[TableAddress]()
        for _ in range(MAX_ROUNDS):
            unseen = [address for address in self._list_tables() if address not in scanned_tables]
            scanned_tables |= self.scan(unseen)
            gone = [address for address in unseen if address not in scanned_tables]
            # One that was listed and is gone may have been renamed to where the listing had already passed.
            if not gone:
                return list(scanned_tables.values())
            misses.update(gone)
            scanned_tables |= {
                p: ScannedTable(*p, unreadable=_LISTED_BUT_MISSING) for p in gone if misses[p] >= _MAX_LOADS
            }
        raise CatalogUnstableError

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
            if not (scanned := self._scan_entry(place, entry)).unreadable:
                break
        return scanned

    def _scan_entry(self, address: TableAddress, entry: Entry) -> ScannedTable:
        known = self.earlier.get((entry.metadata_location, entry.uuid))
        if known and known.metadata_location and known.read_in_full:
            return replace(known, prefix=address.prefix, table=address.table)
        writes = tuple(self.looker.storage.resolve(entry.directories))
        scanned = ScannedTable(*address, entry.uuid, entry.metadata_location, writes, reach=writes)
        ignore = errors_to_ignore(self.looker.settings, address.table)
        try:
            reach, in_full = self.looker.find_reach(table_files_of(entry), entry.metadata_location, ignore)
        except Unreadable as error:
            matters = may_write_in_roots(self.looker.storage, writes)
            return replace(scanned, unreadable=str(error)) if matters else scanned
        except DamagedFile as damage:
            return replace(scanned, unreadable=str(damage))
        except StorageError as error:
            if not is_excused(self.looker.settings, address.table):
                raise StorageError(f"{address.table} could not be surveyed. {error}") from error
            return replace(scanned, unreadable=str(error))
        return replace(scanned, reach=reach, read_in_full=in_full)

    def _list_tables(self) -> list[TableAddress]:
        addresses = []
        for prefix, is_configured in self._prefixes().items():
            try:
                addresses += self._list_tables_under(prefix)
            except UpstreamRefused as refusal:
                if is_configured or refusal.type != "NoSuchWarehouseException":
                    raise
        return addresses

    def _prefixes(self) -> dict[str, bool]:
        """Return the prefixes to list, each with whether it is configured.

        All branches and tags are among them, since a table on any may use a purge's files.
        """
        known = warehouses.known_prefixes(self.looker.ledger, self.upstream)
        if not known:
            return known
        catalog = self.upstream.catalog(next(iter(known)))
        return dict.fromkeys(catalog.vendor.reference_prefixes(catalog), False) | known

    def _list_tables_under(self, prefix: str) -> list[TableAddress]:
        catalog, addresses = self.upstream.catalog(prefix), []
        for _, tables in map_in_threads(
            lambda namespace: list(catalog.entries(namespace)), list(catalog.namespaces())
        ):
            self.looker.pulse()
            recorded = self._recorded_deletions(
                prefix, [found for t in tables if (found := parked_id(t.name))]
            )
            addresses += [
                TableAddress(prefix, table) for table in tables if parked_id(table.name) not in recorded
            ]
        return addresses

    def _recorded_deletions(self, prefix: str, deletion_ids: list[str]) -> set[str]:
        """Return the ids that the ledger accounts for. Any other parked table counts as a live one."""
        accounted = select(Deletion.id).where(
            Deletion.prefix == prefix, col(Deletion.state).not_in([State.ABORTED, State.RESTORED])
        )
        return {
            found
            for start in range(0, len(deletion_ids), 500)
            for found in self.looker.ledger.all(
                accounted.where(col(Deletion.id).in_(deletion_ids[start : start + 500]))
            )
        }
