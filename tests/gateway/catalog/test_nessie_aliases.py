"""Nessie's spellings of one branch are one warehouse, also in what an earlier release stored."""

from contextlib import contextmanager
from urllib.parse import quote, urlencode

import pytest

from lifecycle.ledger.store import LedgerDown
from tests.support.nessie import NessieStack
from tests.support.stack import table_path

SPELLINGS = ["main", "main|wh", "main|other", "-", "|wh", "main|", "main@"]


@pytest.fixture
def lake(tmp_path):
    with NessieStack(tmp_path) as stack:
        yield stack


def create(lake, name):
    namespace, table = name.split(".")
    lake.request("POST", "/v1/namespaces", {"namespace": [namespace]})
    schema = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    order = {"name": table, "schema": schema, "stage-create": False}
    return lake.request("POST", f"/v1/namespaces/{namespace}/tables", order)


def dropped(lake, name, prefix):
    lake.prefix = prefix
    create(lake, name).ok()
    lake.request("DELETE", table_path(name)).ok()
    return listed(lake)[0]["id"]


def listed(lake, **filters):
    return lake.api("GET", f"/deletions?{urlencode(filters)}").ok()["deletions"]


def hold(lake, target, **order):
    return lake.api("POST", "/holds", {"target": target, "case": "C-1", "reason": "suit"} | order).ok()


def set_policy(lake, warehouse, **fields):
    return lake.api("POST", "/policies", {"name": "p", "warehouse": warehouse} | fields).ok()


@contextmanager
def as_the_first_release(lake):
    """It did not know Nessie, and so stored each prefix as it came."""
    lake.nessie.says_it_is_nessie = False
    yield
    lake.nessie.says_it_is_nessie = True
    lake.restart()


def test_a_hold_covers_a_drop_under_every_spelling(lake):
    create(lake, "ns.first").ok()
    hold(lake, "ns")

    for number, prefix in enumerate(SPELLINGS):
        refusal = lake.order_purge(dropped(lake, f"ns.t{number}", prefix))
        assert (refusal.status, refusal.error["type"]) == (409, "held"), prefix
        assert lake.request("POST", f"{table_path('ns.first')}/unregister").status == 403, prefix

    assert {deletion["warehouse"] for deletion in listed(lake)} == {"main"}
    assert all(len(listed(lake, warehouse=name)) == len(SPELLINGS) for name in SPELLINGS)


def test_a_policy_and_a_restore_by_name_agree_across_spellings(lake):
    dropped(lake, "ns.t", "main")
    newest = dropped(lake, "ns.t", "main|wh")
    set_policy(lake, "main|wh", dropped_name="reserved")
    set_policy(lake, "main", retain="30d")

    assert len(lake.api("GET", "/policies").ok()) == 1
    lake.prefix = "-"
    assert "reserved" in create(lake, "ns.t").error["message"]
    assert lake.api("GET", "/deletions/resolve?ref=ns.t").ok()["deletion"]["id"] == newest


def test_a_branch_is_another_warehouse(lake):
    create(lake, "ns.t").ok()
    hold(lake, "ns")
    lake.nessie.branch("feature/x")

    for number, prefix in enumerate(["feature/x", "feature\x1fx|wh"]):
        lake.order_purge(dropped(lake, f"ns.t{number}", prefix)).ok()

    assert [deletion["warehouse"] for deletion in listed(lake)] == ["feature/x"] * 2


@pytest.mark.parametrize("default_warehouse", ["wh", None])
def test_the_first_configured_warehouse_names_the_default_branch(tmp_path, default_warehouse):
    upstream = {"warehouses": ["wh", "other"]}
    with NessieStack(tmp_path, default_warehouse=default_warehouse, upstream=upstream) as lake:
        deletion_id = dropped(lake, "ns.t", "main|other")

        for name in ("wh", "other", "main", "main|wh"):
            assert [deletion["warehouse"] for deletion in listed(lake, warehouse=name)] == ["wh"]
        lake.restore(deletion_id).ok()
        assert lake.exists("ns.t")


