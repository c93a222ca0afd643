"""Finds a table's reach: a few directories that together hold every file that it points to."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from lifecycle.iceberg.manifests import Manifest
from lifecycle.iceberg.metadata import Snapshot, TableFiles
from lifecycle.iceberg.reader import TableReader
from lifecycle.process.parallel import map_in_threads
from lifecycle.text.locations import ancestors, outermost, parent, write_directories

Reach = tuple[str, ...]

# A wider reach is never unsafe. It only makes more purges read this table in full.
_MAX_DIRECTORIES = 64
_MAX_DIRECTORY_LENGTH = 500
# How many cached files that the table has stopped naming are tolerated, before they are all evicted.
_MAX_STALE_ENTRIES = 10_000


def digest(*parts: object) -> str:
    """Return a short hash of the values, for use as a key."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def coarsen(directories: Iterable[str]) -> Reach:
    """Reduce the directories to a reach that is small enough to store, by going up from the deepest."""
    reach = outermost(_shortened(directory) for directory in directories)
    while len(reach) > _MAX_DIRECTORIES:
        deepest = max(len(list(ancestors(directory))) for directory in reach)
        if deepest <= 1:
            break
        reach = outermost(_at_most_deep(directory, deepest - 1) for directory in reach)
    return tuple(reach)


def _at_most_deep(directory: str, depth: int) -> str:
    above = list(ancestors(directory))
    return above[depth - 1] if len(above) > depth else directory


def _shortened(directory: str) -> str:
    fitting = directory.partition("\0")[0][:_MAX_DIRECTORY_LENGTH]
    return directory if fitting == directory else fitting.rpartition("/")[0] + "/"


@dataclass
class ReachFinder:
    """Finds one table's reach. Manifests and their lists never change, so a cached one is not read again."""

    reader: TableReader
    remembered: dict[str, Reach]
    pulse: Callable[[], None]
    _used: dict[str, Reach] = field(default_factory=dict)
    # Files that could not be read, or name one that could not. They must be read again next time.
    _doubtful: set[str] = field(default_factory=set)
    _writes: Reach = ()
    learnt: bool = False

    def find(self, table: TableFiles, metadata_location: str | None, *, deep: bool) -> Reach:
        """Return the table's reach. Its manifests are read only if `deep`."""
        storage = self.reader.storage
        self._writes = tuple(storage.resolve(write_directories(table.location, table.properties)))
        named = [*filter(None, [metadata_location]), *table.previous, *table.statistics]
        reach = set(self._directories_of(named))
        # The current snapshot comes first, or an error in its manifests could be ignored as an older one's.
        snapshots = sorted(table.snapshots, key=attrgetter("is_older")) if deep else []
        lists = filter(None, (snapshot.manifest_list for snapshot in snapshots))
        with self.reader.reading_ahead({each: None for each in lists if self._cached(digest(each)) is None}):
            for snapshot in snapshots:
                reach.update(self._reach_of_snapshot(snapshot))
        return coarsen(reach)

    def groups(self) -> list[tuple[list[str], list[str]]]:
        """Return what is worth caching: each reach, with the keys of the files that have it."""
        keep = self.remembered if len(self.remembered) <= 2 * len(self._used) + _MAX_STALE_ENTRIES else {}
        groups = defaultdict(list)
        for key, reach in (keep | self._used).items():
            if key not in self._doubtful:
                groups[reach].append(key)
        return [(list(reach), keys) for reach, keys in groups.items()]

    def _reach_of_snapshot(self, snapshot: Snapshot) -> Reach:
        older = snapshot.is_older
        inline = self._reach_of_manifests([Manifest(path, None, None) for path in snapshot.manifests], older)
        if not (location := snapshot.manifest_list):
            return inline
        if (reach := self._cached(digest(location))) is None:
            self.pulse()
            manifests = self.reader.manifest_list(location, snapshot.total_files, older=older)
            directories = [*self._directories_of([location]), *self._reach_of_manifests(manifests, older)]
            reach = self._cache(digest(location), directories, [location, *(m.path for m in manifests)])
        return reach + inline

    def _reach_of_manifests(self, manifests: list[Manifest], older: bool) -> Reach:
        unread = [manifest for manifest in manifests if self._cached(digest(*manifest)) is None]
        with self.reader.reading_ahead({manifest.path: manifest.length for manifest in unread}):
            for manifest, paths in map_in_threads(partial(self.reader.manifest, older=older), unread):
                self.pulse()
                self._cache(digest(*manifest), self._directories_of([manifest.path, *paths]), [manifest.path])
        return tuple({directory for manifest in manifests for directory in self._used[digest(*manifest)]})

    def _directories_of(self, locations: list[str]) -> Reach:
        """Return the table's write directories, and those of any of these files that lie elsewhere."""
        storage = self.reader.storage
        paths = storage.resolve(locations)
        foreign = {
            parent(path) for path in paths + storage.aliases(paths) if not path.startswith(self._writes)
        }
        return coarsen([*self._writes, *foreign])

    def _cached(self, key: str) -> Reach | None:
        if key not in self._used and key in self.remembered:
            self._used[key] = self.remembered[key]
        return self._used.get(key)

    def _cache(self, key: str, directories: Iterable[str], sources: list[str]) -> Reach:
        if any(source in self.reader.passed_over for source in sources):
            self._doubtful.add(key)
        else:
            self.learnt = True
        self._used[key] = coarsen(directories)
        return self._used[key]
