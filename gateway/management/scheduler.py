"""Routes that sweep now, and that pause and resume all purging."""

from collections.abc import Iterable
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gateway.management.context import CallerDep, Order, RuntimeDep
from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.idempotency import IdempotencyDep
from lifecycle.access.roles import Caller, Right
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.rules import pausing
from lifecycle.rules.effects import AffectedDeletion
from lifecycle.service import purges
from workers.jobs import queue
from workers.jobs.queue import LedgerJobQueue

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
    runtime: RuntimeDep, caller: CallerDep, order: PreviewedOrder | None = None, once: IdempotencyDep = NO_KEY
) -> SweepView:
    """Do now what the schedule does anyway: reconcile, make jobs for what is due, and send them."""
    caller.require(Right.OPERATE)
    if order and order.dry_run:
        report = queue.preview_sweep(runtime)
        effects = None if report.due is None else _effects(report.due, caller, order)
    else:
        report, effects = queue.sweep_now(runtime, once), None
    return SweepView(reconciled=report.reconciled, effects=effects, **vars(report.jobs))


@router.get("/pause")
def show_pause(runtime: RuntimeDep, caller: CallerDep) -> PauseView:
    """Show whether purging is paused."""
    caller.scopes(Right.VIEW)
    paused = pausing.current_pause(runtime.ledger)
    # The reason may well name what lies outside a caller's scope.
    return PauseView(
        paused=paused is not None, **(paused.as_values() if paused and caller.may(Right.VIEW) else {})
    )


@router.post("/pause")
def pause(
    runtime: RuntimeDep, caller: CallerDep, order: PauseOrder | None = None, once: IdempotencyDep = NO_KEY
) -> PauseView:
    """Pause all purging. No purge begins, and a running one stops before its next batch."""
    caller.require(Right.PAUSE)
    order = order or PauseOrder()
    if not order.dry_run:
        purges.pause_purging(runtime.ledger, caller.name, order.reason, once)
    return show_pause(runtime, caller)


@router.post("/resume")
def resume(
    runtime: RuntimeDep, caller: CallerDep, order: PreviewedOrder | None = None, once: IdempotencyDep = NO_KEY
) -> ResumeView:
    """Resume purging after a pause. A dry run lists what would be purged."""
    caller.require(Right.ADMINISTER)
    if order and order.dry_run:
        state = show_pause(runtime, caller)
        if not state.paused:
            return ResumeView(**dict(state))
        due = queue.preview_resume(runtime.ledger)
        return ResumeView(**dict(state), effects=_effects(due, caller, order))
    purges.resume_purging(runtime.ledger, LedgerJobQueue(runtime), caller.name, once)
    return ResumeView(**dict(show_pause(runtime, caller)))


def _effects(due: Iterable[AffectedDeletion], caller: Caller, order: Order) -> EffectsView:
    return EffectsView.of(due, caller, isinstance(order, PreviewedOrder) and order.show_all)
