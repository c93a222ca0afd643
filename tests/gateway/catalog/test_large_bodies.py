"""Large requests and answers: every check still applies, and none is parsed in the gateway's process."""

import asyncio
import hashlib
import json
import shutil
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from gateway.asgi import JSON_HEADERS, Answer
from tests.support.events import feed_of
from tests.support.stack import Stack, table_path
from tests.support.vendors import Vendor, error

ORDERS, TABLES = table_path("sales.orders"), "/v1/namespaces/sales/tables"
TRANSACTION = "/v1/transactions/commit"
PARKED = {"namespace": ["sales"], "name": "icebin_" + "a" * 32}
LIVE = {"namespace": ["sales"], "name": "orders"}
SCHEMA = {"type": "struct", "fields": []}
PADDING = {"note": "x" * 1_100_000}
PADDED = {"action": "set-properties", "updates": PADDING}


class Recording(Vendor):
    """Notes a digest of each body. While `answers` has one for a method, it gives that instead."""

    def __init__(self, catalog):
        super().__init__(catalog)
        self.digests, self.answers = [], {}

    async def answer(self, call):
        if call.method == "POST":
            self.digests.append(hashlib.sha256(call.body).digest())
        return self.answers.get(call.method) or await super().answer(call)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("large"), wrap_upstream=Recording) as running:
        running.create("sales.orders", rows=0)
        yield running


@pytest.fixture
def stack(shared):
    shared.wire.app.digests.clear()
    shared.wire.app.answers.clear()
    return shared


@pytest.fixture
def parsed_sizes(monkeypatch):
    """The size of each text that the gateway's parser gets. The embedded catalog's texts do not count."""
    sizes, loads = [], orjson.loads

    def measuring(content):
        callers = traceback.walk_stack(sys._getframe())
        if not any("gateway/embedded/" in frame.f_code.co_filename for frame, _ in callers):
            sizes.append(len(content))
        return loads(content)

    monkeypatch.setattr(orjson, "loads", measuring)
    return sizes


def repeated(item, times):
    return b"[" + b",".join([item] * times) + b"]"


def keyed():
    return {"idempotency-key": str(uuid.uuid4())}


def table_answer(**metadata):
    table = {"table-uuid": str(uuid.UUID(int=7)), "location": "/lake/big"} | metadata
    return Answer(200, JSON_HEADERS, json.dumps({"metadata-location": "/lake/m", "metadata": table}).encode())


ABSURD = {
    "updates": lambda: (ORDERS, b'{"updates":%s}' % repeated(b"{}", 500_001), "500,000"),
    "requirements": lambda: (ORDERS, b'{"requirements":%s}' % repeated(b"{}", 500_001), "500,000"),
    "values": lambda: (TABLES, b'{"name":"t","schema":[%s0]}' % (b"0," * 8_000_000), "8,000,000"),
    "tables": lambda: (TRANSACTION, {"table-changes": [{"identifier": LIVE}] * 5001}, "5,000"),
    "empty tables": lambda: (TRANSACTION, b'{"table-changes":%s}' % repeated(b"{}", 50_000), "5,000"),
    "places": lambda: (ORDERS, {"updates": [{"action": "set-location", "location": "/a"}] * 201}, "200"),
    "location": lambda: (TABLES, {"name": "t", "location": "/a" * 2501}, "5,000"),
    "levels": lambda: ("/v1/namespaces", {"namespace": ["a"] * 101}, "100"),
    "names": lambda: ("/v1/namespaces", {"namespace": ["a"] * 300_001}, "300,000"),
    "nesting": lambda: (ORDERS, b'{"x":%s%s}' % (b"[" * 50_000, b"]" * 50_000), "1,000 levels"),
}


@pytest.mark.parametrize("case", ABSURD)
def test_an_absurd_count_is_refused_with_its_limit_and_never_forwarded(stack, case):
    path, body, limit = ABSURD[case]()

    refusal = stack.request("POST", path, body, keyed())

    assert stack.wire.app.digests == []
    assert refusal.status == 400
    assert limit in refusal.error["message"]


