"""The bin as a namespace: listing it, reading from it, and what it refuses."""

import pytest

from tests.support.grants import Grants
from tests.support.stack import Stack

BIN = "recycle_bin"


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, wrap_upstream=Grants, gateway={"bin_namespace": BIN}) as running:
        yield running


def test_pyiceberg_lists_reads_and_restores_a_dropped_table(stack):
    uuid = stack.create("sales.orders").metadata.table_uuid
    dropped, catalog = stack.drop("sales.orders"), stack.catalog(token="ann")
    name = f"sales__orders__{dropped[:12]}"

    assert catalog.list_namespaces() == [("sales",), (BIN,)]
    assert catalog.list_tables(BIN) == [(BIN, name)]
    assert stack.rows(f"{BIN}.{name}") == [0, 1, 2]
    assert catalog.rename_table((BIN, name), "sales.orders").metadata.table_uuid == uuid

    assert (catalog.list_tables(BIN), stack.deletion(dropped).state) == ([], "restored")
    assert "gc.enabled" not in catalog.load_table("sales.orders").properties
