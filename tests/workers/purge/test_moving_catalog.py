"""The catalog goes on changing while it is surveyed, and while a purge runs."""

import itertools
from datetime import timedelta

import pytest
from sqlmodel import select

from gateway.embedded.app import create_catalog_app
from lifecycle.deletion import Deletion
from lifecycle.ledger.statements import table_of
from lifecycle.references import reservations
from lifecycle.references.reservations import Reservation
from lifecycle.service.reconcile import reconcile_deletion
from lifecycle.storage.registry import Storage
from lifecycle.upstream import warehouses
from tests.support.stack import table_path
from tests.workers.purge.lake import Crash, crash, kept, kept_for

SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


def create(lake, name, path=None, **more):
    location = {"location": lake.at(path)} if path else {}
    return lake.request(
        "POST", "/v1/namespaces/db/tables", {"name": name, "schema": SCHEMA} | location | more
    )


def age_claims(lake, by):
    """Not by a change set, which would count as an answer from the upstream."""
    rows = table_of(Reservation)
    for claim in lake.ledger.all(select(Reservation)):
        with lake.ledger.engine.begin() as connection:
            connection.execute(rows.update().where(rows.c.id == claim.id).values(made_at=claim.made_at - by))


@pytest.fixture
def table(local):
    return local.build("t")


@pytest.fixture
def deletion(local, table):
    return local.dropped(table, "db.t")


@pytest.fixture
def borrower(local, table):
    """It alone has a use for the first file, and nothing but its manifests says so."""
    return local.borrower(table.data_files[:1])


def assert_spared(lake, deletion, name, borrower):
    assert kept(lake.purge(deletion)) == {"shared": 1}
    assert all(fault.times == 0 for fault in lake.wire.faults)
    assert lake.files("t/") == {borrower.data_files[-1]}
    if not lake.exists(name):
        lake.restore(lake.api("GET", f"/deletions/resolve?ref={name}").ok()["deletion"]["id"]).ok()
    lake.assert_whole(name, borrower)


def move_out_of_the_listings_way(lake, source, destination):
    """Into a namespace that is made after the survey has listed the namespaces."""

    def move():
        lake.request("POST", "/v1/namespaces", {"namespace": ["late"]}).ok()
        lake.rename(source, destination).ok()

    lake.wire.fail("GET", "/namespaces/db/tables?", before=move)


def test_a_table_that_is_renamed_out_of_the_listings_way_is_found(local, deletion, borrower):
    local.publish("db.b", borrower)
    move_out_of_the_listings_way(local, "db.b", "late.b")
    assert_spared(local, deletion, "late.b", borrower)


def test_a_table_that_is_renamed_behind_the_gateway_after_being_listed_is_found(local, deletion, borrower):
    local.publish("db.b", borrower)
    names = {"source": {"namespace": ["db"], "name": "b"}, "destination": {"namespace": ["db"], "name": "c"}}
    local.wire.fail(
        "GET", "/tables/b?", before=lambda: local.behind_the_gateway("POST", "/v1/tables/rename", names)
    )
    assert_spared(local, deletion, "db.c", borrower)


def test_a_table_that_is_renamed_again_while_it_is_looked_for_is_found(local, deletion, borrower):
    local.publish("db.b", borrower)
    move_out_of_the_listings_way(local, "db.b", "late.c")
    local.wire.fail("GET", "/tables/c?", before=lambda: local.rename("late.c", "late.d").ok())
    assert_spared(local, deletion, "late.d", borrower)


@pytest.mark.parametrize("loads_before", [0, 1], ids=["surveyed", "read"])
@pytest.mark.parametrize("change", ["renamed", "dropped", "replaced"])
def test_a_table_that_moves_just_as_it_is_loaded_is_found(local, deletion, borrower, change, loads_before):
    local.publish("db.b", borrower)

    def move():
        local.drop("db.b") if change == "dropped" else local.rename("db.b", "db.c").ok()
        if change == "replaced":
            create(local, "b").ok()

    local.wire.fail("GET", "/tables/b?snapshots=all", times=loads_before)
    local.wire.fail("GET", "/tables/b?snapshots=all", before=move)
    assert_spared(local, deletion, "db.b" if change == "dropped" else "db.c", borrower)


