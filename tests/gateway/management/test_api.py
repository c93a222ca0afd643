import threading

import pytest

from gateway.management.api import ROOT, ManagementApi
from tests.support.stack import TOKEN


def listed(stack, query=""):
    return [deletion["name"] for deletion in stack.api("GET", f"/deletions?{query}").ok()["deletions"]]


def resolved(stack, ref, verb):
    return stack.api("GET", f"/deletions/resolve?ref={ref}&verb={verb}").ok()["deletion"]["id"]


def dropped(stack, name, **options):
    stack.create(name, **({"rows": 0} | options))
    return stack.drop(name)


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", f"Basic {TOKEN}", TOKEN, "Bearer \xe9"])
def test_every_route_needs_the_token(stack, authorization):
    paths = ManagementApi(stack.runtime, TOKEN).app.openapi()["paths"]
    assert len(paths) > 10
    for path, operations in paths.items():
        for method in operations:
            headers = {"authorization": authorization} if authorization else {}
            assert stack.request(method.upper(), path, headers=headers).status == 401


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/deletions", b"{", 400),
        ("POST", "/deletions", b"\xff\xfe", 400),
        ("POST", "/deletions", b"[" * 100_000, 400),
        ("POST", "/deletions", b'{"table": "a.\\ud800"}', 400),
        ("POST", "/deletions", {"table": "a.b", "force": True}, 400),
        ("POST", "/deletions", {"table": "orders"}, 400),
        ("POST", "/deletions", {"table": "a.`..`"}, 400),
        ("POST", "/deletions", {"table": "a.b"}, 404),
        ("POST", "/deletions", b" " * 2**21, 413),
        ("POST", "/policies", {"name": "p", "retain": "30"}, 400),
        ("POST", "/policies", {"name": "p"}, 400),
        ("DELETE", "/policies?name=p", None, 404),
        ("GET", "/deletions/%00", None, 400),
        ("GET", "/deletions/nothing", None, 404),
        ("GET", "/deletions?limit=0", None, 400),
        ("GET", "/deletions?since=yesterday", None, 400),
        ("GET", "/jobs/nothing", None, 404),
        ("GET", "/nothing", None, 404),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(stack, method, path, body, status):
    reply = stack.api(method, path, body)
    assert (reply.status, reply.error["code"]) == (status, status)
    assert stack.ledger.revision() == 0


def test_listing_filters_and_pages_newest_first(stack_on_each_database):
    stack = stack_on_each_database
    ids = [dropped(stack, name) for name in ("a.t1", "a.b.t2", "ab.t3", "a.u4")]
    stack.restore(ids[0]).ok()
    assert listed(stack) == ["u4", "t3", "t2"]
    assert listed(stack, "all=true&namespace=a") == ["u4", "t2", "t1"]
    assert listed(stack, "match=t*&limit=1") == ["t3"]
    assert listed(stack, "deleted_by=nobody") == []
    moment = stack.api("GET", f"/deletions/{ids[2]}").ok()["deleted_at"]
    assert (listed(stack, f"since={moment}"), listed(stack, f"until={moment}")) == (
        ["u4", "t3"],
        ["t3", "t2"],
    )
    first = stack.api("GET", "/deletions?limit=2").ok()
    rest = stack.api("GET", f"/deletions?limit=2&after={first['next']}").ok()
    assert ([d["name"] for d in rest["deletions"]], rest["next"]) == (["t2"], None)


def test_a_name_means_the_newest_deletion_that_the_verb_can_act_on(stack):
    oldest, purged, restored = (dropped(stack, "a.t") for _ in range(3))
    stack.purge(purged), stack.restore(restored).ok()
    verbs = ("show", "restore", "purge", "receipt")
    assert [resolved(stack, "a.t", verb) for verb in verbs] == [restored, oldest, oldest, purged]
    assert resolved(stack, purged[:8].upper(), "restore") == purged


@pytest.mark.parametrize("state", ["dropping", "restoring"])
def test_a_name_does_not_pass_over_a_generation_whose_rename_got_no_answer(stack, state):
    dropped(stack, "a.t"), stack.create("a.t", rows=0)
    newest = state == "restoring" and stack.drop("a.t")
    stack.wire.fail("POST", "/rename", status=504)
    reply = stack.restore(newest) if newest else stack.api("POST", "/deletions", {"table": "a.t"})
    assert reply.status == 503
    for verb in ("restore", "extend", "purge"):
        assert stack.deletion(resolved(stack, "a.t", verb)).state == state


def test_a_namespace_that_is_named_like_the_start_of_an_id_is_not_taken_for_it(stack):
    table = dropped(stack, "a.t")
    name = table[:4]
    stack.request("POST", "/v1/namespaces", {"namespace": [name]}).ok()
    stack.request("DELETE", f"/v1/namespaces/{name}").ok()
    assert stack.api("GET", f"/deletions/resolve?ref={name}&verb=purge").status == 400
    assert stack.deletion(resolved(stack, f"%60{name}%60", "purge")).kind == "namespace"
    assert resolved(stack, table[:8], "purge") == table


def test_a_purge_does_not_choose_between_a_table_and_a_namespace_of_one_name(stack):
    stack.create("a.t", rows=0)
    stack.request("POST", "/v1/namespaces", {"namespace": ["a", "t"]}).ok()
    stack.request("DELETE", "/v1/namespaces/a%1Ft").ok()
    table = stack.drop("a.t")
    assert stack.api("GET", "/deletions/resolve?ref=a.t&verb=purge").status == 400
    assert resolved(stack, table, "purge") == resolved(stack, "a.t", "restore") == table


def test_a_dry_run_changes_nothing(stack):
    deletion_id = dropped(stack, "a.t")
    stack.create("a.t")
    before = stack.api("GET", "/deletions?all=true").ok()
    for path, order in [
        ("/deletions", {"table": "a.t"}),
        (f"/deletions/{deletion_id}/restore", {"on_conflict": "replace"}),
        (f"/deletions/{deletion_id}/extend", {"by": "1d"}),
        (f"/deletions/{deletion_id}/purge", {"early": True}),
        ("/policies", {"name": "p", "retain": "0"}),
        ("/sweep", {}),
    ]:
        stack.api("POST", path, order | {"dry_run": True}).ok()
    assert stack.api("GET", "/deletions?all=true").ok() == before
    assert (stack.api("GET", "/policies").ok(), stack.job(deletion_id), stack.rows("a.t")) == (
        [],
        None,
        [0, 1, 2],
    )


def test_a_taken_name_fails_is_skipped_or_has_its_table_dropped_into_the_bin(stack):
    old = dropped(stack, "a.t", rows=1)
    stack.create("a.t", rows=2)
    assert stack.restore(old).error["type"] == "name-taken"
    assert stack.restore(old, on_conflict="skip").ok()["result"] == "skipped"
    replaced = stack.restore(old, on_conflict="replace").ok()["replaced"]
    assert (stack.rows("a.t"), replaced["rows"], replaced["erases_files"]) == ([0], 2, False)
    assert stack.restore(old).ok()["result"] == "already-restored"
    assert stack.restore(replaced["id"], **{"as": "nowhere.t"}).status == 404
    stack.restore(replaced["id"], **{"as": "newer"}).ok()
    assert stack.rows("a.newer") == [0, 1]


def test_a_table_that_was_dropped_again_is_not_said_to_be_restored_already(stack):
    first = dropped(stack, "a.t")
    stack.restore(first, **{"as": "before"}).ok()
    second = stack.drop("a.before")
    stack.create("a.before", rows=0)
    assert stack.restore(first).status == 409
    stack.restore(second, on_conflict="replace").ok()
    assert stack.restore(first).ok()["result"] == "already-restored"


def test_a_table_is_not_restored_beside_its_twin_even_after_a_rename(stack):
    location = stack.create("a.t").metadata_location
    deletion_id = stack.drop("a.t")
    stack.register("a.twin", location).ok()
    stack.rename("a.twin", "a.renamed").ok()
    assert "a.renamed" in stack.restore(deletion_id).error["message"]
    twin = stack.drop("a.renamed")
    stack.restore(deletion_id).ok()
    assert stack.restore(twin).error["type"] == "twin-is-live"


def test_every_step_of_a_deletions_life_is_in_its_history(stack):
    deletion_id = dropped(stack, "a.t")
    stack.api("POST", f"/deletions/{deletion_id}/extend", {"by": "1d"}).ok()
    receipt = stack.purge(deletion_id)
    history = stack.request(
        "GET", f"{ROOT}/deletions/{deletion_id}/history", None, {"authorization": f"bearer {TOKEN}"}
    )
    actions = [entry["action"] for entry in history.ok()]
    assert actions[:5] == ["drop.begun", "dropped", "extended", "purge.ordered", "purge.begun"]
    assert (actions[-1], history.json[-1]["sequence"]) == ("purged", receipt["sequence"])


def test_policies_of_one_name_in_two_namespaces_stay_apart(stack):
    for namespace, retain in [("a.b", "1d"), ("`a.b`", "2d")]:
        stack.api("POST", "/policies", {"name": "p", "namespace": namespace, "retain": retain}).ok()
    stack.api("POST", "/policies", {"name": "p", "namespace": "a.b", "files": "never"}).ok()
    policies = [(p["namespace"], p["retain"], p["files"]) for p in stack.api("GET", "/policies").ok()]
    assert policies == [(["a", "b"], "1d", "never"), (["a.b"], "2d", None)]


def test_asking_to_wait_gets_the_answer_once_the_purge_has_ended(stack):
    stack.create("sales.orders")
    deletion = stack.drop("sales.orders")
    stack.order_purge(deletion).ok()
    assert stack.api("GET", f"/deletions/{deletion}?wait=0.05").ok()["state"] == "retained"
    worker = threading.Timer(0.2, stack.work)
    worker.start()
    assert stack.api("GET", f"/deletions/{deletion}?wait=30").ok()["state"] == "purged"
    worker.join()
