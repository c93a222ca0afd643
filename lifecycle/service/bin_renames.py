"""Restoring a table or view by renaming it out of the bin's namespace, with the caller's own credentials.

It is an ordinary `restore`. The upstream's leave to rename takes the place of a role in Icebin.
"""

from dataclasses import dataclass

from lifecycle.access.roles import Caller, Grant, Role
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput, NotFound, Refused
from lifecycle.idempotency.writes import Idempotency
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import Kind, Namespace, TableName, dotted
from lifecycle.rules.assessment import assess
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.service.bin_namespace import CallersBin, is_offered
from lifecycle.service.live_tables import RuleEnforcer, TableChange, identify_vendor
from lifecycle.service.restores import RestoreRequest, earlier_result, restore
from lifecycle.states import State
from lifecycle.upstream import vendors
from lifecycle.upstream.client import Catalog


class NotInBin(NotFound):
    """The bin has no such name, or the caller may not see it. Nothing may tell the two apart."""

    def __init__(self, kind: Kind, name: TableName) -> None:
        super().__init__(f"{kind.title()} does not exist: {name}")


class NoSuchDestination(NotFound):
    """The namespace to restore into does not exist."""


@dataclass(frozen=True)
class Rename:
    """A client's rename of a name in the bin."""

    source: TableName
    # None is the namespace from which it was dropped.
    namespace: Namespace | None
    name: str
    actor: str


def restore_by_rename(runtime: Runtime, bin: CallersBin, rename: Rename, idempotency: Idempotency) -> None:
    """Restore what the rename's source names, if the upstream lets the caller read it and rename it."""
    if (deletion := bin.deletion_named(rename.source.name)) is None:
        raise NotInBin(bin.kind, rename.source)
    target = TableName(rename.namespace or deletion.namespace, rename.name)
    if idempotency.earlier and _may_have_landed(bin.catalog, deletion, target):
        if earlier_result(runtime, idempotency.earlier, deletion, target):
            return
        deletion = assess(runtime.ledger, runtime.ledger.current(deletion), utc_now())
    if not bin.locate(deletion):
        raise NotInBin(bin.kind, rename.source)
    _require_offered(deletion)
    _require_usable(runtime, bin.catalog, deletion, target, rename.actor)
    operator = Caller(rename.actor, (Grant(Role.OPERATOR, Scope()),))
    request = RestoreRequest(str(target), credentials=bin.catalog.credentials, cancels_order=False)
    try:
        restore(runtime, operator, deletion, request, idempotency)
    except Refused as refusal:
        raise _for_any_caller(refusal, deletion, target) from None


def _may_have_landed(catalog: Catalog, deletion: Deletion, target: TableName) -> bool:
    """Tell whether a repeat may find its work done. Raise if the upstream now refuses the caller."""
    found = catalog.find(target, deletion.kind)
    has_arrived = found is not None and found.uuid == deletion.uuid
    return has_arrived or deletion.state in (State.RESTORING, State.RESTORED)


def _require_offered(deletion: Deletion) -> None:
    if not is_offered(deletion):
        why = "An operator has ordered its purge" if deletion.ordered_by else "It has expired"
        raise NotFound(f"{deletion} is no longer in the bin. {why}. See: icebin show {deletion.ref}")


def _require_usable(
    runtime: Runtime, catalog: Catalog, deletion: Deletion, target: TableName, actor: str
) -> None:
    """Raise if a rename of a live table to the target would be refused."""
    if vendors.may_be_qualified(target.name) and identify_vendor(catalog).has_branches:
        raise BadInput(f"A restore stays on its branch, so it cannot use a name like {target.name!r}.")
    # An operator's restore creates it again, which a caller whose rename is then refused must not cause.
    if catalog.namespace_properties(target.namespace) is None:
        raise NoSuchDestination(
            f"Namespace does not exist: {dotted(target.namespace)}. Create it, or restore into another."
        )
    if target != deletion.table:
        RuleEnforcer(runtime, catalog, deletion.kind, lambda: actor, TableChange("rename", [target])).apply()


def _for_any_caller(refusal: Refused, deletion: Deletion, target: TableName) -> Exception:
    """Reword a refusal that was written for an operator, who may be told of other tables."""
    match refusal.code:
        case "name-taken":
            return Refused(f"{target} already exists. Restore it under another name.", code=refusal.code)
        case "twin-is-live":
            return Refused(
                f"{deletion} lives on under another name, so it cannot be restored. An admin can tell which.",
                code=refusal.code,
            )
        case "expired" | "restored" | "purging" | "purged" | "missing-upstream":
            return NotFound(f"{deletion} is no longer in the bin. See: icebin show {deletion.ref}")
    return refusal