@pytest.mark.parametrize("surveyed_before", [False, True])
@pytest.mark.parametrize("when", ["a table is loaded", "a claim is followed", "neighbours are read"])
def test_a_table_that_is_restored_during_the_survey_is_found(
    local, deletion, borrower, when, surveyed_before
):
    theirs = local.dropped(borrower, "db.b")
    if surveyed_before:
        local.dry_run(deletion).ok()
    # It lies inside the table's location, so it is loaded again for the plan.
    local.live("db.nested", "t/nested", 0)
    if when == "a claim is followed":
        local.wire.fail("POST", "/db/tables", status=503)
        create(local, "unanswered")
    target = "/tables/unanswered?" if when == "a claim is followed" else "/tables/nested?"
    local.wire.fail("GET", target, times=when == "neighbours are read")
    local.wire.fail("GET", target, before=lambda: local.restore(theirs).ok())
    assert kept(local.dry_run(deletion).ok()) == {"shared": 1}
    assert kept(local.purge(deletion)) == {"shared": 1}
    assert borrower.data_files[-1] in local.files()
    local.assert_whole("db.b", borrower)


def test_a_table_that_is_dropped_and_restored_while_it_is_looked_for_is_found(local, deletion, borrower):
    local.publish("db.b", borrower)
    move_out_of_the_listings_way(local, "db.b", "late.c")
    local.wire.fail(
        "GET", "/tables/c?", before=lambda: local.restore(local.drop("late.c"), **{"as": "d"}).ok()
    )
    assert kept(local.dry_run(deletion).ok()) == {"shared": 1}
    assert_spared(local, deletion, "late.d", borrower)


def test_a_damaged_table_seen_in_mid_drop_stops_blocking_once_it_is_in_the_bin(local, deletion):
    broken, second = local.live("db.broken", "broken"), local.dropped(local.build("second"))
    local.remove(broken.manifests[0])
    local.wire.fail("POST", "/rename", status=503, lands=True)
    local.wire.fail("GET", "/tables/icebin_", status=503)
    assert local.request("DELETE", table_path("db.broken")).status >= 500
    for waiting in (deletion, second):
        local.order_purge(waiting).ok()
    local.run_slice()
    assert local.job(deletion).state == "blocked"
    reconcile_deletion(local.runtime, local.ledger.first(select(Deletion).where(Deletion.name == "broken")))
    local.work()
    assert local.receipt(second)["outcome"] == "erased"


def test_a_table_whose_drop_is_still_unsettled_is_found(local, deletion, borrower):
    local.publish("db.b", borrower)
    local.wire.fail("POST", "/rename", status=503, lands=True)
    local.wire.fail("GET", "/tables/icebin_", status=503)
    assert local.request("DELETE", table_path("db.b")).status >= 500
    assert kept(local.purge(deletion)) == {"shared": 1}


def test_a_snapshot_that_expires_while_it_is_read_means_loading_again(local, deletion, borrower):
    local.publish("db.b", borrower)
    doomed_list = borrower.manifest_lists[0]

    def read(real, path, limit):
        if path == doomed_list and path in borrower.files:
            borrower.expire_snapshots(clean_up=True)
            local.point_at("db.b", borrower)
        return real(path, limit)

    local.tap.instead["read"] = read
    assert local.attempt(deletion).state == "succeeded"
    assert kept(local.receipt(deletion)) == {"shared": 1}
    local.assert_whole("db.b", borrower)


def test_a_commit_after_one_survey_is_seen_by_the_next_job(local, deletion, table):
    neighbour = local.live("db.b", "borrower")
    local.purge(local.dropped(local.build("unrelated")))
    neighbour.commit(table.data_files[:1], write_files=False)
    local.point_at("db.b", neighbour)
    assert_spared(local, deletion, "db.b", neighbour)


def test_a_catalog_that_never_stops_creating_tables_does_not_starve_a_purge(local, deletion):
    numbers = itertools.count()
    create(local, "busy").ok()
    local.wire.fail(
        "GET", "/tables/busy", before=lambda: create(local, f"busy{next(numbers)}").ok(), times=99
    )
    assert local.purge(deletion)["outcome"] == "erased"


# Claims.


def test_the_files_of_a_staged_create_stay_until_its_claim_has_outlived(local, deletion):
    create(local, "staged", "t", **{"stage-create": True}).ok()
    written = local.add("t/data/not-yet-committed")
    age_claims(local, timedelta(days=6))
    receipt = local.purge(deletion)
    assert (kept_for(receipt), local.files()) == ({"db.staged (being created)"}, set(written))
    age_claims(local, timedelta(days=2))
    local.tick()
    assert (local.purge(deletion)["outcome"], local.files()) == ("erased", set())


