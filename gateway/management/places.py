"""The warehouses in which a caller's request may be meant."""

from lifecycle.access.roles import Caller, Right
from lifecycle.errors import NotFound
from lifecycle.names import Namespace
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.upstream import warehouses
from lifecycle.upstream.http import UpstreamDown


def warehouses_for(
    runtime: Runtime, caller: Caller, right: Right, namespace: Namespace, warehouse: str | None
) -> dict[str, str]:
    """The names, by prefix, of those in which the caller has the right for that namespace."""
    if warehouse is not None:
        warehouse = runtime.aliases.name(warehouse)
        caller.require(right, Scope(warehouse, namespace))
    known = {
        prefix: name for prefix, name in _known(runtime).items() if caller.may(right, Scope(name, namespace))
    }
    if not known:
        caller.require(right, Scope(warehouse, namespace))
    if chosen := {prefix: name for prefix, name in known.items() if warehouse in (None, name)}:
        return chosen
    others = f" Icebin knows: {', '.join(known.values())}." if known else ""
    raise NotFound(f"There is no warehouse {warehouse}.{others}")


def require_warehouse(runtime: Runtime, caller: Caller, right: Right, scope: Scope) -> None:
    """Something that is scoped to a misspelt warehouse would apply to nothing."""
    if scope.warehouse is not None:
        warehouses_for(runtime, caller, right, scope.namespace, scope.warehouse)


def _known(runtime: Runtime) -> dict[str, str]:
    ledger, upstream = runtime.ledger, runtime.upstream
    try:
        prefixes = warehouses.prefixes(ledger, upstream)
    except UpstreamDown:
        # A hold or a policy may be urgent, and needs no more of the upstream than this.
        if not (prefixes := warehouses.used_prefixes(ledger)):
            raise
    return {prefix: warehouses.name_of(upstream, prefix) for prefix in prefixes}
