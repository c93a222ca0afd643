"""What goes and what stays when no other table is involved."""

import os
import time

import pytest

from lifecycle.settings.model import Root
from tests.support.java import write_java_tables
from tests.support.stack import table_path
from tests.workers.purge.lake import kept
from workers.purge.progress import Progress


def test_a_table_of_real_parquet_purges_to_nothing(lake):
    lake.create("db.orders")
    receipt = lake.purge(lake.drop("db.orders"))
    assert (receipt["outcome"], lake.files()) == ("erased", set())
    assert lake.behind_the_gateway("GET", "/v1/namespaces/db/tables")["identifiers"] == []


def test_every_table_that_java_wrote_purges_to_nothing(lake):
    tables = write_java_tables(lake.at("java"), lake.minio)
    sizes, deletions = lake.sizes(), {}
    for name, table in tables.items():
        lake.register(f"db.{name}", table["metadata_location"]).ok()
        deletions[name] = lake.drop(f"db.{name}")
    for deletion in deletions.values():
        lake.order_purge(deletion).ok()
    lake.work()
    assert tables and not lake.files()
    for name, deletion in deletions.items():
        own = [size for path, size in sizes.items() if path.startswith(tables[name]["location"] + "/")]
        receipt = lake.receipt(deletion)
        assert (receipt["outcome"], receipt["files_deleted"], receipt["bytes_deleted"]) == (
            "erased",
            len(own),
            sum(own),
        ), name
        # The walk alone must have found every file, with no help from the sweep.
        assert "orphan" not in [group.role for group in Progress.of(lake.deletion(deletion)).plan.going], name


def test_every_kind_of_file_of_every_format_is_reached_without_a_sweep(lake):
    for version in (1, 2, 3):
        # Nothing is swept in a write path, so only the walk can find these.
        properties = {"write.data.path": lake.at("d"), "write.metadata.path": lake.at("m")}
        properties["write.metadata.previous-versions-max"] = "2"
        table = lake.build("t", 0, format_version=version, properties=properties)
        first = table.commit(4, manifests=2, statistics=True, inline_manifests=version == 1)
        table.commit(1, delete_files=0 if version == 1 else 2, deleted=first.data_files[:2])
        table.commit(2, keep_previous_manifests=False, statistics=True)
        table.expire_snapshots()
        table.commit(1)
        assert (lake.purge(lake.dropped(table))["outcome"], lake.files()) == ("erased", set())


def test_what_maintenance_has_removed_is_no_damage(lake):
    trimming = {
        "write.metadata.previous-versions-max": "2",
        "write.metadata.delete-after-commit.enabled": "true",
    }
    table = lake.build("t", properties=trimming)
    for _ in range(3):
        table.commit(2, deleted=table.data_files[-1:], statistics=True)
    table.expire_snapshots(clean_up=True)
    lake.remove(table.metadata["metadata-log"][0]["metadata-file"])
    assert (lake.purge(lake.dropped(table))["outcome"], lake.files()) == ("erased", set())


def test_a_commit_during_the_drop_is_restored_and_later_purged_with_an_uncommitted_file(lake):
    table = lake.live("db.t", "t")

    def drop_during_a_commit():
        lake.wire.fail("POST", "/rename", before=lambda: (table.commit(2), lake.point_at("db.t", table)))
        return lake.drop("db.t")

    lake.restore(drop_during_a_commit()).ok()
    lake.assert_whole("db.t", table)
    lake.add("t/data/uncommitted.parquet")
    assert (lake.purge(drop_during_a_commit())["outcome"], lake.files()) == ("erased", set())


def test_a_commit_that_lands_just_before_the_seal_is_planned_for(lake):
    table = lake.build("t")
    deletion = lake.dropped(table)

    def commit():
        table.set_properties({"write.data.path": lake.at("late")})
        table.commit(2)
        lake.point_at(str(lake.deletion(deletion).parked), table)

    lake.wire.fail("POST", "/rename", before=commit)
    assert lake.attempt(deletion).state == "succeeded"
    receipt = lake.receipt(deletion)
    assert (receipt["outcome"], receipt["files_deleted"]) == ("erased", len(table.files))
    assert (receipt["metadata_location"], lake.files()) == (table.metadata_location, set())


def test_empty_directories_and_marker_keys_go_and_the_parent_stays(lake):
    table = lake.build("ns/t")
    lake.add("ns/", "ns/t/", "ns/t/data/", "ns/t/data/day=1/", "ns/t/tmp/deep/", "ns/t2/")
    assert lake.purge(lake.dropped(table))["outcome"] == "erased"
    assert lake.directories() == {"ns/", "ns/t2/"}


