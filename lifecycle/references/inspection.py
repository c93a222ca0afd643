"""Checks that a dropped table's files are still there, so that a broken table is not handed back as sound."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.reader import Damaged, Harm, TableReader
from lifecycle.iceberg.walk import Role, Walk
from lifecycle.references.sighting import files_of
from lifecycle.storage.interface import Nature, StorageError
from lifecycle.storage.router import Storage
from lifecycle.upstream.entries import Entry

_EXAMPLES = 5

_STEP = 20_000


class Inspection(BaseModel):
    damaged_files: int = 0
    examples: list[str] = []
    # Why some or all of the files could not be checked.
    unchecked: str | None = None

    def add(self, problem: str) -> None:
        self.damaged_files += 1
        if len(self.examples) < _EXAMPLES:
            self.examples.append(problem)


def inspect(storage: Storage, entry: Entry) -> Inspection:
    found = Inspection()

    def note(damage: Damaged) -> bool:
        if damage.harm is Harm.UNREACHABLE:
            found.unchecked = str(damage)
        else:
            found.add(str(damage))
        return True

    if entry.damage:
        found.add(entry.damage)
        return found
    try:
        reader = TableReader(storage, note, live_only=True)
        if entry.metadata_location:
            reader.metadata(entry.metadata_location)
        walk = Walk(reader, files_of(entry), None, history=False)
        # The other kinds are checked by being read.
        for paths in _in_steps(r.locations for r in walk if r.role in (Role.DATA, Role.STATISTICS)):
            _check(storage, storage.resolve(sorted(paths)), found)
    except (Unreadable, StorageError) as error:
        found.unchecked = str(error)
    return found


def _in_steps(groups: Iterable[list[str]]) -> Iterator[set[str]]:
    step: set[str] = set()
    for group in groups:
        step.update(group)
        if len(step) >= _STEP:
            yield step
            step = set()
    yield step


def _check(storage: Storage, paths: list[str], found: Inspection) -> None:
    readable = [path for path in paths if storage.can_read(path)]
    if len(readable) < len(paths):
        found.unchecked = "some of its files lie outside storage.roots"
    there = {file.path for file in storage.find(readable) if file.nature is not Nature.VERSIONS_ONLY}
    for path in readable:
        if path not in there:
            found.add(f"{path} is missing")
