import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import event

from lifecycle.errors import Unavailable
from lifecycle.idempotency.attempts import expire_keys
from lifecycle.ledger.changes import update
from lifecycle.ledger.transaction import utc_now
from lifecycle.service import drops
from lifecycle.service.reconcile import reconcile
from tests.gateway.access.callers import audit_entries
from tests.support.events import feed_of, told
from tests.support.issuer import Issuer
from tests.support.keys import Outage, deletions, keyed, let_time_pass, stored_keys
from tests.support.services import wait_for
from tests.support.stack import Stack, table_path
from tests.support.vendors import Polaris, WithViews

T = table_path("a.t")


def create(stack):
    return str(stack.create("a.t", rows=0).metadata.table_uuid)


def live(stack):
    return stack.request("GET", T).ok()["metadata"]["table-uuid"]


def states(stack):
    return [deletion.state for deletion in deletions(stack)]


def actions(stack):
    return [entry["action"] for entry in audit_entries(stack)]


def test_a_repeated_drop_leaves_the_table_made_since(stack_on_each_database):
    stack = stack_on_each_database
    create(stack)
    drop = keyed(stack, "DELETE", T)
    assert drop().status == 204
    new = create(stack)
    assert (drop().status, live(stack), states(stack)) == (204, new, ["retained"])
    stack.purge(deletions(stack)[0].id)
    assert (drop().status, live(stack), states(stack)) == (204, new, ["purged"])


def test_a_repeat_does_not_undo_a_restore(stack):
    old, drop = create(stack), keyed(stack, "DELETE", T)
    drop().ok()
    stack.restore(deletions(stack)[0].id).ok()
    assert (drop().status, live(stack)) == (204, old)


@pytest.mark.parametrize("path", [T, f"{T}+"])
def test_a_drop_that_found_nothing_finds_nothing_again(stack, path):
    drop = keyed(stack, "DELETE", path)
    assert drop().status == 404
    create(stack), stack.create("a.`t+`", rows=0), stack.create("a.`t `", rows=0)
    assert (drop().status, drop().error["type"], states(stack)) == (404, "NoSuchTableException", [])


def test_a_drop_that_a_policy_refused_stays_refused(stack):
    create(stack)
    stack.api("POST", "/policies", {"name": "p", "protected": True}).ok()
    drop = keyed(stack, "DELETE", T)
    refusal = drop().error
    assert (refusal["code"], drop().error) == (403, refusal)
    stack.api("DELETE", "/policies?name=p").ok()
    assert (drop().error, states(stack), actions(stack).count("drop.refused")) == (refusal, [], 1)


def test_a_key_stands_until_it_is_deleted_and_is_then_a_new_one(stack):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    drop().ok(), create(stack)
    stack.ledger.write(update(stored_keys(stack)[0], expires_at=utc_now() - timedelta(seconds=1)))
    assert (drop().status, states(stack)) == (204, ["retained"])
    expire_keys(stack.ledger)
    assert (drop().status, states(stack)) == (204, ["retained"] * 2)


@pytest.mark.parametrize("given_up", [False, True])
def test_a_takeover_carries_on_with_the_same_record(stack, given_up):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    stack.wire.fail("POST", "rename", status=500)
    drop()
    stack.api("POST", "/holds", {"target": deletions(stack)[0].id, "case": "c", "reason": "r"}).ok()
    if given_up:
        let_time_pass(stack), reconcile(stack.runtime)
    [first], meanwhile = deletions(stack), []
    stack.wire.fail("POST", "rename", before=lambda: meanwhile.extend(deletions(stack)))
    drop().ok()
    assert [(d.id, d.state, d.version) for d in meanwhile] == [(first.id, "dropping", first.version + 1)]
    assert stack.order_purge(first.id).error["type"] == "held"
    story = [action for action in actions(stack) if action.startswith("drop")]
    assert story == ["drop.begun", *["drop.aborted"] * given_up, "drop.begun", "dropped"]
    wait_for(lambda: told(feed_of(stack)).count("drop-table a.t") == 1, "its event", 5)


