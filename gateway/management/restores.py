"""The route that brings a dropped table back."""

import shlex
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from gateway.access.roles import Caller, Right
from gateway.management.context import Addressed, Calling, Order, Running
from gateway.management.keyed import NO_KEY, Keyed
from gateway.management.keyed_restores import answer_again, tied_to_key
from gateway.management.views import DeletionView, RestoreView
from lifecycle import dropping, restoring
from lifecycle.deletion import Deletion
from lifecycle.errors import IcebinError, Refused
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import utc_now
from lifecycle.names import Kind, TableName, parse_dotted
from lifecycle.namespace_restores import last_drop, missing_namespaces, recreate, what_is_lost
from lifecycle.scopes import Scope
from lifecycle.states import State
from workers.inspection import Inspection, inspect
from workers.runtime import Runtime
from workers.survey.twins import live_twin

router = APIRouter(prefix="/deletions", tags=["deletions"])


class RestoreOrder(Order):
    new_name: str | None = Field(default=None, alias="as", description="NAME or NAMESPACE.NAME")
    on_conflict: Literal["fail", "skip", "replace"] = "fail"


@router.post("/{deletion_id}/restore")
def restore(
    runtime: Running, caller: Calling, deletion: Addressed, order: RestoreOrder, once: Keyed = NO_KEY
) -> RestoreView:
    """A damaged table is restored too, since it would otherwise expire. `inspection` says what is missing."""
    caller.require(Right.OPERATE, deletion.scope)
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
        if not restoring.is_under(catalog, deletion, was):
            raise Refused(
                f"{deletion} was restored as {was}, but has been dropped or renamed since. "
                "See: icebin list --all",
                code="restored",
            )
        return left_alone("already-restored", was)
    parked = restoring.check(catalog, deletion, target, utc_now())
    in_the_way, its_uuid = None, None
    if occupant := restoring.occupant(catalog, target, deletion.kind):
        if order.on_conflict == "skip":
            return left_alone("skipped", target)
        if order.on_conflict == "fail" or occupant is Kind.NAMESPACE:
            raise restoring.name_taken(deletion, target)
        in_the_way = dropping.Drop(catalog, target, actor, actor_verified=True, kind=occupant)
        in_the_way, its_uuid = tied_to_key(ledger, once, deletion, in_the_way)
    inspection = Inspection()
    if deletion.kind is Kind.TABLE:
        _refuse_beside_twin(runtime, caller, deletion, leaving=target if occupant else None)
        inspection = inspect(runtime.storage, parked.entry)
    missing = missing_namespaces(catalog, target.namespace)
    warnings = [
        what_is_lost(namespace, last_drop(ledger, deletion.prefix, namespace)) for namespace in missing
    ]
    if deletion.kind is Kind.NAMESPACE:
        warnings.append(what_is_lost(target.levels, deletion))
    replaced: Deletion | None = None

    def make_room() -> None:
        nonlocal replaced
        for namespace in missing:
            recreate(ledger, catalog, namespace, actor)
        replaced = dropping.drop(ledger, in_the_way) if in_the_way else None

    def with_key(moment: Moment) -> ChangeSet:
        return once.intend(moment, occupant=its_uuid, inspection=inspection.model_dump(), warnings=warnings)

    if order.dry_run:
        replaced = dropping.preview(ledger, in_the_way, utc_now()) if in_the_way else None
    else:
        try:
            deletion = restoring.restore(
                ledger, catalog, deletion, parked.name, target, actor, make_room, with_key
            )
        except IcebinError as error:
            if replaced:
                error.args = (f"{str(error).rstrip('.')}. {_where_it_went(replaced)}",)
            raise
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


def _where_it_went(replaced: Deletion) -> str:
    return (
        f"The {replaced.kind} that was {replaced} had already been dropped to make room. "
        f"To bring that one back: icebin restore {replaced.ref}"
    )


def _refuse_beside_twin(
    runtime: Runtime, caller: Caller, deletion: Deletion, leaving: TableName | None
) -> None:
    twin = live_twin(runtime.ledger, runtime.upstream, deletion, but=leaving)
    if twin and not caller.may(Right.VIEW, Scope(None, twin.namespace)):
        message = (
            f"{deletion} lives on under another name, so it cannot be restored. An admin can tell which."
        )
        raise Refused(message, code="twin-is-live")
    if twin:
        raise Refused(
            f"{deletion} lives on as {twin}, which has the same UUID and files. Side by side, each one's "
            "maintenance would delete the other's files. "
            f"To restore it, first: icebin drop {shlex.quote(str(twin))}",
            code="twin-is-live",
        )
