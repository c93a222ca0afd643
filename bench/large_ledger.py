"""Whether a page, a look-up and an idle sweep cost more in a ledger that is a hundred times larger."""

import random
import tempfile
from datetime import timedelta
from pathlib import Path

from bench.measuring import median_time, seconds
from lifecycle.deletion import Deletion, Outcome
from lifecycle.ledger.store import table_of, utc_now
from lifecycle.states import State
from tests.support.postgres import Postgres
from tests.support.records import a_deletion
from tests.support.stack import Stack
from workers.jobs.job import Job, JobState
from workers.tasks import upkeep

_STEP = 10_000


def run():
    with Postgres() as postgres, tempfile.TemporaryDirectory(prefix="icebin-bench-") as folder:
        for database, url in {
            "PostgreSQL": postgres.make_database(),
            "SQLite": f"sqlite:///{folder}/l.db",
        }.items():
            with Stack(Path(folder) / database, database_url=url) as stack:
                upkeep(
                    stack.runtime
                )  # Takes stock while there is nothing, since these records have no tables.
                _fill(stack.ledger, range(10_000))
                small = _measure(stack)
                _fill(stack.ledger, range(10_000, 1_000_000))
                for what, large in _measure(stack).items():
                    yield f"{database}, 1,000,000 deletions: {what}", seconds(large, small[what], "10,000")


def _fill(ledger, numbers):
    """One in ten is in the bin. The rest are purged, and each of those has a job."""
    now, chance = utc_now(), random.Random(numbers.start)
    retained = a_deletion(expires_at=now + timedelta(days=7)).as_values()
    purged = a_deletion(
        State.PURGED, outcome=Outcome.FILES_KEPT, expires_at=now, unsurveyed_since=now
    ).as_values()
    job = Job(
        id="",
        deletion_id="",
        state=JobState.SUCCEEDED,
        created_at=now,
        due_at=now,
        finished_at=now,
        armed_revision=0,
    ).as_values()
    for start in numbers[::_STEP]:
        deletions = [
            (purged if n % 10 else retained)
            | {"id": f"{chance.getrandbits(128):032x}", "namespace": (f"ns{n % 97}",), "name": f"t{n}"}
            | {"deleted_at": now - timedelta(seconds=n)}
            for n in range(start, start + _STEP)
        ]
        jobs = [job | {"id": row["id"], "deletion_id": row["id"]} for row in deletions if row["closed_at"]]
        with ledger.engine.begin() as connection:
            connection.execute(table_of(Deletion).insert(), deletions)
            connection.execute(table_of(Job).insert(), jobs)
    if ledger.engine.name == "postgresql":
        with ledger.engine.begin() as connection:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would have, over the years.


def _measure(stack):
    def page(query):
        assert len(stack.api("GET", f"/deletions?{query}").ok()["deletions"]) >= 10

    actions = {
        "a page of list": lambda: page(""),
        "a page of list --all": lambda: page("all=true"),
        "a page of list NAMESPACE --all": lambda: page("all=true&namespace=ns5"),
        "show": lambda: stack.api("GET", "/deletions/resolve?ref=ns5.t5").ok(),
        "an idle sweep": lambda: upkeep(stack.runtime),
    }
    return {what: median_time(action, times=41) for what, action in actions.items()}
