"""Writing a key that rides in no change set. It touches one row, so it does without the ledger's lock.

Every commit of a Java client has a key. Under the lock, all of them would queue, and drops behind them.
"""

from collections.abc import Callable

from sqlalchemy.exc import IntegrityError

from lifecycle.idempotency.attempts import Attempt, Key
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.statements import Stale, write_rows
from lifecycle.ledger.store import Ledger, LedgerDown, Written, reporting_outage

_TRIES = 5


def write_key(
    ledger: Ledger, attempt: Attempt, expected: Key | None, decide: Callable[[Key | None], ChangeSet]
) -> Written:
    """One statement if the key is as `expected`. If it is not, it is read, and `decide` is asked again."""
    for _ in range(_TRIES):
        try:
            return _write(ledger, changes) if (changes := decide(expected)) else Written()
        except (IntegrityError, Stale):
            expected = attempt.find(ledger)
    raise LedgerDown("The ledger is not available: other requests keep changing this Idempotency-Key.")


def _write(ledger: Ledger, changes: ChangeSet) -> Written:
    with reporting_outage(), ledger.engine.connect() as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(isolation_level="AUTOCOMMIT")  # It saves two round trips of three.
        rows = write_rows(connection, changes)
        connection.commit()
    return Written(rows, anything=True)
