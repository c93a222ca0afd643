"""Slices, crashes and storage that fails: the purge ends all the same, with exact counts."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from lifecycle.ledger.changes import delete
from lifecycle.ledger.transaction import utc_now
from lifecycle.storage.interface import StorageError
from tests.support.records import clock_at
from tests.workers.purge.lake import Crash, crash, kept
from workers.planner.spool import _SCHEMA


@pytest.fixture
def sliced(open_lake, monkeypatch):
    monkeypatch.setattr("workers.purge.stop_checks.PurgeControl.slice_is_over", lambda *_: True)
    lake = open_lake()
    lake.tap.batch_size = 4
    return lake


def unswept_table(lake):
    """Nothing is swept in a write path, so a file whose parent went too early would never be found."""
    properties = {"write.data.path": lake.at("d"), "write.metadata.path": lake.at("m")}
    table = lake.build("t", 0, properties=properties | {"write.metadata.previous-versions-max": "1"})
    table.commit(7, manifests=2, statistics=True)
    table.commit(2)
    return table


def spools(lake):
    return list((lake.settings.home / "spool").glob("*"))


def test_slices_go_on_from_the_cursor_and_read_no_manifest_again(sliced):
    table = unswept_table(sliced)
    deletion, before, counts = sliced.dropped(table), sliced.sizes(), []
    sliced.order_purge(deletion).ok()
    while sliced.woken:
        sliced.run_slice()
        progress = sliced.api("GET", f"/deletions/{deletion}").ok()["progress"]
        assert (progress["files_deleted"], progress["files_total"]) == (
            len(before) - len(sliced.files()),
            len(before),
        )
        counts.append(progress["files_deleted"])
    assert len(counts) == len(set(counts)) > 5
    assert (sliced.checked(sliced.receipt(deletion), before)["outcome"], sliced.files()) == ("erased", set())
    assert {sliced.tap.reads[path] for path in table.manifests + table.manifest_lists} == {1}
    assert sliced.job(deletion).tries <= 1 and not spools(sliced)


def test_a_plan_that_has_waited_long_is_made_again(sliced):
    table = sliced.build("t", 8)
    borrower, deletion = sliced.live("db.borrower", "borrower"), sliced.dropped(table)
    sliced.order_purge(deletion).ok()
    sliced.run_slice()
    borrower.commit([max(table.data_files)], write_files=False)
    sliced.point_at("db.borrower", borrower)
    with clock_at(utc_now() + timedelta(minutes=6)):
        sliced.work()
    assert kept(sliced.receipt(deletion)) == {"shared": 1}
    assert sliced.files("t/") == {max(table.data_files)}


def lose_spool(lake, _deletion):
    shutil.rmtree(lake.settings.home / "spool")


def spoil_spool(lake, _deletion):
    for spool in spools(lake):
        spool.write_bytes(b"")


def lose_rows_of_the_spool(lake, _deletion):
    for spool in spools(lake):
        with closing(sqlite3.connect(spool)) as database, database:
            database.execute("DELETE FROM going WHERE rowid > 1")


def lose_job(lake, deletion):
    lake.ledger.write(delete(lake.job(deletion)))
    lake.woken.clear()
    lake.sweep()


@pytest.mark.parametrize("mishap", [lose_spool, spoil_spool, lose_rows_of_the_spool, lose_job])
def test_a_purge_survives_a_loss_between_any_two_slices(sliced, mishap):
    table = unswept_table(sliced)
    table.commit(sliced.add("landing/imported"), write_files=False)
    deletion, before = sliced.dropped(table), sliced.sizes()
    sliced.order_purge(deletion).ok()
    sliced.run_slice()
    while sliced.deletion(deletion).state == "purging":
        mishap(sliced, deletion)
        sliced.run_slice()
    assert kept(sliced.checked(sliced.receipt(deletion), before)) == {"outside-table": 1}
    assert sliced.files() == {sliced.at("landing/imported")}


@pytest.mark.parametrize("share", [0.5, 1], ids=["half-way", "at-its-end"])
def test_a_purge_survives_a_crash_in_every_batch(lake, share):
    lake.tap.batch_size = 4
    deletion, before, crashes = lake.dropped(unswept_table(lake)), lake.sizes(), 0

    def delete_and_crash(real, paths):
        real(paths[-max(int(len(paths) * share), 1) :])
        crash()

    lake.tap.instead["delete"] = delete_and_crash
    lake.order_purge(deletion).ok()
    while lake.deletion(deletion).state != "purged":
        try:
            assert lake.recover(deletion).state == "succeeded"
        except Crash:
            crashes += 1
    assert crashes > 5
    assert (lake.checked(lake.receipt(deletion), before)["outcome"], lake.files()) == ("erased", set())


@pytest.mark.parametrize("borrower", ["comes", "goes"])
def test_counts_are_exact_when_the_plan_after_a_crash_keeps_other_files(local, borrower):
    table = local.build("t", 4)
    borrowed, orphan = table.data_files[1], f"{table.data_files[2]}.orphan"
    local.put(orphan)
    theirs, deletion = local.borrower([borrowed]), local.dropped(table)
    if borrower == "goes":
        local.publish("db.borrower", theirs)
    before = local.sizes()

    def delete_one_and_crash(real, paths):
        real(paths[:1])
        crash()

    local.tap.instead["delete"] = delete_one_and_crash
    with pytest.raises(Crash):
        local.attempt(deletion)
    local.tap.instead.clear()
    if borrower == "comes":
        local.publish("db.borrower", theirs)
    else:
        local.behind_the_gateway("DELETE", "/v1/namespaces/db/tables/borrower?purgeRequested=false")
    assert local.recover(deletion).state == "succeeded"
    local.checked(local.receipt(deletion), before)
    assert local.files("t/") == ({borrowed, orphan} if borrower == "comes" else set())


def test_a_kept_file_that_only_an_earlier_version_names_is_still_reported_after_a_crash(local):
    table = local.borrower(local.add("landing/imported"))
    table.expire_snapshots(keep=0)
    deletion = local.dropped(table)
    local.tap.before("delete", crash, call=3)  # The data files and the manifests are gone.
    with pytest.raises(Crash):
        local.attempt(deletion)
    assert local.recover(deletion).state == "succeeded"
    assert kept(local.receipt(deletion)) == {"outside-table": 1}


@pytest.mark.parametrize("operation", ["scan", "delete", "prune"])
def test_a_purge_survives_a_crash_before_each_kind_of_step(local, operation):
    deletion, before = local.dropped(unswept_table(local)), local.sizes()
    local.tap.before(operation, crash)
    with pytest.raises(Crash):
        local.attempt(deletion)
    assert local.recover(deletion).state == "succeeded"
    assert (local.checked(local.receipt(deletion), before)["outcome"], local.files()) == ("erased", set())
    assert not local.directories()


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("request_", [("POST", "/rename"), ("DELETE", "_sealed")], ids=["seal", "drop"])
def test_no_file_goes_until_the_upstream_has_let_go_of_the_table(local, request_, lands):
    deletion, before = local.dropped(local.build("t")), local.files()
    local.wire.fail(*request_, status=503, lands=lands)
    assert (local.attempt(deletion).state, local.files()) == ("pending", before)
    assert local.restore(deletion).status == 410
    assert (local.recover(deletion).state, local.files()) == ("succeeded", set())


def test_a_worker_that_has_lost_its_job_deletes_no_further_batch(local):
    deletion = local.dropped(local.build("t"))
    local.tap.before("delete", lambda: local.ledger.write(delete(local.job(deletion))))
    assert local.attempt(deletion) is None
    assert (len(local.tap.batches), local.deletion(deletion).state) == (1, "purging")


def test_a_restore_during_the_planning_wins(local):
    table = local.build("t")
    deletion = local.dropped(table, "db.t")
    local.tap.before("keeps_versions", lambda: local.restore(deletion).ok())
    assert local.attempt(deletion).state == "cancelled"
    local.assert_whole("db.t", table)


def test_an_extension_during_the_planning_wins(local):
    deletion, before = local.dropped(local.build("t"), purge=True), local.files()
    local.tap.before(
        "keeps_versions", lambda: local.api("POST", f"/deletions/{deletion}/extend", {"by": "1d"}).ok()
    )
    assert (local.attempt(deletion).state, local.files()) == ("cancelled", before)


def test_an_order_to_keep_the_files_stops_a_purge_at_the_next_batch(local):
    table = local.build("t")
    deletion = local.dropped(table)
    local.tap.batch_size = 1
    local.tap.before("delete", lambda: local.order_purge(deletion, keep_files=True).ok())
    assert local.attempt(deletion).state == "succeeded"
    receipt = local.receipt(deletion)
    assert (receipt["outcome"], kept(receipt)) == ("partial", {"keep-files": len(table.files) - 1})
    assert receipt["files_deleted"] == 1


@pytest.mark.parametrize("kind", ["data_files", "manifests", "metadata_files"])
def test_storage_that_claims_success_but_keeps_a_file_is_never_purged(lake, kind):
    table = unswept_table(lake)
    deletion, before, stubborn = lake.dropped(table), lake.sizes(), getattr(table, kind)[-1]
    lake.tap.instead["delete"] = lambda real, paths: real([path for path in paths if path != stubborn])
    for job in (lake.attempt(deletion), lake.recover(deletion)):
        assert job.state == "pending" and stubborn in job.error
    assert lake.api("GET", f"/deletions/{deletion}/receipt").status == 404
    lake.tap.instead.clear()
    assert lake.recover(deletion).state == "succeeded"
    assert (lake.checked(lake.receipt(deletion), before)["outcome"], lake.files()) == ("erased", set())


def test_a_file_that_the_first_listing_missed_is_not_passed_off_as_new(local):
    table = local.build("t")
    deletion, before, missed = local.dropped(table), local.sizes(), table.data_files[0]

    def scan(real, directory):
        local.tap.instead.clear()
        return ([file for file in page if file.path != missed] for page in real(directory))

    local.tap.instead["scan"] = scan
    assert missed in local.attempt(deletion).error
    assert local.recover(deletion).state == "succeeded"
    assert (local.checked(local.receipt(deletion), before)["outcome"], local.files()) == ("erased", set())


def test_an_outage_while_reading_is_no_verdict_on_the_table(local):
    deletion, before = local.dropped(local.build("t")), local.files()

    def fail():
        raise StorageError("Storage is down.")

    local.tap.before("read", fail, call=2)
    assert (local.attempt(deletion).state, local.files()) == ("pending", before)
    assert (local.recover(deletion).state, local.files()) == ("succeeded", set())


def test_a_full_spool_fails_the_attempt_by_its_folder_and_deletes_nothing(local, monkeypatch):
    deletion, before = local.dropped(local.build("t", 2_000)), local.files()
    with monkeypatch.context() as full:
        full.setattr("workers.planner.spool._SCHEMA", _SCHEMA + "PRAGMA max_page_count = 1;")
        job = local.attempt(deletion)
    assert (job.state, local.files()) == ("pending", before)
    assert f"in {local.settings.home}/spool: database or disk is full" in job.error
    assert (local.recover(deletion).state, local.files()) == ("succeeded", set())
