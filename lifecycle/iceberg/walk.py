"""Walks every file that a table reaches, parents before their children. Each file is read once."""

from collections.abc import Iterator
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
            for location, version in map_in_threads(
                lambda old: self._reader.metadata(old, historic=True), unread
            ):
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
        for (_, (_, age)), manifests in map_in_threads(self._read_list, self._lists.items()):
            self._note_manifests(manifests, age)
        yield ReachedFiles(FileRole.MANIFEST, MANIFEST_RANK, list(self._manifests))
        for _, paths in map_in_threads(self._read_manifest, self._manifests.values()):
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
        for snapshot in version.snapshots:
            age = _Age.EARLIER_VERSION if historic else _Age(snapshot.is_older)
            if location := snapshot.manifest_list:
                _keep_youngest(self._lists, location, snapshot.total_files, age)
            self._note_manifests([Manifest(path, None, None) for path in snapshot.manifests], age)

    def _note_manifests(self, manifests: list[Manifest], age: _Age) -> None:
        for manifest in manifests:
            _keep_youngest(self._manifests, manifest.path, manifest, age)

    def _read_list(self, item: tuple[str, tuple[int | None, _Age]]) -> list[Manifest]:
        location, (total_files, age) = item
        return self._reader.manifest_list(location, total_files, **age.flags)

    def _read_manifest(self, item: tuple[Manifest, _Age]) -> list[str]:
        return self._reader.manifest(item[0], **item[1].flags)


def _keep_youngest(known: dict[str, tuple[T, _Age]], location: str, facts: T, age: _Age) -> None:
    if location not in known or age < known[location][1]:
        known[location] = (facts, age)
