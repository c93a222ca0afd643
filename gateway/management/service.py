"""Routes for the service as a whole: sweeping now, and pausing all purging."""

from collections.abc import Collection
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field
from sqlmodel import col, select

from gateway.management.context import Calling, Order, Running
from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.keyed import Keyed
from lifecycle.access.roles import Caller, Right
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.store import utc_now
from lifecycle.rules import effects, pausing
from lifecycle.runtime import Runtime
from lifecycle.service.reconcile import reconcile
from lifecycle.service.stocktaking import take_stock
from workers.jobs import decisions
from workers.jobs.job import Job
from workers.jobs.states import STUCK, JobState
from workers.jobs.sweep import preview, send_due, sweep

router = APIRouter(tags=["service"])


class SweepView(BaseModel):
    created: int
    sent: int
    cancelled: int
    leases_expired: int
    reconciled: int
    effects: EffectsView | None = Field(default=None, description="In a dry run, what it would purge.")


class PauseOrder(Order):
    reason: str | None = Field(default=None, max_length=2000)


class PauseView(BaseModel):
    paused: bool
    since: datetime | None = None
    paused_by: str | None = None
    reason: str | None = None


class ResumeView(PauseView):
    effects: EffectsView | None = Field(default=None, description="In a dry run, what it would purge.")


@router.post("/sweep")
def sweep_now(
    runtime: Running, caller: Calling, order: PreviewedOrder | None = None, once: Keyed = NO_KEY
) -> SweepView:
    """Do now what the schedule does anyway: reconcile, make jobs for what is due, and send them."""
    caller.require(Right.OPERATE)
    if order and order.dry_run:
        is_paused, unaffected = pausing.current_pause(runtime.ledger), {*STUCK, JobState.RUNNING}
        due = None if is_paused else _due(runtime, caller, order, unaffected)
        return SweepView(reconciled=0, effects=due, **vars(preview(runtime)))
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
def resume(
    runtime: Running, caller: Calling, order: PreviewedOrder | None = None, once: Keyed = NO_KEY
) -> ResumeView:
    caller.require(Right.ADMINISTER)
    if order and order.dry_run:
        state = show_pause(runtime, caller)
        return ResumeView(
            **dict(state), effects=_due(runtime, caller, order, STUCK) if state.paused else None
        )
    once.transact(runtime.ledger, lambda moment: decisions.resume(moment, caller.name))
    send_due(runtime)
    return ResumeView(**dict(show_pause(runtime, caller)))


def _due(runtime: Runtime, caller: Caller, order: Order, unaffected: Collection[JobState]) -> EffectsView:
    """List what is due to be purged, but for deletions whose job is in one of those states."""
    left_out = set(runtime.ledger.all(select(Job.deletion_id).where(col(Job.state).in_(unaffected))))
    due = (each for each in effects.of_purging(runtime.ledger, utc_now()) if each.after.id not in left_out)
    return EffectsView.of(due, caller, isinstance(order, PreviewedOrder) and order.show_all)
