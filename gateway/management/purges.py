"""Routes that order a purge, show its plan, and fetch its receipt."""

from fastapi import APIRouter

from gateway.management.context import Actor, Addressed, Order, Running
from gateway.management.deletions import show
from gateway.management.views import DeletionView, PlanView
from lifecycle import deadlines
from lifecycle.deletion import Deletion
from lifecycle.errors import NotFound, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.store import Moment, Reader, utc_now
from lifecycle.policies import terms_for
from workers.jobs import decisions
from workers.jobs.sweep import send_due
from workers.planner.plan import Plan
from workers.purge.planning import dry_run
from workers.purge.receipt import ChainedReceipt, latest_receipt
from workers.runtime import Runtime

router = APIRouter(prefix="/deletions", tags=["deletions"])


class PurgeOrder(Order):
    early: bool = False
    keep_files: bool = False


@router.post("/{deletion_id}/purge")
def purge(runtime: Running, actor: Actor, deletion: Addressed, order: PurgeOrder) -> DeletionView | PlanView:
    """Answers at once; follow the purge by the deletion's `job`. A dry run answers with the plan."""
    if order.dry_run:
        return _plan(runtime, actor, deletion, order)

    def decide(moment: Moment) -> ChangeSet:
        ordered = _ordered(moment, moment.current(deletion), actor, order)
        return ordered + decisions.start_now(moment, deletion.id, actor) if ordered else NOTHING

    if runtime.ledger.transact(decide):
        send_due(runtime)
    return show(runtime, deletion)


@router.get("/{deletion_id}/receipt")
def receipt(runtime: Running, deletion: Addressed) -> ChainedReceipt:
    """That of its latest purge."""
    if (found := latest_receipt(runtime.ledger, deletion)) is None:
        raise NotFound(
            f"{deletion} is {deletion.state}, so it has no receipt. See: icebin show {deletion.ref}"
        )
    return found


def _ordered(ledger: Reader, deletion: Deletion, actor: str, order: PurgeOrder) -> ChangeSet:
    terms = terms_for(ledger, deletion.warehouse, deletion.table)
    now = ledger.now if isinstance(ledger, Moment) else utc_now()
    return deadlines.order_purge(deletion, terms, actor, now, early=order.early, keep_files=order.keep_files)


def _plan(runtime: Runtime, actor: str, deletion: Deletion, order: PurgeOrder) -> PlanView:
    refusal, has_work = None, True
    try:
        has_work = bool(_ordered(runtime.ledger, deletion, actor, order))
    except Refused as error:
        # What a purge would do is worth seeing before it is due.
        if error.code != "not-due":
            raise
        refusal = str(error)
    plan = dry_run(runtime, deletion, erases_files=not order.keep_files) if has_work else Plan(id="")
    return PlanView(
        deletion=DeletionView.of(deletion), refusal=refusal, files=plan.files, bytes=plan.bytes, **dict(plan)
    )
