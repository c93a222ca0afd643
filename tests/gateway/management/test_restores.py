"""What a restore displaces, which tables are its twins, and what it makes of the upstream's refusals."""

import uuid
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.support.keys import Outage, order
from tests.support.records import INSTANT, clock_at
from tests.support.stack import Stack
from tests.workers.purge.lake import Lake


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with Lake(tmp_path_factory.mktemp("restores").resolve()) as running:
        yield running


@pytest.fixture
def ns():
    """A namespace that no other test uses."""
    return f"ns{uuid.uuid4().hex[:6]}"


def drop_and_reuse_name(stack, name):
    stack.create(name, rows=1)
    deletion = stack.drop(name)
    stack.create(name, rows=3)
    return deletion


@pytest.mark.parametrize("keyed", [False, True])
def test_a_displaced_table_gets_a_day_whatever_the_policy_retains(tmp_path, keyed):
    with Stack(tmp_path) as stack:
        deletion = drop_and_reuse_name(stack, "db.t")
        stack.api("POST", "/policies", {"name": "at-once", "retain": "0", "files": "always"}).ok()
        path, replace = f"/deletions/{deletion}/restore", {"on_conflict": "replace"}
        planned = stack.api("POST", path, replace | {"dry_run": True}).ok()["replaced"]
        answer = order(stack, "POST", path, replace)() if keyed else stack.api("POST", path, replace)
        for replaced in (planned, displaced := answer.ok()["replaced"]):
            dropped_at, purge_at = (datetime.fromisoformat(replaced[at]) for at in ("deleted_at", "purge_at"))
            assert (replaced["rows"], purge_at - dropped_at) == (3, timedelta(days=1))
        with clock_at(purge_at - INSTANT):
            stack.tick()
            assert stack.restore(displaced["id"], dry_run=True, **{"as": "back"}).status == 200
        with clock_at(purge_at):
            stack.tick()
        assert (stack.receipt(displaced["id"])["outcome"], stack.rows("db.t")) == ("erased", [0])


@pytest.mark.parametrize("dry_run", [True, False])
def test_no_table_is_displaced_that_a_policy_would_erase_within_the_day(lake, ns, dry_run):
    deletion = drop_and_reuse_name(lake, f"{ns}.t")
    policy = {"name": "privacy", "namespace": ns, "erase_within": "12h", "confirmed": True}
    lake.api("POST", "/policies", policy).ok()
    refused = lake.restore(deletion, on_conflict="replace", dry_run=dry_run)
    assert (refused.status, refused.error["type"]) == (409, "erase-within")
    assert all(part in refused.error["message"] for part in ("privacy", "--as", f"icebin drop {ns}.t"))
    assert (lake.rows(f"{ns}.t"), lake.deletion(deletion).state) == ([0, 1, 2], "retained")


def test_an_unanswered_drop_to_make_room_is_not_reported_as_nothing(lake, ns):
    deletion = drop_and_reuse_name(lake, f"{ns}.t")
    lake.wire.fail("POST", "/rename", status=504)
    error = lake.restore(deletion, on_conflict="replace").error
    assert "stays in the bin" in error["message"] and "The drop may yet take effect" in error["message"]
    assert ("unsettled" in error, lake.deletion(deletion).state) == (False, "retained")


def test_a_restore_that_cannot_be_recorded_says_that_it_took_effect(stack):
    stack.create("db.t", rows=0)
    deletion = stack.drop("db.t")
    with Outage(stack, after=1):
        error = stack.restore(deletion).error
    assert stack.exists("db.t") and "has restored db.t" in error["message"]
    assert (error["type"], error["unsettled"]) == ("ledger-down", True)


def test_an_unanswered_restore_tells_of_the_damage_that_it_found(lake, ns):
    table = lake.build(ns)
    deletion = lake.dropped(table, f"{ns}.t")
    lake.remove(table.data_files[0])
    lake.wire.fail("POST", "/rename", status=504)
    assert "1 file missing" in lake.restore(deletion).error["message"]


