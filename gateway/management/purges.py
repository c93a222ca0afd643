"""Routes that order a purge, show its plan, and fetch its receipts."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from gateway.management.context import Addressed, Calling, Order, Running
from gateway.management.deletions import show
from gateway.management.keyed import Keyed
from gateway.management.views import DeletionView, PlanView
from lifecycle.access.roles import Caller, Forbidden, Right
from lifecycle.deletion import Deletion
from lifecycle.eligibility import is_restorable
from lifecycle.errors import NotFound, Refused
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.entries import discreet_copy
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.ledger.store import utc_now
from lifecycle.rules.assessment import guard_again, refresh
from lifecycle.rules.rulebook import ruling_on
from lifecycle.rules.subjects import Subject
from lifecycle.runtime import Runtime
from lifecycle.service import purges
from lifecycle.states import State
from workers.jobs import decisions
from workers.jobs.job import open_job
from workers.jobs.states import STUCK
from workers.jobs.sweep import send_due
from workers.planner.plan import Plan
from workers.purge.planning import dry_run
from workers.purge.receipt import ChainedReceipt, receipts_of

router = APIRouter(prefix="/deletions", tags=["deletions"])


class PurgeOrder(Order):
    early: bool = False
    keep_files: bool = False
    override_gc: bool = Field(
        default=False, description="Erase the files although gc.enabled=false or branches may share them."
    )


class ReceiptCopy(ChainedReceipt):
    """A receipt without the names of other tables, for a caller with a scope."""

    withheld: bool


class Receipts(BaseModel):
    """All that the purges of one deletion have done."""

    # Oldest first. Whoever is no auditor gets only those of the purges that they ordered.
    receipts: list[ChainedReceipt | ReceiptCopy]
    purges: int
    files_deleted: int
    bytes_deleted: int


@router.post("/{deletion_id}/purge")
def purge(
    runtime: Running, caller: Calling, deletion: Addressed, order: PurgeOrder, once: Keyed = NO_KEY
) -> DeletionView | PlanView:
    """Answers at once; follow the purge by the deletion's `job`. A dry run answers with the plan."""
    caller.require(Right.OPERATE, deletion.scope)
    if order.dry_run:
        return _plan(runtime, caller, deletion, order)

    def decide(moment: Moment) -> ChangeSet:
        current, changes = refresh(moment, deletion)
        if not (ordered := _ordered(moment, current, caller, order, moment.now)):
            return NOTHING
        will_keep = order.keep_files or (current.branched and not order.override_gc)
        if current.state is State.PURGING and will_keep:
            changes += guard_again(moment, current)
        return changes + ordered + decisions.start_now(moment, deletion.id, caller.name)

    if once.transact(runtime.ledger, decide):
        send_due(runtime)
    return show(runtime, deletion)


@router.get("/{deletion_id}/receipt")
def receipt(
    runtime: Running,
    caller: Calling,
    deletion: Addressed,
    sequence: Annotated[int | None, Query(description="The audit entry of an earlier receipt.")] = None,
) -> ChainedReceipt | ReceiptCopy:
    """That of its latest purge. It is for auditors, and for whoever ordered that purge."""
    every = receipts_of(runtime.ledger, deletion)
    chosen = [each for each in every if sequence in (None, each.sequence)][-1:]
    if every and not chosen and caller.may(Right.AUDIT, deletion.scope):
        raise NotFound(f"{deletion} has no receipt {sequence}. See: icebin receipt {deletion.ref} --all")
    return _shown_to(caller, deletion, chosen)[0]


@router.get("/{deletion_id}/receipts")
def receipts(runtime: Running, caller: Calling, deletion: Addressed) -> Receipts:
    """Those of all its purges, with their total. Purging again erases what an earlier purge kept."""
    every = receipts_of(runtime.ledger, deletion)
    return Receipts(
        receipts=_shown_to(caller, deletion, every),
        purges=len(every),
        files_deleted=sum(each.files_deleted for each in every),
        bytes_deleted=sum(each.bytes_deleted for each in every),
    )


def _shown_to(caller: Caller, deletion: Deletion, found: list[ChainedReceipt]) -> list[ChainedReceipt]:
    """Return those of the receipts that the caller may read, as they may read them. Raises if none is."""
    own = [each for each in found if each.purged_by == caller.name]
    if not own:
        caller.require(Right.AUDIT, deletion.scope)
    if not found:
        raise NotFound(
            f"{deletion} is {deletion.state}, so it has no receipt. See: icebin show {deletion.ref}"
        )
    shown = found if caller.may(Right.AUDIT, deletion.scope) else own
    return shown if caller.may(Right.VIEW) else list(map(_without_other_tables, shown))


def _without_other_tables(found: ChainedReceipt) -> ChainedReceipt:
    copy = discreet_copy(found.model_dump(mode="json"))
    return ReceiptCopy(**copy) if copy else found


def _ordered(
    ledger: Reader, deletion: Deletion, caller: Caller, order: PurgeOrder, now: datetime
) -> ChangeSet:
    ruling, actor = ruling_on(ledger, Subject.of(deletion)), caller.name
    ordered = purges.order_purge(
        deletion,
        ruling,
        actor,
        now,
        early=order.early,
        keep_files=order.keep_files,
        override_gc=order.override_gc,
    )
    if is_restorable(deletion, now) or order.override_gc:
        caller.require(Right.ADMINISTER, deletion.scope)
    if order.keep_files and deletion.erases_files:
        job = open_job(ledger, deletion.id)
        if not (job and job.state in STUCK):
            purges.require_files_may_stay(deletion, actor)
    return ordered


def _plan(runtime: Runtime, caller: Caller, deletion: Deletion, order: PurgeOrder) -> PlanView:
    refusal, refusal_type, has_work = None, None, True
    try:
        has_work = bool(_ordered(runtime.ledger, deletion, caller, order, utc_now()))
    except (Refused, Forbidden) as error:
        # What a purge would do is worth seeing before it is allowed.
        if error.code not in ("not-due", "held", "minimum", "forbidden"):
            raise
        refusal, refusal_type = str(error), error.code
    plan = Plan(id="")
    if has_work:
        plan = dry_run(runtime, deletion, erases_files=not order.keep_files, override_gc=order.override_gc)
    return PlanView(
        deletion=DeletionView.of(deletion),
        refusal=refusal,
        refusal_type=refusal_type,
        files=plan.files,
        bytes=plan.bytes,
        **dict(plan),
    )