def test_a_tables_own_staged_create_does_not_stand_in_its_way(lake):
    lake.catalog().create_namespace("db")
    schema = lake.create("db.model", rows=0).schema()
    lake.catalog().create_table_transaction("db.t", schema, location=lake.at("t")).commit_transaction()
    lake.add("t/data/orphan")
    assert (lake.purge(lake.drop("db.t"))["outcome"], lake.files("t/")) == ("erased", set())


def test_an_unanswered_register_guards_its_files_only_while_it_may_yet_land(local, table, deletion):
    local.wire.fail("POST", "/register", status=503)
    assert local.register("db.twin", table.metadata_location).status == 503
    age_claims(local, reservations.UNANSWERED_TIMEOUT * 0.9)
    assert kept(local.purge(deletion)) == {"shared": len(table.files)}
    age_claims(local, reservations.UNANSWERED_TIMEOUT * 0.2)
    assert (local.purge(deletion)["outcome"], local.files()) == ("erased", set())


def test_an_unanswered_create_whose_table_was_then_dropped_guards_nothing(local):
    local.behind_the_gateway("POST", "/v1/namespaces", {"namespace": ["db"]})
    local.wire.fail("POST", "/v1/namespaces/db/", status=503, lands=True)
    assert create(local, "t", "new").status == 503
    local.add("new/data/orphan")
    assert local.purge(local.drop("db.t"))["outcome"] == "erased"


def test_an_unanswered_register_may_yet_land_though_a_table_of_that_name_was_dropped(local, table):
    local.behind_the_gateway("POST", "/v1/namespaces", {"namespace": ["db"]})
    local.point_at("db.t", table)
    local.wire.fail("POST", "/register", status=503)
    assert local.register("db.t", table.metadata_location).status == 503
    assert kept(local.purge(local.drop("db.t"))) == {"shared": len(table.files)}
    local.point_at("db.t", table)
    local.assert_whole("db.t", table)


def test_a_refused_register_guards_nothing(local, table, deletion):
    create(local, "taken").ok()
    assert local.register("db.taken", table.metadata_location).status == 409
    assert local.purge(deletion)["outcome"] == "erased"


def test_a_register_between_the_plan_and_the_purge_keeps_every_file(lake):
    table = lake.build("t")
    deletion = lake.dropped(table)
    lake.tap.before("keeps_versions", lambda: lake.publish("db.twin", table))
    assert kept(lake.purge(deletion)) == {"shared": len(table.files)}
    lake.assert_whole("db.twin", table)


def test_a_staged_create_between_the_plan_and_the_purge_stops_the_sweep(lake):
    deletion = lake.dropped(lake.build("t"))
    orphans = lake.add("t/data/whose")
    lake.tap.before("keeps_versions", lambda: create(lake, "new", "t", **{"stage-create": True}).ok())
    assert (kept(lake.purge(deletion)), lake.files()) == ({"orphans-not-swept": 1}, set(orphans))


def test_whatever_would_use_a_place_that_is_being_erased_is_refused(lake):
    table, answers = lake.build("t"), []
    deletion, neighbour = lake.dropped(table), lake.live("db.live", "live")

    def commit(**change):
        return lake.request("POST", table_path("db.live"), {"requirements": [], "updates": [change]})

    def arrive():
        answers.append(lake.register("db.twin", table.metadata_location))
        answers.append(create(lake, "new", "t"))
        answers.append(create(lake, "staged", "t/nested", **{"stage-create": True}))
        answers.append(commit(action="set-location", location=lake.at("t")))
        answers.append(commit(action="set-properties", updates={"write.data.path": lake.at("t/data")}))

    lake.tap.before("delete", arrive, call=2)
    assert lake.purge(deletion)["outcome"] == "erased"
    assert [(a.status, "being purged" in a.error["message"]) for a in answers] == [(409, True)] * 5
    lake.assert_whole("db.live", neighbour)


@pytest.mark.parametrize("then", ["stays", "is renamed", "is dropped", "gets no answer"])
def test_a_table_registered_mid_purge_keeps_the_files_that_it_imported(lake, then):
    table = lake.build("t")
    deletion = lake.dropped(table)
    borrower = lake.borrower([max(table.data_files)])

    def arrive():
        lake.wire.fail("POST", "/register", status=503, times=then == "gets no answer")
        lake.register("db.b", borrower.metadata_location)
        if then == "is renamed":
            lake.rename("db.b", "db.c").ok()
        if then == "is dropped":
            lake.drop("db.b")

    lake.tap.batch_size = 1
    lake.tap.before("delete", arrive)
    assert kept(lake.purge(deletion)) == {"shared": 1}
    assert lake.files() == {*borrower.files, max(table.data_files)}


