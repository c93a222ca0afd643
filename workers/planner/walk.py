"""Every file that a table reaches, parents before their children. Each file is read once."""

import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from lifecycle.locations import as_directory, write_directories
from workers.formats.manifests import Manifest
from workers.formats.metadata import TableFiles
from workers.parallel import each
from workers.planner.plan import Role
from workers.reading import Harm, TableReader

# Files are deleted in order of rank, so that whatever remains can still be found from the current metadata.
LEAF_RANK, MANIFEST_RANK, LIST_RANK = 0, 1, 2
# An older metadata file ranks one lower than the first file found to name it.
CURRENT_RANK = 1_000_000_000


class Reached(NamedTuple):
    role: Role
    rank: int
    locations: list[str]


class Walk:
    def __init__(
        self, reader: TableReader, current: TableFiles, location: str | None, *, history: bool = True
    ):
        self._reader, self._current, self._location, self._history = reader, current, location, history
        # Its locations and write paths, now and earlier. Complete once `versions` has run to its end.
        self.directories: set[str] = set()
        # Each with whether only earlier versions name it.
        self._lists: dict[str, tuple[int | None, bool]] = {}
        self._manifests: dict[str, tuple[Manifest, bool]] = {}
        self._statistics: set[str] = set()

    def __iter__(self) -> Iterator[Reached]:
        yield from self.versions()
        yield from self.contents()

    def versions(self) -> Iterator[Reached]:
        """The metadata files, following the log to its end."""
        self._note(self._current, historic=False)
        current = [self._location] if self._location else []
        yield Reached(Role.METADATA, CURRENT_RANK, current)
        if not self._history:
            return
        logs = {self._location or "": self._current.previous}
        named, rank = set(self._current.previous), CURRENT_RANK
        while unread := sorted(location for location in named if location not in logs):
            named, ours, rank = set(), [], rank - 1
            for location, version in each(lambda old: self._reader.metadata(old, historic=True), unread):
                logs[location] = []
                if version and version.uuid not in (None, self._current.uuid):
                    continue  # Anyone can put another table's file in a log.
                ours.append(location)
                if version:
                    self._note(version, historic=True)
                    # Each name stands in up to a hundred logs.
                    logs[location] = list(map(sys.intern, version.previous))
                    named.update(version.previous)
            yield Reached(Role.METADATA, rank, ours)
        self._check_for_loop(logs)

    def contents(self) -> Iterator[Reached]:
        """All that the versions name."""
        yield Reached(Role.STATISTICS, LIST_RANK, list(self._statistics))
        yield Reached(Role.MANIFEST_LIST, LIST_RANK, list(self._lists))
        for (_, (_, historic)), manifests in each(self._read_list, self._lists.items()):
            self._note_manifests(manifests, historic)
        yield Reached(Role.MANIFEST, MANIFEST_RANK, list(self._manifests))
        for _, paths in each(self._read_manifest, self._manifests.values()):
            yield Reached(Role.DATA, LEAF_RANK, paths)

    def _note(self, version: TableFiles, *, historic: bool) -> None:
        self.directories.update(
            [as_directory(version.location), *write_directories(None, version.properties)]
        )
        self._statistics.update(version.statistics)
        for snapshot in version.snapshots:
            if snapshot.manifest_list:
                self._lists.setdefault(snapshot.manifest_list, (snapshot.total_files, historic))
            self._note_manifests([Manifest(path, None, None) for path in snapshot.manifests], historic)

    def _note_manifests(self, manifests: list[Manifest], historic: bool) -> None:
        for manifest in manifests:
            known = self._manifests.get(manifest.path)
            if known is None or (known[1] and not historic):
                self._manifests[manifest.path] = (manifest, historic)

    def _check_for_loop(self, logs: dict[str, list[str]]) -> None:
        """A log leads only backwards. One that loops was not written by Iceberg, so none of it is trusted."""
        try:
            TopologicalSorter(logs).prepare()
        except CycleError as loop:
            self._reader.report(
                loop.args[1][0], Harm.CORRUPT, "the metadata log forms a cycle", historic=True
            )

    def _read_list(self, item: tuple[str, tuple[int | None, bool]]) -> list[Manifest]:
        location, (total_files, historic) = item
        return self._reader.manifest_list(location, total_files, historic=historic)

    def _read_manifest(self, item: tuple[Manifest, bool]) -> list[str]:
        return self._reader.manifest(item[0], historic=item[1])
