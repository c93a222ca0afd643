"""Other tests trust the synthetic builder, so it answers to PyIceberg here, and to Java in test_java.py."""

import os

import pytest
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.table import StaticTable

from tests.support.synthetic import PLACEHOLDER, SyntheticTable, put_local, remove_local


def on_disk(directory):
    return {str(path): path.stat().st_size for path in directory.rglob("*") if path.is_file()}


def planned(table):
    tasks = StaticTable.from_metadata(table.metadata_location).scan().plan_files()
    return {task.file.file_path: task.file for task in tasks}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_pyiceberg_plans_a_scan_of_the_live_files(tmp_path, version):
    table = SyntheticTable(put_local, tmp_path, version)
    first = table.commit(10, manifests=3, statistics=True)
    second = table.commit(2, delete_files=0 if version == 1 else 2, deleted=first.data_files[:4])

    files = planned(table)

    assert len(first.manifests) == 3
    assert files.keys() == {*first.data_files[4:], *second.data_files}
    assert {(len(file.lower_bounds), file.file_size_in_bytes) for file in files.values()} == {
        (5, len(PLACEHOLDER))
    }
    assert table.files == on_disk(tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_pyiceberg_purges_a_table_to_nothing(tmp_path, version):
    table = SyntheticTable(put_local, tmp_path, version, {"write.metadata.compression-codec": "gzip"})
    first = table.commit(10, manifests=2)
    table.commit(1, delete_files=0 if version == 1 else 2, deleted=first.data_files[:1])

    class OneTable(NoopCatalog):
        def load_table(self, identifier):
            return StaticTable.from_metadata(table.metadata_location)

        def drop_table(self, identifier):
            assert on_disk(tmp_path) == table.files

    MetastoreCatalog.purge_table(OneTable("one"), "any.name")

    assert on_disk(tmp_path) == {}


@pytest.mark.parametrize("clean_up", [False, True])
def test_expiry_removes_files_only_when_asked(tmp_path, clean_up):
    table = SyntheticTable(put_local, tmp_path, remove=remove_local)
    first = table.commit(2, statistics=True)
    table.commit(deleted=first.data_files[:1])

    table.expire_snapshots(clean_up=clean_up)

    expired = [first.data_files[0], first.manifest_list, *first.manifests, *first.statistics]
    assert [os.path.exists(path) for path in expired] == [not clean_up] * 5
    assert list(planned(table)) == first.data_files[1:]
    assert table.files == on_disk(tmp_path)


@pytest.mark.parametrize(("delete_after_commit", "left"), [("false", 6), ("true", 3)])
def test_the_metadata_log_is_trimmed(tmp_path, delete_after_commit, left):
    properties = {
        "write.metadata.previous-versions-max": "2",
        "write.metadata.delete-after-commit.enabled": delete_after_commit,
    }
    table = SyntheticTable(put_local, tmp_path, properties=properties, remove=remove_local)
    for number in range(5):
        table.set_properties({"number": str(number)})

    log = StaticTable.from_metadata(table.metadata_location).metadata.metadata_log

    assert [entry.metadata_file for entry in log] == table.metadata_files[-3:-1]
    assert len(on_disk(tmp_path)) == len(table.metadata_files) == left


def test_new_files_follow_the_location_and_the_write_paths():
    table = SyntheticTable({}.__setitem__, "s3://b/old")
    table.set_location("s3://b/new/")
    moved = table.commit(1)
    table.set_properties({"write.data.path": "s3://b/d", "write.metadata.path": "s3://b/m/"})
    split = table.commit(1)

    written = [*moved.data_files, moved.manifest_list, *split.data_files, split.manifest_list]
    assert [path.rpartition("/")[0] for path in written] == [
        "s3://b/new/data",
        "s3://b/new/metadata",
        "s3://b/d",
        "s3://b/m",
    ]
