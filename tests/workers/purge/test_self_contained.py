"""A large table is planned from a listing where that gives what a walk would, and only there."""

import json
import os
import time
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.synthetic import SyntheticTable, put_local
from tests.workers.purge.lake import Crash, Lake, crash, kept
from workers.planner import self_contained

SHORT_LOG = {"write.metadata.previous-versions-max": "6"}


@pytest.fixture
def short_is_long(monkeypatch):
    monkeypatch.setattr(self_contained, "LONG_HISTORY", 3)


@pytest.fixture
def versioned(open_lake, minio):
    return open_lake(minio=minio, bucket=minio.make_bucket(versioned=True))


def commit(table, times):
    return [table.commit(1) for _ in range(times)]


def long_table(lake, **properties):
    table = lake.build("t", properties=SHORT_LOG | properties)
    commit(table, 8)
    return table


def as_a_walk_would(lake, deletion_id):
    """Checks a dry run, and then the purge's receipt, against the plan that reading all files gives."""
    with mock.patch.object(self_contained.SelfContainedCheck, "is_worthwhile", return_value=False):
        plan = lake.dry_run(deletion_id).ok()
    assert lake.dry_run(deletion_id).ok() == plan
    receipt = lake.purge(deletion_id)
    assert (receipt["files_deleted"], receipt["bytes_deleted"]) == (plan["files"], plan["bytes"])
    assert (receipt["kept"], receipt["notes"]) == (plan["kept"], plan["notes"])
    return receipt


def test_an_indexed_table_is_read_one_metadata_file_in_a_hundred(local):
    table = local.build("t")
    commit(table, 320)
    deletion_id = local.dropped(table)
    local.index()
    local.tap.reads.clear()
    hops = {*table.metadata_files[::-100], table.metadata_files[0]}
    assert local.dry_run(deletion_id).ok()["files"] == len(table.files)
    assert set(local.tap.reads) == {*hops, *table.manifest_lists, *table.manifests}
    local.tap.reads.clear()
    assert (local.purge(deletion_id)["outcome"], local.files(), local.directories()) == (
        "erased",
        set(),
        set(),
    )
    assert set(local.tap.reads) == {*hops, table.manifest_lists[-1]}


def test_the_manifests_of_a_large_table_are_not_read_again_once_it_is_indexed(local):
    table = local.build("t", self_contained.MANY_FILES)
    deletion_id = local.dropped(table)
    local.index()
    local.tap.reads.clear()
    assert (local.purge(deletion_id)["outcome"], local.files()) == ("erased", set())
    assert set(local.tap.reads) == {*table.metadata_files, *table.manifest_lists}


