"""What each change through the gateway looks like in the feed."""

import json
import time
import uuid
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest
from pydantic import TypeAdapter
from pyiceberg.table.update import TableUpdate

from gateway.asgi import Answer, json_answer
from lifecycle.events.event import UNKNOWN_UUID
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import VAULT, TableName, parked_name
from lifecycle.service.reconcile import reconcile_inventory
from tests.support.events import SCHEMA, ask, create_table, feed_of, metric, told
from tests.support.records import clock_at
from tests.support.services import free_port, wait_for
from tests.support.stack import Stack, table_path
from tests.support.vendors import Lakekeeper, Vendor, WithViews


def uuids(events):
    return [event["operation"].get("table-uuid") or event["operation"].get("view-uuid") for event in events]


def set_properties(**properties):
    return {"requirements": [], "updates": [{"action": "set-properties", "updates": properties}]}


def test_a_tables_life_is_told_in_order_under_its_own_names(stack_on_each_database):
    stack = stack_on_each_database
    first = str(stack.create("sales.orders").metadata.table_uuid)
    deletion = stack.drop("sales.orders")
    second = create_table(stack, "sales.orders")
    stack.api("POST", f"/deletions/{deletion}/extend", {"by": "1d"}).ok()
    stack.rename("sales.orders", "sales.new").ok()
    stack.restore(deletion).ok()
    stack.purge(stack.drop("sales.new", purge=True))
    events = feed_of(stack)
    assert list(zip(told(events), uuids(events), strict=True)) == [
        ("create-namespace sales", None),
        ("create-table sales.orders", first),
        ("update-table sales.orders", first),
        ("drop-table sales.orders", first),
        ("create-table sales.orders", second),
        ("x-icebin.extended sales.orders", first),
        ("rename-table sales.orders sales.new", second),
        ("register-table sales.orders", first),
        ("drop-table sales.new", second),
        ("x-icebin.purged sales.new", second),
    ]
    dropped, purged = events[3], events[-1]
    assert (dropped["x-icebin"]["deletion-id"], dropped["operation"]["purge"]) == (deletion, False)
    assert dropped["x-icebin"]["expires-at"] < events[5]["x-icebin"]["expires-at"]
    assert (dropped["actor"], purged["actor"]) == (
        {"id": "anonymous", "verified": "false"},
        {"id": "admin", "verified": "true"},
    )
    assert (purged["x-icebin"]["outcome"], events[-2]["operation"]["purge"]) == ("erased", True)
    assert abs(dropped["timestamp-ms"] / 1000 - time.time()) < 300


def test_the_updates_of_a_create_are_ones_that_pyiceberg_reads(stack):
    create_table(stack, "n.t", properties={"owner": "etl"})
    updates = TypeAdapter(list[TableUpdate]).validate_python(feed_of(stack)[-1]["operation"]["updates"])
    by_action = {update.action: update for update in updates}
    assert by_action["add-schema"].schema_.column_names == ["id"]
    assert by_action["set-properties"].updates["owner"] == "etl"


def test_a_namespace_is_told_of_and_its_vault_is_not(stack):
    create_table(stack, "n.t")
    change = {"updates": {"owner": "etl"}, "removals": ["absent"]}
    stack.request("POST", "/v1/namespaces/n/properties", change).ok()
    deletion = stack.drop("n.t")
    stack.request("DELETE", "/v1/namespaces/n").ok()
    stack.restore(deletion).ok()
    events = feed_of(stack)[2:]
    assert told(events) == [
        *("update-namespace-properties n", "drop-table n.t", "drop-namespace n"),
        *("create-namespace n", "register-table n.t"),
    ]
    assert [events[0]["operation"][field] for field in ("updated", "missing")] == [["owner"], ["absent"]]
    assert events[3]["operation"]["properties"]["owner"] == "etl"
    assert "icebin_" not in json.dumps(events)


def test_holds_are_told_of_with_what_they_cover(stack):
    table_uuid = create_table(stack, "n.t")
    deletion = stack.drop("n.t")
    for kind, target in (("deletion", deletion), ("namespace", "n")):
        order = {"kind": kind, "target": target, "case": "ACME-17", "reason": "privileged"}
        stack.api("POST", "/holds", order).ok()
    hold = feed_of(stack)[-1]["x-icebin"]["hold"]
    stack.api("POST", f"/holds/{hold}/release", {"reason": "privileged"}).ok()
    events = feed_of(stack)[3:]
    assert told(events) == ["x-icebin.hold.placed n.t", "x-icebin.hold.placed n", "x-icebin.hold.released n"]
    assert (uuids(events)[0], events[0]["x-icebin"]["deletion-id"]) == (table_uuid, deletion)
    assert "privileged" not in json.dumps(events)


