"""Extending a deadline, called directly. No request goes to the gateway."""

from datetime import timedelta

import pytest

from lifecycle.access.roles import Caller, Grant, Role
from lifecycle.errors import BadInput, Refused
from lifecycle.idempotency.writes import IdempotencyWithKey
from lifecycle.ledger.changes import new_id
from lifecycle.names import TableName
from lifecycle.queries.audit_search import entries_of
from lifecycle.scopes import EVERYWHERE
from lifecycle.service.deadlines import extend_deadline
from lifecycle.service.drops import DropRequest, drop_object
from lifecycle.upstream.parking import find_parked
from tests.support.records import clock_at
from workers.jobs.queue import LedgerJobQueue
from workers.jobs.sweep import sweep

ORDERS = TableName(("sales",), "orders")
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
DAY = timedelta(days=1)


@pytest.fixture
def catalog(stack):
    return stack.runtime.upstream.catalog("")


@pytest.fixture
def deletion(stack, catalog):
    catalog.create_namespace(ORDERS.namespace, {})
    catalog.create_table(ORDERS, SCHEMA)
    return drop_object(stack.ledger, lambda _: DropRequest(catalog, ORDERS, "ana", purge_requested=True))


def extend(stack, deletion, by=DAY, **options):
    return extend_deadline(stack.ledger, LedgerJobQueue(stack.runtime), deletion, by, "bo", **options)


def extensions(stack, deletion):
    return [entry.actor for entry in entries_of(stack.ledger, deletion.id) if entry.action == "extended"]


def test_an_extension_moves_the_deadline_and_is_audited(stack, deletion):
    extended = extend(stack, deletion)

    assert extended.expires_at == stack.deletion(deletion.id).expires_at == deletion.expires_at + DAY
    assert extensions(stack, deletion) == ["bo"]


def test_an_extension_after_expiry_counts_from_now_and_cancels_the_job(stack, catalog, deletion):
    with clock_at(now := deletion.expires_at + DAY):
        sweep(stack.runtime)
        assert stack.job(deletion.id).state == "pending"

        extended = extend(stack, deletion)
        stack.work()

    assert extended.expires_at == now + DAY
    assert (stack.job(deletion.id).state, stack.deletion(deletion.id).state) == ("cancelled", "retained")
    assert find_parked(catalog, deletion).name == deletion.parked


def test_a_dry_run_changes_nothing(stack, deletion):
    assert extend(stack, deletion, dry_run=True).expires_at == deletion.expires_at + DAY
    assert stack.deletion(deletion.id).version == deletion.version


def test_a_repeat_with_the_same_key_extends_once(stack, deletion):
    key, caller = new_id(), Caller("bo", (Grant(Role.OPERATOR, EVERYWHERE),))

    for _ in range(2):
        idempotency = IdempotencyWithKey(key, stack.runtime, caller, (b"extend",), refusal_for=None)
        idempotency.load_key()
        assert extend(stack, deletion, idempotency=idempotency).expires_at == deletion.expires_at + DAY

    assert extensions(stack, deletion) == ["bo"]


def test_an_extension_by_nothing_is_refused(stack, deletion):
    with pytest.raises(BadInput, match="longer than zero"):
        extend(stack, deletion, timedelta(0))


def test_the_state_is_checked_in_the_transaction_and_not_on_the_record_given(stack, deletion):
    with clock_at(deletion.expires_at):
        stack.tick()

    with pytest.raises(Refused, match="was purged"):
        extend(stack, deletion)
    assert extensions(stack, deletion) == []
