"""Recognising the upstream's product, and finding a dropped table on Nessie's branches and tags."""

import pytest

from lifecycle.errors import IcebinError
from tests.support.nessie import NessieStack
from tests.support.stack import Stack, table_path
from tests.support.vendors import Warehouses


@pytest.fixture
def lake(tmp_path):
    with NessieStack(tmp_path) as stack:
        yield stack


def references_with(lake, deletion_id):
    deletion = lake.deletion(deletion_id)
    catalog = lake.runtime.upstream.catalog(deletion.prefix)
    return catalog.vendor.references_with(catalog, deletion)


def test_a_catalog_without_a_default_warehouse_has_no_branches(tmp_path):
    with Stack(tmp_path, wrap_upstream=lambda catalog: Warehouses({"a": ("x|y", catalog)})) as stack:
        assert not stack.runtime.upstream.catalog("x%7Cy").vendor.has_branches


@pytest.mark.parametrize(("status", "error_type"), [(503, "Down"), (403, "ForbiddenException"), (404, "")])
def test_an_unreadable_config_is_not_taken_for_a_plain_catalog(lake, status, error_type):
    catalog = lake.new_runtime().upstream.catalog("main")
    lake.wire.fail("GET", "/config", status=status, error_type=error_type)
    with pytest.raises(IcebinError):
        _ = catalog.vendor
    assert catalog.vendor.has_branches


def test_every_reference_with_the_table_is_found_under_any_name(lake):
    for other in ("a", "b"):
        lake.create(f"ns.{other}", rows=0)
    lake.nessie.branch("before")
    location = lake.create("ns.t", rows=0).metadata_location
    lake.nessie.tag("v1")
    for branch in ("renamed", "registered/again"):
        lake.nessie.branch(branch)
    deletion_id = lake.drop("ns.t")
    lake.nessie.branch("while-parked")
    lake.prefix = "renamed"
    lake.rename("ns.t", "ns.u").ok()
    lake.prefix = "registered/again"
    lake.request("POST", f"{table_path('ns.t')}/unregister").ok()
    lake.register("elsewhere.v", location).ok()

    found = references_with(lake, deletion_id)

    assert found == ["registered/again", "renamed", "v1", "while-parked"]
    for reference in found:
        lake.nessie.delete(reference)
    assert references_with(lake, deletion_id) == []


def test_a_table_that_moved_on_a_branch_is_found_by_its_uuid(lake):
    lake.create("ns.t", rows=0)
    lake.nessie.branch("dev")
    deletion_id = lake.drop("ns.t")
    lake.prefix = "dev"
    move = {"action": "set-location", "location": f"{lake.warehouse}/moved"}
    lake.request("POST", table_path("ns.t"), {"requirements": [], "updates": [move]}).ok()

    assert references_with(lake, deletion_id) == ["dev"]


@pytest.mark.parametrize("path", ["/api/v2/trees?", "/entries", "/tables/other"])
def test_a_reference_that_cannot_be_read_is_not_taken_for_empty(lake, path):
    lake.create("ns.other", rows=0)
    lake.create("ns.t", rows=0)
    deletion_id = lake.drop("ns.t")
    lake.wire.fail("GET", path, status=404, error_type="NotFoundException")

    with pytest.raises(IcebinError):
        references_with(lake, deletion_id)
