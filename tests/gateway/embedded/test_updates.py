"""Updates as Java sends them, in the places where PyIceberg alone would answer differently."""

import uuid

import pytest

from tests.gateway.embedded.harness import SCHEMA, add_snapshot, failure, set_properties, set_ref

V3 = {"format-version": "3"}
CREATE = [
    {"action": "add-schema", "schema": SCHEMA, "last-column-id": 1},
    {"action": "set-current-schema", "schema-id": -1},
    {"action": "add-spec", "spec": {"spec-id": 0, "fields": []}},
    {"action": "set-default-spec", "spec-id": -1},
    {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
    {"action": "set-default-sort-order", "sort-order-id": -1},
]


def upgrade(version):
    return {"action": "upgrade-format-version", "format-version": version}


def add_column(name, kind="string", **more):
    fields = [*SCHEMA["fields"], {"id": 2, "name": name, "type": kind, "required": False, **more}]
    schema = {"type": "struct", "schema-id": 1, "fields": fields}
    return {"action": "add-schema", "schema": schema}, {"action": "set-current-schema", "schema-id": -1}


def ids(entries):
    return [entry["snapshot-id"] for entry in entries]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_commit_creates_a_table_in_the_version_that_it_names(api, ns, version):
    chosen = str(uuid.uuid4())
    updates = [{"action": "assign-uuid", "uuid": chosen}, upgrade(version), *CREATE]
    metadata = api.commit(ns, *updates, requirements=[{"type": "assert-create"}])

    assert (metadata["format-version"], metadata["table-uuid"]) == (version, chosen)
    assert [len(metadata[key]) for key in ["schemas", "partition-specs", "sort-orders"]] == [1, 1, 1]
    assert ("schema" in metadata, "next-row-id" in metadata) == (version == 1, version == 3)
    assert ("last-sequence-number" in metadata) == (version > 1)
    assert f"/warehouse/{ns}/t-" in metadata["location"]


def test_a_creating_commit_is_told_what_it_lacks(api, ns):
    response = api.try_commit(ns, *CREATE[:4], requirements=[{"type": "assert-create"}])
    assert failure(response) == (400, "BadRequestException")
    assert "set-default-sort-order" in response.text


def test_a_schema_gets_a_free_id_unless_the_table_has_it_already(api, ns):
    api.create(ns)
    chosen = [api.commit(ns, *add_column(name))["current-schema-id"] for name in ["a", "b", "a"]]
    assert chosen == [1, 2, 1]


def test_a_spec_and_a_sort_order_get_free_ids(api, ns):
    api.create(ns)
    for transform in ["identity", "bucket[4]"]:
        field = {"source-id": 1, "transform": transform}
        metadata = api.commit(
            ns,
            {
                "action": "add-spec",
                "spec": {"spec-id": 1, "fields": [field | {"field-id": 1000, "name": "p"}]},
            },
            {"action": "set-default-spec", "spec-id": -1},
            {"action": "add-sort-order", "sort-order": {"order-id": 1, "fields": [field]}},
            {"action": "set-default-sort-order", "sort-order-id": -1},
        )
    assert (metadata["default-spec-id"], metadata["default-sort-order-id"]) == (2, 2)


def test_version_1_keeps_its_single_schema_current(api, ns):
    api.create(ns, properties={"format-version": "1"})
    assert [field["name"] for field in api.commit(ns, *add_column("a"))["schema"]["fields"]] == ["id", "a"]


def test_removing_what_is_gone_is_no_error(api, ns):
    created = api.create(ns)
    metadata = api.commit(
        ns,
        {"action": "remove-snapshots", "snapshot-ids": [9]},
        {"action": "remove-snapshot-ref", "ref-name": "gone"},
        {"action": "remove-schemas", "schema-ids": [9]},
        {"action": "remove-partition-specs", "spec-ids": [9]},
        {"action": "remove-statistics", "snapshot-id": 9},
        {"action": "remove-partition-statistics", "snapshot-id": 9},
    )
    assert metadata == created["metadata"]


def test_expiry_keeps_parent_ids_and_leaves_no_gap_in_the_history(api, ns):
    api.create(ns)
    for number in [1, 2, 3]:
        api.commit(ns, add_snapshot(number, number - 1 or None), set_ref(number))
    metadata = api.commit(ns, {"action": "remove-snapshots", "snapshot-ids": [2]})

    assert ids(metadata["snapshots"]) == [1, 3]
    assert metadata["snapshots"][1]["parent-snapshot-id"] == 2
    assert ids(metadata["snapshot-log"]) == [3]


def test_only_the_last_snapshot_of_one_commit_enters_the_history(api, ns):
    api.create(ns)
    assert ids(
        api.commit(ns, add_snapshot(1), set_ref(1), add_snapshot(2, 1), set_ref(2))["snapshot-log"]
    ) == [2]


def test_the_first_snapshot_may_go_to_a_branch(api, ns):
    api.create(ns)
    new_branch = {"type": "assert-ref-snapshot-id", "ref": "audit", "snapshot-id": None}
    metadata = api.commit(ns, add_snapshot(1), set_ref(1, "audit"), requirements=[new_branch])
    assert list(metadata["refs"]) == ["audit"]


def test_statistics_of_any_kind_stay_until_their_snapshot_goes(api, ns):
    api.create(ns)
    partitions = {"snapshot-id": 1, "statistics-path": "/s", "file-size-in-bytes": 9}
    blob = {
        "type": "a-vendor-sketch",
        "snapshot-id": 1,
        "sequence-number": 1,
        "fields": [1],
        "properties": {},
    }
    statistics = partitions | {"file-footer-size-in-bytes": 4, "blob-metadata": [blob]}
    api.commit(
        ns,
        add_snapshot(1),
        {"action": "set-statistics", "snapshot-id": 1, "statistics": statistics},
        {"action": "set-partition-statistics", "partition-statistics": partitions},
    )

    kept = api.commit(ns, set_properties(a="1"))
    assert (kept["statistics"], kept["partition-statistics"]) == ([statistics], [partitions])
    gone = api.commit(ns, {"action": "remove-snapshots", "snapshot-ids": [1]})
    assert (gone["statistics"], gone["partition-statistics"]) == ([], [])


@pytest.mark.parametrize("stale", [{"sequence_number": 1, "first_row_id": 10}, {"first_row_id": 9}], ids=str)
def test_a_sequence_number_or_row_id_in_use_is_a_conflict(api, ns, stale):
    api.create(ns, properties=V3)
    api.commit(ns, add_snapshot(1, first_row_id=0, added_rows=10))

    assert failure(api.try_commit(ns, add_snapshot(2, 1, added_rows=5, **stale))) == (
        409,
        "CommitFailedException",
    )
    assert api.commit(ns, add_snapshot(2, 1, first_row_id=10, added_rows=5))["next-row-id"] == 15


def test_one_commit_can_write_on_both_sides_of_an_upgrade(api, ns):
    api.create(ns, properties={"format-version": "1"})
    old = [add_snapshot(1, sequence_number=0), add_snapshot(2, 1, sequence_number=0)]
    metadata = api.commit(ns, *old, upgrade(3), add_snapshot(3, 2, first_row_id=0, added_rows=4))

    assert [metadata[key] for key in ["format-version", "last-sequence-number", "next-row-id"]] == [3, 3, 4]
    assert "schema" not in metadata


def test_encryption_keys_outlast_later_commits(api, ns):
    api.create(ns, properties=V3)
    key = {"key-id": "k1", "encrypted-key-metadata": "AAAA", "encrypted-by-id": "master"}
    snapshot = add_snapshot(1, first_row_id=0, added_rows=1, key_id="k1")
    api.commit(ns, {"action": "add-encryption-key", "encryption-key": key}, snapshot)

    metadata = api.commit(ns, set_properties(a="1"))
    assert (metadata["encryption-keys"], metadata["snapshots"][0]["key-id"]) == ([key], "k1")
    assert api.commit(ns, {"action": "remove-encryption-key", "key-id": "k1"})["encryption-keys"] == []


@pytest.mark.parametrize(
    ("kind", "default"),
    [
        ("timestamp_ns", None),
        ("unknown", None),
        ("geometry", None),
        ("boolean", False),
        ("long", 0),
        ("double", 1.5),
        ("string", ""),
        ("decimal(9, 2)", "14.20"),
        ("date", "2024-02-29"),
        ("time", "22:31:08.123456"),
        ("timestamp", "2017-11-16T22:31:08.123456"),
        ("timestamptz", "2017-11-16T22:31:08.123456+00:00"),
        ("uuid", "f79c3e09-677c-4bbd-a479-3f349cb785e7"),
        ("binary", "00ff"),
    ],
)
def test_version_3_types_and_defaults_are_stored_as_sent(api, ns, kind, default):
    api.create(ns, properties=V3)
    updates = add_column("c", kind, **({} if default is None else {"initial-default": default}))
    api.commit(ns, *updates)
    assert api.commit(ns, set_properties(a="1"))["schemas"][1]["fields"] == updates[0]["schema"]["fields"]


def test_a_type_that_cannot_be_stored_is_refused_by_name(api, ns):
    api.create(ns, properties=V3)
    response = api.try_commit(ns, *add_column("c", "variant"))
    assert failure(response) == (400, "BadRequestException")
    assert "variant" in response.text


@pytest.mark.parametrize(
    "update",
    [
        {},
        {"action": "unheard-of"},
        {"action": ["set-location"]},
        {"action": "set-location", "location": "relative"},
        {"action": "assign-uuid", "uuid": str(uuid.UUID(int=1))},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "set-default-spec", "spec-id": 9},
        {"action": "remove-schemas", "schema-ids": [0]},
        {"action": "set-statistics", "statistics": {}},
        add_column("c", "timestamp_ns")[0],
        add_snapshot(1),
        add_snapshot(2**64),
        add_snapshot(2, summary={"operation": "append", "count": 1}),
        set_ref(9),
        set_ref(1, kind="tag"),
        upgrade(1),
        upgrade(4),
    ],
    ids=lambda update: str(update)[:60],
)
def test_an_update_that_makes_no_sense_changes_nothing(api, ns, update):
    api.create(ns)
    before = api.commit(ns, add_snapshot(1))
    assert failure(api.try_commit(ns, set_properties(a="1"), update)) == (400, "BadRequestException")
    assert api.load(ns)["metadata"] == before


