"""Today's code takes over what each earlier release stored, as `record.py` saved it in `releases/`.

The recorded data is never edited. If a test here fails, a user's upgrade would fail too.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from sqlmodel import select

from cli.main import run
from lifecycle.ledger.changes import update
from lifecycle.ledger.transaction import utc_now
from lifecycle.references.index import CatalogScan
from lifecycle.upstream import pacing
from lifecycle.upstream.http import UpstreamDown
from tests.support.events import ask, feed_of, told
from tests.support.stack import TOKEN, Stack
from tests.upgrade import snapshots

SNAPSHOTS = sorted(Path(__file__).parent.glob("releases/*/*/"))
ROWS = [0, 1, 2]


class Upgraded(Stack):
    """A running installation that began as a snapshot, with what its release said about it."""

    def __init__(self, snapshot, folder, minio, database_url):
        self.snapshot, self.facts = snapshot, json.loads((snapshot / "facts.json").read_text())
        self.ids, bucket = self.facts["deletions"], self.facts["bucket"]
        if bucket not in [each["Name"] for each in minio.client.list_buckets()["Buckets"]]:
            minio.client.create_bucket(Bucket=bucket)
        if left_over := [{"Key": key} for key in snapshots.object_sizes(minio, bucket)]:
            minio.client.delete_objects(Bucket=bucket, Delete={"Objects": left_over})
        snapshots.load(snapshot, folder, minio, bucket, database_url)
        super().__init__(
            folder, minio=minio, bucket=bucket, database_url=database_url, **self.facts["settings"]
        )

    def show(self, name):
        return self.api("GET", f"/deletions/{self.ids[name]}").ok()

    def files(self, name=None):
        return snapshots.object_sizes(
            self.minio, self.bucket, self.facts["tables"][name]["directory"] if name else ""
        )

    def as_holder_of(self, token, method, path):
        bearer = {"authorization": f"Bearer {self.facts['tokens'][token]}"}
        return self.request(method, f"/icebin/v1{path}", headers=bearer)


@pytest.fixture
def icebin(capsys):
    """Runs a command that must succeed, and returns its JSON."""

    def invoke(*arguments):
        status = run([*map(str, arguments), "--output", "json"])
        out, err = capsys.readouterr()
        assert status == 0, (arguments, out, err)
        return json.loads(out)

    return invoke


@pytest.fixture(params=SNAPSHOTS, ids=lambda snapshot: f"{snapshot.parent.name}-{snapshot.name}")
def upgraded(request, tmp_path, minio, monkeypatch, icebin):
    on_postgres = request.param.name == "postgresql"
    database_url = request.getfixturevalue("postgres").make_database() if on_postgres else None
    installation = Upgraded(request.param, tmp_path, minio, database_url)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICEBIN_HOME", str(tmp_path / "home"))
    if database_url:
        monkeypatch.setenv("ICEBIN_DATABASE_URL", database_url)
    assert icebin("db", "upgrade")["from"] is not None
    with installation:
        monkeypatch.setenv("ICEBIN_URL", installation.url)
        monkeypatch.setenv("ICEBIN_TOKEN", TOKEN)
        yield installation


def without_new_fields(now, then):
    """Return today's answer less the fields that the release's answer did not have."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    return now


def assert_same_facts(now, then, what):
    assert without_new_fields(now, then) == then, what


def test_each_release_is_recorded_on_both_databases_with_deletions_in_every_state():
    assert {"3f1ad49/sqlite", "3f1ad49/postgresql"} <= {f"{s.parent.name}/{s.name}" for s in SNAPSHOTS}
    for snapshot in SNAPSHOTS:
        listed = json.loads((snapshot / "facts.json").read_text())["answers"]["/deletions?all=true"]
        states = {"dropping", "aborted", "retained", "restoring", "restored", "purging", "purged"}
        assert {deletion["state"] for deletion in listed["deletions"]} >= states
        assert any(file.stat().st_size for file in snapshot.glob("state/home/events/*"))


