"""Records when each periodic task last ran, on whichever worker."""

from datetime import datetime, timedelta

from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create, update
from lifecycle.ledger.columns import key_column
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, Transaction, utc_now

SWEEP, BIN_CHECK = "sweep", "stocktaking"
# Sweeps wait their turn behind slices of purges, so a few can be missed in good health.
MAX_SWEEP_GAP = timedelta(seconds=90)


class LastRun(Row, table=True):
    __tablename__ = "last_run"

    id: str = key_column()
    at: datetime


def last_run(ledger: Reader, task: str) -> datetime | None:
    """Return when the task last ran, or None if it never has."""
    run = ledger.get(LastRun, task)
    return run.at if run else None


def record_run_if_due(ledger: Ledger, task: str, every: timedelta) -> bool:
    """Record a run unless one was recorded within `every`, and return whether this call did.

    Of several callers at once, one gets True.
    """

    def is_due(reader: Reader, now: datetime) -> bool:
        at = last_run(reader, task)
        # A time in the future comes from a clock that was wrong.
        return at is None or abs(now - at) >= every

    def decide(transaction: Transaction) -> ChangeSet:
        if not is_due(transaction, transaction.now):
            return NOTHING
        run = transaction.get(LastRun, task)
        return update(run, at=transaction.now) if run else create(LastRun(id=task, at=transaction.now))

    return is_due(ledger, utc_now()) and bool(ledger.transact(decide))
