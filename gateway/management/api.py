"""Puts the management routes together, for known callers only, with one shape for every error."""

import asyncio
import logging
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import orjson
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from gateway.access.authentication import Authenticator
from gateway.access.roles import Forbidden, Right, Unauthorized
from gateway.asgi import Answer, Disconnected, Receive, Scope, Send, TooLarge, header, json_answer, read_body
from gateway.management import (
    access,
    audit,
    columns,
    deletions,
    doctor,
    events,
    explaining,
    holds,
    jobs,
    overview,
    policies,
    purges,
    restores,
    searching,
    service,
    setup,
    sign_in_links,
)
from gateway.management.keyed import WithKey, once_for
from lifecycle.discretion import without_other_tables
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused, Unavailable
from lifecycle.keys import InFlight, Refusal, Replayed, Reused
from lifecycle.ledger.changes import note
from lifecycle.ledger.store import LedgerDown
from lifecycle.upstream.http import UpstreamRefused
from workers.runtime import Runtime
from workers.storage.interface import StorageError

log = logging.getLogger(__name__)

ROOT = "/icebin/v1"
MAX_BODY_BYTES = 1 << 20
_ROUTES = (
    deletions,
    overview,
    searching,
    columns,
    restores,
    purges,
    jobs,
    policies,
    explaining,
    holds,
    audit,
    events,
    access,
    sign_in_links,
    setup,
    service,
    doctor,
)
_GONE = ("expired", "purging", "purged")


class ManagementApi:
    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._runtime, self._authenticator = runtime, authenticator
        self.app = FastAPI(title="Icebin", openapi_url=f"{ROOT}/openapi.json", docs_url=None, redoc_url=None)
        self.app.state.runtime = runtime
        for routes in _ROUTES:
            self.app.include_router(routes.router, prefix=ROOT)
        for expected in (IcebinError, StorageError, RequestValidationError, HTTPException):
            self.app.add_exception_handler(expected, _handled)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller = await asyncio.to_thread(self._authenticator.identify, header(scope, b"authorization"))
            body = await read_body(scope, receive, MAX_BODY_BYTES)
            once = once_for(self._runtime, caller, scope, body, _refusal_for)
        except IcebinError as error:
            return await _answer_for(error).send_to(send)
        except TooLarge as error:
            return await _error(413, "too-large", error).send_to(send)
        except Disconnected:
            return None
        if b"\\u0000" in body or b"%00" in scope["raw_path"] + scope["query_string"]:
            return await _error(400, BadInput.code, "No name or value may hold a NUL.").send_to(send)

        async def replay() -> MutableMapping[str, Any]:
            return {"type": "http.request", "body": body}

        return await self.app(
            {**scope, "icebin.caller": caller, "icebin.once": once},
            replay,
            send if caller.may(Right.VIEW) else _discreetly(send),
        )


def _discreetly(send: Send) -> Send:
    """For a caller with a scope, whose answers are all small JSON documents."""
    start: MutableMapping[str, Any] = {}

    async def filtered(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
            return
        headers = [(name, value) for name, value in start["headers"] if name != b"content-length"]
        body = orjson.dumps(without_other_tables(orjson.loads(message["body"]))) if message["body"] else b""
        await Answer(start["status"], headers, body).send_to(send)

    return filtered


async def _handled(request: Request, error: Exception) -> Any:
    if isinstance(error, Forbidden) and request.method != "GET":
        asked = {"method": request.method, "path": request.scope["path"][:500], "message": str(error)}
        refused = note("request.refused", request.scope["icebin.caller"].name, why=error.code, **asked)
        with suppress(LedgerDown):
            await asyncio.to_thread(request.app.state.runtime.ledger.write, refused)
    if isinstance(once := request.scope["icebin.once"], WithKey) and isinstance(error, IcebinError):
        try:
            await asyncio.to_thread(once.note_refusal, error)
        except IcebinError as instead:
            error = instead
    answer = _answer_for(error)

    async def respond(_scope: Scope, _receive: Receive, send: Send) -> None:
        await answer.send_to(send)

    return respond


def _refusal_for(error: Exception) -> Refusal:
    said = orjson.loads(_answer_for(error).body)["error"]
    return Refusal(said["code"], said["type"], said["message"])


def _answer_for(error: Exception) -> Answer:
    match error:
        case Replayed():
            return _error(error.status, error.code, error)
        case Reused():
            return _error(422, error.code, error)
        case InFlight():
            return _error(503, error.code, error, (b"retry-after", b"%d" % error.retry_after))
        case RequestValidationError():
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            return _error(400, BadInput.code, f"Bad request at {where}: {problem['msg']}.")
        case HTTPException():
            return _error(
                error.status_code, "bad-route" if error.status_code > 400 else BadInput.code, error.detail
            )
        case Unauthorized():
            return _error(401, error.code, error, (b"www-authenticate", b"Bearer"))
        case Forbidden():
            return _error(403, error.code, error)
        case BadInput():
            return _error(400, error.code, error)
        case NotFound():
            return _error(404, error.code, error)
        case Refused():
            return _error(410 if error.code in _GONE else 409, error.code, error)
        case UpstreamRefused() if error.status in (401, 403):
            return _error(
                502, error.code, f"{error}. Check the setting upstream.token or upstream.credential."
            )
        case Unavailable():
            return _error(503, error.code, error)
        case IcebinError():
            return _error(502, error.code, error)
    return _error(503, "storage", error)


def _error(status: int, code: str, message: object, *headers: tuple[bytes, bytes]) -> Answer:
    text = str(message).encode(errors="replace").decode()
    return json_answer(status, {"error": {"message": text, "type": code, "code": status}}, list(headers))
