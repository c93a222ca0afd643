"""A worker's exclusive, expiring right to run one job."""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Self

from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.ledger.store import Ledger, LedgerDown, WriteResult
from lifecycle.ledger.transaction import Transaction, utc_now
from lifecycle.rules.pausing import current_pause
from workers.jobs.job import Job, move_job
from workers.jobs.states import JobEvent, JobState

log = logging.getLogger(__name__)


class LeaseLost(Exception):
    """The job is no longer this worker's. It must stop without another write."""


class Lease:
    """A worker's lease on a job. It renews itself while it is entered as a context."""

    def __init__(self, ledger: Ledger, job: Job, length: timedelta) -> None:
        self.job = job
        self._until = job.lease_until
        self._ledger, self._length = ledger, length
        self._left = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    @classmethod
    def acquire(cls, ledger: Ledger, job_id: str, length: timedelta) -> Self | None:
        """Lease the job and mark it as running.

        Return None if it is gone, taken or not due, or if purging is paused: a message is only a hint.
        """

        def decide(transaction: Transaction) -> ChangeSet:
            job = transaction.get(Job, job_id)
            if (
                not job
                or job.state is not JobState.PENDING
                or transaction.now < job.due_at
                or current_pause(transaction)
            ):
                return NOTHING
            counted = {"attempt": job.attempt + 1, "tries": job.tries + 1}
            return move_job(
                job, JobEvent.CLAIM, transaction.now, lease_until=transaction.now + length, **counted
            )

        written = ledger.transact(decide)
        return cls(ledger, written.one(Job), length) if written else None

    def transact(self, decide: Callable[[Transaction, Job], ChangeSet]) -> WriteResult:
        """Write what `decide` returns and renew the lease. Raises `LeaseLost` if it is not held any more."""

        def fenced(transaction: Transaction) -> ChangeSet:
            job = transaction.get(Job, self.job.id)
            if (
                not job
                or job.attempt != self.job.attempt
                or not job.lease_until
                or transaction.now >= job.lease_until
            ):
                self._until = None
                raise LeaseLost(self.job.id)
            return update(job, lease_until=transaction.now + self._length) + decide(transaction, job)

        written = self._ledger.transact(fenced)
        self._until = written.one(Job).lease_until
        return written

    def check(self) -> None:
        """Raise `LeaseLost` if the lease has run out.

        It asks only the clock, so it can stand right before an action.
        """
        if self._until is None or utc_now() >= self._until:
            raise LeaseLost(self.job.id)

    def renew(self) -> None:
        self.transact(lambda _tx, _job: NOTHING)

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        self._renewer.join()

    def _keep_renewing(self) -> None:
        while not self._left.wait(self._length.total_seconds() / 4):
            try:
                self.renew()
            except LeaseLost:
                return
            except LedgerDown as outage:
                log.warning("The lease of job %s was not renewed. %s", self.job.id, outage)
