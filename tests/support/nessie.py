"""A quick stand-in for Nessie 0.99: each branch or tag is an embedded catalog over the same files."""

import json
import secrets
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, quote, unquote

from gateway.app import Gateway
from gateway.asgi import json_answer, read_body
from gateway.embedded.app import create_catalog_app
from lifecycle.storage.registry import Storage
from tests.support.stack import TOKEN, Stack, serving
from tests.support.vendors import Call, ask, error

WAREHOUSES = ("wh", "other")


@dataclass
class _Reference:
    type: str
    hash: str
    database: object
    catalog: object


class MockNessie:
    """Serves Iceberg's API under /iceberg, and lists references and their entries under /api/v2."""

    def __init__(self, stack, main, default_warehouse):
        self._stack, self.default_warehouse = stack, default_warehouse
        self.says_it_is_nessie = True
        self._references = {"main": _Reference("BRANCH", "00" * 32, stack.folder / "catalog.db", main)}

    def branch(self, name, source="main", type="BRANCH"):
        commit = secrets.token_hex(32)
        database = self._stack.folder / f"{commit}.db"
        with closing(sqlite3.connect(self._references[source].database)) as original:
            original.execute("VACUUM INTO ?", [str(database)])
        storage = Storage(self._stack.settings.storage)
        catalog = create_catalog_app(database, f"{self._stack.warehouse}/", storage)
        self._references[name] = _Reference(type, commit, database, catalog)

    def tag(self, name, source="main"):
        self.branch(name, source, "TAG")

    def merge(self, source, into="main"):
        """Fast-forwards."""
        self.branch(into, source)

    def delete(self, name):
        del self._references[name]

    async def __call__(self, scope, receive, send):
        body, path = await read_body(scope, receive, 1 << 30), scope["raw_path"].decode()
        call = Call(scope, scope["method"], path.split("/", 3)[3], scope["query_string"].decode(), body)
        serve = self._native if path.startswith("/api/v2/") else self._iceberg
        await (await serve(call)).send_to(send)

    async def _iceberg(self, call):
        if call.path == "config":
            return self._config(parse_qs(call.query).get("warehouse", [None])[0])
        prefix, _, rest = call.path.partition("/")
        name, _, warehouse = unquote(prefix).replace("\x1f", "/").partition("|")
        name = name.partition("@")[0]
        name = "main" if name in ("", "-") else name
        if refusal := self._refuse_warehouse(warehouse):
            return refusal
        if name not in self._references:
            return error(400, "NoSuchReferenceException")
        if self._references[name].type == "TAG" and call.method not in ("GET", "HEAD"):
            return error(400, "IllegalArgumentException")
        if rest.endswith("/tables") and call.method == "POST" and "stage-create" not in call.json:
            return error(500, "WebApplicationException")
        answer = await ask(self._references[name].catalog, call.but(path=rest))
        if b'"table-uuid"' not in answer.body:
            return answer
        table = json.loads(answer.body)
        table["metadata"].setdefault("properties", {}).setdefault("gc.enabled", "false")
        return json_answer(answer.status, table)

    def _config(self, warehouse):
        prefix = quote(f"main|{warehouse}" if warehouse else "main")
        overrides = {"nessie.is-nessie-catalog": "true", "nessie.default-branch.name": "main"}
        config = {"defaults": {"prefix": prefix}, "overrides": overrides if self.says_it_is_nessie else {}}
        return self._refuse_warehouse(warehouse) or json_answer(200, config)

    def _refuse_warehouse(self, warehouse):
        if (warehouse or self.default_warehouse) in WAREHOUSES:
            return None
        message = f"Warehouse '{warehouse}' is not known" if warehouse else "No default-warehouse configured"
        return json_answer(500, {"error": {"message": message, "type": "IllegalStateException", "code": 500}})

    async def _native(self, call):
        if call.path == "trees":
            field = "references"
            items = [{"type": r.type, "name": name, "hash": r.hash} for name, r in self._references.items()]
        else:
            field = "entries"
            reference = self._references[unquote(call.path.split("/")[1]).partition("@")[0]]
            items = [entry async for entry in _entries(reference.catalog, call)]
        # Two to a page, so that a client which reads only the first is found out.
        start = int(parse_qs(call.query).get("page-token", [0])[0])
        more = start + 2 < len(items)
        page = {field: items[start : start + 2], "hasMore": more, "token": str(start + 2) if more else None}
        return json_answer(200, page)


async def _entries(catalog, call):
    async def get(path):
        plain = replace(call, scope=call.scope | {"query_string": b""}, path=path)
        return json.loads((await ask(catalog, plain)).body)

    for [namespace] in (await get("namespaces"))["namespaces"]:
        yield {"type": "NAMESPACE", "name": {"elements": [namespace]}, "content": {}}
        for table in (await get(f"namespaces/{namespace}/tables"))["identifiers"]:
            loaded = await get(f"namespaces/{namespace}/tables/{table['name']}")
            content = {"metadataLocation": loaded["metadata-location"]}
            name = {"elements": [namespace, table["name"]]}
            yield {"type": "ICEBERG_TABLE", "name": name, "content": content}


class NessieStack(Stack):
    """A `Stack` before the mock, which is its `nessie`. Its helpers use `prefix`, which a test may set."""

    def __init__(self, folder, *, default_warehouse="wh", **settings):
        def wrap(catalog):
            self.nessie = MockNessie(self, catalog, default_warehouse)
            return self.nessie

        super().__init__(folder, wrap_upstream=wrap, **settings)
        self.prefix = "main"

    @property
    def upstream_url(self):
        return f"{self._origin}/iceberg"

    @upstream_url.setter
    def upstream_url(self, origin):
        self._origin = origin

    def restart(self):
        """Starts a gateway and a worker that remember nothing of the upstream."""
        self.runtime = self.new_runtime()
        self.url = self._exits.enter_context(serving(Gateway(self.runtime, TOKEN), lifespan="on"))

    def request(self, method, path, *args, **options):
        if path.startswith(("/v1/namespaces", "/v1/tables")):
            path = f"/v1/{quote(self.prefix, safe='')}{path.removeprefix('/v1')}"
        return super().request(method, path, *args, **options)

    def catalog(self, **properties):
        return super().catalog(**({"prefix": quote(self.prefix, safe="")} | properties))
