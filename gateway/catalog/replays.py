"""Answering a forwarded mutation again: from a few stored facts, and a load as the caller.

The load authorizes the replay, and gives the caller a table with fresh credentials.
"""

from typing import Any
from urllib.parse import quote

from gateway.asgi import Answer, json_answer
from gateway.catalog import bodies, large_json, routes
from gateway.catalog.answers import entry_in
from gateway.catalog.errors import error_answer
from gateway.catalog.request import Request
from gateway.catalog.routes import COMMITS, Action
from lifecycle.idempotency.attempts import InDoubt, Key, Replayed
from lifecycle.names import TableName
from lifecycle.upstream.http import UpstreamDown, json_object

_PROPERTY_LISTS = ("updated", "removed", "missing")


def facts_in(request: Request, answer: Answer) -> dict[str, Any]:
    """What a replay will need of a success."""
    try:
        match request.route.action:
            case Action.CREATE | Action.REGISTER:
                return {"uuid": entry_in(answer.body).uuid}
            case Action.SET_PROPERTIES if large_json.is_small(answer.body):
                document = json_object(answer.body)
                return {"names": {part: document[part] for part in _PROPERTY_LISTS if part in document}}
    except UpstreamDown:
        pass  # The client has been given whatever it was.
    return {}


def load_for(request: Request, separator: str) -> Request:
    """The GET of what the request made or changed."""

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


def replay(request: Request, first: Key, loaded: Answer) -> Answer:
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
        raise Replayed(first)
    if action in (Action.RENAME, Action.TRANSACTION):
        return Answer(204, [])
    if action is Action.SET_PROPERTIES:
        return json_answer(200, first.facts.get("names") or {"updated": [], "removed": []})
    if action is not Action.UNREGISTER and loaded.ok and _is_the_same(request, first, loaded):
        return loaded
    said = (
        f"The first request with this Idempotency-Key was carried out, but its {request.route.kind} is no "
        "longer under that name, so the answer cannot be given again."
    )
    if action in COMMITS:
        raise InDoubt(said)
    return error_answer(422, "IdempotentResultGoneException", said)


def _is_the_same(request: Request, first: Key, loaded: Answer) -> bool:
    uuid = first.facts.get("uuid")
    if request.route.action is Action.COMMIT:
        commit = request.document()
        asserted = (needed.get("uuid") for needed in commit.get("requirements") or ())
        uuid = bodies.assigned_uuid(commit) or next(filter(None, asserted), None)
    return not uuid or entry_in(loaded.body).uuid == str(uuid).lower()
