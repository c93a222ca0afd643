"""Accounting for a purge that has stopped before its end: how far it got, and what stopped it."""

from datetime import datetime

from sqlalchemy import exists
from sqlmodel import col, select

from lifecycle.deletion import SYSTEM, Deletion, note_on
from lifecycle.eligibility import is_restrained
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.ledger.reading import Moment, Reader, utc_now
from lifecycle.rules.assessment import assess
from lifecycle.rules.pausing import current_pause
from lifecycle.runtime import Runtime
from lifecycle.states import State
from lifecycle.text.words import plural
from workers.jobs.job import Job, latest_job
from workers.jobs.states import JobState
from workers.purge import batches
from workers.purge.progress import Progress, Stop

_CAUSES = {
    Stop.HOLD: "a hold",
    Stop.MINIMUM: "a policy's minimum",
    Stop.PAUSE: "a pause",
    Stop.KEEP_FILES: "an order to keep the files",
    Stop.ERROR: "an error",
    Stop.CRASH: "the loss of its worker",
}
# These end without the purge being told, so they are looked up each time.
_LIFTED_UNSEEN = (Stop.HOLD, Stop.MINIMUM, Stop.PAUSE)


def record_stop(moment: Moment, seen: Deletion, counted: Progress, otherwise: Stop | None) -> ChangeSet:
    """Store and audit the counts of a stopped purge, unless they are no news.

    `counted` is what `batches.counted` made of `seen`. `otherwise` is the cause if no rule or pause is.
    """
    deletion = moment.current(seen)
    if deletion.progress != seen.progress:
        return NOTHING
    if (progress := _with_stop(moment, deletion, counted, otherwise, moment.now)) is None:
        return NOTHING
    files, size = progress.erased
    counts = {"files_deleted": files, "bytes_deleted": size, "files_in_flight": progress.files_in_flight}
    changes = update(deletion, progress=progress.stored())
    if progress.stopped_by is None:
        return changes
    changes += note_on(deletion, "purge.stopped", SYSTEM, why=progress.stopped_by, **counts)
    if progress.stopped_by in (Stop.HOLD, Stop.MINIMUM) and (job := latest_job(moment, deletion.id)):
        unsure = f", and up to {progress.files_in_flight:,} more" if progress.files_in_flight else ""
        how_far = f"{plural(files, 'file')} of {progress.files_total:,}{unsure}"
        changes += update(job, error=f"Stopped by {_CAUSES[progress.stopped_by]} after erasing {how_far}.")
    return changes


def account_for_stopped_purges(runtime: Runtime) -> None:
    """Record the stops that no worker saw: those between two slices, and those of a worker that died."""
    is_running = exists().where(col(Job.deletion_id) == Deletion.id, col(Job.state) == JobState.RUNNING)
    for deletion in runtime.ledger.all(select(Deletion).where(Deletion.state == State.PURGING, ~is_running)):
        _account_for(runtime, deletion)


def notes_on_stops(progress: Progress) -> list[str]:
    """Say, for the receipt, what has stopped the purge on its way."""
    causes = " and by ".join(_CAUSES[stop] for stop in progress.stops)
    return [f"The purge was stopped on its way by {causes}."] if causes else []


def _account_for(runtime: Runtime, deletion: Deletion) -> None:
    try:
        progress = Progress.of(deletion)
    except ValueError:
        return  # Its job reports that. One bad row must not stop every sweep.
    if progress.files_in_flight:
        progress = batches.counted(runtime.ledger, runtime.storage, deletion)
    # A worker that lives to end its attempt records the cause itself.
    cause = Stop.CRASH if Progress.of(deletion).files_in_flight else None
    if progress.stopped_by:
        cause = None if progress.stopped_by in _LIFTED_UNSEEN else progress.stopped_by

    def decide(moment: Moment) -> ChangeSet:
        job = latest_job(moment, deletion.id)
        taken_up = job and job.state is JobState.RUNNING
        return NOTHING if taken_up else record_stop(moment, deletion, progress, cause)

    if _with_stop(runtime.ledger, deletion, progress, cause, utc_now()):
        runtime.ledger.transact(decide)


def _with_stop(
    ledger: Reader, deletion: Deletion, counted: Progress, otherwise: Stop | None, now: datetime
) -> Progress | None:
    """Return the progress with its cause of stopping, or None if there is nothing new to record."""
    if deletion.state is not State.PURGING or counted.planned_at is None:
        return None
    assessed = assess(ledger, deletion, now)
    if is_restrained(assessed, now):
        cause: Stop | None = Stop.HOLD if assessed.held else Stop.MINIMUM
    else:
        cause = Stop.PAUSE if current_pause(ledger) else otherwise
    progress = counted.stopped(cause) if cause else counted
    if not cause and progress.stopped_by in _LIFTED_UNSEEN:
        progress = progress.but(stopped_by=None)
    return None if progress == Progress.of(deletion) else progress