@pytest.mark.parametrize("ending", [b"", b',"updates":[1]}', b',"updates":{}}', b"}}"])
def test_a_large_body_that_is_malformed_is_a_bad_request(stack, ending):
    assert stack.request("POST", ORDERS, json.dumps(PADDING).encode()[:-1] + ending).status == 400
    assert stack.wire.app.digests == []


def test_a_large_commit_arrives_unchanged_and_its_event_says_that_it_is_cut(stack, parsed_sizes):
    stack.wire.app.answers["POST"] = table_answer()
    # Punctuation in a string is no value.
    commas = {"action": "set-properties", "updates": {"list": '\\",' * 1000 + "," * 8_000_001}}
    body = json.dumps({"requirements": [], "updates": [commas]}).encode()

    stack.request("POST", ORDERS, body).ok()

    assert stack.wire.app.digests == [hashlib.sha256(body).digest()]
    assert max(parsed_sizes) < 200_000
    event = feed_of(stack)[-1]
    assert (event["operation"]["updates"], event["x-icebin"]["truncated"]) == ([], True)


def test_an_upstream_that_refuses_a_body_unread_is_heard(tmp_path):
    with Stack(tmp_path) as stack:
        # The embedded catalog takes 16 MiB.
        assert stack.request("POST", ORDERS, b"{}".ljust(20 << 20)).status == 413


def test_a_large_transaction_keeps_the_details_of_its_small_commits(stack):
    stack.wire.app.answers["POST"] = Answer(204, [])
    small = {"action": "set-properties", "updates": {"a": "b", "token": "t"}}
    changes = [{"identifier": LIVE, "updates": [update]} for update in (PADDED, small)]

    stack.request("POST", TRANSACTION, {"table-changes": changes}).ok()

    cut, whole = feed_of(stack)[-2:]
    assert cut["x-icebin"]["truncated"]
    assert whole["operation"]["updates"][0]["updates"] == {"a": "b", "token": "[redacted]"}


def test_a_parked_name_is_found_wherever_a_large_body_has_it(stack):
    padding = json.dumps(PADDING)[:-1]
    for path, body, status in [
        (
            TRANSACTION,
            {"table-changes": [{"identifier": i, "updates": [PADDED]} for i in (LIVE, PARKED)]},
            404,
        ),
        (ORDERS, f'{padding}, "identifier": null, "\\u0069dentifier": {json.dumps(PARKED)}}}'.encode(), 404),
        ("/v1/tables/rename", PADDING | {"source": PARKED, "destination": LIVE}, 404),
        (TABLES, PADDING | {"name": PARKED["name"]}, 400),
    ]:
        assert stack.request("POST", path, body).status == status
    assert stack.wire.app.digests == []


def test_a_large_create_gets_its_sibling_and_keeps_all_else(stack, parsed_sizes):
    old = stack.create("sales.t", rows=0, location=f"{stack.warehouse}/sales/t").location()
    stack.drop("sales.t")

    created = stack.request("POST", TABLES, {"name": "t", "schema": SCHEMA, "properties": PADDING}, keyed())

    assert created.ok()["metadata"]["location"].startswith(f"{old}-")
    assert created.json["metadata"]["properties"] == PADDING
    assert max(parsed_sizes) < 200_000


def test_the_drop_of_a_large_table_records_its_facts(stack, parsed_sizes):
    asked = PADDING | {"icebin.retain": "400d", "gc.enabled": "false"}
    table = stack.create("sales.big", properties=asked | {"write.data.path": f"{stack.root}/apart"})
    parsed_sizes.clear()

    stack.request("DELETE", table_path("sales.big")).ok()

    assert max(parsed_sizes) < 200_000
    deletion = stack.deletion(stack.api("GET", "/deletions").ok()["deletions"][0]["id"])
    assert (deletion.uuid, deletion.rows, deletion.gc_enabled) == (str(table.metadata.table_uuid), 3, False)
    assert (deletion.expires_at - deletion.deleted_at).days == 400
    assert f"{stack.root}/apart/" in deletion.directories


