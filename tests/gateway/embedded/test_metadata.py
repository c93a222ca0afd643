import gzip
import json

import pytest

from gateway.embedded import metadata
from lifecycle.storage.interface import StorageError
from tests.gateway.embedded.harness import (
    add_snapshot,
    failure,
    on_disk,
    set_properties,
    set_ref,
    table_path,
)

# PyIceberg can parse none of these.
FOREIGN = [
    {"format-version": 1, "location": "/t", "snapshots": [{"snapshot-id": 2**63 - 1, "manifests": ["/m"]}]},
    {"format-version": 3, "location": "/t", "schemas": [{"fields": [{"id": 1, "type": "variant"}]}]},
]
NOT_METADATA = [
    b"",
    b'{"format-version": 2, "location": "/t"',
    b"[]",
    b'{"format-version": 4, "location": "/t"}',
    b'{"format-version": true, "location": "/t"}',
    b'{"format-version": 2}',
    b"\x1f\x8bnot gzip",
    gzip.compress(b'{"format-version": 2, "location": "/t"}', mtime=0)[:-4],
]


@pytest.mark.parametrize("document", FOREIGN)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_registered_metadata_is_served_byte_for_byte(api, ns, folder, document, pack):
    text = json.dumps(document, indent=3).encode()
    (folder / "v1.metadata.json").write_bytes(pack(text))

    assert text in api.register(ns, "t", folder / "v1.metadata.json").content
    assert text in api("GET", table_path(ns)).content
    assert failure(api.try_commit(ns, set_properties(a="1"))) == (400, "BadRequestException")


@pytest.mark.parametrize("content", NOT_METADATA)
def test_a_corrupt_file_cannot_be_loaded_or_registered(api, ns, content):
    location = api.create(ns)["metadata-location"]
    on_disk(location).write_bytes(content)

    assert failure(api("GET", table_path(ns))) == (500, "InternalServerError")
    assert failure(api.register(ns, "other", location)) == (400, "BadRequestException")


def test_a_small_file_that_inflates_past_the_limit_is_refused(api, ns, folder, monkeypatch):
    monkeypatch.setattr(metadata, "MAX_METADATA_BYTES", 1000)
    (folder / "big").write_bytes(gzip.compress(json.dumps(FOREIGN[0]).encode() + b" " * 1000))
    response = api.register(ns, "t", folder / "big")
    assert failure(response) == (400, "BadRequestException")
    assert "limit of 1,000 bytes" in response.text


def test_a_table_without_its_file_can_still_be_seen_renamed_and_dropped(api, ns):
    on_disk(api.create(ns)["metadata-location"]).unlink()
    move = {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": [ns], "name": "u"}}

    assert failure(api("GET", table_path(ns))) == (404, "NotFoundException")
    assert api("HEAD", table_path(ns)).status_code == 204
    api.ok("POST", "tables/rename", move)
    assert api.ok("GET", f"namespaces/{ns}/tables")["identifiers"] == [move["destination"]]
    assert api("DELETE", table_path(ns, "u")).status_code == 204


def test_a_storage_failure_is_not_taken_for_a_missing_file(api, ns, monkeypatch):
    def fail(path, limit):
        raise StorageError(f"{path}: slow down")

    api.create(ns)
    monkeypatch.setattr(api.files, "read", fail)
    assert failure(api("GET", table_path(ns))) == (503, "ServiceUnavailableException")


def test_register_replaces_a_table_only_when_told_to(api, ns):
    api.create(ns)
    other = api.create(ns, "other")["metadata-location"]

    assert failure(api.register(ns, "t", other)) == (409, "AlreadyExistsException")
    assert failure(api.register("absent", "t", other)) == (404, "NoSuchNamespaceException")
    assert failure(api.register(ns, "t", other + ".gone", overwrite=True)) == (404, "NotFoundException")
    assert api.register(ns, "t", other, overwrite=True).status_code == 200
    assert api.load(ns)["metadata-location"] == other


def test_unregister_returns_the_last_metadata_and_keeps_it(api, ns):
    created = api.create(ns)
    last = api.ok("POST", f"{table_path(ns)}/unregister")

    assert last == {key: created[key] for key in ["metadata-location", "metadata"]}
    assert on_disk(last["metadata-location"]).exists()
    assert api("HEAD", table_path(ns)).status_code == 404


def test_metadata_is_compressed_when_the_table_asks(api, ns):
    created = api.create(ns, properties={"write.metadata.compression-codec": "gzip"})
    assert created["metadata-location"].endswith(".gz.metadata.json")
    assert (
        json.loads(gzip.decompress(on_disk(created["metadata-location"]).read_bytes())) == created["metadata"]
    )


def test_loading_refs_leaves_out_the_snapshots_that_none_points_at(api, ns):
    api.create(ns)
    api.commit(
        ns, add_snapshot(1), add_snapshot(2, 1), add_snapshot(3, 2), set_ref(1, "v1", "tag"), set_ref(3)
    )
    refs = api.ok("GET", f"{table_path(ns)}?snapshots=refs")["metadata"]

    assert [snapshot["snapshot-id"] for snapshot in refs["snapshots"]] == [1, 3]
    assert len(api.load(ns)["metadata"]["snapshots"]) == 3


def test_an_etag_holds_for_one_version_and_one_choice_of_snapshots(api, ns):
    api.create(ns)
    api.commit(ns, add_snapshot(1))
    known = {"If-None-Match": f'"other", W/{api("GET", table_path(ns)).headers["ETag"]}'}

    assert api("GET", table_path(ns), headers=known).status_code == 304
    assert api("GET", f"{table_path(ns)}?snapshots=refs", headers=known).status_code == 200
    api.commit(ns, set_properties(a="1"))
    assert api("GET", table_path(ns), headers=known).status_code == 200
