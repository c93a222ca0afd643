"""Faults that real engines and Iceberg's REST fixture showed, replayed without a JVM."""

import shutil

import pytest

from gateway.asgi import Answer, json_answer
from tests.support.stack import Stack, table_path


def with_own_separator(catalog):
    """Like Iceberg's REST fixture: it asks for `%2E` between levels, and Jetty refuses `%1F` in a path."""

    async def app(scope, receive, send):
        if scope["raw_path"] == b"/v1/config":
            config = {"defaults": {}, "overrides": {"namespace-separator": "%2E"}}
            return await json_answer(200, config).send_to(send)
        if b"%1F" in scope["raw_path"]:
            return await Answer(400, [], b"<h1>Suspicious Path Character</h1>").send_to(send)
        usual = {part: scope[part].replace(b"%2E", b"%1F") for part in ("raw_path", "query_string")}
        return await catalog(scope | usual, receive, send)

    return app


@pytest.mark.parametrize("config_seen", [True, False])
def test_nested_namespaces_work_with_the_upstreams_own_separator(tmp_path, config_seen):
    tables = "/v1/namespaces/a%2Eb/tables"
    with Stack(tmp_path, wrap_upstream=with_own_separator) as stack:
        for namespace in (["a"], ["a", "b"]):
            stack.request("POST", "/v1/namespaces", {"namespace": namespace}, base=stack.upstream_url).ok()
        table = {"name": "t", "schema": {"type": "struct", "fields": []}}
        stack.request("POST", tables, table, base=stack.upstream_url).ok()
        if config_seen:
            stack.request("GET", "/v1/config").ok()

        stack.request("DELETE", f"{tables}/t").ok()

        [deletion] = stack.api("GET", "/deletions").ok()["deletions"]
        assert deletion["namespace"] == ["a", "b"]
        stack.runtime = stack.new_runtime()
        assert stack.purge(deletion["id"])["outcome"] == "erased"


@pytest.mark.parametrize("directory", ["model__dbt_tmp", "elsewhere"])
def test_a_new_table_stays_out_of_the_directory_that_a_renamed_table_kept(stack, directory):
    kept = f"{stack.warehouse}/sales/{directory}"
    stack.create("sales.model__dbt_tmp", location=kept)
    stack.rename("sales.model__dbt_tmp", "sales.model").ok()

    location = stack.create("sales.model__dbt_tmp").location()

    # Where the directories would not collide, the choice is left to the upstream.
    assert location.startswith(f"{kept}-") is (directory == "model__dbt_tmp")
    assert location != kept


def test_disable_gc_marks_every_table_that_a_client_may_cache_but_no_staged_one(tmp_path):
    def gc_in(method, path, body=None, base=None):
        return stack.request(method, path, body, base=base).ok()["metadata"]["properties"].get("gc.enabled")

    with Stack(tmp_path, gateway={"client_deletes": "disable-gc"}) as stack:
        created, path = stack.create("sales.t", rows=0), table_path("sales.t")
        commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
        staged = {"name": "u", "schema": {"type": "struct", "fields": []}, "stage-create": True}

        assert created.properties["gc.enabled"] == "false"
        assert gc_in("POST", path, commit) == "false"
        assert gc_in("POST", "/v1/namespaces/sales/tables", staged) is None
        assert gc_in("GET", path, base=stack.upstream_url) is None


def wreck(stack, table):
    """Deletes its files. From then on renames fail, as on catalogs that read the metadata file first."""
    shutil.rmtree(table.location().removeprefix("file://"))
    error = {"message": f"No file {table.metadata_location}", "type": "NotFoundException", "code": 404}
    catalog = stack.wire.app

    async def app(scope, receive, send):
        if scope["path"] == "/v1/tables/rename":
            return await json_answer(404, {"error": error}).send_to(send)
        return await catalog(scope, receive, send)

    stack.wire.app = app


def test_restore_names_the_damage_when_the_upstream_cannot_rename_a_wreck(stack):
    table = stack.create("sales.t")
    deletion_id = stack.drop("sales.t")
    wreck(stack, table)

    refusal = stack.restore(deletion_id)

    assert (refusal.status, refusal.error["type"]) == (409, "damaged")
    assert table.metadata_location in refusal.error["message"]
    assert stack.deletion(deletion_id).state == "retained"


def test_a_wreck_in_the_bin_does_not_keep_its_namespace_from_dropping(stack):
    table = stack.create("sales.t")
    deletion_id = stack.drop("sales.t")
    wreck(stack, table)

    stack.request("DELETE", "/v1/namespaces/sales").ok()

    assert table.metadata_location in stack.restore(deletion_id).error["message"]
    assert stack.purge(deletion_id, keep_files=True)["files_deleted"] == 0


def test_a_wreck_whose_pointer_the_ledger_lacks_stays_in_the_upstream(stack):
    table = stack.create("sales.t")
    stack.drop("sales.t")
    table.metadata_location = f"{table.location()}/metadata/of-a-later-commit.metadata.json"
    wreck(stack, table)

    assert stack.request("DELETE", "/v1/namespaces/sales").status == 503

    listing = stack.request("GET", "/v1/namespaces/sales/tables", base=stack.upstream_url).ok()
    assert len(listing["identifiers"]) == 1


def test_the_drop_of_a_live_wreck_is_refused_with_the_reason(stack):
    wreck(stack, stack.create("sales.t"))

    refusal = stack.request("DELETE", table_path("sales.t"))

    assert refusal.status == 406
    assert "its metadata file is missing" in refusal.error["message"]


def test_a_table_that_loads_only_with_all_its_snapshots_is_not_taken_for_damaged(stack):
    table = stack.create("sales.t")
    stack.wire.fail("GET", "snapshots=refs", status=400, error_type="IllegalArgumentException", times=100)

    deletion_id = stack.drop("sales.t")

    assert stack.deletion(deletion_id).metadata_location == table.metadata_location
    assert stack.purge(deletion_id)["outcome"] == "erased"


def test_a_wreck_in_the_bin_leaves_it_although_it_cannot_be_sealed(stack):
    table = stack.create("sales.t")
    deletion_id = stack.drop("sales.t")
    wreck(stack, table)

    assert stack.purge(deletion_id, keep_files=True)["outcome"] == "files-kept"

    assert (
        stack.request("GET", "/v1/namespaces/sales/tables", base=stack.upstream_url).ok()["identifiers"] == []
    )
