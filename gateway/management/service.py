"""Routes for the service as a whole: sweeping now, and pausing all purging."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gateway.access.roles import Right
from gateway.management.context import Calling, Order, Running
from gateway.management.keyed import NO_KEY, Keyed
from lifecycle import pausing
from workers.jobs import decisions
from workers.jobs.sweep import preview, send_due, sweep
from workers.reconciler import reconcile
from workers.stocktaking import take_stock

router = APIRouter(tags=["service"])


class SweepView(BaseModel):
    created: int
    sent: int
    cancelled: int
    leases_expired: int
    reconciled: int


class PauseOrder(Order):
    reason: str | None = Field(default=None, max_length=2000)


class PauseView(BaseModel):
    paused: bool
    since: datetime | None = None
    paused_by: str | None = None
    reason: str | None = None


@router.post("/sweep")
def sweep_now(
    runtime: Running, caller: Calling, order: Order | None = None, once: Keyed = NO_KEY
) -> SweepView:
    """Do now what the schedule does anyway: reconcile, make jobs for what is due, and send them."""
    caller.require(Right.OPERATE)
    if order and order.dry_run:
        return SweepView(reconciled=0, **vars(preview(runtime)))
    once.finish()  # A repeat sweeps again, which the schedule would do anyway.
    return SweepView(reconciled=reconcile(runtime) + take_stock(runtime), **vars(sweep(runtime)))


@router.get("/pause")
def show_pause(runtime: Running, caller: Calling) -> PauseView:
    caller.scopes(Right.VIEW)
    paused = pausing.current_pause(runtime.ledger)
    # The reason may well name what lies outside a caller's scope.
    return PauseView(
        paused=paused is not None, **(paused.as_values() if paused and caller.may(Right.VIEW) else {})
    )


@router.post("/pause")
def pause(
    runtime: Running, caller: Calling, order: PauseOrder | None = None, once: Keyed = NO_KEY
) -> PauseView:
    """No purge begins, and a running one stops before its next batch."""
    caller.require(Right.PAUSE)
    order = order or PauseOrder()
    if not order.dry_run:
        once.transact(runtime.ledger, lambda moment: pausing.pause(moment, caller.name, order.reason))
    return show_pause(runtime, caller)


@router.post("/resume")
def resume(runtime: Running, caller: Calling, order: Order | None = None, once: Keyed = NO_KEY) -> PauseView:
    caller.require(Right.ADMINISTER)
    if not (order and order.dry_run):
        once.transact(runtime.ledger, lambda moment: decisions.resume(moment, caller.name))
        send_due(runtime)
    return show_pause(runtime, caller)
