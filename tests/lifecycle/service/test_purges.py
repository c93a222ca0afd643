"""Ordering and pausing purges through the service alone. Only the set-up goes through the gateway."""

from pathlib import Path

import pytest

from lifecycle.access.roles import ADMIN, Caller, Forbidden, Grant, Role
from lifecycle.errors import Refused
from lifecycle.service.purges import PurgeRequest, order_purge, pause_purging, resume_purging
from workers.jobs.queue import LedgerJobQueue


def order(stack, deletion, caller=ADMIN, **options):
    order_purge(stack.ledger, LedgerJobQueue(stack.runtime), caller, deletion, PurgeRequest(**options))


def data_files(stack):
    return list(Path(stack.warehouse).rglob("*.parquet"))


@pytest.fixture
def dropped(stack):
    stack.create("sales.orders")
    return stack.deletion(stack.drop("sales.orders"))


@pytest.mark.parametrize(("keep_files", "outcome", "left"), [(False, "erased", 1), (True, "files-kept", 2)])
def test_an_order_starts_a_job_that_purges_only_that_table(stack, dropped, keep_files, outcome, left):
    stack.create("sales.customers")

    order(stack, dropped, early=True, keep_files=keep_files)

    assert stack.woken == [stack.job(dropped.id).id]
    stack.work()
    assert (stack.deletion(dropped.id).outcome, len(data_files(stack))) == (outcome, left)
    assert stack.rows("sales.customers") == [0, 1, 2]


def test_a_table_that_has_not_expired_is_refused_unless_early(stack, dropped):
    with pytest.raises(Refused, match="is not due"):
        order(stack, dropped)
    assert stack.job(dropped.id) is None


@pytest.mark.parametrize("role", [Role.AUDITOR, Role.OPERATOR])
def test_only_an_admin_purges_early(stack, dropped, role):
    with pytest.raises(Forbidden):
        order(stack, dropped, Caller("olga", (Grant(role),)), early=True)
    assert stack.job(dropped.id) is None


def test_a_hold_that_came_after_the_record_was_read_refuses_the_order(stack, dropped):
    stack.api("POST", "/holds", {"target": dropped.id, "case": "ACME-17", "reason": "litigation"}).ok()

    with pytest.raises(Refused, match=r"is held \(case ACME-17\)"):
        order(stack, dropped, early=True)
    assert stack.job(dropped.id) is None


def test_an_order_waits_for_a_pause_to_end(stack, dropped):
    pause_purging(stack.ledger, "ann", "an incident")
    order(stack, dropped, early=True)
    stack.tick()
    assert len(data_files(stack)) == 1

    resume_purging(stack.ledger, LedgerJobQueue(stack.runtime), "ann")
    stack.work()
    assert data_files(stack) == []
