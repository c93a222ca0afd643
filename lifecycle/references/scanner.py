"""Scans one table for the directories that it points into, and says which read errors are ignored."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from lifecycle.deletion import Deletion, Phase
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import TableFiles, table_files
from lifecycle.iceberg.reader import (
    IgnoreError,
    TableReader,
    ignore_all,
    ignore_in_dropped_table,
    ignore_in_other_table,
)
from lifecycle.ledger.statements import table_of
from lifecycle.ledger.store import Ledger
from lifecycle.names import TableName
from lifecycle.references import index
from lifecycle.references.excuses import Excuses
from lifecycle.references.reach import Reach, ReachFinder, digest
from lifecycle.references.records import ManifestCache
from lifecycle.settings.model import StorageSettings
from lifecycle.states import State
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
    # Whether an excuse covered it, so that errors in reading it were ignored.
    excused: bool = False

    @property
    def is_in_doubt(self) -> bool:
        """Tell whether it may point into directories that its reach lacks."""
        return bool(self.unreadable) or (self.excused and not self.read_in_full)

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
        """Tell whether a table that is in doubt needs no other look, because an excuse covers it."""
        return self.excuses.covers_table(scanned.prefix, scanned.table)

    def find_reach(
        self, table: TableFiles, metadata_location: str | None, forgive: IgnoreError
    ) -> tuple[Reach, bool]:
        """Return a table's reach, and whether every manifest was read."""
        deep = self.settings.protect == "all"
        key = manifest_cache_key(table.uuid)
        reader = TableReader(self.storage, forgive)
        finder = ReachFinder(reader, self._cached(key) if deep and table.snapshots else {}, self.pulse)
        try:
            with self._readers if deep and table.snapshots else nullcontext():
                return finder.find(table, metadata_location, deep=deep), deep and not reader.passed_over
        finally:
            if finder.learnt and table.uuid:
                self._to_remember[key] = finder.groups()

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

    def _cached(self, key: str) -> dict[str, Reach]:
        """Return the cached reach of each of a table's manifests and lists.

        Tables with one UUID share a key. That is safe, since a reach holds all of a file's paths whoever
        found it.
        """
        if (groups := self._to_remember.get(key)) is None:
            cache = self.ledger.get(ManifestCache, key)
            groups = cache.groups if cache else []
        return {file: tuple(reach) for reach, files in groups for file in files}


def table_files_of(entry: Entry) -> TableFiles:
    """Return the files that a loaded table names. Raises `Unreadable` if the upstream could not load it."""
    if entry.damage:
        raise Unreadable(entry.damage)
    return table_files(entry.metadata)


def settings_digest(storage: Storage, settings: StorageSettings) -> str:
    """Return a digest of the settings that decide how deeply a scan reads."""
    return digest(settings.protect, sorted(storage.roots), sorted(settings.excused))


def manifest_cache_key(uuid: str | None) -> str:
    """Return the id of a table's `ManifestCache` row."""
    return digest(uuid)


def errors_to_ignore(settings: StorageSettings, other: TableName | Deletion) -> IgnoreError:
    """Return the function that decides which read errors in another table a purge ignores."""
    if is_excused(settings, other):
        return ignore_all
    if isinstance(other, Deletion):
        return ignore_all if has_left_the_catalog(other) else ignore_in_dropped_table
    return ignore_in_other_table


def is_excused(settings: StorageSettings, other: TableName | Deletion) -> bool:
    """Tell whether `storage.excused` names the table, so that it blocks no purge when it is unreadable.

    A name also covers its dropped generations, so that dropping an excused table changes nothing.
    """
    names = [str(other), other.id, other.ref] if isinstance(other, Deletion) else [str(other)]
    return any(name in settings.excused for name in names)


def has_left_the_catalog(deletion: Deletion) -> bool:
    """Tell whether the upstream's entry is gone. Anyone may have changed such a table's files since."""
    return deletion.state is State.PURGED or deletion.phase is Phase.DROPPED


def may_write_in_roots(storage: Storage, writes: Sequence[str]) -> bool:
    """Tell whether a table with these write directories, or with none known, may write in a storage root."""
    return not writes or any(map(storage.in_roots, writes))
