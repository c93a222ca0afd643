"""Finding a dropped object in the upstream."""

from typing import NamedTuple

from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.names import VAULT, Kind, TableName
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry


class Parked(NamedTuple):
    name: TableName
    entry: Entry


def find_parked(catalog: Catalog, deletion: Deletion, *, all_snapshots: bool = False) -> Parked | None:
    """Names are tried in the order that a table takes them, so one that moves meanwhile is still found.

    A namespace cannot be renamed. Its record holds all there is of it, so it counts as parked while absent.
    """
    if deletion.kind is Kind.NAMESPACE:
        absent = catalog.namespace_properties((deletion.restore_target or deletion.table).levels) is None
        return Parked(deletion.table, Entry()) if absent else None
    for namespace in (deletion.namespace, VAULT):
        for name in (TableName(namespace, hidden.name) for hidden in (deletion.parked, deletion.sealed)):
            if entry := catalog.find(name, deletion.kind, all_snapshots=all_snapshots):
                return Parked(name, entry)
    return None


def require_same_table(deletion: Deletion, parked: Parked) -> None:
    if deletion.uuid and parked.entry.uuid and parked.entry.uuid != deletion.uuid:
        raise Refused(
            f"{parked.name} in the upstream has UUID {parked.entry.uuid}, but {deletion} had {deletion.uuid} "
            "when it was dropped. Someone replaced it without going through Icebin.",
            code="uuid-mismatch",
        )
