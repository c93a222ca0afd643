"""Translates the warehouse that a management request names into the name under which it is stored."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote_plus

import orjson

from gateway.asgi import Scope
from lifecycle.runtime import Runtime

_FIELD = "warehouse"
# Roles are translated when they are used, and the switch that stops all purging must wait for nothing.
_UNTRANSLATED = ("/bindings", "/tokens", "/pause")


def with_stored_names(runtime: Runtime, scope: Scope, body: bytes) -> tuple[Scope, bytes]:
    """Return the request with each alias replaced. It may wait for the upstream, so call it in a thread."""
    if scope["path"].endswith(_UNTRANSLATED):
        return scope, body
    runtime.aliases.try_merge()
    name = runtime.aliases.name
    query = "&".join(_in_parameter(pair, name) for pair in scope["query_string"].decode("latin-1").split("&"))
    return {**scope, "query_string": query.encode("latin-1")}, _in_body(body, name)


def _in_parameter(pair: str, name: Callable[[str], str]) -> str:
    field, _, value = pair.partition("=")
    given = unquote_plus(value)
    if field != _FIELD or not given or (stored := name(given)) == given:
        return pair
    return f"{field}={quote(stored, safe='')}"


def _in_body(body: bytes, name: Callable[[str], str]) -> bytes:
    try:
        document = orjson.loads(body)
    except ValueError:
        return body  # The route says what is wrong with it.
    parts: list[Any] = [document]
    if isinstance(document, dict) and isinstance(policies := document.get("policies"), list):
        parts += policies
    changed = False
    for part in parts:
        if isinstance(part, dict) and isinstance(given := part.get(_FIELD), str) and given:
            part[_FIELD] = name(given)
            changed |= part[_FIELD] != given
    return orjson.dumps(document) if changed else body
