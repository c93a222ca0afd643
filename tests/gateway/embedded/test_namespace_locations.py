"""The `location` that a namespace reports. Trino puts its tables there."""

import json
import sqlite3
from contextlib import closing

from tests.gateway.embedded.harness import on_disk, table_path


def location_of(api, namespace):
    return api.ok("GET", f"namespaces/{namespace}")["properties"]["location"]


def test_a_namespace_reports_the_directory_of_its_new_tables_and_stores_nothing(api, ns, embedded_root):
    assert location_of(api, ns) == f"file://{embedded_root}/warehouse/{ns}"
    assert on_disk(api.create(ns)["metadata"]["location"]).parent == on_disk(location_of(api, ns))
    with closing(sqlite3.connect(embedded_root / "catalog.db")) as database:
        [(stored,)] = database.execute("SELECT properties FROM namespaces WHERE name = ?", [ns])
    assert json.loads(stored) == {}


def test_a_staged_create_under_the_namespaces_location_finds_its_directory_empty(api, ns):
    location = f"{location_of(api, ns)}/t"
    staged = api.create(ns, location=location, **{"stage-create": True})
    assert (staged["metadata"]["location"], on_disk(location).exists()) == (location, False)
    assert api("HEAD", table_path(ns)).status_code == 404


def test_a_location_that_was_set_is_reported_until_it_is_removed(api, ns, folder):
    default = location_of(api, ns)
    api.ok("POST", f"namespaces/{ns}/properties", {"updates": {"location": f"file://{folder}"}})
    assert location_of(api, ns) == f"file://{folder}"
    api.ok("POST", f"namespaces/{ns}/properties", {"removals": ["location"]})
    assert location_of(api, ns) == default


def test_namespaces_whose_names_make_the_same_directory_name_get_different_locations(api, ns):
    deep = ["a", "b", "c", "d", "e"]
    alike = [["x"], ["日本"], ["中国"], ["a b"], ["a_b"], ["n" * 60], ["n" * 61], [*deep, "f"], [*deep, "g"]]
    for levels in alike:
        api.ok("POST", "namespaces", {"namespace": [ns, *levels]})
    assert len({location_of(api, "%1F".join([ns, *levels])) for levels in alike}) == len(alike)


def test_a_default_location_does_not_follow_a_namespace_that_is_restored_under_another_name(stack):
    catalog, chosen = stack.catalog(), {"location": f"file://{stack.settings.home}/warehouse/chosen"}
    for name, properties in (("plain", {}), ("placed", chosen)):
        catalog.create_namespace(name, properties)
        catalog.drop_namespace(name)
    for deletion in stack.api("GET", "/deletions").ok()["deletions"]:
        stack.restore(deletion["id"], **{"as": f"{deletion['name']}_old"}).ok()

    assert catalog.load_namespace_properties("plain_old")["location"].endswith("/warehouse/plain_old")
    assert catalog.load_namespace_properties("placed_old") == chosen
