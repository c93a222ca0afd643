"""The reference index's status and the excuses, which the console does not change."""

from starlette.responses import Response

from gateway.console.context import PageContext, Routes


async def show(visit: PageContext) -> Response:
    return await visit.render(
        "index", index=await visit.api.get("index"), found=await visit.api.get("excuses")
    )


ROUTES: Routes = {"GET /index": show}
