"""Reads a table other than the one that is being purged, wherever it lies, and applies the excuses."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lifecycle.deletion import Deletion, Phase
from lifecycle.iceberg.reader import (
    DamagedFile,
    ReadFailure,
    TableReader,
    ignore_in_dropped_table,
    ignore_in_other_table,
    ignore_unless_refused,
)
from lifecycle.references.excuses import Excuses
from lifecycle.references.index import TableAddress
from lifecycle.states import State
from lifecycle.storage.interface import StorageError
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import storage_kind

# Each costs seconds of retries. After this many, an excused table's other files are not asked for.
_MAX_OUTAGES = 4


@dataclass
class OtherTableReader(TableReader):
    """Raises `StorageError` for an error that may pass, and `DamagedFile` for one that lasts.

    It raises neither for a file that an excuse covers, and reads on.
    """

    excuses: Excuses = field(default_factory=lambda: Excuses(frozenset()))
    # Whether an excuse covers the whole table.
    is_excused: bool = False
    # Whether an error was ignored only because of an excuse, and how many of those errors may pass.
    used_excuse: bool = False
    outages: int = 0

    def report(
        self, location: str, harm: ReadFailure, cause: str, *, historic: bool, older: bool = False
    ) -> None:
        try:
            super().report(location, harm, cause, historic=historic, older=older)
        except DamagedFile:
            if not self._is_covered(location):
                raise
            self.used_excuse = self.has_gaps = True
            self.passed_over[location] = harm

    def _fetch(self, path: str, limit: int) -> bytes:
        if self.outages >= _MAX_OUTAGES and self._is_covered(path):
            raise StorageError(f"{path} was not asked for, since storage keeps failing.")
        if self.storage.can_read(path):
            return super()._fetch(path, limit)
        return self.storage.read_from_any_bucket(path, limit)

    def _judge(self, path: str, error: StorageError) -> tuple[ReadFailure, str]:
        if not error.is_lasting:
            if not self._is_covered(path):
                raise error
            self.outages += 1
        return ReadFailure.REFUSED, str(error).removeprefix(f"Cannot read {path}: ").rstrip(".")

    def _is_covered(self, location: str) -> bool:
        return self.is_excused or self.excuses.covers_path(location)


def reader_for(
    storage: Storage, excuses: Excuses, other: TableAddress | Deletion, metadata_location: str | None
) -> OtherTableReader:
    """Return a reader for a live or dropped table. A bucket's excuse covers it if its metadata is there."""
    if isinstance(other, Deletion):
        ignore = ignore_unless_refused if has_left_the_catalog(other) else ignore_in_dropped_table
        is_excused = excuses.covers_deletion(other)
    else:
        ignore, is_excused = ignore_in_other_table, excuses.covers_table(*other)
    is_excused = is_excused or (metadata_location is not None and excuses.covers_path(metadata_location))
    return OtherTableReader(storage, ignore, excuses=excuses, is_excused=is_excused)


def has_left_the_catalog(deletion: Deletion) -> bool:
    """Tell whether the upstream's entry is gone. Anyone may have changed such a table's files since."""
    return deletion.state is State.PURGED or deletion.phase is Phase.DROPPED


def is_on_other_storage(locations: Iterable[str | None], directories: Iterable[str]) -> bool:
    """Tell whether a table is known to lie only on other kinds of storage than these directories do."""
    kinds = {storage_kind(location) for location in locations if location}
    return bool(kinds) and kinds.isdisjoint([None, *map(storage_kind, directories)])
