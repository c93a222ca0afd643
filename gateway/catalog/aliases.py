"""Finds the warehouse that a changing request means, and the table of a drop, however they are spelt.

Only what Icebin records and rules on is translated. The upstream gets the path that the client sent.
"""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote

from gateway.catalog import drops, routes
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.errors import BadInput, IcebinError
from lifecycle.runtime import Runtime
from lifecycle.service.live_tables import identify_vendor
from lifecycle.upstream import vendors, warehouses

# These go on while the ledger is down, or Icebin's own credential is refused.
NEED_NO_LEDGER = routes.COMMITS | {Action.CREATE_NAMESPACE, Action.SET_PROPERTIES}


def needs_resolving(runtime: Runtime, request: Request) -> bool:
    """Tell, without any I/O, whether `resolve` may have something to do."""
    route, vendor = request.route, runtime.upstream.known_vendor
    if route.action not in routes.CHANGES or (vendor and not vendor.has_aliases):
        return False
    return route.action not in NEED_NO_LEDGER or vendors.may_be_alias(route.prefix)


def resolve(runtime: Runtime, request: Request) -> Request:
    """Return the request with the canonical prefix in its route."""
    route, upstream = request.route, runtime.upstream
    prefix = route.prefix
    if route.action in NEED_NO_LEDGER:
        with suppress(IcebinError):
            prefix = warehouses.canonical_prefix(upstream, prefix)
        return replace(request, route=replace(route, canonical_prefix=prefix))
    runtime.aliases.merge()
    name = unquote(route.raw_name)
    if route.action in routes.DROPS and (vendors.may_be_alias(prefix) or vendors.may_be_qualified(name)):
        vendor = identify_vendor(drops.catalog_as_caller(runtime, request))
        if vendor.names_a_commit(prefix, name):
            raise BadInput("A drop acts on the head of a branch. Send it without a commit's hash or time.")
        prefix, bare = vendor.split_name(prefix, name)
        route = route if bare == name else replace(route, raw_name=quote(bare, safe=""))
    prefix = warehouses.canonical_prefix(upstream, prefix)
    return replace(request, route=replace(route, canonical_prefix=prefix))


def resolve_for_rules(runtime: Runtime, request: Request) -> Request:
    """Return the request with its prefix canonical, which `resolve` may have left undone for a commit.

    Unlike `resolve`, this raises if it cannot find out, since a hold could be missed.
    """
    if request.route.action not in NEED_NO_LEDGER:
        return request
    runtime.aliases.merge()
    prefix = warehouses.canonical_prefix(runtime.upstream, request.route.prefix)
    return replace(request, route=replace(request.route, canonical_prefix=prefix))