def test_an_unknown_requirement_is_refused_rather_than_ignored(api, ns):
    api.create(ns)
    response = api.try_commit(ns, set_properties(a="1"), requirements=[{"type": "assert-something-new"}])
    assert failure(response) == (400, "BadRequestException")


def test_a_new_table_keeps_the_defaults_of_its_columns_at_any_depth(api, ns):
    defaults = {"initial-default": 0, "write-default": 7}
    inner = {
        "type": "struct",
        "fields": [{"id": 30, "name": "n", "type": "int", "required": True, **defaults}],
    }
    items = {"type": "list", "element-id": 20, "element": inner, "element-required": False}
    schema = {"type": "struct", "fields": [{"id": 10, "name": "items", "type": items, "required": False}]}

    (stored,) = api.create(ns, schema=schema, properties=V3)["metadata"]["schemas"]

    assert stored["fields"][0]["type"]["element"]["fields"] == [inner["fields"][0] | {"id": 3}]


@pytest.mark.parametrize(
    ("kind", "expected", "reason"),
    [
        ("table-uuid", {"uuid": str(uuid.UUID(int=1))}, "UUID does not match"),
        ("current-schema-id", {"current-schema-id": 5}, "current schema changed: expected 5, found 0"),
        ("ref-snapshot-id", {"ref": "main", "snapshot-id": 5}, "branch or tag main is missing"),
    ],
)
def test_a_failed_requirement_is_a_conflict_that_says_why(api, ns, kind, expected, reason):
    api.create(ns)
    response = api.try_commit(ns, requirements=[{"type": f"assert-{kind}", **expected}])
    assert failure(response) == (409, "CommitFailedException")
    assert f"Requirement failed: {reason}" in response.text
