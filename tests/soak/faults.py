"""What goes wrong during the soak. Whatever is killed is started again, as a supervisor would."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil


class Faults:
    def __init__(self, cluster, seed, lease_seconds, await_import):
        self._cluster, self._rng, self._lease_seconds = cluster, random.Random(seed), lease_seconds
        self._deck, self._frozen = [], {}
        self.struck = Counter()
        self._kinds = {
            "worker killed": lambda: self._restart(self._busy_worker()),
            "worker's process killed": self._kill_pool,
            "worker frozen past its lease": self._freeze_worker,
            "worker shut down": self._shut_down_worker,
            # If it can be, one that has just acknowledged an import and has yet to flush that.
            "gateway killed": lambda: self._restart(await_import() or self._ready(cluster.gateways)),
            "beat killed": lambda: self._restart(cluster.beats[0]),
            "catalog killed": lambda: self._restart(cluster.catalog),
            "Redis flushed": cluster.redis.flush,
            "Redis killed": lambda: self._outage(cluster.redis),
            "PostgreSQL crashed": lambda: self._outage(cluster.postgres),
        }

    def __len__(self):
        return len(self._kinds)

    def strike(self):
        """Dealt like cards, so that even a short run has each kind."""
        self._deck = self._deck or self._rng.sample(list(self._kinds), len(self._kinds))
        self.struck[kind := self._deck.pop()] += 1
        self._kinds[kind]()
        return kind

    def thaw_those_due(self):
        """Returns whether none is left frozen."""
        for worker, until in list(self._frozen.items()):
            if time.monotonic() >= until:
                worker.thaw()
                del self._frozen[worker]
        return not self._frozen

    def _ready(self, processes):
        awake = [process for process in processes if process not in self._frozen]
        chosen = random.choice([process for process in awake if process.is_ready()] or awake)
        chosen.wait_until_ready()
        return chosen

    def _busy_worker(self):
        """One that has a job under way, if that comes about soon."""
        deadline = time.monotonic() + 1
        awake = [worker for worker in self._cluster.workers if worker not in self._frozen]
        while time.monotonic() < deadline:
            running = [job["id"] for job in self._cluster.sql(_RUNNING)]
            for worker in awake:
                if worker.is_ready() and any(any(worker.home.glob(f"spool/{job}.*")) for job in running):
                    return worker
            time.sleep(0.02)
        return self._ready(self._cluster.workers)

    def _restart(self, process):
        assert process.running, f"{process.name} had ended by itself:\n{process.log[-2000:]}"
        process.kill()
        process.launch()

    def _kill_pool(self):
        for child in self._busy_worker().children():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def _freeze_worker(self):
        worker = self._busy_worker()
        worker.freeze()
        self._frozen[worker] = time.monotonic() + self._lease_seconds + 1

    def _shut_down_worker(self):
        worker = self._busy_worker()
        worker.terminate()
        assert worker.wait() == 0, f"{worker.name} did not shut down in good order:\n{worker.log[-2000:]}"
        worker.launch()

    def _outage(self, server):
        server.kill()
        time.sleep(self._rng.uniform(0, 1))
        server.start()


_RUNNING = "SELECT id FROM purge_job WHERE state = 'running'"
