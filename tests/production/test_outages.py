import json

import pytest

from tests.production.watched import Dropped
from tests.support.services import wait_for
from tests.support.stack import table_path


@pytest.fixture(scope="module")
def worker(start_worker):
    worker = start_worker(concurrency=2)
    worker.process.wait_until_ready()
    return worker


def readiness(gateway):
    reply = gateway.request("GET", "/readyz")
    return reply.status, [name for name in ("ledger", "broker") if reply.json["checks"][name] != "ok"]


def test_health_tells_when_redis_is_gone_and_all_goes_on_once_it_is_back(cluster, worker):
    dropped = Dropped(cluster)
    cluster.redis.kill()
    try:
        wait_for(lambda: not worker.process.is_ready(), "the worker to say that it does not consume")
        assert readiness(cluster.gateway) == (200, ["broker"])
        assert cluster.gateway.request("GET", "/readyz?strict").status == 503
        dropped.order_purge()
        expiring = Dropped(cluster, purge=True, retain="0")
    finally:
        cluster.redis.start()
    worker.process.wait_until_ready()
    dropped.expect_purged()
    expiring.expect_purged()
    assert readiness(cluster.gateway) == (200, [])


def test_a_purge_goes_on_through_a_restart_of_redis(cluster, worker):
    dropped = Dropped(cluster)
    hold = dropped.purge_until_first_batch(worker)
    cluster.redis.restart()
    hold.release()
    dropped.expect_purged()
    Dropped(cluster, purge=True, retain="0").expect_purged()


def test_without_postgresql_reads_go_on_and_no_further_batch_starts(cluster, worker):
    dropped, gateway = Dropped(cluster), cluster.gateway
    cluster.add_table(live := f"{dropped.namespace}.live")
    hold = dropped.purge_until_first_batch(worker)
    job_id = dropped.job["id"]
    cluster.postgres.kill()
    try:
        hold.release()
        wait_for(lambda: f"Job {job_id} was left" in worker.process.log, "the worker to give up")
        assert dropped.batches_from(worker) == 1
        assert gateway.request("GET", table_path(live)).status == 200
        assert gateway.request("DELETE", table_path(live)).status == 503
        assert readiness(gateway) == (503, ["ledger"])
        assert b"icebin_ledger_up 0" in gateway.request("GET", "/metrics").body
    finally:
        cluster.postgres.start()
    assert gateway.exists(live)
    dropped.expect_purged()


def test_readiness_answers_while_postgresql_hangs(cluster):
    assert readiness(cluster.gateway) == (200, [])
    cluster.postgres.freeze()
    try:
        assert readiness(cluster.gateway) == (503, ["ledger"])
    finally:
        cluster.postgres.thaw()
    wait_for(lambda: readiness(cluster.gateway) == (200, []), "the gateway to be ready again")


def test_processes_started_before_postgresql_and_redis_wait_for_them(cluster, worker):
    dropped, (beat,) = Dropped(cluster), cluster.beats
    cluster.add_table(live := f"{dropped.namespace}.live")
    restarted = [cluster.gateway, worker.process, beat]
    for part in (*restarted, cluster.postgres, cluster.redis):
        part.kill()
    logged = {process: len(process.log) for process in restarted}

    def wait_until_logged(process, text):
        wait_for(lambda: text in process.log[logged[process] :] or not process.running, f"{text!r}")
        assert process.running, json.loads(process.log.splitlines()[-1])

    try:
        try:
            for process in restarted:
                process.launch()
            for process in restarted:
                wait_until_logged(process, "The ledger is not available")
            cluster.gateway.wait_until_ready()
            assert cluster.gateway.exists(live)
            assert readiness(cluster.gateway) == (503, ["ledger", "broker"])
        finally:
            cluster.postgres.start()
        for process in (worker.process, beat):
            wait_until_logged(process, "Connection refused")
            assert not process.is_ready()
    finally:
        cluster.redis.start()
    Dropped(cluster, purge=True, retain="0").expect_purged()
    beat.wait_until_ready()
