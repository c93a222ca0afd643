"""Removes a dropped namespace from the upstream, where one with only parked objects must go as if empty.

`lifecycle.service.drops` records the drop before and after.
"""

from collections.abc import Iterator
from contextlib import suppress

from sqlmodel import col, select

from lifecycle.deletion import ENTRY_REMOVED, Deletion, audit_note_for
from lifecycle.eligibility import is_purge_forbidden
from lifecycle.errors import Refused, Unavailable
from lifecycle.ledger.changes import AuditedRefusal, ChangeSet, update
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, Transaction
from lifecycle.names import VAULT, Kind, Namespace, TableName, fold_case, parked_id
from lifecycle.rules.assessment import assess
from lifecycle.states import State
from lifecycle.text.formatting import format_time, plural
from lifecycle.upstream.client import Catalog, is_absence, is_missing_metadata
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from lifecycle.upstream.parking import find_parked, move_to_vault

_NOT_EMPTY = "NamespaceNotEmptyException"
# An audit entry counts all that is moved to the vault, and lists so many.
_IDS_AUDITED = 1000
# To explain a refusal, Icebin loads so many dropped views at most, and names so many.
_VIEWS_LOADED, _VIEWS_NAMED = 200, 10


def remove_namespace(ledger: Ledger, caller: Catalog, drop: Deletion) -> None:
    """Drop the namespace at the upstream. If only parked objects prevent that, move them to the vault."""
    namespace, service = drop.table.levels, caller.as_service()
    try:
        return caller.drop_namespace(namespace)
    except UpstreamRefused as refusal:
        # "Not empty" is said only to a caller who may drop it, so only then is the service credential used.
        if refusal.status != 409 and refusal.type != _NOT_EMPTY:
            raise
        if (moved := _move_parked_to_vault(ledger, service, drop)) == 0:
            _raise_if_views_block(ledger, service, drop, refusal)
        if not moved:
            raise
    try:
        return caller.drop_namespace(namespace)
    except UpstreamRefused as refusal:
        # On some catalogs a namespace that was never created as such goes with its last table.
        if not is_absence(refusal):
            _raise_if_views_block(ledger, service, drop, refusal)
            raise


def is_superseded(ledger: Reader, deletion: Deletion) -> bool:
    """Tell whether a later drop of this namespace explains its absence.

    Absence is the only trace that a namespace's drop leaves at the upstream.
    """
    later = select(Deletion.id).where(
        Deletion.namespace == deletion.namespace,
        Deletion.name == deletion.name,
        Deletion.kind == Kind.NAMESPACE,
        Deletion.prefix == deletion.prefix,
        Deletion.deleted_at >= deletion.deleted_at,
        col(Deletion.state).in_([State.RETAINED, State.PURGING, State.PURGED]),
    )
    return deletion.kind is Kind.NAMESPACE and ledger.first(later) is not None


def _move_parked_to_vault(ledger: Ledger, service: Catalog, drop: Deletion) -> int | None:
    """Move the parked objects to the vault, and count them. Return None if anything else is there."""
    namespace = drop.table.levels
    try:
        parked = [
            (kind, name)
            for kind in (Kind.TABLE, Kind.VIEW)
            for name in service.entries_if_any(namespace, kind)
        ]
        if not all(parked_id(name.name) for _, name in parked) or any(service.children(namespace)):
            return None
        if parked and service.namespace_properties(VAULT) is None:
            with suppress(UpstreamRefused):  # Another drop may just have made it. If not, the renames say so.
                service.create_namespace(VAULT, {"comment": "Icebin keeps dropped tables here. Leave it be."})
        if parked:
            ids = [parked_id(name.name) for _, name in parked]
            ledger.write(
                audit_note_for(
                    drop, "drop.clearing", drop.deleted_by, count=len(ids), moves=ids[:_IDS_AUDITED]
                )
            )
        for kind, name in parked:
            _move_or_remove(ledger, service, drop, name, kind)
    except (UpstreamRefused, UpstreamDown) as error:
        raise Unavailable(
            f"The namespace holds only dropped tables or views, but Icebin's service credential could not "
            f"move them aside. {error}"
        ) from error
    return len(parked)


def _move_or_remove(ledger: Ledger, service: Catalog, drop: Deletion, name: TableName, kind: Kind) -> None:
    try:
        move_to_vault(service, name, kind)
    except UpstreamRefused as refusal:
        # A restore or a purge may have taken it meanwhile.
        if refusal.status == 404 and not service.find(name, kind):
            return
        deletion = ledger.get(Deletion, parked_id(name.name) or "")
        if not (deletion and is_missing_metadata(refusal) and _names_recorded_file(refusal, deletion)):
            raise
        # As after Spark's own purge: all that is left is a pointer to nothing, and the ledger has a copy.
        _remove_entry(ledger, service, drop, deletion, name)


