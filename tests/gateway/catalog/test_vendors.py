"""In front of catalogs that are not ours, played by mocks."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError, UnauthorizedError

from gateway.asgi import json_answer
from gateway.catalog.config import AddressRewriter
from gateway.embedded.app import create_catalog_app
from lifecycle.settings.model import StorageSettings
from lifecycle.storage.registry import Storage
from tests.support.stack import Stack, table_path
from tests.support.vendors import Lakekeeper, Polaris, Vendor, Warehouses

ORDERS = table_path("sales.orders")


@pytest.fixture
def polaris(tmp_path):
    def wrap(catalog):
        return Polaris(catalog, tmp_path / "root" / "warehouse")

    with Stack(tmp_path, wrap_upstream=wrap, upstream={"credential": "service:service-secret"}) as stack:
        anonymous = stack.catalog
        stack.catalog = lambda who="engineer": anonymous(
            credential=f"{who}:{who}-secret", **{"oauth2-server-uri": f"{stack.url}/v1/oauth/tokens"}
        )
        yield stack


def newest(stack):
    return stack.api("GET", "/deletions").ok()["deletions"][0]["id"]


def principals_that_changed_anything(stack):
    tokens = stack.wire.app.tokens
    return {
        tokens[headers[b"authorization"].decode().removeprefix("Bearer ")]
        for method, target, headers in stack.wire.requests
        if method != "GET" and "oauth" not in target
    }


def test_the_callers_own_rights_decide_a_drop(polaris):
    polaris.create("sales.orders")
    polaris.wire.requests.clear()
    assert polaris.request("DELETE", ORDERS, headers={"authorization": "Bearer forged"}).status == 401
    with pytest.raises(ForbiddenError):
        polaris.catalog("analyst").drop_table("sales.orders")
    assert polaris.rows("sales.orders") == [0, 1, 2]
    polaris.catalog("engineer").purge_table("sales.orders")
    with pytest.raises(ForbiddenError):
        polaris.catalog("analyst").drop_namespace("sales")
    assert principals_that_changed_anything(polaris) == {"analyst", "engineer"}


def test_a_caller_who_may_drop_but_not_read_can_drop(polaris):
    polaris.create("sales.orders")
    polaris.catalog("janitor").drop_table("sales.orders")
    receipt = polaris.purge(newest(polaris))
    assert (receipt["outcome"], receipt["files_deleted"]) == ("erased", 5)


def test_the_service_token_is_renewed_when_the_upstream_forgets_it(polaris):
    polaris.create("sales.orders")
    polaris.catalog().drop_table("sales.orders")
    polaris.restore(newest(polaris), dry_run=True).ok()
    polaris.wire.app.tokens.clear()
    polaris.restore(newest(polaris)).ok()
    assert list(polaris.wire.app.tokens.values()) == ["service"]


def test_a_wrong_secret_is_the_upstreams_to_refuse(polaris):
    with pytest.raises(Exception, match="invalid_client"):
        Stack.catalog(polaris, credential="engineer:wrong")
    with pytest.raises(UnauthorizedError):
        Stack.catalog(polaris)


def test_a_dropped_name_can_be_used_again_although_its_directory_is_taken(polaris):
    catalog, old = polaris.catalog(), polaris.create("sales.orders")
    catalog.drop_table("sales.orders")
    first = newest(polaris)
    created = polaris.create("sales.orders", rows=1)
    catalog.drop_table("sales.orders")
    with catalog.create_table_transaction("sales.orders", old.schema()) as staged:
        staged.append(old.scan().to_arrow())

    locations = {created.location(), catalog.load_table("sales.orders").location()}
    assert len(locations) == 2
    assert all(re.fullmatch(re.escape(old.location()) + "-[0-9a-f]{12}", each) for each in locations)
    assert polaris.create("other.orders").location().endswith("/other/orders")
    assert polaris.purge(first)["outcome"] == "erased"
    assert polaris.rows("sales.orders") == [0, 1, 2]


def test_a_dropped_name_can_be_taken_by_rename_and_by_register(stack):
    stack.create("sales.orders"), stack.create("sales.next", rows=1)
    stack.drop("sales.orders")
    stack.rename("sales.next", "sales.orders").ok()
    stack.drop("sales.orders")
    stack.register("sales.orders", stack.create("sales.third", rows=2).metadata_location).ok()
    assert stack.rows("sales.orders") == [0, 1]


def test_a_build_tools_swap_works_run_after_run(stack):
    stack.create("marts.x", rows=1)
    backups = []
    for run in (2, 3, 4):
        stack.create("marts.x__dbt_tmp", rows=run)
        stack.rename("marts.x", "marts.x__dbt_backup").ok()
        stack.rename("marts.x__dbt_tmp", "marts.x").ok()
        backups.append(stack.drop("marts.x__dbt_backup", purge=True))
    assert [stack.deletion(backup).rows for backup in backups] == [1, 2, 3]
    assert [stack.purge(backup)["outcome"] for backup in backups] == ["erased"] * 3
    assert stack.rows("marts.x") == [0, 1, 2, 3]


@pytest.fixture
def lakekeeper(tmp_path):
    with Stack(tmp_path, wrap_upstream=Lakekeeper) as stack:
        yield stack


def test_no_answer_sends_the_client_past_icebin(lakekeeper):
    assert "uri" not in lakekeeper.request("GET", "/v1/config").ok()["overrides"]
    lakekeeper.create("sales.orders", rows=0)
    loaded = lakekeeper.request("GET", ORDERS, headers={"x-forwarded-proto": "https", "host": "bin.test"})
    assert b"lakekeeper.invalid" not in loaded.body
    assert (
        loaded.json["storage-credentials"][0]["config"]
        == loaded.json["config"]
        == {
            "s3.signer.uri": "https://bin.test/",
            "client.refresh-credentials-endpoint": f"https://bin.test{ORDERS}/credentials",
            "s3.secret-access-key": "vended-secret",
        }
    )


def test_addresses_are_rewritten_wherever_a_stream_is_cut():
    document = {"pad": "x" * 5000, "signer.uri": "http://up/c/v1", "s3.signer.uri": "http://up/cousin"}
    text, expected = (json.dumps(d).encode() for d in (document, document | {"signer.uri": "http://bin/v1"}))
    for cut in range(4990, len(text)):
        stream = AddressRewriter(None, "http://bin", ["http://up/c"])
        assert stream.feed(text[:cut], last=False) + stream.feed(text[cut:], last=True) == expected


def test_a_large_answer_arrives_whole_and_rewritten(tmp_path):
    class Huge(Vendor):
        async def answer(self, call):
            return json_answer(
                200, {"metadata": list(range(500_000)), "config": {"signer.uri": stack.upstream_url}}
            )

    with Stack(tmp_path, wrap_upstream=Huge) as stack:
        expected = {"metadata": list(range(500_000)), "config": {"signer.uri": stack.url}}
        assert stack.request("GET", ORDERS).ok() == expected


def test_an_upstream_that_purges_by_default_is_always_told_not_to(lakekeeper):
    lakekeeper.create("sales.orders")
    deletion_id = lakekeeper.drop("sales.orders")
    assert lakekeeper.purge(deletion_id, keep_files=True)["kept"][0]["files"] == 5
    assert len([path for path in Path(lakekeeper.root).rglob("*") if path.is_file()]) == 5
    assert not any(
        b"vended-secret" in file.read_bytes() for file in lakekeeper.settings.home.glob("ledger.db*")
    )


def test_signing_by_id_stops_at_the_drop(lakekeeper):
    sign = f"/v1/signer/wh/tabular-id/{lakekeeper.create('sales.orders').metadata.table_uuid}/v1/aws/s3/sign"
    assert lakekeeper.request("POST", sign, {}).status == 200
    deletion_id = lakekeeper.drop("sales.orders")
    assert lakekeeper.request("POST", sign, {}).status == 404
    lakekeeper.restore(deletion_id).ok()
    assert lakekeeper.request("POST", sign, {}).status == 200


def two_warehouses(tmp_path, *, aliased=False):
    def wrap(catalog):
        other = create_catalog_app(
            tmp_path / "other.db", f"{tmp_path}/root/other/", Storage(StorageSettings())
        )
        return Warehouses(
            {"prod": ("main%7Cwh", catalog), "dev": ("branches/dev", catalog if aliased else other)}
        )

    return Stack(tmp_path, wrap_upstream=wrap, upstream={"warehouses": ["prod", "dev"]})


def fill(stack, warehouse):

    catalog, rows = stack.catalog(warehouse=warehouse), pa.table({"id": [1, 2]})
    catalog.create_namespace("sales")
    catalog.create_table("sales.orders", rows.schema).append(rows)
    return catalog


def test_warehouses_keep_their_tables_policies_and_deletions_apart(tmp_path):
    with two_warehouses(tmp_path) as stack:
        prod, dev = fill(stack, "prod"), fill(stack, "dev")
        stack.api("POST", "/policies", {"name": "short", "warehouse": "dev", "retain": "1h"}).ok()
        assert (
            stack.api("POST", "/policies", {"name": "typo", "warehouse": "porf", "retain": "9y"}).status
            == 404
        )
        assert stack.api("POST", "/deletions", {"table": "sales.orders"}).error["type"] == "ambiguous"
        prod.drop_table("sales.orders")
        assert stack.api("POST", "/deletions", {"table": "sales.orders"}).ok()["policy"] == "short"

        assert "dev, prod" in stack.api("GET", "/deletions/resolve?ref=sales.orders").error["message"]
        found = stack.api("GET", "/deletions/resolve?ref=sales.orders&warehouse=prod").ok()["deletion"]
        assert found["policy"] is None
        stack.restore(found["id"]).ok()
        assert (len(prod.list_tables("sales")), len(dev.list_tables("sales"))) == (1, 0)


def test_files_that_another_branch_shows_are_kept(tmp_path):
    with two_warehouses(tmp_path) as stack:
        main, branch = fill(stack, "prod"), stack.catalog(warehouse="dev", uri=stack.upstream_url)
        branch.create_namespace("sales")
        branch.register_table("sales.orders", main.load_table("sales.orders").metadata_location)
        main.purge_table("sales.orders")
        receipt = stack.purge(newest(stack))
        assert (receipt["outcome"], receipt["files_deleted"]) == ("partial", 0)
        assert len(branch.load_table("sales.orders").scan().to_arrow()) == 2


def test_a_second_prefix_for_the_same_catalog_keeps_nothing(tmp_path):
    with two_warehouses(tmp_path, aliased=True) as stack:
        fill(stack, "prod").purge_table("sales.orders")
        assert stack.catalog(warehouse="dev").list_tables("sales") == []
        assert stack.purge(newest(stack))["outcome"] == "erased"
