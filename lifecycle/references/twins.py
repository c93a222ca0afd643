"""Twins: tables that share a UUID and files, because one was registered from the other.

A copy whose paths were rewritten has the same UUID too, but no file in common. It is no twin.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.reader import Damaged, TableReader, in_own_table
from lifecycle.iceberg.walk import Walk
from lifecycle.ledger.reading import Reader
from lifecycle.names import TableName, parked_id
from lifecycle.references.claims import Claim
from lifecycle.references.live import Place
from lifecycle.references.records import StoredSurvey
from lifecycle.references.sighting import files_of
from lifecycle.storage.interface import StorageError
from lifecycle.storage.router import Storage
from lifecycle.text.locations import overlap
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.entries import Entry


def live_twin(
    ledger: Reader,
    upstream: Upstream,
    deletion: Deletion,
    but: TableName | None,
    is_twin: Callable[[Entry], bool] = lambda _: True,
) -> TableName | None:
    """Find a live table with the deletion's UUID that passes `is_twin`.

    It looks where the last survey, or a claim since, saw that UUID, and follows renames from there.
    """
    if deletion.uuid is None:
        return None
    survey = ledger.first(select(StoredSurvey))
    places = {
        Place(sighting["prefix"], TableName.from_json(sighting["table"]))
        for sighting in (survey.sightings if survey else ())
        if sighting["uuid"] == deletion.uuid
    }
    places |= {Place(c.prefix, c.owner) for c in ledger.all(select(Claim).where(Claim.uuid == deletion.uuid))}
    places = {place for place in places if place.prefix == deletion.prefix}
    if places:
        for claim in ledger.all(select(Claim).where(col(Claim.uuid).is_(None)).order_by(col(Claim.made_at))):
            if Place(claim.prefix, claim.tables[0]) in places:
                places.add(Place(claim.prefix, claim.owner))
    for prefix, table in sorted(places):
        entry = None if table == but or parked_id(table.name) else upstream.catalog(prefix).find(table)
        if entry and entry.uuid == deletion.uuid and is_twin(entry):
            return table
    return None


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
        except (Damaged, Unreadable, StorageError) as error:
            self.unreadable = str(error)
            return True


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


def _files_outside(storage: Storage, entry: Entry, directories: tuple[str, ...]) -> set[str]:
    outside: set[str] = set()
    for reached in Walk(TableReader(storage, in_own_table), files_of(entry), entry.metadata_location):
        paths = storage.resolve(reached.locations)
        outside.update(path for path in paths + storage.aliases(paths) if not path.startswith(directories))
    return outside
