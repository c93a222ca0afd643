"""Adapts a forwarded request that carries an Idempotency-Key to `lifecycle.idempotency.forwarded`.

A repeat is answered from a few stored facts, and a load as the caller. The load authorizes the replay, and
gives the caller a table with fresh credentials.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from gateway.asgi import Answer, json_answer
from gateway.catalog import bodies, drops, large_json, routes
from gateway.catalog.answers import OutliningCatalog, parse_entry
from gateway.catalog.errors import answer_for, error_answer, refusal_in
from gateway.catalog.proxy import AnswerObserver
from gateway.catalog.request import Request, attempt_of
from gateway.catalog.routes import ARRIVING, COMMITS, Action
from gateway.catalog.threads import LedgerBreaker, ThreadPool
from lifecycle.errors import IcebinError
from lifecycle.idempotency.attempts import Attempt, InDoubt, Key, Refusal, ReplayedRefusal
from lifecycle.idempotency.evidence import Evidence
from lifecycle.idempotency.forwarded import ForwardedRequest
from lifecycle.names import TableName
from lifecycle.runtime import Runtime
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.commits import assigned_uuid
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, json_object

T = TypeVar("T")

_PROPERTY_LISTS = ("updated", "removed", "missing")


def needs_key(request: Request) -> bool:
    """Tell whether the request's key must be stored. A staged create changes nothing, and runs again."""
    return not (request.route.action is Action.CREATE and bodies.is_staged_create(request.document()))


@dataclass
class IdempotencyAdapter:
    """The HTTP side of one `ForwardedRequest`. The protocol `Adapter` describes its methods."""

    runtime: Runtime
    request: Request
    key: str
    # Does with a request what the filter would do without a key.
    forward: Callable[[Request], Awaitable[Answer]]
    keeper: LedgerBreaker
    # A hanging ledger cannot use these up.
    aside: ThreadPool
    witness: AnswerObserver
    # For going through a bulky request.
    bulk: ThreadPool | None = None

    def __post_init__(self) -> None:
        self._catalog = drops.catalog_as_caller(self.runtime, self.request)

    async def answer(self) -> Answer:
        """Carry the request out, or answer it as its first attempt was answered."""
        evidence, is_commit = await self.read_request(self._inspect), self.request.route.action in COMMITS
        return await ForwardedRequest(self.runtime, self, self.keeper, evidence, is_commit=is_commit).run()

    def attempt(self) -> Attempt:
        return attempt_of(self.runtime, self.request, self.key)

    async def send(self) -> Answer:
        return await self.forward(self.request)

    async def replay(self, first: Key) -> Answer:
        upstream, caller = self.runtime.upstream, self._catalog.credentials
        separator = upstream.separator or await self.aside.run(upstream.find_separator, caller)
        loaded = await self.forward(
            await self.read_request(partial(load_request_for, self.request, separator))
        )
        return await self.aside.run(replayed_answer, self.request, first, loaded)

    async def report(self, answer: Answer) -> None:
        await self.aside.run(self.witness, self.request, answer.status, [answer.body])

    async def facts_in(self, answer: Answer) -> dict[str, Any]:
        return await self.aside.run_if(
            not large_json.is_small(answer.body), replay_facts, self.request, answer
        )

    def refusal_in(self, answer: Answer) -> Refusal:
        return refusal_in(answer)

    def answer_for(self, error: IcebinError) -> Answer | None:
        return answer_for(error, self.request.route.kind)

    async def ask_upstream(self, blocking: Callable[..., T], *arguments: Any) -> T:
        return await self.aside.run(blocking, *arguments)

    async def read_request(self, read: Callable[[], T]) -> T:
        return await (self.bulk or self.aside).run_if(self.request.is_bulky, read)

    def _inspect(self) -> Evidence:
        # A malformed request is refused before its key is taken, or any stranger could store keys.
        if self.request.route.action is Action.CREATE_NAMESPACE:
            bodies.new_namespace(self.request.document())
        elif self.request.route.action in ARRIVING:
            bodies.arrivals(self.request, self.request.document())
        return evidence_of(self._catalog, self.request)


