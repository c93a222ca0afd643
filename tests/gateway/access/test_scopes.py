"""An admin of one warehouse or namespace, who has every right, learns nothing of what is outside it."""

import re
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from gateway.embedded.app import create_catalog_app
from lifecycle.access.roles import Role
from lifecycle.settings.model import StorageSettings
from lifecycle.storage.registry import Storage
from tests.gateway.access.callers import holding, new_token
from tests.support.stack import Stack
from tests.support.vendors import Warehouses

INSIDE = ("prod", "sales")
# The scope, and places that are only just outside it.
SCOPES = {
    "warehouse": ({"warehouse": "prod"}, [("secret", "sales")]),
    "namespace": ({"namespaces": ["sales"]}, [("prod", "sales_secret"), ("prod", "secret.sales")]),
    "both": ({"warehouse": "prod", "namespaces": ["sales"]}, [("secret", "sales"), ("prod", "sale")]),
}
LISTINGS = ("deletions", "jobs", "holds", "audit", "events")
ABSENT = "f" * 32
HOLD = {"case": "A", "reason": "why"}
# As fields, and inside the sentence that says why a deletion is not due.
NEW_IDS_AND_TIMES = re.compile(rb'"[0-9a-f]{32}"|"\d{4}-\d\d-\d\dT[^"]*"|[\d :-]{20}UTC|[0-9a-f]{12} --early')


def fill(stack, warehouse, namespace, mark):
    """Some of everything, with the same table names in every place. Returns its ids, by kind."""
    catalog, where = stack.catalog(warehouse=warehouse), {"warehouse": warehouse}
    catalog.create_namespace(namespace)
    ids = {"deletions": [], "jobs": [], "holds": []}
    for name in ("orders", "ordered", "purged", "live"):
        catalog.create_table(f"{namespace}.{name}", pa.schema({"id": pa.int64()}))
        if name != "live":
            drop = {"table": f"{namespace}.{name}"} | where
            ids["deletions"].append(stack.api("POST", "/deletions", drop).ok()["id"])
    stack.purge(ids["deletions"][2])
    ids["jobs"].append(stack.order_purge(ids["deletions"][1]).ok()["job"]["id"])
    stack.woken.clear()
    for target in (ids["deletions"][0], f"{namespace}.live"):
        ids["holds"].append(
            stack.api("POST", "/holds", HOLD | where | {"target": target, "case": mark}).ok()["id"]
        )
    where["namespace"] = namespace
    stack.api("POST", "/policies", {"name": mark, "retain": "9d"} | where).ok()
    stack.api("POST", "/bindings", {"role": "viewer", "group": mark} | where).ok()
    new_token(stack, "viewer", warehouse=warehouse, namespaces=[namespace])
    return ids


def questions(outside):
    """Requests that change nothing, and whose answers must not depend on what is outside."""
    for listing in (*LISTINGS, "policies", "tokens", "bindings", "setup", "pause"):
        yield "GET", f"/{listing}?all=true", None
    yield "POST", "/policies", {"name": "n", "minimum": "9y", "namespace": "sales", "warehouse": "prod"}
    yield "POST", "/policies", {"name": "n", "minimum": "9y"}
    yield "POST", "/holds", HOLD | {"target": "sales", "warehouse": "prod"}
    yield "POST", "/setup", {"policies": [], "bindings": [], "prune": True}
    for warehouse, namespace in outside:
        place = {"warehouse": warehouse, "namespace": namespace.split(".")}
        policy, binding = {"name": "secret", "retain": "9d"}, {"role": "viewer", "group": "secret"}
        yield "POST", "/setup", {"policies": [policy | place], "bindings": [binding | place]}
        for listing in LISTINGS:
            yield "GET", f"/{listing}?warehouse={warehouse}&namespace={namespace}", None
        for named in ({}, {"warehouse": warehouse}):
            query = "".join(f"&warehouse={name}" for name in named.values())
            yield "GET", f"/deletions/resolve?ref={namespace}.orders{query}", None
            yield "GET", f"/policies/explain?table={namespace}.live{query}", None
            yield "DELETE", f"/policies?name=secret&namespace={namespace}&dry_run=true{query}", None
            yield "POST", "/deletions", {"table": f"{namespace}.live"} | named
            yield "POST", "/holds", HOLD | {"target": f"{namespace}.orders"} | named


def answers(caller, outside):
    found = {}
    for method, path, body in questions(outside):
        reply = caller(method, path, body and body | {"dry_run": True})
        # A dry run makes up an id and takes the time anew, and a continuation token is opaque.
        shown = NEW_IDS_AND_TIMES.sub(b"_", reply.body) if body else reply.body
        found[f"{method} {path} {body}"] = reply.status, re.sub(rb'"next": ?"[^"]*"', b"_", shown)
    return found


@pytest.fixture(scope="module", params=SCOPES)
def world(request, tmp_path_factory):
    folder, (scope, outside) = tmp_path_factory.mktemp("scopes"), SCOPES[request.param]

    def two_warehouses(catalog):
        other = create_catalog_app(folder / "other.db", f"{folder}/root/other/", Storage(StorageSettings()))
        return Warehouses({"prod": ("a", catalog), "secret": ("b", other)})

    with Stack(folder, wrap_upstream=two_warehouses, upstream={"warehouses": ["prod", "secret"]}) as stack:
        caller = holding(stack, "admin", **scope)
        inside = fill(stack, *INSIDE, "ours")
        before = answers(caller, outside)
        hidden = [fill(stack, *place, "secret") for place in outside]
        yield SimpleNamespace(
            caller=caller, inside=inside, hidden=hidden, before=before, after=answers(caller, outside)
        )


