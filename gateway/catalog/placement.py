"""Keeps a create or a commit from putting a table or view where a dropped one has its files."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import orjson

from gateway.catalog import bodies, drops
from gateway.catalog.errors import CatalogError
from gateway.catalog.request import Request
from gateway.catalog.routes import COMMITS, Action
from lifecycle.deletion import Deletion
from lifecycle.names import Kind, TableName
from lifecycle.references import occupancy
from lifecycle.runtime import Runtime
from lifecycle.settings.model import GatewaySettings
from lifecycle.text.locations import ancestors, as_directory, outermost, overlap
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.commits import creates_table, snapshots_added


def needs_placement(settings: GatewaySettings, request: Request) -> bool:
    """Tell whether the request's locations must be checked. An ordinary commit must need no ledger."""
    if request.route.action in COMMITS and settings.occupied_location != "share":
        return any(bodies.locations_set(commit) for _, commit in bodies.commits(request, request.document()))
    return request.route.action is Action.CREATE


@dataclass
class Placement:
    """Moves a request's locations away from those of dropped tables, or refuses the request.

    It asks the upstream as the caller before any refusal, so that a stranger learns nothing.
    """

    runtime: Runtime
    request: Request

    def placed(self) -> Request:
        """Return the request, moved off the places that dropped tables occupy. Raises if it is refused."""
        return self._placed_create() if self.request.route.action is Action.CREATE else self._placed_commits()

    def _placed_create(self) -> Request:
        create = self.request.document()
        table, places = bodies.new_names(self.request, create)[0], bodies.locations_created(create)
        # Trino spells the default location out, in a staged create and for a view.
        spells_default = bodies.is_staged_create(create) or self.request.route.kind is Kind.VIEW
        moved = {}
        if spells_default or "location" not in places:
            requested = places.get("location")
            if sibling := occupancy.free_location(self.runtime.ledger, self._catalog, table, requested):
                moved = _moved_along(places, requested or sibling, sibling) | {"location": sibling}
        moved |= self._moves(table, {name: place for name, place in places.items() if name not in moved})
        if not moved:
            return self.request
        properties = {name: place for name, place in moved.items() if name != "location"}
        patch: dict[str, Any] = {"properties": properties} if properties else {}
        return self.request.patched(patch | ({"location": moved["location"]} if "location" in moved else {}))

    def _placed_commits(self) -> Request:
        document = self.request.copy_of_document()
        for names, commit in bodies.commits(self.request, document):
            fields = bodies.locations_set(commit)
            places = {str(index): holder[name] for index, (holder, name) in enumerate(fields)}
            if not any(map(self._occupants, places.values())):
                continue
            # A table that shares a place already may go on naming it.
            present = [] if creates_table(commit) else self._directories_of(names)
            new = {key: place for key, place in places.items() if as_directory(place) not in present}
            # The files of a snapshot are written before its commit, and cannot follow.
            movable = not self.request.outline and not snapshots_added(commit)
            for key, place in self._moves(names[0], new, movable=movable).items():
                holder, name = fields[int(key)]
                holder[name] = place
        unchanged = document == self.request.document()
        return self.request if unchanged else replace(self.request, body=orjson.dumps(document))

    def _moves(self, table: TableName, places: dict[str, str], *, movable: bool = True) -> dict[str, str]:
        """Apply `gateway.occupied_location` to the places, and return the new value of each that moves."""
        choice = self.runtime.settings.gateway.occupied_location
        moved: dict[str, str] = {}
        for key in sorted(places, key=lambda key: as_directory(places[key])) if choice != "share" else ():
            if key in moved or not (occupants := self._occupants(places[key])):
                continue
            move = self._sibling(places[key], occupants) if choice == "sibling" and movable else None
            if move is None:
                raise self._refusal(table, places[key], occupants[0])
            moved |= _moved_along(places, *move)
        return moved

    def _sibling(self, place: str, occupants: list[Deletion]) -> tuple[str, str] | None:
        """Choose the directory that gets a sibling, and the sibling. None if no safe one exists."""
        directory, storage = as_directory(place), self.runtime.storage
        taken = [each for deletion in occupants for each in occupancy.directories_of(deletion)]
        # A sibling of the place itself would still lie in the dropped table that is around it.
        outer = outermost([directory, *(each for each in taken if overlap([each], [directory]))])[0]
        if len(list(ancestors(outer))) < 2:
            return None  # It is a whole bucket.
        spelled = place.rstrip("/").removesuffix(directory.removeprefix(outer).rstrip("/"))
        sibling = occupancy.unique_sibling(spelled)
        was_in_roots, is_in_roots = map(storage.in_roots, storage.resolve([outer, as_directory(sibling)]))
        return None if (was_in_roots and not is_in_roots) or self._occupants(sibling) else (spelled, sibling)

    def _occupants(self, place: str) -> list[Deletion]:
        directories = {as_directory(place), *self.runtime.storage.resolve([as_directory(place)])}
        return occupancy.find_overlapping(self.runtime.ledger, directories)

    def _directories_of(self, names: list[TableName]) -> list[str]:
        found = (self._catalog.find(name, self.request.route.kind) for name in names)
        if (entry := next(filter(None, found), None)) is None:
            return []
        places = [*filter(None, [entry.location]), *bodies.write_paths(entry.properties).values()]
        return [as_directory(place) for place in places] + entry.directories

    def _refusal(self, table: TableName, place: str, occupant: Deletion) -> CatalogError:
        self._catalog.namespace_properties(table.namespace)
        # On a 409, CREATE TABLE IF NOT EXISTS would report success, and a commit would be tried again.
        return CatalogError(
            403,
            "ForbiddenException",
            f"{table} cannot use {place}: a dropped {occupant.kind} has its files there (see the setting "
            f"gateway.occupied_location). Choose another location, or see: icebin show {occupant.ref}",
        )

    @cached_property
    def _catalog(self) -> Catalog:
        return drops.catalog_as_caller(self.runtime, self.request)


def _moved_along(places: dict[str, str], old: str, new: str) -> dict[str, str]:
    """Return the places that lie at or in `old`, each at the same spot in `new`."""
    start = as_directory(old)
    return {
        key: f"{new}/{as_directory(place).removeprefix(start)}".rstrip("/")
        for key, place in places.items()
        if as_directory(place).startswith(start)
    }
