"""Whether files that the table does not refer to can safely be taken for its own."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from lifecycle.deletion import Deletion
from lifecycle.locations import overlap
from workers.formats.metadata import TableFiles
from workers.parallel import each
from workers.planner.plan import Blocked
from workers.planner.spool import Spool, below
from workers.reading import TableReader, anything
from workers.storage.interface import Nature
from workers.storage.router import Storage

# A commit that raced with the drop and lost leaves a metadata file about this close to it.
_RACE = timedelta(seconds=10)


def tables_in_the_way(spool: Spool, standard: Sequence[str], writes: Sequence[tuple[str, str]]) -> list[str]:
    """The other tables that write in these directories or have files there."""
    writing = {owner for directory, owner in writes if overlap([directory], standard)}
    pointing = spool.query(f"SELECT DISTINCT owner FROM guarded WHERE {below(standard)}")
    return sorted(writing | {owner for (owner,) in pointing})


def strange_metadata(
    storage: Storage, spool: Spool, deletion: Deletion, uuid: str | None, pulse: Callable[[], None]
) -> list[str]:
    """Metadata files in the table's directories that may be those of a table which no survey knows of."""
    unknown = spool.query(
        "SELECT path FROM found WHERE path LIKE '%.metadata.json%' AND path NOT LIKE '%.crc'"
        f" AND nature != {Nature.VERSIONS_ONLY:d}"
        " AND path NOT IN (SELECT path FROM reached) AND path NOT IN (SELECT path FROM guarded)"
    )
    strange = []
    for path, version in each(TableReader(storage, anything).metadata, [path for (path,) in unknown]):
        pulse()
        if version is None or uuid is None or version.uuid != uuid:
            strange.append(path)
        elif _continues(storage, version, deletion):
            raise Blocked(
                f"{deletion} has had commits since it was dropped ({path}), so it probably lives on in "
                "another catalog."
            )
    return strange


def _continues(storage: Storage, version: TableFiles, deletion: Deletion) -> bool:
    after_drop = timedelta(seconds=version.last_updated_ms / 1000 - deletion.deleted_at.timestamp())
    *earlier, last = storage.resolve([*version.previous, deletion.metadata_location or ""])
    return after_drop > _RACE or (after_drop > timedelta(0) and last in earlier[:-1])