def test_no_listing_count_or_error_changes_with_what_is_outside(world):
    for question, answer in world.before.items():
        assert world.after[question] == answer, question
        assert answer[0] < 500, question
    assert world.inside["deletions"][0].encode() in world.after["GET /deletions?all=true None"][1]


@pytest.mark.parametrize(
    ("kind", "method", "path", "body"),
    [
        ("deletions", "GET", "/deletions/ID", None),
        ("deletions", "GET", "/deletions/ID/history", None),
        ("deletions", "GET", "/deletions/ID/receipt", None),
        ("deletions", "GET", "/deletions/resolve?ref=ID", None),
        ("deletions", "GET", "/deletions?after=ID", None),
        ("deletions", "GET", "/policies/explain?table=ID", None),
        ("deletions", "GET", "/audit?deletion_id=ID", None),
        ("deletions", "GET", "/events?deletion_id=ID", None),
        ("deletions", "POST", "/deletions/ID/restore", {"as": "sales.mine"}),
        ("deletions", "POST", "/deletions/ID/extend", {"by": "1d"}),
        ("deletions", "POST", "/deletions/ID/purge", {"early": True}),
        ("deletions", "POST", "/holds", HOLD | {"target": "ID"}),
        ("jobs", "GET", "/jobs/ID", None),
        ("jobs", "GET", "/jobs?after=ID", None),
        ("jobs", "POST", "/jobs/ID/retry", {}),
        ("holds", "GET", "/holds?after=ID", None),
        ("holds", "POST", "/holds/ID/release", {"reason": "why"}),
    ],
)
def test_an_id_from_outside_is_answered_as_one_that_does_not_exist(world, kind, method, path, body):
    def answer(ref):
        order = body and {name: ref if value == "ID" else value for name, value in body.items()}
        reply = world.caller(method, path.replace("ID", ref), order)
        return reply.status, re.sub(rb'"next": ?"[^"]*"', b"_", reply.body.replace(ref.encode(), b"ID"))

    for length in (32, 12):
        assert {answer(each[:length]) for ids in world.hidden for each in ids[kind]} == {
            answer(ABSENT[:length])
        }


@pytest.mark.parametrize("listing", LISTINGS)
def test_pages_are_full_and_end_with_the_scope(world, listing):
    whole = world.caller("GET", f"/{listing}?all=true&limit=1000").ok()[listing]
    pages, after = [], ""
    while len(pages) <= len(whole):
        page = world.caller("GET", f"/{listing}?all=true&limit=1{after}").ok()
        pages.append(page[listing])
        if not page.get("more", page["next"]):
            break
        after = f"&after={page['next']}"
    assert len(whole) > 1
    assert pages == [[row] for row in whole]


def test_a_refusal_beside_a_twin_does_not_name_one_outside(stack):
    table = stack.create("sales.orders")
    deletion_id = stack.drop("sales.orders")
    stack.register("secret.twin", table.metadata_location).ok()
    reply = holding(stack, "admin", namespaces=["sales"])("POST", f"/deletions/{deletion_id}/restore", {})
    assert (reply.error["type"], b"secret" in reply.body) == ("twin-is-live", False)


def told_of(stack, deletion_id):
    """All that an admin of `sales` can read about the purge."""
    caller, path = holding(stack, "admin", namespaces=["sales"]), f"/deletions/{deletion_id}"
    replies = {"plan": caller("POST", f"{path}/purge", {"early": True, "dry_run": True})}
    caller("POST", f"{path}/purge", {"early": True}).ok()
    stack.work()
    reading = (path, f"{path}/history", f"{path}/receipt", "/jobs", "/audit", "/events")
    replies |= {each.replace(deletion_id, "ID"): caller("GET", each) for each in reading}
    assert replies["/audit"].ok()["audit"]
    return {where: reply.body for where, reply in replies.items()}


def test_a_purge_does_not_name_a_table_outside_that_shares_its_files(stack):
    table = stack.create("sales.orders")
    stack.register("secret.twin", table.metadata_location).ok()
    deletion_id = stack.drop("sales.orders")
    told = told_of(stack, deletion_id)
    assert stack.receipt(deletion_id)["outcome"] == "partial"
    assert [where for where, body in told.items() if b"secret" in body] == []


def test_a_purge_does_not_name_a_table_outside_that_blocks_it(stack):
    stack.create("sales.orders")
    table = stack.create("secret.damaged")
    Path(table.current_snapshot().manifest_list.removeprefix("file://")).write_bytes(b"garbage")
    deletion_id = stack.drop("sales.orders")
    told = told_of(stack, deletion_id)
    assert stack.job(deletion_id).error
    assert [where for where, body in told.items() if b"secret" in body] == []


def test_the_widest_token_can_list(stack):
    caller = holding(stack, *Role, namespaces=[f"n{number}" for number in range(100)])
    assert {caller("GET", f"/{listing}").status for listing in LISTINGS} == {200}


def test_a_table_that_was_restored_out_of_scope_does_not_tell_where_it_went(stack):
    stack.create("sales.orders"), stack.create("secret.other")
    deletion = stack.drop("sales.orders")
    stack.restore(deletion, **{"as": "secret.orders"}).ok()
    caller, path = holding(stack, Role.ADMIN, namespaces=["sales"]), f"/deletions/{deletion}"
    answers = [caller("GET", each) for each in ("/deletions?all=true", path, f"{path}/history", "/audit")]
    answers += [caller("POST", f"{path}/restore", {}), caller("POST", f"{path}/extend", {"by": "1d"})]
    assert [answer.status for answer in answers] == [200] * 4 + [409] * 2
    assert not any(b"secret" in answer.body for answer in answers)