def _names_recorded_file(refusal: UpstreamRefused, deletion: Deletion) -> bool:
    location = deletion.metadata_location
    return location is not None and location.rpartition("/")[2] in refusal.reason


def _remove_entry(
    ledger: Ledger, service: Catalog, drop: Deletion, deletion: Deletion, name: TableName
) -> None:
    """Remove a parked entry that cannot be moved, unless a hold or a minimum keeps it.

    The check and the mark are one change set, so a hold comes either before the removal or after its record.
    """

    def noted(action: str) -> ChangeSet:
        return audit_note_for(deletion, action, drop.deleted_by, metadata_location=deletion.metadata_location)

    def mark(transaction: Transaction) -> ChangeSet:
        current = transaction.current(deletion)
        _require_removable(assess(transaction, current, transaction.now), drop, transaction)
        return update(current, damage=ENTRY_REMOVED) + noted("entry.removing")

    def unmark(transaction: Transaction) -> ChangeSet:
        return update(transaction.current(deletion), damage=deletion.damage) + noted("entry.kept")

    ledger.transact(mark)
    try:
        service.drop_entry(name, deletion.kind)
    except UpstreamRefused as refusal:
        if not is_absence(refusal):
            ledger.transact(unmark)
            raise
    except UpstreamDown as failure:
        if not failure.sent:
            ledger.transact(unmark)
        raise
    ledger.write(noted("entry.removed"))


def _require_removable(deletion: Deletion, drop: Deletion, transaction: Transaction) -> None:
    stuck = (
        f"The namespace {drop} was not dropped: it holds the dropped {deletion.kind} {deletion}, which the "
        "upstream cannot move aside because its metadata file is missing"
    )
    if deletion.state not in (State.RETAINED, State.PURGING):
        raise Unavailable(f"{stuck}, and which is {deletion.state}. Try again later.")
    if is_purge_forbidden(deletion, transaction.now):
        # The client is any user of the catalog, so it is not told the case.
        code = "held" if deletion.held else "minimum"
        why = (
            "is under a legal hold"
            if deletion.held
            else f"must be kept until {format_time(deletion.keep_until)}"
        )
        message = (
            f"{stuck}, and which {why}. Put {deletion.metadata_location} back from a backup, then drop "
            f"the namespace again. See: icebin show {deletion.ref}"
        )
        record = audit_note_for(deletion, "drop.refused", drop.deleted_by, why=code, message=message)
        raise AuditedRefusal(message, code=code, record=record)


def _raise_if_views_block(ledger: Reader, service: Catalog, drop: Deletion, refusal: UpstreamRefused) -> None:
    """Raise an error that names the dropped views for which an empty namespace was refused, if there are any.

    Some catalogs keep a namespace for as long as any version of any view has it as its default namespace.
    """
    if refusal.type != _NOT_EMPTY:
        return
    namespace = fold_case(drop.table.levels)
    dropped = select(Deletion).where(
        col(Deletion.closed_at).is_(None), Deletion.prefix == drop.prefix, Deletion.kind == Kind.VIEW
    )
    own_first = dropped.order_by(
        col(Deletion.namespace) != drop.table.levels, col(Deletion.deleted_at).desc()
    )
    views = []
    with suppress(UpstreamRefused, UpstreamDown):
        for view in ledger.all(own_first.limit(_VIEWS_LOADED)):
            parked = find_parked(service, view)
            if parked and namespace in map(fold_case, _default_namespaces(parked.entry)):
                views.append(view)
    if not views:
        return
    named, more = views[:_VIEWS_NAMED], len(views) - _VIEWS_NAMED
    raise Refused(
        f"The upstream refuses to drop the namespace {drop}, which is the default namespace of "
        f"{plural(len(views), 'view')} in Icebin's bin: {', '.join(map(str, named))}"
        f"{f' and {more} more' if more > 0 else ''}. Wait for their expiry, or first run: "
        + "; ".join(f"icebin purge {view.ref} --early" for view in named),
        code="not-empty",
    )


def _default_namespaces(view: Entry) -> Iterator[Namespace]:
    versions = view.metadata.get("versions")
    for version in versions if isinstance(versions, list) else ():
        match version:
            case {"default-namespace": list(levels)}:
                yield tuple(map(str, levels))
