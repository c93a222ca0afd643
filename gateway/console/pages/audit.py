"""The audit log."""

from starlette.responses import Response

from gateway.console.client import Problem
from gateway.console.context import Routes, Visit

_PAGE = 50
_FILTERS = ("action", "actor", "namespace", "deletion_id")


async def show(visit: Visit) -> Response:
    filters, problem = {name: visit.query.get(name, "").strip() for name in _FILTERS}, None
    try:
        found = await visit.api.get("audit", limit=_PAGE, after=visit.query.get("after"), **filters)
    except Problem as mistake:
        if mistake.status != 400:
            raise
        found, problem = {"audit": [], "next": None}, mistake
    return await visit.page("audit", problem, found=found, filtered=any(filters.values()))


ROUTES: Routes = {"GET /audit": show}
