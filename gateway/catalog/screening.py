"""Refuses a request for its path, parameters or size, before the upstream or the ledger hears of it."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from gateway.asgi import Receive
from gateway.catalog import routes
from gateway.catalog.errors import BodyBudgetExceeded, no_such, unsupported
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.errors import BadInput
from lifecycle.names import Kind, parked_id
from lifecycle.settings.model import GatewaySettings

_KNOWN_PARAMETERS = ("purgeRequested", "planId", "referenced-by", "snapshots")
# Nessie's older signing route carries its grant in the query.
_SIGNING_PARAMETERS = (*_KNOWN_PARAMETERS, "b", "w", "r", "e", "k", "s")
# A body up to this size is always taken, so that large ones cannot lock ordinary commits out.
_ALWAYS_TAKEN = 256 << 10


def screen(request: Request, settings: GatewaySettings) -> None:
    """Refuse what names a parked object, and what could destroy one in ways unknown to Icebin."""
    names = routes.possible_names(request.path)
    if request.route.action is Action.LIST_NAMESPACES:
        names += [level for _, value in request.parameters() for level in value.split("\x1f")]
    if parked := next(filter(parked_id, names), None):
        in_name = any(map(parked_id, routes.possible_names(request.route.raw_name)))
        known = request.route.action is not Action.UNKNOWN
        raise no_such(Kind.NAMESPACE if known and not in_name else request.route.kind, parked)
    if request.only_reads:
        return
    target = f"{request.method} /v1/{request.path}"
    if request.route.action is Action.UNKNOWN:
        if not any(fnmatchcase(target, allowed) for allowed in settings.allow_routes):
            raise unsupported(f"Icebin does not know {target}. See the setting gateway.allow_routes.")
        return
    known_here = _SIGNING_PARAMETERS if request.route.action is Action.VENDOR_SIGN else _KNOWN_PARAMETERS
    for name, _ in request.parameters():
        if name not in known_here and name not in settings.allow_parameters:
            raise BadInput(
                f"Icebin does not know the parameter {name!r}, which might destroy what is in the bin. "
                "See the setting gateway.allow_parameters."
            )


class BodyBudget:
    """Bounds the memory that the bodies of all requests in progress take together.

    It counts bytes as they arrive, so a client that only announces a large body takes nothing.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0

    @contextmanager
    def counting(self, receive: Receive) -> Iterator[Receive]:
        """Yield a `receive` whose bytes count until the block ends, and that raises past the limit."""
        own = 0

        async def counted() -> MutableMapping[str, Any]:
            nonlocal own
            message = await receive()
            size = len(message.get("body", b""))
            own += size
            self._held += size
            if own > _ALWAYS_TAKEN and self._held > self._limit:
                raise BodyBudgetExceeded(
                    "Icebin is handling too many large requests (gateway.max_buffered_bytes). Try again."
                )
            return message

        try:
            yield counted
        finally:
            self._held -= own
