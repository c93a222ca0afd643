"""The other tables that point into a purge's directories, and exactly which files they reach there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lifecycle import claims
from lifecycle.claims import Claim
from lifecycle.deletion import Deletion
from lifecycle.eligibility import guards_its_files
from lifecycle.locations import overlap, write_directories
from lifecycle.names import parked_id
from lifecycle.states import State
from lifecycle.upstream.entries import Entry
from workers.formats.errors import Unreadable
from workers.formats.metadata import TableFiles
from workers.planner.plan import Blocked
from workers.planner.spool import Spool
from workers.planner.walk import Walk
from workers.reading import Damaged, Forgive, TableReader, anything, in_other_table
from workers.runtime import Runtime
from workers.survey import dropped
from workers.survey.live import Place, load
from workers.survey.sighting import Sighting, files_of
from workers.survey.surveyor import Survey


class Moved(Exception):
    """A neighbour is no longer what and where the survey saw."""


@dataclass
class Neighbours:
    """Marks in the spool every file that is another table's."""

    runtime: Runtime
    deletion: Deletion
    directories: tuple[str, ...]
    spool: Spool
    pulse: Callable[[], None]
    # Each directory in which another table writes, with that table's name.
    writes: list[tuple[str, str]] = field(default_factory=list)
    guarding_deletions: list[str] = field(default_factory=list)
    echoed: bool = False

    def guard(self, survey: Survey) -> None:
        for sighting in survey.sightings.values():
            if sighting.unreadable:
                if self._load(sighting) is None:
                    raise Moved
                self._excuse(str(sighting.table), [str(sighting.table)], sighting.writes, sighting.unreadable)
            elif overlap(sighting.reach, self.directories):
                self._guard_live(sighting)
        for claim in survey.open_claims:
            self._guard_claimed(claim)
        for other, cause in survey.unreadable_deletions:
            self._excuse_dropped(other, cause)
        others = dropped.pointing_into(self.runtime.ledger, self.directories)
        # One that was restored since the survey caught up is neither among its sightings nor guarded here.
        restored = {other.uuid for other in others if other.state is State.RESTORED}
        if any(claim.uuid in restored for claim in claims.since(self.runtime.ledger, survey.caught_up)):
            raise Moved
        for other in others:
            if other.id != self.deletion.id:
                self._guard_dropped(other)

    def _load(self, sighting: Sighting) -> Entry | None:
        if sighting.prefix == self.deletion.prefix and parked_id(sighting.table.name) == self.deletion.id:
            return None  # It is this very table, seen while it was being dropped.
        return load(self.runtime.upstream, Place(sighting.prefix, sighting.table))

    def _guard_live(self, sighting: Sighting) -> None:
        label = str(sighting.table)
        if parked_id(sighting.table.name) == self.deletion.id:
            self.echoed, label = True, f"{self.deletion} under the prefix {sighting.prefix!r}"
        tried: list[str | None] = []
        while (entry := self._load(sighting)) and (entry.damage or entry.uuid == sighting.uuid):
            try:
                self._guard_files(label, files_of(entry), entry.metadata_location, in_other_table)
                return
            except (Unreadable, Damaged) as error:
                # After a commit, the missing file may only be that of a snapshot which has just expired.
                if entry.metadata_location in tried:
                    self._excuse(label, [str(sighting.table)], sighting.writes, str(error))
                    return
                tried.append(entry.metadata_location)
        raise Moved

    def _guard_claimed(self, claim: Claim) -> None:
        if claim.uuid and claim.uuid == self.deletion.uuid and not claim.metadata_location:
            return  # This very table's, from when it was created.
        label = f"{claim.owner} (being created)"
        directories = self.runtime.storage.resolve(claim.directories)
        self.writes += [(directory, label) for directory in directories]
        if claim.metadata_location:
            reader = TableReader(self.runtime.storage, anything)
            if table := reader.metadata(claim.metadata_location):
                self._guard_files(label, table, claim.metadata_location, anything)

    def _guard_dropped(self, other: Deletion) -> None:
        label, storage = _label(other), self.runtime.storage
        if not guards_its_files(other):
            if other.state in (State.PURGING, State.PURGED) and not other.gc_enabled:
                # Its data files were kept without their metadata, so here they look like orphans.
                self.writes += [(directory, label) for directory in storage.resolve(other.directories)]
            return
        self.guarding_deletions.append(other.id)
        try:
            table, location = dropped.last_version(self.runtime.upstream, storage, other)
            if table is None or not self._guard_files(label, table, location, dropped.forgiveness_for(other)):
                self._guard_directories(label, storage.resolve(other.directories))
        except (Unreadable, Damaged) as error:
            self._excuse_dropped(other, str(error))

    def _guard_files(self, label: str, table: TableFiles, location: str | None, forgive: Forgive) -> bool:
        """Returns whether all of the table could be read."""
        storage = self.runtime.storage
        writes = storage.resolve(write_directories(table.location, table.properties))
        self.writes += [(directory, label) for directory in writes]
        reader = TableReader(storage, forgive)
        for paths in self._paths(Walk(reader, table, location)):
            self.spool.add_guarded([path for path in paths if path.startswith(self.directories)], label)
        return not reader.incomplete

    def _paths(self, walk: Walk) -> Iterator[list[str]]:
        for reached in walk:
            self.pulse()
            paths = self.runtime.storage.resolve(reached.locations)
            yield paths + self.runtime.storage.aliases(paths)

    def _excuse_dropped(self, other: Deletion, cause: str) -> None:
        writes = self.runtime.storage.resolve(other.directories)
        self._excuse(_label(other), [other.id, other.ref, str(other)], writes, cause)

    def _excuse(self, label: str, names: list[str], writes: Sequence[str], cause: str) -> None:
        if not set(names) & set(self.runtime.settings.storage.excused):
            raise Blocked(
                f"{label} cannot be read, so it is not known whether it uses files of {self.deletion}: "
                f"{cause}. Repair or remove it, or add {names[0]} to the setting storage.excused."
            )
        self._guard_directories(label, writes)

    def _guard_directories(self, label: str, directories: Sequence[str]) -> None:
        """For a table whose files are not known, all that lies where it wrote is taken to be its own."""
        self.writes += [(directory, label) for directory in directories]
        for directory in directories:
            if overlap([directory], self.directories):
                self.spool.guard_all_below(directory, label)


def _label(deletion: Deletion) -> str:
    return f"{deletion} (deletion {deletion.ref})"
