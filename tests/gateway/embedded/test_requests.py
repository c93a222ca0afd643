import http.client
import json

import pytest

from gateway.embedded.app import MAX_BODY_BYTES
from tests.gateway.embedded.harness import SCHEMA, failure, table_path

BAD_REQUEST = (400, "BadRequestException")


def test_every_advertised_endpoint_is_routed_and_none_is_for_views(api):
    endpoints = api.ok("GET", "config?warehouse=whatever")["endpoints"]
    assert "POST /v1/{prefix}/transactions/commit" in endpoints
    for endpoint in endpoints:
        method, path = endpoint.split(" /v1/{prefix}/")
        response = api(method, path.format(namespace="absent", table="absent"))
        assert "view" not in path
        assert response.status_code not in (405, 406, 500)
        assert "NoSuchRoute" not in response.text


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "namespaces/absent", (404, "NoSuchNamespaceException")),
        ("DELETE", "namespaces/absent", (404, "NoSuchNamespaceException")),
        ("GET", "namespaces/absent/tables", (404, "NoSuchNamespaceException")),
        ("GET", "namespaces/absent/tables/t", (404, "NoSuchTableException")),
        ("DELETE", "namespaces/{ns}/tables/t", (404, "NoSuchTableException")),
        ("POST", "namespaces/{ns}/tables/t/unregister", (404, "NoSuchTableException")),
        ("GET", "namespaces/{ns}/views/v", (404, "NoSuchViewException")),
        ("POST", "namespaces/{ns}/views", (406, "UnsupportedOperationException")),
        ("PUT", "namespaces", (405, "MethodNotAllowedException")),
        ("GET", "nothing", (404, "NoSuchRouteException")),
        ("GET", "namespaces/%ff", BAD_REQUEST),
        ("GET", "namespaces/%ED%A0%80", BAD_REQUEST),
        ("GET", "namespaces/a%1F%1Fb", BAD_REQUEST),
        ("GET", "namespaces/{ns}/tables/a%00b", BAD_REQUEST),
        ("GET", "namespaces/{ns}/tables/t?snapshots=some", BAD_REQUEST),
        ("GET", "namespaces?parent=%ff", BAD_REQUEST),
        ("GET", "namespaces?pageToken=&pageSize=0", BAD_REQUEST),
        ("GET", "namespaces?pageToken=!!", BAD_REQUEST),
    ],
)
def test_an_error_has_the_shape_and_type_of_the_spec(api, ns, method, path, expected):
    assert failure(api(method, path.format(ns=ns))) == expected


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"\xff", b"[" * 5000])
def test_a_body_that_is_no_json_object_is_refused_on_every_route(api, ns, body):
    api.create(ns)
    below = ["properties", "tables", "register", "tables/t", "tables/t/metrics"]
    for path in [
        "namespaces",
        "tables/rename",
        "transactions/commit",
        *(f"namespaces/{ns}/{x}" for x in below),
    ]:
        assert failure(api("POST", path, data=body)) == BAD_REQUEST, path


