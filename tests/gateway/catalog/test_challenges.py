"""An upstream's 401 reaches the client with its challenge, whoever made the call and whatever its body."""

import uuid

import pytest

from gateway.asgi import Answer
from gateway.catalog.routes import ROUTES
from tests.support.stack import Stack
from tests.support.vendors import Vendor

CHALLENGES = ['Bearer realm="lake", error="invalid_token"', "Negotiate"]
ORDERS = {"namespace": ["sales"], "name": "orders"}
BODY = {
    "name": "t",
    "namespace": ["n"],
    "metadata-location": "/lake/m.json",
    "source": ORDERS,
    "destination": ORDERS | {"name": "u"},
    "table-changes": [{"identifier": ORDERS}],
}


class Challenging(Vendor):
    body = b""

    async def answer(self, call):
        if call.token != "expired":
            return await super().answer(call)
        return Answer(401, [(b"www-authenticate", each.encode()) for each in CHALLENGES], self.body)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("challenges"), wrap_upstream=Challenging) as running:
        # With these, a create and an unregister make calls of their own first.
        running.create("sales.t", rows=0, location=f"{running.warehouse}/sales/t")
        running.drop("sales.t")
        running.api(
            "POST", "/holds", {"target": "sales", "kind": "namespace", "case": "A-1", "reason": "audit"}
        ).ok()
        yield running


@pytest.mark.parametrize("body", [b"", b"<html>Sign in</html>", b'{"error": {"type": "NotAuthorized"}}'])
def test_every_route_passes_on_each_challenge(stack, body):
    stack.wire.app.body = body
    for method, template in [*ROUTES, ("GET", "config"), ("POST", "oauth/tokens"), ("POST", "aws/s3/sign")]:
        path = "/v1/" + template.format(namespace="sales", name="a+b" if body else "orders", id="1")
        for key in ({}, {"idempotency-key": str(uuid.uuid4())}):
            headers = {"authorization": "Bearer expired"} | key
            reply = stack.request(method, path, BODY if method == "POST" else None, headers)
            assert (reply.status, reply.headers.getlist("www-authenticate")) == (401, CHALLENGES), (
                method,
                path,
            )
