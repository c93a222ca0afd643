import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFile, ManifestEntry, write_manifest
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from lifecycle.iceberg import avro_columns, manifests
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.manifests import Manifest, read_manifest, read_manifest_list
from tests.support.synthetic import (
    COMPRESSORS,
    NULL,
    PRESENT,
    SyntheticTable,
    avro_array,
    avro_bytes,
    avro_container,
    avro_field,
    avro_file,
    avro_long,
    avro_record,
)

UNKNOWN = Manifest("/m.avro", None, None)
FILE_PATH = avro_field(100, "file_path", "string")
MANIFEST_PATH = avro_field(500, "manifest_path", "string")


def build(files, manifests=1, **options):
    """What was stored, the commit, and the manifests that its list names."""
    store = {}
    table = SyntheticTable(store.__setitem__, "s3://b/t", **options)
    commit = table.commit(files, manifests=manifests, write_files=False)
    return store, commit, read_manifest_list(store[commit.manifest_list], files)


def entry_schema(*data_file_fields):
    return avro_record("entry", [avro_field(2, "data_file", avro_record("r2", list(data_file_fields)))])


def block_ends(content):
    """Where the header and each block but the last end."""
    return [found.end() for found in re.finditer(re.escape(content[-16:]), content)][:-1]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("codec", COMPRESSORS)
def test_entries_of_every_status_and_content_are_read(version, codec):
    store = {}
    table = SyntheticTable(store.__setitem__, "s3://b/t", version, codec=codec)
    old = table.commit(["s3a://b//a%20b", "file:/é/../#?"]).data_files
    commit = table.commit(1, delete_files=0 if version == 1 else 1, deleted=old[1:])

    listed = read_manifest_list(store[commit.manifest_list])

    assert [(m.path, m.length) for m in listed] == [(path, len(store[path])) for path in commit.manifests]
    assert [m.entries for m in listed] == ([1, 2] if version == 1 else [1, 1, 2])
    paths = [path for manifest in listed for path in read_manifest(store[manifest.path], manifest)]
    assert paths == commit.data_files + commit.delete_files + old


@pytest.mark.parametrize("codec", ["null", "deflate", "zstandard"])
@pytest.mark.parametrize("block_bytes", [1, 64_000, 10**9])
def test_large_manifests_are_read_in_order_from_several_threads(codec, block_bytes):
    store, commit, listed = build(8000, manifests=4, codec=codec, block_bytes=block_bytes)

    with ThreadPoolExecutor(4) as pool:
        pages = pool.map(lambda manifest: read_manifest(store[manifest.path], manifest), listed)

    assert [path for page in pages for path in page] == commit.data_files


def test_more_entries_than_one_batch_of_the_decoder_holds_are_all_read():
    paths = [f"/{number}" for number in range(70_000)]
    content = avro_file(entry_schema(FILE_PATH), map(avro_bytes, paths))

    assert read_manifest(content, UNKNOWN) == paths


# Cuts


@pytest.mark.parametrize("known", ["length", "entries"])
def test_a_manifest_cut_at_any_byte_is_refused(known):
    store, _, (manifest,) = build(4, block_bytes=1)
    expected = UNKNOWN._replace(**{known: getattr(manifest, known)})
    content = store[manifest.path]

    assert len(read_manifest(content, expected)) == 4
    for length in range(4, len(content)):
        with pytest.raises(Unreadable, match="it is cut short"):
            read_manifest(content[:length], expected)


def test_a_manifest_with_more_entries_than_listed_is_refused():
    store, _, (manifest,) = build(4)

    with pytest.raises(Unreadable, match="it has 4 entries, and its manifest list says 3"):
        read_manifest(store[manifest.path], manifest._replace(entries=3, length=10))


@pytest.mark.parametrize("entries", [1, 9])
def test_a_miscount_is_no_damage_when_every_byte_is_there(entries):
    store, commit, (manifest,) = build(4)

    assert read_manifest(store[manifest.path], manifest._replace(entries=entries)) == commit.data_files


def test_a_stale_length_is_no_damage_when_every_entry_is_there():
    store, commit, (manifest,) = build(4)

    assert read_manifest(store[manifest.path], manifest._replace(length=10**6)) == commit.data_files


def test_a_manifest_may_be_empty_only_if_its_list_says_so():
    content = avro_file(entry_schema(FILE_PATH), [])

    assert read_manifest(content, Manifest("/m", len(content), 0)) == []
    with pytest.raises(Unreadable, match="it ends after its header"):
        read_manifest(content, UNKNOWN)


