"""The purge job."""

from datetime import datetime
from typing import Any

from sqlalchemy import CheckConstraint, Index
from sqlmodel import col, select

from lifecycle.ledger.changes import ChangeSet, Row, count, update
from lifecycle.ledger.columns import big_number, key, one_of, partial_index
from lifecycle.ledger.reading import Reader
from lifecycle.states import follow
from workers.jobs.states import FINISHED, JOB_TRANSITIONS, STUCK, JobEvent, JobState


class Job(Row, table=True):
    __tablename__ = "purge_job"
    __table_args__ = (
        CheckConstraint("(lease_until IS NOT NULL) = (state = 'running')", name="purge_job_lease"),
        CheckConstraint(
            "(finished_at IS NOT NULL) = (state IN ('succeeded', 'cancelled'))", name="purge_job_finished"
        ),
        Index("purge_job_by_deletion", "deletion_id", "created_at"),
        Index("purge_job_by_state", "state", "due_at"),
        Index("purge_job_by_time", "created_at", "id"),
        partial_index("purge_job_one_open", "deletion_id", where="finished_at IS NULL", unique=True),
    )

    id: str = key()
    deletion_id: str
    state: JobState = one_of(JobState, default=JobState.PENDING)
    created_at: datetime
    finished_at: datetime | None = None
    due_at: datetime
    # When a message last went out for it. One that is lost is simply sent again.
    sent_at: datetime | None = None
    lease_until: datetime | None = None
    # Grows with every claim, and fences the claimant's writes.
    attempt: int = 0
    # Claims since it last got anywhere. Counted at the claim, so a job that kills its worker cannot loop.
    tries: int = 0
    # Only a survey begun at or after this revision of the ledger is fresh enough for it.
    armed_revision: int = big_number()
    error: str | None = None


def move_job(job: Job, event: JobEvent, now: datetime, **values: Any) -> ChangeSet:
    """The only way that a job's state changes."""
    state = follow(JOB_TRANSITIONS, job.state, event, f"Job {job.id}")
    finished_at = now if state in FINISHED else None
    moved = update(job, **({"state": state, "finished_at": finished_at, "lease_until": None} | values))
    return moved + count(**{f"job_{state}": 1}) if state in FINISHED | STUCK else moved


def open_job(ledger: Reader, deletion_id: str) -> Job | None:
    return ledger.first(select(Job).where(Job.deletion_id == deletion_id, col(Job.finished_at).is_(None)))


def latest_job(ledger: Reader, deletion_id: str) -> Job | None:
    newest = select(Job).where(Job.deletion_id == deletion_id).order_by(col(Job.created_at).desc())
    return open_job(ledger, deletion_id) or ledger.first(newest)
