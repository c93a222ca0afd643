"""Serves the bin as a namespace, in which engines can only list, read and restore dropped tables."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote_plus

from gateway.asgi import Answer, json_answer
from gateway.catalog import answers, bin_renames, drops, raw_json, routes
from gateway.catalog.config import Config
from gateway.catalog.errors import CatalogError, answer_for
from gateway.catalog.proxy import Proxy
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from gateway.catalog.signing import S3Request
from gateway.catalog.threads import ThreadPool
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput, IcebinError, Unavailable
from lifecycle.names import Kind
from lifecycle.runtime import Runtime
from lifecycle.service.bin_namespace import CallersBin, bin_name, id_in, is_bin_level, is_offered
from lifecycle.service.bin_renames import NotInBin
from lifecycle.upstream import warehouses
from lifecycle.upstream.http import UpstreamRefused, json_object

_PROPERTIES = {"comment": "Dropped tables and views. To restore one, rename it."}
# Stands for the page of namespaces behind the upstream's last one.
_LAST_PAGE = "icebin-bin-namespace"
_PARKED_NAME = re.compile(rb"icebin_[0-9a-f]{32}(?:_sealed)?")
_NAMED_IN_BODY = (Action.RENAME, Action.TRANSACTION, Action.CREATE_NAMESPACE)


class BinNamespace:
    """Answers every request that concerns the namespace which `gateway.bin_namespace` names."""

    def __init__(
        self,
        runtime: Runtime,
        proxy: Proxy,
        config: Config,
        with_subject: Callable[[Request], Awaitable[Request]],
    ) -> None:
        self._runtime, self._proxy, self._config, self._with_subject = runtime, proxy, config, with_subject
        self._name = runtime.settings.gateway.bin_namespace or ""
        # Apart, so that a long listing or a hanging ledger holds up nothing but the bin.
        self._threads, self._parsing = ThreadPool("bin", 16), ThreadPool("bin-parsing", 2)

    def close(self) -> None:
        self._threads.close()
        self._parsing.close()

    async def concerns(self, request: Request) -> bool:
        """Tell whether the request is for `answer`. A read below the bin is left to the upstream."""
        if not self._name:
            return False
        route = request.route
        if route.action is Action.LIST_NAMESPACES:
            parent = dict(request.parameters()).get("parent")
            return not parent or self._is_bin(parent)
        if route.action in _NAMED_IN_BODY:
            namespaces = await self._parsing.run_if(request.is_bulky, _namespaces_in, request)
            return any(self._is_bin(levels[0]) for levels in namespaces if levels)
        if request.only_reads:
            return self._is_bin(unquote_plus(route.raw_namespace))
        if route.action is Action.UNKNOWN:
            return any(map(self._is_bin, routes.possible_names(request.path)))
        return bool(route.raw_namespace) and self._is_bin(request.namespace()[0])

    async def answer(self, request: Request) -> Answer:
        """Carry out the request. No parked name is left in an error, whoever worded it."""
        try:
            answer = await self._answer(request)
        except IcebinError as error:
            if (foreseen := answer_for(error, request.route.kind)) is None:
                raise
            answer = foreseen
        return answer if answer.ok else replace(answer, body=_PARKED_NAME.sub(b"(in the bin)", answer.body))

    async def _answer(self, request: Request) -> Answer:
        route = request.route
        if route.action is Action.LIST_NAMESPACES and not dict(request.parameters()).get("parent"):
            return await self._list_top_level(request)
        self._refuse_changes(request)
        await self._authenticate(request)
        if route.action is Action.RENAME:
            request, bin = await self._with_subject(request), await self._threads.run(self._bin_of, request)
            await self._threads.run(bin_renames.handle_rename, self._runtime, request, bin, self._name)
            return Answer(204, [])
        if route.action is Action.LIST:
            return await self._threads.run(self._list, request)
        if route.action is Action.LIST_NAMESPACES:
            return json_answer(200, {"namespaces": []})
        if route.raw_name:
            return await self._read(request)
        if request.method == "HEAD":
            return Answer(204, [])
        if route.kind is Kind.NAMESPACE:
            return json_answer(200, {"namespace": [self._name], "properties": _PROPERTIES})
        if route.template.endswith("functions"):
            return json_answer(200, {"identifiers": []})
        raise CatalogError(404, "NoSuchFunctionException", f"There is no function in {self._name}.")

    def _is_bin(self, level: object) -> bool:
        return is_bin_level(level, self._name)

    def _refuse_changes(self, request: Request) -> None:
        """Refuse all but reads and restores. It looks at no name in the bin, so it tells of none."""
        route = request.route
        if route.action is Action.RENAME:
            source, destination = bin_renames.ends_of(request)
            is_bin = [
                len(end.namespace) == 1 and self._is_bin(end.namespace[0]) for end in (source, destination)
            ]
            leaves = not any(map(self._is_bin, destination.namespace[:1]))
            allowed = is_bin[0] and (leaves or (is_bin[1] and not id_in(destination.name)))
        elif route.signs:
            allowed = len(request.namespace()) == 1 and S3Request.from_json(request.document()).only_reads
        else:
            # The protocol plans a scan, and reports on it, with POST.
            allowed = request.only_reads or (route.action is Action.FORWARD and len(request.namespace()) == 1)
        if not allowed:
            raise CatalogError(
                403,
                "ForbiddenException",
                f"{self._name} is Icebin's bin, in which nothing can be created, changed or dropped. "
                f"To restore a table: ALTER TABLE {self._name}.NAME RENAME TO NAMESPACE.TABLE",
            )

    async def _authenticate(self, request: Request) -> None:
        """Raise unless the upstream knows the caller and the prefix, and has no namespace of this name.

        It comes before any look at the ledger, so that a bad token gets one answer whatever it asks for.
        """
        path = "/".join(filter(None, (request.route.raw_prefix, "namespaces", self._name)))
        answer = await self._proxy.fetch(request.load_of(path, routes.match("GET", path)))
        if answer.ok:
            raise Unavailable(
                f"The catalog has a real namespace {self._name}, which is also the name of Icebin's bin. "
                "An admin must change the setting gateway.bin_namespace."
            )
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in answer.headers}
        refusal = UpstreamRefused(answer.status, headers, answer.body)
        if answer.status not in (403, 404) or "Warehouse" in refusal.type:
            raise refusal

    def _bin_of(self, request: Request) -> CallersBin:
        prefix = warehouses.canonical_prefix(self._runtime.upstream, request.route.prefix)
        catalog = replace(drops.catalog_as_caller(self._runtime, request), prefix=prefix)
        return CallersBin(self._runtime.ledger, catalog, request.route.kind)

    # Listings.

    async def _list_top_level(self, request: Request) -> Answer:
        """Return a page of the upstream's top-level namespaces. The bin comes behind the last."""
        if dict(request.parameters()).get("pageToken") == _LAST_PAGE:
            return json_answer(200, {"namespaces": [[self._name]]})
        page = await self._proxy.fetch(request)
        return await self._parsing.run(self._with_bin, request, page) if page.status == 200 else page

    def _with_bin(self, request: Request, answer: Answer) -> Answer:
        page = json_object(answers.without_parked(answer, "namespaces").body)
        listed = page.get("namespaces") or []
        if not page.get("next-page-token") and [self._name] not in listed:
            is_full = len(listed) == _page_size(request)
            page |= {"next-page-token": _LAST_PAGE} if is_full else {"namespaces": [*listed, [self._name]]}
        return json_answer(200, page)

    def _list(self, request: Request) -> Answer:
        """Return a page of tables or views. Its token is its last name, and so nothing that is hidden."""
        after, size = dict(request.parameters()).get("pageToken", ""), _page_size(request)
        if after and not id_in(after):
            raise BadInput(f"That pageToken is not from a listing of {self._name}.")
        trusts = self._runtime.settings.gateway.bin_shows == "listable"
        names = self._bin_of(request).names(after, size and size + 1, trust_listings=trusts)
        identifiers = [{"namespace": [self._name], "name": name} for name in names[:size]]
        token = names[size - 1] if size and len(names) > size else None
        return json_answer(200, {"identifiers": identifiers, "next-page-token": token})

    # Reading one table or view.

    async def _read(self, request: Request) -> Answer:
        """Forward the request to the parked object, and return the answer as that of the name in the bin."""
        deletion, forwarded = await self._threads.run(self._redirected, request)
        if request.method == "HEAD":
            return Answer(204, [])
        answer = await self._proxy.fetch(forwarded)
        return await self._threads.run(self._as_in_bin, request, deletion, answer)

    def _redirected(self, request: Request) -> tuple[Deletion, Request]:
        """Return the deletion that the request names, and the same request for its parked object."""
        bin, route = self._bin_of(request), request.route
        deletion = bin.deletion_named(request.table().name)
        if not (deletion and is_offered(deletion) and (parked := bin.locate(deletion))):
            raise NotInBin(route.kind, request.table())
        separator = self._runtime.upstream.find_separator(bin.catalog.credentials)
        namespace = separator.join(quote(level, safe="") for level in parked.namespace)
        segments = request.path.split("/")
        start = len(segments) - route.template.count("/")
        segments[start], segments[start + 2] = namespace, parked.name
        # The answer is changed on its way back, so the upstream cannot say that the client's copy is current.
        headers = [pair for pair in request.scope["headers"] if not pair[0].startswith(b"if-")]
        return deletion, replace(
            request, path="/".join(segments), scope={**request.scope, "headers": headers}
        )

    def _as_in_bin(self, request: Request, deletion: Deletion, answer: Answer) -> Answer:
        """Point the answer's routes for credentials and signing at the bin, and mark a table as dropped."""
        parked_route = rf'namespaces\\?/[^/"]+/(table|view)s\\?/{deletion.parked.name}'
        in_bin = rf"namespaces/{self._name}/\1s/{bin_name(deletion.id, deletion.table)}"
        body = self._config.address_rewriter(request).whole(answer.body)
        body = re.sub(parked_route.encode(), in_bin.encode(), body)
        if request.route.action is Action.LOAD and answer.status == 200:
            patch = {"metadata": {"properties": _properties_of(deletion)}}
            body = answers.transform_answer(raw_json.merge_patch, body, patch)
        return Answer(answer.status, [pair for pair in answer.headers if pair[0] != b"etag"], body)


