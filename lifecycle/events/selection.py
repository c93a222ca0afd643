"""Which events someone asks for and may see, as SQL, and what they are shown of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, and_, or_, true

from lifecycle.events.event import OWN, Json
from lifecycle.events.tables import EVENTS, indexed, indexed_levels
from lifecycle.ledger.columns import at_or_below
from lifecycle.names import Kind, Namespace
from lifecycle.scopes import EVERYWHERE, Scope, within
from lifecycle.settings.event_types import MOVED_IN, MOVED_OUT

_RENAMED = EVENTS.c.source_name.is_not(None)


@dataclass(frozen=True)
class Filters:
    """An event must pass each one that is set, by matching any of its values."""

    since_ms: int | None = None
    types: tuple[str, ...] = ()
    # Each matches itself and all below it.
    names: tuple[Namespace, ...] = ()
    uuids: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    warehouse: str | None = None
    actor: str | None = None
    deletion_id: str | None = None


@dataclass(frozen=True)
class Selection:
    filters: Filters = Filters()
    scopes: tuple[Scope, ...] = (EVERYWHERE,)

    @property
    def is_confined(self) -> bool:
        """Whether a rename or a transaction can lie partly out of sight. Neither leaves its warehouse."""
        return any(scope.namespace for scope in self.scopes)

    @cached_property
    def sees_object(self) -> ColumnElement[bool]:
        return self._within(EVENTS.c.namespace)

    @cached_property
    def _sees_source(self) -> ColumnElement[bool]:
        return and_(_RENAMED, self._within(EVENTS.c.source_namespace))

    @cached_property
    def condition(self) -> ColumnElement[bool]:
        filters, columns = self.filters, EVENTS.c
        # A name out of sight must not match, or a filter could be used to guess it.
        conditions = [
            or_(
                and_(self.sees_object, self._named(columns.name)),
                and_(self._sees_source, self._named(columns.source_name)),
            )
        ]
        if filters.since_ms is not None:
            conditions.append(columns.at_us >= filters.since_ms * 1000)
        if filters.types:
            conditions.append(or_(*map(self._of_type, filters.types)))
        if filters.uuids:
            conditions.append(columns.uuid.in_(indexed_levels(filters.uuids)))
        if filters.kinds:
            conditions.append(columns.kind.in_([kind.value for kind in filters.kinds]))
        for name in ("warehouse", "actor", "deletion_id"):
            if (value := getattr(filters, name)) is not None:
                conditions.append(columns[name] == indexed(value))
        return and_(*conditions)

    def shown(self, document: Json) -> Json:
        """Of a rename across the edge of the scopes, only the name that lies inside."""
        operation = dict(document["operation"])
        if "source" not in operation:
            return document
        ends = {MOVED_OUT: operation.pop("source"), MOVED_IN: operation.pop("destination")}
        seen = [name for name, end in ends.items() if self._sees(document[OWN]["warehouse"], end)]
        if len(seen) == len(ends):
            return document
        return document | {"operation": operation | {"operation-type": seen[0], "identifier": ends[seen[0]]}}

    def _sees(self, warehouse: str, identifier: Json) -> bool:
        return any(scope.contains(Scope(warehouse, tuple(identifier["namespace"]))) for scope in self.scopes)

    def _within(self, namespace: Any) -> ColumnElement[bool]:
        scopes = (
            Scope(scope.warehouse and indexed(scope.warehouse), indexed_levels(scope.namespace))
            for scope in self.scopes
        )
        return within(scopes, EVENTS.c.warehouse, namespace)

    def _named(self, column: Any) -> ColumnElement[bool]:
        names = self.filters.names
        return or_(*(at_or_below(column, indexed_levels(name)) for name in names)) if names else true()

    def _of_type(self, name: str) -> ColumnElement[bool]:
        if name == MOVED_IN:
            return and_(_RENAMED, ~self._sees_source)
        if name == MOVED_OUT:
            return and_(_RENAMED, ~self.sees_object)
        if name.startswith("rename-"):
            return and_(EVENTS.c.type == name, self.sees_object, self._sees_source)
        return EVENTS.c.type == name
