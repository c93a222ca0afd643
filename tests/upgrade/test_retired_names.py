"""Released names that are now only wrappers still do their work. These tests pass at the release too."""

import json
from datetime import timedelta

import pytest
from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.names import TableName
from lifecycle.scopes import Scope

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
ORDERS = TableName(("sales",), "orders")


def post(path, document):
    from gateway.catalog.request import Request
    from gateway.catalog.routes import match

    scope = {"method": "POST", "headers": [], "query_string": b""}
    return Request(scope, path, match("POST", path), json.dumps(document).encode())


def rename(source, destination):
    names = {"source": source, "destination": destination}
    return post("tables/rename", {end: TableName.parse(name).to_json() for end, name in names.items()})


def test_a_staked_claim_is_stored_and_a_refusal_withdraws_it(stack):
    from gateway.catalog.claiming import stake
    from lifecycle.claims import Claim

    from gateway.asgi import json_answer
    from gateway.catalog.bodies import Arrival

    staked = stake(stack.runtime, "", [Arrival([ORDERS], [f"{stack.warehouse}/orders/"])])
    assert [claim.tables for claim in stack.ledger.all(select(Claim))] == [[ORDERS]]
    staked.settle(json_answer(409, {}))
    assert stack.ledger.all(select(Claim)) == []


def test_an_inquiry_sees_whether_a_rename_has_landed(stack):
    from gateway.catalog.doubts import Fate, Inquiry

    stack.create("sales.orders", rows=0)
    inquiry = Inquiry(stack.runtime.upstream.catalog(""), rename("sales.orders", "sales.old"))
    mark = inquiry.mark()
    assert (inquiry.fate(mark), inquiry.brings_files()) == (Fate.UNKNOWN, False)
    stack.rename("sales.orders", "sales.old").ok()
    assert inquiry.fate(mark) is Fate.LANDED


def test_an_enforcement_keeps_a_held_table_from_being_unregistered(stack):
    from gateway.catalog.rules import Enforcement, stakes_of

    stack.create("sales.orders", rows=0)
    request = post("namespaces/sales/tables/orders/unregister", {})
    Enforcement(stack.runtime, request, stakes_of(request, {})).apply()
    stack.api("POST", "/holds", {"target": "sales.orders", "case": "ACME-17", "reason": "Notice"}).ok()
    with pytest.raises(Refused, match="under a legal hold"):
        Enforcement(stack.runtime, request, stakes_of(request, {})).apply()


def test_an_application_sets_the_policies_of_a_setup(stack):
    from gateway.access.roles import ADMIN
    from gateway.management.applying import Application
    from gateway.management.setup_bodies import SetupOrder

    order = SetupOrder(policies=[{"name": "long", "retain": "30d"}])
    assert len(Application(stack.runtime, ADMIN, order).run().items) == 1
    assert [(each["name"], each["retain"]) for each in stack.api("GET", "/policies").ok()] == [
        ("long", "30d")
    ]


def test_a_preview_of_policies_tells_what_they_would_keep_longer(stack):
    from gateway.access.roles import ADMIN

    from gateway.management.policies import preview, propose
    from lifecycle.rules.policies import PolicyName

    stack.create("sales.orders", rows=0)
    stack.drop("sales.orders")
    change = propose(stack.runtime, ADMIN, PolicyName("long", None, ()), {"minimum": timedelta(days=30)})
    assert preview(stack.runtime, ADMIN, [change]).model_dump(mode="json")["counts"]["later"] == 1


def test_a_caller_with_a_scope_sees_only_its_deletions(stack):
    from gateway.access.roles import Caller, Grant, Role
    from gateway.management.scanning import visible_to

    for name in ("sales.orders", "people.pay"):
        stack.create(name, rows=0)
        stack.drop(name)
    caller = Caller("seller", (Grant(Role.OPERATOR, Scope(None, ("sales",))),))
    assert [each.table for each in stack.ledger.all(select(Deletion).where(visible_to(caller)))] == [ORDERS]


def test_resuming_ends_a_pause(stack):
    from lifecycle.pausing import current_pause, pause

    from workers.jobs.decisions import resume

    stack.ledger.transact(lambda moment: pause(moment, "admin", "A drill"))
    assert current_pause(stack.ledger)
    stack.ledger.transact(lambda moment: resume(moment, "admin"))
    assert not current_pause(stack.ledger)


def test_a_new_link_holds_a_ticket_for_the_token(stack):
    from gateway.management.sign_in_links import new_link

    from gateway.access import tickets

    text = new_link(stack.ledger, "a-token").path.partition("link=")[2]
    assert tickets.read(stack.ledger, text, tickets.Purpose.LINK).token == "a-token"


def test_a_restore_with_a_key_is_answered_again(stack):
    from gateway.management.keyed_restores import answer_again
    from lifecycle.keys.attempts import Key

    from tests.support.stack import TOKEN

    stack.create("sales.orders", rows=0)
    dropped = stack.drop("sales.orders")
    headers = {"authorization": f"Bearer {TOKEN}", "idempotency-key": "0194c1a2-7b3e-7c1d-8f00-3a5b6c7d8e9f"}
    stack.request("POST", f"/icebin/v1/deletions/{dropped}/restore", {}, headers).ok()
    [key] = stack.ledger.all(select(Key))
    assert answer_again(stack.runtime, key, stack.deletion(dropped), ORDERS).result == "restored"
