"""Surveying dropped tables, which the ledger knows even after the upstream has forgotten them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlmodel import col, or_, select

from lifecycle.deletion import Deletion
from lifecycle.eligibility import guards_its_files
from lifecycle.ledger.changes import NOTHING, ChangeSet, combine, create, delete, new_id, update
from lifecycle.ledger.columns import starts_with
from lifecycle.ledger.store import Moment, Reader
from lifecycle.locations import ancestors
from lifecycle.parking import find_parked
from lifecycle.states import State
from lifecycle.upstream.client import Upstream
from workers.formats.errors import Unreadable
from workers.formats.metadata import TableFiles
from workers.parallel import each
from workers.reading import Damaged, Forgive, Harm, TableReader, anything, in_other_table
from workers.storage.router import Storage
from workers.survey.reach import Reach, coarse
from workers.survey.records import DroppedReach
from workers.survey.sighting import Looker, files_of, scope_of

_STEP = 200
_NOT_READ_IN_FULL = ""


def forgiveness_for(deletion: Deletion) -> Forgive:
    """A table that has left the catalog may have been changed or cleaned up by anyone since."""
    return anything if deletion.state in (State.PURGING, State.PURGED) else in_other_table


def last_version(
    upstream: Upstream, storage: Storage, deletion: Deletion
) -> tuple[TableFiles | None, str | None]:
    """Its metadata, or None if that file is gone, and the file's location."""
    location = deletion.metadata_location
    if deletion.state is not State.PURGED:
        parked = find_parked(upstream.catalog(deletion.prefix), deletion, all_snapshots=True)
        if parked and not parked.entry.damage:
            return files_of(parked.entry), parked.entry.metadata_location
    forgive = forgiveness_for(deletion)
    reader = TableReader(storage, lambda damage: damage.harm is Harm.MISSING or forgive(damage))
    return reader.metadata(location) if location else None, location


@dataclass
class DroppedTables:
    upstream: Upstream
    looker: Looker

    def survey(self, *, but: str) -> list[tuple[Deletion, str]]:
        """Note the reach of each that lacks one. Returns those that cannot be read, with the cause."""
        unreadable = []
        for deletions in self._unsurveyed():
            guarding = [d for d in deletions if d.id != but and guards_its_files(d)]
            reaches = {}
            for deletion, outcome in each(self._reach, guarding):
                if isinstance(outcome, str):
                    unreadable.append((deletion, outcome))
                else:
                    reaches[deletion.id] = outcome
            if reaches:
                self._store(reaches)
        return unreadable

    def _unsurveyed(self) -> Iterator[list[Deletion]]:
        ledger = self.looker.ledger
        ids = ledger.all(select(Deletion.id).where(col(Deletion.unsurveyed_since).is_not(None)))
        ids += ledger.all(
            select(DroppedReach.deletion_id).where(
                DroppedReach.directory == _NOT_READ_IN_FULL, DroppedReach.scope != self._scope
            )
        )
        for start in range(0, len(ids), _STEP):
            yield ledger.all(select(Deletion).where(col(Deletion.id).in_(ids[start : start + _STEP])))

    def _reach(self, deletion: Deletion) -> Reach | str:
        self.looker.pulse()
        writes = tuple(self.looker.storage.resolve(deletion.directories))
        try:
            table, location = last_version(self.upstream, self.looker.storage, deletion)
            if table is None:
                return (*writes, _NOT_READ_IN_FULL)
            reach, in_full = self.looker.reach(table, location, forgiveness_for(deletion))
        except (Unreadable, Damaged) as error:
            under_roots = not writes or any(map(self.looker.storage.in_roots, writes))
            return str(error) if under_roots else (*writes, _NOT_READ_IN_FULL)
        return reach if in_full else (*reach, _NOT_READ_IN_FULL)

    def _store(self, reaches: dict[str, Reach]) -> None:
        def stored(moment: Moment, deletion_id: str) -> ChangeSet:
            deletion = moment.get(Deletion, deletion_id)
            return note_reach(moment, deletion, reaches[deletion_id], self._scope) if deletion else NOTHING

        self.looker.pulse()
        self.looker.ledger.transact(lambda moment: combine(stored(moment, each_id) for each_id in reaches))

    @property
    def _scope(self) -> str:
        return scope_of(self.looker.storage, self.looker.settings)


def reach_rows(deletion: Deletion, reach: Iterable[str], scope: str = "") -> list[DroppedReach]:
    directories = set(reach)
    stored = [*coarse(directories - {_NOT_READ_IN_FULL}), *(directories & {_NOT_READ_IN_FULL})]
    return [DroppedReach(id=new_id(), deletion_id=deletion.id, directory=d, scope=scope) for d in stored]


def note_reach(ledger: Reader, deletion: Deletion, reach: Iterable[str], scope: str = "") -> ChangeSet:
    earlier = ledger.all(select(DroppedReach).where(DroppedReach.deletion_id == deletion.id))
    return (
        delete(*earlier)
        + create(*reach_rows(deletion, reach, scope))
        + update(deletion, unsurveyed_since=None)
    )


def pointing_into(ledger: Reader, directories: Iterable[str]) -> list[Deletion]:
    """The surveyed deletions whose reach overlaps the directories, whatever their state is now."""
    overlapping = [
        or_(col(DroppedReach.directory).in_(list(ancestors(d))), starts_with(DroppedReach.directory, d))
        for d in coarse(directories)
    ]
    if not overlapping:
        return []
    owners = select(DroppedReach.deletion_id).where(or_(*overlapping))
    return ledger.all(select(Deletion).where(col(Deletion.id).in_(owners)))
