"""Routes for purge jobs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from gateway.management.context import CallerDep, Order, RuntimeDep, deletion_by_id
from gateway.management.idempotency import IdempotencyDep
from gateway.management.parameters import accept_all
from gateway.management.views import JobPage, JobView
from lifecycle.access.roles import Right
from lifecycle.idempotency.writes import NO_KEY
from workers.jobs import queue
from workers.jobs.states import JobState

router = APIRouter(tags=["jobs"])


@router.get("/jobs", dependencies=[Depends(accept_all)])
def list_jobs(
    runtime: RuntimeDep,
    caller: CallerDep,
    state: Annotated[list[JobState] | None, Query()] = None,
    warehouse: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
) -> JobPage:
    """List purge jobs, newest first."""
    found = queue.list_jobs(runtime.ledger, caller, state or (), warehouse, limit + 1, after)
    jobs = [JobView.of(job, deletion) for job, deletion in found[:limit]]
    return JobPage(jobs=jobs, next=jobs[-1].id if len(found) > limit else None)


@router.get("/jobs/{job_id}")
def show_job(runtime: RuntimeDep, caller: CallerDep, job_id: str) -> JobView:
    """Get a job by its id, or a unique prefix of that."""
    job = queue.find_job(runtime.ledger, caller, job_id)
    return JobView.of(job, deletion_by_id(runtime, caller, job.deletion_id))


@router.post("/jobs/{job_id}/retry")
def retry_job(
    runtime: RuntimeDep,
    caller: CallerDep,
    job_id: str,
    order: Order | None = None,
    once: IdempotencyDep = NO_KEY,
) -> JobView:
    """Run a blocked, failed or waiting job now."""
    job = queue.find_job(runtime.ledger, caller, job_id)
    caller.require(Right.OPERATE, deletion_by_id(runtime, caller, job.deletion_id).scope)
    queue.retry_job(runtime, job, caller.name, once, dry_run=bool(order and order.dry_run))
    return show_job(runtime, caller, job.id)
