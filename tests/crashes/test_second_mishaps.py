"""What happens between a mishap and its repair: deadlines pass, people try again, names are reused."""

import os
from datetime import timedelta
from unittest import mock

import pytest

from lifecycle.errors import IcebinError
from lifecycle.ledger.transaction import utc_now
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from tests.crashes.mishaps import Effect, Life, Mishap
from tests.crashes.world import Process

ORDERS = "sales.orders"
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


@pytest.fixture
def table(world):
    world.process().register(ORDERS, table := world.write_table("orders"))
    return table


@pytest.fixture
def dropped(world, table):
    return world.process().drop(ORDERS, purge=True)


def at_rename(world, mishap, act, number=0):
    life = Life(mishap, at=number, among=(Effect.RENAME,))
    world.attempt(life, act)
    assert life.struck
    return life


def given_up(world, act):
    """Returns the function that makes the rename arrive after all."""
    [arrive] = at_rename(world, Mishap.DELAY, act).delayed
    world.beat(after=MINUTE)
    return arrive


def is_whole(world, table):
    return table.files.keys() <= world.files()


@pytest.mark.parametrize("outage", [MINUTE, 30 * DAY])
def test_a_restore_that_crashed_just_before_the_deadline_can_be_repeated(world, table, dropped, outage):
    world.clock.move_to(world.deletion(dropped).expires_at - timedelta(seconds=1))
    at_rename(world, Mishap.CRASH_BEFORE, lambda process: process.restore(dropped))
    world.beat(after=outage)
    world.beat(after=DAY - MINUTE)
    assert world.process().restore(dropped).result == "restored"
    assert is_whole(world, table)


def test_a_crashed_restore_that_nobody_repeats_only_delays_the_purge(world, table, dropped):
    world.clock.move_to(world.deletion(dropped).expires_at - timedelta(seconds=1))
    at_rename(world, Mishap.CRASH_BEFORE, lambda process: process.restore(dropped))
    world.beat(after=MINUTE)
    world.beat(after=DAY)
    assert (world.deletion(dropped).state, world.files()) == ("purged", set())


def test_a_crashed_restore_leaves_a_distant_deadline_alone(world, dropped):
    deadline = world.deletion(dropped).expires_at
    given_up(world, lambda process: process.restore(dropped))
    assert world.deletion(dropped).expires_at == deadline


def test_a_restore_that_crashed_still_calls_off_an_early_purge(world, table, dropped):
    world.process().order_purge(dropped)
    at_rename(world, Mishap.CRASH_BEFORE, lambda process: process.restore(dropped))
    world.beat(after=MINUTE)
    world.settle()
    assert world.process().restore(dropped).result == "restored"


@pytest.mark.parametrize("noticed_after", [MINUTE, DAY])
def test_a_late_drop_that_catches_the_next_table_of_that_name_never_expires(world, table, noticed_after):
    arrive = given_up(world, lambda process: process.drop(ORDERS, purge=True))
    world.beat(after=noticed_after)
    world.process().rename(ORDERS, "sales.archive")
    world.process().register(ORDERS, successor := world.write_table("successor"))
    arrive()
    world.settle()
    world.beat(after=999 * DAY)
    [deletion] = world.deletions()
    assert world.process().restore(deletion.id).result == "restored"
    assert is_whole(world, successor)


def test_a_drop_that_is_settled_while_its_table_does_not_load_keeps_the_window_that_it_asked_for(world):
    world.process().register(ORDERS, world.write_table("orders", properties={"icebin.retain": "90d"}))
    at_rename(world, Mishap.CRASH_AFTER, lambda process: process.drop(ORDERS, purge=True))
    with mock.patch.object(Catalog, "find", return_value=Entry(damage="the upstream cannot load it")):
        world.beat(after=MINUTE)
    [deletion] = world.deletions()
    assert (deletion.state, deletion.expires_at) == ("retained", utc_now() + 90 * DAY)


@pytest.mark.parametrize("second", [Mishap.CRASH_BEFORE, Mishap.LOST_REQUEST])
def test_of_two_unanswered_restores_the_one_that_landed_is_recorded(world, dropped, second):
    arrive = given_up(world, lambda process: process.restore(dropped, "first"))
    at_rename(world, second, lambda process: process.restore(dropped, "second"))
    arrive()
    world.settle()
    assert str(world.deletion(dropped).restore_target) == "sales.first"


def test_a_restore_that_an_earlier_one_overtook_does_not_take_a_stranger_for_its_table(world, dropped):
    arrive = given_up(world, lambda process: process.restore(dropped, "first"))
    rename = Catalog.rename

    def overtaken(catalog, *arguments):
        arrive()
        world.process().register("sales.second", world.write_table("stranger"))
        rename(catalog, *arguments)

    with mock.patch.object(Catalog, "rename", overtaken), pytest.raises(IcebinError):
        world.process().restore(dropped, "second")
    world.settle()
    assert str(world.deletion(dropped).restore_target) == "sales.first"


