from contextlib import contextmanager
from datetime import UTC, datetime

import psycopg
import pytest

from lifecycle.settings.model import Settings
from tests.production.watched import Dropped
from tests.support.services import wait_for
from workers import broker


@pytest.fixture(scope="module")
def worker(start_worker):
    worker = start_worker(concurrency=2)
    worker.process.wait_until_ready()
    return worker


def test_a_long_task_that_is_delivered_again_runs_once(cluster, worker, tmp_path):
    dropped = Dropped(cluster)
    hold = dropped.purge_until_first_batch(worker)
    job, redis = dropped.job, cluster.redis.client
    # Only a message that is still unacknowledged comes back at the visibility timeout.
    wait_for(lambda: not any(job["id"].encode() in m for m in redis.hvals("unacked")), "the acknowledgement")
    first_lease = datetime.fromisoformat(job["lease_until"])
    with broker.create_app(Settings(home=tmp_path, broker_url=cluster.redis.url)) as app:
        for _ in range(3):
            broker.wake(app, job["id"])
        wait_for(lambda: datetime.now(UTC) > first_lease, "the task to outlive its first lease")
        broker.wake(app, job["id"])
    # The one free process takes this from the queue after the duplicates.
    later = Dropped(cluster)
    later.order_purge()
    later.expect_purged()
    assert (dropped.job["state"], dropped.job["attempt"], dropped.batches_from(worker)) == ("running", 1, 1)

    hold.release()
    dropped.expect_purged()
    assert dropped.job["attempt"] == 1


def test_a_worker_frozen_past_its_lease_writes_nothing_and_starts_no_further_batch(
    cluster, worker, start_worker
):
    dropped = Dropped(cluster)
    first_batch = dropped.purge_until_first_batch(worker, landed=True)
    # The worst moment to freeze: nobody can write until PostgreSQL has thrown it out.
    with lock_passing_to_the_next_writer(cluster):
        worker.process.freeze()
    successor = start_worker(concurrency=2)
    next_batch = dropped.hold_any_batch(successor)
    next_batch.wait()
    before, spools = in_ledger(cluster, dropped), worker.process.home / "spool"
    files_left = dropped.files
    assert files_left
    assert any(spools.iterdir())

    first_batch.release()
    worker.process.thaw()
    wait_for(lambda: not any(spools.iterdir()), "the woken worker to give the job up")
    assert in_ledger(cluster, dropped) == before
    assert (dropped.batches_from(worker), dropped.files) == (1, files_left)

    next_batch.release()
    dropped.expect_purged()


@contextmanager
def lock_passing_to_the_next_writer(cluster):
    """Enters once a writer is waiting for the ledger's lock, and lets it have the lock on leaving."""
    with psycopg.connect(cluster.database_url) as connection:
        connection.execute("SELECT 1 FROM head FOR UPDATE")
        wait_for(lambda: cluster.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "a writer")
        yield


def in_ledger(cluster, dropped):
    """Without the lease, which the successor keeps renewing."""
    return (
        cluster.sql("SELECT * FROM deletion WHERE id = %s", dropped.id),
        cluster.sql("SELECT state, attempt, tries, error FROM purge_job WHERE deletion_id = %s", dropped.id),
        cluster.sql("SELECT sequence, hash FROM head"),
    )
