from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyiceberg.exceptions import NamespaceNotEmptyError

from lifecycle.names import VAULT
from tests.support.records import clock_at

PROPERTIES = {"owner": "sales", "comment": '{"a": 1}'}


def namespace_deletions(stack):
    listed = stack.api("GET", "/deletions?all=true").ok()["deletions"]
    return {(*d["namespace"], d["name"]): d for d in listed if d["kind"] == "namespace"}


def own_properties(catalog, namespace):
    """Return a namespace's properties, less the default location, which it must have."""
    properties = catalog.load_namespace_properties(namespace)
    assert properties.pop("location").endswith(f"/warehouse/{namespace.replace('.', '/')}")
    return properties


@pytest.fixture
def catalog(stack):
    catalog = stack.catalog()
    catalog.create_namespace("sales", PROPERTIES)
    return catalog


def test_a_namespace_of_dropped_tables_drops_and_comes_back_with_the_first_of_them(stack, catalog):
    catalog.create_namespace("sales.eu", {"region": "eu"})
    stack.create("sales.eu.orders")
    deletion_id = stack.drop("sales.eu.orders")
    catalog.drop_namespace("sales.eu")
    catalog.drop_namespace("sales")
    assert catalog.list_namespaces() == []

    assert len(stack.restore(deletion_id, dry_run=True).ok()["warnings"]) == 2
    assert catalog.list_namespaces() == []
    warnings = stack.restore(deletion_id).ok()["warnings"]

    assert "grants" in warnings[0]
    assert stack.rows("sales.eu.orders") == [0, 1, 2]
    assert own_properties(catalog, "sales") == PROPERTIES
    assert own_properties(catalog, "sales.eu") == {"region": "eu"}
    assert {deletion["state"] for deletion in namespace_deletions(stack).values()} == {"restored"}


def test_many_restores_at_once_share_the_namespace(stack, catalog):
    ids = [stack.create(f"sales.t{n}", rows=0) and stack.drop(f"sales.t{n}") for n in range(6)]
    catalog.drop_namespace("sales")
    with ThreadPoolExecutor(6) as pool:
        assert [reply.status for reply in pool.map(stack.restore, ids)] == [200] * 6
    assert (len(catalog.list_tables("sales")), own_properties(catalog, "sales")) == (6, PROPERTIES)


@pytest.mark.parametrize("child", ["table", "namespace"])
def test_a_namespace_with_anything_live_stays_and_nothing_is_moved(stack, catalog, child):
    stack.create("sales.orders"), stack.drop("sales.orders")
    stack.create("sales.live") if child == "table" else catalog.create_namespace("sales.eu")
    with pytest.raises(NamespaceNotEmptyError):
        catalog.drop_namespace("sales")
    assert VAULT not in stack.catalog(uri=stack.upstream_url).list_namespaces()
    assert namespace_deletions(stack)["sales",]["state"] == "aborted"


def test_an_empty_namespace_is_restored_without_its_secrets(stack, catalog):
    catalog.update_namespace_properties("sales", updates={"jdbc.password": "hunter2"})
    catalog.drop_namespace("sales")
    [warning] = stack.restore(namespace_deletions(stack)["sales",]["id"]).ok()["warnings"]
    assert "jdbc.password" in warning
    assert own_properties(catalog, "sales") == PROPERTIES
    assert not any(b"hunter2" in file.read_bytes() for file in stack.settings.home.glob("ledger.db*"))


def test_a_namespace_that_exists_again_is_left_as_it_is(stack, catalog):
    stack.create("sales.orders")
    deletion_id = stack.drop("sales.orders")
    catalog.drop_namespace("sales")
    catalog.create_namespace("sales", {"owner": "new"})
    assert stack.restore(namespace_deletions(stack)["sales",]["id"], on_conflict="replace").status == 409
    assert stack.restore(deletion_id).ok()["warnings"] == []
    assert own_properties(catalog, "sales") == {"owner": "new"}


def test_a_table_that_outlives_its_namespaces_deletion_still_gets_the_properties(stack, catalog):
    stack.create("sales.orders", properties={"icebin.retain": "30d"})
    deletion_id = stack.drop("sales.orders")
    catalog.drop_namespace("sales")
    with clock_at(namespace_deletions(stack)["sales",]["expires_at"]):
        stack.tick()
        assert namespace_deletions(stack)["sales",]["state"] == "purged"
        stack.restore(deletion_id).ok()
    assert own_properties(catalog, "sales") == PROPERTIES


def test_a_table_is_purged_from_the_vault(stack, catalog):
    stack.create("sales.orders")
    deletion_id = stack.drop("sales.orders")
    catalog.drop_namespace("sales")
    assert stack.purge(deletion_id)["outcome"] == "erased"
    assert stack.catalog(uri=stack.upstream_url).list_tables(VAULT) == []
    assert not any(path.is_file() for path in Path(stack.root).rglob("*"))


@pytest.mark.parametrize(("lands", "state"), [(True, "retained"), (False, "aborted")])
def test_a_namespace_drop_whose_answer_was_lost_is_settled(stack, catalog, lands, state):
    stack.wire.fail("DELETE", "/sales", status=504, lands=lands)
    assert stack.request("DELETE", "/v1/namespaces/sales").status == 502
    deletion = stack.deletion(namespace_deletions(stack)["sales",]["id"])
    with clock_at(deletion.deleted_at + 2 * stack.settings.upstream.timeout):
        stack.tick()
    assert stack.deletion(deletion.id).state == state
