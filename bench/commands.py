"""How quickly the embedded service starts, answers and notices an expiry, and what it costs when idle."""

import statistics
import subprocess
import sys
import time
from datetime import datetime

from bench.measuring import family, median_time, seconds, timed
from bench.tables import Client, table_of
from tests.support.served import Served
from tests.support.services import wait_for


def run():
    starts = []
    for _ in range(3):
        began = time.perf_counter()
        with Served():
            starts.append(time.perf_counter() - began)
    yield "serve on a new home, until /readyz", seconds(statistics.median(starts))

    with Served() as served:
        client = Client(served.url, served.token)

        def dropped():
            return client.drop(client.register(table_of(1, 1, 1, served.home / "warehouse")))

        for _ in range(20):
            dropped()
        python = median_time(subprocess.run, [sys.executable, "-c", "pass"], times=15)
        listing = median_time(lambda: served.run("list").check_returncode(), times=15)
        yield "icebin list, 20 deletions", seconds(listing, python, "python -c pass")
        yield "serve when idle, all processes", f"{_idle_share(served.pid):.2%} of a core"

        served.json("policy", "set", "quick", "--retain", "2s")
        delays = [_pickup(client, dropped()) for _ in range(5)]
        yield "from expiry until the purge begins, worst of 5", seconds(max(delays))


def _idle_share(pid):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in family(pid))

    time.sleep(5)
    before, waited = used(), timed(time.sleep, 30)
    return (used() - before) / waited


def _pickup(client, ref):
    wait_for(lambda: client.deletion(ref)["state"] == "purged", "the purge")
    receipt = client.api("GET", f"/deletions/{client.deletion(ref)['id']}/receipt")
    began, expired = (datetime.fromisoformat(receipt[field]) for field in ("purge_started_at", "expires_at"))
    return (began - expired).total_seconds()
