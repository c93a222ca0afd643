"""A worker whose requests a test can hold, and a dropped table whose purge it follows."""

import secrets
from dataclasses import dataclass

from tests.production.holding import HoldingProxy
from tests.support.cluster import Background


@dataclass
class Watched:
    process: Background
    upstream: HoldingProxy
    storage: HoldingProxy


class Dropped:
    """A new table, in a namespace of its own, dropped into the bin."""

    def __init__(self, cluster, *, purge=False, retain=None):
        self._cluster = cluster
        self.namespace = f"ns_{secrets.token_hex(4)}"
        self.name = f"{self.namespace}.orders"
        self.table = cluster.add_table(self.name)
        if retain:
            policy = {"name": "short", "namespace": self.namespace, "retain": retain}
            cluster.gateway.api("POST", "/policies", policy).ok()
        self.id = cluster.gateway.drop(self.name, purge=purge)

    @property
    def shown(self):
        return self._cluster.gateway.show(self.id)

    @property
    def job(self):
        return self.shown["job"]

    @property
    def files(self):
        return self._cluster.files_under(self.table.location)

    @property
    def history(self):
        return self._cluster.gateway.history(self.id)

    def order_purge(self):
        self._cluster.gateway.order_purge(self.id).ok()

    def purge_until_first_batch(self, worker, *, landed=False):
        """Returns the hold, once the worker waits at it."""
        hold = self.hold_first_batch(worker, landed=landed)
        self.order_purge()
        hold.wait()
        return hold

    def hold_first_batch(self, worker, *, landed=False):
        return worker.storage.hold("POST", key_of(self.table.data_files[0]), landed=landed)

    def hold_any_batch(self, worker):
        return worker.storage.hold("POST", *map(key_of, self.table.files))

    def batches_from(self, worker):
        """Counts the deletes that name a file of the table, and so not the probe of the right to delete."""
        return worker.storage.count("POST", *map(key_of, self.table.files))

    def expect_purged(self):
        """Waits for the purge. It must leave nothing, and one receipt with the true counts."""
        receipt = self._cluster.wait_for_receipt(self.id)
        sizes = self.table.files.values()
        counts = (receipt["outcome"], receipt["files_deleted"], receipt["bytes_deleted"])
        assert counts == ("erased", len(sizes), sum(sizes))
        assert self.files == set()
        assert self.history.count("purged") == 1
        listed = self._cluster.catalog.request("GET", f"/v1/namespaces/{self.namespace}/tables").ok()
        assert [each for each in listed["identifiers"] if each["name"].startswith("icebin_")] == []


def key_of(location):
    return location.split("/", 3)[3]
