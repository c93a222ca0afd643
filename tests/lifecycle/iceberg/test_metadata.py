import gzip
import json
import subprocess
import sys

import pytest
import zstandard

from lifecycle.iceberg import metadata
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import Snapshot, TableFiles, read_metadata, table_files
from tests.support.synthetic import SyntheticTable

MINIMAL = {"format-version": 1, "location": "s3://b/t", "last-updated-ms": 7}
ENCODED = json.dumps(MINIMAL).encode()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_file_is_named_as_it_is_spelled(version, compression):
    store = {}
    properties = {"write.metadata.compression-codec": compression}
    table = SyntheticTable(store.__setitem__, "s3a://b//t%20é/", version, properties, uuid="ABC-1")
    table.commit(2, statistics=True)
    table.commit(1, delete_files=0 if version == 1 else 2)

    assert read_metadata(store[table.metadata_location]) == TableFiles(
        uuid="abc-1",
        location="s3a://b//t%20é/",
        properties=properties,
        gc_enabled=True,
        last_updated_ms=table.metadata["last-updated-ms"],
        snapshots=[
            Snapshot(table.manifest_lists[0], [], 2),
            Snapshot(table.manifest_lists[1], [], 3 if version == 1 else 5),
        ],
        statistics=table.statistics,
        previous=table.metadata_files[:-1],
    )


@pytest.mark.parametrize(
    "rest",
    [
        {},
        {"current-snapshot-id": -1, "encryption-keys": []},
        dict.fromkeys(["table-uuid", "properties", "snapshots", "statistics", "metadata-log"]),
    ],
)
def test_optional_parts_may_be_absent_empty_or_null(rest):
    assert table_files(MINIMAL | rest) == TableFiles(None, "s3://b/t", {}, True, 7, [], [], [])


def test_a_snapshot_may_name_its_manifests_inline_or_both_ways():
    snapshots = [{"manifests": ["/m"]}, {"manifests": []}, {"manifests": ["/m"], "manifest-list": "/l"}]

    assert table_files(MINIMAL | {"snapshots": snapshots}).snapshots == [
        Snapshot(None, ["/m"], None),
        Snapshot(None, [], None),
        Snapshot("/l", ["/m"], None),
    ]


@pytest.mark.parametrize(
    ("value", "enabled"),
    [("true", True), ("TrUe", True), ("false", False), ("1", False), (" true", False), ("", False)],
)
def test_only_true_enables_garbage_collection(value, enabled):
    assert table_files(MINIMAL | {"properties": {"gc.enabled": value}}).gc_enabled is enabled


@pytest.mark.parametrize(
    ("summary", "total"),
    [
        ({"total-data-files": "3"}, 3),
        ({"total-delete-files": "3"}, None),
        ({"total-data-files": "many"}, None),
        ({"total-data-files": "3", "total-delete-files": "-1"}, None),
    ],
)
def test_a_total_that_makes_no_sense_counts_as_absent(summary, total):
    document = MINIMAL | {"snapshots": [{"manifest-list": "/l", "summary": summary}]}

    assert table_files(document).snapshots[0].total_files == total


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format-version": 4, "location": None}, "its format version is 4"),
        ({"format-version": 0}, "its format version is 0"),
        ({"format-version": True}, "not an integer"),
        ({"format-version": None}, 'lacks a "format-version"'),
        ({"encryption-keys": [{"key-id": "k"}]}, "encrypted"),
        ({"properties": {"encryption.key-id": "k"}}, "encrypted"),
        ({"snapshots": [{"manifest-list": "/l", "key-id": "k"}]}, "encrypted"),
        ({"location": ""}, '"location" is empty'),
        ({"table-uuid": 1}, "not a string"),
        ({"properties": {"gc.enabled": False}}, "not a string"),
        ({"snapshots": {}}, "not an array"),
        ({"snapshots": ["/l"]}, "not an object"),
        ({"snapshots": [{}]}, 'lacks a "manifest-list"'),
        ({"snapshots": [{"manifests": [1]}]}, "not a string"),
        ({"snapshots": [{"manifests": [""]}]}, "is empty"),
        ({"current-snapshot-id": 5}, "not among its snapshots"),
        ({"partition-statistics": [{}]}, 'lacks a "statistics-path"'),
        ({"metadata-log": [{"metadata-file": 1}]}, "not a string"),
    ],
)
def test_metadata_that_cannot_be_trusted_is_refused_with_the_cause(change, cause):
    with pytest.raises(Unreadable, match=cause):
        read_metadata(json.dumps(MINIMAL | change).encode())


@pytest.mark.parametrize(
    "content", [ENCODED, gzip.compress(ENCODED), zstandard.compress(ENCODED)], ids=["plain", "gzip", "zstd"]
)
def test_a_file_cut_anywhere_is_refused(content):
    for length in range(len(content)):
        with pytest.raises(Unreadable):
            read_metadata(content[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[]", "not a JSON object"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"location": "\xff"}', "not valid JSON"),
        (gzip.compress(ENCODED)[:-8] + bytes(8), "gzip stream is corrupt"),
        (gzip.compress(b" ") * 17, "more than 16 members"),
    ],
    ids=["array", "deep", "not UTF-8", "checksum", "members"],
)
def test_other_bytes_are_refused(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read_metadata(content)


def test_zstd_frames_are_joined_and_skippable_ones_skipped():
    frames = [
        b"\x50\x2a\x4d\x18\x01\0\0\0x",
        zstandard.compress(ENCODED[:9]),
        zstandard.compress(ENCODED[9:]),
    ]
    assert read_metadata(b"".join(frames)) == table_files(MINIMAL)


def test_gzip_members_are_joined():
    assert read_metadata(gzip.compress(ENCODED[:9]) + gzip.compress(ENCODED[9:])) == table_files(MINIMAL)


@pytest.mark.parametrize("store", [bytes, gzip.compress, zstandard.compress])
def test_the_size_limit_is_exact(monkeypatch, store):
    monkeypatch.setattr(metadata, "MAX_METADATA_BYTES", 1000)

    assert read_metadata(store(ENCODED.ljust(1000))).location == "s3://b/t"
    with pytest.raises(Unreadable, match="the limit of 1,000 bytes"):
        read_metadata(store(ENCODED.ljust(1001)))


def test_reading_metadata_imports_nothing_heavy():
    heavy = "{'pyarrow', 'pyiceberg', 'pydantic', 'rugo'}"
    program = f"import sys, lifecycle.iceberg.metadata; print({heavy} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
