"""Plays the quirks of other catalogs in front of the embedded one. Pass one to Stack as `wrap_upstream`."""

import json
import shutil
import uuid
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, unquote, unquote_plus

from gateway.asgi import JSON_HEADERS, Answer, header, json_answer, read_body


@dataclass
class Call:
    scope: dict
    method: str
    # Raw, after /v1/.
    path: str
    query: str
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def token(self):
        return (header(self.scope, b"authorization") or "").removeprefix("Bearer ")

    def but(self, method=None, path=None, document=None):
        body = self.body if document is None else json.dumps(document).encode()
        return replace(self, method=method or self.method, path=path or self.path, body=body)


def error(status, error_type):
    return json_answer(status, {"error": {"message": error_type, "type": error_type, "code": status}})


async def ask(app, call):
    path = f"/v1/{call.path}"
    scope = call.scope | {"method": call.method, "raw_path": path.encode(), "path": unquote(path)}
    scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"content-length"]
    sent = []

    async def receive():
        return {"type": "http.request", "body": call.body}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    headers = [pair for pair in sent[0]["headers"] if pair[0] != b"content-length"]
    return Answer(sent[0]["status"], headers, b"".join(message.get("body", b"") for message in sent[1:]))


class Vendor:
    """By itself it changes nothing."""

    def __init__(self, catalog):
        self.catalog = catalog

    async def __call__(self, scope, receive, send):
        body = await read_body(scope, receive, 1 << 30)
        call = Call(
            scope, scope["method"], scope["raw_path"].decode()[4:], scope["query_string"].decode(), body
        )
        await (await self.answer(call)).send_to(send)

    async def answer(self, call):
        return await ask(self.catalog, call)


class Warehouses(Vendor):
    """Several catalogs, each under a prefix. `warehouses` maps a name to its prefix and its catalog."""

    def __init__(self, warehouses):
        self.warehouses = warehouses

    async def answer(self, call):
        if call.path == "config":
            found = self.warehouses.get(parse_qs(call.query).get("warehouse", [""])[0])
            config = found and {"defaults": {}, "overrides": {"prefix": found[0]}}
            return json_answer(200, config) if config else error(404, "NoSuchWarehouseException")
        for prefix, catalog in self.warehouses.values():
            *given, rest = call.path.split("/", prefix.count("/") + 1)
            if unquote("/".join(given)) == unquote(prefix):
                return await ask(catalog, call.but(path=rest))
        return error(404, "NoSuchWarehouseException")


class Polaris(Vendor):
    """OAuth, rights by principal, `namespace/name` locations that may not overlap, and no purging."""

    RIGHTS = {"service": "read write", "engineer": "read write", "analyst": "read", "janitor": "write"}  # noqa: RUF012

    def __init__(self, catalog, warehouse):
        super().__init__(catalog)
        self.warehouse, self.tokens = warehouse, {}

    async def answer(self, call):
        if call.path == "oauth/tokens":
            return self._issue(parse_qs(call.body.decode()))
        if call.token not in self.tokens:
            return error(401, "NotAuthorizedException")
        needed = "read" if call.method in ("GET", "HEAD") else "write"
        allowed = call.path == "config" or needed in self.RIGHTS[self.tokens[call.token]]
        if not allowed or "purgerequested=true" in call.query.lower():
            return error(403, "ForbiddenException")
        if call.method == "POST" and call.path.endswith("/tables"):
            default = f"file://{self.warehouse}/{call.path.split('/')[1]}/{call.json['name']}"
            location = call.json.get("location") or default
            if location in await self._sibling_locations(call):
                return error(403, "ForbiddenException")
            call = call.but(document=call.json | {"location": location})
        return await super().answer(call)

    def _issue(self, form):
        [principal], [secret] = form["client_id"], form["client_secret"]
        if secret != f"{principal}-secret":
            return json_answer(401, {"error": "invalid_client"})
        self.tokens[token := f"token-{uuid.uuid4()}"] = principal
        return json_answer(200, {"access_token": token, "token_type": "bearer", "expires_in": 3600})

    async def _sibling_locations(self, call):
        listed = json.loads((await ask(self.catalog, call.but("GET"))).body).get("identifiers", [])
        loads = [await ask(self.catalog, call.but("GET", f"{call.path}/{table['name']}")) for table in listed]
        return [json.loads(load.body)["metadata"]["location"] for load in loads]


class Lakekeeper(Vendor):
    """Names without case, its own address in answers, signing by id, and a purge when the flag is absent."""

    ADDRESS = "https://lakekeeper.invalid/catalog"

    async def answer(self, call):
        if call.path == "config":
            return json_answer(200, {"defaults": {}, "overrides": {"uri": self.ADDRESS}})
        if call.path.endswith("/aws/s3/sign"):
            return json_answer(200, {"uri": "signed", "headers": {}})
        call = call.but(path=call.path.lower())
        if call.method == "DELETE" and "/tables/" in call.path and "purgeRequested=false" not in call.query:
            location = json.loads((await ask(self.catalog, call.but("GET"))).body)["metadata"]["location"]
            shutil.rmtree(location.removeprefix("file://"))
        answer = await super().answer(call)
        if b'"metadata"' not in answer.body:
            return answer
        config = {
            "s3.signer.uri": f"{self.ADDRESS}/",
            "client.refresh-credentials-endpoint": f"{self.ADDRESS}/v1/{call.path}/credentials",
            "s3.secret-access-key": "vended-secret",
        }
        vended = {"config": config, "storage-credentials": [{"prefix": "s3://", "config": config}]}
        return json_answer(answer.status, json.loads(answer.body) | vended)


class WithViews(Vendor):
    """Keeps views in memory, since the embedded catalog has none."""

    def __init__(self, catalog):
        super().__init__(catalog)
        self.views = {}

    async def answer(self, call):
        match call.method, [unquote_plus(part) for part in call.path.split("/")]:
            case "POST", ["namespaces", namespace, "views"]:
                return self._add(
                    (namespace, call.json["name"]), {"view-uuid": str(uuid.uuid4()), "location": "/v"}
                )
            case "GET", ["namespaces", namespace, "views"]:
                names = [
                    {"namespace": [inside], "name": name}
                    for inside, name in self.views
                    if inside == namespace
                ]
                return json_answer(200, {"identifiers": names})
            case "POST", ["views", "rename"]:
                old, new = (
                    (call.json[end]["namespace"][0], call.json[end]["name"])
                    for end in ("source", "destination")
                )
                if (added := self._add(new, self.views[old])).ok:
                    del self.views[old]
                return Answer(204, []) if added.ok else added
            case method, ["namespaces", namespace, "views", name]:
                if (namespace, name) not in self.views:
                    return error(404, "NoSuchViewException")
                view = (
                    self.views.pop((namespace, name)) if method == "DELETE" else self.views[namespace, name]
                )
                return (
                    Answer(204, JSON_HEADERS) if method == "DELETE" else json_answer(200, {"metadata": view})
                )
            case "DELETE", ["namespaces", namespace] if any(inside == namespace for inside, _ in self.views):
                return error(409, "NamespaceNotEmptyException")
        return await super().answer(call)

    def _add(self, name, view):
        if name in self.views:
            return error(409, "AlreadyExistsException")
        self.views[name] = view
        return json_answer(200, {"metadata": view})
