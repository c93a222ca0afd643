"""Decides what becomes of a job. Each decision is a change set, which the caller writes."""

import random
from datetime import datetime, timedelta

from sqlmodel import select

from lifecycle.backoff import backoff_delay
from lifecycle.deletion import SYSTEM_ACTOR, Deletion, audit_note_for
from lifecycle.ledger.changes import (
    NOTHING,
    ChangeSet,
    audit_note,
    combine,
    create,
    increment_totals,
    new_id,
    update,
)
from lifecycle.ledger.transaction import Transaction
from lifecycle.settings.model import JobSettings
from lifecycle.text.scope_filter import ABOUT_OTHERS
from workers.jobs.job import Job, error_fields, move_job, open_job
from workers.jobs.states import STUCK, JobEvent, JobState

_MAX_BACKOFF = timedelta(minutes=15)
# Long enough for a failed job to be noticed, and for an outage to cost few attempts.
_PAUSE_AFTER_OUTAGE = timedelta(hours=1)
_POSTPONEMENT = timedelta(seconds=1)
_MAX_ERROR_LENGTH = 3000


def new_job(moment: Transaction, deletion_id: str) -> ChangeSet:
    """Return the changes that create a job for the deletion, due at once."""
    now = moment.now
    return create(
        Job(id=new_id(), deletion_id=deletion_id, created_at=now, due_at=now, armed_revision=moment.revision)
    )


def start_now(moment: Transaction, deletion_id: str, actor: str) -> ChangeSet:
    """Return the changes that give the deletion a job which runs at once, reusing its open one."""
    job = open_job(moment, deletion_id)
    return retry(moment, job, actor) if job else new_job(moment, deletion_id)


def retry(moment: Transaction, job: Job, actor: str) -> ChangeSet:
    """Return the changes that make a waiting or stuck job due at once. A running job is left alone."""
    if job.state is JobState.RUNNING:
        return NOTHING
    at_once = {"due_at": moment.now, "sent_at": None}
    if job.state is JobState.PENDING:
        return update(job, **at_once)
    rearmed = move_job(
        job,
        JobEvent.REARM,
        moment.now,
        tries=0,
        armed_revision=moment.revision,
        **at_once,
        **error_fields(None),
    )
    return rearmed + _audit_note(moment, job, "job.retried", actor)


def cancel_open_job(moment: Transaction, deletion_id: str) -> ChangeSet:
    """Return the changes that cancel the deletion's job, unless it is running.

    A running job finds out by itself, before it does anything that cannot be undone.
    """
    job = open_job(moment, deletion_id)
    return cancel(moment, job) if job and job.state is not JobState.RUNNING else NOTHING


def rearm_waiting(transaction: Transaction) -> ChangeSet:
    """Return the changes that make every waiting job survey and plan afresh, since a pause can be long."""
    waiting = transaction.all(select(Job).where(Job.state == JobState.PENDING))
    return combine(update(job, armed_revision=transaction.revision, sent_at=None) for job in waiting)


def hand_back(moment: Transaction, job: Job) -> ChangeSet:
    """Return the changes that put a job with work left back in the queue.

    The attempt ended in good order, so it does not count as a try.
    """
    tries = max(job.tries - 1, 0)
    return move_job(
        job,
        JobEvent.HAND_BACK,
        moment.now,
        due_at=moment.now,
        sent_at=None,
        tries=tries,
        **error_fields(None),
    )


def postpone(transaction: Transaction, job: Job) -> ChangeSet:
    """Return the changes that leave a job to the next sweep, since it waits for a scan. That is no try."""
    waiting = {"due_at": transaction.now + _POSTPONEMENT, "sent_at": None, "tries": max(job.tries - 1, 0)}
    return move_job(job, JobEvent.HAND_BACK, transaction.now, **waiting, **error_fields(None))


def back_off(
    moment: Transaction,
    job: Job,
    error: str,
    settings: JobSettings,
    *,
    about_other_tables: bool | None = None,
    may_pass: bool = False,
) -> ChangeSet:
    """Return the changes that delay a job after an error, or fail it if it has used up its tries.

    If the error may pass, a sweep runs the failed job again after a long pause.
    """
    about_other_tables = _is_marked(error, about_other_tables)
    if job.tries >= settings.max_attempts:
        retry_at = moment.now + _PAUSE_AFTER_OUTAGE if may_pass else None
        return _mark_stuck(moment, job, JobEvent.FAIL, "job.failed", error, about_other_tables, retry_at)
    due_at = moment.now + backoff(job.tries, settings.backoff, random.random())
    # Time passes before the next attempt, so that one surveys and plans afresh.
    fresh = {"armed_revision": moment.revision, "sent_at": None}
    failure = error_fields(_storable(error), about_other_tables=about_other_tables)
    waiting = move_job(job, JobEvent.HAND_BACK, moment.now, due_at=due_at, **failure, **fresh)
    return waiting + increment_totals(job_retried=1)


def backoff(tries: int, first: timedelta, chance: float) -> timedelta:
    """Return the delay before the next try, which doubles with each try.

    The lower half is certain and the upper half jitter, so that jobs do not all retry together.
    """
    return backoff_delay(tries, first, max(first, _MAX_BACKOFF)) * (1 + chance) / 2


def block(moment: Transaction, job: Job, reason: str, *, about_other_tables: bool | None = None) -> ChangeSet:
    """Return the changes that stop a job until an operator retries it."""
    about_other_tables = _is_marked(reason, about_other_tables)
    return _mark_stuck(moment, job, JobEvent.BLOCK, "job.blocked", reason, about_other_tables)


def cancel(moment: Transaction, job: Job) -> ChangeSet:
    """Return the changes that cancel a job. A stuck one keeps its error."""
    return move_job(job, JobEvent.CANCEL, moment.now, **({} if job.state in STUCK else error_fields(None)))


def _is_marked(message: str, about_other_tables: bool | None) -> bool:
    """Tell whether a message may name other tables. The first release's callers say so only in its text."""
    return ABOUT_OTHERS in message if about_other_tables is None else about_other_tables


def _mark_stuck(
    transaction: Transaction,
    job: Job,
    event: JobEvent,
    action: str,
    why: str,
    about_other_tables: bool,
    retry_at: datetime | None = None,
) -> ChangeSet:
    why = _storable(why)
    failure = error_fields(why, about_other_tables=about_other_tables)
    stuck = move_job(job, event, transaction.now, retry_at=retry_at, **failure)
    return stuck + _audit_note(
        transaction, job, action, SYSTEM_ACTOR, why=why, about_other_tables=about_other_tables
    )


def _audit_note(transaction: Transaction, job: Job, action: str, actor: str, **details: object) -> ChangeSet:
    if deletion := transaction.get(Deletion, job.deletion_id):
        return audit_note_for(deletion, action, actor, job=job.id, **details)
    return audit_note(action, actor, job.deletion_id, job=job.id, **details)


def _storable(message: str) -> str:
    """Return the message shortened and escaped, so that any database can store it.

    Errors quote paths, and a table's writer can put anything in those.
    """
    if len(message) > _MAX_ERROR_LENGTH:
        message = f"{message[: _MAX_ERROR_LENGTH // 2]}...{message[-_MAX_ERROR_LENGTH // 2 :]}"
    return message.replace("\0", "\\0").encode(errors="backslashreplace").decode()
