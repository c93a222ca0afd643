"""A commit that Icebin acknowledged before a purge began is always seen."""

import threading
from datetime import timedelta

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError
from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.errors import Unavailable
from lifecycle.ledger.transaction import utc_now
from lifecycle.references import changes, index
from lifecycle.references.dropped_tables import DroppedTables
from lifecycle.service.drops import abort_drop
from tests.support.imports import add_files, add_files_in_a_transaction
from tests.support.records import clock_at
from tests.workers.purge.indexed_lake import (
    in_a_large_catalog,
    in_a_large_catalog_on_each_database,
    in_both_modes,
    in_both_modes_and_on_postgresql,
)
from tests.workers.purge.lake import Crash, crash
from workers.planner.planner import Planner
from workers.planner.shared_files import OtherTables
from workers.purge import planning


@pytest.fixture
def after_the_plan(indexed, monkeypatch):
    """Takes an action, to run once the first plan is made and while the table is still `retained`."""
    actions, plan = [], Planner.plan

    def planning(self, since_revision):
        made = plan(self, since_revision)
        while actions:
            assert indexed.deletion(indexed.deletion_id).state == "retained"
            actions.pop(0)()
        return made

    monkeypatch.setattr(Planner, "plan", planning)
    yield actions.append
    assert not actions


@in_both_modes_and_on_postgresql
def test_an_import_after_the_plan_is_spared(indexed, after_the_plan):
    indexed.index()
    after_the_plan(indexed.imports)
    indexed.assert_import_is_spared()


@in_both_modes
def test_an_import_by_a_transaction_is_spared(indexed, after_the_plan):
    indexed.index()
    after_the_plan(lambda: add_files_in_a_transaction(indexed, "db.new", indexed.new, [indexed.wanted]).ok())
    indexed.assert_import_is_spared()


@in_both_modes
def test_an_import_with_an_idempotency_key_is_spared(indexed, after_the_plan):
    indexed.index()
    key = {"idempotency-key": "017f22e2-79b0-7cc3-98c4-dc0c0c07398f"}
    after_the_plan(lambda: indexed.imports(headers=key))
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_an_import_that_landed_but_was_answered_with_an_error_is_spared(indexed):
    indexed.index()
    indexed.wire.fail("POST", "/tables/new", status=503, lands=True)
    assert add_files(indexed, "db.new", indexed.new, [indexed.wanted]).status == 503
    indexed.assert_import_is_spared()


@in_both_modes
@pytest.mark.parametrize("another_worker_reads", [False, True])
@pytest.mark.parametrize("then", ["renamed", "dropped", "swapped", "restored"])
def test_an_import_by_a_table_that_then_moves_is_spared(indexed, after_the_plan, then, another_worker_reads):
    def import_and_move():
        indexed.imports()
        if then == "renamed":
            indexed.rename("db.new", "db.moved").ok()
        elif then == "swapped":
            indexed.swap("db.new")
        elif (theirs := indexed.drop("db.new")) and then == "restored":
            indexed.read_changed()
            indexed.restore(theirs, **{"as": "db.moved"}).ok()
        if another_worker_reads:
            indexed.read_changed()

    indexed.index()
    after_the_plan(import_and_move)
    indexed.assert_import_is_spared({"dropped": "db.new", "swapped": "db.new_backup"}.get(then, "db.moved"))


@in_a_large_catalog
def test_an_import_by_a_table_whose_drop_lands_after_it_was_given_up_is_spared(indexed):
    indexed.index()
    indexed.imports()
    indexed.wire.fail("POST", "/tables/rename", status=503)
    indexed.request("DELETE", "/v1/namespaces/db/tables/new")
    [theirs] = [d for d in indexed.ledger.all(select(Deletion)) if d.name == "new"]
    abort_drop(indexed.ledger, theirs, Unavailable("No answer."), certain=False)
    late = {"source": theirs.table.to_json(), "destination": theirs.parked.to_json()}
    indexed.behind_the_gateway("POST", "/v1/tables/rename", late)
    indexed.read_changed()
    indexed.purge(indexed.deletion_id)
    assert indexed.files("old/") == {indexed.wanted}


