"""Lakekeeper's listings with UUIDs, and the routes by which it and Nessie sign requests to S3."""

import json
from urllib.parse import quote

import pytest

from gateway.asgi import json_answer
from lifecycle.ledger.store import LedgerDown
from tests.support.stack import Stack
from tests.support.vendors import Vendor, WithViews

TABLES = "/v1/namespaces/sales/tables"
SCHEMA = {"type": "struct", "fields": []}
BY_PREFIX = "/v1/wh/v1/aws/s3/sign"


class Signing(Vendor):
    """Signs whatever it is asked to, as Lakekeeper does for any location that one of its tables has."""

    async def answer(self, call):
        if "sign" in call.path:
            return json_answer(200, {"uri": call.json.get("uri"), "headers": {}})
        return await super().answer(call.but(path=call.path.removeprefix("wh/")))


class WithUuids(WithViews):
    """Lists ids and protection in arrays beside the names. Here an item's id is its own name."""

    async def answer(self, call):
        answer = await super().answer(call)
        if "returnUuids=true" not in call.query:
            return answer
        page = json.loads(answer.body)
        if "namespaces" in page:
            field, ids = "namespace-uuids", [levels[-1] for levels in page["namespaces"]]
        else:
            field, ids = "table-uuids", [item["name"] for item in page["identifiers"]]
        return json_answer(200, page | {field: ids, "protection-status": [each == "z" for each in ids]})


def test_the_arrays_beside_a_listing_lose_the_parked_items_too(tmp_path):
    with Stack(tmp_path, wrap_upstream=WithUuids) as stack:
        for name in ("sales.a", "sales.m", "sales.z", "gone.t"):
            stack.create(name, rows=0)
        for name in "amz":
            stack.request("POST", "/v1/namespaces/sales/views", {"name": name}).ok()
        for path in ("sales/tables/m", "sales/views/m", "gone/tables/t", "gone"):
            stack.request("DELETE", f"/v1/namespaces/{path}").ok()

        query = "?returnUuids=true&returnProtectionStatus=true"
        for kind in ("tables", "views"):
            page = stack.request("GET", f"/v1/namespaces/sales/{kind}{query}").ok()
            assert (page["table-uuids"], page["protection-status"]) == (["a", "z"], [False, True])
        page = stack.request("GET", f"/v1/namespaces{query}").ok()
        assert (page["namespace-uuids"], page["protection-status"]) == (["sales"], [False])


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, wrap_upstream=Signing) as running:
        running.catalog().create_namespace("sales")
        yield running


def create(stack, name, location, *, staged=False, base=None, tables=TABLES, **properties):
    """Creates a table on S3 whose metadata file is local, so that no server is needed."""
    properties["write.metadata.path"] = f"{stack.warehouse}/{name}"
    body = {"name": name, "schema": SCHEMA, "location": location, "properties": properties}
    return stack.request("POST", tables, body | {"stage-create": staged}, base=base).ok()["metadata"]


def sign(stack, method, uri, route=BY_PREFIX, body=None):
    request = {"region": "local", "method": method, "uri": uri, "headers": {}, "body": body}
    return stack.request("POST", route, request).status


def bulk_delete(*keys):
    objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in keys)
    return f'<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{objects}</Delete>'


def test_no_route_signs_for_a_parked_tables_file_until_it_is_restored(stack):
    create(stack, "t", "s3://lake/sales/t")
    live = create(stack, "t2", "s3://lake/sales/t2")["table-uuid"]
    deletion_id = stack.drop("sales.t")
    routes = [
        *(BY_PREFIX, "/v1/aws/s3/sign", f"/v1/signer/wh/tabular-id/{live}/v1/aws/s3/sign"),
        *("/v1/wh/s3sign/opaque", "/v1/wh/s3-sign/sales.t?b=x&w=x&r=x&e=1&k=x&s=x", f"{TABLES}/t2/sign"),
    ]

    for route in routes:
        for method in ("DELETE", "PUT", "GET"):
            assert sign(stack, method, "https://s3.test/lake/sales/t/data/f", route) == 404, route
            assert sign(stack, method, "https://s3.test/lake/sales/t2/data/f", route) == 200, route

    stack.restore(deletion_id).ok()
    assert sign(stack, "DELETE", "https://s3.test/lake/sales/t/data/f") == 200


