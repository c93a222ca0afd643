"""Reads a request's query and body, checks them against its route, and resolves the warehouse they name.

FastAPI alone skips query parameters and bodies that a route does not declare. For `dry_run`, or for a filter,
that would do more than the caller asked for.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode

import orjson
from fastapi import Query, Request
from fastapi.dependencies.models import Dependant
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from gateway.asgi import JSON_HEADERS, Scope
from lifecycle.errors import BadInput
from lifecycle.runtime import Runtime

DRY_RUN = "dry_run"
# An empty cursor is the first page, and an empty search has no words. Any other is likely an unset variable.
_MAY_BE_EMPTY = ("after", "q")
_BOOLEANS = TypeAdapter(list[bool])
_FIELD = "warehouse"
# Roles are translated when they are used, and the switch that stops all purging must wait for nothing.
_UNTRANSLATED = ("/bindings", "/tokens", "/pause")


@dataclass(frozen=True)
class Parameters:
    """What a request gave, in its query and in its JSON body."""

    query: list[tuple[str, str]]
    body: dict[str, Any]

    @classmethod
    def parse(cls, query: bytes, body: bytes) -> Self:
        """Read the query and the body, whatever its content type, since it may hold `dry_run`."""
        try:
            document = json.loads(body, object_pairs_hook=_reject_repeats) if body.strip() else None
        except (ValueError, RecursionError):
            raise BadInput("The request's body is not valid JSON.") from None
        if not isinstance(document, dict | None):
            raise BadInput("The request's body must be a JSON object.")
        return cls(parse_qsl(query.decode("latin-1"), keep_blank_values=True), document or {})

    @cached_property
    def dry_run(self) -> bool:
        """Whether it asks for a dry run anywhere. Where the two places disagree, changing nothing wins."""
        given = [value for name, value in (*self.query, *self.body.items()) if name == DRY_RUN]
        try:
            return any(_BOOLEANS.validate_python(given))
        except ValidationError:
            raise BadInput(f"{DRY_RUN} must be true or false. Nothing was changed.") from None

    def as_dry_run(self, scope: Scope) -> tuple[Scope, bytes]:
        """Rewrite the request with `dry_run` in both places, so that its route finds it in either."""
        query = urlencode([*(pair for pair in self.query if pair[0] != DRY_RUN), (DRY_RUN, "true")])
        headers = [pair for pair in scope["headers"] if pair[0] not in (b"content-type", b"content-length")]
        rewritten = {**scope, "query_string": query.encode(), "headers": headers + JSON_HEADERS}
        return rewritten, json.dumps(self.body | {DRY_RUN: True}).encode()


async def check_parameters(request: Request) -> None:
    """Refuse whatever the matched route would ignore. It is a dependency of the whole app."""
    given: Parameters = request.scope["icebin.parameters"]
    route: Dependant = request.scope["route"].dependant
    query, body = dict(_declared(route, "query_params")), dict(_declared(route, "body_params"))
    if given.dry_run and request.method != "GET" and DRY_RUN not in query | body:
        raise BadInput(f"This route has no {DRY_RUN}. Nothing was changed.")
    for name in given.body:
        if name != DRY_RUN and name not in body:
            raise _unknown(name, "body field", body, "query" if name in query else None)
    times = Counter(name for name, _ in given.query)
    for name, value in given.query:
        if name == DRY_RUN:
            continue
        if name not in query:
            raise _unknown(name, "query parameter", query, "JSON body" if name in body else None)
        if times[name] > 1 and not _is_list(query[name]):
            raise BadInput(f"The query parameter {name} is given {times[name]} times, but takes one value.")
        if not value and name not in _MAY_BE_EMPTY:
            raise BadInput(f"The query parameter {name} is empty. Give it a value, or leave it out.")


async def accept_all(
    everything: Annotated[bool, Query(alias="all", description="This listing leaves nothing out.")] = True,
) -> None:
    """Take `all=true` on a listing that always has everything, since programs send it to every listing."""
    if not everything:
        raise BadInput("This listing always has everything, so it takes no all=false.")


def resolve_warehouse_aliases(runtime: Runtime, scope: Scope, body: bytes) -> tuple[Scope, bytes]:
    """Return the request with each alias replaced. It may wait for the upstream, so call it in a thread."""
    if scope["path"].endswith(_UNTRANSLATED):
        return scope, body
    runtime.aliases.try_merge()
    name = runtime.aliases.name
    query = "&".join(_in_parameter(pair, name) for pair in scope["query_string"].decode("latin-1").split("&"))
    return {**scope, "query_string": query.encode("latin-1")}, _in_body(body, name)


def _declared(route: Dependant, place: str) -> Iterator[tuple[str, FieldInfo]]:
    """List what a route and its dependencies read from one place, by the names that a request uses."""
    parameters = getattr(route, place)
    for parameter in parameters:
        types = _alternatives(parameter.field_info.annotation)
        model = next((t for t in types if isinstance(t, type) and issubclass(t, BaseModel)), None)
        # FastAPI spreads a model's fields only if it is the sole parameter there.
        if model and len(parameters) == 1:
            yield from ((field.alias or name, field) for name, field in model.model_fields.items())
        else:
            yield parameter.alias, parameter.field_info
    for dependency in route.dependencies:
        yield from _declared(dependency, place)


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield get_origin(annotation) or annotation


def _is_list(field: FieldInfo) -> bool:
    return any(each in (list, tuple, set) for each in _alternatives(field.annotation))


def _unknown(name: str, what: str, known: dict[str, FieldInfo], belongs_in: str | None) -> BadInput:
    name = name[:100]
    if belongs_in:
        advice = f"On this route it belongs in the {belongs_in}."
    elif close := get_close_matches(name.lower(), [*known, DRY_RUN], n=1):
        advice = f"Did you mean {close[0]}?"
    else:
        advice = f"This route takes: {', '.join(known)}." if known else "This route takes none."
    return BadInput(f"Unknown {what} {name!r}. {advice}")


def _reject_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise BadInput(f"The body field {name[:100]!r} is given more than once.")
    return fields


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