def test_tables_that_arrive_elsewhere_mid_purge_cause_no_second_plan(local, table, deletion):
    local.tap.before("delete", lambda: local.live("db.b", "b"))
    assert local.attempt(deletion).state == "succeeded"
    assert [local.tap.reads[manifest] for manifest in table.manifests] == [1]
    assert not local.files("t/")


# One catalog under two prefixes.


def with_second_prefix(open_lake, tmp_path, *, own_tables):
    """Under `second/`, the upstream serves the same tables, or else those of another catalog."""
    branch = []

    def wrap(catalog):
        async def serve(scope, receive, send):
            if not scope["path"].startswith("/v1/second/"):
                return await catalog(scope, receive, send)
            paths = {"path": scope["path"].replace("/second", "", 1)}
            paths["raw_path"] = scope["raw_path"].replace(b"/second", b"", 1)
            return await (branch[0] if own_tables else catalog)(scope | paths, receive, send)

        return serve

    lake = open_lake(wrap_upstream=wrap)
    branch.append(create_catalog_app(tmp_path / "branch.db", lake.at("b/"), Storage(lake.settings.storage)))
    lake.ledger.transact(lambda moment: warehouses.record_used_prefix(moment, "second"))
    return lake


def test_a_prefix_that_is_only_an_alias_keeps_no_files(open_lake, tmp_path):
    lake = with_second_prefix(open_lake, tmp_path, own_tables=False)
    deletion = lake.dropped(lake.build("t"))
    assert "under another prefix" in lake.dry_run(deletion).ok()["notes"][-1]
    receipt = lake.purge(deletion)
    assert (receipt["outcome"], receipt["notes"], lake.files()) == ("erased", [], set())


@pytest.mark.parametrize("branched", ["before the drop", "after the drop"])
def test_a_table_that_a_branch_still_has_keeps_its_files(open_lake, tmp_path, branched):
    lake = with_second_prefix(open_lake, tmp_path, own_tables=True)
    table = lake.build("t")
    deletion = lake.dropped(table)
    name = "t" if branched == "before the drop" else lake.deletion(deletion).parked.name
    lake.behind_the_gateway("POST", "/v1/second/namespaces", {"namespace": ["db"]})
    body = {"name": name, "metadata-location": table.metadata_location}
    lake.behind_the_gateway("POST", "/v1/second/namespaces/db/register", body)
    assert (kept(lake.purge(deletion)), lake.files()) == ({"shared": len(table.files)}, set(table.files))


def test_an_alias_is_noticed_though_the_last_scan_was_before_the_drop(open_lake, tmp_path, catalog_size):
    lake = with_second_prefix(open_lake, tmp_path, own_tables=False)
    lake.live("db.t", "t")
    lake.index()
    deletion = lake.drop("db.t")
    assert "under another prefix" in lake.dry_run(deletion).ok()["notes"][-1]


def test_a_copy_of_the_entry_that_a_branch_made_since_the_last_scan_keeps_its_files(
    open_lake, tmp_path, catalog_size
):
    lake = with_second_prefix(open_lake, tmp_path, own_tables=True)
    lake.live("db.bystander", "bystander")
    deletion = lake.dropped(table := lake.build("t"))
    lake.index()
    lake.behind_the_gateway("POST", "/v1/second/namespaces", {"namespace": ["db"]})
    body = {"name": lake.deletion(deletion).parked.name, "metadata-location": table.metadata_location}
    lake.behind_the_gateway("POST", "/v1/second/namespaces/db/register", body)
    assert (kept(lake.purge(deletion)), lake.files("t/")) == ({"shared": len(table.files)}, set(table.files))


@pytest.mark.parametrize("stop", ["hold", "keep-files"])
def test_a_purge_that_stops_erasing_keeps_what_its_table_imported_from_one_under_way(local, table, stop):
    def stop_theirs():
        if stop == "hold":
            local.api("POST", "/holds", {"target": theirs, "case": "C-1", "reason": "suit"}).ok()
        else:
            local.order_purge(theirs, keep_files=True).ok()

    wanted = max(table.data_files)
    theirs = local.dropped(local.borrower([wanted]))
    local.index()
    local.tap.before("delete", crash)
    with pytest.raises(Crash):
        local.attempt(theirs)
    local.tap.batch_size = 1
    local.tap.before("delete", stop_theirs)
    local.attempt(local.dropped(table))
    assert wanted in local.files()
