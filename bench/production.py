"""Recovery from a kill, many drops at once, and many purges at once, at the default settings."""

import os
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench.measuring import seconds, timed
from bench.tables import Client, table_of
from tests.support.cluster import Cluster
from tests.support.served import Served
from tests.support.services import wait_for


def recovery():
    with Served() as served:

        def kill_everything():
            os.killpg(served.pid, signal.SIGKILL)
            served.process.wait()
            served.start()

        took = _recovered(Client(served.url, served.token), served.home / "warehouse", kill_everything)
        yield "kill -9 of all of serve in mid-purge, until the receipt", seconds(took)
    with Cluster(durable=True) as cluster:
        client = Client(cluster.gateway.url, cluster.token)
        took = _recovered(client, cluster.warehouse, cluster.workers[0].restart)
        yield "kill -9 of the worker, on PostgreSQL and Redis", seconds(took)


def _recovered(client, warehouse, kill):
    table = table_of(100_000, 100, 5, warehouse)
    ref = client.drop(client.register(table))
    deletion = f"/deletions/{client.deletion(ref)['id']}"
    client.api("POST", f"{deletion}/purge", {"early": True})
    wait_for(lambda: (client.deletion(ref)["progress"] or {}).get("files_deleted"), "the first batch")
    began = time.perf_counter()
    kill()
    assert client.deletion(ref)["state"] == "purging"
    wait_for(lambda: client.deletion(ref)["state"] == "purged", "the purge", 300)
    took = time.perf_counter() - began
    assert client.api("GET", f"{deletion}/receipt")["files_deleted"] == len(table.files)
    return took


def concurrent_drops():
    with Cluster(processes=2, durable=True) as cluster:
        yield (
            "50 clients dropping: the upstream alone",
            _fifty_clients(cluster.catalog.url, cluster.warehouse),
        )
        yield "Icebin on PostgreSQL, two processes", _fifty_clients(cluster.gateway.url, cluster.warehouse)
    with Served(args=["--processes", 2]) as served:
        yield "Icebin on SQLite, two processes", _fifty_clients(served.url, served.home / "warehouse")


def _fifty_clients(url, warehouse):
    client = Client(url)
    with ThreadPoolExecutor(50) as clients:
        names = list(clients.map(client.register, [table_of(1, 1, 1, warehouse) for _ in range(650)]))
        list(clients.map(client.drop, names[:50]))  # Opens the connections.
        began = time.perf_counter()
        times = list(clients.map(timed, [client.drop] * 600, names[50:]))
        rate = len(times) / (time.perf_counter() - began)
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
    return f"median {seconds(median)}, p99 {seconds(p99)}, {rate:.0f} a second"


def due_together():
    with Cluster(durable=True) as cluster:
        client = Client(cluster.gateway.url, cluster.token)
        client.api("POST", "/policies", {"name": "at-once", "retain": "0"})
        client.api("POST", "/pause")
        names = [client.register(table_of(10, 1, 1, cluster.warehouse)) for _ in range(1000)]
        dropping = sum(timed(client.drop, name) for name in names)

        def bin_is_empty():
            time.sleep(0.5)
            return not client.api("GET", "/deletions?limit=1")["deletions"]

        client.api("POST", "/resume")
        took = timed(wait_for, bin_is_empty, "the purges", 900)
        assert not cluster.files_under(cluster.warehouse)
        yield "1,000 small tables, one worker of two processes", seconds(took, dropping, "dropping them")
