"""Idempotency keys across two gateways, and over a kill."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.production.holding import HoldingProxy
from tests.support.cluster import NoAnswer
from tests.support.keys import keyed, order
from tests.support.stack import table_path

PROPERTY = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]}


def until_answered(send, gateway):
    for _ in range(200):
        if (reply := send(client=gateway)).status != 503:
            return reply
        assert int(reply.headers["retry-after"]) >= 1
        time.sleep(0.1)
    raise AssertionError("The key is stuck.")


def fifty_at_once(cluster, send):
    together = threading.Barrier(50)

    def one(number):
        together.wait()
        return until_answered(send, cluster.gateways[number % 2]).status

    with ThreadPoolExecutor(50) as pool:
        return set(pool.map(one, range(50)))


def deletions(cluster, namespace):
    return cluster.gateway.api("GET", f"/deletions?all=true&namespace={namespace}").ok()["deletions"]


def commits(cluster, name):
    return len(cluster.gateway.request("GET", table_path(name)).ok()["metadata"].get("metadata-log", []))


def test_fifty_duplicates_on_two_gateways_have_one_effect(cluster):
    gateway, name = cluster.gateway, "duplicates.t"
    cluster.add_table(name)
    before = commits(cluster, name)
    assert fifty_at_once(cluster, keyed(gateway, "POST", table_path(name), PROPERTY)) == {200}
    assert commits(cluster, name) == before + 1

    drop = keyed(gateway, "DELETE", table_path(name))
    assert fifty_at_once(cluster, drop) == {204}
    cluster.add_table(name, location=f"{cluster.warehouse}/duplicates.new")
    assert (fifty_at_once(cluster, drop), gateway.exists(name)) == ({204}, True)

    [deletion] = deletions(cluster, "duplicates")
    extend = order(gateway, "POST", f"/deletions/{deletion['id']}/extend", {"by": "1d"}, token=cluster.token)
    assert fifty_at_once(cluster, extend) == {200}
    assert gateway.history(deletion["id"]) == ["drop.begun", "dropped", "extended"]


def test_a_gateway_killed_in_mid_request_leaves_no_key_stuck(cluster):
    for name in ("unsent", "landed", "committed"):
        cluster.add_table(f"killed.{name}")
    with HoldingProxy(cluster.catalog.url) as upstream, ThreadPoolExecutor(3) as pool:
        victim = cluster.add_gateway({"ICEBIN_UPSTREAM": upstream.url, "ICEBIN_UPSTREAM__TIMEOUT": "3s"})
        try:
            victim.wait_until_ready()
            holds = [
                upstream.hold("POST", '"unsent"'),
                upstream.hold("POST", '"landed"', landed=True),
                upstream.hold("POST", "tables/committed"),
            ]
            requests = [
                keyed(victim, "DELETE", table_path("killed.unsent")),
                keyed(victim, "DELETE", table_path("killed.landed")),
                keyed(victim, "POST", table_path("killed.committed"), PROPERTY),
            ]
            under_way = [pool.submit(send) for send in requests]
            for hold in holds:
                hold.wait()
        finally:
            cluster.remove(victim)
        assert all(isinstance(each.exception(), NoAnswer) for each in under_way)

        cluster.add_table("killed.landed", location=f"{cluster.warehouse}/killed.landed-new")
        assert [until_answered(send, cluster.gateway).status for send in requests] == [204, 204, 200]
        cluster.add_table("killed.unsent", location=f"{cluster.warehouse}/killed.unsent-new")
        # The killed gateway's rename reaches the upstream only now.
        holds[0].release()
        time.sleep(0.3)

    assert cluster.gateway.exists("killed.unsent") and cluster.gateway.exists("killed.landed")
    assert [deletion["state"] for deletion in deletions(cluster, "killed")] == ["retained", "retained"]
