"""Scans one table for the directories that it points into, and says which read errors are ignored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
from lifecycle.ledger.changes import NOTHING, ChangeSet, combine, create, update
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Transaction
from lifecycle.names import TableName
from lifecycle.references.reach import Reach, ReachFinder, digest
from lifecycle.references.records import ManifestCache
from lifecycle.settings.model import StorageSettings
from lifecycle.states import State
from lifecycle.storage.registry import Storage
from lifecycle.upstream.entries import Entry

_SAVE_EVERY = 200


@dataclass(frozen=True)
class ScannedTable:
    """A live table as a survey saw it."""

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

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"table": self.table.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {"table": TableName.from_json(stored["table"])}
        typed |= {name: tuple(stored[name]) for name in ("writes", "reach")}
        return cls(**(stored | typed))


def table_files_of(entry: Entry) -> TableFiles:
    if entry.damage:
        raise Unreadable(entry.damage)
    return table_files(entry.metadata)


def settings_digest(storage: Storage, settings: StorageSettings) -> str:
    return digest(settings.protect, sorted(storage.roots), sorted(settings.excused))


@dataclass
class ReferenceScanner:
    """Finds reaches with the help of what earlier surveys remembered."""

    ledger: Ledger
    storage: Storage
    settings: StorageSettings
    pulse: Callable[[], None]
    _to_remember: dict[str, list[tuple[list[str], list[str]]]] = field(default_factory=dict)

    def find_reach(
        self, table: TableFiles, metadata_location: str | None, forgive: IgnoreError
    ) -> tuple[Reach, bool]:
        """Also whether every manifest was read."""
        deep = self.settings.protect == "all"
        key = manifest_cache_key(table.uuid)
        reader = TableReader(self.storage, forgive)
        finder = ReachFinder(reader, self._cached(key) if deep and table.snapshots else {}, self.pulse)
        try:
            return finder.find(table, metadata_location, deep=deep), deep and not reader.passed_over
        finally:
            if finder.learnt and table.uuid:
                self._to_remember[key] = finder.groups()

    def save_cache(self, *, now: bool) -> None:
        """Saves as it goes, so that a long first survey which is cut short is not wasted."""
        if len(self._to_remember) >= (1 if now else _SAVE_EVERY):
            self.pulse()
            keys = list(self._to_remember)
            self.ledger.transact(lambda tx: combine(self._cache_changes(tx, key) for key in keys))

    def _cached(self, key: str) -> dict[str, Reach]:
        """Twins share a key. That is safe, since a reach holds all of a file's paths whoever found it."""
        if (groups := self._to_remember.get(key)) is None:
            cache = self.ledger.get(ManifestCache, key)
            groups = cache.groups if cache else []
        return {file: tuple(reach) for reach, files in groups for file in files}

    def _cache_changes(self, transaction: Transaction, key: str) -> ChangeSet:
        if (groups := self._to_remember.pop(key, None)) is None:
            return NOTHING
        if cache := transaction.get(ManifestCache, key):
            return update(cache, groups=groups, revision=transaction.revision)
        return create(ManifestCache(id=key, groups=groups, revision=transaction.revision))


def manifest_cache_key(uuid: str | None) -> str:
    return digest(uuid)


def is_excused(settings: StorageSettings, other: TableName | Deletion) -> bool:
    """A name also covers its dropped generations, so that dropping an excused table changes nothing."""
    names = [str(other), other.id, other.ref] if isinstance(other, Deletion) else [str(other)]
    return any(name in settings.excused for name in names)


def has_left_the_catalog(deletion: Deletion) -> bool:
    """Anyone may have changed or cleaned up such a table's files since."""
    return deletion.state is State.PURGED or deletion.phase is Phase.DROPPED


def errors_to_ignore(settings: StorageSettings, other: TableName | Deletion) -> IgnoreError:
    if is_excused(settings, other):
        return ignore_all
    if isinstance(other, Deletion):
        return ignore_all if has_left_the_catalog(other) else ignore_in_dropped_table
    return ignore_in_other_table


def may_write_in_roots(storage: Storage, writes: Sequence[str]) -> bool:
    return not writes or any(map(storage.in_roots, writes))
