"""A purge from start to end. Each step is recorded, so any attempt goes on where the last stopped."""

from lifecycle.deletion import SYSTEM, Deletion, Phase, move, note_on
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.names import Kind
from lifecycle.states import Event, State
from workers.jobs.job import Job, move_job
from workers.jobs.states import JobEvent
from workers.planner.plan import Kept
from workers.purge import erasing, keeping, receipt
from workers.purge.control import Control, Outdated
from workers.purge.planning import Planned, planned
from workers.purge.progress import Progress
from workers.purge.upstream_steps import as_it_stands, drop_entry, seal
from workers.survey.live import MOST_ROUNDS, Restless


def purge(control: Control) -> None:
    for _ in range(MOST_ROUNDS):
        try:
            erases = control.deletion.erases_files and control.deletion.kind is Kind.TABLE
            return _erase_files(control) if erases else _keep_files(control)
        except Outdated:
            control.reload()
    raise Restless


def _erase_files(control: Control) -> None:
    # Planned first, so that a purge which has to block leaves the table restorable.
    with planned(control) as plan:
        _begin(control, plan)
        if control.deletion.phase is None:
            seal(control)
            if control.deletion.metadata_location != plan.summary.metadata_location:
                raise Outdated
        if control.deletion.phase is Phase.SEALED:
            drop_entry(control)
            if plan.summary.echoed:
                plan.discard(control)
        progress = erasing.delete_files(control, plan)
        kept = erasing.verify_and_tidy(control, plan, progress)
        _close(control, progress, kept, plan.summary.notes)


def _keep_files(control: Control) -> None:
    if control.deletion.state is not State.PURGING:
        as_it_stands(control.catalog, control.deletion)
        _begin(control, None)
    if control.deletion.phase is None:
        seal(control)
    if control.deletion.phase is Phase.SEALED:
        drop_entry(control)
    kept, notes = keeping.account_for_files(control.runtime.storage, control.deletion, control.pulse)
    _close(control, control.progress, kept, notes)


def _begin(control: Control, plan: Planned | None) -> None:
    """Step into `purging`, from which there is no restore, and take up the plan in the same change."""

    def decide(moment: Moment, deletion: Deletion, job: Job) -> ChangeSet:
        progress, changes = Progress.of(deletion), ChangeSet()
        if deletion.state is not State.PURGING:
            # Once the metadata is deleted, only the plan that did it knows the table's directories.
            progress = Progress(started_at=moment.now, has_deleted=progress.has_deleted, plan=progress.plan)
            course = {} if deletion.ordered_by else {"erase_at_expiry": deletion.erases_files}
            changes = move(
                deletion, Event.BEGIN_PURGE, moment.now, progress=progress.stored(), doubted_at=None, **course
            )
            changes += note_on(
                deletion, "purge.begun", deletion.ordered_by or SYSTEM, erases_files=bool(plan)
            )
        return changes + plan.take_up(moment, deletion, job, progress) if plan else changes

    control.write(decide)


def _close(control: Control, progress: Progress, kept: list[Kept], notes: list[str]) -> None:
    def decide(moment: Moment, deletion: Deletion, job: Job) -> ChangeSet:
        succeeded = move_job(job, JobEvent.SUCCEED, moment.now, error=None)
        return receipt.close(deletion, progress, kept, notes, moment) + succeeded

    control.write(decide)
