"""The files that a closed deletion has left: rules keep them, and its table registered again takes them."""

import os
import time

import pytest

from tests.workers.purge.lake import kept

RULES = {
    "hold": lambda lake: lake.hold("records"),
    "minimum": lambda lake: lake.policy(namespace="records", minimum="7y"),
    "files never": lambda lake: lake.policy(namespace="records", files="never"),
}


@pytest.fixture(params=RULES)
def protect(request, lake):
    return lambda: RULES[request.param](lake).ok()


@pytest.fixture
def table(lake):
    return lake.build("t", 6)


@pytest.fixture
def twin(lake, table):
    """A deletion whose twin in `records` has been purged, and has kept every file for it."""
    first, second = lake.dropped(table, "records.a"), lake.dropped(table, "tmp.b")
    assert lake.purge(first)["outcome"] == "partial"
    return second


def test_a_rule_keeps_what_a_partial_purge_left(lake, table, twin, protect):
    protect()
    assert kept(lake.purge(twin)) == {"shared": len(table.files)}
    assert lake.files() == set(table.files)


def test_a_rule_that_comes_during_the_planning_keeps_them(lake, table, twin, protect):
    lake.tap.before("keeps_versions", protect)
    assert kept(lake.purge(twin)) == {"shared": len(table.files)}
    assert lake.files() == set(table.files)


def test_a_rule_that_comes_during_the_erasing_keeps_all_but_that_batch(lake, table, twin, protect):
    lake.tap.batch_size = 2
    lake.tap.before("delete", protect)
    assert lake.purge(twin)["files_deleted"] == 2
    assert len(lake.files()) == len(table.files) - 2


def test_they_go_once_the_minimum_has_passed(lake, twin):
    lake.policy(namespace="records", minimum="1d").ok()
    with lake.later(hours=23):
        assert lake.purge(twin)["outcome"] == "partial"
    with lake.later(hours=25):
        assert (lake.purge(twin)["outcome"], lake.files()) == ("erased", set())


@pytest.fixture
def expired(lake, table):
    """The plain drop of a table that was registered again as `tmp.again`, and whose window has ended."""
    deletion = lake.dropped(table, "records.a")
    lake.publish("tmp.again", table)
    lake.tick_after(days=8)
    assert lake.show(deletion)["outcome"] == "files-kept"
    table.commit(2)
    lake.point_at("tmp.again", table)
    lake.add("t/data/orphan")
    return deletion


def test_a_table_that_is_registered_again_takes_over_its_kept_files(lake, expired):
    with lake.later(days=9):
        again = lake.drop("tmp.again", purge=True)
        assert (lake.purge(again)["outcome"], lake.files()) == ("erased", set())
    first = lake.receipt(expired)
    assert (lake.show(expired)["outcome"], first["outcome"], first["files_deleted"]) == (
        "erased",
        "erased",
        0,
    )
    assert again[:12] in first["notes"][0]


def test_it_does_not_take_over_what_a_rule_keeps(lake, table, expired, protect):
    theirs = set(table.data_files[:6])
    protect()
    with lake.later(days=9):
        assert "shared" in kept(lake.purge(lake.drop("tmp.again", purge=True)))
    assert theirs <= lake.files()
    assert lake.show(expired)["outcome"] == "files-kept"


def test_nor_what_a_rule_begins_to_keep_during_the_planning(lake, table, expired, protect):
    lake.tap.before("keeps_versions", protect)
    with lake.later(days=9):
        lake.purge(lake.drop("tmp.again", purge=True))
    assert set(table.data_files[:6]) <= lake.files()


def test_it_does_not_take_over_what_another_table_uses(lake, table, expired):
    borrower = lake.publish("tmp.borrower", lake.borrower(table.data_files[:1]))
    with lake.later(days=9):
        assert kept(lake.purge(lake.drop("tmp.again", purge=True)))["shared"] == 1
    lake.assert_whole("tmp.borrower", borrower)
    assert lake.show(expired)["outcome"] == "partial"


def test_a_twin_that_was_dropped_earlier_does_not_take_over_the_files_of_a_later_drop(lake, table):
    earlier, later = lake.dropped(table), lake.dropped(table)
    lake.purge(later, keep_files=True)
    assert kept(lake.purge(earlier)) == {"shared": len(table.files)}


def test_another_table_in_the_same_place_takes_over_nothing(lake, table):
    lake.purge(lake.dropped(table), keep_files=True)
    lake.purge(lake.dropped(lake.build("t")))
    assert lake.files() == set(table.files)


