from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyiceberg.exceptions import (
    CommitFailedException,
    NamespaceAlreadyExistsError,
    NamespaceNotEmptyError,
    NoSuchNamespaceError,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import StringType

from tests.gateway.embedded.harness import on_disk


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def read(client, name):
    return sorted(client.load_table(name).scan().to_arrow()["id"].to_pylist())


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_table_is_written_evolved_and_read_back(client, ns, version):
    table = client.create_table((ns, "t"), rows().schema, properties={"format-version": version})
    table.append(rows(1, 2))
    table.update_schema().add_column("city", StringType()).commit()
    table.update_spec().add_field("id", IdentityTransform(), "by_id").commit()
    table.update_sort_order().asc("id", IdentityTransform()).commit()
    table.append(pa.table({"id": [3], "city": ["Oslo"]}))
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "first").commit()

    loaded = client.load_table((ns, "t"))
    assert read(client, (ns, "t")) == [1, 2, 3]
    assert loaded.format_version == int(version)
    assert set(loaded.refs()) == {"main", "first"}
    assert loaded.config["s3.region"] == "test-1"


def test_a_staged_table_in_a_nested_namespace_appears_only_with_its_commit(client, ns):
    client.create_namespace((ns, "inner"))
    name = (ns, "inner", "t")
    with client.create_table_transaction(name, rows().schema) as transaction:
        transaction.append(rows(7))
        assert not client.table_exists(name)
    assert read(client, name) == [7]
    assert len(client.load_table(name).schemas()) == 1


def test_the_second_of_two_staged_creates_fails(client, ns):
    first, second = (client.create_table_transaction((ns, "t"), rows().schema) for _ in range(2))
    first.commit_transaction()
    with pytest.raises(CommitFailedException):
        second.commit_transaction()
    assert client.load_table((ns, "t")).metadata.table_uuid == first.table_metadata.table_uuid


def test_concurrent_appends_lose_no_rows(client, ns):
    client.create_table((ns, "t"), rows().schema, properties={"commit.retry.num-retries": "0"})

    def append(number):
        while True:
            try:
                return client.load_table((ns, "t")).append(rows(number))
            except CommitFailedException:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(6)))
    assert read(client, (ns, "t")) == list(range(6))


def test_a_purging_drop_deletes_no_file(client, ns):
    table = client.create_table((ns, "t"), rows().schema)
    table.append(rows(1))
    before = set(on_disk(table.location()).rglob("*"))

    client.purge_table((ns, "t"))

    assert set(on_disk(table.location()).rglob("*")) == before
    with pytest.raises(NoSuchTableError):
        client.load_table((ns, "t"))
    client.register_table((ns, "again"), table.metadata_location)
    assert read(client, (ns, "again")) == [1]


def test_twins_share_a_past_and_part_ways(client, ns):
    original = client.create_table((ns, "t"), rows().schema)
    original.append(rows(1))
    twin = client.register_table((ns, "twin"), original.metadata_location)
    twin.append(rows(2))
    original.append(rows(3))

    assert twin.metadata.table_uuid == original.metadata.table_uuid
    assert (read(client, (ns, "t")), read(client, (ns, "twin"))) == ([1, 3], [1, 2])


def test_a_rename_crosses_namespaces_and_never_overwrites(client, ns):
    client.create_namespace((ns, "other"))
    client.create_table((ns, "t"), rows().schema).append(rows(1))
    client.create_table((ns, "taken"), rows().schema)

    with pytest.raises(TableAlreadyExistsError):
        client.rename_table((ns, "t"), (ns, "taken"))
    client.rename_table((ns, "t"), (ns, "other", "moved"))

    assert client.list_tables(ns) == [(ns, "taken")]
    assert read(client, (ns, "other", "moved")) == [1]


@pytest.mark.parametrize("name", ["../../x", "h#1?a", "a/b", "tables", "50%2F + é", "表" * 1000])
def test_an_awkward_name_works_and_stays_in_the_warehouse(client, ns, embedded_root, name):
    client.create_namespace((ns, name))
    table = client.create_table((ns, name, name), rows().schema)
    table.append(rows(1))

    assert read(client, (ns, name, name)) == [1]
    assert client.list_tables((ns, name)) == [(ns, name, name)]
    assert on_disk(table.location()).resolve().parent.parent == embedded_root / "warehouse" / ns


def test_a_dot_in_a_level_is_not_a_separator(client, ns):
    for namespace in [(ns, "a.b"), (ns, "a", "b")]:
        client.create_namespace(namespace)
    client.create_table((ns, "a.b", "t"), rows().schema)

    assert client.list_tables((ns, "a", "b")) == []
    assert client.list_namespaces(ns) == [(ns, "a"), (ns, "a.b")]


def test_children_are_listed_under_a_parent_that_needs_encoding(client, ns):
    client.create_namespace((ns, "a b/é", "child"))
    assert client.list_namespaces((ns, "a b/é")) == [(ns, "a b/é", "child")]


def test_a_namespace_drops_only_when_it_is_empty(client, ns):
    client.create_namespace((ns, "child"))
    client.create_table((ns, "child", "t"), rows().schema)
    with pytest.raises(NamespaceAlreadyExistsError):
        client.create_namespace((ns, "child"))
    for namespace in [(ns,), (ns, "child")]:
        with pytest.raises(NamespaceNotEmptyError):
            client.drop_namespace(namespace)

    client.drop_table((ns, "child", "t"))
    client.drop_namespace((ns, "child"))
    client.drop_namespace(ns)

    assert not client.namespace_exists(ns)
    with pytest.raises(NoSuchNamespaceError):
        client.list_namespaces(ns)


def test_a_change_of_namespace_properties_reports_each_key(client, ns, embedded_root):
    client.update_namespace_properties(ns, updates={"old": "1", "kept": "2"})
    summary = client.update_namespace_properties(ns, removals={"old", "never"}, updates={"new": "3"})

    assert (summary.updated, summary.removed, summary.missing) == (["new"], ["old"], ["never"])
    location = f"file://{embedded_root}/warehouse/{ns}"
    assert client.load_namespace_properties(ns) == {"kept": "2", "new": "3", "location": location}