@pytest.mark.usefixtures("short_is_long")
class TestWithAShortLog:
    def test_one_that_was_indexed_while_live_has_only_its_last_commit_read(self, lake):
        table = lake.publish("db.t", long_table(lake))
        lake.index()
        last = table.commit(1)
        lake.point_at("db.t", table)
        deletion_id = lake.drop("db.t")
        lake.tap.reads.clear()
        assert (lake.purge(deletion_id)["outcome"], lake.files()) == ("erased", set())
        assert {path for path in lake.tap.reads if path.endswith(".avro")} == {
            last.manifest_list,
            *last.manifests,
        }

    def test_a_dry_run_still_tells_orphans_from_data(self, local):
        table = long_table(local)
        local.add("t/data/orphan.parquet")
        going = {g["role"]: g["files"] for g in local.dry_run(local.dropped(table)).ok()["going"]}
        assert (going["data"], going["orphan"]) == (len(table.data_files), 1)

    def test_no_file_goes_before_those_that_it_names(self, local):
        table = long_table(local)
        commit(table, 8)
        batches = []
        local.tap.instead["delete"] = lambda real, paths: (batches.append(paths), real(paths))
        local.purge(local.dropped(table))
        versions = table.metadata_files
        expected = [table.data_files, table.manifests, table.manifest_lists]
        expected += [versions[:5], versions[5:11], versions[11:17], versions[17:]]
        assert batches == list(map(sorted, expected))

    @pytest.mark.parametrize("batch", [1, 2, 3, 4, 6])
    def test_after_a_crash_the_rest_is_found_even_where_orphans_must_stay(self, local, batch):
        deletion_id, before = local.dropped(long_table(local)), local.sizes()
        local.tap.before("delete", crash, call=batch)
        with pytest.raises(Crash):
            local.attempt(deletion_id)
        stranger = SyntheticTable(put_local, local.at("t"))
        stranger.commit(1)
        local.recover(deletion_id)
        assert local.files() == set(stranger.files)
        assert local.receipt(deletion_id)["files_deleted"] == len(before)

    def test_files_in_a_write_path_that_only_skipped_versions_had_are_erased(self, lake):
        table = long_table(lake)
        table.set_properties({"write.data.path": lake.at("for-a-while")})
        table.commit(2)
        table.set_properties({"write.data.path": None})
        table.commit(1, keep_previous_manifests=False)
        table.expire_snapshots()
        commit(table, 6)
        assert (as_a_walk_would(lake, lake.dropped(table))["outcome"], lake.files()) == ("erased", set())

    @pytest.mark.parametrize("expired", [False, True])
    def test_an_import_is_reported_even_if_only_skipped_versions_name_it(self, local, expired):
        table = long_table(local)
        table.commit(local.add("imported/a.parquet"), write_files=False)
        table.commit(1, keep_previous_manifests=False)
        if expired:
            table.expire_snapshots()
        commit(table, 8)
        deletion_id = local.dropped(table)
        local.index()
        assert kept(as_a_walk_would(local, deletion_id)) == {"outside-table": 1}

    def test_a_file_that_another_table_has_imported_stays_and_no_other(self, lake):
        table = long_table(lake)
        borrower = lake.publish("db.borrower", lake.borrower(table.data_files[:1]))
        assert kept(as_a_walk_would(lake, lake.dropped(table))) == {"shared": 1}
        lake.assert_whole("db.borrower", borrower)

    def test_a_file_that_is_imported_during_the_purge_stays(self, local):
        table, local.tap.batch_size = long_table(local), 2
        borrower = local.borrower([max(table.data_files)])
        local.tap.before("delete", lambda: local.publish("db.borrower", borrower))
        assert kept(local.purge(local.dropped(table))) == {"shared": 1}
        local.assert_whole("db.borrower", borrower)

    def test_a_table_of_another_catalog_in_its_location_loses_nothing(self, local):
        table, stranger = long_table(local), local.build("t")
        as_a_walk_would(local, local.dropped(table))
        assert local.files() == set(stranger.files)

    def test_a_commit_in_another_catalog_blocks(self, local):
        table = long_table(local)
        deletion_id = local.dropped(table)
        commit(table, 2)
        assert "lives on in another" in local.blocked(deletion_id)

    @pytest.mark.parametrize("damage", ["missing", "empty"])
    @pytest.mark.parametrize("kind", ["manifest_lists", "manifests"])
    def test_a_file_that_the_current_snapshot_has_lost_since_it_was_indexed_blocks(self, local, kind, damage):
        table = long_table(local)
        deletion_id, lost = local.dropped(table), getattr(table, kind)[-1]
        local.index()
        local.remove(lost) if damage == "missing" else local.put(lost, b"")
        assert lost in local.blocked(deletion_id)

    def test_a_file_behind_a_delete_marker_is_lost(self, versioned):
        table = long_table(versioned)
        deletion_id = versioned.dropped(table)
        versioned.index()
        versioned.remove(table.manifests[0])
        assert "it is missing" in versioned.blocked(deletion_id)

    def test_versions_behind_delete_markers_do_not_make_it_read_the_table(self, versioned):
        table = long_table(versioned, **{"write.metadata.delete-after-commit.enabled": "true"})
        deletion_id = versioned.dropped(table)
        versioned.index()
        versioned.tap.reads.clear()
        assert versioned.attempt(deletion_id).state == "succeeded"
        assert not versioned.tap.reads.keys() & set(table.manifests)
        assert "Versions" not in versioned.minio.client.list_object_versions(Bucket=versioned.bucket)

    def test_a_manifest_list_that_is_newer_than_the_purge_stays(self, local):
        table, newer = long_table(local), local.at("t/metadata/snap-1-of-another-catalog.avro")
        local.put(newer, local.get(table.manifest_lists[0]))
        os.utime(newer, (time.time() + 3600,) * 2)
        assert kept(as_a_walk_would(local, local.dropped(table))) == {"newer-than-purge": 1}

    def test_a_skipped_version_that_another_table_has_overwritten_stays(self, local):
        table = long_table(local)
        reused = table.metadata_files[-3]
        commit(table, 1)
        stranger = SyntheticTable(put_local, local.at("t"))
        stranger.commit(1)
        for path in stranger.metadata_files:
            os.replace(path, reused)
        local.touch([reused])
        as_a_walk_would(local, local.dropped(table))
        assert local.files() == {reused, *stranger.files} - set(stranger.metadata_files)

    def test_a_corrupt_manifest_that_the_index_has_not_read_blocks(self, local):
        table = long_table(local)
        local.put(table.manifests[0], b"Obj\1 and no more")
        assert table.manifests[0] in local.blocked(local.dropped(table))

    def test_a_version_of_another_table_in_the_log_stays(self, local):
        table = long_table(local)
        oldest = table.metadata["metadata-log"][0]["metadata-file"]
        other = {"table-uuid": "00000000-0000-4000-8000-000000000000"}
        local.put(oldest, json.dumps(json.loads(local.get(oldest)) | other).encode())
        as_a_walk_would(local, local.dropped(table))
        assert oldest in local.files()

    def test_data_stays_with_gc_disabled(self, local):
        table = long_table(local, **{"gc.enabled": "false"})
        as_a_walk_would(local, local.dropped(table))
        assert local.files() == set(table.data_files)

    def test_its_own_file_goes_even_if_storage_dates_it_after_the_purge(self, local):
        table = long_table(local)
        os.utime(table.data_files[0], (time.time() + 3600,) * 2)
        assert (local.purge(local.dropped(table))["outcome"], local.files()) == ("erased", set())


