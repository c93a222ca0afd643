"""What every step of a purge goes through to write, and to learn that it must stop."""

import time
from collections.abc import Callable

from lifecycle.deletion import Deletion
from lifecycle.eligibility import needs_purge_work
from lifecycle.ledger.changes import ChangeSet, update
from lifecycle.ledger.transaction import Transaction, utc_now
from lifecycle.rules.assessment import assess, refresh_assessment
from lifecycle.rules.pausing import current_pause
from lifecycle.runtime import Runtime
from workers.jobs.job import Job
from workers.jobs.lease import Lease
from workers.purge.progress import Progress


class SliceEnded(Exception):
    """The slice is used up, purging is paused, or the worker is shutting down. The job goes on later."""


class NoLongerDue(Exception):
    """A restore, an extension, a hold or a minimum won."""


class PlanOutdated(Exception):
    """What the plan rested on has changed, so the purge starts again from the record."""


class PurgeControl:
    def __init__(self, runtime: Runtime, lease: Lease, should_stop: Callable[[], bool]) -> None:
        self.runtime, self.lease = runtime, lease
        self._should_stop = should_stop
        self._began = time.monotonic()
        self.deletion = self._load_if_due(lease.job.deletion_id)
        self.catalog = runtime.upstream.catalog(self.deletion.prefix)

    @property
    def progress(self) -> Progress:
        return Progress.of(self.deletion)

    def reload(self) -> None:
        self.deletion = self._load_if_due(self.deletion.id)

    def write(self, decide: Callable[[Transaction, Deletion, Job], ChangeSet]) -> None:
        """Only while the lease holds, the purge is still wanted, and its orders are those it was begun on."""

        def checked(transaction: Transaction, job: Job) -> ChangeSet:
            deletion, assessed = refresh_assessment(transaction, self.deletion)
            if not needs_purge_work(deletion, transaction.now):
                raise NoLongerDue
            if current_pause(transaction):
                raise SliceEnded
            if _orders(deletion) != _orders(self.deletion):
                raise PlanOutdated
            return assessed + decide(transaction, deletion, job)

        self.deletion = next(iter(self.lease.transact(checked).every(Deletion)), self.deletion)

    def pulse(self) -> None:
        """Called often during long reading."""
        self.lease.check()
        if self._should_stop():
            raise SliceEnded

    def slice_is_over(self, planning_seconds: float) -> bool:
        """The next slice may run where the spool is not, so each does far more deleting than planning."""
        length = max(self.runtime.settings.jobs.slice.total_seconds(), 3 * planning_seconds)
        return self._should_stop() or time.monotonic() - self._began >= length

    def _load_if_due(self, deletion_id: str) -> Deletion:
        ledger, now = self.runtime.ledger, utc_now()
        stored = ledger.get(Deletion, deletion_id)
        if stored is None or not needs_purge_work(deletion := assess(ledger, stored, now), now):
            raise NoLongerDue
        return deletion


def outdate_plan(transaction: Transaction, deletion: Deletion, job: Job) -> ChangeSet:
    """Make the purge plan again, from a survey that begins after this change."""
    progress = Progress.of(deletion).but(planned_for=None)
    return update(deletion, progress=progress.stored()) + update(job, armed_revision=transaction.revision)


def _orders(deletion: Deletion) -> tuple[object, ...]:
    return deletion.state, deletion.erases_files, deletion.overrides_gc
