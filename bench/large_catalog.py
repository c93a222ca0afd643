"""One small purge in a large catalog, quiet and busy, and a rescan. Everything is 30 ms away."""

import asyncio
import itertools
import os
import sqlite3
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from bench.distance import at_a_distance
from bench.measuring import peak_memory, seconds, timed
from bench.simulated_catalog import SimulatedCatalog
from bench.tables import NAMESPACE, Client, table_of
from gateway.asgi import Answer
from gateway.catalog.filter import CatalogFilter
from gateway.catalog.request import Request
from gateway.catalog.routes import match
from gateway.catalog.threads import ThreadPool
from lifecycle.references.changes import ChangeLog
from tests.support.minio import Minio
from tests.support.served import Served
from tests.support.services import wait_for

_DISTANCE_MS = 30
_SWAPS_A_SECOND, _MODELS = 8, 16
_LARGE = 10_000 if os.environ.get("QUICK") else 100_000
_SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


def run():
    with Minio() as minio:
        with _lake(minio, 1000) as lake:
            small, requests = _purges(lake)
            yield "a small purge among 1,000 tables", f"{seconds(small)}, {requests} upstream requests"
        with _lake(minio, _LARGE) as lake:
            yield f"the first scan of {_LARGE:,} tables", seconds(lake.first_scan)
            quiet, requests = _purges(lake)
            yield (
                f"a small purge among {_LARGE:,}",
                f"{seconds(quiet, small, '1,000')}, {requests} upstream requests",
            )
            yield from _rescan(lake)
            with _swapping(lake.client) as swaps:
                time.sleep(10)
                lake.catalog.throttled_share.value = 0.02
                busy, _ = _purges(lake)
            yield f"the same at {swaps.rate:.1f} swaps a second, 2% throttled", seconds(busy, quiet, "quiet")
    yield "added to a commit by noting its table", seconds(asyncio.run(_noting()))


@contextmanager
def _lake(minio, tables):
    bucket = minio.make_bucket()
    root, port = f"s3://{bucket}/warehouse", int(minio.endpoint.rpartition(":")[2])
    with tempfile.TemporaryDirectory() as folder:
        catalog = SimulatedCatalog(Path(folder), root, minio.access, tables, _DISTANCE_MS / 1000)
        with catalog.running() as upstream, at_a_distance(port, _DISTANCE_MS) as distant:
            access = minio.access | {"endpoint": f"http://127.0.0.1:{distant}"}
            env = {f"ICEBIN_STORAGE__S3__{name.upper()}": str(value) for name, value in access.items()}
            with Served(env=env | {"ICEBIN_UPSTREAM": upstream, "ICEBIN_STORAGE__ROOTS": root}) as served:

                def put(location, content):
                    key = location.removeprefix(f"s3://{bucket}/")
                    minio.client.put_object(Bucket=bucket, Key=key, Body=bytes(content))

                lake = SimpleNamespace(
                    served=served, catalog=catalog, client=Client(served.url, served.token)
                )
                lake.new_table = lambda: lake.client.register(table_of(3, 1, 1, root, put))
                lake.first_scan = timed(wait_for, lambda: _ended_scan(lake), "the first scan", 1200)
                yield lake


def _ledger(lake, statement):
    with closing(sqlite3.connect(lake.served.home / "ledger.db", timeout=30)) as ledger, ledger:
        return ledger.execute(statement).fetchone()


def _ended_scan(lake):
    time.sleep(0.5)
    return _ledger(lake, "SELECT max(ticket) FROM catalog_scan WHERE ended_at IS NOT NULL")[0]


def _purges(lake):
    """The median seconds of the whole command straight after the drop, and its median upstream requests."""
    figures = []
    for _ in range(5):
        ref = _retried(partial(lake.client.drop, _retried(lake.new_table)))
        before, began = lake.catalog.requests.value, time.perf_counter()
        assert lake.served.json("purge", ref, "--early", "--yes")["outcome"] == "erased"
        figures.append((time.perf_counter() - began, lake.catalog.requests.value - before))
    return tuple(map(statistics.median, zip(*figures, strict=True)))


def _rescan(lake):
    def drops_p99(goes_on):
        times = []
        while goes_on(len(times)):
            name = f"d{time.time_ns()}"
            lake.client.call("POST", f"/v1/namespaces/{NAMESPACE}/tables", {"name": name, "schema": _SCHEMA})
            times.append(timed(lake.client.drop, name))
        return statistics.quantiles(times, n=100, method="inclusive")[98]

    at_rest, last = drops_p99(lambda count: count < 100), _ended_scan(lake)
    _ledger(lake, "UPDATE catalog_scan SET began_at = datetime(began_at, '-55 minutes') || '.000000'")
    wait_for(lambda: _ledger(lake, "SELECT max(ticket) FROM catalog_scan")[0] > last, "the rescan")
    began = time.perf_counter()
    with peak_memory(lake.served.pid) as memory:
        scanning = drops_p99(lambda _: _ended_scan(lake) == last)
    largest = max(high for _, high in memory.values())
    yield "a rescan, and its largest process", f"{seconds(time.perf_counter() - began)}, {largest:.0f} MB"
    yield "drops' p99 meanwhile", seconds(scanning, at_rest, "at rest")


@contextmanager
def _swapping(client):
    """Rebuilds models as dbt does: create, commit, rename the old one away, rename the new one in, drop."""
    tables, done, swaps = f"/v1/namespaces/{NAMESPACE}/tables", threading.Event(), itertools.count()
    commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"built": "yes"}}]}

    def rename(source, destination):
        ends = {"source": source, "destination": destination}
        body = {end: {"namespace": [NAMESPACE], "name": name} for end, name in ends.items()}
        _retried(lambda: client.call("POST", "/v1/tables/rename", body))

    def rebuild(model):
        _retried(lambda: client.call("POST", tables, {"name": model, "schema": _SCHEMA}))
        for due in itertools.count(time.monotonic(), _MODELS / _SWAPS_A_SECOND):
            if done.wait(max(due - time.monotonic(), 0)):
                return
            _retried(lambda: client.call("POST", tables, {"name": f"{model}_tmp", "schema": _SCHEMA}))
            client.call("POST", f"{tables}/{model}_tmp", commit)
            rename(model, f"{model}_backup")
            rename(f"{model}_tmp", model)
            _retried(lambda: client.drop(f"{model}_backup"))
            next(swaps)

    figures, began, running = SimpleNamespace(), time.perf_counter(), []
    with ThreadPoolExecutor(_MODELS) as pool:
        try:
            for number in range(_MODELS):
                running.append(pool.submit(rebuild, f"model{number}"))
                time.sleep(1 / _SWAPS_A_SECOND)
            yield figures
        finally:
            done.set()
            figures.rate = next(swaps) / (time.perf_counter() - began)
    for each in running:
        each.result()


def _retried(request):
    """Repeats a request that was throttled, as engines do."""
    while True:
        try:
            return request()
        except AssertionError as refusal:
            if refusal.args[0][1] != 429:
                raise


async def _noting():
    """Times all that the filter does about a commit for the index, around an upstream that takes no time."""

    async def answer(*_):
        return Answer(200, [])

    gateway = SimpleNamespace(_changes=ChangeLog(None), _bulk=ThreadPool("bulk", 1), _answer=answer)
    times = []
    for number in range(1000):
        path = f"namespaces/{NAMESPACE}/tables/t{number}"
        request, began = Request({}, path, match("POST", path), b"{}"), time.perf_counter()
        await CatalogFilter._answer_commit(gateway, request, None)
        times.append(time.perf_counter() - began)
    return statistics.median(times)
