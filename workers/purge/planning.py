"""Getting a plan for an attempt, and knowing when it no longer holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NoReturn

from lifecycle import claims
from lifecycle.deletion import SYSTEM, Deletion, Outcome, note_on
from lifecycle.discretion import about_other_tables
from lifecycle.eligibility import guards_its_files
from lifecycle.ledger.changes import NOTHING, ChangeSet, create, update
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.ledger.store import utc_now
from lifecycle.locations import overlap
from lifecycle.names import Kind
from lifecycle.states import State
from workers.jobs.job import Job
from workers.planner.plan import Plan
from workers.planner.planner import Planner
from workers.planner.spool import Spool, is_spool_of
from workers.planner.walk import LEAF_RANK
from workers.purge import keeping
from workers.purge.control import Control, Outdated
from workers.purge.progress import Progress
from workers.purge.spools import open_spool, remove_spools, scratch_spool, spool_file
from workers.purge.upstream_steps import as_it_stands
from workers.runtime import Runtime
from workers.survey import newcomers
from workers.survey.dropped import reach_rows
from workers.survey.sighting import Looker
from workers.survey.surveyor import GOOD_FOR


def dry_run(runtime: Runtime, deletion: Deletion, *, erases_files: bool) -> Plan:
    """The plan that a purge ordered now would follow. Raises what would block it."""
    deletion = deletion.changed(ordered_by=SYSTEM, ordered_erase=erases_files)
    deletion = as_it_stands(runtime.upstream.catalog(deletion.prefix), deletion)
    if not erases_files or deletion.kind is not Kind.TABLE:
        kept, notes = keeping.account_for_files(runtime.storage, deletion, lambda: None)
        return Plan(id="", metadata_location=deletion.metadata_location, kept=kept, notes=notes)
    with scratch_spool() as spool:
        return Planner(runtime, deletion, spool, _taken_up(deletion), lambda: None).plan(None)


@dataclass
class Planned:
    summary: Plan
    spool: Spool
    # For a plan that this attempt has just made: what it belongs to, and what it learnt of the table.
    made_for: tuple[str, int] | None = None
    table: Deletion | None = None

    def require_current(self, ledger: Reader, deletion: Deletion) -> None:
        if _overtaken(ledger, self.summary, deletion):
            raise Outdated

    def require_no_newcomer(self, control: Control, progress: Progress) -> Progress:
        """This reads tables, so unlike `require_current` it cannot be part of the write that it guards."""
        runtime, directories = control.runtime, self.summary.directories
        looker = Looker(runtime.ledger, runtime.storage, runtime.settings.storage, control.lease.check)
        with about_other_tables():
            revision = newcomers.clear_up_to(
                runtime.upstream, looker, progress.clear_up_to, directories, control.deletion.id
            )
        if revision is None:
            self.discard(control)
        return progress.but(clear_up_to=revision)

    def take_up(self, moment: Moment, deletion: Deletion, job: Job, progress: Progress) -> ChangeSet:
        plan = self.summary
        self.require_current(moment, deletion)
        if self.made_for is None or self.table is None:
            return NOTHING
        # Two twins that are purged together must not each leave the shared files to the other.
        others = (moment.get(Deletion, other_id) for other_id in plan.guarding_deletions)
        if not all(other and guards_its_files(other) for other in others):
            raise Outdated
        counted = progress.files_deleted
        progress = self._after_interruption(progress)
        progress = progress.but(
            plan=plan,
            planned_for=self.made_for[0],
            planned_in=self.made_for[1],
            planned_at=moment.now,
            clear_up_to=plan.revision,
            position=0,
            files_total=progress.files_deleted + plan.files,
        )
        learnt = {name: getattr(self.table, name) for name in ("uuid", "location", "metadata_location")}
        changes = update(
            deletion,
            progress=progress.stored(),
            directories=plan.directories,
            gc_enabled=plan.gc_enabled,
            **learnt,
        )
        if progress.files_deleted > counted:
            changes += update(job, tries=1)  # The attempt that was cut short got somewhere.
        if not plan.gc_enabled:
            changes += create(*reach_rows(deletion, plan.directories))
        return changes + note_on(deletion, "purge.planned", SYSTEM, files=plan.files, bytes=plan.bytes)

    def discard(self, control: Control) -> NoReturn:
        """Plan again, from a new survey."""
        progress = control.progress.but(planned_for=None)
        control.write(
            lambda moment, deletion, job: (
                update(deletion, progress=progress.stored()) + update(job, armed_revision=moment.revision)
            )
        )
        raise Outdated

    def _after_interruption(self, progress: Progress) -> Progress:
        """Count what is gone of the batch that was under way."""
        if (batch := progress.in_flight) is None:
            return progress
        with_orphans = batch.rank == LEAF_RANK and bool(progress.plan and progress.plan.swept)
        files, size = self.spool.left_between(batch.rank, batch.first, batch.last, with_orphans=with_orphans)
        kept_files, kept_size = batch.kept
        return progress.but(
            in_flight=None,
            files_deleted=progress.files_deleted + min(max(batch.files + kept_files - files, 0), batch.files),
            bytes_deleted=progress.bytes_deleted + min(max(batch.bytes + kept_size - size, 0), batch.bytes),
        )


@contextmanager
def planned(control: Control) -> Iterator[Planned]:
    """The plan of the slice before, if it still holds and its spool is on this machine, or else a new one."""
    runtime, progress = control.runtime, control.progress
    job = runtime.ledger.current(control.lease.job)
    arming = f"{job.id}.{job.armed_revision}"
    file = spool_file(runtime, job, progress.planned_in)
    if (
        (plan := progress.plan)
        and progress.planned_for == arming
        and progress.in_flight is None
        and _is_recent(plan, progress.planned_at)
        and is_spool_of(file, plan.id)
        and not _overtaken(runtime.ledger, plan, control.deletion)
        and plan.metadata_location == control.deletion.metadata_location
    ):
        with open_spool(file, new=False) as spool:
            yield Planned(plan, spool)
        return
    remove_spools(runtime, control.lease.job)
    attempt = control.lease.job.attempt
    deletion = as_it_stands(control.catalog, control.deletion)
    with open_spool(spool_file(runtime, job, attempt), new=True) as spool:
        plan = Planner(runtime, deletion, spool, _taken_up(deletion), control.pulse).plan(job.armed_revision)
        yield Planned(plan, spool, (arming, attempt), deletion)


def _is_recent(plan: Plan, made_at: datetime | None) -> bool:
    """Only a new survey learns of ordinary commits. A plan that was slow to make lasts longer."""
    good_for = max(GOOD_FOR, timedelta(seconds=10 * plan.seconds))
    return made_at is not None and utc_now() - made_at < good_for


def _taken_up(deletion: Deletion) -> Plan | None:
    """From the moment that it is `purging` it guards nothing, so a twin's purge may delete its files too."""
    progress = Progress.of(deletion)
    given_up = deletion.state is State.PURGING or deletion.outcome is Outcome.PARTIAL
    return progress.plan if progress.has_deleted or given_up else None


def _overtaken(ledger: Reader, plan: Plan, deletion: Deletion) -> bool:
    """Whether a table has come, since the plan was made, that may use its files."""
    return any(
        overlap(claim.directories, plan.directories) or (claim.uuid and claim.uuid == deletion.uuid)
        for claim in claims.since(ledger, plan.revision)
    )
