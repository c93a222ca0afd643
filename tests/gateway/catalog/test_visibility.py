"""No route of the protocol reaches a parked object."""

import pytest

from gateway.catalog import routes
from lifecycle.names import VAULT
from tests.support.stack import Stack, table_path

N = "namespaces/{namespace}"
T, V = f"{N}/tables/{{name}}", f"{N}/views/{{name}}"
LIVE = {"namespace": ["sales"], "name": "live"}


def renames(parked):
    return [
        {"source": parked, "destination": LIVE | {"name": "out"}},
        {"source": LIVE, "destination": parked},
    ]


def named(parked):
    return [{"name": parked["name"], "metadata-location": "/nowhere/v1.metadata.json"}]


def identified(parked):
    return [{"identifier": parked, "requirements": [], "updates": []}]


# All the operations of the protocol, each with the bodies in which it can name a table or view.
SPEC = {
    ("GET", "config"): None,
    ("POST", "oauth/tokens"): None,
    ("GET", "namespaces"): None,
    ("POST", "namespaces"): lambda parked: [{"namespace": [parked["name"]]}],
    **{(method, N): None for method in ("GET", "HEAD", "DELETE")},
    ("POST", f"{N}/properties"): None,
    **{("GET", f"{N}/{listed}"): None for listed in ("tables", "views", "functions", "functions/{id}")},
    **{("POST", f"{N}/{made}"): named for made in ("tables", "views", "register", "register-view")},
    **{(method, path): None for method in ("GET", "HEAD", "DELETE") for path in (T, V)},
    **{("POST", path): identified for path in (T, V)},
    **{("POST", f"{T}/{verb}"): None for verb in ("unregister", "sign", "plan", "tasks", "metrics")},
    ("GET", f"{T}/credentials"): None,
    **{(method, f"{T}/plan/{{id}}"): None for method in ("GET", "DELETE")},
    **{("POST", f"{kind}/rename"): renames for kind in ("tables", "views")},
    ("POST", "transactions/commit"): lambda parked: [
        {"table-changes": identified(LIVE) + identified(parked)}
    ],
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("visibility")) as running:
        running.create("sales.live")
        running.create("sales.orders")
        running.parked = running.deletion(running.drop("sales.orders")).parked.name
        yield running


def spellings(name):
    return [name, name.upper(), f"{name}_sealed", f"{name} "]


def in_paths(name):
    return [s.replace(" ", "+") for s in spellings(name)] + ["%69" + name[1:], f"{name};v=1", f"x%2F{name}"]


def refused_before_the_upstream(stack, method, path, body=None):
    stack.wire.requests.clear()
    reply = stack.request(method, f"/v1/{path}", body)
    assert stack.wire.requests == [], (method, path, body)
    assert method == "HEAD" or reply.error["code"] == reply.status
    return reply


def test_the_filter_knows_exactly_the_routes_of_the_protocol():
    assert len(SPEC) == 35
    assert SPEC.keys() == routes.ROUTES.keys() | routes.UNPREFIXED.keys()


@pytest.mark.parametrize("prefix", ["", "one/", "a%7Cb/two/three/"])
@pytest.mark.parametrize(("method", "template"), [route for route in SPEC if "{namespace}" in route[1]])
def test_a_parked_name_in_a_path_does_not_exist(stack, prefix, method, template):
    cases = [(VAULT[0], "live", "Namespace")]
    if "{name}" in template:
        cases += [
            ("sales", name, "View" if "views" in template else "Table") for name in in_paths(stack.parked)
        ]
    for namespace, name, kind in cases:
        path = prefix + template.format(namespace=namespace, name=name, id="1")
        reply = refused_before_the_upstream(stack, method, path, {} if method == "POST" else None)
        assert reply.status == 404
        assert method == "HEAD" or reply.error["type"] == f"NoSuch{kind}Exception"


@pytest.mark.parametrize(("method", "template"), [route for route, bodies in SPEC.items() if bodies])
def test_a_parked_name_in_a_body_is_refused(stack, method, template):
    path = template.format(namespace="sales", name="live")
    for name in spellings(stack.parked):
        for body in SPEC[method, template]({"namespace": ["sales"], "name": name}):
            assert refused_before_the_upstream(stack, method, path, body).status in (400, 404)


def test_the_vault_cannot_be_listed(stack):
    assert refused_before_the_upstream(stack, "GET", f"namespaces?parent={VAULT[0]}").status == 404


def test_the_old_name_is_gone_from_every_route(stack):
    path = table_path("sales.orders")
    commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
    for method, body in [("GET", None), ("HEAD", None), ("POST", commit), ("DELETE", None)]:
        assert stack.request(method, path, body).status == 404
    assert stack.rename("sales.orders", "sales.other").status == 404


def test_paging_goes_on_past_a_page_of_parked_tables(stack):
    token, pages = "", []
    while token is not None:
        page = stack.request("GET", f"/v1/namespaces/sales/tables?pageSize=1&pageToken={token}").ok()
        pages.append([table["name"] for table in page["identifiers"]])
        token = page.get("next-page-token")
    assert pages[:2] == [[], ["live"]]
    assert not any(pages[2:])


def test_an_etag_works_for_a_live_table_and_does_not_revive_a_dropped_one(stack):
    stack.create("cached.t")
    condition = {"if-none-match": stack.request("GET", table_path("cached.t")).headers["etag"]}
    assert stack.request("GET", table_path("cached.t"), headers=condition).status == 304
    stack.request("DELETE", table_path("cached.t"), headers=condition).ok()
    assert stack.request("GET", table_path("cached.t"), headers=condition).status == 404


@pytest.mark.parametrize(
    ("path", "prefix", "namespace", "name"),
    [
        ("namespaces/namespaces/tables/tables", "", "namespaces", "tables"),
        ("namespaces/namespaces/a/tables/plan", "namespaces", "a", "plan"),
        ("catalogs/1/namespaces/a%1Fb/tables/c%2Fd", "catalogs/1", "a%1Fb", "c%2Fd"),
    ],
)
def test_a_drop_is_known_as_one_whatever_the_names_and_prefix(path, prefix, namespace, name):
    route = routes.match("DELETE", path)
    assert route.action is routes.Action.DROP
    assert (route.prefix, route.raw_namespace, route.raw_name) == (prefix, namespace, name)