def original_and_copy(lake, ns, **options):
    """Two tables of one UUID, each in a directory of its own, as a rewrite of the paths leaves them."""
    original = lake.build(f"{ns}/t")
    return original, lake.build(f"{ns}/t_copy", uuid=original.uuid, **options)


def test_a_copy_with_no_file_in_common_is_no_twin(lake, ns):
    original, copy = original_and_copy(lake, ns)
    # Neither a directory that both import from nor a metadata file that has been cleaned up makes it one.
    for table in (original, copy):
        table.commit(lake.add(f"{ns}/landing/{table.location[-1]}"), write_files=False)
    lake.remove(copy.metadata_files[0])
    lake.publish(f"{ns}.copy", copy)
    assert lake.restore(lake.dropped(original, f"{ns}.t")).ok()["result"] == "restored"
    lake.assert_whole(f"{ns}.t", original)


@pytest.mark.parametrize("common", ["the original's", "the copy's", "imported", "linked"])
def test_a_copy_with_one_file_in_common_is_a_twin(lake, ns, common):
    original, copy = original_and_copy(lake, ns)
    if common == "the original's":
        copy.commit(original.data_files[:1], write_files=False)
    elif common == "the copy's":
        original.commit(copy.data_files[:1], write_files=False)
    elif common == "imported":
        for table in (original, copy):
            table.commit(lake.add(f"{ns}/landing/file"), write_files=False)
    else:
        lake.remove(copy.data_files[0])
        Path(copy.data_files[0]).symlink_to(original.data_files[0])
    lake.publish(f"{ns}.copy", copy)
    error = lake.restore(lake.dropped(original, f"{ns}.t")).error
    assert (error["type"], "same UUID and files" in error["message"]) == ("twin-is-live", True)


@pytest.mark.parametrize("damaged", [0, 1], ids=["original", "copy"])
def test_a_copy_that_cannot_be_compared_counts_as_a_twin(lake, ns, damaged):
    original, copy = tables = original_and_copy(lake, ns)
    lake.publish(f"{ns}.copy", copy)
    deletion = lake.dropped(original, f"{ns}.t")
    lake.remove(manifest := tables[damaged].manifests[0])
    error = lake.restore(deletion).error
    assert (error["type"], manifest in error["message"]) == ("twin-is-live", True)


def test_a_copy_does_not_hide_a_twin(lake, ns):
    original, copy = original_and_copy(lake, ns)
    lake.publish(f"{ns}.a_copy", copy)
    lake.publish(f"{ns}.twin", original)
    assert f"lives on as {ns}.twin" in lake.restore(lake.dropped(original, f"{ns}.t")).error["message"]


def test_a_name_that_a_staged_create_holds_is_taken(lake, ns):
    deletion = lake.dropped(lake.build(ns), f"{ns}.t")
    # As Lakekeeper answers a rename onto it.
    lake.wire.fail("POST", "/rename", status=404, error_type="NoSuchTableException", times=3)
    for on_conflict in ("fail", "replace"):
        refused = lake.restore(deletion, on_conflict=on_conflict)
        assert (refused.status, refused.error["type"]) == (409, "name-taken")
        assert "is taken" in refused.error["message"] and "--as NEW_NAME" in refused.error["message"]
    skip = order(lake, "POST", f"/deletions/{deletion}/restore", {"on_conflict": "skip"})
    assert [skip().ok()["result"] for _ in range(2)] == ["skipped", "skipped"]
    assert lake.restore(deletion, **{"as": "other"}).ok()["result"] == "restored"


def test_a_namespace_that_goes_during_a_restore_is_not_a_taken_name(lake, ns):
    deletion = lake.dropped(lake.build(ns), f"{ns}.t")
    lake.catalog().create_namespace(f"{ns}x")
    lake.wire.fail(
        "POST", "/rename", before=lambda: lake.behind_the_gateway("DELETE", f"/v1/namespaces/{ns}x")
    )
    error = lake.restore(deletion, **{"as": f"{ns}x.t"}).error
    assert (error["type"], "NoSuchNamespace" in error["message"]) == ("upstream-refused", True)
