"""Serves `POST /v1/{prefix}/events`. It lies among the catalog's routes, but Icebin answers and guards it."""

import asyncio
from dataclasses import replace
from typing import Annotated, Literal
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gateway.access.authentication import Authenticator
from gateway.asgi import Answer, Disconnected, Receive, Scope, Send, header, json_answer, read_body
from gateway.catalog import routes
from gateway.catalog.errors import CatalogError, answer_for, error_answer, internal_error_answer
from gateway.catalog.request import parse_document
from gateway.catalog.threads import ThreadPool
from gateway.events import queries
from lifecycle.access.roles import Caller, Forbidden, Unauthorized
from lifecycle.errors import BadInput, IcebinError, NotFound
from lifecycle.events.pages import EventsGone
from lifecycle.names import Kind
from lifecycle.runtime import Runtime
from lifecycle.upstream import warehouses
from lifecycle.upstream.http import UpstreamRefused

MAX_BODY_BYTES = 256 << 10


class _Body(BaseModel):
    # A filter that was misspelt, and so ignored, would pass for one that everything matches.
    model_config = ConfigDict(
        extra="forbid", strict=True, alias_generator=lambda name: name.replace("_", "-")
    )

    continuation_token: str | None = None
    page_size: Annotated[int, Field(ge=1)] | None = None
    since_timestamp_ms: Annotated[int, Field(ge=0, le=queries.LATEST_MS)] | None = None
    operation_types: list[str] | None = None
    catalog_objects_by_name: list[list[str]] | None = None
    catalog_objects_by_uuid: list[str] | None = None
    object_types: list[str] | None = None
    custom_filters: dict[Literal["actor", "deletion-id"], str] | None = None


def is_events_request(scope: Scope) -> bool:
    """Tell whether a request is for the feed, and not a commit to a table named `events`."""
    return (
        scope["raw_path"].endswith(b"/events")
        and scope["method"] == "POST"
        and routes.match("POST", _path(scope)).action is routes.Action.UNKNOWN
    )


class EventsRoute:
    """The ASGI app of the events route."""

    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._runtime, self._authenticator = runtime, authenticator
        self._threads = ThreadPool("feed", 16)

    def close(self) -> None:
        self._threads.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["icebin.route"] = "events"
        try:
            caller = await asyncio.to_thread(self._authenticator.identify, header(scope, b"authorization"))
            if given := parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True):
                name = given[0][0][:100]
                raise BadInput(
                    f"Unknown query parameter {name!r}. This route takes its filters in the JSON body."
                )
            body = _parsed(await read_body(scope, receive, MAX_BODY_BYTES))
            prefix = warehouses.normalize_prefix(_path(scope).rpartition("/")[0])
            answer = await self._threads.run(self._page, caller, prefix, body)
        except Disconnected:
            return
        except Exception as error:
            answer = _answer_for(error)
        await answer.send_to(send)

    def _page(self, caller: Caller, prefix: str, body: _Body) -> Answer:
        custom = body.custom_filters or {}
        filters = queries.checked_filters(
            since_ms=body.since_timestamp_ms,
            types=body.operation_types or (),
            names=body.catalog_objects_by_name or (),
            uuids=body.catalog_objects_by_uuid or (),
            kinds=body.object_types or (),
            warehouse=warehouses.name_of(self._runtime.upstream, prefix),
            actor=custom.get("actor"),
            deletion_id=custom.get("deletion-id"),
        )
        size = body.page_size or queries.DEFAULT_PAGE_SIZE
        page = queries.query_feed(self._runtime.feed, caller, filters, body.continuation_token, size)
        if not page.events and not body.continuation_token:
            self._require_known(filters.warehouse)
        return json_answer(200, {"continuation-token": page.token, "events": page.events})

    def _require_known(self, warehouse: str | None) -> None:
        """Raise a 404 for an unknown warehouse.

        A consumer with a wrong prefix would otherwise take itself to have caught up, for ever.
        """
        try:
            warehouses.prefixes(self._runtime.ledger, self._runtime.upstream, warehouse)
        except (NotFound, BadInput):
            raise CatalogError(
                404,
                "NoSuchWarehouseException",
                "Icebin knows no warehouse with this path's prefix. Use the prefix that GET /v1/config "
                "gives, and name the warehouse in the setting upstream.warehouses.",
            ) from None
        except IcebinError:
            pass  # The feed does not depend on the upstream.


def _path(scope: Scope) -> str:
    path: str = scope["raw_path"][len("/v1/") :].decode("latin-1")
    return path


def _parsed(body: bytes) -> _Body:
    try:
        return _Body.model_validate(parse_document(body or b"{}"))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))[:200]
        raise BadInput(f"Bad request at {where}: {problem['msg']}.") from None


def _answer_for(error: Exception) -> Answer:
    match error:
        case Unauthorized():
            answer = error_answer(401, "NotAuthorizedException", error)
            return replace(answer, headers=[*answer.headers, (b"www-authenticate", b"Bearer")])
        case Forbidden():
            return error_answer(403, "ForbiddenException", error)
        case EventsGone():
            # The proposal gives this one error without the usual wrapper, so it is there in both ways.
            model = {"message": str(error), "type": "EventsExpiredException", "code": 410}
            return json_answer(410, model | {"error": model})
        case UpstreamRefused():
            # It refused Icebin's credential, which must not pass for a refusal of the caller's.
            return error_answer(502, "ServiceFailureException", error)
    return answer_for(error, Kind.TABLE) or internal_error_answer(error)
