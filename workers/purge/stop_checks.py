"""Stops a running purge for a hold, a policy's minimum, a pause, a restore or an extension.

Every step writes through `PurgeControl.write`, which checks these under the ledger's lock. Each batch of
files is recorded that way before it is deleted.
"""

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
    """The purge must stop, because of a restore, an extension, a hold or a minimum."""


class PlanOutdated(Exception):
    """What the plan rested on has changed, so the purge starts again from the record."""


class PurgeControl:
    """What the steps of one attempt share: the deletion, the lease, and the checks that stop the purge."""

    def __init__(self, runtime: Runtime, lease: Lease, should_stop: Callable[[], bool]) -> None:
        self.runtime, self.lease = runtime, lease
        self._should_stop = should_stop
        self._began = time.monotonic()
        self.deletion = self._load_if_due(lease.job.deletion_id)
        self.catalog = runtime.upstream.catalog(self.deletion.prefix).thorough()

    @property
    def progress(self) -> Progress:
        return Progress.of(self.deletion)

    def reload(self) -> None:
        """Read the deletion again. Raises `NoLongerDue` if it is not to be purged any more."""
        self.deletion = self._load_if_due(self.deletion.id)

    def write(self, decide: Callable[[Transaction, Deletion, Job], ChangeSet]) -> None:
        """Write what `decide` returns, or raise if the purge must stop or start again.

        The lease must hold, the purge be still due and not paused, and its orders those it was begun on.
        """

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
        """Raise if the lease is lost or the worker is shutting down. Call it often during long reading."""
        self.lease.check()
        if self._should_stop():
            raise SliceEnded

    def slice_is_over(self, planning_seconds: float) -> bool:
        """Return whether this attempt should hand the job back.

        The next slice may run where the spool is not, so each does far more deleting than planning.
        """
        length = max(self.runtime.settings.jobs.slice.total_seconds(), 3 * planning_seconds)
        return self._should_stop() or time.monotonic() - self._began >= length

    def _load_if_due(self, deletion_id: str) -> Deletion:
        ledger, now = self.runtime.ledger, utc_now()
        stored = ledger.get(Deletion, deletion_id)
        if stored is None or not needs_purge_work(deletion := assess(ledger, stored, now), now):
            raise NoLongerDue
        return deletion


def outdate_plan(transaction: Transaction, deletion: Deletion, job: Job) -> ChangeSet:
    """Return the changes that make the purge plan again, from a survey that begins after them."""
    progress = Progress.of(deletion).but(planned_for=None)
    return update(deletion, progress=progress.stored()) + update(job, armed_revision=transaction.revision)


def _orders(deletion: Deletion) -> tuple[object, ...]:
    return deletion.state, deletion.erases_files, deletion.overrides_gc
