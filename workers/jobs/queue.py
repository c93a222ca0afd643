"""The queue of purge jobs, as the use cases in `lifecycle.service` see it."""

from dataclasses import dataclass

from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.runtime import Runtime
from workers.jobs import decisions
from workers.jobs.job import open_job
from workers.jobs.states import STUCK
from workers.jobs.sweep import send_due


@dataclass(frozen=True)
class LedgerJobQueue:
    """Implements `lifecycle.service.jobs.JobQueue` with the ledger's table of jobs."""

    runtime: Runtime

    def start_now(self, transaction: Moment, deletion_id: str, actor: str) -> ChangeSet:
        return decisions.start_now(transaction, deletion_id, actor)

    def cancel(self, transaction: Moment, deletion_id: str) -> ChangeSet:
        return decisions.call_off(transaction, deletion_id)

    def resume(self, transaction: Moment) -> ChangeSet:
        return decisions.rearm_waiting(transaction)

    def is_stuck(self, ledger: Reader, deletion_id: str) -> bool:
        job = open_job(ledger, deletion_id)
        return job is not None and job.state in STUCK

    def send_due(self) -> int:
        return send_due(self.runtime)
