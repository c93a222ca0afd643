"""Uses this checkout's Icebin for a while, and saves what it stored and answered for `test_upgrade.py`.

Run it once for each release, at that release's commit, and never change what an earlier one recorded:

    python -m tests.upgrade.record tests/upgrade/releases/COMMIT

It needs MinIO, PostgreSQL and pg_dump. Each table is named for the state in which it is left.
"""

import json
import os
import sys
import tempfile
import uuid
from contextlib import ExitStack, redirect_stdout, suppress
from datetime import UTC
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
from freezegun import api, freeze_time

from cli.main import run
from tests.support.events import ask, create_table
from tests.support.minio import Minio
from tests.support.postgres import Postgres
from tests.support.stack import TOKEN, table_path
from tests.upgrade import snapshots
from tests.workers.purge.lake import Crash, Lake

# Every deadline is either over by the end of the recording or a century away, so no answer changes with time.
CENTURY = "100y"
SETTINGS = {"gateway": {"key_lifetime": CENTURY}, "events": {"retain": CENTURY}}
# Long ago, so that the data is old on any machine's clock. The servers around Icebin keep real time.
RECORDED_AT = "2025-01-01T12:00:00Z"
REAL_TIME = ["asyncio", "uvicorn", "aiohttp", "urllib3", "psycopg", "anyio", "threading"]
ROWS = 3


class Recording:
    """Takes a running installation through one of everything that it stores."""

    def __init__(self, lake):
        self.lake, self.deletions, self.tables, self.keyed, self.tokens = lake, {}, {}, [], {}

    def record(self):
        """Return what the tests need to know, with the answers that a later release must give too."""
        self.set_rules()
        self.grant_access()
        self.close_deletions()
        self.retain_tables()
        self.send_keyed_requests()
        self.interrupt_purges()
        self.leave_intents_open()
        self.post("/pause", reason="Upgrading")
        facts = {name: getattr(self, name) for name in ("deletions", "tables", "keyed", "tokens")}
        return facts | {"events": ask(self.lake, page_size=1000).ok(), "answers": self.answers()}

    def set_rules(self):
        self.post("/policies", name="default", retain=CENTURY)
        self.post("/policies", name="books", namespace="finance", minimum=CENTURY, locked=True)
        self.post("/policies", name="personal", namespace="crm", match="user_*", erase_within="150y")
        self.post("/policies", name="scratch", namespace="scratch", retain="0", files="always")

    def grant_access(self):
        self.post("/bindings", role="auditor", group="finance-audit", namespace="finance")
        for name in ("active", "revoked"):
            self.tokens[name] = self.post("/tokens", name=name, roles=["operator"], namespaces=["sales"])[
                "token"
            ]
        self.post("/tokens/revoke", ref="revoked")

    def close_deletions(self):
        lake = self.lake
        lake.purge(self.drop("sales.erased", purge=True))
        lake.purge(self.drop("sales.files_kept"), keep_files=True)
        lake.register("sales.twin", self.create("sales.partial").metadata_location).ok()
        lake.purge(self.drop("sales.partial"))
        self.create("sales.aborted")
        lake.wire.fail("POST", "/rename", status=403, error_type="ForbiddenException")
        lake.request("DELETE", table_path("sales.aborted"))
        self.note("sales.aborted")

    def retain_tables(self):
        lake = self.lake
        self.drop("sales.retained", purge=True)
        self.drop("finance.under_minimum", purge=True)
        self.drop("crm.user_to_erase")
        self.hold(self.drop("sales.held"), "OPEN-1")
        self.post(f"/holds/{self.hold('finance', 'CLOSED-1')}/release", reason="Settled")
        lake.request(
            "POST", "/v1/namespaces", {"namespace": ["archive"], "properties": {"owner": "etl"}}
        ).ok()
        lake.request("DELETE", "/v1/namespaces/archive").ok()
        self.note("archive")

    def send_keyed_requests(self):
        """Send requests that would do harm, or fail, if a repeat were carried out."""
        self.create("sales.reused")
        self.send_keyed("DELETE", table_path("sales.reused"))
        self.note("sales.reused")
        create_table(self.lake, "sales.reused")
        self.send_keyed(
            "POST", f"/icebin/v1/deletions/{self.deletions['sales.retained']}/extend", {"by": "1d"}
        )
        self.send_keyed("POST", f"/icebin/v1/deletions/{self.drop('sales.restored')}/restore", {})
        self.send_keyed("POST", "/v1/namespaces", {"namespace": ["keyed"]})

    def interrupt_purges(self):
        """Stop two purges in their first batch: one by a hold, and one by the death of its worker."""
        lake = self.lake
        lake.tap.batch_size = 2

        def delete_one_and_crash(real, paths):
            real(paths[:1])
            raise Crash

        halted, crashed = (self.drop(name, appends=3) for name in ("sales.halted", "sales.crashed"))
        lake.tap.before("delete", lambda: self.hold(halted, "HALT-1"))
        lake.attempt(halted)
        lake.tap.instead["delete"] = delete_one_and_crash
        with suppress(Crash):
            lake.attempt(crashed)

    def leave_intents_open(self):
        """Leave work that the next beat would do: a drop and a restore to settle, and an expiry."""
        lake = self.lake
        self.drop("scratch.expired")
        restoring = self.drop("sales.restoring")
        lake.wire.fail("POST", "/rename", status=503, before=self._fail_next_load)
        lake.restore(restoring)
        self.create("sales.dropping")
        lake.wire.faults.clear()
        lake.wire.fail("POST", "/rename", status=503, lands=True, before=self._fail_next_load)
        lake.request("DELETE", table_path("sales.dropping"))
        lake.wire.faults.clear()
        self.note("sales.dropping")

    def answers(self):
        paths = ["/deletions?all=true", "/jobs", "/policies", "/holds?all=true", "/tokens", "/bindings"]
        paths += ["/pause", "/audit/head", "/policies/explain?table=finance.under_minimum"]
        for name in ("sales.held", "sales.halted", "sales.crashed"):
            paths.append(f"/deletions/{self.deletions[name]}")
        for name in ("sales.erased", "sales.partial", "sales.files_kept"):
            paths.append(f"/deletions/{self.deletions[name]}/receipt")
        paths.append(f"/deletions/{self.deletions['sales.erased']}/history")
        return {path: self.lake.api("GET", path).ok() for path in paths}

    def post(self, path, **body):
        return self.lake.api("POST", path, body).ok()

    def hold(self, target, case):
        return self.post("/holds", target=target, case=case, reason="Preservation notice")["id"]

    def create(self, name, appends=1):
        table = self.lake.create(name, ROWS)
        for _ in range(appends - 1):
            table.append(pa.table({"id": pa.array(range(ROWS), pa.int64())}))
        directory = table.location().split("/", 3)[3] + "/"
        sizes = snapshots.object_sizes(self.lake.minio, self.lake.bucket, directory)
        self.tables[name] = {"directory": directory, "files": len(sizes), "bytes": sum(sizes.values())}
        return table

    def drop(self, name, *, purge=False, appends=1):
        if name not in self.tables:
            self.create(name, appends)
        self.deletions[name] = self.lake.drop(name, purge=purge)
        return self.deletions[name]

    def note(self, name):
        """Remember the newest deletion under this name."""
        self.deletions[name] = self.lake.api("GET", "/deletions?all=true").ok()["deletions"][0]["id"]

    def send_keyed(self, method, path, body=None):
        headers = {"idempotency-key": str(uuid.uuid4()), "authorization": f"Bearer {self.tokens['active']}"}
        request = {"method": method, "path": path, "body": body, "headers": headers}
        reply = self.lake.request(**request)
        self.keyed.append({"request": request, "status": reply.status, "answer": reply.ok()})

    def _fail_next_load(self):
        self.lake.wire.fail("GET", "/tables/", status=503, times=100)