def test_a_branch_in_a_table_s_name_does_not_get_round_the_rules(lake):
    for name in ("ns.t", "ns.u"):
        create(lake, name).ok()
    lake.nessie.branch("dev")
    set_policy(lake, "main", match="t", protected=True)
    lake.prefix = "dev"

    for name in ("t@main", "`t@main`", "'t@main'"):
        assert lake.request("DELETE", f"/v1/namespaces/ns/tables/{quote(name)}").status == 403
    assert lake.request("DELETE", "/v1/namespaces/ns/tables/t%23abcdef12").status == 400
    rename = {
        end: {"namespace": ["ns"], "name": n} for end, n in (("source", "t@main"), ("destination", "v"))
    }
    assert lake.request("POST", "/v1/tables/rename", rename).status == 400

    lake.request("DELETE", "/v1/namespaces/ns/tables/u@main").ok()
    [deletion] = listed(lake)
    assert (deletion["warehouse"], deletion["name"]) == ("main", "u")
    assert lake.exists("ns.u")
    asked = len(lake.wire.requests)
    assert lake.request("DELETE", f"/v1/namespaces/ns/tables/icebin_{deletion['id']}@main").status == 404
    assert len(lake.wire.requests) == asked


def test_rules_that_were_stored_under_one_spelling_cover_drops_stored_under_another(lake):
    with as_the_first_release(lake):
        held, kept = dropped(lake, "held.t", "main|wh"), dropped(lake, "kept.t", "main")
        hold(lake, "held", warehouse="main", kind="namespace")
        set_policy(lake, "main|wh", namespace="kept", minimum="7y", locked=True)
        set_policy(lake, "main", namespace="kept", retain="1d")
        for deletion_id in (held, kept):
            lake.order_purge(deletion_id).ok()

    lake.work()

    assert [lake.deletion(each).state for each in (held, kept)] == ["retained"] * 2
    assert {deletion["warehouse"] for deletion in listed(lake)} == {"main"}
    policies = lake.api("GET", "/policies").ok()
    assert [(p["name"], p["warehouse"], p["locked"]) for p in policies] == [
        ("p", "main", False),
        ("p (main|wh)", "main", True),
    ]
    lake.api("POST", f"/deletions/{kept}/restore", {}).ok()
    assert lake.exists("kept.t")


def test_a_stored_hold_stops_the_first_request_after_the_upgrade(lake):
    with as_the_first_release(lake):
        lake.prefix = "main|wh"
        create(lake, "ns.t").ok()
        hold(lake, "ns", warehouse="main|wh")
    lake.prefix = "main"
    unregister = f"{table_path('ns.t')}/unregister"

    outage = lake.wire.fail("GET", "/config", status=503, times=1000)
    lake.restart()
    assert lake.request("POST", unregister).status >= 500
    outage.times = 0
    assert lake.request("POST", unregister).status == 403
    assert lake.exists("ns.t")


def test_stored_ties_and_roles_outlast_the_upgrade(lake):
    with as_the_first_release(lake):
        lake.prefix = "main|wh"
        for name in ("kept.t", "free.other"):
            create(lake, name).ok()
        set_policy(lake, "main|wh", namespace="kept", protected=True)
        lake.rename("kept.t", "free.t").ok()
        order = {"name": "team", "roles": ["viewer"], "warehouse": "main|wh"}
        secret = lake.api("POST", "/tokens", order).ok()["token"]
    lake.prefix = "main"

    assert lake.request("DELETE", table_path("free.t")).status == 403
    # A caller who may not load the table gives no UUID, so the tie is found by the name alone.
    lake.wire.fail("GET", "/tables/t", status=403, error_type="ForbiddenException")
    assert lake.request("POST", f"{table_path('free.t')}/unregister").status == 403
    deletion_id = dropped(lake, "free.u", "main")
    seen = lake.request("GET", "/icebin/v1/deletions", headers={"authorization": f"Bearer {secret}"}).ok()
    assert [deletion["id"] for deletion in seen["deletions"]] == [deletion_id]


def test_a_policy_follows_its_warehouse_when_the_settings_stop_naming_it(tmp_path):
    with NessieStack(tmp_path, upstream={"warehouses": ["wh"]}) as lake:
        dropped(lake, "ns.t", "main")
        set_policy(lake, "wh", minimum="7y")

    with NessieStack(tmp_path) as lake:
        dropped(lake, "ns.u", "main")

        assert [(d["warehouse"], bool(d["keep_until"])) for d in listed(lake)] == [("main", True)] * 2


@pytest.mark.parametrize("prefix", ["main", "main|wh"])
def test_commits_and_new_namespaces_go_on_while_the_ledger_is_down(lake, monkeypatch, prefix):
    def refuse(*_):
        raise LedgerDown("The ledger is down.")

    lake.prefix = prefix
    create(lake, "ns.t").ok()
    monkeypatch.setattr(lake.ledger, "cached", refuse)

    assert lake.request("POST", "/v1/namespaces", {"namespace": ["new"]}).status == 200
    assert lake.request("POST", table_path("ns.t"), {"requirements": [], "updates": []}).status == 200
    assert lake.request("DELETE", table_path("ns.t")).status == 503
