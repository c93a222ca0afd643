import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.production.watched import Dropped, key_of
from tests.support.services import wait_for


@pytest.fixture(scope="module")
def worker(running_cluster, start_worker):
    """With a second beat, so that sweeps race too."""
    beat, worker = running_cluster.add_beat(), start_worker(concurrency=3)
    beat.wait_until_ready()
    worker.process.wait_until_ready()
    yield worker
    running_cluster.remove(beat)


def at_once(*calls):
    start = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (start.wait(), call())[1], calls))


def extend(gateway, dropped):
    return gateway.api("POST", f"/deletions/{dropped.id}/extend", {"by": "1d"})


def settled(dropped):
    shown = dropped.shown
    return shown if not shown["job"] or shown["job"]["finished_at"] else None


def expect_whole(cluster, dropped, state):
    shown = wait_for(lambda: settled(dropped), "its job to end")
    assert (shown["state"], cluster.gateway.exists(dropped.name)) == (state, state == "restored")
    assert dropped.files == set(dropped.table.files)
    assert "purge.begun" not in dropped.history


@pytest.mark.parametrize("restores", [0, 1, 2])
def test_restores_extensions_and_purges_through_two_gateways_have_one_winner(cluster, worker, restores):
    dropped, (one, other) = Dropped(cluster), cluster.gateways
    # From the middle of the planning the worker needs about as long as the requests do.
    planning = worker.storage.hold("GET", key_of(dropped.table.manifests[0]))
    dropped.order_purge()
    planning.wait()
    calls = [lambda: extend(one, dropped), lambda: other.order_purge(dropped.id)]
    calls += [partial(gateway.restore, dropped.id) for gateway in cluster.gateways[:restores]]
    _, *replies = at_once(planning.release, *calls)
    assert {reply.status for reply in replies} <= {200, 409, 410}, [reply.body for reply in replies]

    restored = [reply for reply in replies[2:] if reply.status == 200 and reply.json["result"] == "restored"]
    assert len(restored) == dropped.history.count("restored") <= 1
    orders = [action for action in dropped.history if action in ("extended", "purge.ordered")]
    if restored:
        expect_whole(cluster, dropped, "restored")
    elif orders[-1] == "extended":
        expect_whole(cluster, dropped, "retained")
    else:
        dropped.expect_purged()


@pytest.mark.parametrize("restores", [False, True])
def test_a_hold_a_restore_and_a_purge_through_two_gateways_end_in_one_state(cluster, worker, restores):
    dropped, (one, other) = Dropped(cluster), cluster.gateways
    planning = worker.storage.hold("GET", key_of(dropped.table.manifests[0]))
    dropped.order_purge()
    planning.wait()
    order = {"target": dropped.name, "case": "race", "reason": "race"}
    calls = [lambda: one.api("POST", "/holds", order), *[lambda: other.restore(dropped.id)] * restores]
    hold = at_once(planning.release, *calls)[1].ok()
    state = wait_for(lambda: settled(dropped), "its job to end")["state"]
    history = dropped.history
    if state in ("retained", "restored"):
        expect_whole(cluster, dropped, state)
    else:
        assert state == "purged" or ("purge.halted" in history and hold["effects"]["counts"]["halted"] == 1)
    one.api("POST", f"/holds/{hold['id']}/release", {"reason": "over"}).ok()
    if state == "purging":
        dropped.expect_purged()


def test_a_hold_stops_a_real_worker_after_the_batch_in_flight(cluster, worker):
    dropped, other = Dropped(cluster), cluster.gateways[1]
    in_flight = dropped.purge_until_first_batch(worker)
    hold = other.api("POST", "/holds", {"target": dropped.id, "case": "late", "reason": "late"}).ok()
    in_flight.release()
    wait_for(lambda: settled(dropped), "its job to end")
    assert (hold["effects"]["counts"]["halted"], dropped.batches_from(worker)) == (1, 1) and dropped.files
    other.api("POST", f"/holds/{hold['id']}/release", {"reason": "over"}).ok()
    dropped.expect_purged()


@pytest.mark.parametrize(("verb", "state"), [("restore", "restored"), ("extend", "retained")])
def test_a_restore_or_an_extension_wins_while_the_purge_is_only_planning(cluster, worker, verb, state):
    dropped, other = Dropped(cluster), cluster.gateways[1]
    planning = worker.storage.hold("GET", key_of(dropped.table.manifests[0]))
    dropped.order_purge()
    planning.wait()
    (other.restore(dropped.id) if verb == "restore" else extend(other, dropped)).ok()
    planning.release()
    expect_whole(cluster, dropped, state)
    assert dropped.job["state"] == "cancelled"


def test_a_purge_that_has_begun_wins_though_the_table_is_still_there(cluster, worker):
    dropped, other = Dropped(cluster), cluster.gateways[1]
    sealing = worker.upstream.hold("POST", dropped.id)
    dropped.order_purge()
    sealing.wait()
    assert (other.restore(dropped.id).status, extend(other, dropped).status) == (410, 410)
    sealing.release()
    dropped.expect_purged()


def test_two_beats_make_one_job_and_one_receipt_for_each_expiry(cluster, worker):
    assert [beat.running for beat in cluster.beats] == [True, True]
    for dropped in [Dropped(cluster, purge=True, retain="0") for _ in range(3)]:
        dropped.expect_purged()
        assert len(cluster.sql("SELECT 1 FROM purge_job WHERE deletion_id = %s", dropped.id)) == 1


def test_one_unparsable_row_breaks_neither_listings_nor_sweeps_nor_other_purges(cluster, worker):
    bad, gateway = Dropped(cluster), cluster.gateway
    hold = bad.purge_until_first_batch(worker)
    [row] = cluster.sql("SELECT progress::text FROM deletion WHERE id = %s", bad.id)
    # The pause makes the worker let go of the row, which it would otherwise write over.
    gateway.api("POST", "/pause").ok()
    hold.release()
    wait_for(lambda: bad.job["state"] == "pending", "the job to be handed back")
    cluster.sql("UPDATE deletion SET progress = %s WHERE id = %s", '{"position": "half way"}', bad.id)
    gateway.api("POST", "/resume").ok()
    try:
        Dropped(cluster, purge=True, retain="0").expect_purged()
        assert bad.id in [each["id"] for each in gateway.api("GET", "/deletions").ok()["deletions"]]
        assert bad.id in [job["deletion_id"] for job in gateway.api("GET", "/jobs").ok()["jobs"]]
        assert gateway.api("POST", "/sweep").status == gateway.request("GET", "/metrics").status == 200
        wait_for(lambda: bad.job["state"] in ("blocked", "failed"), "its own job to stop")
        assert "progress" in bad.shown["damage"]
        assert bad.batches_from(worker) == 1
    finally:
        cluster.sql("UPDATE deletion SET progress = %s WHERE id = %s", row["progress"], bad.id)
        gateway.api("POST", f"/jobs/{bad.job['id']}/retry")
    bad.expect_purged()
