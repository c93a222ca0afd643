import sqlite3
from contextlib import closing

from gateway.embedded.database import FORMAT_VERSION
from tests.gateway.embedded.harness import failure, serving


def test_the_file_is_made_at_the_first_request_and_outlasts_a_restart(tmp_path):
    with serving(tmp_path.resolve()) as api:
        assert list(tmp_path.iterdir()) == []
        api.ok("POST", "namespaces", {"namespace": ["ns"]})
        created = api.create("ns")
    with serving(tmp_path.resolve()) as api:
        assert api.load("ns") == created


def test_a_database_from_a_newer_icebin_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (tmp_path / "catalog.db").read_bytes()

    with serving(tmp_path) as api:
        response = api("GET", "config")

    assert failure(response) == (500, "InternalServerError")
    assert "Upgrade Icebin" in response.text
    assert (tmp_path / "catalog.db").read_bytes() == before


def test_a_damaged_database_is_an_error_in_the_shape_of_the_spec(tmp_path):
    (tmp_path / "catalog.db").write_bytes(b"not a database" * 100)
    with serving(tmp_path) as api:
        assert failure(api("GET", "namespaces")) == (500, "InternalServerError")
