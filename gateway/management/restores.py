"""The route that brings a dropped table back."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from gateway.management.context import Addressed, Calling, Order, Running
from gateway.management.keyed import Keyed
from gateway.management.keyed_restores import answer_again, tied_to_key
from gateway.management.views import DeletionView, LeftInBin, RestoreView
from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.errors import IcebinError, Refused
from lifecycle.idempotency.writes import NO_KEY, Once
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import utc_now
from lifecycle.names import Kind, TableName, dotted, parse_dotted
from lifecycle.queries.namespace_contents import count_retained
from lifecycle.references.inspection import Inspection, inspect
from lifecycle.references.twins import TwinCheck, live_twin
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.service import drops, restores
from lifecycle.service.namespace_restores import last_drop, missing_namespaces, recreate, what_is_lost
from lifecycle.states import State
from lifecycle.text.words import plural
from lifecycle.upstream import warehouses
from lifecycle.upstream.entries import Entry

router = APIRouter(prefix="/deletions", tags=["deletions"])

# The refusals by which a policy keeps a live table from being replaced.
_NO_DROP = ("erase-within", "protected")


class RestoreOrder(Order):
    new_name: str | None = Field(default=None, alias="as", description="NAME or NAMESPACE.NAME")
    on_conflict: Literal["fail", "skip", "replace"] = "fail"


@router.post("/{deletion_id}/restore")
def restore(
    runtime: Running, caller: Calling, deletion: Addressed, order: RestoreOrder, once: Keyed = NO_KEY
) -> RestoreView:
    """Restore a table or a view, or a namespace without its contents, which `left_in_bin` counts.

    A damaged table is restored too, since it would otherwise expire. `inspection` says what is missing.
    """
    caller.require(Right.OPERATE, deletion.scope)
    # Counted first, so that a failure to count cannot follow a restore that took effect.
    left = _left_in_bin(runtime, deletion)
    try:
        return _restore(runtime, caller, deletion, order, once).model_copy(update={"left_in_bin": left})
    except Refused as refusal:
        if left and refusal.code == "name-taken":
            refusal.args = (f"{refusal}. To restore what was in it instead: {left.command}",)
        raise


def _restore(
    runtime: Runtime, caller: Caller, deletion: Deletion, order: RestoreOrder, once: Once
) -> RestoreView:
    ledger, catalog, actor = runtime.ledger, runtime.upstream.catalog(deletion.prefix), caller.name
    target = _target(deletion, order.new_name)
    caller.require(Right.OPERATE, deletion.changed(namespace=target.namespace, name=target.name).scope)
    if once.earlier:
        if again := answer_again(runtime, once.earlier, deletion, target):
            return again
        deletion = ledger.current(deletion)

    def left_alone(result: str, name: TableName) -> RestoreView:
        once.finish(result=result, target=name.to_json())
        return RestoreView.of(deletion, result=result, target=name.to_json())

    if (
        deletion.state is State.RESTORED
        and (was := deletion.restore_target)
        and (was == target or not order.new_name)
        and caller.may(Right.VIEW, deletion.changed(namespace=was.namespace, name=was.name).scope)
    ):
        if not restores.is_under(catalog, deletion, was):
            raise Refused(
                f"{deletion} was restored as {was}, but has been dropped or renamed since. "
                "See: icebin list --all",
                code="restored",
            )
        return left_alone("already-restored", was)
    parked = restores.check(catalog, deletion, target, utc_now())
    in_the_way, its_uuid = None, None
    if occupant := restores.occupant(catalog, target, deletion.kind):
        if order.on_conflict == "skip":
            return left_alone("skipped", target)
        if order.on_conflict == "fail" or occupant is Kind.NAMESPACE:
            raise restores.name_taken(deletion, target)
        in_the_way = drops.Drop(
            catalog, target, actor, actor_verified=True, kind=occupant, at_least=restores.DISPLACED_WINDOW
        )
        in_the_way, its_uuid = tied_to_key(ledger, once, deletion, in_the_way)
    inspection = Inspection()
    if deletion.kind is Kind.TABLE:
        _refuse_beside_twin(runtime, caller, deletion, parked.entry, leaving=target if occupant else None)
        inspection = inspect(runtime.storage, parked.entry)
    missing = missing_namespaces(catalog, target.namespace)
    warnings = [
        what_is_lost(namespace, last_drop(ledger, deletion.prefix, namespace, runtime.upstream))
        for namespace in missing
    ]
    if deletion.kind is Kind.NAMESPACE:
        warnings.append(what_is_lost(target.levels, deletion))
    replaced: Deletion | None = None
    displacing = f"dropping the {occupant} that is now {target}"

    def make_room() -> None:
        nonlocal replaced
        for namespace in missing:
            with _as_first_step(deletion, f"creating the namespace {dotted(namespace)}"):
                recreate(ledger, catalog, namespace, actor)
        if in_the_way:
            with _as_first_step(deletion, displacing):
                replaced = drops.drop(ledger, in_the_way)

    def with_key(moment: Moment) -> ChangeSet:
        return once.intend(moment, occupant=its_uuid, inspection=inspection.model_dump(), warnings=warnings)

    if not order.dry_run:
        try:
            deletion = restores.restore(
                ledger, catalog, deletion, parked.name, target, actor, make_room, with_key
            )
        except IcebinError as error:
            if error.code == "name-taken" and order.on_conflict == "skip":
                return left_alone("skipped", target)
            _add_context(error, deletion, inspection, replaced)
            raise
    elif in_the_way:
        with _as_first_step(deletion, displacing):
            replaced = drops.preview(ledger, in_the_way, utc_now())
    return RestoreView.of(
        deletion,
        result="would-restore" if order.dry_run else "restored",
        target=target.to_json(),
        inspection=inspection,
        replaced=DeletionView.of(replaced) if replaced else None,
        warnings=warnings,
    )


def _target(deletion: Deletion, new_name: str | None) -> TableName:
    if new_name is None:
        return deletion.table
    *namespace, name = parse_dotted(new_name)
    return TableName(tuple(namespace) or deletion.namespace, name)


def _left_in_bin(runtime: Runtime, deletion: Deletion) -> LeftInBin | None:
    if deletion.kind is not Kind.NAMESPACE:
        return None
    if not (counts := count_retained(runtime.ledger, runtime.upstream, deletion)):
        return None
    where = [] if deletion.warehouse == warehouses.DEFAULT else ["--warehouse", deletion.warehouse]
    return LeftInBin(
        tables=counts[Kind.TABLE],
        views=counts[Kind.VIEW],
        namespaces=counts[Kind.NAMESPACE],
        command=shlex.join(["icebin", "restore", "--namespace", str(deletion), *where]),
    )


@contextmanager
def _as_first_step(deletion: Deletion, step: str) -> Iterator[None]:
    """Turn the error of a step that a restore needs first into an error of that restore."""
    try:
        yield
    except IcebinError as error:
        beside = " It can have another name instead, with --as NEW_NAME." if error.code in _NO_DROP else ""
        error.args = (f"{deletion} stays in the bin, since restoring it takes {step}.{beside} {error}",)
        # Only the step may still take effect, as its own message says.
        error.unsettled = False
        raise


def _add_context(
    error: IcebinError, deletion: Deletion, found: Inspection, replaced: Deletion | None
) -> None:
    """Add to the error of a restore what its answer would have told."""
    message = str(error)
    if error.unsettled and found.damaged_files:
        message = f"{deletion} has {plural(found.damaged_files, 'file')} missing or unreadable. {message}"
    if replaced:
        message = (
            f"{message.rstrip('.')}. The {replaced.kind} that was {replaced} had already been dropped to "
            f"make room, so the name now means that one. To try again, give the id {deletion.ref}. "
            f"To bring that one back: icebin restore {replaced.ref}"
        )
    error.args = (message,)


def _refuse_beside_twin(
    runtime: Runtime, caller: Caller, deletion: Deletion, entry: Entry, leaving: TableName | None
) -> None:
    check = TwinCheck(runtime.storage, entry)
    if not (twin := live_twin(runtime.ledger, runtime.upstream, deletion, but=leaving, is_twin=check)):
        return
    if not caller.may(Right.VIEW, Scope(None, twin.namespace)):
        message = (
            f"{deletion} lives on under another name, so it cannot be restored. An admin can tell which."
        )
        raise Refused(message, code="twin-is-live")
    finding = f"{deletion} lives on as {twin}, which has the same UUID and files."
    if check.unreadable:
        finding = (
            f"{deletion} may live on as {twin}, which has the same UUID. Their files could not be compared: "
            f"{check.unreadable.rstrip('.')}."
        )
    raise Refused(
        f"{finding} Side by side, each one's maintenance would delete the files that they share. "
        f"To restore it, first: icebin drop {shlex.quote(str(twin))}",
        code="twin-is-live",
    )
