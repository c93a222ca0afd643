"""The route that brings a dropped table back."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from gateway.management.context import Actor, Addressed, Order, Running
from gateway.management.views import DeletionView, RestoreView
from lifecycle import dropping, restoring
from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.ledger.store import utc_now
from lifecycle.names import Kind, TableName
from lifecycle.states import State
from workers.inspection import Inspection, inspect
from workers.runtime import Runtime
from workers.survey.twins import live_twin

router = APIRouter(prefix="/deletions", tags=["deletions"])


class RestoreOrder(Order):
    new_name: str | None = Field(default=None, alias="as", description="NAME or NAMESPACE.NAME")
    on_conflict: Literal["fail", "skip", "replace"] = "fail"


@router.post("/{deletion_id}/restore")
def restore(runtime: Running, actor: Actor, deletion: Addressed, order: RestoreOrder) -> RestoreView:
    """A damaged table is restored too, since it would otherwise expire. `inspection` says what is missing."""
    named = order.new_name is not None
    target = TableName.parse(order.new_name or "", within=deletion.namespace) if named else deletion.table

    def view(result: str, of: Deletion = deletion, **more: Any) -> RestoreView:
        return RestoreView.of(of, None, result=result, **({"target": target.to_json()} | more))

    if deletion.state is State.RESTORED and (was := deletion.restore_target) and (was == target or not named):
        return view("already-restored", target=was.to_json())
    catalog = runtime.upstream.catalog(deletion.prefix)
    parked = restoring.check(catalog, deletion, target, utc_now())
    occupant = restoring.occupant(catalog, target)
    if occupant and order.on_conflict == "skip":
        return view("skipped")
    if occupant and order.on_conflict == "fail":
        raise restoring.name_taken(deletion, target)
    _refuse_beside_twin(runtime, deletion, leaving=target if occupant else None)
    inspection = inspect(runtime.storage, parked.entry) if deletion.kind is Kind.TABLE else Inspection()
    make_room = occupant and dropping.Drop(catalog, target, actor, actor_verified=True, kind=occupant)
    if order.dry_run:
        replaced = make_room and DeletionView.of(dropping.preview(runtime.ledger, make_room, utc_now()))
        return view("would-restore", inspection=inspection, replaced=replaced)
    made_room: list[Deletion] = []
    restored = restoring.restore(
        runtime.ledger,
        catalog,
        deletion,
        parked.name,
        target,
        actor,
        prepare=lambda: made_room.append(dropping.drop(runtime.ledger, make_room)) if make_room else None,
    )
    replaced = DeletionView.of(made_room[0]) if made_room else None
    return view("restored", restored, inspection=inspection, replaced=replaced)


def _refuse_beside_twin(runtime: Runtime, deletion: Deletion, leaving: TableName | None) -> None:
    twin = live_twin(runtime.ledger, runtime.upstream, deletion, but=leaving)
    if twin:
        raise Refused(
            f"{deletion} lives on as {twin}, which has the same UUID and files. Side by side, each one's "
            f"maintenance would delete the other's files. To restore it, first: icebin drop {twin}",
            code="twin-is-live",
        )