@in_both_modes_and_on_postgresql
def test_an_import_between_two_batches_is_spared(indexed, monkeypatch):
    monkeypatch.setattr(planning, "_QUICK_LOOK_SECONDS", 3600)
    indexed.index()
    indexed.tap.batch_size = 1
    indexed.tap.before("delete", indexed.imports)
    indexed.assert_import_is_spared()


@in_both_modes
@pytest.mark.parametrize("step", [("POST", "/tables/rename"), ("DELETE", "_sealed")], ids=["seal", "drop"])
def test_an_import_while_the_entry_is_removed_is_spared(indexed, monkeypatch, step):
    monkeypatch.setattr(planning, "_QUICK_LOOK_SECONDS", 3600)
    indexed.index()
    indexed.wire.fail(*step, before=indexed.imports)
    indexed.assert_import_is_spared()


@in_both_modes
def test_an_import_while_the_worker_is_dead_is_spared(indexed):
    indexed.index()
    indexed.tap.before("delete", crash)
    with pytest.raises(Crash):
        indexed.attempt(indexed.deletion_id)
    indexed.imports()
    assert indexed.recover(indexed.deletion_id).state == "succeeded"
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))


@in_a_large_catalog
def test_an_import_is_not_forgotten_when_purging_is_paused_just_as_it_is_found(
    indexed, after_the_plan, monkeypatch
):
    def guarding_and_pausing(self, survey):
        if found := guard_changes(self, survey):
            monkeypatch.setattr(OtherTables, "guard_changes", guard_changes)
            indexed.api("POST", "/pause", {}).ok()
        return found

    def import_and_pause_soon():
        indexed.imports()
        monkeypatch.setattr(OtherTables, "guard_changes", guarding_and_pausing)

    guard_changes = OtherTables.guard_changes
    indexed.index()
    after_the_plan(import_and_pause_soon)
    assert indexed.attempt(indexed.deletion_id).state == "pending"
    indexed.api("POST", "/resume", {}).ok()
    indexed.tick()
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))


@in_a_large_catalog
def test_nor_when_the_pause_ends_before_the_job_is_handed_back(indexed, after_the_plan, monkeypatch):
    def discarding_in_a_pause(self, control):
        monkeypatch.setattr(planning.ActivePlan, "discard", discard)
        indexed.api("POST", "/pause", {}).ok()
        try:
            discard(self, control)
        finally:
            indexed.api("POST", "/resume", {}).ok()

    discard = planning.ActivePlan.discard
    monkeypatch.setattr(planning.ActivePlan, "discard", discarding_in_a_pause)
    indexed.index()
    after_the_plan(indexed.imports)
    indexed.attempt(indexed.deletion_id)
    indexed.tick()
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))


@in_both_modes_and_on_postgresql
def test_a_gateway_that_is_killed_with_changes_unflushed_makes_a_scan_due(
    indexed, after_the_plan, monkeypatch
):
    def import_and_die():
        monkeypatch.setattr(changes, "PATIENCE_SECONDS", 0.02)
        monkeypatch.setattr(indexed.change_log, "_poll", lambda **_: False)
        indexed.imports()

    indexed.index()
    after_the_plan(import_and_die)
    indexed.assert_import_is_spared()
    assert index.state(indexed.ledger).rescan_after > 0
    assert not indexed.is_wary


@pytest.fixture
def reconnect(indexed, monkeypatch):
    """Cuts the gateway off from the ledger until a scan has followed that, and gives the way back."""
    indexed.index()
    indexed.read_changed()
    with monkeypatch.context() as cut:
        cut.setattr(changes, "PATIENCE_SECONDS", 0.02)
        cut.setattr(indexed.change_log, "_poll", lambda **_: False)
        indexed.read_changed()
        indexed.index()
        yield cut.undo


@in_a_large_catalog_on_each_database
def test_an_import_through_a_gateway_that_is_cut_off_from_the_ledger_is_spared(indexed, reconnect):
    indexed.imports()
    indexed.assert_import_is_spared()


