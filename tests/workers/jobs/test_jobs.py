"""Sweeps, leases and retries, with a real catalog and a frozen clock."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlmodel import select

from lifecycle.ledger.changes import audit_note, delete
from lifecycle.ledger.transaction import utc_now
from tests.support.records import INSTANT, clock_at
from workers.jobs.job import Job
from workers.jobs.lease import Lease, LeaseLost
from workers.jobs.sweep import sweep
from workers.purge.attempt import run_job

LEASE = timedelta(seconds=30)


@pytest.fixture
def stack(stack_on_each_database):
    return stack_on_each_database


@pytest.fixture
def dropped(stack):
    stack.create("sales.orders")
    return stack.drop("sales.orders", purge=True)


@pytest.fixture
def job(stack, dropped):
    stack.order_purge(dropped).ok()
    stack.woken.clear()
    return stack.job(dropped)


def test_a_deletion_is_restorable_until_its_deadline_and_purged_from_then(stack, dropped):
    deadline = stack.deletion(dropped).expires_at
    assert deadline - stack.deletion(dropped).deleted_at == timedelta(days=7)
    with clock_at(deadline - INSTANT) as clock:
        stack.tick()
        assert stack.job(dropped) is None
        assert stack.restore(dropped, dry_run=True).ok()["result"] == "would-restore"
        assert stack.order_purge(dropped, early=False).error["type"] == "not-due"
        clock.move_to(deadline)
        refusal = stack.restore(dropped)
        assert (refusal.status, refusal.error["type"]) == (410, "expired")
        stack.tick()
        assert stack.receipt(dropped)["outcome"] == "erased"
        assert stack.restore(dropped).status == 410


def test_an_extension_makes_an_expired_deletion_restorable_and_calls_off_its_job(stack, dropped):
    expired = stack.deletion(dropped).expires_at + timedelta(days=1)
    with clock_at(expired) as clock:
        sweep(stack.runtime)
        stack.api("POST", f"/deletions/{dropped}/extend", {"by": "1h"}).ok()
        clock.move_to(expired + timedelta(hours=1) - INSTANT)
        stack.tick()
        assert stack.job(dropped).state == "cancelled"
        stack.restore(dropped).ok()
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_sweeps_at_the_same_time_make_one_job_and_send_it_once(stack, dropped):
    with clock_at(stack.deletion(dropped).expires_at), ThreadPoolExecutor(4) as pool:
        swept = list(pool.map(lambda _: sweep(stack.runtime), range(4)))
    assert sum(each.created for each in swept) == 1
    assert stack.woken == [job.id for job in stack.ledger.all(select(Job))]


def test_an_idle_sweep_writes_nothing(stack, dropped):
    before = stack.ledger.revision()
    stack.tick()
    assert stack.ledger.revision() == before


def test_a_lost_message_is_sent_again(stack, job):
    with clock_at(job.sent_at + stack.settings.jobs.lease - INSTANT) as clock:
        assert sweep(stack.runtime).sent == 0
        clock.tick(INSTANT)
        stack.tick()
    assert stack.ledger.current(job).state == "succeeded"


def test_an_order_outlives_its_job(stack, job):
    stack.ledger.write(delete(job))
    stack.tick()
    assert stack.receipt(job.deletion_id)["outcome"] == "erased"


def test_one_of_many_workers_gets_the_job(stack, job):
    with ThreadPoolExecutor(4) as pool:
        leases = list(pool.map(lambda _: Lease.acquire(stack.ledger, job.id, LEASE), range(4)))
    assert sum(lease is not None for lease in leases) == 1
    assert stack.ledger.current(job).attempt == 1


def test_a_lease_holds_until_its_end_and_no_longer(stack, job):
    lease = Lease.acquire(stack.ledger, job.id, LEASE)
    with clock_at(lease.job.lease_until - INSTANT) as clock:
        assert sweep(stack.runtime).leases_expired == 0
        lease.renew()
        clock.tick(LEASE)
        before = stack.ledger.revision()
        with pytest.raises(LeaseLost):
            lease.check()
        with pytest.raises(LeaseLost):
            lease.transact(lambda *_: audit_note("late", "worker"))
        assert stack.ledger.revision() == before
        assert sweep(stack.runtime).leases_expired == 1


def test_an_earlier_attempt_cannot_write_under_a_later_ones_lease(stack, job):
    first = Lease.acquire(stack.ledger, job.id, LEASE)
    with clock_at(first.job.lease_until) as clock:
        sweep(stack.runtime)
        clock.move_to(stack.ledger.current(job).due_at)
        second = Lease.acquire(stack.ledger, job.id, LEASE)
        with pytest.raises(LeaseLost):
            first.renew()
        second.renew()


def test_a_job_that_kills_each_worker_fails_instead_of_looping(stack, job):
    leases = 0
    with clock_at(utc_now()) as clock:
        while Lease.acquire(stack.ledger, job.id, LEASE):
            leases += 1
            clock.tick(LEASE)
            sweep(stack.runtime)
            clock.tick(timedelta(hours=1))
        assert (leases, stack.ledger.current(job).state) == (stack.settings.jobs.max_attempts, "failed")
        assert sweep(stack.runtime).created == 0
    stack.api("POST", f"/jobs/{job.id}/retry").ok()
    stack.work()
    assert stack.ledger.current(job).state == "succeeded"


def test_a_failed_attempt_waits_out_its_backoff(stack, job):
    stack.wire.fail("GET", "icebin_", status=503, times=99)
    run_job(stack.runtime, job.id)
    stack.wire.faults.clear()
    waiting = stack.ledger.current(job)
    assert (waiting.state, waiting.tries) == ("pending", 1)
    assert "503" in waiting.error
    with clock_at(waiting.due_at - INSTANT) as clock:
        run_job(stack.runtime, job.id)
        stack.tick()
        assert stack.ledger.current(job).attempt == 1
        clock.tick(INSTANT)
        stack.tick()
    assert (stack.ledger.current(job).state, stack.ledger.current(job).error) == ("succeeded", None)


def test_a_restore_during_planning_wins_and_nothing_is_deleted(stack, job):
    stack.wire.fail("GET", "/v1/namespaces?", before=lambda: stack.restore(job.deletion_id).ok())
    run_job(stack.runtime, job.id)
    assert stack.ledger.current(job).state == "cancelled"
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_once_purging_has_begun_a_restore_is_refused(stack, job):
    answers = []
    stack.wire.fail("POST", "/rename", before=lambda: answers.append(stack.restore(job.deletion_id)))
    run_job(stack.runtime, job.id)
    assert [(answer.status, answer.error["type"]) for answer in answers] == [(410, "purging")]
    assert stack.deletion(job.deletion_id).state == "purged"


def test_a_worker_that_is_shutting_down_hands_the_job_back_uncounted(stack, job):
    stopping = []
    stack.wire.fail("GET", "/v1/namespaces?", before=lambda: stopping.append(True))
    assert run_job(stack.runtime, job.id, should_stop=lambda: bool(stopping))
    handed_back = stack.ledger.current(job)
    assert (handed_back.state, handed_back.tries, handed_back.lease_until) == ("pending", 0, None)
    stack.tick()
    assert stack.receipt(job.deletion_id)["outcome"] == "erased"


def test_a_parked_table_that_has_left_the_upstream_blocks_its_purge(stack, job):
    deletion = stack.deletion(job.deletion_id)
    names = {"source": deletion.parked.to_json(), "destination": {"namespace": ["sales"], "name": "rescued"}}
    stack.request("POST", "/v1/tables/rename", names, base=stack.upstream_url).ok()
    run_job(stack.runtime, job.id)
    assert stack.ledger.current(job).state == "blocked"
    [entry] = stack.api("GET", "/audit?action=job.blocked").ok()["audit"]
    assert (entry["details"]["name"], entry["details"]["job"]) == ("orders", job.id)
    assert stack.purge(deletion.id, keep_files=True)["outcome"] == "files-kept"
    assert stack.rows("sales.rescued") == [0, 1, 2]


def test_another_table_under_the_parked_name_is_neither_purged_nor_restored(stack, job):
    deletion, upstream = stack.deletion(job.deletion_id), stack.catalog(uri=stack.upstream_url)
    stack.create("sales.other")
    upstream.drop_table(deletion.parked.levels)
    upstream.rename_table("sales.other", deletion.parked.levels)
    run_job(stack.runtime, job.id)
    assert "UUID" in stack.ledger.current(job).error
    assert stack.restore(deletion.id).error["type"] == "uuid-mismatch"
    stack.purge(deletion.id, keep_files=True)
    assert len(upstream.load_table(deletion.parked.levels).scan().to_arrow()) == 3
