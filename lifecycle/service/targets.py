"""Finds what a request names: a deletion, a table or a namespace, and the warehouses that it may be in."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlmodel import select

from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput, IcebinError, NotFound
from lifecycle.names import Kind, Namespace, TableName, check_storable, parked_id, parse_dotted
from lifecycle.queries import lookup
from lifecycle.rules.choices import Held
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.service import restores
from lifecycle.states import State
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused


@dataclass(frozen=True)
class Target:
    """The deletion, table or namespace that a request names."""

    kind: Held
    warehouse: str
    prefix: str
    namespace: Namespace
    name: str | None = None
    deletion: Deletion | None = None
    # What the upstream has under a table's name now.
    live: Entry | None = None
    # Whether anything has or had the name.
    exists: bool = True


@dataclass
class TargetFinder:
    """Resolves a name or an id to a target on which the caller has a right."""

    runtime: Runtime
    caller: Caller
    right: Right
    # What the upstream said, if it could not be asked.
    outage: IcebinError | None = None

    def find(self, text: str, kind: Held | None, warehouse: str | None) -> Target:
        """Return the one target that the text names. Raise if there is none, or several.

        With a `kind`, a table or a namespace need not exist yet.
        """
        check_storable(text, warehouse or "")
        if kind in (None, Held.DELETION) and (deletion := self._find_deletion(text, kind, warehouse)):
            self.caller.require(self.right, deletion.scope)
            if deletion.kind is Kind.NAMESPACE:
                return Target(
                    Held.NAMESPACE,
                    deletion.warehouse,
                    deletion.prefix,
                    deletion.table.levels,
                    deletion=deletion,
                )
            place = deletion.warehouse, deletion.prefix, deletion.namespace, deletion.name
            return Target(Held.DELETION, *place, deletion=deletion)
        levels = parse_dotted(text)
        if any(map(parked_id, levels)):
            raise BadInput(f"The name {text} is reserved for the bin. Give the deletion's id.")
        if kind is Held.TABLE:
            TableName.parse(text)
        possible = list(self._candidates(levels, kind, warehouse))
        found = list(filter(self._exists, possible))
        if not found and kind:
            found = [replace(target, exists=False) for target in possible]
        if not found:
            way = (
                "A target is no pattern: for all the tables of a namespace, give the namespace."
                if "*" in text
                else "For one that does not exist yet, add --kind table or --kind namespace."
            )
            raise self.outage or NotFound(f"There is no table, namespace or deletion {text}. {way}")
        if len({target.kind for target in found}) > 1:
            raise BadInput(f"{text} is both a table and a namespace. Pick one with --kind.", code="ambiguous")
        if len(found) > 1:
            names = ", ".join(target.warehouse for target in found)
            raise BadInput(
                f"{text} is in several warehouses: {names}. Pick one with --warehouse.", code="ambiguous"
            )
        return found[0]

    def _find_deletion(self, text: str, kind: Held | None, warehouse: str | None) -> Deletion | None:
        ledger, visible = self.runtime.ledger, self.caller.scopes(Right.VIEW)
        among = select(Deletion).where(lookup.deletion_in_scopes(visible))
        found = lookup.find_by_id_prefix(ledger, among, text)
        if kind is Held.DELETION:
            upstream = self.runtime.upstream
            return found or lookup.resolve(ledger, text, lookup.Verb.PURGE, warehouse, visible, upstream)[0]
        # The start of an id may as well be a namespace, such as `2024` or `cafe`.
        return found if found and (len(text) >= 8 or not self._is_a_namespace(text, warehouse)) else None

    def _is_a_namespace(self, text: str, warehouse: str | None) -> bool:
        with suppress(IcebinError):
            return any(map(self._exists, self._candidates((text,), Held.NAMESPACE, warehouse)))
        return False

    def _candidates(self, levels: Namespace, kind: Held | None, warehouse: str | None) -> Iterator[Target]:
        # A right for the table's namespace is also one for a namespace of the table's name.
        scope = levels[:-1] if kind is Held.TABLE else levels
        for prefix, name in candidate_warehouses(
            self.runtime, self.caller, self.right, scope, warehouse
        ).items():
            if kind is not Held.TABLE:
                yield Target(Held.NAMESPACE, name, prefix, levels)
            if (
                kind is not Held.NAMESPACE
                and levels[1:]
                and self.caller.may(self.right, Scope(name, levels[:-1]))
            ):
                table = TableName(levels[:-1], levels[-1])
                yield Target(
                    Held.TABLE,
                    name,
                    prefix,
                    table.namespace,
                    table.name,
                    live=self._live_entry(prefix, table),
                )

    def _live_entry(self, prefix: str, table: TableName) -> Entry | None:
        catalog = self.runtime.upstream.catalog(prefix)
        try:
            kind = restores.find_occupant(catalog, table, Kind.TABLE)
            return catalog.find(table, kind) if kind else None
        except (UpstreamDown, UpstreamRefused) as error:
            self.outage = error
            return None

    def _exists(self, target: Target) -> bool:
        dropped = select(Deletion.id).where(Deletion.prefix == target.prefix, Deletion.state != State.ABORTED)
        if target.kind is Held.TABLE:
            named = (Deletion.namespace == target.namespace, Deletion.name == target.name)
            dropped = dropped.where(*named, Deletion.kind != Kind.NAMESPACE)
            return bool(target.live or self.runtime.ledger.first(dropped))
        if self.runtime.ledger.first(
            dropped.where(lookup.deletion_in_scopes([Scope(None, target.namespace)]))
        ):
            return True
        try:
            return (
                self.runtime.upstream.catalog(target.prefix).namespace_properties(target.namespace)
                is not None
            )
        except (UpstreamDown, UpstreamRefused) as error:
            self.outage = error
            return False


def candidate_warehouses(
    runtime: Runtime, caller: Caller, right: Right, namespace: Namespace, warehouse: str | None
) -> dict[str, str]:
    """Return, by prefix, the names of the warehouses in which the caller has the right for the namespace.

    With `warehouse`, return only that one. Raise if there is none.
    """
    if warehouse is not None:
        warehouse = runtime.aliases.name(warehouse)
        caller.require(right, Scope(warehouse, namespace))
    known = {
        prefix: name
        for prefix, name in _known_warehouses(runtime).items()
        if caller.may(right, Scope(name, namespace))
    }
    if not known:
        caller.require(right, Scope(warehouse, namespace))
    if chosen := {prefix: name for prefix, name in known.items() if warehouse in (None, name)}:
        return chosen
    others = f" Icebin knows: {', '.join(known.values())}." if known else ""
    raise NotFound(f"There is no warehouse {warehouse}.{others}")


def catalog_to_drop_from(
    runtime: Runtime, caller: Caller, table: TableName, warehouse: str | None
) -> Catalog:
    """Return the catalog of the one warehouse in which this operator can mean to drop the table."""
    names = candidate_warehouses(runtime, caller, Right.OPERATE, table.namespace, warehouse)
    catalogs = [runtime.upstream.catalog(prefix) for prefix in names]
    if len(catalogs) > 1:
        catalogs = [catalog for catalog in catalogs if catalog.find(table)]
    if len(catalogs) > 1:
        found_in = ", ".join(names[catalog.prefix] for catalog in catalogs)
        raise BadInput(
            f"{table} is in several warehouses: {found_in}. Pick one with --warehouse.", code="ambiguous"
        )
    if not catalogs:
        raise NotFound(f"There is no table {table}.")
    return catalogs[0]


def require_warehouse(runtime: Runtime, caller: Caller, right: Right, scope: Scope) -> None:
    """Raise if the scope names an unknown warehouse, since whatever has that scope would apply to nothing."""
    if scope.warehouse is not None:
        candidate_warehouses(runtime, caller, right, scope.namespace, scope.warehouse)


def _known_warehouses(runtime: Runtime) -> dict[str, str]:
    ledger, upstream = runtime.ledger, runtime.upstream
    try:
        prefixes = warehouses.prefixes(ledger, upstream)
    except UpstreamDown:
        # A hold or a policy may be urgent, and needs no more of the upstream than this.
        if not (prefixes := warehouses.used_prefixes(ledger)):
            raise
    return {prefix: warehouses.name_of(upstream, prefix) for prefix in prefixes}