@in_a_large_catalog_on_each_database
def test_a_lost_gateway_that_comes_back_reports_its_commits_and_ends_the_extra_scans(
    indexed, reconnect, caplog
):
    indexed.imports()
    reconnect()
    indexed.change_log._poll(is_idle=True, is_last=False)
    assert "db.new" in caplog.text
    scans = indexed.scans()
    indexed.assert_import_is_spared()
    assert indexed.scans() == scans


@in_a_large_catalog_on_each_database
def test_a_gateway_that_stays_lost_costs_one_last_scan(indexed, reconnect):
    indexed.imports()
    with clock_at(utc_now() + changes.LOST_GATEWAY_WARINESS - timedelta(minutes=1)):
        indexed.read_changed()
        assert changes.is_any_gateway_lost(indexed.ledger)
    with clock_at(utc_now() + changes.LOST_GATEWAY_WARINESS):
        indexed.read_changed()
    indexed.index()
    scans = indexed.scans()
    indexed.assert_import_is_spared()
    assert (indexed.scans(), indexed.is_wary) == (scans, False)


@in_a_large_catalog_on_each_database
@pytest.mark.parametrize("move", ["renamed twice", "renamed and replaced", "dropped", "restored"])
def test_an_import_that_lands_after_its_table_has_moved_is_spared(indexed, move):
    """A catalog that commits by id finds the table first, and writes to it later under whatever name."""

    def move_and_land():
        name = "db.moved"
        if move.startswith("renamed"):
            indexed.rename("db.new", "db.between").ok(), indexed.rename("db.between", name).ok()
        elif (theirs := indexed.drop("db.new")) and move == "restored":
            indexed.restore(theirs, **{"as": name}).ok()
        else:
            name = str(indexed.deletion(theirs).parked)
        if move == "renamed and replaced":
            indexed.create_empty("db.new")
        indexed.read_changed()
        indexed.index()
        indexed.imports(name, base=indexed.upstream_url)

    indexed.index()
    indexed.wire.fail("POST", "/tables/NEW", before=move_and_land, status=200)
    indexed.request("POST", "/v1/namespaces/db/tables/NEW", {"requirements": [], "updates": []})
    indexed.assert_import_is_spared("db.new" if move == "dropped" else "db.moved")


def land_in_the_bin(lake, deletion_id):
    """Imports into a dropped table as a commit would that was in flight during the drop."""
    parked = lake.deletion(deletion_id).parked
    lake.imports(str(parked), base=lake.upstream_url)
    lake.change_log.note([index.TableAddress("", parked)])


@in_a_large_catalog
def test_a_stalled_scan_of_a_dropped_table_does_not_hide_a_late_import(indexed, monkeypatch):
    def stalling(self, deletion):
        reach = find_reach(self, deletion)
        monkeypatch.setattr(DroppedTables, "_find_reach", find_reach)
        land_in_the_bin(indexed, deletion.id)
        indexed.read_changed()
        return reach

    indexed.index()
    indexed.drop("db.new")
    find_reach = DroppedTables._find_reach
    monkeypatch.setattr(DroppedTables, "_find_reach", stalling)
    indexed.index()
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_a_late_import_by_a_dropped_table_that_the_plan_has_read_is_spared(indexed, after_the_plan):
    add_files(indexed, "db.new", indexed.new, [first := min(indexed.old.data_files)]).ok()
    theirs = indexed.drop("db.new")
    indexed.index()
    after_the_plan(lambda: land_in_the_bin(indexed, theirs))
    indexed.purge(indexed.deletion_id)
    assert indexed.files("old/") == {first, indexed.wanted}


@in_a_large_catalog_on_each_database
def test_commits_go_on_while_the_ledger_is_down_and_are_noted_afterwards(indexed):
    refused = threading.Event()

    def refuse(_connection, _cursor, statement, *_):
        # Only writes, so that a flush fails after it has taken the notes.
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            refused.set()
            raise OperationalError("", {}, ConnectionError("The ledger is down."))

    indexed.index()
    [scan] = indexed.scans()
    event.listen(indexed.ledger.engine, "before_cursor_execute", refuse)
    indexed.imports()
    refused.clear()
    indexed.change_log.wake()
    assert refused.wait(60)
    event.remove(indexed.ledger.engine, "before_cursor_execute", refuse)
    indexed.assert_import_is_spared()
    assert indexed.scans() == [scan]


