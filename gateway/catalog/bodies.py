"""What a request's body names, and which claims it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.catalog import limits
from gateway.catalog.errors import no_such
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.errors import BadInput
from lifecycle.names import Kind, TableName, parked_id
from lifecycle.text.locations import WRITE_PATH_PROPERTIES, as_directory, parent, write_directories


@dataclass(frozen=True)
class Arrival:
    """A table that is about to appear, move, or write somewhere new."""

    names: list[TableName]
    directories: list[str] = field(default_factory=list)
    metadata_location: str | None = None
    uuid: str | None = None
    staged: bool = False


def arrivals(request: Request, document: dict[str, Any]) -> list[Arrival]:
    """Raises if the body names a parked object."""
    kind = request.route.kind
    match request.route.action:
        case Action.CREATE:
            places = places_created(document)
            directories = write_directories(places.get("location"), places)
            found = [Arrival(new_names(request, document), directories, staged=stages(document))]
        case Action.REGISTER:
            if not (location := _text(document, "metadata-location")):
                raise BadInput('The request\'s body needs a "metadata-location".')
            found = [
                Arrival(new_names(request, document), [as_directory(parent(_short(location)))], location)
            ]
        case Action.RENAME:
            source = _existing(TableName.from_json(document.get("source")), kind)
            found = [Arrival([source, _allowed(TableName.from_json(document.get("destination")))])]
        case _:
            each = list(commits(request, document))
            if sum(len(places_set(commit)) or creates(commit) for _, commit in each) > limits.MAX_PLACES:
                raise limits.too_many_places()
            found = [arrival for commit in each for arrival in _of_commit(*commit)]
    # A view has no files that a purge could take.
    return found if kind is Kind.TABLE else []


def commits(request: Request, document: dict[str, Any]) -> Iterator[tuple[list[TableName], dict[str, Any]]]:
    """A commit, or each of a transaction, with the names that its table may have."""
    kind = request.route.kind
    if request.route.action is Action.COMMIT:
        if document.get("identifier") is not None:
            _existing(TableName.from_json(document["identifier"]), kind)
        yield request.readings(), document
    else:
        if len(changes := _objects(document, "table-changes")) > limits.MAX_TABLES:
            raise limits.too_many('items in "table-changes"', limits.MAX_TABLES)
        for change in changes:
            yield [_existing(TableName.from_json(change.get("identifier")), kind)], change


def write_paths(properties: dict[str, Any]) -> dict[str, str]:
    paths = {name: properties.get(name) for name in WRITE_PATH_PROPERTIES}
    return {name: _short(path) for name, path in paths.items() if isinstance(path, str) and path}


def places_created(create: dict[str, Any]) -> dict[str, str]:
    """Return the location and the write paths that a create names, each under its key."""
    location = _text(create, "location")
    return ({"location": _short(location)} if location else {}) | write_paths(_object(create, "properties"))


def places_set(commit: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Find each location and write path that a commit sets, as the object that holds it and its key."""
    found = []
    for change in _objects(commit, "updates"):
        if _is(change, "action", "set-location") and _short(_text(change, "location") or ""):
            found.append((change, "location"))
        elif _is(change, "action", "set-properties"):
            # Older Java clients spell the field "updated".
            properties = _object(change, "updates") or _object(change, "updated")
            found += [(properties, name) for name in write_paths(properties)]
    return found


def snapshots_added(commit: dict[str, Any]) -> list[dict[str, Any]]:
    added = (c.get("snapshot") for c in _objects(commit, "updates") if _is(c, "action", "add-snapshot"))
    return [snapshot for snapshot in added if isinstance(snapshot, dict)]


def stages(create: dict[str, Any]) -> bool:
    return create.get("stage-create") in (True, "true")


def overwrites(register: dict[str, Any]) -> bool:
    """Whatever a server might read as true."""
    return str(register.get("overwrite")).lower() not in ("none", "false")


def creates(commit: dict[str, Any]) -> bool:
    return any(_is(requirement, "type", "assert-create") for requirement in _objects(commit, "requirements"))


def assigned_uuid(commit: dict[str, Any]) -> str | None:
    uuids = [_text(c, "uuid") for c in _objects(commit, "updates") if _is(c, "action", "assign-uuid")]
    return uuids[-1].lower() if uuids and uuids[-1] else None


def _of_commit(names: list[TableName], commit: dict[str, Any]) -> Iterator[Arrival]:
    directories = []
    for holder, key in places_set(commit):
        place = holder[key]
        directories += write_directories(place, {}) if key == "location" else [as_directory(place)]
    if creates(commit):
        yield Arrival(names, directories, uuid=assigned_uuid(commit))
    elif directories:
        yield Arrival(names, directories)


def new_names(request: Request, document: dict[str, Any]) -> list[TableName]:
    if not (name := _text(document, "name")):
        raise BadInput('The request\'s body needs a "name".')
    return [_allowed(table) for table in request.readings(name)]


def new_namespace(document: dict[str, Any]) -> list[Any]:
    """Its levels. The upstream judges them, unless one is a parked name."""
    levels = given if isinstance(given := document.get("namespace"), list) else []
    _refuse_reserved(*_shallow(levels))
    return levels


def _existing(table: TableName, kind: Kind) -> TableName:
    if any(map(parked_id, (*_shallow(table.namespace), table.name))):
        raise no_such(kind, table)
    return table


def _allowed(table: TableName) -> TableName:
    _refuse_reserved(*_shallow(table.namespace), table.name)
    return table


def _refuse_reserved(*names: object) -> None:
    for name in names:
        if isinstance(name, str) and parked_id(name):
            raise BadInput(f"Names like {name} are reserved for what Icebin keeps in its bin.")


def _shallow(levels: Sequence[Any]) -> Sequence[Any]:
    if len(levels) > limits.MAX_LEVELS:
        raise BadInput(f"A namespace has more than the limit of {limits.MAX_LEVELS} levels.")
    return levels


def _short(location: str) -> str:
    if len(location) > limits.MAX_LOCATION_LENGTH:
        raise BadInput(f"A location is longer than the limit of {limits.MAX_LOCATION_LENGTH:,} characters.")
    return location


def _is(item: dict[str, Any], key: str, value: str) -> bool:
    return str(item.get(key)).lower() == value


def _text(document: dict[str, Any], key: str) -> str | None:
    value = document.get(key)
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise BadInput(f'"{key}" in the request\'s body must be a string without NUL.')
    return value


def _object(document: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := document.get(key) or {}, dict):
        raise BadInput(f'"{key}" in the request\'s body must be an object.')
    return value


def _objects(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = document.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadInput(f'"{key}" in the request\'s body must be an array of objects.')
    return items
