"""Keeps out of any answer the names that lie outside its caller's scope."""

from collections.abc import MutableMapping
from typing import Any

import orjson

from gateway.access.roles import Caller, Right
from gateway.asgi import Answer, Send
from lifecycle.discretion import ABOUT_OTHERS
from lifecycle.scopes import Scope

_WITHHELD = f"{ABOUT_OTHERS} Someone whose role has no scope can see more."
# Where a table went, which may be anywhere.
_DESTINATIONS = ("restored_as", "to")


def discreetly(send: Send, caller: Caller) -> Send:
    """The answers that a caller with a scope can get are all small JSON documents."""
    if caller.may(Right.VIEW):
        return send
    start: MutableMapping[str, Any] = {}

    async def filtered(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
            return
        headers = [(name, value) for name, value in start["headers"] if name != b"content-length"]
        body = message["body"] and orjson.dumps(_discreet(orjson.loads(message["body"]), caller))
        await Answer(start["status"], headers, body).send_to(send)

    return filtered


def _discreet(document: Any, caller: Caller, warehouse: str | None = None) -> Any:
    match document:
        case str() if ABOUT_OTHERS in document:
            return _WITHHELD
        case list():
            return [_discreet(item, caller, warehouse) for item in document]
        case dict():
            warehouse = document.get("warehouse", warehouse)
            shown = {name: _discreet(value, caller, warehouse) for name, value in document.items()}
            if "reason" in shown and "tables" in shown:
                shown["tables"] = []
            return shown | {
                name: None for name in _DESTINATIONS if _is_hidden(shown.get(name), caller, warehouse)
            }
    return document


def _is_hidden(name: Any, caller: Caller, warehouse: str | None) -> bool:
    match name:
        case {"namespace": list(namespace), "name": str(last)}:
            # With its last level, since it may be a namespace that is itself the caller's scope.
            levels = (*namespace, last)
            return not any(
                s.contains(Scope(warehouse or s.warehouse, levels)) for s in caller.scopes(Right.VIEW)
            )
    return False
