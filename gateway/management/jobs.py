"""Routes for purge jobs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from sqlalchemy import tuple_
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.management.context import Calling, Order, Running, deletion_by_id
from gateway.management.keyed import Keyed
from gateway.management.parameters import accept_all
from gateway.management.views import JobPage, JobView
from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.queries.lookup import lies_in, one_by_id
from lifecycle.runtime import Runtime
from workers.jobs import decisions
from workers.jobs.job import Job
from workers.jobs.states import FINISHED, JobState
from workers.jobs.sweep import send_due

router = APIRouter(tags=["jobs"])


@router.get("/jobs", dependencies=[Depends(accept_all)])
def list_jobs(
    runtime: Running,
    caller: Calling,
    state: Annotated[list[JobState] | None, Query()] = None,
    warehouse: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
) -> JobPage:
    """Newest first."""
    query = _visible(caller).order_by(col(Job.created_at).desc(), col(Job.id).desc()).limit(limit + 1)
    if state:
        query = query.where(col(Job.state).in_(state))
    if warehouse:
        query = query.where(Deletion.warehouse == warehouse)
    if after:
        last = _job(runtime, caller, after)
        query = query.where(tuple_(col(Job.created_at), col(Job.id)) < (last.created_at, last.id))
    jobs = runtime.ledger.all(query)
    theirs = select(Deletion).where(col(Deletion.id).in_([job.deletion_id for job in jobs]))
    deletions = {deletion.id: deletion for deletion in runtime.ledger.all(theirs)}
    return JobPage(
        jobs=[JobView.of(job, deletions[job.deletion_id]) for job in jobs[:limit]],
        next=jobs[limit - 1].id if len(jobs) > limit else None,
    )


@router.get("/jobs/{job_id}")
def show_job(runtime: Running, caller: Calling, job_id: str) -> JobView:
    """By its id, or a unique prefix of that."""
    job = _job(runtime, caller, job_id)
    return JobView.of(job, deletion_by_id(runtime, caller, job.deletion_id))


@router.post("/jobs/{job_id}/retry")
def retry_job(
    runtime: Running, caller: Calling, job_id: str, order: Order | None = None, once: Keyed = NO_KEY
) -> JobView:
    """Run a blocked, failed or waiting job now."""
    job = _job(runtime, caller, job_id)
    caller.require(Right.OPERATE, deletion_by_id(runtime, caller, job.deletion_id).scope)
    if job.state in FINISHED and not once.earlier:
        raise Refused(f"Job {job.id} has {job.state}, so there is nothing to retry. See: icebin jobs list")
    if not (order and order.dry_run):
        once.transact(
            runtime.ledger, lambda moment: decisions.retry(moment, moment.current(job), caller.name)
        )
        send_due(runtime)
    return show_job(runtime, caller, job.id)


def _visible(caller: Caller) -> SelectOfScalar[Job]:
    jobs = select(Job).join(Deletion, col(Deletion.id) == Job.deletion_id)
    return jobs.where(lies_in(caller.scopes(Right.VIEW)))


def _job(runtime: Runtime, caller: Caller, ref: str) -> Job:
    return one_by_id(runtime.ledger, _visible(caller), Job, ref, "icebin jobs list")
