"""The list of policies, which the console does not change."""

from starlette.responses import Response

from gateway.console.context import Routes, Visit


async def show(visit: Visit) -> Response:
    return await visit.page("policies", policies=await visit.api.get("policies"))


ROUTES: Routes = {"GET /policies": show}
