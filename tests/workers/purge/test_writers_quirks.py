"""What real writers and maintenance leave behind blocks no purge, and real doubt still keeps files."""

import codecs
import gzip
import json

import pytest
import zstandard

from tests.workers.purge.lake import Crash, crash, kept

STUB = json.dumps({"properties": {"bigquery-table-id": "p.d.t"}, "current-snapshot-id": -1}).encode()
PLACEHOLDERS = [STUB, gzip.compress(STUB), b"", b"\n", b"{}", b'{"format-version": 2, "snapshots": []}']


def pooled(lake):
    """Nothing is swept in these write paths, so only reading the table finds its files."""
    return {"write.data.path": lake.at("d"), "write.metadata.path": lake.at("m")}


def log_of(*locations):
    return {"metadata-log": [{"timestamp-ms": 1, "metadata-file": location} for location in locations]}


def amend(lake, location, fields):
    lake.put(location, json.dumps(json.loads(lake.get(location)) | fields).encode())


def assert_erased(lake, table):
    receipt = lake.purge(lake.dropped(table))
    assert (receipt["outcome"], lake.files()) == ("erased", set())
    return receipt


# The metadata log.


def test_a_log_that_lists_its_own_file_repeats_entries_or_loops(local):
    for logs in [
        {0: [0], 1: [0, 1], 2: [0, 1, 2]},
        {2: [1], 1: [0], 0: [2]},
        {2: [0, 0, 1, 1], 0: [1]},
    ]:
        table = local.build("t", properties=pooled(local))
        table.commit(1)
        files = table.metadata_files
        for version, log in logs.items():
            amend(local, files[version], log_of(*(files[n] for n in log), f"file://{files[version]}"))
        assert_erased(local, table)


@pytest.mark.parametrize("quirk", ["lists itself", "is listed by its parent"])
def test_a_loop_does_not_hide_commits_in_another_catalog(local, quirk):
    table = local.build("t")
    deletion, last = local.dropped(table), table.metadata_location
    earlier = table.metadata["last-updated-ms"] - 60_000
    amend(local, last, {"last-updated-ms": earlier - 1})
    table.commit(1)
    amend(local, child := table.metadata_location, {"last-updated-ms": earlier})
    amend(local, *((child, log_of(last, child)) if quirk == "lists itself" else (last, log_of(child))))
    assert "lives on in another" in local.blocked(deletion)


def test_a_log_from_before_a_migration_is_reported(local):
    table = local.build("t")
    local.rewrite(table, log_of("hdfs://old/t/metadata/v1.metadata.json", *table.metadata_files[:-1]))
    assert (kept(local.purge(local.dropped(table))), local.files()) == ({"outside-roots": 1}, set())


# Encodings.


def with_odd_properties(text):
    document = json.loads(text)
    document["properties"] |= {"retries": 3, "comment": None}
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (zstandard.compress, ".zstd.metadata.json"),
        (zstandard.ZstdCompressor(write_content_size=False).compress, ".metadata.json.zstd"),
        (lambda text: gzip.compress(codecs.BOM_UTF8 + text), ".metadata.json.gz"),
        (lambda text: codecs.BOM_UTF8 + text, ".metadata.json"),
        (with_odd_properties, ".gz.metadata.json"),
    ],
    ids=["zstd", "streamed zstd", "gzip", "byte order mark", "odd properties"],
)
def test_metadata_is_read_whatever_its_encoding_and_name(local, encode, suffix):
    table = local.build("t", properties={"write.data.path": local.at("d")})
    table.commit(1, keep_previous_manifests=False)
    table.expire_snapshots()
    local.put(local.at(f"t/metadata/failed-commit{suffix}"), encode(local.get(table.metadata_files[0])))
    deletion = local.dropped(table)
    for location in table.metadata_files:
        local.put(location, encode(local.get(location)))
    assert (local.purge(deletion)["outcome"], local.files()) == ("erased", set())


def test_a_table_with_zstd_metadata_is_registered_restored_and_guarded(local):
    table = local.build("t")
    borrower = local.borrower(table.data_files[:1])
    location = local.at("borrower/metadata/00009.zstd.metadata.json")
    local.put(location, zstandard.compress(local.get(borrower.metadata_location)))
    local.register("db.borrower", location).ok()
    assert local.restore(local.drop("db.borrower")).ok()["inspection"]["damaged_files"] == 0
    assert kept(local.purge(local.dropped(table))) == {"shared": 1}


# Stubs.


