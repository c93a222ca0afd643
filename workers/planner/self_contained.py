"""Shows, with little reading, that a table has no file outside its own `data/` and `metadata/`.

A listing then finds all of its files. Manifests that the index has read are not read again, and of the
metadata files only the oldest in each log is, since that one's log names all that the others' do.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from lifecycle.iceberg.metadata import Snapshot, TableFiles
from lifecycle.iceberg.reader import TableReader, ignore_in_own_table
from lifecycle.iceberg.walk import CURRENT_RANK, LIST_RANK, MANIFEST_RANK, FileRole, ReachedFiles, Walk
from lifecycle.references.reach import Reach, ReachFinder, digest
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import write_directories
from workers.planner.spool import IS_CHECKSUM, Spool, sql_path_below

# A table with fewer snapshots and fewer earlier versions than this is read in a few round trips anyway.
LONG_HISTORY = 50
# From this many files, not reading the manifests again saves more than the check costs.
MANY_FILES = 5_000
# How writers begin the name of a manifest list.
_LIST_PREFIX = "snap-"


class NotSelfContained(Exception):
    """The table may have files elsewhere, so all of it must be read."""


@dataclass
class SelfContainedCheck:
    """Checks one table. Its checks raise `NotSelfContained` or `DamagedFile`."""

    storage: Storage
    table: TableFiles
    metadata_location: str
    # Its data/ and metadata/, resolved.
    standard: tuple[str, str]
    # What the index has cached of its manifests and manifest lists.
    cached: dict[str, Reach]
    pulse: Callable[[], None]
    # Whether to read the manifests all the same, so that data files can be told from orphans.
    needs_roles: bool
    # The files in its metadata/.
    _listed: set[str] = field(default_factory=set)

    @cached_property
    def _finder(self) -> ReachFinder:
        return ReachFinder(TableReader(self.storage, ignore_in_own_table), self.cached, self.pulse)

    def is_worthwhile(self) -> bool:
        """Tell whether the table has a long history, or many files in manifests that the index has read."""
        snapshots = self.table.snapshots
        if max(len(snapshots), len(self.table.previous)) >= LONG_HISTORY:
            return True
        return not self.needs_roles and any(
            (each.total_files or 0) >= MANY_FILES and digest(each.manifest_list) in self.cached
            for each in snapshots
        )

    def check_current_version(self) -> None:
        """Require that the current version is whole, and points nowhere else."""
        self._check_names(self.table)
        self._check_reach(self.table)
        if self._finder.reader.passed_over:
            raise NotSelfContained

    def check_history(self, spool: Spool) -> None:
        """Require the same of earlier versions, and give the listed metadata its order of deletion."""
        in_metadata = sql_path_below(self.standard[1:])
        self._listed = {path for (path,) in spool.query(f"SELECT path FROM found WHERE {in_metadata}")}
        for reached in (*self._versions(), self._manifest_lists()):
            spool.add_reached(reached.locations, reached.role, reached.rank)
        # All other files count as orphans. The manifests among them go after the data files.
        spool.query(
            "UPDATE found SET role = (SELECT role FROM reached WHERE path = found.path),"
            f" rank = coalesce((SELECT rank FROM reached WHERE path = found.path), {MANIFEST_RANK})"
            f" WHERE {in_metadata}"
        )
        if self.needs_roles:
            self._assign_roles(spool)

    def _assign_roles(self, spool: Spool) -> None:
        """Give each file its role in the current version, and require that no earlier one can add any."""
        reader = self._finder.reader
        for reached in Walk(reader, self.table, self.metadata_location, history=False):
            self.pulse()
            spool.add_reached(self.storage.resolve(reached.locations), reached.role, reached.rank)
        spool.query(
            "UPDATE found SET (role, rank) = (SELECT role, rank FROM reached WHERE path = found.path)"
        )
        unexplained = f"role IS NULL AND {sql_path_below(self.standard[1:])} AND NOT {IS_CHECKSUM}"
        if reader.passed_over or spool.query(f"SELECT 1 FROM found WHERE {unexplained} LIMIT 1").fetchone():
            raise NotSelfContained

    def _versions(self) -> Iterator[ReachedFiles]:
        """Yield the listed metadata files of its history, one log at a time."""
        current = self.storage.resolve([self.metadata_location])
        yield ReachedFiles(FileRole.METADATA, CURRENT_RANK, current)
        unseen, version, rank = self._listed - set(current), self.table, CURRENT_RANK
        while log := [path for path in self.storage.resolve(version.previous) if path in unseen]:
            unseen.difference_update(log)
            version, rank = self._read_earlier_version(log[0]), rank - 1
            yield ReachedFiles(FileRole.METADATA, rank, log)

    def _read_earlier_version(self, path: str) -> TableFiles:
        self.pulse()
        version = self._finder.reader.metadata(path)
        if (
            version is None
            or version.uuid != self.table.uuid
            or version.last_updated_ms > self.table.last_updated_ms
        ):
            raise NotSelfContained
        self._check_names(version)
        return version

    def _manifest_lists(self) -> ReachedFiles:
        """Return the listed manifest lists, once those of expired snapshots are known to point nowhere else.

        A version that was not read can lead to a data file only through one of them.
        """
        named = [snapshot.manifest_list or "" for snapshot in self.table.snapshots]
        current = set(self.storage.resolve(named))
        listed = {path for path in self._listed if self._is_a_list(path)}
        if not current <= listed or (self.needs_roles and current != listed):
            raise NotSelfContained
        # Spelt as the table spells its lists, since that is how the cache knows them.
        spelling = named[0].rpartition("/")[0] + "/" if named else self.standard[1]
        names = sorted(path.removeprefix(self.standard[1]) for path in listed - current)
        expired = [Snapshot(spelling + name, [], None, is_older=True) for name in names]
        self._check_reach(replace(self.table, snapshots=expired))
        return ReachedFiles(FileRole.MANIFEST_LIST, LIST_RANK, sorted(listed))

    def _check_names(self, version: TableFiles) -> None:
        """Require that a version writes only there, and that a listing shows its lists and its log."""
        resolve, snapshots = self.storage.resolve, version.snapshots
        directories = resolve(write_directories(version.location, version.properties))
        if (
            tuple(directories) != self.standard
            or any(snapshot.manifests for snapshot in snapshots)
            or not all(map(self._is_a_list, resolve([s.manifest_list or "" for s in snapshots])))
            or not all(path.startswith(self.standard[1]) for path in resolve(version.previous))
            or not all(path.startswith(self.standard) for path in resolve(version.statistics))
        ):
            raise NotSelfContained

    def _check_reach(self, version: TableFiles) -> None:
        reach = self._finder.find(version, self.metadata_location, deep=True)
        if not all(directory.startswith(self.standard) for directory in reach):
            raise NotSelfContained

    def _is_a_list(self, path: str) -> bool:
        name = path.removeprefix(self.standard[1])
        return name != path and name.startswith(_LIST_PREFIX) and "/" not in name
