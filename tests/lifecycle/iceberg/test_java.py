"""The readers against tables that Java wrote, with PyIceberg as a second opinion."""

import re
from pathlib import Path

import pyarrow
import pytest
from pyiceberg.avro.codecs import KNOWN_CODECS
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.types import LongType
from pyiceberg.utils.schema_conversion import LOGICAL_FIELD_TYPE_MAPPING

from lifecycle.iceberg.avro_container import open_container
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.manifests import Manifest, read_manifest, read_manifest_list
from lifecycle.iceberg.metadata import read_metadata
from tests.support.java import run_java, write_java_tables
from tests.support.synthetic import SyntheticTable, put_local


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return write_java_tables(tmp_path_factory.mktemp("java"))


def read(path):
    return Path(path).read_bytes()


def files_under(directory):
    return {str(path) for path in Path(directory).rglob("*") if path.is_file()}


def snapshots_of(table):
    return read_metadata(read(table["metadata_location"])).snapshots


def manifests_of(snapshot, read=read):
    if snapshot.manifest_list is None:
        return [Manifest(path, None, None) for path in snapshot.manifests]
    return read_manifest_list(read(snapshot.manifest_list), snapshot.total_files)


def reachable(metadata_location, stored, read=read):
    """Those of the stored files that any version of the table names."""
    found, pending = set(), [metadata_location]
    for location in pending:
        if location in found or location not in stored:
            continue
        files = read_metadata(read(location))
        found.update([location], files.statistics)
        pending += files.previous
        for snapshot in files.snapshots:
            if snapshot.manifests or snapshot.manifest_list in stored:
                found.add(snapshot.manifest_list)
                for manifest in manifests_of(snapshot, read):
                    found.update([manifest.path], read_manifest(read(manifest.path), manifest))
    return found & stored


class Snappy:
    """PyIceberg's codec needs a library that nothing else here does."""

    @staticmethod
    def decompress(block):
        size_bytes = re.match(rb"[\x80-\xff]*.", block, re.DOTALL)[0]
        size = sum(byte % 128 * 128**place for place, byte in enumerate(size_bytes))
        return pyarrow.decompress(block[:-4], size, "snappy", asbytes=True)


def read_with_pyiceberg(path, *field_ids):
    with AvroFile(PyArrowFileIO().new_input(path)) as file:
        accessors = [file.schema.accessor_for_field(field_id) for field_id in field_ids]
        return [tuple(accessor.get(record) for accessor in accessors) for record in file]


def test_the_readers_agree_with_pyiceberg_on_every_list_and_manifest(tables, monkeypatch):
    monkeypatch.setitem(KNOWN_CODECS, "snappy", Snappy)
    # PyIceberg does not know this type, which a partition may have.
    monkeypatch.setitem(LOGICAL_FIELD_TYPE_MAPPING, ("timestamp-nanos", "long"), LongType())
    compared = set()
    for name, table in tables.items():
        for path in Path(table["location"]).rglob("*.avro"):
            if path.name.startswith("snap-"):
                theirs = read_with_pyiceberg(str(path), 500, 501, 504, 505, 506)
                assert read_manifest_list(read(path)) == [(*row[:2], sum(row[2:])) for row in theirs], name
            else:
                theirs = [file_path for (file_path,) in read_with_pyiceberg(str(path), 100)]
                assert read_manifest(read(path), Manifest(str(path), None, len(theirs))) == theirs, name
            compared.add(open_container(read(path)).codec)

    assert compared == {"null", "deflate", "snappy", "zstandard"}


def test_every_file_that_java_wrote_is_reached(tables):
    for name, table in tables.items():
        stored = files_under(table["location"])
        assert stored and reachable(table["metadata_location"], stored) == stored, name


def test_every_object_that_java_wrote_to_s3_is_reached(minio):
    bucket = minio.make_bucket()
    tables = write_java_tables(f"s3://{bucket}/java", minio)
    pages = minio.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
    keys = {f"s3://{bucket}/{item['Key']}": item["Key"] for page in pages for item in page["Contents"]}
    stored = {
        location: minio.client.get_object(Bucket=bucket, Key=key)["Body"].read()
        for location, key in keys.items()
    }

    reached = [reachable(table["metadata_location"], set(stored), stored.get) for table in tables.values()]

    assert set().union(*reached) == set(stored)


def test_the_fixtures_are_what_their_names_say(tables):
    def metadata(name):
        return read_metadata(read(tables[name]["metadata_location"]))

    def entries(name):
        listed = manifests_of(metadata(name).snapshots[-1])
        return [path for manifest in listed for path in read_manifest(read(manifest.path), manifest)]

    vectors = [path for path in entries("deletion_vectors") if path.endswith(".puffin")]
    assert (len(vectors), len(set(vectors))) == (3, 1)
    assert len(entries("position_deletes")) == len(entries("equality_deletes")) == 3
    assert (
        len(entries("rewritten_manifests")),
        metadata("rewritten_manifests").snapshots[-1].total_files,
    ) == (3, 2)
    assert [len(snapshot.manifests) for snapshot in metadata("inline_manifests").snapshots] == [1, 2]
    assert len(metadata("statistics").statistics) == 2
    assert len(metadata("expired_snapshots").snapshots) == 1
    assert len(metadata("long_history").previous) == 2
    assert read(tables["gzip_metadata"]["metadata_location"]).startswith(b"\x1f\x8b")
    assert any("/city=50%25%2B%231%3F/" in path for path in entries("object_storage"))
    assert entries("emptied") == []


def test_a_cut_between_any_two_of_javas_blocks_is_noticed(tables):
    appended, rewritten = snapshots_of(tables["several_blocks"])
    (manifest,) = manifests_of(appended)

    for path, reader, expected in [
        (manifest.path, read_manifest, manifest),
        (rewritten.manifest_list, read_manifest_list, rewritten.total_files),
    ]:
        content = read(path)
        starts = [start for _, start, _, _ in open_container(content).blocks]
        assert len(starts) > 1
        for start in starts:
            with pytest.raises(Unreadable, match="it is cut short"):
                reader(content[:start], expected)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_java_purges_a_synthetic_table_to_nothing(tmp_path, version):
    table = SyntheticTable(put_local, tmp_path, version)
    first = table.commit(10, manifests=2, statistics=True, inline_manifests=version == 1)
    table.commit(1, delete_files=0 if version == 1 else 2, deleted=first.data_files[:1])
    assert files_under(tmp_path) == set(table.files)

    run_java("icebin.DropTableData", table.metadata_location)

    assert files_under(tmp_path) == set()