@pytest.mark.parametrize("in_the_log", [False, True])
def test_stubs_and_version_hints_are_orphans(local, in_the_log):
    table = local.build("t")
    stubs = [local.at(f"t/metadata/v{number}.metadata.json") for number in range(len(PLACEHOLDERS))]
    for location, content in zip(stubs, PLACEHOLDERS, strict=True):
        local.put(location, content)
    local.add("t/metadata/version-hint.text", "t/data/orphan")
    if in_the_log:
        local.rewrite(table, log_of(*stubs, *table.metadata_files[:-1]))
    assert assert_erased(local, table)["notes"] == []


def test_the_file_of_a_create_that_found_the_name_taken_is_an_orphan(local):
    table = local.build("t")
    local.build("t", 0)
    assert_erased(local, table)


def test_a_stray_that_may_be_another_tables_still_stops_the_sweep(local):
    whole = local.get(local.build("other").metadata_location)
    unused = local.build("unused", 0).metadata | {"location": local.at("t")}
    deletion = local.dropped(local.build("t"))
    local.add("t/data/orphan")
    for content in [
        whole[:-9],
        zstandard.compress(whole)[:-9],
        b'{"format-version": 4}',
        b'{"snapshots": [{"manifest-list": "/l"}]}',
        b'{"current-snapshot-id": 1}',
        json.dumps(unused | {"location": local.at("t/data/nested")}).encode(),
        json.dumps(unused | {"last-updated-ms": 2**42}).encode(),
        json.dumps(unused | log_of("/earlier.metadata.json")).encode(),
    ]:
        local.put(local.at("t/metadata/v0.metadata.json"), content)
        assert kept(local.dry_run(deletion).ok()) == {"orphans-not-swept": 2}, content


# Files of older snapshots.


def with_replaced_snapshot(lake, path="t", **options):
    """The table, and the commit whose files no later snapshot names."""
    table = lake.build(path, 0, **options)
    old = table.commit(2, statistics=True, inline_manifests=options.get("format_version") == 1)
    table.commit(1, keep_previous_manifests=False)
    return table, old


def test_files_that_only_older_snapshots_name_may_be_gone_from_any_level(local):
    for version, lose in [
        (2, lambda table, old: local.remove(old.manifest_list)),
        (2, lambda table, old: local.remove(table.manifests[0])),
        (1, lambda table, old: local.remove(table.manifests[0])),
        (2, lambda table, old: local.put(old.manifest_list, b"")),
    ]:
        table, old = with_replaced_snapshot(local, format_version=version)
        lose(table, old)
        for location in [old.data_files[0], *old.statistics, table.metadata_files[1]]:
            local.remove(location)
        assert "older snapshots were missing" in assert_erased(local, table)["notes"][0]


def test_what_lost_manifests_named_in_a_write_path_stays_and_is_reported(local):
    properties = {"write.data.path": local.at("pool")}
    neighbour = local.live("db.live", "live", properties=properties)
    table, old = with_replaced_snapshot(local, properties=properties)
    table.set_properties({"write.data.path": None})
    local.remove(old.manifest_list)
    deletion = local.dropped(table)
    local.tap.before("delete", crash, call=3)
    with pytest.raises(Crash):
        local.attempt(deletion)
    local.recover(deletion)
    receipt = local.receipt(deletion)
    assert (kept(receipt), local.files()) == ({"unreferenced": 2}, {*neighbour.files, *old.data_files})
    assert "older snapshots were missing" in receipt["notes"][0]


def test_a_neighbour_that_has_lost_an_older_snapshot_keeps_its_directories_and_blocks_nothing(local):
    table = local.build("t", properties={"write.data.path": local.at("pool")})
    neighbour = local.build("live", 0, properties={"write.data.path": local.at("pool")})
    old = neighbour.commit(table.data_files[:1], write_files=False)
    neighbour.commit(1, keep_previous_manifests=False)
    local.remove(old.manifest_list)
    local.publish("db.live", neighbour)
    assert local.purge(local.dropped(local.build("unrelated")))["outcome"] == "erased"
    assert kept(local.purge(local.dropped(table))) == {"shared": 3}


def test_a_neighbours_manifest_that_its_current_snapshot_names_too_still_blocks(local):
    neighbour = local.build("live")
    neighbour.commit(1)
    local.remove(neighbour.manifests[0])
    local.publish("db.live", neighbour)
    assert "db.live" in local.blocked(local.dropped(local.build("t")))
