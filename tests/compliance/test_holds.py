import pytest

from lifecycle.references import reservations
from tests.compliance.office import Office
from tests.support.stack import table_path
from tests.workers.purge.lake import kept
from workers.planner.spool import Spool
from workers.purge import steps


def test_holds_stack_and_the_last_release_lets_the_purge_run(lake):
    deletion = lake.dropped(lake.build("t"), "db.t", purge=True)
    holds = [lake.hold(deletion).ok(), lake.hold("db.t", "B").ok(), lake.hold("db", "C").ok()]
    assert [hold["kind"] for hold in holds] == ["deletion", "table", "namespace"]
    with lake.later(days=8):
        for hold in holds:
            lake.tick()
            shown = lake.show(deletion)
            assert (shown["held"], shown["expired"], shown["restorable"]) == (True, True, True)
            released = lake.release(hold)
        assert released["effects"]["counts"]["sooner"] == 1
        lake.tick()
    assert (lake.receipt(deletion)["outcome"], lake.files()) == ("erased", set())
    assert lake.api("GET", "/holds").ok()["holds"] == []
    assert [hold["release_reason"] for hold in lake.api("GET", "/holds?all=true").ok()["holds"]] == [
        "Settled"
    ] * 3


def test_placing_or_releasing_again_is_no_news(lake):
    lake.live("db.t", "t")
    first, second = lake.hold("db.t").ok(), lake.hold("db.t").ok()
    assert (first["changed"], second["changed"], second["id"]) == (True, False, first["id"])
    assert "snapshots" in first["notes"][0]
    assert [lake.release(first)["changed"] for _ in range(2)] == [True, False]
    assert len(lake.audited("hold.placed")) == len(lake.audited("hold.released")) == 1


def test_a_hold_on_one_deletion_spares_no_other_generation(lake):
    held, free = (lake.dropped(lake.build(path), "db.t") for path in ("a", "b"))
    lake.hold(held).ok()
    assert (lake.purge(free)["outcome"], lake.order_purge(held).status) == ("erased", 409)


def test_a_hold_on_a_deletion_stays_with_the_restored_table(lake):
    deletion = lake.dropped(lake.build("t"), "db.t")
    lake.hold(deletion).ok()
    lake.restore(deletion).ok()
    assert lake.show(lake.drop("db.t"))["held"]


def test_the_hold_stays_through_a_commit_a_replace_and_a_rename(lake):
    table = lake.create("db.t")
    lake.hold("db.t").ok()
    table.append(table.scan().to_arrow())
    table.overwrite(table.scan().to_arrow())
    lake.rename("db.t", "db.u").ok()
    assert [hold["case"] for hold in lake.explain("db.u")["holds"]] == ["ACME-17"]
    assert lake.show(lake.drop("db.u"))["held"]


def test_a_rename_behind_icebins_back_sheds_no_hold_on_a_table(lake):
    lake.live("db.t", "t")
    lake.hold("db.t").ok()
    names = {
        end: {"namespace": ["db"], "name": name} for end, name in (("source", "t"), ("destination", "u"))
    }
    lake.behind_the_gateway("POST", "/v1/tables/rename", names)
    assert lake.show(lake.drop("db.u"))["held"]


def test_a_rename_that_fails_holds_no_other_table(lake):
    lake.live("case.t", "t"), lake.live("db.other", "other")
    lake.hold("case").ok()
    assert lake.rename("case.t", "db.other").status == 409
    assert not lake.show(lake.drop("db.other"))["held"]


def test_a_caller_who_may_not_read_a_held_table_neither_renames_nor_frees_it(lake):
    lake.live("case.t", "t"), lake.live("db.other", "other")
    lake.hold("case").ok()
    lake.wire.fail("GET", "/tables/t?", status=403)
    assert lake.rename("case.t", "db.u").status == 403
    lake.rename("case.t", "db.u").ok()
    lake.wire.fail("GET", "/tables/", status=403, times=2)
    assert lake.show(lake.drop("db.u"))["held"]


def test_a_stranger_learns_nothing_of_a_hold(lake):
    lake.live("db.t", "t")
    lake.hold("db.t").ok()
    lake.wire.fail("GET", "/tables/t?", status=401)
    assert lake.request("POST", f"{table_path('db.t')}/unregister").status == 401
    assert lake.audited("unregister.refused") == []


