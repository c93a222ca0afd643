"""PyIceberg and Java's client, against Iceberg's REST fixture."""

import shutil
import subprocess

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchTableError, RESTError

from tests.engines.reference_catalog import reference_command

# Java sends a space as `+` and a plus as `%2B`; PyIceberg sends `%20` and `%2B`.
NAMES = ["a b", "a+b", "a + b", "größe"]


@pytest.fixture
def catalog(lake, ns):
    catalog = lake.catalog()
    catalog.create_namespace(ns)
    return catalog


@pytest.fixture(scope="module")
def java(lake):
    """Call it with a verb of Client.java and a table's namespace and name."""
    command = reference_command("icebin.Client", lake.url, jvm_options=["-Dfile.encoding=UTF-8"])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as client:

        def ask(*words):
            print(*words, sep="\t", file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        yield ask


def create(catalog, name, ids):
    rows = pa.table({"id": pa.array(ids, pa.int64())})
    table = catalog.create_table(name, rows.schema)
    table.append(rows)
    return table


def ids(catalog, name):
    return sorted(catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


@pytest.mark.parametrize("verb", ["drop_table", "purge_table"])
def test_pyiceberg_drops_a_table_that_is_then_restored_and_purged(lake, catalog, ns, verb):
    name = f"{ns}.t"
    table = create(catalog, name, [1, 2])
    files = lake.files(table.location())

    getattr(catalog, verb)(name)

    assert catalog.list_tables(ns) == []
    with pytest.raises(NoSuchTableError):
        catalog.load_table(name)
    assert lake.files(table.location()) == files
    assert lake.deletion(name)["purge_requested"] is (verb == "purge_table")

    lake.restore(name)

    assert catalog.load_table(name).metadata == table.metadata
    assert ids(catalog, name) == [1, 2]

    getattr(catalog, verb)(name)

    assert lake.purge(name)["outcome"] == "erased"
    assert lake.files(table.location()) == set()


def test_a_reused_name_gets_a_sibling_location(lake, catalog, ns):
    name = f"{ns}.t"
    old = create(catalog, name, [1]).location()
    catalog.drop_table(name)

    new = create(catalog, name, [2]).location()

    assert new.startswith(f"{old}-")
    assert lake.purge(name)["outcome"] == "erased"
    assert lake.files(old) == set()
    assert ids(catalog, name) == [2]


def test_a_table_of_a_nested_namespace_comes_back(lake, catalog, ns):
    # This upstream asks clients to join a namespace's levels with a separator of its own.
    name = (ns, "inner", "t")
    catalog.create_namespace(name[:2])
    create(catalog, name, [1])

    catalog.drop_table(name)

    assert lake.restore(".".join(name))["namespace"] == [ns, "inner"]
    assert ids(catalog, name) == [1]


@pytest.mark.parametrize("client", ["java", "pyiceberg"])
def test_a_drop_takes_only_the_table_meant_among_spaces_and_plus_signs(lake, catalog, java, ns, client):
    levels = [f"{ns} x", f"{ns}+x"]
    for level in levels:
        catalog.create_namespace(level)
    uuids = {(level, name): java("create", level, name) for level in levels for name in NAMES}

    for (level, name), uuid in uuids.items():
        if client == "java":
            assert java("drop", level, name) == "true"
        else:
            catalog.drop_table((level, name))

        [deletion] = lake.deletions(f"`{level}`")
        assert (deletion["name"], deletion["uuid"]) == (name, uuid)
        assert java("exists", level, name) == "false"
        assert {table for each in levels for table in catalog.list_tables(each)} == uuids.keys() - {
            (level, name)
        }
        lake.restore(deletion["id"])
        assert java("uuid", level, name) == str(catalog.load_table((level, name)).metadata.table_uuid) == uuid


def test_a_table_without_its_metadata_file_can_be_dropped_only_at_the_upstream(lake, catalog, ns):
    name = f"{ns}.t"
    shutil.rmtree(create(catalog, name, [1]).location().removeprefix("file://"))

    with pytest.raises(RESTError, match="its metadata file is missing"):
        catalog.drop_table(name)

    RestCatalog("upstream", uri=lake.upstream.url).drop_table(name)
    assert (catalog.list_tables(ns), lake.deletions(ns)) == ([], [])


def test_javas_purge_flag_is_recorded_and_deletes_nothing_yet(lake, catalog, java, ns):
    location = create(catalog, f"{ns}.t", [1]).location()
    files = lake.files(location)

    assert java("purge", ns, "t") == "true"

    assert java("purge", ns, "t") == "false"
    assert lake.deletion(f"{ns}.t")["purge_requested"] is True
    assert lake.files(location) == files
