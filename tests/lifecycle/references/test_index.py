"""Readers of the index may stall anywhere, and still no change is lost."""

from sqlalchemy import event
from sqlalchemy.exc import OperationalError
from sqlmodel import select

from lifecycle.names import TableName
from lifecycle.references import changes, index
from tests.workers.purge.indexed_lake import in_a_large_catalog, in_a_large_catalog_on_each_database

NEW = index.TableAddress("", TableName.parse("db.new"))


def marks(lake):
    changes.wait_for_gateways(lake.ledger, lambda: None)
    return {mark.address: mark for mark in lake.ledger.all(select(index.ChangedTable))}


@in_a_large_catalog_on_each_database
def test_a_stalled_reader_does_not_bring_back_what_a_table_was(indexed):
    indexed.index()
    stalled = indexed.indexer()
    ticket, outcomes = stalled.load([NEW])
    indexed.imports()
    indexed.read_changed()
    stalled.store(ticket, outcomes)
    indexed.assert_import_is_spared()


@in_a_large_catalog_on_each_database
def test_a_stalled_reader_does_not_clear_the_mark_of_a_later_commit(indexed):
    indexed.index()
    indexed.touch_table("db.new")
    stalled, seen = indexed.indexer(), marks(indexed)
    ticket, outcomes = stalled.load([NEW])
    indexed.imports()
    assert NEW in marks(indexed)
    stalled.store(ticket, outcomes, seen)
    indexed.assert_import_is_spared()


@in_a_large_catalog
def test_a_refused_commit_leaves_no_mark(indexed):
    indexed.read_changed()
    body = {"requirements": [], "updates": []}
    assert indexed.request("POST", "/v1/namespaces/db/tables/missing", body).status == 404
    assert marks(indexed) == {}


@in_a_large_catalog_on_each_database
def test_a_gateway_that_shuts_down_flushes_and_makes_no_scan_due(indexed):
    indexed.read_changed()
    other = changes.ChangeLog(indexed.ledger)
    other.start()
    other.note([NEW])
    other.close()
    assert list(marks(indexed)) == [NEW]
    assert index.state(indexed.ledger).rescan_after == 0


@in_a_large_catalog
def test_a_gateway_that_starts_without_the_ledger_reports_its_commits_once_it_can(indexed, caplog):
    def refuse(*_):
        raise OperationalError("", {}, ConnectionError("The ledger is down."))

    indexed.read_changed()
    other = changes.ChangeLog(indexed.ledger)
    event.listen(indexed.ledger.engine, "before_cursor_execute", refuse)
    other.start()
    other.note([NEW])
    event.remove(indexed.ledger.engine, "before_cursor_execute", refuse)
    other.close()
    assert list(marks(indexed)) == [NEW]
    assert "such as db.new, were reported late" in caplog.text
