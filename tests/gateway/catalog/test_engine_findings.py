"""Faults that real engines and Iceberg's REST fixture showed, replayed without a JVM."""

import pytest

from gateway.asgi import Answer, json_answer
from tests.support.stack import Stack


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
