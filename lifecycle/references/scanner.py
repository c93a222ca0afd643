"""Scans one table for the directories that it points into."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from lifecycle.deletion import Deletion
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import TableFiles, table_files
from lifecycle.iceberg.reader import IgnoreError, TableReader, ignore_all
from lifecycle.ledger.statements import table_of
from lifecycle.ledger.store import Ledger
from lifecycle.names import TableName
from lifecycle.references import index
from lifecycle.references.excuses import Excuses
from lifecycle.references.other_table_reader import OtherTableReader, is_on_other_storage, reader_for
from lifecycle.references.reach import Reach, ReachFinder, digest
from lifecycle.references.records import ManifestCache
from lifecycle.settings.model import StorageSettings
from lifecycle.storage.registry import Storage
from lifecycle.upstream.entries import Entry

_SAVE_EVERY = 200
# Tables whose manifests are read at once. Each holds a few whole files in memory.
_MAX_READERS = 8


@dataclass(frozen=True)
class ScannedTable:
    """A live table as a scan found it: where it writes, and which directories it points into."""

    prefix: str
    table: TableName
    uuid: str | None = None
    metadata_location: str | None = None
    writes: Reach = ()
    reach: Reach = ()
    # Whether every manifest went into its reach.
    read_in_full: bool = False
    # Why its reach is not known.
    unreadable: str | None = None
    # Whether it could not be read in full, and an excuse covered that.
    excused: bool = False
    # The digest of the excuses under which that was so. None after an error that may pass.
    excused_under: str | None = None

    @property
    def is_in_doubt(self) -> bool:
        """Tell whether it may point into directories that its reach lacks."""
        return bool(self.unreadable) or self.excused

    def is_on_other_storage(self, directories: Iterable[str]) -> bool:
        """Tell whether all that is known of it lies on other kinds of storage than these directories."""
        return is_on_other_storage([self.metadata_location, *self.reach], directories)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"table": self.table.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {"table": TableName.from_json(stored["table"])}
        typed |= {name: tuple(stored[name]) for name in ("writes", "reach")}
        return cls(**(stored | typed))


@dataclass
class ReferenceScanner:
    """Finds tables' reaches, with the manifest cache that earlier scans left in the ledger."""

    ledger: Ledger
    storage: Storage
    settings: StorageSettings
    pulse: Callable[[], None]
    _to_remember: dict[str, list[tuple[list[str], list[str]]]] = field(default_factory=dict)
    _readers: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MAX_READERS))

    @cached_property
    def excuses(self) -> Excuses:
        return Excuses.load(self.ledger, self.settings)

    def is_settled(self, scanned: ScannedTable) -> bool:
        """Tell whether a table that is in doubt needs no other look before a purge.

        That is so if its excuse still stands, or if no root is on its kind of storage.
        """
        return scanned.excused_under == self.excuses.digest or scanned.is_on_other_storage(self.storage.roots)

    def reader_for(
        self, other: index.TableAddress | Deletion, metadata_location: str | None
    ) -> OtherTableReader:
        """Return a reader that knows which errors to ignore in this live or dropped table."""
        return reader_for(self.storage, self.excuses, other, metadata_location)

    def find_reach(
        self, table: TableFiles, metadata_location: str | None, forgive: IgnoreError
    ) -> tuple[Reach, bool]:
        """Return a table's reach, and whether every manifest was read."""
        return self.read_reach(table, metadata_location, OtherTableReader(self.storage, forgive))

    def read_reach(
        self, table: TableFiles, metadata_location: str | None, reader: TableReader
    ) -> tuple[Reach, bool]:
        """Do as `find_reach` does, with a reader that the caller can then ask what it has ignored."""
        deep = self.settings.protect == "all"
        key = manifest_cache_key(table.uuid)
        finder = ReachFinder(reader, self._cached(table.uuid) if deep and table.snapshots else {}, self.pulse)
        try:
            with self._readers if deep and table.snapshots else nullcontext():
                return finder.find(table, metadata_location, deep=deep), deep and not reader.passed_over
        finally:
            if finder.learnt and table.uuid:
                self._to_remember[key] = finder.groups()

    def readable_reach(self, table: TableFiles, metadata_location: str | None) -> Reach:
        """Return where a damaged table points, as far as its other files tell."""
        return self.find_reach(table, metadata_location, ignore_all)[0]

    def save_cache(self, *, now: bool) -> None:
        """Save what was learnt of manifests to the ledger, if `now` or if enough has gathered.

        Saving along the way means that a long first survey which is cut short is not wasted.
        """
        if len(self._to_remember) >= (1 if now else _SAVE_EVERY):
            self.pulse()
            revision = self.ledger.revision()
            caches = [
                {"id": key, "version": 0, "revision": revision, "groups": self._to_remember.pop(key)}
                for key in list(self._to_remember)
            ]
            with index.writing(self.ledger) as connection:
                index.upsert(connection, table_of(ManifestCache), caches, "revision", "groups")

    def _cached(self, uuid: str | None) -> dict[str, Reach]:
        unsaved = self._to_remember.get(manifest_cache_key(uuid))
        return cached_reaches(self.ledger, uuid) if unsaved is None else _by_file(unsaved)


def cached_reaches(ledger: Ledger, uuid: str | None) -> dict[str, Reach]:
    """Return the cached reach of each of a table's manifests and lists.

    Tables with one UUID share a row. That is safe, since a reach covers a file's paths whoever found it.
    """
    cache = ledger.get(ManifestCache, manifest_cache_key(uuid))
    return _by_file(cache.groups if cache else [])


def _by_file(groups: list[tuple[list[str], list[str]]]) -> dict[str, Reach]:
    return {file: tuple(reach) for reach, files in groups for file in files}


def table_files_of(entry: Entry) -> TableFiles:
    """Return the files that a loaded table names. Raises `Unreadable` if the upstream could not load it."""
    if entry.damage:
        raise Unreadable(entry.damage)
    return table_files(entry.metadata)


def settings_digest(storage: Storage, settings: StorageSettings, excuses: Excuses | None = None) -> str:
    """Return a digest of the settings and excuses that decide how deeply a scan reads."""
    excuses = excuses or Excuses(frozenset(settings.excused))
    return digest(settings.protect, sorted(storage.roots), excuses.digest)


def manifest_cache_key(uuid: str | None) -> str:
    """Return the id of a table's `ManifestCache` row."""
    return digest(uuid)