def test_a_slow_attempts_failure_does_not_close_the_drop_that_took_over(stack):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    stack.wire.fail("POST", "rename", status=500)
    drop()
    [first] = deletions(stack)
    stack.wire.fail(
        "POST",
        "rename",
        status=500,
        lands=True,
        before=lambda: stack.wire.fail("GET", "", status=500, times=9),
    )
    assert drop().status == 502
    stack.wire.faults.clear()
    drops.abort_drop(stack.ledger, first, Unavailable("It was told to slow down."))
    let_time_pass(stack), reconcile(stack.runtime)
    assert states(stack) == ["retained"]


def test_no_refusal_is_given_that_could_not_be_stored(stack):
    with Outage(stack):
        assert keyed(stack, "DELETE", T)().status == 503


def test_a_duplicate_in_flight_is_told_to_come_back(stack):
    create(stack)
    drop, meanwhile = keyed(stack, "DELETE", T), []
    stack.wire.fail("POST", "rename", before=lambda: meanwhile.append(drop()))
    assert drop().status == 204
    assert (meanwhile[0].status, meanwhile[0].headers["retry-after"]) == (503, "1")


def test_duplicates_at_once_make_one_deletion(stack):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    with ThreadPoolExecutor(12) as pool:
        statuses = set(pool.map(lambda _: drop().status, range(12)))
    assert (statuses - {503}, states(stack)) == ({204}, ["retained"])


def test_a_drop_whose_result_was_never_recorded_is_found_to_have_landed(stack):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    with Outage(stack, after=1):
        drop()
    new = create(stack)
    assert (drop().status, states(stack)) == (503, ["dropping"])
    let_time_pass(stack)
    assert (drop().status, live(stack), states(stack)) == (204, new, ["retained"])


@pytest.mark.parametrize("given_up", [False, True])
def test_an_unanswered_drop_is_finished_and_its_late_rename_can_take_nothing(stack, given_up):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    stack.wire.fail("POST", "rename", status=500)
    assert drop().status == 502
    [first] = deletions(stack)
    if given_up:
        let_time_pass(stack), reconcile(stack.runtime)
        assert states(stack) == ["aborted"]
    assert (drop().status, states(stack)) == (204, ["retained"])
    new = create(stack)
    late = {"source": first.table.to_json(), "destination": first.parked.to_json()}
    assert stack.request("POST", "/v1/tables/rename", late, base=stack.upstream_url).status == 409
    assert (drop().status, live(stack)) == (204, new)


@pytest.mark.parametrize("status", [500, 429])
def test_an_unanswered_drop_does_not_take_a_table_that_replaced_its_own(stack, status):
    create(stack)
    drop = keyed(stack, "DELETE", T)
    stack.wire.fail("POST", "rename", status=status)
    assert drop().status in (502, 429)
    stack.rename("a.t", "a.moved").ok()
    new = create(stack)
    # While the first rename may still land, "no such table" would not be sure to stay true.
    assert drop().status == (503 if status == 500 else 404)
    let_time_pass(stack)
    assert (drop().status, live(stack)) == (404, new)
    stack.drop("a.t"), stack.rename("a.moved", "a.t").ok()
    assert (drop().status, stack.exists("a.t")) == (404, True)


def test_a_namespace_made_since_is_not_dropped_either(stack):
    def make():
        stack.request("POST", "/v1/namespaces", {"namespace": ["n"]}).ok()

    answered, landed, unclear = (keyed(stack, "DELETE", "/v1/namespaces/n") for _ in range(3))
    make(), answered().ok(), make()
    assert answered().status == 204
    stack.wire.fail("DELETE", "namespaces/n", status=500, lands=True, times=2)
    assert (landed().status, landed().status) == (502, 204)
    make()
    assert unclear().status == 502
    make(), let_time_pass(stack)
    assert unclear().error["type"] == "CommitStateUnknownException"
    assert stack.request("GET", "/v1/namespaces/n").status == 200


