"""Bad requests, and upstreams that fail. Each gets the protocol's error, and nothing is really dropped."""

import asyncio
import http.client

import pytest

from gateway.asgi import Answer
from tests.support.postgres import Postgres
from tests.support.services import free_port
from tests.support.stack import Stack, table_path
from tests.support.vendors import Vendor

ORDERS = table_path("sales.orders")
COMMIT = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}


class Unruly(Vendor):
    instead = None

    async def answer(self, call):
        return await self.instead() if self.instead else await super().answer(call)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = {"gateway": {"max_body_bytes": 100_000}, "upstream": {"timeout": "3s"}}
    with Stack(tmp_path_factory.mktemp("bad"), wrap_upstream=Unruly, **settings) as running:
        running.create("sales.orders")
        yield running


@pytest.fixture
def stack(shared):
    shared.wire.requests.clear()
    yield shared
    shared.wire.app.instead = None
    assert not any(method == "DELETE" for method, *_ in shared.wire.requests)
    assert shared.rows("sales.orders") == [0, 1, 2]


def status_of(reply):
    assert set(reply.error) == {"message", "type", "code"}
    assert reply.error["code"] == reply.status
    return reply.status


@pytest.mark.parametrize(
    "path",
    ["/v1/namespaces", "/v1/namespaces/sales/tables", ORDERS, "/v1/tables/rename", "/v1/transactions/commit"],
)
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 5000])
def test_a_body_that_is_no_json_object_is_a_bad_request(stack, path, body):
    assert status_of(stack.request("POST", path, body)) == 400


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/namespaces/sales/tables", {"name": 7}),
        ("/v1/namespaces/sales/tables", {"name": "a\0b"}),
        ("/v1/namespaces/sales/tables", {"name": "t", "properties": ["x"]}),
        ("/v1/namespaces/sales/register", {"name": "t"}),
        ("/v1/tables/rename", {"source": "sales.orders"}),
        ("/v1/transactions/commit", {"table-changes": [{}]}),
        (ORDERS, {"updates": [1]}),
    ],
)
def test_a_body_of_the_wrong_shape_is_a_bad_request(stack, path, body):
    assert status_of(stack.request("POST", path, body)) == 400


def test_a_body_past_the_limit_is_refused_with_or_without_a_length(stack):
    assert status_of(stack.request("POST", ORDERS, b" " * 100_001)) == 413
    connection = http.client.HTTPConnection(stack.url.removeprefix("http://"))
    connection.request("POST", ORDERS, iter([b" " * 60_000] * 2))
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("DELETE", "/v1/namespaces/sales?recursive=true", 400),
        ("DELETE", f"{ORDERS}?force=true", 400),
        ("DELETE", f"{ORDERS}?purgeRequested=perhaps", 400),
        ("DELETE", f"{ORDERS}?purgeRequested=true&purgeRequested=false", 400),
        ("DELETE", f"{ORDERS}/", 406),
        ("DELETE", "/v1/namespaces/sales/%74ables/orders", 406),
        ("DELETE", "/v1/namespaces/sales/tables;x/orders", 406),
        ("DELETE", f"{ORDERS}/plan/%2E%2E%2F", 400),
        ("DELETE", "/v1/namespaces/sales/tables/%FF", 400),
        ("PUT", ORDERS, 406),
        ("POST", f"{ORDERS}/notifications", 406),
        ("DELETE", "/management/v1/warehouse/1", 404),
    ],
)
def test_an_unknown_way_to_change_something_is_not_forwarded(stack, method, path, status):
    assert status_of(stack.request(method, path)) == status
    assert stack.wire.requests == []


def test_a_header_cannot_turn_a_request_into_a_delete(stack):
    stack.request("POST", ORDERS, COMMIT, {"x-http-method-override": "DELETE"}).ok()
    assert b"x-http-method-override" not in stack.wire.requests[0][2]


def test_a_setting_lets_a_vendors_route_and_parameter_through(tmp_path):
    with Stack(
        tmp_path, gateway={"allow_routes": ["POST /v1/*/notifications"], "allow_parameters": ["a"]}
    ) as stack:
        stack.request("POST", f"{ORDERS}/notifications")
        stack.request("POST", f"{ORDERS}/metrics?a=1", {})
        assert [target for _, target, _ in stack.wire.requests] == [
            f"{ORDERS}/notifications",
            f"{ORDERS}/metrics?a=1",
        ]


@pytest.mark.parametrize(
    "answer",
    [Answer(200, [], b"<html>icebin_"), Answer(200, [], b"[]"), Answer(302, [(b"location", b"/elsewhere")])],
)
def test_garbage_from_the_upstream_is_a_bad_gateway(stack, answer):
    stack.wire.app.instead = lambda: asyncio.sleep(0, answer)
    for method, path in [
        ("DELETE", ORDERS),
        ("DELETE", "/v1/namespaces/sales"),
        ("GET", "/v1/namespaces/sales/tables"),
    ]:
        assert status_of(stack.request(method, path)) == 502


def test_a_commit_whose_answer_never_comes_is_in_doubt(stack):
    stack.wire.app.instead = lambda: asyncio.sleep(4, Answer(204, []))
    assert status_of(stack.request("POST", ORDERS, COMMIT)) == 504


def test_a_commit_whose_connection_breaks_is_in_doubt_and_is_not_repeated(tmp_path):
    commits = []

    def breaking(_catalog):
        async def app(scope, receive, send):
            commits.append(scope["path"])
            await send(
                {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"99")]}
            )

        return app

    moves = {"requirements": [], "updates": [{"action": "set-location", "location": "/elsewhere"}]}
    with Stack(tmp_path, wrap_upstream=breaking) as stack:
        assert [status_of(stack.request("POST", ORDERS, body)) for body in (COMMIT, moves)] == [502, 502]
    assert len(commits) == 2


def test_with_the_upstream_down_everything_says_so_and_nothing_is_recorded(tmp_path):
    with Stack(tmp_path, upstream={"url": f"http://127.0.0.1:{free_port()}"}) as stack:
        for method, body in [("GET", None), ("DELETE", None), ("POST", COMMIT)]:
            reply = stack.request(method, ORDERS, body)
            assert (status_of(reply), "Cannot reach the upstream" in reply.error["message"]) == (503, True)
        assert stack.api("GET", "/deletions?all=true").ok()["deletions"] == []
        assert (stack.request("GET", "/healthz").status, stack.request("GET", "/readyz").status) == (200, 503)


def test_with_the_ledger_stopped_loads_listings_and_ordinary_commits_go_on(tmp_path):
    with Postgres() as server, Stack(tmp_path, database_url=server.make_database()) as stack:
        table = stack.create("sales.orders")
        stack.create("sales.dropped"), stack.drop("sales.dropped")
        server.stop()

        table.append(table.scan().to_arrow())
        assert stack.rows("sales.orders") == [0, 0, 1, 1, 2, 2]
        assert stack.catalog().list_tables("sales") == [("sales", "orders")]
        assert status_of(stack.request("DELETE", ORDERS)) == 503
        assert status_of(stack.request("POST", "/v1/namespaces/sales/tables", {"name": "new"})) == 503
        assert status_of(stack.rename("sales.orders", "sales.other")) == 503
        assert "ledger" in stack.request("GET", "/readyz").json["checks"]["ledger"]

        server.start()
        assert stack.deletion(stack.drop("sales.orders")).rows == 6