def commit_elsewhere(table, hours):
    """Another catalog commits to the table, that many hours from now."""
    table._now = int((time.time() + hours * 3600) * 1000)
    table.commit(2)
    table.commit(2)


def test_a_takeover_spares_a_table_that_lives_on_in_another_catalog(lake):
    table = lake.build("t")
    old = table.metadata_location
    first = lake.dropped(table, "db.t")
    commit_elsewhere(table, 24)
    with lake.later(days=2):
        assert "lives on" in lake.attempt(first).error
        lake.purge(first, keep_files=True)
    with lake.later(days=3):
        lake.register("db.again", old).ok()
        lake.attempt(lake.drop("db.again", purge=True))
    assert len(lake.files()) == len(table.files)


def test_a_dropped_copy_does_not_hide_that_the_original_lives_on(lake):
    table = lake.build("t")
    lake.live("db.copy", "copy", uuid=table.uuid)
    original = lake.dropped(table, "db.t")
    commit_elsewhere(table, 24)
    with lake.later(days=2):
        assert "lives on" in lake.attempt(original).error
        lake.drop("db.copy")
        lake.attempt(original)
    assert len(lake.files("t/")) == len(table.files)


@pytest.mark.parametrize("rule", ["hold", "minimum"])
def test_a_rule_keeps_the_imported_files_that_a_partial_purge_left(lake, rule):
    source = lake.build("source")
    importer = lake.dropped(lake.borrower(source.data_files), "records.a")
    assert kept(lake.purge(importer)) == {"outside-table": 3}
    (lake.hold("records") if rule == "hold" else lake.policy(namespace="records", minimum="7y")).ok()
    lake.purge(lake.dropped(source, "tmp.b"))
    assert set(source.data_files) <= lake.files()


@pytest.mark.parametrize("when", ["after the purge", "in its last batch"])
def test_a_hold_keeps_the_shared_files_of_a_purge(lake, when):
    table = lake.build("t")
    other = lake.dropped(lake.borrower(table.data_files, "t"), "tmp.b")
    deletion = lake.dropped(table, "records.a")

    def delete(real, paths):
        if table.metadata_location in paths and when == "in its last batch":
            lake.hold("records").ok()
        return real(paths)

    lake.tap.instead["delete"] = delete
    lake.attempt(deletion)
    lake.tap.instead.clear()
    if when == "after the purge":
        lake.hold("records").ok()
    assert set(table.data_files) <= lake.files()
    lake.purge(other)
    assert set(table.data_files) <= lake.files()


def expired_and_registered_again(lake, table):
    first = lake.dropped(table, "records.a")
    lake.publish("tmp.again", table)
    lake.tick_after(days=8)
    assert lake.show(first)["outcome"] == "files-kept"
    return first


def test_a_takeover_that_a_hold_cuts_short_shows_on_the_earlier_deletion(lake):
    table = lake.build("t", 6)
    first = expired_and_registered_again(lake, table)
    lake.tap.before("delete", lambda: lake.hold("records").ok())
    with lake.later(days=9):
        assert lake.purge(lake.drop("tmp.again", purge=True))["files_deleted"] == 6
    assert not set(table.data_files) & lake.files()
    assert lake.show(first)["outcome"] != "files-kept"


def test_a_takeover_through_a_link_shows_on_the_earlier_deletion(lake):
    os.makedirs(lake.at("real"))
    os.symlink(lake.at("real"), lake.at("link"))
    first = expired_and_registered_again(lake, lake.build("link/t"))
    with lake.later(days=9):
        assert lake.purge(lake.drop("tmp.again", purge=True))["outcome"] == "erased"
    assert lake.files() == set()
    assert lake.show(first)["outcome"] == "erased"


def test_a_rule_on_a_twin_keeps_files_whose_dates_are_newer_than_its_drop(lake):
    table = lake.build("t")
    first, second = lake.dropped(table, "records.a"), lake.dropped(table, "tmp.b")
    assert lake.purge(first)["outcome"] == "partial"
    lake.policy(namespace="records", minimum="7y").ok()
    lake.touch(table.files)  # As a copy to another disk or storage class does.
    lake.purge(second)
    assert lake.files() == set(table.files)


def test_a_takeover_of_a_twin_in_another_directory_shows_on_the_earlier_deletion(lake):
    table = lake.build("t")
    twin = lake.dropped(lake.borrower(table.data_files, "copy", uuid=table.uuid))
    lake.purge(twin, keep_files=True)
    lake.purge(lake.dropped(table))
    assert set(table.data_files) <= lake.files() or lake.show(twin)["outcome"] != "files-kept"
