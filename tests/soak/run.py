"""The course of a soak: stories in waves, a fault in each wave, and then time to settle."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from tests.soak import checks
from tests.soak.faults import Faults
from tests.soak.imperfect_upstream import imperfect_upstream
from tests.soak.stories import Clients
from tests.support.cluster import Cluster

_LEASE_SECONDS = 5
_SETTINGS = {
    "ICEBIN_LOG__FORMAT": "json",
    "ICEBIN_JOBS__LEASE": f"{_LEASE_SECONDS}s",
    "ICEBIN_JOBS__SWEEP_EVERY": "500ms",
    "ICEBIN_JOBS__BACKOFF": "250ms",
    "ICEBIN_JOBS__TAKE_STOCK_EVERY": "10s",
    "ICEBIN_STORAGE__RESCAN_EVERY": "20s",
    # Also how long the reconciler waits before it gives a rename up.
    "ICEBIN_UPSTREAM__TIMEOUT": "5s",
}
_CLIENTS = 8
_LARGEST_WAVE = 20


@dataclass
class Soaked:
    stories: list
    faults: Counter
    answers: Counter


@contextmanager
def new_cluster(folder=None):
    with (
        Cluster(folder, gateways=2, workers=0, env=_SETTINGS) as cluster,
        imperfect_upstream(cluster.catalog.url) as upstream,
    ):
        for worker in [cluster.add_worker({"ICEBIN_UPSTREAM": upstream}) for _ in range(3)]:
            worker.wait_until_ready()
        yield cluster


def soak(cluster, drops, seed, seconds, tell=lambda _line: None):
    """The seed fixes the tables, their plots and the order of the faults, but not where each one lands."""
    # Once a bypass is noticed, each purge has a scan of its own. Until then, purges rely on the index.
    clients = Clients(cluster, seed, bypass_from=drops * 3 // 4)
    faults = Faults(cluster, seed, _LEASE_SECONDS, clients.await_import)
    deadline, told = time.monotonic() + seconds, []

    def wait_until(condition, pause=0.05):
        while True:
            faults.thaw_those_due()
            if (met := condition()) or time.monotonic() > deadline:
                return met
            time.sleep(pause)

    def await_stories(but):
        if not wait_until(lambda: sum(not story.done() for story in told) <= but):
            raise TimeoutError(
                f"The clients had not finished after {seconds} s: {checks.unfinished(cluster)}"
            )
        return [story.result() for story in told if story.done()]

    clients.prepare()
    wave = max(1, min(_LARGEST_WAVE, drops // len(faults)))
    with ThreadPoolExecutor(_CLIENTS) as pool:
        try:
            for first in range(0, drops, wave):
                told += [pool.submit(clients.tell, n) for n in range(first, min(first + wave, drops))]
                time.sleep(random.uniform(0.1, 0.5))
                tell(f"{len(told):>6,} of {drops:,}: {faults.strike()}")
                await_stories(but=_CLIENTS)
            stories = await_stories(but=0)
        finally:
            clients.stop.set()
            pool.shutdown(cancel_futures=True)
    # Nobody helps from here on. What is still unfinished at the deadline counts as stuck.
    wait_until(lambda: faults.thaw_those_due() and not checks.unfinished(cluster), pause=0.5)
    for process in cluster.processes:
        process.wait_until_ready()
    return Soaked(stories, faults.struck, clients.answers)
