"""The clients of the soak. Each story makes one table, drops it, and notes what Icebin promised."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from threading import Event, Lock
from uuid import uuid4

import psycopg

from lifecycle.references.full_scan import SMALL_CATALOG
from tests.support.cluster import NoAnswer
from tests.support.imports import import_commit
from tests.support.stack import table_path
from tests.support.synthetic import PLACEHOLDER, SyntheticTable, put_local

# Tables in this namespace expire soon after their drop. The others stay for days.
BRIEF, LASTING = "brief", "lasting"
_BRIEF_SECONDS = 1

# What happens after the drop, how often, and the states in which the deletion may end.
PLOTS = {
    "purge": (25, {"purged"}),
    "restore": (10, {"restored"}),
    "leave": (5, {"retained"}),
    "expire": (10, {"purged"}),
    "expire, keeping the files": (5, {"purged"}),
    "restore against purge": (25, {"restored", "purged"}),
    "extension against purge": (10, {"retained", "purged"}),
    "restore against expiry": (10, {"restored", "purged"}),
    "hold against purge": (10, {"purged"}),
    "hold against expiry": (5, {"purged"}),
}
# Where its live neighbour is, if it has one, and how often.
LAYOUTS = {
    "alone": 50,
    "same directory": 12,
    "inside it": 5,
    "longer name": 5,
    "shares a data file": 8,
    "imports a data file": 25,
}
_SCANNED_SINCE = "SELECT 1 FROM catalog_scan WHERE began_at > %s AND ended_at IS NOT NULL"


class GaveUp(Exception):
    pass


@dataclass
class Story:
    plot: str
    layout: str
    name: str
    table: SyntheticTable
    # Its files, with one that no commit names, and their sizes.
    files: dict
    neighbour: SyntheticTable | None = None
    # Those that a purge of it must leave: its neighbour's, and one outside the storage roots.
    untouchable: dict = field(default_factory=dict)
    # What its neighbour imported after its purge had begun, which may go or stay.
    imported_late: set = field(default_factory=set)
    # Whether its requests carry an Idempotency-Key.
    keyed: bool = False
    # The state in which an answer has promised that it ends, whatever its plot.
    promised: str | None = None

    @property
    def erases(self):
        return self.plot != "expire, keeping the files"

    @property
    def may_end_as(self):
        return {self.promised} if self.promised else PLOTS[self.plot][1]

    def key(self):
        """The headers of one request and all its repeats."""
        return {"idempotency-key": str(uuid4())} if self.keyed else {}


class Clients:
    """As patient as a scheduler: whatever gets no answer, or a 502 to 504, is sent again."""

    def __init__(self, cluster, seed, bypass_from):
        self._cluster, self._seed, self._bypass_from = cluster, seed, bypass_from
        # Takes the gateway of each import that is acknowledged.
        self._importers = SimpleQueue()
        self.stop, self.answers, self._lock = Event(), Counter(), Lock()

    def prepare(self):
        gateway = self._cluster.gateway
        for namespace in (BRIEF, LASTING):
            gateway.request("POST", "/v1/namespaces", {"namespace": [namespace]}).ok()
        gateway.api(
            "POST", "/policies", {"name": "brief", "namespace": BRIEF, "retain": f"{_BRIEF_SECONDS}s"}
        ).ok()
        gateway.request("POST", "/v1/namespaces", {"namespace": ["idle"]}).ok()
        for number in range(SMALL_CATALOG + 1):
            table = {"name": f"t{number}", "schema": {"type": "struct", "fields": []}}
            gateway.request("POST", "/v1/namespaces/idle/tables", table).ok()

    def await_import(self):
        """The gateway that acknowledges the next import, if one comes soon."""
        self._importers = SimpleQueue()
        with suppress(Empty):
            return self._importers.get(timeout=2)
        return None

    def tell(self, number):
        rng = random.Random(f"{self._seed}/{number}")
        story = self._write_files(number, rng)
        self._register(story.name, story.table)
        if story.neighbour:
            self._register(f"{story.name}_neighbour", story.neighbour)
        imports = story.layout == "imports a data file"
        if bypasses := imports and number >= self._bypass_from and number % 2 == 0:
            self._import_behind_the_gateways(story)
        deletion_id, delay = self._drop(story), rng.expovariate(3)
        with ThreadPoolExecutor(1) as racer:
            importing = imports and not bypasses and racer.submit(self._import, story, deletion_id, delay)
            self._act(story, deletion_id, rng)
        if importing:
            importing.result()
        return story

    def _import(self, story, deletion_id, delay):
        """The file must stay if the purge had not begun when the commit was acknowledged."""
        self._pause(delay)
        wanted = self._commit_import(story, self._cluster.gateways)
        if self._show(deletion_id)["state"] in ("purging", "purged"):
            story.imported_late.add(wanted)
        else:
            story.untouchable[wanted] = len(PLACEHOLDER)

    def _import_behind_the_gateways(self, story):
        """The file must stay once a scan has begun since, and ended."""
        story.untouchable[self._commit_import(story, [self._cluster.catalog])] = len(PLACEHOLDER)
        since = datetime.now(UTC)
        while True:
            with suppress(psycopg.OperationalError):
                if self._cluster.sql(_SCANNED_SINCE, since):
                    return
            self._pause(0.5)

    def _commit_import(self, story, servers):
        """Commits until a server acknowledges it, and returns the imported file."""
        wanted, path = story.table.data_files[0], table_path(f"{story.name}_neighbour")

        def commit(_):
            # A new snapshot each time, since an earlier one may have landed without an answer.
            server = random.choice(servers)
            reply = server.request("POST", path, import_commit(story.neighbour, [wanted]))
            if reply.status == 200 and server in self._cluster.gateways:
                self._importers.put(server)
            return reply

        story.neighbour.metadata_location = self._send(commit, {200}).json["metadata-location"]
        return wanted

    def _write_files(self, number, rng):
        [plot] = rng.choices(list(PLOTS), [weight for weight, _ in PLOTS.values()])
        [layout] = rng.choices(list(LAYOUTS), list(LAYOUTS.values()))
        location = f"{self._cluster.warehouse}/t{number:06}"
        table = SyntheticTable(put_local, location, format_version=rng.choice([1, 2, 3]))
        # A few are big enough for a fault to land in the middle of their deletes.
        table.commit(1500 if rng.random() < 0.03 else rng.randint(1, 30), manifests=rng.randint(1, 3))
        table.commit(rng.randint(1, 5), statistics=rng.random() < 0.3)
        name = f"{BRIEF if 'expir' in plot else LASTING}.t{number:06}"
        story = Story(plot, layout, name, table, files={}, keyed=number % 2 == 0)
        if rng.random() < 0.1:
            put_local(outside := f"{self._cluster.folder}/landing/{number}.parquet", PLACEHOLDER)
            table.commit([outside], write_files=False)
            story.untouchable[outside] = len(PLACEHOLDER)
        put_local(orphan := f"{location}/data/uncommitted.parquet", PLACEHOLDER)
        story.files = table.files | {orphan: len(PLACEHOLDER)}
        if layout != "alone":
            suffix = {"same directory": "", "inside it": "/data/inner", "longer name": "2"}.get(layout, "-x")
            story.neighbour = SyntheticTable(put_local, location + suffix)
            story.neighbour.commit(3)
            if layout == "shares a data file":
                story.neighbour.commit(table.data_files[:1], write_files=False)
                story.untouchable[table.data_files[0]] = len(PLACEHOLDER)
            story.untouchable |= story.neighbour.files
        return story

    def _register(self, name, table):
        namespace, name = name.split(".")
        body = {"name": name, "metadata-location": table.metadata_location}
        path = f"/v1/namespaces/{namespace}/register"
        self._send(lambda gateway: gateway.request("POST", path, body), {200}, repeats={409})

    def _drop(self, story):
        """The deletion's id, once the drop has been settled."""
        path, key = f"{table_path(story.name)}?purgeRequested={story.erases}", story.key()
        repeats = set() if key else {404}
        self._send(lambda gateway: gateway.request("DELETE", path, headers=key), {204}, repeats)
        while True:
            listing = f"/deletions/resolve?ref={story.name}"
            found = self._send(lambda gateway, path=listing: gateway.api("GET", path), {200}).json
            for deletion in (found["deletion"], *found["generations"]):
                if deletion["state"] not in ("dropping", "aborted"):
                    return deletion["id"]
            self._pause(0.3)

    def _act(self, story, deletion_id, rng):
        def post(verb, order, after=0.0):
            """A loser of a race is refused. A restore that is still unsettled makes everyone wait."""
            if after and is_close:
                self._await_worker(deletion_id)
            self._pause(after)
            allowed = {200, 409, 410} if "against" in story.plot else {200}
            reply = self._post(
                story, "/holds" if verb == "hold" else f"/deletions/{deletion_id}/{verb}", order, allowed
            )
            if verb == "restore" and reply.status == 200:
                story.promised = "restored"
            if verb == "hold" and reply.status == 200:
                self._keep_or_release(story, deletion_id, reply.json["id"])

        # Workers are often behind, and a racer that set out with the order would then always win.
        is_close = story.plot.endswith("against purge") and rng.random() < 0.7
        purge, soon = ("purge", {"early": True}), rng.expovariate(10 if is_close else 4)
        hold = ("hold", {"target": deletion_id, "case": "soak", "reason": story.plot})
        steps = {
            "purge": [purge],
            "restore": [("restore", {})],
            "restore against purge": [purge, ("restore", {}, soon), ("restore", {}, soon)],
            "extension against purge": [purge, ("extend", {"by": "1d"}, soon)],
            "restore against expiry": [("restore", {}, _BRIEF_SECONDS * rng.uniform(0.5, 1.1))],
            "hold against purge": [purge, (*hold, soon)],
            "hold against expiry": [(*hold, _BRIEF_SECONDS * rng.uniform(0.5, 2))],
        }.get(story.plot, [])
        with ThreadPoolExecutor(3) as racers:
            list(racers.map(lambda step: post(*step), steps))

    def _await_worker(self, deletion_id):
        for _ in range(100):
            job = self._show(deletion_id)["job"]
            if job and job["state"] != "pending":
                return
            self._pause(0.05)

    def _show(self, deletion_id):
        return self._send(lambda gateway: gateway.api("GET", f"/deletions/{deletion_id}"), {200}).json

    def _keep_or_release(self, story, deletion_id, hold_id):
        """A hold that came in time stays for good. After a late one's release, the purge must end."""
        if self._show(deletion_id)["state"] == "retained":
            story.promised = "retained"
        else:
            self._post(story, f"/holds/{hold_id}/release", {"reason": "too late"}, {200})

    def _post(self, story, path, order, allowed):
        key = story.key()

        def call(gateway):
            reply = gateway.api("POST", path, order, key)
            if _is_unsettled(reply):
                key.update(story.key())  # A refusal is final for its key.
            return reply

        return self._send(call, allowed)

    def _send(self, call, allowed, repeats=frozenset()):
        """The final reply. Only after several tries may its status be one of `repeats`."""
        repeated = False
        while True:
            try:
                reply = call(random.choice(self._cluster.gateways))
            except NoAnswer:
                reply = None
            with self._lock:
                self.answers[reply.status if reply else "none"] += 1
            if reply and reply.status not in (502, 503, 504) and not _is_unsettled(reply):
                assert reply.status in allowed | (repeats if repeated else set()), (reply.status, reply.body)
                return reply
            repeated = True
            self._pause(0.25)

    def _pause(self, seconds):
        if self.stop.wait(seconds):
            raise GaveUp


def _is_unsettled(reply):
    return reply.status == 409 and reply.error["type"] in ("restoring", "stale")
