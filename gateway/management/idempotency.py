"""Reads a management request's Idempotency-Key, and hands it to the route as an `Idempotency`."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from gateway.asgi import Scope as Connection
from gateway.asgi import header
from gateway.management.parameters import Parameters
from lifecycle.access.roles import Caller
from lifecycle.idempotency.attempts import Refusal, parse_key
from lifecycle.idempotency.writes import NO_KEY, Idempotency, IdempotencyWithKey
from lifecycle.runtime import Runtime


def idempotency_for(
    runtime: Runtime,
    caller: Caller,
    connection: Connection,
    body: bytes,
    refusal_for: Callable[[Exception], Refusal],
) -> Idempotency:
    """Return the request's `Idempotency`. A GET, a dry run and a request without a key get `NO_KEY`."""
    method, query = connection["method"], connection["query_string"]
    if method == "GET" or (given := header(connection, b"idempotency-key")) is None:
        return NO_KEY
    key, request = parse_key(given), (method.encode(), connection["raw_path"], query, body)
    if Parameters.parse(query, body).dry_run:
        return NO_KEY
    return IdempotencyWithKey(key, runtime, caller, request, refusal_for)


async def _unread(request: Request) -> Idempotency:
    idempotency: Idempotency = request.scope["icebin.idempotency"]
    return idempotency


async def _read(request: Request) -> Idempotency:
    if isinstance(idempotency := await _unread(request), IdempotencyWithKey):
        await asyncio.to_thread(idempotency.load_key)
    return idempotency


# Every route that changes something takes one of these. The second is for one that reads the key itself.
IdempotencyDep = Annotated[Idempotency, Depends(_read)]
UnreadIdempotencyDep = Annotated[Idempotency, Depends(_unread)]
