"""A client's DELETE. That of a table or view never reaches the upstream."""

from contextlib import suppress

from sqlmodel import col, select

from gateway.catalog.callers import caller_of
from gateway.catalog.errors import no_such
from gateway.catalog.request import Request
from lifecycle import dropping, namespace_drops
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput
from lifecycle.ledger.store import LedgerDown
from lifecycle.names import Kind, Namespace, TableName
from lifecycle.upstream.client import Catalog, is_absence
from lifecycle.upstream.credentials import Fixed
from lifecycle.upstream.entries import Entry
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


def drop_namespace(runtime: Runtime, request: Request) -> None:
    catalog = as_caller(runtime, request)
    *parent, name = _namespace_meant(catalog, request)
    namespace = TableName(tuple(parent), name)
    namespace_drops.drop_namespace(
        runtime.ledger, dropping.Drop(catalog, namespace, caller(runtime, request), kind=Kind.NAMESPACE)
    )


def refuse_signing_if_dropped(runtime: Runtime, uuid: str) -> None:
    """Lakekeeper signs by a table's id, which a rename does not change."""
    dropped = select(Deletion.id).where(Deletion.uuid == uuid.lower(), col(Deletion.closed_at).is_(None))
    with suppress(LedgerDown):
        if runtime.ledger.first(dropped):
            raise no_such(Kind.TABLE, uuid)


def _namespace_meant(catalog: Catalog, request: Request) -> Namespace:
    usual, literal = request.namespace(), request.namespace(plus="+")
    if usual == literal:
        return usual
    answered = catalog.fetch(f"namespaces/{request.route.raw_namespace}").get("namespace")
    return literal if answered == list(literal) else usual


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
        meant = Entry.from_answer(
            catalog.fetch(f"namespaces/{route.raw_namespace}/{route.kind}s/{route.raw_name}")
        )
    except UpstreamRefused as refusal:
        raise no_such(route.kind, first) if is_absence(refusal) else refusal from None
    for table in (first, *others):
        with suppress(UpstreamRefused, UpstreamDown):
            found = catalog.load(table, route.kind)
            if (found.uuid, found.metadata_location) == (meant.uuid, meant.metadata_location):
                return table
    raise BadInput(f"It is unclear which {route.kind} the path means. Send a space as %20 and a plus as %2B.")
