"""A ledger or a catalog that went back to a backup."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from lifecycle.ledger.transaction import utc_now
from lifecycle.service.reconcile import ENTRY_LOST, reconcile_inventory
from lifecycle.upstream import warehouses
from tests.support.records import clock_at
from tests.support.stack import table_path


def back_up(database):
    """Returns the function that puts the database back as it is now."""
    copy = sqlite3.connect(":memory:")
    with closing(sqlite3.connect(database)) as source:
        source.backup(copy)

    def roll_back():
        with closing(sqlite3.connect(database)) as target, closing(copy):
            copy.backup(target)

    return roll_back


@pytest.fixture
def ledger_file(stack):
    stack.create("sales.orders")
    return stack.settings.home / "ledger.db"


def in_the_bin(stack):
    return stack.api("GET", "/deletions").ok()["deletions"]


def test_a_ledger_that_agrees_with_the_upstream_is_left_alone(stack, ledger_file):
    stack.drop("sales.orders")
    stack.catalog().drop_namespace("sales")
    before = stack.ledger.revision()
    assert (reconcile_inventory(stack.runtime), stack.ledger.revision()) == (0, before)


def test_a_drop_that_the_ledger_forgot_is_adopted_and_never_expires(stack, ledger_file):
    roll_back = back_up(ledger_file)
    deletion_id = stack.drop("sales.orders", purge=True)
    roll_back()
    assert [reconcile_inventory(stack.runtime) for _ in range(2)] == [1, 0]
    [adopted] = in_the_bin(stack)
    assert (adopted["id"], adopted["expires_at"], adopted["rows"]) == (deletion_id, None, 3)
    with clock_at(utc_now() + timedelta(days=9999)):
        stack.tick()
        stack.restore(deletion_id, **{"as": "orders"}).ok()
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_a_forgotten_drop_in_the_vault_is_restored_under_a_name_that_the_operator_gives(stack, ledger_file):
    roll_back = back_up(ledger_file)
    deletion_id = stack.drop("sales.orders")
    stack.catalog().drop_namespace("sales")
    roll_back()
    stack.api("POST", "/sweep").ok()
    assert "--as" in stack.restore(deletion_id).error["message"]
    stack.catalog().create_namespace("found")
    stack.restore(deletion_id, **{"as": "found.orders"}).ok()
    assert stack.rows("found.orders") == [0, 1, 2]


def test_a_restore_that_the_ledger_forgot_is_never_purged_and_is_recorded_again(stack, ledger_file):
    deletion_id = stack.drop("sales.orders", purge=True)
    roll_back = back_up(ledger_file)
    stack.restore(deletion_id, **{"as": "back"}).ok()
    roll_back()
    with clock_at(stack.deletion(deletion_id).expires_at):
        stack.tick()
        assert stack.job(deletion_id).state == "blocked"
        reconcile_inventory(stack.runtime)
        stack.tick()
    assert (str(stack.deletion(deletion_id).restore_target), stack.job(deletion_id).state) == (
        "sales.back",
        "cancelled",
    )
    assert stack.rows("sales.back") == [0, 1, 2]


def test_a_table_restored_and_dropped_again_since_the_backup_is_in_the_bin_once(stack, ledger_file):
    first = stack.drop("sales.orders", purge=True)
    roll_back = back_up(ledger_file)
    stack.restore(first).ok()
    second = stack.drop("sales.orders")
    roll_back()
    reconcile_inventory(stack.runtime)
    assert [deletion["id"] for deletion in in_the_bin(stack)] == [second]


def test_a_purge_that_the_ledger_forgot_gets_no_made_up_receipt(stack, ledger_file):
    deletion_id = stack.drop("sales.orders")
    roll_back = back_up(ledger_file)
    stack.purge(deletion_id)
    roll_back()
    assert [reconcile_inventory(stack.runtime) for _ in range(2)] == [1, 0]
    assert (stack.deletion(deletion_id).state, stack.deletion(deletion_id).damage) == ("retained", ENTRY_LOST)
    assert stack.restore(deletion_id).error["type"] == "missing-upstream"
    assert stack.purge(deletion_id, keep_files=True)["kept"][0]["files"] == 0


def test_a_lost_table_that_a_catalog_backup_brings_back_is_whole_again(stack, ledger_file):
    deletion_id = stack.drop("sales.orders")
    roll_back = back_up(stack.folder / "catalog.db")
    parked = table_path(str(stack.deletion(deletion_id).parked))
    stack.request("DELETE", f"{parked}?purgeRequested=false", base=stack.upstream_url).ok()
    assert (reconcile_inventory(stack.runtime), stack.deletion(deletion_id).damage) == (1, ENTRY_LOST)
    roll_back()
    assert [reconcile_inventory(stack.runtime) for _ in range(2)] == [1, 0]
    assert stack.deletion(deletion_id).damage is None
    stack.restore(deletion_id).ok()
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_a_table_that_is_parked_again_by_a_catalog_backup_gets_a_new_record(stack, ledger_file):
    first = stack.drop("sales.orders", purge=True)
    roll_back = back_up(stack.folder / "catalog.db")
    stack.restore(first).ok()
    roll_back()
    reconcile_inventory(stack.runtime)
    [adopted] = in_the_bin(stack)
    assert (adopted["name"], adopted["expires_at"], stack.deletion(first).state) == (
        "orders",
        None,
        "restored",
    )
    stack.restore(adopted["id"]).ok()
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_a_rename_that_lands_long_after_it_was_refused_is_adopted(stack, ledger_file):
    stack.wire.fail("POST", "/rename", status=429, lands=True)
    assert stack.request("DELETE", table_path("sales.orders")).status == 429
    assert in_the_bin(stack) == []
    reconcile_inventory(stack.runtime)
    assert [(deletion["name"], deletion["restorable"]) for deletion in in_the_bin(stack)] == [
        ("orders", True)
    ]


def test_a_parked_table_without_a_record_keeps_its_files_from_other_purges(stack, ledger_file):
    stack.register("sales.twin", stack.catalog().load_table("sales.orders").metadata_location).ok()
    twin = stack.drop("sales.twin")
    roll_back = back_up(ledger_file)
    stack.drop("sales.orders")
    roll_back()
    assert stack.purge(twin)["files_deleted"] == 0
    assert sum(path.is_file() for path in Path(stack.root).rglob("*")) == 5


@pytest.mark.parametrize(("path", "adopted"), [("/tables?", 0), ("/tables/icebin_", 1)])
def test_a_sweep_that_could_not_check_everything_fails_and_adopts_the_rest(stack, ledger_file, path, adopted):
    stack.create("sales.other", rows=0)
    roll_back = back_up(ledger_file)
    stack.drop("sales.orders"), stack.drop("sales.other")
    roll_back()
    stack.wire.fail("GET", path, status=403, error_type="ForbiddenException")
    swept = stack.api("POST", "/sweep")
    assert (swept.status, len(in_the_bin(stack))) == (503, adopted)
    assert "not all checked" in swept.error["message"]
    assert stack.api("POST", "/sweep").ok()["reconciled"] == 2 - adopted


def test_a_warehouse_that_was_used_once_and_is_gone_fails_no_sweep(stack, ledger_file):
    stack.ledger.transact(lambda moment: warehouses.record_used_prefix(moment, "gone"))
    assert reconcile_inventory(stack.runtime) == 0


@pytest.mark.parametrize("path", ["/namespaces?", "/sales/tables?"])
def test_a_throttled_listing_is_repeated(stack, ledger_file, path):
    stack.drop("sales.orders")
    fault = stack.wire.fail("GET", path, status=429, error_type="TooManyRequestsException")
    assert (reconcile_inventory(stack.runtime), fault.times) == (0, 0)