def test_only_directories_that_held_its_files_go_from_a_write_path(lake):
    table = lake.build("t", 0, properties={"write.data.path": lake.at("pool")})
    table.commit([lake.at("pool/a/b/1.parquet")])
    lake.add("pool/a/", "pool/a/b/", "pool/a/incoming/", "pool/theirs/")
    assert lake.purge(lake.dropped(table))["outcome"] == "erased"
    assert lake.directories() - {"pool/"} == {"pool/a/", "pool/a/incoming/", "pool/theirs/"}


def test_keys_that_look_like_urls_go_and_their_decoys_stay(lake):
    table = lake.build("t", 0, properties={"write.data.path": lake.at("pool")})
    names = {"a#1": "a", "b?x=1": "b", "c%2Fd": "c/d", "e+f": "e f", "g h": "g+h", "i%20j": "i j", "é": "e"}
    table.commit([lake.at(f"pool/{name}") for name in names])
    decoys = lake.add(*(f"pool/{decoy}" for decoy in names.values()))
    assert kept(lake.purge(lake.dropped(table))) == {"unreferenced": len(decoys)}
    assert lake.files() == set(decoys)


def test_with_gc_disabled_no_data_file_goes_by_walk_or_by_sweep(lake):
    table = lake.build("t", properties={"gc.enabled": "FALSE"})
    table.commit(delete_files=1)
    staying = {*table.data_files, *table.delete_files, *lake.add("t/data/orphan.parquet")}
    deletion = lake.dropped(table)
    for _ in range(2):  # The second time, no metadata says so any more.
        assert (kept(lake.purge(deletion)), lake.files()) == ({"gc-disabled": 5}, staying)
    assert kept(lake.purge(lake.dropped(lake.build("t")))) == {"orphans-not-swept": 5}
    assert lake.files() == staying


def test_imported_files_stay_and_are_reported_unless_they_are_gone(lake):
    [landed], outside = lake.add("landing/a.parquet"), f"{lake.elsewhere}/b.parquet"
    lake.put(outside)
    gone = [lake.at("landing/gone.parquet"), f"{lake.elsewhere}/gone.parquet"]
    receipt = lake.purge(lake.dropped(lake.borrower([landed, outside, *gone])))
    examples = {group["reason"]: group["examples"] for group in receipt["kept"]}
    assert examples == {"outside-table": [landed], "outside-roots": [outside]}
    assert lake.sizes().keys() == {landed, outside}


def test_a_file_in_a_bucket_that_cannot_be_looked_into_is_reported(local):
    receipt = local.purge(local.dropped(local.borrower(["s3://not-a-root/a.parquet"])))
    assert kept(receipt) == {"outside-roots": 1}


def test_files_in_an_earlier_location_and_write_path_go_but_their_orphans_stay(lake):
    table = lake.build("first", properties={"write.data.path": lake.at("pool")})
    table.set_properties({"write.data.path": None})
    table.commit(2)
    table.set_location(lake.at("second"))
    table.commit(2)
    strangers = lake.add("pool/stranger", "first/data/stranger", "second/data2/x", "second/data.txt")
    lake.add("second/data/orphan")
    assert kept(lake.purge(lake.dropped(table))) == {"unreferenced": 4}
    assert lake.files() == set(strangers)


def test_a_file_written_after_the_purge_began_stays(local):
    deletion = local.dropped(local.build("t"))
    [early] = local.add("t/data/seen-by-the-plan")
    os.utime(early, (time.time() + 60,) * 2)
    late = local.at("t/data/seen-at-the-end")
    local.tap.before("delete", lambda: local.put(late))
    assert kept(local.purge(deletion)) == {"newer-than-purge": 2}
    assert local.files() == {early, late}


def test_the_dry_run_changes_nothing_and_says_what_the_purge_then_does(lake):
    table = lake.build("t")
    table.commit(lake.add("landing/a.parquet"), write_files=False, statistics=True)
    lake.add("t/data/orphan", "t/notes.txt")
    borrower = lake.publish("db.borrower", lake.borrower(table.data_files[:1]))
    deletion, before = lake.dropped(table), lake.sizes()

    plan = lake.dry_run(deletion).ok()
    assert (lake.sizes(), lake.deletion(deletion).state, lake.job(deletion)) == (before, "retained", None)

    receipt = lake.purge(deletion)
    assert (plan["files"], plan["bytes"]) == (receipt["files_deleted"], receipt["bytes_deleted"])
    assert (plan["kept"], plan["notes"]) == (receipt["kept"], receipt["notes"])
    assert kept(plan) == {"shared": 1, "outside-table": 1, "orphans-not-swept": 1, "unreferenced": 1}
    lake.assert_whole("db.borrower", borrower)


