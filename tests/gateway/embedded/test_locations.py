import re

from gateway.embedded.names import default_location
from lifecycle.names import TableName
from tests.gateway.embedded.harness import on_disk, set_properties, table_path


def test_a_name_used_again_gets_a_new_directory(api, ns, embedded_root):
    first = api.create(ns, "Orders é")["metadata"]["location"]
    api.ok("DELETE", table_path(ns, "Orders é"))
    second = api.create(ns, "Orders é")["metadata"]["location"]

    assert first != second
    assert re.fullmatch(rf"file://{embedded_root}/warehouse/{ns}/Orders_e-[0-9a-f]{{16}}", second)


def test_the_deepest_and_longest_names_leave_room_in_an_s3_key():
    location = default_location("s3://bucket/w/", TableName(("n" * 100,) * 19, "t" * 2000), None)
    assert location.startswith("s3://bucket/w/nnn")
    assert len(location) < 400


def test_a_namespace_location_is_the_parent_of_its_tables(api, ns, folder):
    api.ok("POST", f"namespaces/{ns}/properties", {"updates": {"location": f"file://{folder}/"}})
    assert on_disk(api.create(ns)["metadata"]["location"]).parent == folder


def test_tables_may_share_and_nest_explicit_locations(api, ns, folder):
    for name, location in [("a", f"{folder}/"), ("b", str(folder)), ("c", f"file:{folder}/data/c")]:
        api.create(ns, name, location=location)
        assert api.load(ns, name)["metadata"]["location"] == location.rstrip("/")
    assert len(list((folder / "metadata").iterdir())) == 2


def test_metadata_follows_the_location_and_then_the_metadata_path(api, ns, folder):
    api.create(ns)
    api.commit(ns, {"action": "set-location", "location": f"file://{folder}/moved/"})
    assert api.load(ns)["metadata-location"].startswith(f"file://{folder}/moved/metadata/00001-")
    api.commit(ns, set_properties(**{"write.metadata.path": f"file://{folder}/elsewhere/"}))
    assert api.load(ns)["metadata-location"].startswith(f"file://{folder}/elsewhere/00002-")


def test_a_staged_create_writes_nothing(api, ns):
    staged = api.create(ns, **{"stage-create": True})
    assert "metadata-location" not in staged
    assert not on_disk(staged["metadata"]["location"]).exists()
