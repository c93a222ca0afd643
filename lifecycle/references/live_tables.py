"""Surveying the live tables. The catalog changes meanwhile, so nothing that is missing is taken for empty."""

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
_LOADS = 3
_PHANTOM = "the upstream lists it, yet says that there is no such table"


class TableAddress(NamedTuple):
    prefix: str
    table: TableName


class CatalogUnstableError(Unavailable):
    def __init__(self) -> None:
        super().__init__("Tables kept moving while the catalog was surveyed.")


def load_entry(upstream: Upstream, place: TableAddress) -> Entry | None:
    try:
        return upstream.catalog(place.prefix).find(place.table, all_snapshots=True)
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        return Entry(damage="the upstream does not let Icebin's service credential load it")


@dataclass
class LiveTables:
    upstream: Upstream
    looker: ReferenceScanner
    # Earlier sightings by metadata location and UUID. A table that has not changed is not read again.
    earlier: Mapping[tuple[str | None, str | None], ScannedTable]

    def sight_all(self) -> list[ScannedTable]:
        sighted: dict[TableAddress, ScannedTable] = {}
        misses = Counter[TableAddress]()
        for _ in range(MAX_ROUNDS):
            unseen = [place for place in self._listed() if place not in sighted]
            sighted |= self.sight(unseen)
            gone = [place for place in unseen if place not in sighted]
            # One that was listed and is gone may have been renamed to where the listing had already passed.
            if not gone:
                return list(sighted.values())
            misses.update(gone)
            sighted |= {p: ScannedTable(*p, unreadable=_PHANTOM) for p in gone if misses[p] >= _LOADS}
        raise CatalogUnstableError

    def sight(self, places: Iterable[TableAddress]) -> dict[TableAddress, ScannedTable]:
        """Those of the tables that exist."""
        found = {}
        for place, sighting in map_in_threads(self.sight_one, list(places)):
            if sighting:
                found[place] = sighting
            self.looker.remember(now=False)
        return found

    def sight_one(self, place: TableAddress) -> ScannedTable | None:
        sighting = None
        for _ in range(_LOADS):
            self.looker.pulse()
            if (entry := load_entry(self.upstream, place)) is None:
                return None
            # A missing manifest may only mean that its snapshot has just expired, so it is loaded again.
            if not (sighting := self._look_at(place, entry)).unreadable:
                break
        return sighting

    def _look_at(self, place: TableAddress, entry: Entry) -> ScannedTable:
        known = self.earlier.get((entry.metadata_location, entry.uuid))
        if known and known.metadata_location and known.read_in_full:
            return replace(known, prefix=place.prefix, table=place.table)
        writes = tuple(self.looker.storage.resolve(entry.directories))
        sighting = ScannedTable(*place, entry.uuid, entry.metadata_location, writes, reach=writes)
        forgive = errors_to_ignore(self.looker.settings, place.table)
        try:
            reach, in_full = self.looker.reach(table_files_of(entry), entry.metadata_location, forgive)
        except Unreadable as error:
            matters = may_write_in_roots(self.looker.storage, writes)
            return replace(sighting, unreadable=str(error)) if matters else sighting
        except DamagedFile as damage:
            return replace(sighting, unreadable=str(damage))
        except StorageError as error:
            if not is_excused(self.looker.settings, place.table):
                raise StorageError(f"{place.table} could not be surveyed. {error}") from error
            return replace(sighting, unreadable=str(error))
        return replace(sighting, reach=reach, read_in_full=in_full)

    def _listed(self) -> list[TableAddress]:
        places = []
        for prefix, is_configured in self._prefixes().items():
            try:
                places += self._listed_under(prefix)
            except UpstreamRefused as refusal:
                if is_configured or refusal.type != "NoSuchWarehouseException":
                    raise
        return places

    def _prefixes(self) -> dict[str, bool]:
        """Add all branches and tags to the known prefixes, since a table on any may use a purge's files."""
        known = warehouses.known_prefixes(self.looker.ledger, self.upstream)
        if not known:
            return known
        catalog = self.upstream.catalog(next(iter(known)))
        return dict.fromkeys(catalog.vendor.reference_prefixes(catalog), False) | known

    def _listed_under(self, prefix: str) -> list[TableAddress]:
        catalog, places = self.upstream.catalog(prefix), []
        for _, tables in map_in_threads(
            lambda namespace: list(catalog.entries(namespace)), list(catalog.namespaces())
        ):
            self.looker.pulse()
            recorded = self._recorded(prefix, [found for t in tables if (found := parked_id(t.name))])
            places += [
                TableAddress(prefix, table) for table in tables if parked_id(table.name) not in recorded
            ]
        return places

    def _recorded(self, prefix: str, deletion_ids: list[str]) -> set[str]:
        """Those that the ledger accounts for. Any other parked table counts as a live one."""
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
