"""A client's DELETE of a table or view. It never reaches the upstream."""

from contextlib import suppress

from gateway.catalog.callers import caller_of
from gateway.catalog.errors import no_such
from gateway.catalog.request import Request
from lifecycle import dropping
from lifecycle.errors import BadInput
from lifecycle.names import TableName
from lifecycle.upstream.client import Catalog, is_absence
from lifecycle.upstream.credentials import Fixed
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from workers.runtime import Runtime

_FLAG = "purgeRequested"
_SPELLINGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def as_caller(runtime: Runtime, request: Request) -> Catalog:
    return runtime.upstream.catalog(request.route.prefix, Fixed(request.caller_headers()))


def caller(runtime: Runtime, request: Request) -> str:
    return caller_of(request.header(b"authorization"), runtime.ledger.salt)


def drop(runtime: Runtime, request: Request) -> None:
    catalog, purge = as_caller(runtime, request), _purge_requested(request)
    table = _table_meant(catalog, request)
    dropping.drop(
        runtime.ledger,
        dropping.Drop(catalog, table, caller(runtime, request), purge, kind=request.route.kind),
    )


def _purge_requested(request: Request) -> bool:
    said = {value.lower() for name, value in request.parameters() if name == _FLAG} or {"false"}
    if len(said) > 1 or not said <= _SPELLINGS.keys():
        raise BadInput(f"{_FLAG} must be true or false.")
    return _SPELLINGS[said.pop()]


def _table_meant(catalog: Catalog, request: Request) -> TableName:
    """Servers differ on whether a `+` in a path is a space, so this one is asked what it finds there."""
    first, *others = request.readings()
    if not others:
        return first
    route = request.route
    try:
        meant = catalog.load_path(f"namespaces/{route.raw_namespace}/{route.kind}s/{route.raw_name}")
    except UpstreamRefused as refusal:
        raise no_such(route.kind, first) if is_absence(refusal) else refusal from None
    for table in (first, *others):
        with suppress(UpstreamRefused, UpstreamDown):
            found = catalog.load(table, route.kind)
            if (found.uuid, found.metadata_location) == (meant.uuid, meant.metadata_location):
                return table
    raise BadInput(f"It is unclear which {route.kind} the path means. Send a space as %20 and a plus as %2B.")
