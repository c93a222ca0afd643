"""The upstream does not let go of the table, or not of the right one: no file is deleted."""

import pytest

from lifecycle.ledger.changes import audit_note, update
from tests.support.stack import table_path
from tests.workers.purge.lake import Crash, crash, kept

PROTECTED = {"status": 409, "error_type": "ProtectedTabularDeletionWithoutForce", "times": 1000}


@pytest.fixture
def scanned(local, catalog_size):
    """A lake whose catalog has been scanned, with one table in it."""
    local.live("db.bystander", "bystander")
    local.index()
    return local


def shown(lake, deletion):
    return lake.api("GET", f"/deletions/{deletion}").ok()


def rename_behind_the_gateway(lake, source, destination):
    names = {"source": source, "destination": destination}
    body = {end: {"namespace": ["db"], "name": name} for end, name in names.items()}
    lake.behind_the_gateway("POST", "/v1/tables/rename", body)


@pytest.mark.parametrize("keep_files", [False, True])
@pytest.mark.parametrize("status", [400, 403, 409, 422, 423])
def test_a_refused_drop_blocks_the_purge_and_the_table_can_be_restored(local, status, keep_files):
    table = local.build("t")
    deletion = local.dropped(table, "db.t")
    local.wire.fail("DELETE", "_sealed", **PROTECTED | {"status": status})
    job = local.attempt(deletion, keep_files=keep_files)
    assert (job.state, shown(local, deletion)["restorable"]) == ("blocked", True)
    assert "ProtectedTabularDeletionWithoutForce" in job.error
    local.restore(deletion).ok()
    local.assert_whole("db.t", table)


def test_it_goes_on_once_the_upstream_allows_it(local):
    deletion = local.dropped(local.build("t"))
    protection = local.wire.fail("DELETE", "_sealed", **PROTECTED)
    job = local.attempt(deletion)
    protection.times = 0
    local.api("POST", f"/jobs/{job.id}/retry", {}).ok()
    local.work()
    assert (local.receipt(deletion)["outcome"], local.files()) == ("erased", set())


def test_a_refused_seal_leaves_the_table_restorable_too(local):
    deletion = local.dropped(local.build("t"))
    local.wire.fail("POST", "/rename", status=403)
    assert "403" in local.blocked(deletion)


def test_so_does_a_plan_that_blocks_after_the_seal(local):
    table = local.build("t")
    deletion = local.dropped(table)
    local.wire.fail("DELETE", "_sealed", status=503)
    assert local.attempt(deletion).state == "pending"
    local.put(table.manifests[0], b"spoilt")
    assert (local.recover(deletion).state, shown(local, deletion)["restorable"]) == ("blocked", True)


def test_a_table_whose_entry_has_gone_is_never_restorable_again(local):
    table = local.build("t")
    deletion = local.dropped(table)
    local.wire.fail("DELETE", "_sealed", status=503, lands=True)
    local.attempt(deletion)
    local.put(table.manifests[0], b"spoilt")
    assert (local.recover(deletion).state, shown(local, deletion)["state"]) == ("blocked", "purging")


def test_a_twin_that_is_purged_meanwhile_takes_none_of_its_files(local):
    table = local.build("t")
    protected, twin = local.dropped(table, "db.t"), local.dropped(table)
    local.wire.fail("DELETE", f"{protected}_sealed", before=lambda: local.attempt(twin), **PROTECTED)
    assert (local.attempt(protected).state, local.job(twin).state) == ("blocked", "succeeded")
    local.restore(protected).ok()
    local.assert_whole("db.t", table)


def test_a_purge_that_is_given_up_forgets_a_course_that_only_a_policy_set(local):
    local.api("POST", "/policies", {"name": "privacy", "erase_within": "0"}).ok()
    deletion = local.dropped(local.build("t"))
    local.wire.fail("DELETE", "_sealed", **PROTECTED)
    local.tick()
    local.api("DELETE", "/policies?name=privacy").ok()
    assert (shown(local, deletion)["restorable"], shown(local, deletion)["erases_files"]) == (True, False)


@pytest.mark.parametrize("name", ["t", "elsewhere"])
def test_a_rename_that_outlives_the_seal_costs_the_table_no_file(scanned, name):
    table = scanned.build("t")
    deletion = scanned.dropped(table, "db.t")
    sealed = f"icebin_{deletion}_sealed"
    scanned.wire.fail("DELETE", sealed, before=lambda: rename_behind_the_gateway(scanned, sealed, name))
    scanned.attempt(deletion)
    scanned.assert_whole(f"db.{name}", table)


def test_nor_does_one_that_lands_before_the_drop_is_sent(scanned):
    table = scanned.build("t")
    deletion = scanned.dropped(table, "db.t")
    sealed = f"icebin_{deletion}_sealed"
    scanned.wire.fail("GET", sealed)  # The load that confirms the seal.
    scanned.wire.fail("GET", sealed, before=lambda: rename_behind_the_gateway(scanned, sealed, "t"))
    assert kept(scanned.purge(deletion)) == {"shared": len(table.files)}
    scanned.assert_whole("db.t", table)


def test_nor_does_an_entry_that_is_left_under_the_old_name(scanned):
    table = scanned.build("t")
    deletion = scanned.dropped(table, "db.t")
    scanned.wire.fail("DELETE", "_sealed", before=lambda: scanned.point_at("db.t", table))
    assert kept(scanned.purge(deletion)) == {"shared": len(table.files)}
    scanned.assert_whole("db.t", table)


def test_a_restore_that_was_given_up_and_lands_after_the_seal_wins(scanned):
    table = scanned.build("t")
    deletion = scanned.dropped(table, "db.t")
    tried = update(scanned.deletion(deletion), restore_namespace=("db",), restore_name="back")
    scanned.ledger.write(tried + audit_note("restore.given-up", "test"))
    sealed = f"icebin_{deletion}_sealed"
    scanned.wire.fail("DELETE", sealed, before=lambda: rename_behind_the_gateway(scanned, sealed, "back"))
    scanned.attempt(deletion)
    scanned.tick()
    assert (shown(scanned, deletion)["state"], scanned.job(deletion).state) == ("restored", "cancelled")
    scanned.assert_whole("db.back", table)


def test_a_crash_after_the_drop_does_not_skip_the_look_for_a_live_entry(scanned):
    table = scanned.build("t")
    deletion = scanned.dropped(table, "db.t")

    def leave_an_entry():
        scanned.point_at("db.t", table)
        scanned.tap.before("scan", crash)

    scanned.wire.fail("DELETE", "_sealed", before=leave_an_entry)
    with pytest.raises(Crash):
        scanned.attempt(deletion)
    assert scanned.recover(deletion).state == "succeeded"
    assert scanned.request("GET", table_path("db.t")).status == 200
    scanned.assert_whole("db.t", table)