@pytest.mark.parametrize("roots", [[], ["other"], ["t2"], ["t/data"]])
def test_nothing_goes_unless_the_roots_cover_the_metadata(local, roots):
    deletion = local.dropped(local.build("t"))
    local.configure(roots=tuple(Root(url=local.at(root)) for root in roots))
    assert "outside storage.roots" in local.blocked(deletion)


def test_files_outside_the_roots_stay_even_in_the_tables_own_directories(lake):
    table = lake.build("t", properties={"write.data.path": lake.elsewhere})
    assert kept(lake.purge(lake.dropped(table))) == {"outside-roots": 3}
    assert lake.sizes().keys() == set(table.data_files)


def test_roots_that_are_narrower_than_the_location_suffice(local):
    deletion = local.dropped(local.build("t"))
    local.add("t/data/orphan")
    local.configure(roots=(Root(url=local.at("t/data")), Root(url=local.at("t/metadata"))))
    assert (local.purge(deletion)["outcome"], local.files()) == ("erased", set())


def test_purging_again_blocks_if_the_roots_no_longer_cover_what_was_kept(local):
    table = local.build("t", properties={"write.data.path": local.at("pool"), "gc.enabled": "false"})
    deletion = local.dropped(table)
    local.purge(deletion)
    local.configure(roots=(Root(url=local.at("t")),))
    job = local.attempt(deletion)
    assert job.state == "blocked" and f"{local.at('pool/')} lies outside storage.roots" in job.error
    assert kept(local.receipt(deletion)) == {"gc-disabled": 3, "names-kept-data": 4}


def test_dots_in_metadata_lead_nowhere(lake):
    [inside], outside = lake.add("private/a"), f"{lake.elsewhere}/b"
    lake.put(outside)
    escapes = [lake.at("t/data/../../private/a"), lake.at("t/data/../../../elsewhere/b")]
    lake.purge(lake.dropped(lake.borrower(escapes, "t")))
    assert lake.sizes().keys() == {inside, outside}


def test_links_in_the_tables_directories_lead_nowhere_and_stay(local):
    table = local.build("t")
    targets = local.add("private/a", "private/b", "private/c")
    links = {"t/data/file": targets[0], "t/data/folder": local.at("private")}
    links["t/metadata/x.metadata.json"] = local.at("private")
    for link, target in links.items():
        os.symlink(target, local.at(link))
    table.commit([local.at("t/data/file"), local.at("t/data/folder/b")], write_files=False)
    assert kept(local.purge(local.dropped(table))) == {"not-a-regular-file": 3, "outside-table": 1}
    assert local.files("private") == set(targets)
    assert all(os.path.islink(local.at(link)) for link in links)


def test_a_data_directory_that_is_a_link_is_not_swept(local):
    table = local.build("t", 0)
    targets = local.add("private/a", "private/b")
    os.symlink(local.at("private"), local.at("t/data"))
    table.commit([local.at("t/data/a")], write_files=False)
    assert kept(local.purge(local.dropped(table))) == {"not-a-regular-file": 1, "outside-table": 1}
    assert local.files() == set(targets)


def test_a_table_reached_through_a_linked_warehouse_purges_to_nothing(local):
    local.add("real/")
    os.symlink(local.at("real"), local.folder / "link")
    table = local.build("", spelled=f"file://{local.folder}/link/t")
    local.add("real/t/data/orphan")
    assert (local.purge(local.dropped(table))["outcome"], local.files()) == ("erased", set())


def test_another_tables_file_in_the_metadata_log_is_not_taken_for_its_own(local):
    stranger, table = local.build("t"), local.build("t")
    local.rewrite(table, {"metadata-log": [{"timestamp-ms": 1, "metadata-file": stranger.metadata_location}]})
    local.purge(local.dropped(table))
    assert set(stranger.files) <= local.files()


def test_the_upstream_is_told_not_to_purge(local):
    local.purge(local.dropped(local.build("t"), "db.t", purge=True))
    deletes = [target for method, target, _ in local.wire.requests if method == "DELETE"]
    assert len(deletes) == 1 and deletes[0].endswith("_sealed?purgeRequested=false")
    assert local.request("GET", table_path("db.t")).status == 404