def test_a_parked_tables_file_is_known_however_the_request_spells_it(stack):
    table = create(stack, "t", "s3a://my.lake/new sales/é/", **{"write.data.path": "s3://apart/t"})
    stack.drop("sales.t")
    key = quote("new sales/é/data/f")

    for uri in (
        f"https://my.lake.s3.eu-west-1.amazonaws.com/{key}?versionId=1",
        f"http://127.0.0.1:9000/my.lake/{key.replace('%20', '+')}",
        f"https://s3.test/my.lake/other/../{key}",
        "https://apart.storage.test/t/f",
    ):
        assert sign(stack, "DELETE", uri) == 404, uri
    bucket = "https://s3.test/my.lake?delete"
    assert sign(stack, "POST", bucket, body=bulk_delete("other/f", "new sales/&#233;/data/f")) == 404
    assert sign(stack, "POST", bucket, body=bulk_delete("other/f")) == 200
    assert sign(stack, "POST", bucket, body="<Delete>") == 400
    by_id = f"/v1/signer/wh/tabular-id/{table['table-uuid'].replace('-', '').upper()}/v1/aws/s3/sign"
    assert sign(stack, "GET", "https://s3.test/elsewhere/f", by_id) == 404


@pytest.mark.parametrize("arrival", ["same name", "staged", "behind Icebin's back"])
def test_a_live_table_in_a_parked_tables_place_keeps_working(stack, arrival):
    uri = "https://s3.test/lake/sales/t/data/new"
    create(stack, "t", "s3://lake/sales/t")
    if arrival == "behind Icebin's back":
        stack.catalog().create_namespace("far")
        create(stack, "u", "s3://lake/sales/t", base=stack.upstream_url, tables="/v1/namespaces/far/tables")
    stack.drop("sales.t")
    if arrival != "behind Icebin's back":
        assert sign(stack, "PUT", uri) == 404
        create(stack, "u" if arrival == "staged" else "t", "s3://lake/sales/t", staged=arrival == "staged")

    assert [sign(stack, method, uri) for method in ("PUT", "GET", "DELETE")] == [200, 200, 200]

    if arrival == "same name":
        stack.drop("sales.t")
        assert sign(stack, "PUT", uri) == 404


def test_in_a_shared_place_only_the_live_tables_own_files_can_be_deleted(tmp_path, minio):
    def data_file(table):
        return next(iter(table.scan().plan_files())).file.file_path.replace("s3://", "https://s3.test/")

    with Stack(tmp_path, minio=minio, wrap_upstream=Signing) as stack:
        old = stack.create("sales.t")
        stack.drop("sales.t")
        new = stack.create("sales.t", location=old.location())

        assert sign(stack, "DELETE", data_file(new)) == 200
        assert sign(stack, "DELETE", data_file(old)) == 403
        assert sign(stack, "DELETE", old.metadata_location.replace("s3://", "https://s3.test/")) == 403


def test_signing_goes_on_while_the_ledger_is_down(stack, monkeypatch):
    def down(*_, **__):
        raise LedgerDown("The ledger is not available.")

    by_id = f"/v1/signer/wh/tabular-id/{create(stack, 't', 's3://lake/t')['table-uuid']}/v1/aws/s3/sign"
    monkeypatch.setattr(stack.ledger, "all", down)

    assert sign(stack, "DELETE", "https://s3.test/lake/t/data/f", by_id) == 200


def test_a_bulk_delete_that_hides_its_keys_is_signed_only_where_nothing_is_parked(stack):
    create(stack, "t", "s3://lake/sales/t")
    assert sign(stack, "POST", "https://s3.test/lake?delete") == 200
    stack.drop("sales.t")
    assert sign(stack, "POST", "https://s3.test/lake?delete") == 400
    assert sign(stack, "POST", "https://s3.test/other?delete") == 200
