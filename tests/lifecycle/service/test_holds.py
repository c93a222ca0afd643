"""Holds, placed and released through the service alone."""

from datetime import timedelta

import pytest

from lifecycle.access.roles import ADMIN, Caller, Forbidden, Grant, Role
from lifecycle.errors import BadInput, NotFound
from lifecycle.idempotency.writes import IdempotencyWithKey
from lifecycle.ledger.transaction import utc_now
from lifecycle.rules.effects import Effect
from lifecycle.scopes import Scope
from lifecycle.service import holds
from tests.support.records import clock_at


@pytest.fixture
def dropped(stack):
    stack.create("sales.orders")
    return stack.drop("sales.orders", purge=True)


def place(stack, target, caller=ADMIN, reason="Notice", **options):
    return holds.place_hold(stack.runtime, caller, target, case="ACME-17", reason=reason, **options)


def release(stack, hold, caller=ADMIN, **options):
    return holds.release_hold(stack.runtime, caller, hold.id, reason="Settled", **options)


def in_force(stack):
    return [hold.id for hold in holds.list_holds(stack.runtime, ADMIN).holds]


def data_files(stack):
    return set((stack.folder / "root").rglob("*.parquet"))


@pytest.mark.parametrize("name", [None, "sales.orders", "sales"])
def test_a_hold_stops_a_due_purge_and_its_release_lets_it_go(stack, dropped, name):
    files = data_files(stack)
    with clock_at(utc_now() + timedelta(days=8)):
        placed = place(stack, name or dropped)
        assert (placed.changed, placed.effects.counts[Effect.LATER]) == (True, 1)
        assert stack.deletion(dropped).held
        stack.tick()
        assert files and (stack.deletion(dropped).state, data_files(stack)) == ("retained", files)

        released = release(stack, placed.hold)
        assert (released.changed, released.effects.at_once_erasing) == (True, 1)
        stack.tick()
    assert (stack.deletion(dropped).state, data_files(stack), in_force(stack)) == ("purged", set(), [])


def test_a_hold_cancels_a_purge_that_is_already_queued(stack, dropped):
    files = data_files(stack)
    stack.order_purge(dropped).ok()
    place(stack, dropped)
    stack.work()
    assert (stack.job(dropped).state, data_files(stack)) == ("cancelled", files)


def test_a_dry_run_neither_places_nor_releases(stack, dropped):
    assert (place(stack, dropped, dry_run=True).changed, in_force(stack)) == (True, [])
    hold = place(stack, dropped).hold
    assert (release(stack, hold, dry_run=True).changed, in_force(stack)) == (True, [hold.id])


@pytest.mark.parametrize("grant", [Grant(Role.OPERATOR), Grant(Role.COMPLIANCE, Scope(None, ("hr",)))])
def test_both_need_the_right_in_the_holds_scope(stack, dropped, grant):
    caller = Caller("someone", (grant, Grant(Role.VIEWER)))
    with pytest.raises(Forbidden):
        place(stack, dropped, caller)
    hold = place(stack, dropped).hold
    with pytest.raises(Forbidden):
        release(stack, hold, caller)
    assert in_force(stack) == [hold.id]


def test_a_misspelt_target_or_a_blank_reason_places_nothing(stack, dropped):
    with pytest.raises(NotFound):
        place(stack, "sales.ordres")
    with pytest.raises(BadInput):
        place(stack, dropped, reason=" ")
    assert in_force(stack) == []


def test_a_repeated_request_does_not_bring_back_a_released_hold(stack, dropped):
    def attempt():
        idempotency = IdempotencyWithKey("key", stack.runtime, ADMIN, (b"hold",), refusal_for=None)
        idempotency.load_key()
        return place(stack, dropped, idempotency=idempotency)

    first = attempt()
    release(stack, first.hold)
    assert (attempt().hold.id, in_force(stack)) == (first.hold.id, [])
