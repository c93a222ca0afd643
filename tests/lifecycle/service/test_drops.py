"""The drop use case, called directly. No request goes to the gateway."""

from datetime import timedelta

import pytest
from sqlmodel import select

from lifecycle.compat.retired import KeyedDrop
from lifecycle.deletion import Deletion
from lifecycle.errors import NotFound
from lifecycle.idempotency.attempts import Attempt, Refusal, ReplayedRefusal
from lifecycle.idempotency.drops import DropKey
from lifecycle.ledger.changes import new_id
from lifecycle.names import VAULT, Kind, TableName
from lifecycle.queries.audit_search import entries_of
from lifecycle.service.drops import DropRequest, drop_object
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from lifecycle.upstream.parking import find_parked

ORDERS = TableName(("sales",), "orders")
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


@pytest.fixture
def catalog(stack):
    upstream = stack.runtime.upstream.catalog("")
    upstream.create_namespace(ORDERS.namespace, {"owner": "finance"})
    upstream.create_table(ORDERS, SCHEMA)
    return upstream


def request_for(catalog, name=ORDERS, **options):
    return lambda earlier: DropRequest(catalog, name, "ana", **options)


def attempt_with(key):
    """Each sending of a request is an attempt of its own."""
    attempt = Attempt.of(key, "salt", timedelta(hours=1), credential="ana", subject=None, request=(b"drop",))
    return DropKey(attempt, authorize=lambda *_: None, refusal_for=refusal_for)


def refusal_for(error):
    return Refusal(404 if isinstance(error, NotFound) else 503, error.code)


def actions(stack, deletion):
    return [entry.action for entry in entries_of(stack.ledger, deletion.id)]


def test_a_drop_parks_the_table_and_records_it(stack, catalog):
    uuid = catalog.load(ORDERS).uuid

    deletion = drop_object(stack.ledger, request_for(catalog, purge_requested=True))

    stored = stack.deletion(deletion.id)
    assert (stored.state, stored.uuid, stored.deleted_by) == ("retained", uuid, "ana")
    assert stored.erase_at_expiry and stored.expires_at == stored.deleted_at + timedelta(days=7)
    assert actions(stack, deletion) == ["drop.begun", "dropped"]
    assert list(catalog.entries(ORDERS.namespace)) == [deletion.parked]
    assert catalog.load(deletion.parked).uuid == uuid


def test_a_dry_run_changes_nothing(stack, catalog):
    planned = drop_object(stack.ledger, request_for(catalog), dry_run=True)

    assert (planned.state, planned.uuid) == ("retained", catalog.load(ORDERS).uuid)
    assert stack.ledger.all(select(Deletion)) == []


def test_a_rename_that_is_refused_aborts_the_drop(stack, catalog):
    stack.wire.fail("POST", "/rename", status=403, error_type="ForbiddenException")

    with pytest.raises(UpstreamRefused):
        drop_object(stack.ledger, request_for(catalog))

    [deletion] = stack.ledger.all(select(Deletion))
    assert (deletion.state, actions(stack, deletion)) == ("aborted", ["drop.begun", "drop.aborted"])
    assert catalog.find(ORDERS)


def test_a_namespace_with_only_parked_tables_is_dropped(stack, catalog):
    table = drop_object(stack.ledger, request_for(catalog))

    namespace = drop_object(stack.ledger, request_for(catalog, TableName((), "sales"), kind=Kind.NAMESPACE))

    assert (namespace.state, namespace.properties["owner"]) == ("retained", "finance")
    assert catalog.namespace_properties(ORDERS.namespace) is None
    assert find_parked(catalog, table).name.namespace == VAULT


def test_a_repeated_drop_leaves_a_new_table_of_that_name_alone(stack, catalog):
    key = new_id()
    first = drop_object(stack.ledger, request_for(catalog), attempt_with(key))
    successor = catalog.create_table(ORDERS, SCHEMA)

    again = drop_object(stack.ledger, request_for(catalog), attempt_with(key))

    assert stack.ledger.all(select(Deletion.id)) == [first.id] == [again.id]
    assert actions(stack, first) == ["drop.begun", "dropped"]
    assert catalog.load(ORDERS).uuid == successor.uuid


def test_a_refusal_stands_for_a_repeat_that_would_find_a_table(stack, catalog):
    key, returns = new_id(), TableName(("sales",), "returns")
    with pytest.raises(NotFound):
        drop_object(stack.ledger, request_for(catalog, returns), attempt_with(key))
    catalog.create_table(returns, SCHEMA)

    with pytest.raises(ReplayedRefusal):
        drop_object(stack.ledger, request_for(catalog, returns), attempt_with(key))

    assert catalog.find(returns)
    assert stack.ledger.all(select(Deletion)) == []


@pytest.mark.parametrize("lands", [True, False])
def test_a_repeat_finishes_a_drop_whose_answer_was_lost(stack, catalog, lands):
    key = new_id()
    stack.wire.fail(
        "POST", "/rename", status=504, lands=lands, before=lambda: stack.wire.fail("GET", "/", status=503)
    )
    with pytest.raises(UpstreamDown):
        drop_object(stack.ledger, request_for(catalog), attempt_with(key))
    [intent] = stack.ledger.all(select(Deletion))
    assert intent.state == "dropping"

    deletion = drop_object(stack.ledger, request_for(catalog), attempt_with(key))

    assert stack.ledger.all(select(Deletion.id)) == [intent.id]
    assert deletion.state == "retained"
    assert list(catalog.entries(ORDERS.namespace)) == [intent.parked]


def test_the_released_keyed_drop_has_one_effect(stack, catalog):
    key = new_id()

    def send():
        given = attempt_with(key)
        return KeyedDrop(
            stack.ledger, given.attempt, request_for(catalog), given.authorize, refusal_for
        ).run()

    assert send().id == send().id
    assert catalog.find(ORDERS) is None
