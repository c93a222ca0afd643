"""The route that brings a dropped table back."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from gateway.management.context import CallerDep, DeletionDep, Order, RuntimeDep
from gateway.management.idempotency import IdempotencyDep
from gateway.management.views import RestoreView
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.service import restores
from lifecycle.service.restores import RestoreRequest

router = APIRouter(prefix="/deletions", tags=["deletions"])


class RestoreOrder(Order):
    new_name: str | None = Field(default=None, alias="as", description="NAME or NAMESPACE.NAME")
    on_conflict: Literal["fail", "skip", "replace"] = "fail"


@router.post("/{deletion_id}/restore")
def restore(
    runtime: RuntimeDep,
    caller: CallerDep,
    deletion: DeletionDep,
    order: RestoreOrder,
    once: IdempotencyDep = NO_KEY,
) -> RestoreView:
    """Restore a table or a view, or a namespace without its contents, which `left_in_bin` counts.

    A damaged table is restored too, since it would otherwise expire. `inspection` says what is missing.
    """
    request = RestoreRequest(order.new_name, order.on_conflict, order.dry_run)
    return RestoreView.of_result(restores.restore(runtime, caller, deletion, request, once))
