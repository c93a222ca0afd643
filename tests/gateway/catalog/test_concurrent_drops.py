"""Simultaneous drops of one table, on a catalog that renames by id and so lets both renames succeed."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from cli.main import run
from gateway.app import Gateway
from lifecycle.ledger.changes import audit_note, create, new_id
from lifecycle.ledger.store import Ledger
from lifecycle.service.reconcile import reconcile
from tests.support.records import clock_at
from tests.support.stack import TOKEN, Stack, serving, table_path
from tests.support.vendors import Lakekeeper

ORDERS = table_path("sales.orders")


@pytest.fixture
def lakekeeper(tmp_path):
    with Stack(tmp_path, wrap_upstream=Lakekeeper) as stack:
        stack.create("sales.orders")
        yield stack


def records(stack):
    return stack.api("GET", "/deletions?all=true").ok()["deletions"]


def states(stack):
    return sorted(record["state"] for record in records(stack))


def drop(stack, keyed=False, base=None, path=ORDERS):
    headers = {"Idempotency-Key": keyed if isinstance(keyed, str) else str(uuid.uuid4())} if keyed else {}
    return stack.request("DELETE", path, headers=headers, base=base).status


def during_first_rename(stack, action):
    """Run `action` once the first rename has found its table, and before it moves it."""
    waiting = [action]
    stack.wire.app.during_rename = lambda _: waiting and waiting.pop()()


def assert_restorable_by_name(stack):
    found = stack.api("GET", "/deletions/resolve?ref=sales.orders&verb=restore").ok()["deletion"]
    stack.restore(found["id"]).ok()
    assert stack.rows("sales.orders") == [0, 1, 2]


@pytest.mark.parametrize("keyed", [False, True])
def test_two_gateways_dropping_one_table_give_one_204_and_one_record(lakekeeper, keyed):
    both = threading.Barrier(2)

    def meet(_):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.2)

    lakekeeper.wire.app.during_rename = meet
    with closing(Ledger(lakekeeper.settings.ledger_url)) as ledger:
        second = Gateway(replace(lakekeeper.new_runtime(), ledger=ledger), TOKEN)
        with serving(second, lifespan="on") as url, ThreadPoolExecutor(2) as pool:
            statuses = sorted(pool.map(lambda base: drop(lakekeeper, keyed, base), (lakekeeper.url, url)))
    assert statuses == [204, 404]
    # A winner that is slower than the loser's patience leaves the loser an aborted intent.
    assert states(lakekeeper) in (["retained"], ["aborted", "retained"])
    assert_restorable_by_name(lakekeeper)


def test_a_drop_that_another_overtakes_before_its_intent_leaves_no_record(lakekeeper):
    answer = lakekeeper.wire.app.answer
    waiting = [lambda: statuses.append(drop(lakekeeper))]
    statuses = []

    async def overtaken(call):
        answered = await answer(call)
        if waiting and "/tables/orders" in call.path:
            await asyncio.to_thread(waiting.pop())
        return answered

    lakekeeper.wire.app.answer = overtaken
    statuses.append(drop(lakekeeper))
    assert (statuses, states(lakekeeper)) == ([204, 404], ["retained"])


def test_a_slow_rename_gives_the_table_back_to_the_drop_that_was_answered(lakekeeper):
    key, answered = str(uuid.uuid4()), []
    during_first_rename(lakekeeper, lambda: answered.append((drop(lakekeeper), records(lakekeeper)[0]["id"])))
    assert [drop(lakekeeper, key), drop(lakekeeper, key)] == [404, 404]
    [(status, winner)] = answered
    assert (status, states(lakekeeper)) == (204, ["aborted", "retained"])
    lakekeeper.restore(winner).ok()
    assert lakekeeper.rows("sales.orders") == [0, 1, 2]


@pytest.mark.parametrize("settled_by", ["reconciler", "repeat"])
def test_a_duplicate_whose_answer_was_lost_is_settled_as_aborted(lakekeeper, settled_by):
    key = str(uuid.uuid4())

    def overtake():
        assert drop(lakekeeper) == 204
        lakekeeper.wire.fail("GET", "/icebin_", status=503)

    lakekeeper.wire.fail("POST", "/rename", status=504, lands=True)
    during_first_rename(lakekeeper, overtake)
    assert drop(lakekeeper, key) == 502
    with clock_at(lakekeeper.deletion(records(lakekeeper)[0]["id"]).deleted_at + timedelta(minutes=2)):
        if settled_by == "reconciler":
            reconcile(lakekeeper.runtime)
        assert drop(lakekeeper, key) == 404
    assert states(lakekeeper) == ["aborted", "retained"]
    assert_restorable_by_name(lakekeeper)


def test_a_drop_whose_table_was_taken_before_it_could_record_it_is_refused(lakekeeper):
    looked_up, first_landed, second_landed, first_answered = (threading.Event() for _ in range(4))
    with ThreadPoolExecutor(1) as pool:
        second = []

        def start_second():
            lakekeeper.wire.app.during_rename = lambda _: (looked_up.set(), first_landed.wait(20))
            second.append(pool.submit(drop, lakekeeper))
            looked_up.wait(20)

        during_first_rename(lakekeeper, start_second)
        # Each drop loads its parked table after its rename.
        lakekeeper.wire.fail("GET", "/icebin_", before=lambda: (first_landed.set(), second_landed.wait(20)))
        lakekeeper.wire.fail("GET", "/icebin_", before=lambda: (second_landed.set(), first_answered.wait(20)))
        status = drop(lakekeeper)
        first_answered.set()
        assert (status, second[0].result()) == (404, 204)
    assert states(lakekeeper) == ["aborted", "retained"]
    assert_restorable_by_name(lakekeeper)


def test_two_entries_with_one_uuid_get_a_record_each(stack):
    table = stack.create("sales.orders")

    def drop_and_register():
        assert drop(stack) == 204
        stack.register("sales.orders", table.metadata_location).ok()

    stack.wire.fail("POST", "/rename", before=drop_and_register)
    assert (drop(stack), states(stack)) == (204, ["retained", "retained"])


@pytest.mark.parametrize("what", ["sales.orders", "--namespace=sales"])
def test_a_stored_ghost_does_not_get_in_the_way_of_a_restore_by_name(lakekeeper, monkeypatch, what):
    monkeypatch.setenv("ICEBIN_URL", lakekeeper.url), monkeypatch.setenv("ICEBIN_TOKEN", TOKEN)
    real = lakekeeper.deletion(lakekeeper.drop("sales.orders"))
    ghost = real.changed(id=new_id(), deleted_at=real.deleted_at + timedelta(milliseconds=1))
    lakekeeper.ledger.write(create(ghost) + audit_note("dropped", "test", ghost.id))
    assert [run(["restore", what]), run(["restore", what])] == [0, 0]
    assert lakekeeper.rows("sales.orders") == [0, 1, 2]
    assert (
        lakekeeper.request("POST", f"/v1/signer/wh/tabular-id/{real.uuid}/v1/aws/s3/sign", {}).status == 200
    )