def test_an_overdue_erasure_is_told_of_once_with_its_deadline_and_policy(stack):
    stack.api("POST", "/policies", {"name": "personal", "erase_within": "1d"}).ok()
    table_uuid = create_table(stack, "n.t")
    deletion = stack.drop("n.t")
    stack.api("POST", "/pause").ok()
    for hours in (25, 26):
        with clock_at(utc_now() + timedelta(hours=hours)):
            stack.tick()
    [event] = events = feed_of(stack, operation_types=["x-icebin.erase.overdue"])
    assert (told(events), uuids(events)) == (["x-icebin.erase.overdue n.t"], [table_uuid])
    erase_by = stack.api("GET", f"/deletions/{deletion}").ok()["erase_by"]
    own = {"warehouse": "default", "deletion-id": deletion, "erase-by": erase_by, "policy": "personal"}
    assert event["x-icebin"] == own


def test_what_is_adopted_from_the_vault_does_not_name_it(stack):
    create_table(stack, "n.t")
    upstream = stack.runtime.upstream.catalog("")
    upstream.create_namespace(VAULT, {})
    upstream.rename(TableName(("n",), "t"), TableName(VAULT, parked_name("a" * 32)))
    reconcile_inventory(stack.runtime)
    assert told(feed_of(stack))[-1] == "x-icebin.adopted recovered_aaaaaaaaaaaa"


def test_views_are_told_of_as_views(tmp_path):
    with Stack(tmp_path, wrap_upstream=WithViews) as stack:
        stack.request("POST", "/v1/namespaces", {"namespace": ["n"]}).ok()
        view = stack.request("POST", "/v1/namespaces/n/views", {"name": "v"}).ok()["metadata"]["view-uuid"]
        ends = {"source": {"namespace": ["n"], "name": "v"}, "destination": {"namespace": ["n"], "name": "w"}}
        stack.request("POST", "/v1/views/rename", ends).ok()
        stack.request("DELETE", "/v1/namespaces/n/views/w").ok()
        stack.restore(stack.api("GET", "/deletions").ok()["deletions"][0]["id"]).ok()
        events = feed_of(stack, object_types=["view"])
    assert told(events) == ["create-view n.v", "rename-view n.v n.w", "drop-view n.w", "create-view n.w"]
    assert {event["operation"]["view-uuid"] for event in events} == {view}


def test_only_what_the_upstream_committed_is_an_event(stack):
    catalog = stack.catalog()
    catalog.create_namespace("n")
    staged = catalog.create_table_transaction("n.t", pa.schema({"id": pa.int64()}))
    assert stack.request("POST", "/v1/namespaces", {"namespace": ["n"]}).status == 409
    assert stack.rename("n.absent", "n.other").status == 404
    assert told(feed_of(stack)) == ["create-namespace n"]
    staged.commit_transaction()
    stack.wire.fail("POST", "tables/t", status=500)
    assert stack.request("POST", table_path("n.t"), set_properties(a="b")).status == 500
    stack.register("n.twin", catalog.load_table("n.t").metadata_location).ok()
    events = feed_of(stack)[1:]
    assert told(events) == ["create-table n.t", "register-table n.twin"]
    assert set(uuids(events)) == {str(staged.table_metadata.table_uuid)}


class Obliging(Vendor):
    """Has the routes that the embedded catalog may lack, and a table with 20 MB of metadata."""

    UUID = str(uuid.uuid4())

    async def answer(self, call):
        if call.path == "transactions/commit":
            return Answer(204, [])
        if call.path.endswith(("/unregister", "/huge")):
            return json_answer(200, {"metadata": {"table-uuid": self.UUID, "snapshots": "x" * 20_000_000}})
        return await super().answer(call)


def test_a_transaction_an_unregister_and_a_huge_answer(tmp_path):
    with Stack(tmp_path, wrap_upstream=Obliging) as stack:
        created = [create_table(stack, f"n.{name}") for name in "ab"]
        changes = [
            {"identifier": {"namespace": ["n"], "name": name}} | set_properties(a="b") for name in "ab"
        ]
        stack.request("POST", "/v1/transactions/commit", {"table-changes": changes}).ok()
        stack.request("POST", table_path("n.huge"), set_properties(a="b" * 200_000)).ok()
        stack.request("POST", f"{table_path('n.a')}/unregister").ok()
        events = feed_of(stack)[3:]
    assert told(events) == ["update-table n.a", "update-table n.b", "update-table n.huge", "drop-table n.a"]
    assert uuids(events) == [*created, Obliging.UUID, Obliging.UUID]
    assert [event["request-event-count"] for event in events] == [2, 2, 1, 1]
    assert len({event["request-id"] for event in events}) == 3
    assert (events[2]["operation"]["updates"], events[2]["x-icebin"]["truncated"]) == ([], True)


