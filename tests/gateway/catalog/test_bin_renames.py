"""Restoring by a rename out of the bin's namespace."""

import uuid
from datetime import timedelta

import pytest

from gateway.catalog.request import caller_name
from lifecycle.ledger.transaction import utc_now
from lifecycle.service.reconcile import reconcile
from tests.support.bin_stack import BinStack
from tests.support.keys import stored_keys
from tests.support.records import clock_at
from tests.support.stack import table_path

KEY = str(uuid.uuid4())


@pytest.fixture
def stack(tmp_path):
    with BinStack(tmp_path, upstream={"token": "service"}) as running:
        yield running


def renamers(stack):
    return [headers[b"authorization"] for _, target, headers in stack.wire.requests if "rename" in target]


def test_a_rename_is_an_audited_restore_made_with_the_callers_credentials(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.make("archive.other")
    stack.wire.requests.clear()

    assert stack.rename_out(name, "archive.`old.orders`").status == 204

    ann = caller_name("Bearer ann", stack.ledger.salt)
    assert stack.audit()[-2:] == [("restore.begun", ann), ("restored", ann)]
    assert renamers(stack) == [b"Bearer ann"]
    assert (
        stack.request("GET", table_path("archive.`old.orders`")).ok()["metadata"]["table-uuid"]
        == deletion.uuid
    )
    assert stack.rename_out(name, "archive.`old.orders`").error["type"] == "NoSuchTableException"


def test_a_name_without_a_namespace_restores_into_the_old_one_once_that_exists(stack):
    _, name = stack.dropped("sales.orders")
    stack.request("DELETE", "/v1/namespaces/sales").ok()

    assert stack.rename_out(name, "back").error["type"] == "NoSuchNamespaceException"
    assert stack.request("GET", "/v1/namespaces/sales").status == 404
    stack.catalog().create_namespace("sales")
    stack.rename_out(name, "back").ok()
    assert stack.exists("sales.back")


def test_each_refusal_has_the_protocols_error_and_leaves_the_table_in_the_bin(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.dropped("sales.kept")
    stack.make("sales.orders")
    stack.api("POST", "/policies", {"name": "p", "match": "kept", "dropped_name": "reserved"}).ok()
    stack.grants.deny("bo", "rename", "sales")

    def refused(to, who="ann"):
        reply, now = stack.rename_out(name, to, who), stack.deletion(deletion.id)
        assert deletion.id not in reply.error["message"]
        assert (now.state, now.expires_at) == ("retained", deletion.expires_at)
        return reply.status, reply.error["type"]

    assert refused("sales.orders") == refused("sales.kept") == (409, "AlreadyExistsException")
    assert refused("nowhere.orders") == (404, "NoSuchNamespaceException")
    assert refused("sales.free", "bo") == (403, "ForbiddenException")
    assert refused("sales.free", "expired") == (401, "NotAuthorizedException")
    assert refused(f"sales.icebin_{'1' * 32}") == (400, "BadRequestException")
    with clock_at(utc_now() + timedelta(days=8)):
        assert refused("sales.free") == (404, "NoSuchTableException")
    stack.order_purge(deletion.id).ok()
    assert refused("sales.free") == (404, "NoSuchTableException")
    assert stack.deletion(deletion.id).ordered_by and not stack.exists("sales.free")


def test_a_live_twin_refuses_it_and_is_not_named(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.register("sales.secret", deletion.metadata_location).ok()

    reply = stack.rename_out(name, "sales.orders")

    assert reply.status == 403
    assert "lives on" in reply.error["message"] and "secret" not in reply.error["message"]


def test_a_hold_follows_the_table_out_of_its_namespace(stack):
    _, name = stack.dropped("sales.orders")
    stack.make("scratch.other")
    stack.api("POST", "/holds", {"target": "sales", "case": "ACME-17", "reason": "Notice"}).ok()

    stack.rename_out(name, "scratch.orders").ok()

    assert stack.order_purge(stack.drop("scratch.orders")).error["type"] == "held"


def test_a_purge_that_wins_the_race_leaves_no_such_table(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.wire.fail("GET", "/tables/back", before=lambda: stack.purge(deletion.id))

    assert stack.rename_out(name, "sales.back").error["type"] == "NoSuchTableException"
    assert (stack.deletion(deletion.id).state, stack.exists("sales.back")) == ("purged", False)


def test_a_rename_never_cancels_an_order_that_arrives_during_its_checks(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.wire.fail("GET", "/tables/back", before=lambda: stack.order_purge(deletion.id).ok())

    assert stack.rename_out(name, "sales.back").status == 404
    assert stack.deletion(deletion.id).ordered_by and not stack.exists("sales.back")


@pytest.mark.parametrize("since", ["denied", "namespace dropped"])
def test_a_repeat_that_has_to_try_anew_is_checked_anew(stack, since):
    deletion, name = stack.dropped("sales.orders")
    stack.wire.fail("POST", "rename", status=503)
    assert stack.rename_out(name, "sales.back", key=KEY).status == 502
    if since == "denied":
        stack.grants.deny("ann", "load", "sales.orders")
    else:
        stack.request("DELETE", "/v1/namespaces/sales").ok()

    with clock_at(utc_now() + timedelta(minutes=1)):
        assert stack.rename_out(name, "sales.back", key=KEY).status == 404
    assert (stack.deletion(deletion.id).state, stack.exists("sales.back")) == ("retained", False)


def test_a_repeat_with_its_key_is_answered_again_but_only_to_the_same_caller(stack):
    _, name = stack.dropped("sales.orders")
    stack.rename_out(name, "sales.orders", key=KEY).ok()
    stack.drop("sales.orders")
    log = stack.audit()

    assert stack.rename_out(name, "sales.orders", key=KEY).status == 204
    assert stack.rename_out(name, "sales.orders", "bo", key=KEY).status == 422
    stack.grants.deny("ann", "load", "sales")
    assert stack.rename_out(name, "sales.orders", key=KEY).status == 403
    assert (stack.audit(), stack.exists("sales.orders")) == (log, False)


def test_a_refusal_stands_under_its_key_and_a_stranger_stores_none(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.grants.deny("bo", "load", deletion.uuid)
    assert (stack.rename_out(name, "sales.orders", "bo", key=KEY).status, stored_keys(stack)) == (404, [])

    stack.make("sales.orders")
    first = stack.rename_out(name, "sales.orders", key=KEY)
    stack.drop("sales.orders")
    assert (first.status, stack.rename_out(name, "sales.orders", key=KEY).error) == (409, first.error)


def test_a_rename_that_lands_without_an_answer_succeeds(stack):
    deletion, name = stack.dropped("sales.orders")
    stack.wire.fail("POST", "rename", status=504, lands=True)
    assert stack.rename_out(name, "sales.orders").status == 204
    assert stack.deletion(deletion.id).state == "restored"


@pytest.mark.parametrize(("who", "status", "state"), [("ann", 204, "restored"), ("bo", 403, "retained")])
def test_an_unanswered_rename_is_never_finished_with_the_service_credential(stack, who, status, state):
    deletion, name = stack.dropped("sales.orders")
    stack.grants.deny("bo", "rename", "sales")
    stack.wire.requests.clear()
    stack.wire.fail("POST", "rename", status=503)

    assert stack.rename_out(name, "sales.orders", who, key=KEY).status == 502
    assert stack.rename_out(name, "sales.orders", who, key=KEY).headers["retry-after"]
    assert stack.rename_out(name, "sales.other").status == 503
    with clock_at(utc_now() + timedelta(minutes=1)):
        reconcile(stack.runtime)
        assert (stack.deletion(deletion.id).state, stack.names()) == ("retained", [name])
        assert stack.rename_out(name, "sales.orders", who, key=KEY).status == status

    assert (stack.deletion(deletion.id).state, renamers(stack)) == (state, [f"Bearer {who}".encode()] * 2)
