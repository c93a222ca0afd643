import base64
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import jwt
import pytest
from sqlmodel import select

from gateway.catalog.request import caller_name
from lifecycle.deletion import Deletion
from lifecycle.names import dotted
from tests.support.records import clock_at
from tests.support.stack import Stack, table_path
from tests.support.vendors import Vendor, WithViews, error

ORDERS = table_path("sales.orders")


def deletions(stack):
    return stack.ledger.all(select(Deletion).order_by(Deletion.deleted_at))


def files(stack):
    return sorted(path for path in Path(stack.root).rglob("*") if path.is_file())


def upstream_deletes(stack):
    return [target for method, target, _ in stack.wire.requests if method == "DELETE"]


@pytest.mark.parametrize(
    ("flag", "requested"),
    [(None, False), ("true", True), ("True", True), ("false", False), ("False", False), ("1", True)],
)
def test_a_drop_parks_the_table_whatever_its_flag_says(stack, flag, requested):
    uuid, before = stack.create("sales.orders").metadata.table_uuid, files(stack)
    assert stack.request("DELETE", ORDERS + (f"?purgeRequested={flag}" if flag else "")).status == 204
    [deletion] = deletions(stack)
    assert (deletion.state, deletion.purge_requested, deletion.rows) == ("retained", requested, 3)
    assert (files(stack), upstream_deletes(stack)) == (before, [])
    stack.restore(deletion.id).ok()
    assert stack.catalog().load_table("sales.orders").metadata.table_uuid == uuid


def test_a_table_that_icebin_has_never_seen_can_be_dropped(stack):
    upstream = stack.catalog(uri=stack.upstream_url)
    upstream.create_namespace("old")
    upstream.create_table("old.t", stack.create("sales.orders").schema())
    stack.restore(stack.drop("old.t")).ok()
    assert stack.exists("old.t")


@pytest.mark.parametrize("name", ["a b", "a+b", "a/b", "100%", "h#1?", "tables", "é☃", "a.b", "x;y"])
def test_any_name_is_dropped_and_restored_as_itself(stack, name):
    table, decoy = (
        dotted(["n s", name, name]),
        dotted(["n s", name, name.replace("+", " ") + "_" * ("+" not in name)]),
    )
    stack.create(table), stack.create(decoy, rows=0)
    deletion_id = stack.drop(table)
    assert (stack.exists(table), stack.exists(decoy)) == (False, True)
    stack.restore(deletion_id).ok()
    assert stack.rows(table) == [0, 1, 2]


class PlusIsAPlus(Vendor):
    async def answer(self, call):
        return await super().answer(call.but(path=call.path.replace("+", "%2B")))


@pytest.mark.parametrize(("vendor", "dropped"), [(None, "a b"), (PlusIsAPlus, "a+b")])
def test_a_raw_plus_means_what_the_upstream_takes_it_for(tmp_path, vendor, dropped):
    with Stack(tmp_path, wrap_upstream=vendor) as stack:
        stack.create("n.a b", rows=0), stack.create("n.a+b", rows=0)
        stack.request("DELETE", "/v1/namespaces/n/tables/a+b").ok()
        assert [deletion.name for deletion in deletions(stack)] == [dropped]


def test_dropping_what_does_not_exist_leaves_no_record(stack):
    reply = stack.request("DELETE", ORDERS)
    assert (reply.status, reply.error["type"], deletions(stack)) == (404, "NoSuchTableException", [])


def test_of_several_drops_at_once_one_succeeds(stack):
    stack.create("sales.orders")
    with ThreadPoolExecutor(6) as pool:
        statuses = sorted(pool.map(lambda _: stack.request("DELETE", ORDERS).status, range(6)))
    assert statuses == [204] + [404] * 5
    assert [d.state for d in deletions(stack) if d.state != "aborted"] == ["retained"]


def test_the_record_is_of_the_table_that_was_really_parked(stack):
    stack.create("sales.orders"), (swapped_in := stack.create("sales.next", rows=5))

    def swap():
        upstream = stack.catalog(uri=stack.upstream_url)
        upstream.rename_table("sales.orders", "sales.previous")
        upstream.rename_table("sales.next", "sales.orders")

    stack.wire.fail("POST", "/rename", before=swap)
    deletion = stack.deletion(stack.drop("sales.orders"))
    assert (deletion.uuid, deletion.rows) == (str(swapped_in.metadata.table_uuid), 5)


