"""The files that a closed deletion has left: rules keep them, and its table registered again takes them."""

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
