"""Dropping a namespace. One that holds only parked objects must go as an empty one would."""

from contextlib import suppress

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.dropping import Drop, abort, record_intent, record_parked
from lifecycle.errors import IcebinError, NotFound, Unavailable
from lifecycle.ledger.reading import Reader
from lifecycle.ledger.store import Ledger
from lifecycle.names import VAULT, Kind, Namespace, TableName, parked_id
from lifecycle.redaction import redacted
from lifecycle.states import State
from lifecycle.upstream.client import Catalog, is_absence, is_missing_metadata
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

# The `damage` of a deletion whose entry Icebin itself removed from the upstream.
ENTRY_REMOVED = "its metadata file was missing, so its entry was removed when its namespace was dropped"


def drop_namespace(ledger: Ledger, request: Drop) -> Deletion:
    caller, namespace = request.catalog, request.table.levels
    try:
        properties = caller.namespace_properties(namespace)
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        properties = {}  # The right to drop need not include the right to read.
    if properties is None:
        raise NotFound(f"There is no namespace {request.table}.")
    deletion = record_intent(ledger, request, None, properties=redacted(properties))
    try:
        _drop_upstream(ledger, caller, namespace)
    except IcebinError as error:
        if not (isinstance(error, UpstreamDown) and error.sent):
            abort(ledger, deletion, error)
        raise
    return record_parked(ledger, deletion, None)


def is_superseded(ledger: Reader, deletion: Deletion) -> bool:
    """Whether a later drop explains the namespace's absence, which is the only trace that a drop leaves."""
    later = select(Deletion.id).where(
        Deletion.namespace == deletion.namespace,
        Deletion.name == deletion.name,
        Deletion.kind == Kind.NAMESPACE,
        Deletion.prefix == deletion.prefix,
        Deletion.deleted_at >= deletion.deleted_at,
        col(Deletion.state).in_([State.RETAINED, State.PURGING, State.PURGED]),
    )
    return deletion.kind is Kind.NAMESPACE and ledger.first(later) is not None


def _drop_upstream(ledger: Ledger, caller: Catalog, namespace: Namespace) -> None:
    try:
        return caller.drop_namespace(namespace)
    except UpstreamRefused as refusal:
        # "Not empty" is said only to a caller who may drop it, so only then is the service credential used.
        not_empty = refusal.status == 409 or refusal.type == "NamespaceNotEmptyException"
        if not not_empty or not _clear_out(ledger, caller.upstream.catalog(caller.prefix), namespace):
            raise
    try:
        return caller.drop_namespace(namespace)
    except UpstreamRefused as refusal:
        # On some catalogs a namespace that was never created as such goes with its last table.
        if not is_absence(refusal):
            raise


def _clear_out(ledger: Ledger, service: Catalog, namespace: Namespace) -> bool:
    """Move the parked objects to the vault, if they are all that the namespace holds."""
    try:
        held = [
            (kind, name)
            for kind in (Kind.TABLE, Kind.VIEW)
            for name in service.entries_if_any(namespace, kind)
        ]
        if not held or not all(parked_id(name.name) for _, name in held) or any(service.children(namespace)):
            return False
        if service.namespace_properties(VAULT) is None:
            with suppress(UpstreamRefused):  # Another drop may just have made it. If not, the renames say so.
                service.create_namespace(VAULT, {"comment": "Icebin keeps dropped tables here. Leave it be."})
        for kind, name in held:
            _move(ledger, service, name, kind)
    except (UpstreamRefused, UpstreamDown) as error:
        raise Unavailable(
            f"The namespace holds only dropped tables or views, but Icebin's service credential could not "
            f"move them aside. {error}"
        ) from error
    return True


def _move(ledger: Ledger, service: Catalog, name: TableName, kind: Kind) -> None:
    try:
        service.rename(name, TableName(VAULT, name.name), kind)
    except UpstreamRefused as refusal:
        # A restore or a purge may have taken it meanwhile.
        if refusal.status == 404 and not service.find(name, kind):
            return
        if not (is_missing_metadata(refusal) and _points_to_recorded_file(ledger, name, refusal)):
            raise
        # As after Spark's own purge: all that is left is a pointer to nothing, and the ledger has a copy.
        service.drop_entry(name, kind)


def _points_to_recorded_file(ledger: Ledger, parked: TableName, refusal: UpstreamRefused) -> bool:
    deletion = ledger.get(Deletion, parked_id(parked.name) or "")
    location = deletion.metadata_location if deletion else None
    return location is not None and location.rpartition("/")[2] in refusal.reason
