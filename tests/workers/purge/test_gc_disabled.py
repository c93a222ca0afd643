"""Data that gc.enabled=false keeps can be found again, and erased once the property is overridden."""

import pytest

from tests.workers.purge.lake import kept

DISABLED = {"gc.enabled": "false"}


def test_kept_data_is_swept_later_and_no_longer_counted(local):
    table = local.build("t", properties=DISABLED)
    neighbour = local.live("db.inner", "t/inner")
    deletion = local.dropped(table)
    assert kept(local.purge(deletion)) == {"gc-disabled": 3}
    assert (local.purge(deletion, override_gc=True)["outcome"], local.files()) == (
        "erased",
        set(neighbour.files),
    )


@pytest.mark.parametrize("where", ["in a write path", "beside another table"])
def test_metadata_stays_with_data_that_no_sweep_could_find(local, where):
    properties = {"write.data.path": local.at("pool")} if where == "in a write path" else {}
    neighbour = local.live("db.live", "live" if properties else "t", properties=properties)
    table = local.build("t", properties=properties | DISABLED)
    deletion = local.dropped(table)
    for _ in range(2):
        assert kept(local.purge(deletion)) == {"gc-disabled": 3, "names-kept-data": len(table.files) - 3}
    assert (local.purge(deletion, override_gc=True)["outcome"], local.files()) == (
        "erased",
        set(neighbour.files),
    )


def test_kept_data_that_another_table_has_imported_since_stays_and_is_reported(local):
    table = local.build("t", properties=DISABLED)
    deletion = local.dropped(table)
    local.purge(deletion)
    borrower = local.publish("db.borrower", local.borrower(table.data_files[:1]))
    assert kept(local.purge(deletion, override_gc=True)) == {"shared": 1, "orphans-not-swept": 2}
    local.assert_whole("db.borrower", borrower)