def evidence_of(catalog: Catalog, request: Request) -> Evidence:
    """Read from a request which traces it leaves in the catalog if it lands."""

    def find(name: TableName, snapshots: Sequence[dict[str, Any]]) -> Entry | None:
        outlining = OutliningCatalog.of(catalog, *snapshots)
        return outlining.find(name, request.route.kind, all_snapshots=bool(snapshots))

    match request.route.action:
        case Action.RENAME:
            source, destination = (
                TableName.from_json(request.document().get(end)) for end in ("source", "destination")
            )
            return Evidence(find, displaced=[source], renamed_to=destination)
        case Action.UNREGISTER:
            return Evidence(find, displaced=request.readings())
        case Action.REGISTER:
            register = request.document()
            names = bodies.new_names(request, register)
            return Evidence(
                find,
                displaced=names if bodies.overwrites(register) else [],
                registered_as=names,
                metadata_location=register.get("metadata-location"),
            )
        case action if action in COMMITS:
            return Evidence(find, commits=list(bodies.commits(request, request.document())))
    return Evidence(find)


def replay_facts(request: Request, answer: Answer) -> dict[str, Any]:
    """Return what a replay will need of a successful answer."""
    try:
        match request.route.action:
            case Action.CREATE | Action.REGISTER:
                return {"uuid": parse_entry(answer.body).uuid}
            case Action.SET_PROPERTIES if large_json.is_small(answer.body):
                document = json_object(answer.body)
                return {"names": {part: document[part] for part in _PROPERTY_LISTS if part in document}}
    except UpstreamDown:
        pass  # The client has been given whatever it was.
    return {}


def load_request_for(request: Request, separator: str) -> Request:
    """Build the GET of what the request made or changed."""

    def joined(levels: Any) -> str:
        return separator.join(quote(str(level), safe="") for level in levels)

    def path_of(table: TableName) -> str:
        return f"namespaces/{joined(table.namespace)}/{route.kind}s/{joined([table.name])}"

    route = request.route
    path = f"namespaces/{route.raw_namespace}"
    match route.action:
        case Action.CREATE_NAMESPACE:
            levels = bodies.new_namespace(request.document())
            path = f"namespaces/{joined(levels)}" if levels else "namespaces"
        case Action.CREATE | Action.REGISTER:
            path += f"/{route.kind}s/{joined([request.document().get('name')])}"
        case Action.COMMIT | Action.UNREGISTER:
            path += f"/{route.kind}s/{route.raw_name}"
        case Action.RENAME:
            path = path_of(TableName.from_json(request.document().get("destination")))
        case Action.TRANSACTION:
            changed = [names[0] for names, _ in bodies.commits(request, request.document())]
            path = path_of(changed[0]) if changed else "namespaces"
    path = f"{route.raw_prefix}/{path}" if route.raw_prefix else path
    routes.possible_names(path)
    return request.load_of(path, routes.match("GET", path))


def replayed_answer(request: Request, first: Key, loaded: Answer) -> Answer:
    """Build the first attempt's answer again, from its key and from the answer to `load_request_for`."""
    action = request.route.action
    if not loaded.ok and loaded.status not in (400, 404):
        if action in COMMITS:
            # On a 401 or a 403 too, a client deletes the files of its commit.
            raise InDoubt(
                f"The upstream does not show the table to this caller ({loaded.status}), so Icebin cannot "
                "say what became of the first request with this Idempotency-Key."
            )
        return loaded
    if (first.status or 0) >= 400:
        raise ReplayedRefusal(first)
    if action in (Action.RENAME, Action.TRANSACTION):
        return Answer(204, [])
    if action is Action.SET_PROPERTIES:
        return json_answer(200, first.facts.get("names") or {"updated": [], "removed": []})
    if action is not Action.UNREGISTER and loaded.ok and _is_same_table(request, first, loaded):
        return loaded
    said = (
        f"The first request with this Idempotency-Key was carried out, but its {request.route.kind} is no "
        "longer under that name, so the answer cannot be given again."
    )
    if action in COMMITS:
        raise InDoubt(said)
    return error_answer(422, "IdempotentResultGoneException", said)


def _is_same_table(request: Request, first: Key, loaded: Answer) -> bool:
    uuid = first.facts.get("uuid")
    if request.route.action is Action.COMMIT:
        commit = request.document()
        asserted = (needed.get("uuid") for needed in commit.get("requirements") or ())
        uuid = assigned_uuid(commit) or next(filter(None, asserted), None)
    return not uuid or parse_entry(loaded.body).uuid == str(uuid).lower()