def test_a_view_made_since_is_not_dropped_either(tmp_path):
    with Stack(tmp_path, wrap_upstream=WithViews) as stack:
        make = keyed(stack, "POST", "/v1/namespaces/a/views", {"name": "v"})
        drop = keyed(stack, "DELETE", "/v1/namespaces/a/views/v")
        assert make().ok() == make().ok()
        drop().ok()
        stack.request("POST", "/v1/namespaces/a/views", {"name": "v"}).ok()
        assert (drop().status, stack.request("GET", "/v1/namespaces/a/views/v").status) == (204, 200)


def test_a_bad_or_reused_key_is_refused_and_changes_nothing(stack):
    create(stack), stack.create("a.other", rows=0)
    for key in ("1", " ", uuid.uuid4().hex, f"{uuid.uuid4()}0", "\xe9" * 36):
        assert stack.request("DELETE", T, headers={"idempotency-key": key}).status == 400
    drop = keyed(stack, "DELETE", T, token="anas")
    drop().ok(), create(stack)
    before = stack.ledger.revision()
    misuses = [
        drop("bobs"),
        drop(None),
        keyed(stack, "DELETE", table_path("a.other"), token="anas", key=drop.key)(),
        keyed(stack, "DELETE", table_path("a.none"), token="anas", key=drop.key)(),
        keyed(stack, "DELETE", f"{T}?purgeRequested=true", token="anas", key=drop.key)(),
        keyed(stack, "POST", "/v1/namespaces", {"namespace": ["b"]}, token="anas", key=drop.key)(),
    ]
    assert {(reply.status, reply.body) for reply in misuses} == {(422, misuses[0].body)}
    assert (stack.ledger.revision(), stack.exists("a.t"), stack.exists("a.other")) == (before, True, True)
    assert keyed(stack, "DELETE", T, token="anas", key=f'"{drop.key.upper()}"')().status == 204
    assert "anas" not in str([key.as_values() for key in stored_keys(stack)])


@pytest.mark.parametrize("who", ["engineer", "janitor"])
def test_a_caller_whose_rights_were_revoked_gets_no_replay(tmp_path, who):
    with Stack(tmp_path, wrap_upstream=lambda app: Polaris(app, tmp_path / "root/warehouse")) as stack:
        upstream = stack.wire.app
        upstream.tokens |= {"own": who, "other": "engineer"}
        stack.catalog = lambda anonymous=stack.catalog: anonymous(token="other")
        create(stack)
        drop = keyed(stack, "DELETE", T, token="own")
        drop().ok(), stack.create("a.t", rows=0, location=f"{stack.warehouse}/new")
        assert drop().status == 204
        upstream.RIGHTS = upstream.RIGHTS | {who: ""}
        assert drop().status == 403
        del upstream.tokens["own"]
        assert (drop().status, states(stack)) == (401, ["retained"])


def test_a_verified_caller_is_recorded_and_keeps_its_key_over_a_new_token(tmp_path):
    with Issuer() as issuer, Stack(tmp_path, oidc=issuer.settings) as stack:
        create(stack)
        drop = keyed(stack, "DELETE", T, token=issuer.token("ana"))
        drop().ok(), create(stack)
        assert drop(issuer.token("ana", jti="renewed")).status == 204
        forged = issuer.token("ana", key="unpublished", headers={"kid": "first"})
        assert (drop(issuer.token("bob")).status, drop(forged).status) == (422, 422)
        stack.request("DELETE", T, headers={"authorization": f"Bearer {forged}"}).ok()
        recorded = [(each.deleted_by, each.deleted_by_verified) for each in deletions(stack)]
        assert recorded == [("oidc:ana", True), ("ana", False)]


def test_a_key_adds_no_transaction_to_a_drop_and_never_goes_with_icebins_own_calls(stack):
    def transactions(headers):
        create(stack), stack.wire.requests.clear(), statements.clear()
        stack.request("DELETE", T, headers=headers).ok()
        return sum(statement.startswith("UPDATE head SET revision=(") for statement in statements)

    statements = []
    event.listen(stack.ledger.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    assert transactions({}) == 2
    assert not any("idempotency_key" in statement for statement in statements)
    assert transactions({"idempotency-key": str(uuid.uuid4())}) == 2
    assert not any(b"idempotency-key" in headers for _, _, headers in stack.wire.requests)
