"""Whether files that the table does not refer to can safely be taken for its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.ledger.reading import Reader
from lifecycle.locations import overlap
from lifecycle.states import State
from workers.parallel import each
from workers.planner.plan import Blocked
from workers.planner.spool import Spool, below
from workers.reading import TableReader, anything
from workers.storage.interface import Nature
from workers.storage.router import Storage

# A commit that raced with the drop and lost leaves a metadata file about this close to it.
_RACE = timedelta(seconds=10).total_seconds()


@dataclass(frozen=True)
class Stray:
    """A metadata file in the table's directories that neither it nor a neighbour names."""

    path: str
    uuid: str | None = None
    written_at: float = 0
    # The version that it was made from.
    parent: str | None = None
    # A view has no files but its metadata, so no orphan can be a view's.
    is_view: bool = False


def tables_in_the_way(spool: Spool, standard: Sequence[str], writes: Sequence[tuple[str, str]]) -> list[str]:
    """The other tables that write in these directories or have files there."""
    writing = {owner for directory, owner in writes if overlap([directory], standard)}
    pointing = spool.query(f"SELECT DISTINCT owner FROM guarded WHERE {below(standard)}")
    return sorted(writing | {owner for (owner,) in pointing})


def find_strays(storage: Storage, spool: Spool, pulse: Callable[[], None]) -> list[Stray]:
    unknown = spool.query(
        "SELECT path, nature FROM found WHERE path LIKE '%.metadata.json%' AND path NOT LIKE '%.crc'"
        f" AND nature != {Nature.VERSIONS_ONLY:d}"
        " AND path NOT IN (SELECT path FROM reached) AND path NOT IN (SELECT path FROM guarded)"
        " AND path NOT IN (SELECT path FROM apart)"
    ).fetchall()
    reader = TableReader(storage, anything)

    def describe(file: tuple[str, int]) -> Stray:
        pulse()
        path, nature = file
        if nature == Nature.SPECIAL:
            return Stray(path)
        if (version := reader.metadata(path)) is None:
            return Stray(path, is_view=reader.view_uuid(path) is not None)
        parent = next(iter(storage.resolve(version.previous[-1:])), None)
        return Stray(path, version.uuid, version.last_updated_ms / 1000, parent)

    return [stray for _, stray in each(describe, unknown)]


def block_if_it_lives_on(ledger: Reader, storage: Storage, deletion: Deletion, strays: list[Stray]) -> None:
    """A table can be registered in another catalog, before or after its drop, and be written to there."""
    versions = [stray for stray in strays if stray.uuid and stray.uuid == deletion.uuid]
    if not versions:
        return
    records = ledger.all(select(Deletion).where(Deletion.uuid == deletion.uuid))
    drops = [d.deleted_at for d in records if d.state not in (State.ABORTED, State.RESTORED)]
    dropped_at = max(drops, default=deletion.deleted_at).timestamp()
    signs = [version for version in versions if version.written_at > dropped_at + _RACE]
    # Otherwise a dropped twin explains whatever was written before its own drop.
    if len(drops) < 2:
        [last] = storage.resolve([deletion.metadata_location or ""])
        children = {version.path: version for version in versions if version.parent == last}
        races = [record.deleted_at.timestamp() for record in records]
        signs += [c for c in children.values() if all(abs(c.written_at - race) > _RACE for race in races)]
        signs += [version for version in versions if version.parent in children]
    if signs:
        raise Blocked(
            f"{signs[0].path} is a version of {deletion} that this catalog never had, so the table probably "
            "lives on in another one. If it is only left from a failed commit, delete that file."
        )
