"""Plays the quirks of other catalogs in front of the embedded one. Pass one to Stack as `wrap_upstream`."""

import asyncio
import json
import shutil
import uuid
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, parse_qsl, quote, unquote, unquote_plus, urlencode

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
    scope["query_string"] = call.query.encode()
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
    """Plays version 0.11.5.

    It ignores letter case and keeps the spelling that a name was created with. It renames by id, and answers
    404 if the new name is taken. It keeps a namespace that is a view's default. Its own address is in its
    answers, it signs by id, and it purges when the flag is absent.
    """

    ADDRESS = "https://lakekeeper.invalid/catalog"

    def __init__(self, catalog):
        super().__init__(WithViews(catalog))
        # Runs in a thread, with a rename's body, after its source has been looked up and before it is moved.
        self.during_rename = lambda _: None
        self._renaming, self._renamed = asyncio.Lock(), {}

    async def answer(self, call):
        if call.path == "config":
            return json_answer(200, {"defaults": {}, "overrides": {"uri": self.ADDRESS}})
        if call.path.endswith("/aws/s3/sign"):
            return json_answer(200, {"uri": "signed", "headers": {}})
        if call.path.endswith("s/rename") and not call.path.startswith("namespaces/"):
            return await self._rename(call, call.path.partition("/")[0])
        call = await self._respelt(call)
        if call.method == "DELETE" and call.path.count("/") == 1 and self._is_a_default(call.path):
            return error(409, "NamespaceNotEmptyException")
        if call.method == "DELETE" and "/tables/" in call.path and "purgeRequested=false" not in call.query:
            location = (await self._get(call, call.path))["metadata"]["location"]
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

    async def _rename(self, call, kinds):
        missing = error(404, f"NoSuch{kinds[:-1].title()}Exception")
        async with self._renaming:
            source = await self._identifier(call, call.json["source"])
            found_id = await self._id_of(call, kinds, source)
            self._renamed[found_id] = source
        if found_id is None:
            return missing
        await asyncio.to_thread(self.during_rename, call.json)
        async with self._renaming:
            source = self._renamed[found_id]
            destination = await self._identifier(call, call.json["destination"])
            answer = await super().answer(call.but(document={"source": source, "destination": destination}))
            if answer.ok:
                self._renamed[found_id] = destination
            return missing if answer.status == 409 else answer

    async def _respelt(self, call):
        """The same call, with each name that exists in the spelling that it has."""
        match call.method, call.path.split("/"):
            case "POST", ["namespaces"]:
                namespace = await self._namespace(call, call.json["namespace"])
                return call.but(document=call.json | {"namespace": namespace})
            case "GET", ["namespaces"] if "parent" in (query := dict(parse_qsl(call.query))):
                parent = await self._namespace(call, query["parent"].split("\x1f"))
                return replace(call, query=urlencode(query | {"parent": "\x1f".join(parent)}))
            case _, ["namespaces", levels, *rest]:
                namespace = await self._namespace(call, unquote_plus(levels).split("\x1f"))
                if rest[1:]:
                    rest[1] = quote(await self._name(call, namespace, unquote_plus(rest[1])), safe="")
                elif call.method == "POST" and "name" in call.json:
                    name = await self._name(call, namespace, call.json["name"])
                    call = call.but(document=call.json | {"name": name})
                return call.but(path="/".join([_path_of(namespace), *rest]))
        return call

    async def _identifier(self, call, identifier):
        namespace = await self._namespace(call, identifier["namespace"])
        return {"namespace": namespace, "name": await self._name(call, namespace, identifier["name"])}

    async def _namespace(self, call, levels):
        spelled = []
        for level in levels:
            listed = await self._get(call, "namespaces", {"parent": "\x1f".join(spelled)} if spelled else {})
            spelled.append(_as_listed(level, [each[-1] for each in listed.get("namespaces", [])]))
        return spelled

    async def _name(self, call, namespace, name):
        listings = [await self._get(call, f"{_path_of(namespace)}/{kinds}") for kinds in ("tables", "views")]
        return _as_listed(name, [each["name"] for one in listings for each in one.get("identifiers", [])])

    async def _id_of(self, call, kinds, identifier):
        path = f"{_path_of(identifier['namespace'])}/{kinds}/{quote(identifier['name'], safe='')}"
        return (await self._get(call, path)).get("metadata", {}).get(f"{kinds[:-1]}-uuid")

    async def _get(self, call, path, query=()):
        get = replace(call, method="GET", path=path, query=urlencode(query), body=b"")
        return json.loads((await ask(self.catalog, get)).body)

    def _is_a_default(self, path):
        versions = (version for view in self.catalog.views.values() for version in view["versions"])
        return any(_path_of(each.get("default-namespace", [])).lower() == path.lower() for each in versions)


def _path_of(namespace):
    return "namespaces/" + quote("\x1f".join(namespace), safe="")


def _as_listed(name, listed):
    return next((each for each in listed if each.lower() == name.lower()), name)


class WithViews(Vendor):
    """Keeps views in memory, since the embedded catalog has none."""

    def __init__(self, catalog):
        super().__init__(catalog)
        self.views = {}

    async def answer(self, call):
        match call.method, [unquote_plus(part) for part in call.path.split("/")]:
            case "POST", ["namespaces", namespace, "views"]:
                versions = [call.json["view-version"]] if "view-version" in call.json else []
                view = {"view-uuid": str(uuid.uuid4()), "location": "/v", "versions": versions}
                return self._add((namespace, call.json["name"]), view)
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
                if old not in self.views:
                    return error(404, "NoSuchViewException")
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
