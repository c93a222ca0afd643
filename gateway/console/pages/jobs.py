"""The list of purge jobs, and retrying one."""

from starlette.responses import Response

from gateway.console.context import PageContext, Routes

_PAGE_SIZE = 50
_GROUPS = {
    "active": ["pending", "running"],
    "stuck": ["blocked", "failed"],
    "finished": ["succeeded", "cancelled"],
}


async def show(visit: PageContext) -> Response:
    """Show the purge jobs, and whether purging is paused."""
    api, states = visit.api, _GROUPS.get(visit.query.get("show", ""))
    found = await api.get("jobs", state=states, limit=_PAGE_SIZE, after=visit.query.get("after"))
    return await visit.render("jobs", found=found, pause=await api.get("pause"))


async def retry(visit: PageContext) -> Response:
    """Retry a job, and go to its purge's progress."""
    job = await visit.api.post(f"jobs/{visit.id}/retry")
    return visit.redirect(f"deletions/{job['deletion_id']}/progress")


ROUTES: Routes = {"GET /jobs": show, "POST /jobs/{id}/retry": retry}