def export_setup(lake, file):
    with (
        patch.dict(os.environ, ICEBIN_URL=lake.url, ICEBIN_TOKEN=TOKEN),
        file.open("w") as out,
        redirect_stdout(out),
    ):
        assert run(["setup", "export"]) == 0


def record(snapshot, minio, postgres_url):
    """Record one installation in the new folder `snapshot`."""
    snapshot.mkdir(parents=True)
    bucket = f"{snapshot.parent.name}-{snapshot.name}"
    minio.client.create_bucket(Bucket=bucket)
    with tempfile.TemporaryDirectory() as folder:
        with (
            freeze_time(RECORDED_AT, tick=True, real_asyncio=True, ignore=REAL_TIME),
            # MinIO refuses a request that was signed long ago.
            patch("botocore.auth.get_current_datetime", lambda: api.real_datetime.now(UTC)),
            ExitStack() as until_stopped,
            Lake(Path(folder), minio=minio, bucket=bucket, database_url=postgres_url, **SETTINGS) as lake,
        ):
            facts = {"bucket": bucket, "settings": SETTINGS} | Recording(lake).record()
            export_setup(lake, snapshot / "setup.yaml")
            until_stopped.enter_context(patch("lifecycle.events.feed.Feed.flush"))
            create_table(lake, "unflushed.orders")
        snapshots.save(snapshot, Path(folder), minio, bucket, postgres_url)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in facts.items())
    (snapshot / "facts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    release = Path(sys.argv[1])
    with Minio() as storage, Postgres() as postgres:
        record(release / "sqlite", storage, None)
        record(release / "postgresql", storage, postgres.make_database())