@pytest.mark.parametrize("block_bytes", [64_000, 16_000])
def test_a_list_cut_between_any_two_blocks_is_refused(block_bytes):
    store, commit, _ = build(1500, manifests=1500, block_bytes=block_bytes)
    content = store[commit.manifest_list]

    assert len(block_ends(content)) >= 3
    for length in block_ends(content):
        with pytest.raises(Unreadable, match="of its snapshot's 1,500 files"):
            read_manifest_list(content[:length], 1500)
    assert len(read_manifest_list(content, 1501)) == 1500


@pytest.mark.parametrize(("block_bytes", "blocks_left"), [(1, 2), (8150, 1)], ids=["1", "100"])
def test_a_cut_list_is_refused_when_its_writer_fills_blocks_by_count(block_bytes, blocks_left):
    counts = [avro_field(number, f"count{number}", "int") for number in (504, 505, 506)]
    record = avro_bytes("/" * 77) + avro_long(1) + avro_long(0) + avro_long(0)
    content = avro_file(avro_record("r", [MANIFEST_PATH, *counts]), [record] * 150, block_bytes=block_bytes)

    with pytest.raises(Unreadable, match="it is cut short"):
        read_manifest_list(content[: block_ends(content)[blocks_left]], 150)


@pytest.mark.parametrize("total_files", [None, 0, 9, 11])
def test_totals_that_have_drifted_do_not_refuse_a_whole_list(total_files):
    store, commit, listed = build(10, manifests=3)

    assert read_manifest_list(store[commit.manifest_list], total_files) == listed


# Schemas


def test_fields_are_found_by_id_whatever_they_are_called():
    schema = entry_schema(avro_field(143, "file_path", "string"), avro_field(100, "renamed", "string"))

    assert read_manifest(avro_file(schema, [avro_bytes("/no") + avro_bytes("/yes")]), UNKNOWN) == ["/yes"]


@pytest.mark.parametrize("spelling", ["files_count", "data_files_count"])
def test_fields_without_ids_are_found_by_name(spelling):
    counts = [{"name": f"{status}_{spelling}", "type": "int"} for status in ("added", "existing", "deleted")]
    schema = avro_record("r", [*counts, {"name": "manifest_path", "type": "string"}])
    record = avro_long(1) + avro_long(2) + avro_long(4) + avro_bytes("/m")

    assert read_manifest_list(avro_file(schema, [record])) == [Manifest("/m", None, 7)]


def test_counts_that_format_1_leaves_out_are_unknown():
    counts = [avro_field(number, f"count{number}", "int", optional=True) for number in (504, 505, 506)]
    record = avro_bytes("/m") + PRESENT + avro_long(1) + NULL + NULL
    content = avro_file(avro_record("r", [MANIFEST_PATH, *counts]), [record] * 2, block_bytes=1)

    assert read_manifest_list(content, 50) == [Manifest("/m", None, None)] * 2


def test_only_a_key_with_bytes_in_it_marks_a_manifest_as_encrypted():
    schema = avro_record("r", [MANIFEST_PATH, avro_field(519, "key_metadata", "bytes", optional=True)])
    plain = [avro_bytes("/a") + NULL, avro_bytes("/b") + PRESENT + avro_bytes(b"")]

    assert [manifest.path for manifest in read_manifest_list(avro_file(schema, plain))] == ["/a", "/b"]
    with pytest.raises(Unreadable, match="an encrypted manifest, /c"):
        read_manifest_list(avro_file(schema, [*plain, avro_bytes("/c") + PRESENT + avro_bytes(b"\xff")]))


FIXED = {"type": "fixed", "name": "pair", "namespace": "one", "size": 2}


@pytest.mark.parametrize(
    ("kind", "encoded"),
    [
        ({"type": "long", "logicalType": "timestamp-nanos"}, avro_long(2**62)),
        ({"type": "fixed", "name": "d", "size": 20, "logicalType": "decimal", "precision": 45}, bytes(20)),
        ({"type": "enum", "name": "e", "symbols": ["a", "b"]}, avro_long(1)),
        ({"type": "map", "values": "double"}, avro_array([avro_bytes("key") + bytes(8)])),
        ({"type": "array", "items": "float"}, avro_long(-2) + avro_long(8) + bytes(8) + avro_long(0)),
        (["boolean", "null"], avro_long(0) + b"\1"),
        (["null", avro_record("nothing", [])], PRESENT),
        ("null", b""),
        (avro_record("one.r", [avro_field(7, "a", FIXED), avro_field(8, "b", "pair")]), b"aabb"),
        (avro_record("two.r", [avro_field(7, "a", FIXED), avro_field(8, "b", "one.pair")]), b"aabb"),
        (avro_record("r102", [avro_field(100, "file_path", "string")]), avro_bytes("/a partition value")),
    ],
)
def test_any_type_may_lie_around_the_path(kind, encoded):
    content = avro_file(
        entry_schema(avro_field(102, "partition", kind), FILE_PATH), [encoded + avro_bytes("/f")] * 2
    )

    assert read_manifest(content, UNKNOWN) == ["/f", "/f"]


