from types import SimpleNamespace

import psutil
import pytest

from lifecycle.names import sealed_name
from tests.production.watched import Dropped, key_of
from tests.support.leftovers import is_alive
from tests.support.services import wait_for

# For each step: where to hold the worker, and the state and phase that the ledger has by then. Those that
# read come last, since the survey of any later job would meet their holds too.
STEPS = {
    "before the seal": (lambda w, d: w.upstream.hold("POST", d.id), "purging", None),
    "after the seal": (lambda w, d: w.upstream.hold("POST", d.id, landed=True), "purging", None),
    "before dropping the entry": (
        lambda w, d: w.upstream.hold("DELETE", sealed_name(d.id)),
        "purging",
        "sealed",
    ),
    "after dropping the entry": (
        lambda w, d: w.upstream.hold("DELETE", sealed_name(d.id), landed=True),
        "purging",
        "sealed",
    ),
    "before the first batch": (lambda w, d: d.hold_first_batch(w), "purging", "dropped"),
    "after the first batch": (lambda w, d: d.hold_first_batch(w, landed=True), "purging", "dropped"),
    "after the last batch": (
        lambda w, d: w.storage.hold("POST", key_of(d.table.metadata_location), landed=True),
        "purging",
        "dropped",
    ),
    "in the planning": (lambda w, d: w.storage.hold("GET", key_of(d.table.manifests[0])), "retained", None),
    "in the survey": (lambda w, d: w.upstream.hold("GET", f"{d.namespace}/tables/orders2"), "retained", None),
}


@pytest.fixture(scope="module")
def worker(start_worker):
    worker = start_worker(concurrency=len(STEPS) + 1)
    worker.process.wait_until_ready()
    return worker


@pytest.fixture(scope="module")
def crash(running_cluster, worker):
    """A worker is killed with a purge at each step, Redis is emptied, and the worker is started again."""
    cluster, crash = running_cluster, SimpleNamespace(dropped={}, neighbours={})
    for step, (hold_at, _, _) in STEPS.items():
        dropped = crash.dropped[step] = Dropped(cluster)
        crash.neighbours[step] = cluster.add_table(f"{dropped.name}2")
        hold = hold_at(worker, dropped)
        hold.retries = True  # The first ones must last until all the others have been reached.
        dropped.order_purge()
        hold.wait()
    crash.before = {step: dropped.shown for step, dropped in crash.dropped.items()}
    worker.process.kill()
    worker.upstream.cut_all()
    worker.storage.cut_all()
    crash.queued = Dropped(cluster)
    crash.queued.order_purge()
    crash.messages_lost = cluster.redis.client.llen("icebin")
    cluster.redis.flush()
    worker.process.start()
    return crash


@pytest.mark.parametrize("step", STEPS)
def test_a_purge_finishes_after_its_worker_is_killed_and_redis_emptied(cluster, crash, step):
    before, neighbour = crash.before[step], crash.neighbours[step]
    reached = (before["job"]["state"], before["state"], (before["progress"] or {}).get("phase"))
    assert reached == ("running", *STEPS[step][1:])
    crash.dropped[step].expect_purged()
    assert cluster.files_under(neighbour.location) == set(neighbour.files)


def test_a_message_that_redis_lost_is_sent_again(cluster, crash):
    assert crash.messages_lost > 0
    crash.queued.expect_purged()


def test_a_job_that_keeps_getting_its_process_killed_fails_instead_of_looping(cluster, worker):
    dropped, attempts = Dropped(cluster), int(cluster.env["ICEBIN_JOBS__MAX_ATTEMPTS"])
    holds = [dropped.hold_first_batch(worker) for _ in range(attempts)]
    dropped.order_purge()
    for attempt, hold in enumerate(holds, 1):
        hold.wait()
        hold.sender(worker.process.children()).kill()
        hold.cut()
        # Spares the wait for each lease to run out, which the tests above have.
        cluster.sql(
            "UPDATE purge_job SET lease_until = created_at"
            " WHERE deletion_id = %s AND state = 'running' AND attempt = %s",
            dropped.id,
            attempt,
        )
    wait_for(lambda: dropped.job["state"] == "failed", "the job to fail")
    assert (dropped.job["attempt"], dropped.batches_from(worker)) == (attempts, attempts)
    assert "killed" in dropped.job["error"]

    cluster.gateway.api("POST", f"/jobs/{dropped.job['id']}/retry").ok()
    dropped.expect_purged()


def test_the_pool_does_not_outlive_a_main_process_that_is_killed_alone(cluster, worker):
    pool = worker.process.children()
    psutil.Process(worker.process.pid).kill()
    assert pool
    wait_for(lambda: not any(map(is_alive, pool)), "the pool to end")