GUARDS = {
    "hold": lambda lake, deletion: lake.hold(deletion).ok(),
    "minimum": lambda lake, _: lake.policy(namespace="db", minimum="1d").ok(),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_running_purge_stops_before_its_next_batch_and_goes_on_afterwards(lake, guard):
    lake.tap.batch_size, answers = 4, []
    deletion, before = lake.dropped(lake.build("t", 20)), lake.sizes()
    lake.tap.before("delete", lambda: answers.append(GUARDS[guard](lake, deletion)), call=2)
    lake.attempt(deletion)
    lake.tick()
    assert answers[0]["effects"]["counts"]["halted"] == 1
    assert (len(before) - len(lake.files()), lake.show(deletion)["state"]) == (8, "purging")
    assert lake.restore(deletion).status == 410
    if guard == "hold":
        lake.release(answers[0])
    lake.tick_after(days=1)
    assert (lake.checked(lake.receipt(deletion), before)["outcome"], lake.files()) == ("erased", set())


@pytest.mark.parametrize("how", ["hold", "keep-files"])
@pytest.mark.parametrize("shares", ["as a twin", "by import"])
def test_a_purge_that_is_stopped_halfway_stops_another_from_erasing_its_files(lake, monkeypatch, how, shares):
    """Both are `purging`, so the second has planned on the shared files going."""
    monkeypatch.setattr("workers.purge.stop_checks.PurgeControl.slice_is_over", lambda *_: True)
    lake.tap.batch_size = 2
    owner = lake.build("t", 12)
    other, shared = lake.dropped(owner), set(owner.data_files)
    if shares == "as a twin":
        owner.commit(8)
    stopped = lake.dropped(owner if shares == "as a twin" else lake.borrower(sorted(shared)))
    for deletion in (stopped, other):
        lake.order_purge(deletion).ok()
        lake.woken[:] = [lake.job(deletion).id]
        lake.run_slice()
        assert lake.deletion(deletion).state == "purging"
    left = shared & lake.files()
    (lake.hold(stopped) if how == "hold" else lake.order_purge(stopped, keep_files=True)).ok()
    lake.woken[:] = [lake.job(other).id]
    lake.work()
    assert len(left) > 6 and left <= lake.files()
    assert kept(lake.receipt(other))["shared"] >= len(left)


def test_files_that_a_purge_kept_can_be_held_and_an_erased_table_cannot(lake):
    with_files, erased = (lake.dropped(lake.build(path)) for path in ("a", "b"))
    lake.purge(with_files, keep_files=True), lake.purge(erased)
    hold = lake.hold(with_files).ok()
    assert (lake.order_purge(with_files).error["type"], lake.hold(erased).error["type"]) == ("held", "purged")
    lake.release(hold)
    assert lake.purge(with_files)["outcome"] == "erased"


def test_a_target_that_is_misspelt_or_unclear_is_refused(lake):
    lake.live("db.t", "t")
    lake.request("POST", "/v1/namespaces", {"namespace": ["db", "t"]}).ok()
    assert (lake.hold("bd").status, lake.hold("db.t").error["type"]) == (404, "ambiguous")
    assert lake.hold("db.t", kind="table", reason=" ").status == 400
    assert lake.api("GET", "/holds").ok()["holds"] == []


def test_a_hold_that_covers_nothing_says_so_and_a_pattern_is_not_advised_to_become_one(lake):
    lake.live("db.t", "t")
    assert "no pattern" in lake.hold("db.*").error["message"]
    for target, is_idle in (("db.*", True), ("db.t", False)):
        assert ("covers nothing yet" in lake.hold(target, kind="table").ok()["notes"][-1]) is is_idle


def test_a_hold_can_wait_for_a_table_and_needs_no_upstream(lake):
    lake.live("db.t", "t")
    lake.wire.fail("GET", "/v1/", status=503, times=99)
    assert "by the name alone" in lake.hold("db.future", kind="table").ok()["notes"][1]
    lake.wire.faults.clear()
    assert lake.show(lake.dropped(lake.build("f"), "db.future"))["held"]


def test_a_dry_run_places_nothing(lake):
    deletion, revision = lake.dropped(lake.build("t"), "db.t"), lake.ledger.revision()
    assert lake.hold("db", dry_run=True).ok()["effects"]["examples"][0]["id"] == deletion
    assert lake.ledger.revision() == revision


def test_a_hold_on_a_purge_that_kept_shared_files_keeps_them_from_their_other_owner(lake):
    table = lake.live("db.twin", "t")
    closed = lake.dropped(table, "case.t")
    assert lake.purge(closed)["outcome"] == "partial"
    lake.hold(closed).ok()
    lake.purge(lake.drop("db.twin"))
    assert lake.files() == set(table.files)


@pytest.mark.parametrize("when", ["just planned", "erasing"])
def test_so_it_does_from_a_purge_that_has_planned_on_those_files(lake, monkeypatch, when):
    lake.tap.batch_size, left = 2, set()
    closed = lake.dropped(lake.live("db.twin", "t", 8), "case.t")
    assert lake.purge(closed)["outcome"] == "partial"

    def hold():
        if not left:
            lake.hold("case").ok()
            left.update(lake.files())

    if when == "erasing":
        lake.tap.before("delete", hold)
    else:
        finish = Spool.finish
        monkeypatch.setattr(Spool, "finish", lambda *arguments: (finish(*arguments), hold()))
    assert lake.purge(lake.drop("db.twin"))["outcome"] == "partial"
    assert len(left - lake.files()) == (2 if when == "erasing" else 0)


@pytest.mark.parametrize("step", ["_begin", "seal", "drop_entry"])
def test_a_hold_on_something_else_does_not_keep_a_purge_from_its_end(lake, monkeypatch, step):
    real = getattr(steps, step)
    monkeypatch.setattr(steps, step, lambda *given: (lake.hold("case", kind="namespace").ok(), real(*given)))
    assert (lake.purge(lake.dropped(lake.build("t")))["outcome"], lake.files()) == ("erased", set())


def test_placing_a_hold_passes_over_the_kept_files_that_no_purge_is_near(lake):
    lake.purge(lake.dropped(lake.live("db.twin", "far"), "case.far"))
    deletion, staked = lake.dropped(lake.build("t")), []

    def hold():
        revision = lake.ledger.revision()
        lake.hold("case").ok()
        staked.append(reservations.changed_since(lake.ledger, revision))

    lake.tap.before("delete", hold)
    assert (lake.purge(deletion)["outcome"], staked) == ("erased", [[]])


def test_a_hold_on_a_dropped_namespace_holds_its_tables(lake):
    deletion = lake.dropped(lake.build("t"), "db.t")
    lake.request("DELETE", "/v1/namespaces/db").ok()
    namespace = lake.api("GET", "/deletions/resolve?ref=db").ok()["deletion"]["id"]
    assert lake.hold(namespace).ok()["kind"] == "namespace" and lake.show(deletion)["held"]


def test_an_order_to_keep_the_files_does_not_turn_into_an_erasure_by_a_hold(lake):
    table = lake.build("t")
    deletion = lake.dropped(table, purge=True)
    lake.order_purge(deletion, keep_files=True).ok()
    lake.release(lake.hold(deletion).ok())
    lake.tick_after(days=8)
    assert (lake.receipt(deletion)["outcome"], lake.files()) == ("files-kept", set(table.files))


def test_a_second_prefix_for_the_same_warehouse_erases_nothing_that_is_held(tmp_path):
    def also_under_main(app):
        async def aliased(scope, receive, send):
            path = scope["raw_path"].replace(b"/v1/main/", b"/v1/")
            await app(scope | {"raw_path": path, "path": path.decode()}, receive, send)

        return aliased

    with Office(tmp_path.resolve(), wrap_upstream=also_under_main) as lake:
        table = lake.live("case.t", "t")
        lake.hold("case").ok()
        lake.request("DELETE", "/v1/main/namespaces/case/tables/t?purgeRequested=true").ok()
        lake.tick_after(days=8)
        assert lake.files() == set(table.files)


def test_a_hold_that_is_placed_while_a_rename_is_in_flight_follows_the_table(lake):
    lake.live("case.t", "t"), lake.live("db.other", "other")
    lake.wire.fail("POST", "/tables/rename", before=lambda: lake.hold("case").ok())
    lake.rename("case.t", "db.u").ok()
    assert lake.show(lake.drop("db.u"))["held"]


@pytest.mark.parametrize("by_name", [False, True])
def test_such_a_hold_also_stops_the_other_owners_running_purge(lake, by_name):
    table = lake.live("db.twin", "t", 12)
    closed = lake.dropped(table, "case.t")
    lake.purge(closed)
    lake.tap.batch_size = 4
    lake.tap.before("delete", lambda: lake.hold("case" if by_name else closed).ok())
    assert lake.purge(lake.drop("db.twin"))["files_deleted"] == 4