def doubling(levels):
    """A short schema that is enormous once its named types are spelled out."""
    if not levels:
        return avro_record("level0", [avro_field(1, "a", "long")])
    fields = [avro_field(1, "a", doubling(levels - 1)), avro_field(2, "b", f"level{levels - 1}")]
    return avro_record(f"level{levels}", fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ([], "no file_path"),
        ([FILE_PATH, FILE_PATH], "more than one file_path"),
        ([avro_field(100, "file_path", "long")], "not of type string"),
        ([avro_field(9, "x", "undefined"), FILE_PATH], "no valid Avro schema"),
        ([avro_field(9, "x", FIXED | {"size": -1}), FILE_PATH], "no valid Avro schema"),
        ([avro_field(9, "x", ["long", "string"]), FILE_PATH], "union"),
        ([avro_field(9, "x", {"type": "array", "items": "null"}), FILE_PATH], "hold nothing"),
        ([avro_field(9, "x", "r2", optional=True), FILE_PATH], "too deeply nested"),
        ([avro_field(9, "x", doubling(14)), FILE_PATH], "too large"),
        ([FILE_PATH | {"doc": "x" * 2**18}], "larger than the limit"),
    ],
)
def test_a_schema_that_is_wrong_or_would_hang_the_decoder_is_refused(fields, cause):
    with pytest.raises(Unreadable, match=cause):
        read_manifest(avro_file(entry_schema(*fields), [avro_long(2**62)]), UNKNOWN)


def test_a_list_and_a_manifest_are_not_taken_for_each_other():
    store, commit, (manifest,) = build(1)

    with pytest.raises(Unreadable, match="no file_path"):
        read_manifest(store[commit.manifest_list], UNKNOWN)
    with pytest.raises(Unreadable, match="no manifest_path"):
        read_manifest_list(store[manifest.path])


# Corruption


@pytest.mark.parametrize(
    ("count", "data", "cause"),
    [
        (1, avro_bytes("/a") * 2, "corrupt"),
        (3, avro_bytes("/a") * 2, "corrupt"),
        (0, avro_bytes("/a"), "corrupt"),
        (-1, avro_bytes("/a"), "negative size"),
        (2**40, avro_bytes("/a"), "more than the limit"),
        (1, avro_long(2**40) + b"/a", "corrupt"),
        (1, avro_long(-2) + b"/a", "corrupt"),
        (1, avro_bytes(b"/\xff"), "corrupt"),
        (1, avro_bytes(""), "has no path"),
    ],
)
@pytest.mark.parametrize("codec", ["null", "deflate", "zstandard"])
def test_a_block_that_is_not_what_it_says_is_refused(codec, count, data, cause):
    blocks = [(1, COMPRESSORS[codec](avro_bytes("/first"))), (count, COMPRESSORS[codec](data))]

    with pytest.raises(Unreadable, match=cause):
        read_manifest(avro_container(entry_schema(FILE_PATH), blocks, codec), UNKNOWN)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_an_empty_block_does_not_end_the_file(codec):
    compress = COMPRESSORS[codec]
    blocks = [(1, compress(avro_bytes("/a"))), (0, compress(b"")), (1, compress(avro_bytes("/b")))]

    assert read_manifest(avro_container(entry_schema(FILE_PATH), blocks, codec), UNKNOWN) == ["/a", "/b"]


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "snappy", "zstandard"])
def test_a_compressed_stream_cut_anywhere_is_refused(codec):
    stored = COMPRESSORS[codec](avro_bytes("/data/file.parquet"))

    for length in range(len(stored)):
        with pytest.raises(Unreadable, match="corrupt"):
            read_manifest(avro_container(entry_schema(FILE_PATH), [(1, stored[:length])], codec), UNKNOWN)