@in_a_large_catalog
def test_a_read_by_a_worker_with_other_settings_is_not_relied_on(indexed):
    indexed.index()
    indexed.imports()
    indexed.read_changed(protect="neighbours")
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_an_import_is_read_at_once_for_a_purge_though_the_background_would_wait(indexed):
    indexed.index()
    indexed.imports()
    assert indexed.reads_during(indexed.index) == []
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_a_changed_table_that_cannot_be_loaded_holds_the_purge_up_until_it_can(indexed):
    indexed.index()
    indexed.imports()
    before, outage = indexed.sizes(), indexed.wire.fail("GET", "/tables/new?", status=503, times=1000)
    job = indexed.attempt(indexed.deletion_id)
    assert (job.state, indexed.sizes()) == ("pending", before)
    assert "db.new" in job.error
    outage.times = 0
    indexed.recover(indexed.deletion_id)
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))


@in_a_large_catalog_on_each_database
@pytest.mark.parametrize("name", ["..", "a\0b"])
def test_an_unanswered_commit_to_an_impossible_name_stops_no_purge(indexed, name):
    indexed.index()
    indexed.wire.fail("POST", "/transactions/commit", status=503)
    change = {"identifier": {"namespace": ["db"], "name": name}, "requirements": [], "updates": []}
    indexed.request("POST", "/v1/transactions/commit", {"table-changes": [change]})
    assert indexed.purge(indexed.deletion_id)["outcome"] == "erased"


def commit_under_another_prefix(lake, answer, load):
    lake.wire.fail("POST", "/elsewhere/", status=answer)
    lake.wire.fail("GET", "/elsewhere/", status=load, error_type="RESTException", times=1000)
    lake.request("POST", "/v1/elsewhere/namespaces/db/tables/t", {"requirements": [], "updates": []})


@in_a_large_catalog
@pytest.mark.parametrize("load", [400, 403, 404, 500])
def test_an_unanswered_commit_under_a_prefix_that_does_not_exist_stops_no_purge(indexed, load):
    indexed.index()
    commit_under_another_prefix(indexed, 503, load)
    assert indexed.purge(indexed.deletion_id)["outcome"] == "erased"
    assert indexed.api("GET", "/index").ok()["problems"] == []


@in_a_large_catalog_on_each_database
@pytest.mark.parametrize("answers", [(200, 503), (503, 200)])
def test_but_an_acknowledged_one_under_an_unknown_prefix_does(indexed, answers):
    indexed.index()
    for answer in answers:
        commit_under_another_prefix(indexed, answer, 404)
        changes.wait_for_gateways(indexed.ledger, lambda: None)
    assert "db.t could not be read" in indexed.attempt(indexed.deletion_id).error


@in_a_large_catalog
@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("when", ["sealed", "erasing"])
def test_a_look_that_fails_after_the_purge_has_begun_stops_it_until_it_can_look(
    indexed, monkeypatch, when, status
):
    def import_unseen():
        indexed.imports()
        indexed.wire.fail("GET", "/tables/new?", status=status, times=1000)

    monkeypatch.setattr(planning, "_QUICK_LOOK_SECONDS", 3600)
    indexed.index()
    indexed.tap.batch_size = 1
    if when == "sealed":
        indexed.wire.fail("POST", "/tables/rename", before=import_unseen)
    else:
        indexed.tap.before("delete", import_unseen)
    job = indexed.attempt(indexed.deletion_id)
    assert job.state == ("blocked" if status == 403 else "pending")
    assert "db.new" in job.error
    assert len(indexed.tap.batches) == (when == "erasing")
    is_given_up = (when, status) == ("sealed", 403)
    assert indexed.deletion(indexed.deletion_id).state == ("retained" if is_given_up else "purging")
    indexed.wire.faults.clear()
    indexed.api("POST", f"/jobs/{job.id}/retry")
    assert indexed.recover(indexed.deletion_id).state == "succeeded"
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))
