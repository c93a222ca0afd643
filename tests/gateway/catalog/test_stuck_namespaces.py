"""Dropping a namespace that something in the bin keeps: a table that cannot be moved, or a view."""

import json
import uuid
from datetime import timedelta
from pathlib import Path

import pytest

from gateway.asgi import json_answer
from lifecycle.service.reconcile import reconcile_inventory
from tests.support.records import clock_at
from tests.support.stack import Stack
from tests.support.vendors import Lakekeeper, Vendor

SALES = "/v1/namespaces/sales"


class ReadsBeforeRenaming(Vendor):
    """As Java's JDBC catalog, it cannot rename a table whose metadata file is missing."""

    missing = None

    async def answer(self, call):
        if (
            self.missing
            and call.path == "tables/rename"
            and self.missing.id in json.dumps(call.json["source"])
        ):
            message = f"Failed to open input stream for file: {self.missing.metadata_location}"
            return json_answer(404, {"error": {"message": message, "type": "NotFoundException", "code": 404}})
        return await super().answer(call)


@pytest.fixture
def damaged(tmp_path):
    with Stack(tmp_path, wrap_upstream=ReadsBeforeRenaming) as stack:
        stack.create("sales.orders")
        stack.dropped = stack.wire.app.missing = stack.deletion(stack.drop("sales.orders", purge=True))
        Path(stack.dropped.metadata_location.removeprefix("file://")).unlink()
        yield stack


def hold(stack):
    stack.api("POST", "/holds", {"target": stack.dropped.id, "case": "ACME-17", "reason": "suit"}).ok()


def history(stack, deletion_id):
    return [entry["action"] for entry in stack.api("GET", f"/deletions/{deletion_id}/history").ok()]


def entries(stack):
    return stack.request("GET", f"{SALES}/tables", base=stack.upstream_url).json.get("identifiers")


@pytest.mark.parametrize("kept_by", ["hold", "minimum", "hold placed meanwhile"])
def test_a_held_entry_is_not_removed_for_its_namespaces_sake(damaged, kept_by):
    if kept_by == "hold":
        hold(damaged)
    elif kept_by == "minimum":
        damaged.api("POST", "/policies", {"name": "records", "minimum": "1y"}).ok()
    else:
        damaged.wire.fail("POST", "/rename", before=lambda: hold(damaged))
    refused = damaged.request("DELETE", SALES)
    assert refused.status == 403
    assert "sales.orders" in refused.error["message"] and "ACME" not in refused.error["message"]
    assert entries(damaged) == [damaged.dropped.parked.to_json()]
    assert history(damaged, damaged.dropped.id)[-1] == "drop.refused"


def test_a_removed_entry_is_audited_marked_as_damaged_and_closed_at_expiry(damaged):
    deletion = damaged.dropped
    files = sorted(Path(damaged.root).rglob("*.parquet"))
    damaged.request("DELETE", SALES).ok()
    assert history(damaged, deletion.id)[-2:] == ["entry.removing", "entry.removed"]
    reconcile_inventory(damaged.runtime)
    assert "entry was removed" in damaged.deletion(deletion.id).damage
    with clock_at(deletion.expires_at + timedelta(seconds=1)):
        damaged.tick()
    assert damaged.receipt(deletion.id)["outcome"] == "files-kept"
    assert sorted(Path(damaged.root).rglob("*.parquet")) == files != []


def test_an_entry_that_the_upstream_would_not_remove_is_not_said_to_be_removed(damaged):
    damaged.wire.fail("DELETE", "/tables/icebin_", status=403, error_type="ForbiddenException")
    assert damaged.request("DELETE", SALES).status == 503
    assert damaged.deletion(damaged.dropped.id).damage is None
    assert history(damaged, damaged.dropped.id)[-1] == "entry.kept"


def test_moving_tables_out_of_a_namespace_is_audited(stack):
    stack.create("sales.orders", rows=0)
    table = stack.drop("sales.orders")
    stack.request("DELETE", SALES).ok()
    namespace = stack.api("GET", "/deletions/resolve?ref=sales").ok()["deletion"]["id"]
    audited = {e["action"]: e["details"] for e in stack.api("GET", f"/deletions/{namespace}/history").ok()}
    assert audited["drop.clearing"]["moves"] == [table]


@pytest.mark.parametrize("home", ["sales", "reports"])
def test_a_dropped_view_that_keeps_its_default_namespace_is_named_with_the_way_out(tmp_path, home):
    with Stack(tmp_path, wrap_upstream=Lakekeeper) as stack:
        for namespace in ("sales", "reports"):
            stack.catalog().create_namespace(namespace)
        for name, default in (("daily", "sales"), ("unrelated", "reports")):
            view = {"name": name, "view-version": {"default-namespace": [default]}}
            stack.request("POST", f"/v1/namespaces/{home}/views", view).ok()
            stack.request("DELETE", f"/v1/namespaces/{home}/views/{name}").ok()
        view = stack.api("GET", f"/deletions/resolve?ref={home}.daily").ok()["deletion"]["id"]
        key = {"Idempotency-Key": str(uuid.uuid4())}
        for headers in ({}, key, key):
            refused = stack.request("DELETE", SALES, headers=headers)
            message = refused.error["message"]
            assert (refused.status, refused.error["type"]) == (409, "NamespaceNotEmptyException")
            assert f"{home}.daily" in message and f"icebin purge {view[:12]} --early" in message
            assert "unrelated" not in message
        stack.purge(view)
        stack.request("DELETE", SALES).ok()