def test_a_snappy_block_must_match_its_checksum():
    stored = COMPRESSORS["snappy"](avro_bytes("/mine")).replace(b"mine", b"hers")

    with pytest.raises(Unreadable, match="checksum"):
        read_manifest(avro_container(entry_schema(FILE_PATH), [(1, stored)], "snappy"), UNKNOWN)


def test_a_snappy_block_must_hold_as_much_as_it_declares():
    stored = b"\x20" + COMPRESSORS["snappy"](avro_bytes("/mine"))[1:]

    with pytest.raises(Unreadable, match="corrupt"):
        read_manifest(avro_container(entry_schema(FILE_PATH), [(1, stored)], "snappy"), UNKNOWN)


def test_a_wrong_sync_marker_or_trailing_bytes_are_refused():
    store, _, (manifest,) = build(3, block_bytes=1)
    content = store[manifest.path]

    for end in [*block_ends(content), len(content)]:
        with pytest.raises(Unreadable, match="sync marker"):
            read_manifest(content[: end - 1] + bytes([content[end - 1] ^ 1]) + content[end:], manifest)
    with pytest.raises(Unreadable):
        read_manifest(content + bytes(40), manifest)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"AGS1" + bytes(40), "not an Avro file"),
        (b"Obj\1" + bytes(17), "no schema"),
        (b"Obj\1" + b"\xff" * 40, "a number does not end"),
        (b"Obj\1" + avro_long(2**40) + bytes(40), "header is corrupt"),
        (avro_container(entry_schema(FILE_PATH), [(1, b"?")], "xz"), "compressed with 'xz'"),
    ],
    ids=["empty", "encrypted", "no schema", "endless number", "endless header", "xz"],
)
def test_what_is_not_a_known_kind_of_avro_is_refused(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read_manifest(content, UNKNOWN)


# Limits


def test_the_limit_on_stored_size_is_exact(monkeypatch):
    content = avro_file(entry_schema(FILE_PATH), [avro_bytes("/a")])

    monkeypatch.setattr(manifests, "MAX_MANIFEST_BYTES", len(content))
    assert read_manifest(content, UNKNOWN) == ["/a"]
    monkeypatch.setattr(manifests, "MAX_MANIFEST_BYTES", len(content) - 1)
    with pytest.raises(Unreadable, match="larger than the limit"):
        read_manifest(content, UNKNOWN)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_blocks_that_together_pass_the_limit_are_refused(monkeypatch, codec):
    monkeypatch.setattr(avro_columns, "MAX_INFLATED_BYTES", 10_000)
    schema, record = entry_schema(FILE_PATH), avro_bytes("/" * 990)

    assert len(read_manifest(avro_file(schema, [record] * 10, codec, block_bytes=1), UNKNOWN)) == 10
    with pytest.raises(Unreadable, match="it inflates past the limit of 10,000 bytes"):
        read_manifest(avro_file(schema, [record] * 11, codec, block_bytes=1), UNKNOWN)


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "snappy", "zstandard"])
def test_a_bomb_is_refused_before_it_fills_memory(monkeypatch, codec):
    monkeypatch.setattr(avro_columns, "MAX_INFLATED_BYTES", 2**20)
    size = 2**25 if codec == "bzip2" else 2**27
    content = avro_container(entry_schema(FILE_PATH), [(1, COMPRESSORS[codec](bytes(size)))], codec)

    tracemalloc.start()
    try:
        with pytest.raises(Unreadable, match="it inflates past the limit"):
            read_manifest(content, UNKNOWN)
        assert tracemalloc.get_traced_memory()[1] < size * 0.6
    finally:
        tracemalloc.stop()


def test_a_manifest_that_pyiceberg_wrote_is_read(tmp_path):
    """It has a block for each entry, and stray bytes after each deflate stream."""
    paths = [f"s3://b/t/{number}/{'x' * number}.parquet" for number in range(200)]
    output = PyArrowFileIO().new_output(str(tmp_path / "m.avro"))
    with write_manifest(2, UNPARTITIONED_PARTITION_SPEC, Schema(), output, 1, "deflate") as writer:
        for path in paths:
            file = DataFile.from_args(
                content=0,
                file_path=path,
                file_format="PARQUET",
                partition=Record(),
                record_count=1,
                file_size_in_bytes=1,
            )
            writer.add_entry(ManifestEntry.from_args(status=1, snapshot_id=1, data_file=file))

    assert read_manifest((tmp_path / "m.avro").read_bytes(), Manifest("/m", None, 200)) == paths