@pytest.mark.parametrize(("present", "status"), [(5000, 200), (-1, 409)])
def test_a_large_keyed_commit_is_sought_in_a_long_history(stack, parsed_sizes, present, status):
    def snapshot(number):
        place = {"parent-snapshot-id": number - 1, "sequence-number": number}
        return {"snapshot-id": number, "manifest-list": f"/lake/{number}.avro"} | place

    history = [snapshot(number) for number in range(1, 12_000)]
    stack.wire.app.answers |= {"POST": error(409, "CommitFailed"), "GET": table_answer(snapshots=history)}
    added = {"action": "add-snapshot", "snapshot": snapshot(5000) | {"snapshot-id": present}}

    assert stack.request("POST", ORDERS, {"updates": [PADDED, added]}, keyed()).status == status
    assert max(parsed_sizes) < 200_000


def test_a_long_listing_loses_only_its_parked_names(stack, parsed_sizes):
    names = [{"namespace": ["sales"], "name": f"t{number}"} for number in range(10_000)]
    page = {"identifiers": [*names, PARKED], "next-page-token": "next"}
    stack.wire.app.answers["GET"] = Answer(200, JSON_HEADERS, json.dumps(page).encode())

    assert stack.request("GET", TABLES).ok() == page | {"identifiers": names}
    assert max(parsed_sizes, default=0) < 200_000


def test_a_large_commit_meets_the_rules_on_places_and_holds(tmp_path, parsed_sizes):
    with Stack(tmp_path, gateway={"occupied_location": "sibling", "client_deletes": "disable-gc"}) as stack:
        old = stack.create("sales.old", rows=0).location()
        stack.create("sales.orders", rows=0)
        stack.drop("sales.old")
        stack.api(
            "POST", "/holds", {"target": "sales", "kind": "namespace", "case": "A-1", "reason": "audit"}
        ).ok()

        for update in (
            {"action": "set-location", "location": old},
            {"action": "set-properties", "updates": PADDING | {"write.data.path": old}},
            {"action": "assign-uuid", "uuid": str(uuid.uuid4())},
        ):
            assert stack.request("POST", ORDERS, {"updates": [PADDED, update]}).status == 403

        committed = stack.request("POST", ORDERS, {"requirements": [], "updates": [PADDED]}).ok()
        assert committed["metadata"]["properties"] == PADDING | {"gc.enabled": "false"}
        assert max(parsed_sizes) < 200_000


def test_large_bodies_share_a_budget_that_small_ones_pass(tmp_path):
    arrived, release = threading.Event(), threading.Event()

    class Slow(Vendor):
        async def answer(self, call):
            if len(call.body) > 1000:
                arrived.set()
                await asyncio.to_thread(release.wait, 60)
            return Answer(204, [])

    body = b'{"updates": []}'.ljust(600_000)
    sizes = {"max_body_bytes": 600_000, "max_buffered_bytes": 600_000}
    with Stack(tmp_path, wrap_upstream=Slow, gateway=sizes) as stack, ThreadPoolExecutor() as pool:
        first = pool.submit(stack.request, "POST", ORDERS, body)
        assert arrived.wait(60)
        second, small = (stack.request("POST", ORDERS, each) for each in (body, body.strip()))
        release.set()

        assert (second.status, second.headers["retry-after"]) == (429, "1")
        assert (first.result().status, small.status) == (204, 204)
        assert stack.request("POST", ORDERS, body).status == 204


def test_a_child_that_dies_fails_the_request_before_it_is_forwarded(stack, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))

    assert stack.request("POST", ORDERS, {"updates": [PADDED]}).status == 503
    assert stack.wire.app.digests == []
