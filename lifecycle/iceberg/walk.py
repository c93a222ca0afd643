"""Walks every file that a table reaches, parents before their children. Each file is read once."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeVar

from lifecycle.iceberg.manifests import Manifest
from lifecycle.iceberg.metadata import TableFiles
from lifecycle.iceberg.reader import TableReader
from lifecycle.process.parallel import map_in_threads
from lifecycle.text.locations import as_directory, write_directories

T = TypeVar("T")

# Files are deleted in order of rank, so that whatever remains can still be found from the current metadata.
LEAF_RANK, MANIFEST_RANK, LIST_RANK = 0, 1, 2
# An older metadata file ranks one lower than the first file found to name it.
CURRENT_RANK = 1_000_000_000


class FileRole(IntEnum):
    """What a file is to its table."""

    DATA = 0  # also delete files and deletion vectors
    ORPHAN = 1
    MANIFEST = 2
    MANIFEST_LIST = 3
    STATISTICS = 4
    METADATA = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class ReachedFiles(NamedTuple):
    """Some files of a table that have one role and one rank in the order of deletion."""

    role: FileRole
    rank: int
    locations: list[str]


class _Age(IntEnum):
    """The most recent part of a table that names a file. The older, the more read errors are ignored."""

    CURRENT_SNAPSHOT = 0
    OLDER_SNAPSHOT = 1
    EARLIER_VERSION = 2

    @property
    def flags(self) -> dict[str, bool]:
        return {"historic": self is _Age.EARLIER_VERSION, "older": self is _Age.OLDER_SNAPSHOT}


class Walk:
    """Iterates over a table's files, from its current metadata and, with `history`, from earlier ones."""

    def __init__(
        self, reader: TableReader, current: TableFiles, location: str | None, *, history: bool = True
    ):
        self._reader, self._current, self._location, self._history = reader, current, location, history
        # Its locations and write paths, now and earlier. Complete once `versions` has run to its end.
        self.directories: set[str] = set()
        self._lists: dict[str, tuple[int | None, _Age]] = {}
        self._manifests: dict[str, tuple[Manifest, _Age]] = {}
        self._statistics: set[str] = set()

    def __iter__(self) -> Iterator[ReachedFiles]:
        yield from self.versions()
        yield from self.contents()

    def versions(self) -> Iterator[ReachedFiles]:
        """Yield the metadata files, following the log to its end. The log may repeat a file, or loop."""
        self._note(self._current, historic=False)
        current = [self._location] if self._location else []
        yield ReachedFiles(FileRole.METADATA, CURRENT_RANK, current)
        if not self._history:
            return
        seen, named, rank = set(current), set(self._current.previous), CURRENT_RANK
        while unread := sorted(named - seen):
            seen.update(unread)
            named, ours, rank = set(), [], rank - 1
            for location, version in self._read_all(self._read_version, dict.fromkeys(unread)):
                if version and not self._is_in_its_past(version):
                    continue
                ours.append(location)
                if version:
                    self._note(version, historic=True)
                    named.update(version.previous)
            yield ReachedFiles(FileRole.METADATA, rank, ours)

    def contents(self) -> Iterator[ReachedFiles]:
        """Yield all the files that the metadata files name. Run `versions` to its end first."""
        yield ReachedFiles(FileRole.STATISTICS, LIST_RANK, list(self._statistics))
        yield ReachedFiles(FileRole.MANIFEST_LIST, LIST_RANK, list(self._lists))
        for location, manifests in self._read_all(self._read_list, dict.fromkeys(self._lists)):
            self._note_manifests(manifests, self._lists[location][1])
        yield ReachedFiles(FileRole.MANIFEST, MANIFEST_RANK, list(self._manifests))
        lengths = {location: manifest.length for location, (manifest, _) in self._manifests.items()}
        for _, paths in self._read_all(self._read_manifest, lengths):
            yield ReachedFiles(FileRole.DATA, LEAF_RANK, paths)

    def _is_in_its_past(self, version: TableFiles) -> bool:
        """Tell whether a file in the log is really an earlier version of this table.

        It may be another table's, or a later commit, which is another catalog's.
        """
        current = self._current
        is_later = version.last_updated_ms > current.last_updated_ms and self._location in version.previous
        return version.uuid in (None, current.uuid) and not is_later

    def _note(self, version: TableFiles, *, historic: bool) -> None:
        self.directories.update(
            [as_directory(version.location), *write_directories(None, version.properties)]
        )
        self._statistics.update(version.statistics)
        earlier = _Age.EARLIER_VERSION if historic else None
        for snapshot in version.snapshots:
            age = earlier or _Age(snapshot.is_older)
            if location := snapshot.manifest_list:
                _keep_youngest(self._lists, location, snapshot.total_files, age)
            if snapshot.manifests:
                self._note_manifests([Manifest(path, None, None) for path in snapshot.manifests], age)

    def _note_manifests(self, manifests: list[Manifest], age: _Age) -> None:
        for manifest in manifests:
            _keep_youngest(self._manifests, manifest.path, manifest, age)

    def _read_all(self, read: Callable[[str], T], sizes: dict[str, int | None]) -> Iterator[tuple[str, T]]:
        """Yield each location with what `read` makes of it. Many are fetched at once, and a few parsed."""
        with self._reader.reading_ahead(sizes):
            yield from map_in_threads(read, sizes)

    def _read_version(self, location: str) -> TableFiles | None:
        return self._reader.metadata(location, historic=True)

    def _read_list(self, location: str) -> list[Manifest]:
        total_files, age = self._lists[location]
        return self._reader.manifest_list(location, total_files, **age.flags)

    def _read_manifest(self, location: str) -> list[str]:
        manifest, age = self._manifests[location]
        return self._reader.manifest(manifest, **age.flags)


def _keep_youngest(known: dict[str, tuple[T, _Age]], location: str, facts: T, age: _Age) -> None:
    if location not in known or age < known[location][1]:
        known[location] = (facts, age)