def test_it_shows_the_same_facts_and_honours_what_the_release_handed_out(upgraded, icebin, tmp_path):
    facts = upgraded.facts
    for path, answer in facts["answers"].items():
        assert_same_facts(upgraded.api("GET", path).ok(), answer, path)

    head = facts["answers"]["/audit/head"]["hash"]
    icebin("audit", "export", "--file", "audit.jsonl")
    receipts = [answer for path, answer in facts["answers"].items() if path.endswith("/receipt")]
    assert {receipt["outcome"] for receipt in receipts} == {"erased", "partial", "files-kept"}
    for receipt in receipts:
        # As the auditor kept it, and as it is served today.
        for copy in (receipt, icebin("receipt", receipt["deletion_id"])):
            (tmp_path / "receipt.json").write_text(json.dumps(copy))
            icebin("audit", "verify", "audit.jsonl", "--head", head, "--receipt", "receipt.json")

    visible = upgraded.as_holder_of("active", "GET", "/deletions").ok()["deletions"]
    assert {deletion["namespace"][0] for deletion in visible} == {"sales"}
    assert upgraded.as_holder_of("revoked", "GET", "/deletions").status == 401

    applied = icebin("setup", "apply", upgraded.snapshot / "setup.yaml", "--prune")
    assert [item["result"] for item in applied["items"]] == ["unchanged"] * 5

    for sent in facts["keyed"]:
        again = upgraded.request(**sent["request"])
        assert again.status == sent["status"], (sent["request"], again.body)
        assert_same_facts(again.ok(), sent["answer"], sent["request"])
    assert upgraded.exists("sales.reused")
    assert icebin("audit", "head")["hash"] == head, "Reading and repeating must change nothing."

    old_events = facts["events"]["events"]
    buffered = ask(upgraded, continuation_token=facts["events"]["continuation-token"]).ok()["events"]
    assert told(buffered) == ["create-namespace unflushed", "create-table unflushed.orders"]
    assert_same_facts(feed_of(upgraded), old_events + buffered, "the events feed")


def test_it_erases_nothing_before_its_first_scan_is_complete(upgraded, icebin, monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", timedelta(0))
    before, deletion_id = upgraded.files(), upgraded.ids["sales.retained"]
    assert not upgraded.ledger.all(select(CatalogScan))
    outage = upgraded.wire.fail("GET", "/namespaces?pageToken", status=503, times=1000)
    with pytest.raises(UpstreamDown):
        upgraded.index()
    icebin("resume")
    upgraded.order_purge(deletion_id).ok()
    upgraded.tick()
    assert upgraded.files() == before
    assert upgraded.show("sales.retained")["restorable"]

    outage.times = 0
    upgraded.index()
    assert any(scan.ended_at for scan in upgraded.ledger.all(select(CatalogScan)))
    upgraded.ledger.write(update(upgraded.job(deletion_id), due_at=utc_now()))
    upgraded.tick()
    assert upgraded.receipt(deletion_id)["outcome"] == "erased"
    assert upgraded.rows("sales.twin") == ROWS


def test_it_restores_and_finishes_what_the_release_began(upgraded, icebin):
    ids, tables, before = upgraded.ids, upgraded.facts["tables"], upgraded.files()
    unfinished = ["sales.crashed", "sales.halted"]
    assert all(0 < len(upgraded.files(name)) < tables[name]["files"] for name in unfinished)
    upgraded.tick()
    assert upgraded.files() == before, "The release left purging paused."
    assert upgraded.show("sales.dropping")["state"] == upgraded.show("sales.restoring")["state"] == "retained"

    assert upgraded.order_purge(ids["sales.held"]).error["type"] == "held"
    assert upgraded.order_purge(ids["finance.under_minimum"]).error["type"] == "minimum"
    weaker = {"name": "books", "namespace": "finance", "minimum": "1d", "confirmed": True}
    assert upgraded.api("POST", "/policies", weaker).error["type"] == "locked"

    icebin("resume")
    icebin("jobs", "retry", upgraded.show("sales.crashed")["job"]["id"])
    upgraded.tick()
    assert upgraded.show("sales.halted")["state"] == "purging"
    icebin("hold", "release", upgraded.show("sales.halted")["holds"][0]["id"], "--reason", "Settled")
    upgraded.tick()
    erased = [*unfinished, "scratch.expired"]
    for name in erased:
        receipt = icebin("receipt", ids[name])
        counts = (receipt["outcome"], receipt["files_deleted"], receipt["bytes_deleted"])
        assert counts == ("erased", tables[name]["files"], tables[name]["bytes"]), name
    gone = tuple(tables[name]["directory"] for name in erased)
    assert upgraded.files() == {key: size for key, size in before.items() if not key.startswith(gone)}

    # The files that earlier purges kept: one table's are free to go, and the other's are still its twin's.
    assert upgraded.purge(ids["sales.files_kept"])["files_deleted"] == tables["sales.files_kept"]["files"]
    assert upgraded.purge(ids["sales.partial"])["files_deleted"] == 0

    parked = ["sales.retained", "sales.held", "sales.dropping", "sales.restoring", "finance.under_minimum"]
    icebin("restore", *(ids[name] for name in [*parked, "archive"]))
    for name in [*parked, "sales.twin", "sales.restored", "sales.aborted"]:
        assert upgraded.rows(name) == ROWS, name
    assert upgraded.request("GET", "/v1/namespaces/archive").ok()["properties"]["owner"] == "etl"
    icebin("audit", "verify", "--head", upgraded.facts["answers"]["/audit/head"]["hash"])
