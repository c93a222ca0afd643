"""The audit log."""

from starlette.responses import Response

from gateway.console.client import PageError
from gateway.console.context import PageContext, Routes

_PAGE_SIZE = 50
_FILTERS = ("action", "actor", "namespace", "deletion_id")


async def show(visit: PageContext) -> Response:
    """Show a page of the audit log. A bad filter is shown beside the form."""
    filters, problem = {name: visit.query.get(name, "").strip() for name in _FILTERS}, None
    try:
        found = await visit.api.get("audit", limit=_PAGE_SIZE, after=visit.query.get("after"), **filters)
    except PageError as mistake:
        if mistake.status != 400:
            raise
        found, problem = {"audit": [], "next": None}, mistake
    return await visit.render("audit", problem, found=found, filtered=any(filters.values()))


ROUTES: Routes = {"GET /audit": show}