def test_a_stalled_restore_records_its_own_name_and_not_that_of_a_later_one(world, dropped):
    rename = Catalog.rename

    def stalled(catalog, *arguments):
        with mock.patch.object(Catalog, "rename", rename):
            world.beat(after=MINUTE)
            at_rename(world, Mishap.CRASH_BEFORE, lambda process: process.restore(dropped, "second"))
        world.ledger.life = Life()
        rename(catalog, *arguments)

    with mock.patch.object(Catalog, "rename", stalled):
        world.process().restore(dropped, "first")
    assert str(world.deletion(dropped).restore_target) == "sales.first"


def test_a_late_restore_that_beats_the_seal_finds_its_files_though_a_twin_was_purged(world, table, dropped):
    arrive = given_up(world, lambda process: process.restore(dropped))
    world.process().register("sales.twin", table)
    twin = world.process().drop("sales.twin")
    world.process().order_purge(dropped)
    at_rename(world, Mishap.CRASH_BEFORE, Process.work)
    assert world.deletion(dropped).state == "purging"
    world.process().order_purge(twin)
    world.process().work()
    arrive()
    assert world.deletion(twin).state == "purged"
    assert world.catalog.tables() == {ORDERS: table.metadata_location}
    assert is_whole(world, table)


def test_a_late_restore_cannot_pass_a_seal_that_is_older_than_the_ledger(world, table, dropped):
    """After the ledger has gone back to a backup, a retained table can be under its sealed name."""
    deletion = world.deletion(dropped)
    world.process().catalog.rename(deletion.parked, deletion.sealed)
    arrive = given_up(world, lambda process: process.restore(dropped))
    world.process().order_purge(dropped)
    world.attempt(Life(Mishap.CRASH_BEFORE, among=(Effect.CHANGE,)), Process.work)
    arrive()
    world.settle()
    assert (world.catalog.tables(), world.files()) == ({}, set())


def test_a_table_under_its_sealed_name_can_be_restored(world, table, dropped):
    deletion = world.deletion(dropped)
    world.process().catalog.rename(deletion.parked, deletion.sealed)
    world.process().restore(dropped)
    assert world.catalog.tables() == {ORDERS: table.metadata_location}


def test_a_namespace_whose_drop_crashed_and_was_repeated_is_in_the_bin_once(world, dropped):
    life = Life(Mishap.CRASH_BEFORE, among=(Effect.CHANGE,))
    world.attempt(life, lambda process: process.drop_namespace("sales"))
    repeated = world.process().drop_namespace("sales")
    world.settle()
    assert [d.id for d in world.deletions() if d.kind == "namespace" and not d.closed_at] == [repeated]


def test_a_restore_that_fails_after_making_room_says_where_the_occupant_went(world, dropped):
    world.process().register(ORDERS, occupant := world.write_table("occupant"))
    with pytest.raises(IcebinError) as failure:
        world.process(Life(Mishap.LOST_REQUEST, at=1, among=(Effect.RENAME,))).restore(
            dropped, None, "replace"
        )
    [replaced] = [deletion for deletion in world.deletions() if deletion.uuid == occupant.uuid]
    assert f"icebin restore {replaced.ref}" in str(failure.value)


def test_a_namespace_drop_that_is_under_way_does_not_block_a_purge(world, dropped):
    life = Life(Mishap.CRASH_BEFORE, among=(Effect.CHANGE,))
    world.attempt(life, lambda process: process.drop_namespace("sales"))
    world.process().order_purge(dropped)
    world.process().work()
    assert (world.deletion(dropped).state, world.files()) == ("purged", set())


def test_giving_up_a_second_purge_does_not_claim_to_guard_what_the_first_gave_up(world, table, dropped):
    """Files-kept promises that other purges spare them, which they have not done since the first one."""
    world.process().register("sales.twin", table)
    world.process().order_purge(dropped)
    world.process().work()
    world.process().order_purge(dropped)
    world.attempt(Life(Mishap.CRASH_BEFORE, among=(Effect.PRUNE,)), Process.work)
    assert world.deletion(dropped).state == "purging"
    world.process().order_purge(dropped, keep_files=True)
    world.settle()
    assert world.deletion(dropped).outcome == "partial"


def test_a_second_purge_finishes_when_a_twins_purge_has_erased_what_the_first_had_to_keep(
    world, table, dropped
):
    world.process().register("sales.twin", table)
    twin = world.process().drop("sales.twin")
    for deletion_id in (dropped, twin, dropped):
        world.process().order_purge(deletion_id)
        world.process().work()
    assert (world.deletion(dropped).outcome, world.unfinished()) == ("erased", [])


def test_a_second_purge_that_blocks_can_be_given_up(world, table, dropped):
    world.process().order_purge(dropped, keep_files=True)
    world.process().work()
    os.remove(table.metadata_location)
    world.process().order_purge(dropped)
    world.process().work()
    assert world.unfinished()
    world.process().order_purge(dropped, keep_files=True)
    world.process().work()
    assert (world.deletion(dropped).outcome, world.unfinished()) == ("files-kept", [])
