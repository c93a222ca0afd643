"""The list of policies, which the console does not change."""

from starlette.responses import Response

from gateway.console.context import PageContext, Routes


async def show(visit: PageContext) -> Response:
    return await visit.render("policies", policies=await visit.api.get("policies"))


ROUTES: Routes = {"GET /policies": show}
