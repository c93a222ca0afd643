"""The checks before a restore: that the table's files are still there, and that it has no live twin.

Twins share a UUID and files, because one was registered from the other. A copy whose paths were rewritten
has the same UUID too, but no file in common. It is no twin.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel
from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import TableFiles
from lifecycle.iceberg.reader import DamagedFile, ReadFailure, TableReader, ignore_in_own_table
from lifecycle.iceberg.walk import FileRole, Walk
from lifecycle.ledger.transaction import Reader
from lifecycle.names import TableName, parked_id
from lifecycle.references import index
from lifecycle.references.index import TableAddress
from lifecycle.references.records import StoredSurvey
from lifecycle.references.reservations import Reservation
from lifecycle.references.scanner import table_files_of
from lifecycle.storage.interface import FileKind, StorageError
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import overlap
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.entries import Entry

_MAX_EXAMPLES = 5
_BATCH_SIZE = 20_000


class Inspection(BaseModel):
    damaged_files: int = 0
    examples: list[str] = []
    # Why some or all of the files could not be checked.
    unchecked: str | None = None

    def add(self, problem: str) -> None:
        self.damaged_files += 1
        if len(self.examples) < _MAX_EXAMPLES:
            self.examples.append(problem)


@dataclass
class TwinCheck:
    """Tells whether another table may share files with this one. One that cannot be read may."""

    storage: Storage
    table: Entry
    # Why the last table that it accepted could not be compared, if it could not.
    unreadable: str | None = None

    def __call__(self, other: Entry) -> bool:
        try:
            return share_files(self.storage, self.table, other)
        except (DamagedFile, Unreadable, StorageError) as error:
            self.unreadable = str(error)
            return True


def inspect_files(storage: Storage, entry: Entry) -> Inspection:
    """Check that a table's files are still there, so that a broken table is not handed back as sound."""
    found = Inspection()
    if entry.damage:
        found.add(entry.damage)
        return found
    try:
        check_files(storage, table_files_of(entry), found, entry.metadata_location)
    except (Unreadable, StorageError) as error:
        found.unchecked = str(error)
    return found


def check_files(storage: Storage, table: TableFiles, found: Inspection, location: str | None = None) -> None:
    """Add to `found` what is missing of a table, and of its metadata file at `location`. An outage raises."""

    def note(damage: DamagedFile) -> bool:
        if damage.harm is ReadFailure.UNREACHABLE:
            found.unchecked = str(damage)
        else:
            found.add(str(damage))
        return True

    reader = TableReader(storage, note, live_only=True)
    if location:
        reader.metadata(location)
    walk = Walk(reader, table, None, history=False)
    # The other kinds are checked by being read.
    for paths in _in_batches(r.locations for r in walk if r.role in (FileRole.DATA, FileRole.STATISTICS)):
        _check_exist(storage, storage.resolve(sorted(paths)), found)


def find_live_twin(
    ledger: Reader,
    upstream: Upstream,
    deletion: Deletion,
    but: TableName | None,
    is_twin: Callable[[Entry], bool] = lambda _: True,
) -> TableName | None:
    """Find a live table with the deletion's UUID that passes `is_twin`.

    It looks where the reference index, or a reservation, has seen that UUID, and follows renames from there.
    """
    if deletion.uuid is None:
        return None
    survey = ledger.first(select(StoredSurvey))
    addresses = {
        TableAddress(scanned["prefix"], TableName.from_json(scanned["table"]))
        for scanned in (survey.sightings if survey else ())
        if scanned["uuid"] == deletion.uuid
    }
    addresses |= set(map(index.address_of, index.rows_with_uuid(ledger, deletion.uuid)))
    addresses |= {
        TableAddress(c.prefix, c.owner)
        for c in ledger.all(select(Reservation).where(Reservation.uuid == deletion.uuid))
    }
    addresses = {address for address in addresses if address.prefix == deletion.prefix}
    if addresses:
        for reservation in ledger.all(
            select(Reservation).where(col(Reservation.uuid).is_(None)).order_by(col(Reservation.made_at))
        ):
            if TableAddress(reservation.prefix, reservation.tables[0]) in addresses:
                addresses.add(TableAddress(reservation.prefix, reservation.owner))
    for prefix, table in sorted(addresses):
        entry = None if table == but or parked_id(table.name) else upstream.catalog(prefix).find(table)
        if entry and entry.uuid == deletion.uuid and is_twin(entry):
            return table
    return None


def share_files(storage: Storage, one: Entry, other: Entry) -> bool:
    """Return whether two tables use the same file, or one uses a directory that the other writes to.

    Raises `Damaged`, `Unreadable` or `StorageError` if that takes a file that cannot be read.
    """
    ours, theirs = (tuple(storage.resolve(entry.directories)) for entry in (one, other))
    if overlap(ours, theirs):
        return True
    # Only files outside their own table's directories can be common, so few are ever held in memory.
    our_imports, their_imports = _files_outside(storage, one, ours), _files_outside(storage, other, theirs)
    return any(path.startswith(theirs) for path in our_imports) or any(
        path.startswith(ours) or path in our_imports for path in their_imports
    )


def _in_batches(groups: Iterable[list[str]]) -> Iterator[set[str]]:
    batch: set[str] = set()
    for group in groups:
        batch.update(group)
        if len(batch) >= _BATCH_SIZE:
            yield batch
            batch = set()
    yield batch


def _check_exist(storage: Storage, paths: list[str], found: Inspection) -> None:
    readable = [path for path in paths if storage.can_read(path)]
    if len(readable) < len(paths):
        found.unchecked = "some of its files lie outside storage.roots"
    there = {file.path for file in storage.find(readable) if file.nature is not FileKind.VERSIONS_ONLY}
    for path in readable:
        if path not in there:
            found.add(f"{path} is missing")


def _files_outside(storage: Storage, entry: Entry, directories: tuple[str, ...]) -> set[str]:
    outside: set[str] = set()
    for reached in Walk(
        TableReader(storage, ignore_in_own_table), table_files_of(entry), entry.metadata_location
    ):
        paths = storage.resolve(reached.locations)
        outside.update(path for path in paths + storage.aliases(paths) if not path.startswith(directories))
    return outside
