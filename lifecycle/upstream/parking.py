"""The bin as the upstream sees it: finds parked objects, and makes every rename into, inside or out of it."""

from typing import NamedTuple

from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.ledger.changes import new_id
from lifecycle.names import VAULT, Kind, Namespace, TableName, parked_name
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused


class ParkedEntry(NamedTuple):
    """A parked object, with the hidden name under which it was found."""

    name: TableName
    entry: Entry


def find_parked(catalog: Catalog, deletion: Deletion, *, all_snapshots: bool = False) -> ParkedEntry | None:
    """Find the deletion's object under its parked or sealed name, in its namespace or the vault.

    Names are tried in the order that a table takes them, so one that moves meanwhile is still found. A
    namespace cannot be renamed. Its record holds all there is of it, so it counts as parked while absent.
    """
    if deletion.kind is Kind.NAMESPACE:
        absent = catalog.namespace_properties((deletion.restore_target or deletion.table).levels) is None
        return ParkedEntry(deletion.table, Entry()) if absent else None
    for namespace in (deletion.namespace, VAULT):
        for name in (TableName(namespace, hidden.name) for hidden in (deletion.parked, deletion.sealed)):
            if entry := catalog.find(name, deletion.kind, all_snapshots=all_snapshots):
                return ParkedEntry(name, entry)
    return None


def require_same_table(deletion: Deletion, parked: ParkedEntry) -> None:
    """Raise if the parked object has another UUID than the one that was dropped."""
    if deletion.uuid and parked.entry.uuid and parked.entry.uuid != deletion.uuid:
        raise Refused(
            f"{parked.name} in the upstream has UUID {parked.entry.uuid}, but {deletion} had {deletion.uuid} "
            "when it was dropped. Someone replaced it without going through Icebin.",
            code="uuid-mismatch",
        )


def park(catalog: Catalog, deletion: Deletion) -> None:
    """Rename a live table or view into the bin."""
    catalog.rename(deletion.table, deletion.parked, deletion.kind)


def unpark(catalog: Catalog, deletion: Deletion, source: TableName, target: TableName) -> None:
    """Rename a parked table or view out of the bin."""
    catalog.rename(source, target, deletion.kind)


def rename_parked(catalog: Catalog, source: TableName, hidden_name: str, kind: Kind) -> TableName:
    """Give a parked object another hidden name in the same namespace, and return its full new name.

    This seals or unseals it, or hands it to another deletion. A rename from the old name can no longer land.
    """
    catalog.rename(source, renamed := TableName(source.namespace, hidden_name), kind)
    return renamed


def move_to_vault(catalog: Catalog, source: TableName, kind: Kind) -> None:
    """Move a parked object to Icebin's own namespace, so that the one that it was in can be dropped."""
    catalog.rename(source, TableName(VAULT, source.name), kind)


def require_right_to_park(catalog: Catalog, namespace: Namespace, kind: Kind) -> None:
    """Raise if the upstream would not let this caller rename an object in the namespace.

    It asks for a rename between two names that do not exist, so nothing can come of it.
    """
    source, destination = (TableName(namespace, parked_name(new_id())) for _ in range(2))
    try:
        catalog.rename(source, destination, kind)
    except UpstreamRefused as refusal:
        if refusal.status != 404:
            raise