def _properties_of(deletion: Deletion) -> dict[str, str]:
    return {
        # Without it, Spark's PURGE and its maintenance would delete files with no leave from the catalog.
        "gc.enabled": "false",
        "icebin.dropped-name": str(deletion),
        "icebin.dropped-at": deletion.deleted_at.isoformat(timespec="seconds"),
        "icebin.restorable-until": at.isoformat(timespec="seconds")
        if (at := deletion.purge_at)
        else "further notice",
    }


def _page_size(request: Request) -> int | None:
    """Return the most that a page may hold. Without a `pageToken`, the protocol wants everything."""
    query = dict(request.parameters())
    if "pageToken" not in query or "pageSize" not in query:
        return None
    if not re.fullmatch("[1-9][0-9]{0,17}", query["pageSize"]):
        raise BadInput("pageSize must be a positive whole number.")
    return int(query["pageSize"])


def _namespaces_in(request: Request) -> list[list[Any]]:
    """Return the namespaces in the body of a rename, a transaction or a namespace's create."""
    document = request.document()
    changes = found if isinstance(found := document.get("table-changes"), list) else []
    holders = [document, document.get("source"), document.get("destination")]
    holders += [change.get("identifier") for change in changes if isinstance(change, dict)]
    namespaces = (holder.get("namespace") for holder in holders if isinstance(holder, dict))
    return [levels for levels in namespaces if isinstance(levels, list)]