CHANGES = {
    "append": lambda lake, table: table.commit(1),
    "overwrite": lambda lake, table: table.commit(1, keep_previous_manifests=False, statistics=True),
    "import": lambda lake, table: table.commit(lake.add(f"in/{len(table.files)}"), write_files=False),
    "expire": lambda lake, table: table.expire_snapshots(),
    "clean up": lambda lake, table: table.expire_snapshots(clean_up=True),
    "write elsewhere": lambda lake, table: (
        table.set_properties({"write.data.path": lake.at("d")}),
        table.commit(1),
        table.set_properties({"write.data.path": None}),
    ),
    "orphan": lambda lake, table: lake.add(f"t/data/{len(table.files)}"),
    "half a list": lambda lake, table: lake.add("t/metadata/snap-1-x.avro"),
    "stray": lambda lake, table: lake.add("t/README"),
}


@settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(sorted(CHANGES)), max_size=5), st.integers(0, 9), st.booleans())
def test_any_history_purges_as_a_walk_would(tmp_path_factory, changes, later_commits, is_indexed):
    with (
        mock.patch.object(self_contained, "LONG_HISTORY", 1),
        Lake(tmp_path_factory.mktemp("lake").resolve()) as lake,
    ):
        table = lake.build("t", properties=SHORT_LOG)
        for change in changes:
            CHANGES[change](lake, table)
        commit(table, later_commits)
        deletion_id = lake.dropped(table)
        if is_indexed:
            lake.index()
        as_a_walk_would(lake, deletion_id)