@pytest.mark.parametrize("status", [404, 405, 406, 501])
def test_an_upstream_that_cannot_rename_gets_a_refusal_and_no_drop(stack, status):
    stack.create("sales.orders")
    stack.wire.fail("POST", "/rename", status=status, error_type="")
    reply = stack.request("DELETE", ORDERS)
    assert (reply.status, reply.error["type"]) == (406, "UnsupportedOperationException")
    assert "renaming" in reply.error["message"]
    assert ([d.state for d in deletions(stack)], upstream_deletes(stack)) == (["aborted"], [])
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_an_upstream_that_refuses_a_drop_without_purging_blocks_the_purge(stack):
    stack.create("sales.orders")
    deletion_id, before = stack.drop("sales.orders", purge=True), files(stack)
    stack.wire.fail("DELETE", "purgeRequested=false", status=400, times=100)
    stack.order_purge(deletion_id).ok()
    stack.work()
    assert (stack.job(deletion_id).state, files(stack)) == ("blocked", before)
    assert all(target.endswith("purgeRequested=false") for target in upstream_deletes(stack))


def test_a_table_can_ask_for_a_longer_window_but_must_be_understood(stack):
    stack.create("sales.long", properties={"icebin.retain": "30 days"})
    deletion = stack.deletion(stack.drop("sales.long"))
    assert deletion.expires_at - deletion.deleted_at == timedelta(days=30)
    stack.create("sales.orders", properties={"icebin.retain": "1m"})
    assert "icebin.retain" in stack.request("DELETE", ORDERS).error["message"]
    assert stack.exists("sales.orders")


def test_a_table_keeps_its_longer_window_when_its_dropper_may_not_read_it(tmp_path):
    class Unreadable(Vendor):
        async def answer(self, call):
            if (call.method, call.token) == ("GET", "dropper"):
                return error(403, "ForbiddenException")
            return await super().answer(call)

    with Stack(tmp_path, wrap_upstream=Unreadable) as stack:
        stack.create("sales.orders", rows=0, properties={"icebin.retain": "90d"})
        stack.request("DELETE", ORDERS, headers={"authorization": "Bearer dropper"}).ok()
        [deletion] = deletions(stack)
        assert deletion.expires_at - deletion.deleted_at == timedelta(days=90)


@pytest.mark.parametrize(
    ("files_policy", "purge", "outcome"),
    [
        (None, True, "erased"),
        (None, False, "files-kept"),
        ("always", False, "erased"),
        ("never", True, "files-kept"),
    ],
)
def test_at_expiry_files_go_only_if_asked_or_by_policy(stack, files_policy, purge, outcome):
    stack.api("POST", "/policies", {"name": "p", "retain": "1h", "files": files_policy}).ok()
    stack.create("sales.orders")
    before, deletion = files(stack), stack.deletion(stack.drop("sales.orders", purge=purge))
    with clock_at(deletion.deleted_at + timedelta(hours=1)):
        stack.tick()
    assert stack.receipt(deletion.id)["outcome"] == outcome
    assert files(stack) == ([] if outcome == "erased" else before)


def test_the_caller_is_recorded_but_never_their_token(stack):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": "etl"}).encode()).decode().rstrip("=")
    for token in (f"head.{claims}.signature-secret", "opaque-secret"):
        stack.create("sales.orders", properties={"db.password": "property-secret"})
        stack.request("DELETE", ORDERS, headers={"authorization": f"Bearer {token}"}).ok()
    from_jwt, opaque = deletions(stack)
    assert (from_jwt.deleted_by, from_jwt.deleted_by_verified) == ("etl", False)
    assert opaque.deleted_by.startswith("token:")
    stack.purge(opaque.id)
    assert not any(b"-secret" in file.read_bytes() for file in stack.settings.home.glob("ledger.db*"))


def test_a_view_is_parked_restored_and_purged(tmp_path):
    with Stack(tmp_path, wrap_upstream=WithViews) as stack:
        views, path = stack.wire.app.views, "/v1/namespaces/sales/views"
        stack.request("POST", "/v1/namespaces", {"namespace": ["sales"]}).ok()
        made = stack.request("POST", path, {"name": "v"}).ok()
        stack.request("DELETE", f"{path}/v").ok()
        assert stack.request("GET", path).ok()["identifiers"] == []
        stack.restore(deletions(stack)[0].id).ok()
        assert stack.request("GET", f"{path}/v").ok() == made
        stack.request("DELETE", f"{path}/v").ok()
        stack.request("DELETE", "/v1/namespaces/sales").ok()
        receipt = stack.purge(deletions(stack)[1].id)
        assert (receipt["kind"], receipt["files_deleted"], views) == ("view", 0, {})


@pytest.mark.parametrize("claimed", ["admin", "icebin", "oidc:etl", "token:ops:0123456789ab"])
def test_an_unverified_token_cannot_pass_for_one_of_icebins_own_callers(claimed):
    token = jwt.encode({"sub": claimed}, None, "none")
    assert caller_name(f"Bearer {token}", "salt") == f"unverified:{claimed}"


def test_a_drop_by_pyiceberg_without_a_token_is_anonymous(stack):
    stack.create("sales.unsigned")
    stack.catalog().drop_table("sales.unsigned")
    found = stack.api("GET", "/deletions/resolve?ref=sales.unsigned").ok()
    assert found["deletion"]["deleted_by"] == "anonymous"
