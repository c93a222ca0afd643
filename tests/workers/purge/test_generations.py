"""Tables that share a place are purged at the same time, by different workers."""

from contextlib import suppress

import pytest

from tests.workers.purge.lake import Crash, crash, kept

# The first and second table's locations, and the write path of both.
LAYOUTS = {
    "one location": ("t", "t", None),
    "one write path": ("a", "b", "pool"),
    "nested": ("t/inner", "t", None),
}


def two_tables(lake, layout):
    *locations, pool = LAYOUTS[layout]
    return [lake.build(at, properties={"write.data.path": lake.at(pool)} if pool else {}) for at in locations]


def counted(lake, deletion):
    receipt = lake.receipt(deletion)
    return receipt["outcome"], receipt["files_deleted"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [1, 3])
def test_what_another_purge_has_yet_to_delete_is_neither_kept_nor_counted(local, layout, batch):
    tables = two_tables(local, layout)
    first, second = map(local.dropped, tables)
    local.tap.before("delete", lambda: local.attempt(second), call=batch)
    local.attempt(first)
    assert [counted(local, first), counted(local, second)] == [("erased", len(t.files)) for t in tables]
    assert not local.files()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_another_purge_deletes_after_the_listing_is_neither_kept_nor_counted(lake, layout):
    tables = two_tables(lake, layout)
    first, second = map(lake.dropped, tables)
    other_worker = lake.new_runtime()

    def purge_the_first():
        lake.runtime = other_worker
        lake.attempt(first)

    lake.wire.fail("GET", "/v1/namespaces?", before=purge_the_first)
    lake.attempt(second)
    assert [counted(lake, first), counted(lake, second)] == [("erased", len(t.files)) for t in tables]
    assert not lake.files()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nor_is_what_it_deletes_if_it_has_yet_to_write_its_receipt(local, layout):
    tables = two_tables(local, layout)
    first, second = map(local.dropped, tables)
    other_worker = local.new_runtime()

    def purge_the_first():
        local.runtime = other_worker
        local.tap.before("prune", crash)
        with suppress(Crash):
            local.attempt(first)

    local.wire.fail("GET", "/v1/namespaces?", before=purge_the_first)
    local.attempt(second)
    assert (local.deletion(first).state, counted(local, second)) == (
        "purging",
        ("erased", len(tables[1].files)),
    )


def test_the_later_of_two_purges_sweeps_the_location(local):
    first, second = map(local.dropped, two_tables(local, "one location"))
    local.add("t/data/orphan")
    local.tap.before("delete", lambda: local.attempt(second))
    local.attempt(first)
    assert (local.receipt(second)["outcome"], local.files()) == ("erased", set())


def test_another_purges_orphans_are_left_to_it(local):
    inner, outer = map(local.dropped, two_tables(local, "nested"))
    local.add("t/inner/data/orphan")
    local.tap.before("delete", lambda: local.attempt(outer))
    local.attempt(inner)
    assert (kept(local.receipt(outer)), local.files()) == ({}, set())


def test_an_orphan_that_another_purge_only_imported_is_swept(local):
    owner = local.dropped(local.build("t"))
    borrower = local.dropped(local.borrower(local.add("t/data/orphan"), "t/inner"))
    local.tap.before("delete", lambda: local.attempt(owner))
    local.attempt(borrower)
    assert (kept(local.receipt(owner)), local.files()) == ({}, set())
