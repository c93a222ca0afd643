"""The route that lists the events of all warehouses, which it knows by their names."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime, BaseModel

from gateway.events import queries
from gateway.management.context import CallerDep, RuntimeDep
from gateway.management.parameters import accept_all
from lifecycle.names import parse_dotted

router = APIRouter(tags=["events"])

Several = Annotated[list[str] | None, Query()]


class EventPage(BaseModel):
    events: list[dict[str, Any]]
    # Always set, since more may yet happen.
    next: str
    more: bool


@router.get("/events", dependencies=[Depends(accept_all)])
def list_events(
    runtime: RuntimeDep,
    caller: CallerDep,
    name: Several = None,
    type: Several = None,
    kind: Several = None,
    uuid: Several = None,
    warehouse: str | None = None,
    actor: str | None = None,
    deletion_id: str | None = None,
    since: AwareDatetime | None = None,
    newest: Annotated[int | None, Query(ge=0, lt=10**9)] = None,
    limit: Annotated[int, Query(ge=1, le=queries.MAX_PAGE_SIZE)] = queries.DEFAULT_PAGE_SIZE,
    after: str | None = None,
) -> EventPage:
    """List the events that the caller may see, oldest first. Pass `next` as `after` to go on."""
    filters = queries.checked_filters(
        since_ms=(since - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1) if since else None,
        types=type or (),
        names=list(map(parse_dotted, name or ())),
        uuids=uuid or (),
        kinds=kind or (),
        warehouse=warehouse,
        actor=actor,
        deletion_id=deletion_id,
    )
    page = queries.query_feed(runtime.feed, caller, filters, after, limit, newest)
    return EventPage(events=page.events, next=page.token, more=page.more)