def test_renames_of_tables_older_than_the_feed_get_the_right_uuids_through_a_swap(stack):
    class Direct:
        def request(self, *args):
            return stack.request(*args, base=stack.upstream_url)

    old, new = create_table(Direct(), "n.model"), create_table(Direct(), "n.tmp")
    stack.rename("n.model", "n.backup").ok()
    stack.rename("n.tmp", "n.step").ok()
    stack.rename("n.step", "n.model").ok()
    stack.drop("n.backup")
    other = create_table(stack, "n.backup")
    assert uuids(feed_of(stack)) == [old, new, new, old, other]
    create_table(Direct(), "n.a")
    stack.rename("n.a", "n.b").ok()
    stack.wire.fail("GET", "tables/b", status=503)
    assert uuids(feed_of(stack))[-1] == UNKNOWN_UUID


def test_a_repeat_that_the_upstream_answers_again_is_one_event(tmp_path):
    class Honouring(Vendor):
        async def answer(self, call):
            answer = await super().answer(call)
            return replace(answer, status=200, body=b"{}") if answer.status == 409 else answer

    with Stack(tmp_path, wrap_upstream=Honouring) as stack:
        keys = [str(uuid.uuid4()) for _ in range(2)]
        for key in (keys[0], keys[0], keys[1]):
            stack.request("POST", "/v1/namespaces", {"namespace": ["n"]}, {"idempotency-key": key}).ok()
        assert told(feed_of(stack)) == ["create-namespace n"] * 2


def test_no_secret_reaches_the_buffer_and_a_dead_store_fails_no_request(tmp_path):
    dead = {"database_url": f"postgresql://icebin@127.0.0.1:{free_port()}/events"}
    secrets = {"s3.secret-access-key": "hunter2", "jdbc": "mysql://etl:hunter2@db/x", "owner": "etl"}
    with Stack(tmp_path, wrap_upstream=Lakekeeper, events=dead) as stack:
        bearer = {"authorization": "Bearer hunter2"}
        stack.request("POST", "/v1/namespaces", {"namespace": ["n"], "properties": secrets}, bearer).ok()
        stack.request("POST", "/v1/namespaces/n/properties", {"updates": secrets}, bearer).ok()
        create_table(stack, "n.t", headers=bearer, properties=secrets)
        stack.request("POST", table_path("n.t"), set_properties(**secrets), bearer).ok()
        stack.drop("n.t")
        assert ask(stack).status == 503
        assert metric(stack, "icebin_event_store_up") == 0 < metric(stack, "icebin_event_buffer_bytes")
    buffered = b"".join(file.read_bytes() for file in (tmp_path / "home/events").iterdir())
    assert buffered.count(b'"owner":"etl"') == 3
    assert b"hunter2" not in buffered and b"vended-secret" not in buffered
    with Stack(tmp_path) as stack:
        wait_for(lambda: metric(stack, "icebin_event_buffer_bytes") == 0, "the replay")
        assert [line.split()[0] for line in told(feed_of(stack))] == [
            *("create-namespace", "update-namespace-properties", "create-table", "update-table", "drop-table")
        ]


@pytest.mark.parametrize("reason", ["disk", "buffer-full"])
def test_a_buffer_that_takes_nothing_fails_no_request_and_shows_in_the_metrics(tmp_path, reason):
    if reason == "disk":
        (tmp_path / "home").mkdir()
        (tmp_path / "home/events").write_text("A file, so that nothing can be created in it.")
    with Stack(tmp_path, events={"max_buffer_bytes": 10**6 if reason == "disk" else 2000}) as stack:
        body = {"name": "t", "schema": SCHEMA, "properties": {"comment": "x" * 2000}}
        stack.request("POST", "/v1/namespaces", {"namespace": ["n"]}, base=stack.upstream_url).ok()
        stack.request("POST", "/v1/namespaces/n/tables", body).ok()
        stack.drop("n.t")
        assert metric(stack, f'icebin_events_lost_total{{reason="{reason}"}}') == 1
        assert told(feed_of(stack)) == ["drop-table n.t"]
