"""When a full scan is due, how it is resumed, and what it makes of clients that bypass the gateway."""

from datetime import timedelta

import pytest

from lifecycle.ledger.transaction import utc_now
from lifecycle.names import TableName
from lifecycle.references import changes, full_scan, index
from lifecycle.references.full_scan import FullScan, begin_scan
from lifecycle.references.scan_schedule import ScanSchedule
from tests.workers.purge.indexed_lake import (
    in_a_large_catalog,
    in_a_large_catalog_on_each_database,
    in_both_modes,
)


class CutShort(Exception):
    pass


@pytest.fixture(autouse=True)
def _short_second_look(monkeypatch):
    monkeypatch.setattr(full_scan, "SECOND_LOOK_SECONDS", 0)


def someone_elses_scan(lake):
    indexer = lake.indexer()
    return FullScan(indexer, begin_scan(indexer))


def cut_a_scan_short(lake, monkeypatch):
    """Stops it once it has read the listed tables."""

    def stop(scan):
        scan._save(**scan._progress())
        raise CutShort

    with monkeypatch.context() as patch, pytest.raises(CutShort):
        patch.setattr(FullScan, "_read_unlisted_rows", stop)
        lake.index()
    [left] = lake.scans()
    assert left.ended_at is None
    return left


@in_both_modes
@pytest.mark.parametrize("change", ["import", "create"])
def test_a_client_that_bypasses_the_gateway_starts_the_wary_week(indexed, change):
    indexed.read_changed()
    indexed.index()
    if change == "import":
        indexed.imports_behind_the_gateway()
    else:
        indexed.create_empty("db.other", base=indexed.upstream_url)
    indexed.rescan()
    assert index.state(indexed.ledger).bypassed_by == ("db.new" if change == "import" else "db.other")
    if change == "create":
        indexed.imports_behind_the_gateway()
    indexed.assert_import_is_spared()


@in_a_large_catalog
@pytest.mark.parametrize(("days", "scans"), [(6.9, True), (7.1, False)])
def test_the_wary_week_ends(indexed, days, scans):
    indexed.index()
    before = indexed.scans()
    with index.writing(indexed.ledger) as connection:
        connection.execute(index.STATE.update().values(bypassed_at=utc_now() - timedelta(days=days)))
    indexed.purge(indexed.deletion_id)
    assert (indexed.scans() != before) == scans


@in_both_modes
@pytest.mark.parametrize("during_the_scan", [False, True])
def test_ordinary_traffic_through_the_gateway_never_starts_the_wary_week(indexed, during_the_scan):
    def traffic():
        indexed.imports()
        indexed.swap("db.final")
        indexed.live("db.registered", "registered")
        indexed.rename("db.final", "db.renamed").ok()
        indexed.restore(indexed.deletion_id).ok()

    indexed.create_empty("db.final")
    indexed.read_changed()
    indexed.index()
    indexed.wire.fail("GET", "/db/tables?", before=traffic) if during_the_scan else traffic()
    indexed.rescan()
    indexed.rescan()
    assert indexed.exists("db.old")
    assert not indexed.is_wary


@in_a_large_catalog
def test_a_new_table_that_is_dropped_just_after_the_scan_has_loaded_it_is_no_bypass(indexed, monkeypatch):
    def drop_first(scan, outcomes):
        if indexed.exists("db.brief"):
            indexed.drop("db.brief")
            indexed.read_changed()
        look(scan, outcomes)

    indexed.index()
    indexed.create_empty("db.brief")
    look = FullScan._look_for_bypass
    monkeypatch.setattr(FullScan, "_look_for_bypass", drop_first)
    indexed.rescan()
    assert not indexed.exists("db.brief")
    assert not indexed.is_wary


@in_a_large_catalog
def test_a_commit_whose_answer_is_still_on_its_way_to_the_gateway_is_no_bypass(indexed, monkeypatch):
    def answered_after_the_first_look(ledger, pulse):
        changes.wait_for_gateways(ledger, pulse)
        indexed.change_log.note([index.TableAddress("", TableName.parse("db.new"))])

    indexed.read_changed()
    indexed.index()
    indexed.imports_behind_the_gateway()
    monkeypatch.setattr(full_scan, "wait_for_gateways", answered_after_the_first_look)
    indexed.rescan()
    assert not indexed.is_wary


