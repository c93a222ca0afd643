"""Reads from a request's body the names and locations that it uses, and the reservations that it needs."""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.catalog import limits
from gateway.catalog.errors import no_such
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.errors import BadInput
from lifecycle.names import Kind, TableName, parked_id
from lifecycle.service.reservations import Arrival
from lifecycle.text.locations import WRITE_PATH_PROPERTIES, as_directory, parent, write_directories
from lifecycle.upstream.commits import (
    assigned_uuid,
    creates_table,
    has_keyword,
    object_field,
    objects_field,
    text_field,
)


def arrivals(request: Request, document: dict[str, Any]) -> list[Arrival]:
    """Return the tables that the request creates or moves. Raise if its body names a parked object."""
    kind = request.route.kind
    match request.route.action:
        case Action.CREATE:
            places = locations_created(document)
            directories = write_directories(places.get("location"), places)
            found = [Arrival(new_names(request, document), directories, staged=is_staged_create(document))]
        case Action.REGISTER:
            if not (location := text_field(document, "metadata-location")):
                raise BadInput('The request\'s body needs a "metadata-location".')
            found = [
                Arrival(
                    new_names(request, document),
                    [as_directory(parent(_checked_location(location)))],
                    location,
                )
            ]
        case Action.RENAME:
            source = _require_not_parked(TableName.from_json(document.get("source")), kind)
            found = [Arrival([source, _require_unreserved(TableName.from_json(document.get("destination")))])]
        case _:
            each = list(commits(request, document))
            if (
                sum(len(locations_set(commit)) or creates_table(commit) for _, commit in each)
                > limits.MAX_LOCATIONS
            ):
                raise limits.too_many_locations()
            found = [arrival for commit in each for arrival in _arrivals_of_commit(*commit)]
    # A view has no files that a purge could take.
    return found if kind is Kind.TABLE else []


def commits(request: Request, document: dict[str, Any]) -> Iterator[tuple[list[TableName], dict[str, Any]]]:
    """Yield the commit, or each commit of a transaction, with the names that its table may have."""
    kind = request.route.kind
    if request.route.action is Action.COMMIT:
        if document.get("identifier") is not None:
            _require_not_parked(TableName.from_json(document["identifier"]), kind)
        yield request.readings(), document
    else:
        if len(changes := objects_field(document, "table-changes")) > limits.MAX_TABLES:
            raise limits.too_many('items in "table-changes"', limits.MAX_TABLES)
        for change in changes:
            yield [_require_not_parked(TableName.from_json(change.get("identifier")), kind)], change


def committed_tables(request: Request) -> list[TableName]:
    """Return each name that a table which this commit or transaction changes may have."""
    if request.route.action is Action.COMMIT:
        return request.readings()
    return [name for names, _ in commits(request, request.document()) for name in names]


def write_paths(properties: dict[str, Any]) -> dict[str, str]:
    """Return those of a table's properties that say where it writes files."""
    paths = {name: properties.get(name) for name in WRITE_PATH_PROPERTIES}
    return {name: _checked_location(path) for name, path in paths.items() if isinstance(path, str) and path}


def locations_created(create: dict[str, Any]) -> dict[str, str]:
    """Return the location and the write paths that a create names, each under its key."""
    location = text_field(create, "location")
    return ({"location": _checked_location(location)} if location else {}) | write_paths(
        object_field(create, "properties")
    )


def locations_set(commit: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Find each location and write path that a commit sets, as the object that holds it and its key."""
    found = []
    for change in objects_field(commit, "updates"):
        if has_keyword(change, "action", "set-location") and _checked_location(
            text_field(change, "location") or ""
        ):
            found.append((change, "location"))
        elif has_keyword(change, "action", "set-properties"):
            # Older Java clients spell the field "updated".
            properties = object_field(change, "updates") or object_field(change, "updated")
            found += [(properties, name) for name in write_paths(properties)]
    return found


def is_staged_create(create: dict[str, Any]) -> bool:
    """Tell whether a create only prepares the table, which a later commit makes real."""
    return create.get("stage-create") in (True, "true")


def overwrites(register: dict[str, Any]) -> bool:
    """Tell whether a register may replace a table. Any value that a server might read as true counts."""
    return str(register.get("overwrite")).lower() not in ("none", "false")


def new_names(request: Request, document: dict[str, Any]) -> list[TableName]:
    """Return each name that the upstream may give to the table being created or registered."""
    if not (name := text_field(document, "name")):
        raise BadInput('The request\'s body needs a "name".')
    return [_require_unreserved(table) for table in request.readings(name)]


def new_namespace(document: dict[str, Any]) -> list[Any]:
    """Return the levels of the namespace being created. Raise if one is a parked name.

    Whether they are otherwise valid is left to the upstream.
    """
    levels = given if isinstance(given := document.get("namespace"), list) else []
    _refuse_reserved(*_checked_levels(levels))
    return levels


def _arrivals_of_commit(names: list[TableName], commit: dict[str, Any]) -> Iterator[Arrival]:
    directories = []
    for holder, key in locations_set(commit):
        place = holder[key]
        directories += write_directories(place, {}) if key == "location" else [as_directory(place)]
    if creates_table(commit):
        yield Arrival(names, directories, uuid=assigned_uuid(commit))
    elif directories:
        yield Arrival(names, directories)


def _require_not_parked(table: TableName, kind: Kind) -> TableName:
    if any(map(parked_id, (*_checked_levels(table.namespace), table.name))):
        raise no_such(kind, table)
    return table


def _require_unreserved(table: TableName) -> TableName:
    _refuse_reserved(*_checked_levels(table.namespace), table.name)
    return table


def _refuse_reserved(*names: object) -> None:
    for name in names:
        if isinstance(name, str) and parked_id(name):
            raise BadInput(f"Names like {name} are reserved for what Icebin keeps in its bin.")


def _checked_levels(levels: Sequence[Any]) -> Sequence[Any]:
    if len(levels) > limits.MAX_LEVELS:
        raise BadInput(f"A namespace has more than the limit of {limits.MAX_LEVELS} levels.")
    return levels


def _checked_location(location: str) -> str:
    if len(location) > limits.MAX_LOCATION_LENGTH:
        raise BadInput(f"A location is longer than the limit of {limits.MAX_LOCATION_LENGTH:,} characters.")
    return location
