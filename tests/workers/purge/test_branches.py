"""On a catalog with branches, a purge keeps every file unless an admin insists and none has the table."""

from pathlib import Path

import pytest

from tests.gateway.console.visitor import Visitor
from tests.support.nessie import NessieStack
from tests.workers.purge.lake import kept


@pytest.fixture
def lake(tmp_path):
    with NessieStack(tmp_path.resolve()) as stack:
        stack.create("db.t")
        yield stack


def files(lake):
    return {path for path in Path(lake.root).rglob("*") if path.is_file()}


def attempt(lake, deletion, **order):
    lake.order_purge(deletion, **order).ok()
    lake.work()
    return lake.job(deletion)


def rows_on(lake, reference):
    lake.prefix = reference
    return lake.rows("db.t")


@pytest.mark.parametrize("by", ["order", "expiry"])
def test_a_branch_and_a_tag_can_still_read_a_purged_table(lake, by):
    lake.nessie.branch("dev")
    lake.nessie.tag("v1")
    if by == "expiry":
        lake.api("POST", "/policies", {"name": "hasty", "retain": "0"}).ok()
    before, deletion = files(lake), lake.drop("db.t", purge=True)
    lake.tick() if by == "expiry" else lake.purge(deletion)
    assert files(lake) == before
    receipt = lake.receipt(deletion)
    assert (receipt["outcome"], kept(receipt)) == ("files-kept", {"branches": len(before)})
    assert rows_on(lake, "dev") == rows_on(lake, "v1") == [0, 1, 2]


def test_the_plan_says_so_beforehand(lake):
    plan = lake.order_purge(lake.drop("db.t", purge=True), dry_run=True).ok()
    assert (plan["files"], list(kept(plan))) == (0, ["branches"])


def test_an_override_is_blocked_while_a_branch_or_a_tag_has_the_table(lake):
    lake.nessie.tag("v1")
    before, deletion = files(lake), lake.drop("db.t")
    job = attempt(lake, deletion, override_gc=True)
    assert (job.state, "v1" in job.error, files(lake)) == ("blocked", True, before)
    assert lake.api("GET", f"/deletions/{deletion}").ok()["restorable"]
    lake.nessie.delete("v1")
    assert (lake.purge(deletion, override_gc=True)["outcome"], files(lake)) == ("erased", set())


def test_a_branch_that_is_made_at_the_last_moment_blocks_it_too(lake):
    before, deletion = files(lake), lake.drop("db.t")
    lake.wire.fail("DELETE", "_sealed", before=lambda: lake.nessie.branch("late"))
    job = attempt(lake, deletion, override_gc=True)
    assert (job.state, "late" in job.error, files(lake)) == ("blocked", True, before)
    assert lake.purge(deletion, keep_files=True)["outcome"] == "files-kept"


def test_kept_files_can_be_erased_later_from_the_console(lake):
    lake.purge(deletion := lake.drop("db.t"))
    visitor = Visitor(lake)
    plan = visitor.get(f"/icebin/deletions/{deletion}/purge")
    overriding = visitor.get(next(link for link in plan.links if "override_gc" in link))
    visitor.submit(overriding, "/purge", name="db.t")
    lake.work()
    assert (lake.receipt(deletion)["outcome"], files(lake)) == ("erased", set())


def test_only_an_admin_may_override(lake):
    lake.purge(deletion := lake.drop("db.t"))
    token = lake.api("POST", "/tokens", {"name": "ops", "roles": ["operator"]}).ok()["token"]
    path, operator = f"/icebin/v1/deletions/{deletion}/purge", {"authorization": f"Bearer {token}"}
    assert lake.request("POST", path, {"override_gc": True}, operator).status == 403
    assert lake.order_purge(deletion, override_gc=True, keep_files=True).status == 400


def test_a_later_order_without_the_override_takes_it_back(lake):
    before, deletion = files(lake), lake.drop("db.t")
    lake.order_purge(deletion, override_gc=True).ok()
    assert (lake.purge(deletion)["outcome"], files(lake)) == ("files-kept", before)


def test_the_deletions_of_a_deleted_branch_close_at_their_expiry(lake):
    lake.nessie.branch("dev")
    lake.api("POST", "/policies", {"name": "hasty", "retain": "0"}).ok()
    lake.prefix = "dev"
    deletion = lake.drop("db.t", purge=True)
    lake.nessie.delete("dev")
    lake.tick()
    assert lake.receipt(deletion)["outcome"] == "files-kept"
    assert rows_on(lake, "main") == [0, 1, 2]