@in_a_large_catalog
@pytest.mark.parametrize(("minutes", "scans"), [(55, False), (61, True)])
def test_a_purge_needs_a_scan_younger_than_rescan_every(indexed, minutes, scans):
    indexed.index()
    indexed.age_scans(timedelta(minutes=minutes))
    before = indexed.scans()
    indexed.purge(indexed.deletion_id)
    assert (indexed.scans() != before) == scans


@in_both_modes
@pytest.mark.parametrize(("minutes", "scans"), [(40, False), (50, True)])
def test_the_background_scans_before_a_purge_would_have_to(indexed, minutes, scans):
    indexed.index()
    indexed.age_scans(timedelta(minutes=minutes))
    before = indexed.scans()
    indexed.index()
    assert (indexed.scans() != before) == scans


@in_both_modes
def test_with_rescan_every_0_a_purge_sees_what_bypassed_the_gateway_before_its_job(indexed):
    indexed.configure(rescan_every=timedelta(0))
    indexed.index()
    indexed.imports_behind_the_gateway()
    indexed.assert_import_is_spared()


@pytest.mark.parametrize("indexed", ["small"], indirect=True)
def test_in_a_small_catalog_it_does_so_anyway(indexed):
    indexed.index()
    indexed.imports_behind_the_gateway()
    indexed.assert_import_is_spared()


@in_a_large_catalog_on_each_database
def test_a_scan_that_is_cut_short_resumes_without_reading_tables_again(indexed, monkeypatch):
    left = cut_a_scan_short(indexed, monkeypatch)
    indexed.create_empty("db.later", base=indexed.upstream_url)
    reads = indexed.reads_during(lambda: ScanSchedule(indexed.indexer())._scan("", lambda _: True))
    assert [target for target in reads if "/tables/" in target] == [
        "/v1/namespaces/db/tables/later?snapshots=all"
    ]
    [ended] = indexed.scans()
    assert (ended.ticket, ended.tables_listed, bool(ended.ended_at)) == (left.ticket, 2, True)


@in_a_large_catalog
@pytest.mark.parametrize("since", ["a gateway was lost", "hours have passed"])
def test_a_scan_that_is_out_of_date_is_not_resumed(indexed, monkeypatch, since):
    indexed.read_changed()
    cut_a_scan_short(indexed, monkeypatch)
    indexed.imports_behind_the_gateway()
    if since == "hours have passed":
        indexed.age_scans(timedelta(hours=2))
    else:
        indexed.runtime.surveyor.require_rescan()
    indexed.assert_import_is_spared()


@in_a_large_catalog_on_each_database
def test_a_scan_that_ends_after_a_later_one_does_not_take_its_place(indexed):
    slow = someone_elses_scan(indexed)
    indexed.runtime.surveyor.require_rescan()
    later = someone_elses_scan(indexed).run()
    slow.run()
    assert full_scan.newest_scan(indexed.ledger, later.scope, ended=True).ticket == later.ticket


@in_a_large_catalog_on_each_database
def test_a_job_waits_for_someone_elses_long_scan_without_using_up_tries(indexed):
    indexed.imports()
    running = someone_elses_scan(indexed)
    running._save(tables_listed=1)
    before, job = indexed.sizes(), indexed.attempt(indexed.deletion_id)
    for _ in range(indexed.settings.jobs.max_attempts + 1):
        assert (job.state, job.tries, job.error) == ("pending", 0, None)
        job = indexed.recover(indexed.deletion_id)
    assert indexed.sizes() == before
    ended = running.run()
    assert indexed.recover(indexed.deletion_id).state == "succeeded"
    assert [scan.ticket for scan in indexed.scans()] == [ended.ticket]
    indexed.assert_import_is_spared(receipt=indexed.receipt(indexed.deletion_id))


@in_a_large_catalog
def test_a_job_takes_over_the_scan_of_a_worker_that_has_died(indexed):
    indexed.imports()
    someone_elses_scan(indexed)._save(tables_listed=1, lease_until=utc_now() - timedelta(seconds=1))
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_a_table_leaves_the_index_only_when_a_load_says_404(indexed):
    indexed.create_empty("db.gone")
    indexed.index()
    indexed.behind_the_gateway("DELETE", "/v1/namespaces/db/tables/gone")
    indexed.upstream.blind_to = "tables"
    indexed.rescan()
    rows = index.rows_pointing_into(indexed.ledger, [f"{indexed.root}/"])
    assert [str(index.address_of(row).table) for row in rows] == ["db.new"]