@pytest.mark.parametrize(
    "name", ["", "a\x00b", "a\x1fb", "\ud800", "x" * 2001, 7, None], ids=lambda name: ascii(name)[:12]
)
def test_an_impossible_name_is_refused_wherever_a_name_is_given(api, ns, name):
    location = api.create(ns)["metadata-location"]
    move = {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": [ns], "name": name}}
    for response in [
        api("POST", "namespaces", {"namespace": [ns, name]}),
        api("POST", f"namespaces/{ns}/tables", {"name": name, "schema": SCHEMA}),
        api("POST", "tables/rename", move),
        api.register(ns, name, location),
    ]:
        assert failure(response) == BAD_REQUEST


@pytest.mark.parametrize(
    "fields",
    [
        {"schema": {"type": "struct", "fields": [{"name": "no id"}]}},
        {"schema": {"type": "struct", "fields": SCHEMA["fields"] * 2}},
        {"partition-spec": {"fields": [{"source-id": 9, "name": "p", "transform": "identity"}]}},
        {"partition-spec": {"fields": [{"source-id": 1, "name": "p", "transform": "day"}]}},
        {"partition-spec": {"fields": 3}},
        {"write-order": {"fields": ["id"]}},
        {"properties": {"format-version": "4"}},
        {"properties": {"write.metadata.previous-versions-max": "many"}},
        {"properties": {"a": 1}},
        {"location": "relative/path"},
        {"location": "/"},
        {"location": "gs://bucket/t"},
    ],
    ids=str,
)
def test_a_table_that_makes_no_sense_is_not_created(api, ns, fields):
    response = api("POST", f"namespaces/{ns}/tables", {"name": "t", "schema": SCHEMA} | fields)
    assert failure(response) == BAD_REQUEST
    assert api("HEAD", table_path(ns)).status_code == 404


def test_a_refusal_does_not_quote_the_body(api):
    response = api("POST", "namespaces", {"properties": {"password": "hunter2"}})
    assert failure(response) == BAD_REQUEST
    assert "hunter2" not in response.text


def test_setting_and_removing_one_property_is_contradictory(api, ns):
    response = api("POST", f"namespaces/{ns}/properties", {"updates": {"a": "1"}, "removals": ["a"]})
    assert failure(response) == (422, "UnprocessableEntityException")


def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(api):
    connection = http.client.HTTPConnection("127.0.0.1", api.port)
    connection.request("POST", "/v1/namespaces", headers={"Content-Length": str(MAX_BODY_BYTES + 1)})
    assert json.load(connection.getresponse())["error"]["code"] == 413
    connection.close()


def test_a_chunked_body_is_refused_past_the_limit(api):
    response = api("POST", "namespaces", data=iter([b" " * MAX_BODY_BYTES, b"{}"]))
    assert failure(response) == (413, "RequestTooLargeException")


def test_a_raw_plus_is_a_space_and_an_encoded_plus_is_a_plus(api, ns):
    space, plus = (api.create(ns, name)["metadata-location"] for name in ["a b", "a+b"])
    assert api.ok("GET", f"namespaces/{ns}/tables/a+b")["metadata-location"] == space
    assert api.ok("GET", f"namespaces/{ns}/tables/a%2Bb")["metadata-location"] == plus


def test_a_drop_between_pages_skips_no_table(api, ns):
    for name in "abcd":
        api.create(ns, name)
    first = api.ok("GET", f"namespaces/{ns}/tables?pageToken=&pageSize=2")
    api.ok("DELETE", table_path(ns, "a"))
    query = {"pageToken": first["next-page-token"], "pageSize": 2}
    second = api.ok("GET", f"namespaces/{ns}/tables", params=query)

    assert [each["name"] for each in first["identifiers"] + second["identifiers"]] == list("abcd")
    assert second["next-page-token"] is None


def test_namespaces_are_paged_only_when_a_token_is_sent(api, ns):
    for name in "abc":
        api.ok("POST", "namespaces", {"namespace": [ns, name]})
    listing = f"namespaces?parent={ns}&pageSize=2"
    token = api.ok("GET", f"{listing}&pageToken=")["next-page-token"]

    assert api.ok("GET", listing, params={"pageToken": token})["namespaces"] == [[ns, "c"]]
    assert len(api.ok("GET", listing)["namespaces"]) == 3


def test_a_rename_into_a_missing_namespace_leaves_the_table(api, ns):
    api.create(ns)
    move = {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": ["absent"], "name": "t"}}
    assert failure(api("POST", "tables/rename", move)) == (404, "NoSuchNamespaceException")
    assert api("HEAD", table_path(ns)).status_code == 204


def test_metrics_are_taken_for_a_table_that_exists(api, ns):
    api.create(ns)
    assert api("POST", f"{table_path(ns)}/metrics", {"report-type": "scan-report"}).status_code == 204
    assert failure(api("POST", f"{table_path(ns, 'u')}/metrics", {})) == (404, "NoSuchTableException")


def test_a_body_of_countless_objects_is_refused_before_it_is_parsed(api, ns):
    unfinished = b'{"name": "t", "schema": {"fields": [' + b"{}," * 200_000
    response = api("POST", f"namespaces/{ns}/tables", data=unfinished)
    assert failure(response) == (413, "RequestTooLargeException")
    assert "200,000" in response.text
