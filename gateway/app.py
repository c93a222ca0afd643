"""The gateway: one port, with the catalog, the management API and the health checks."""

import asyncio

from gateway import health
from gateway.asgi import Answer, Receive, Scope, Send
from gateway.catalog.errors import error_answer
from gateway.catalog.filter import CatalogFilter
from gateway.management.api import ROOT, ManagementApi
from workers.runtime import Runtime


class Gateway:
    _catalog: CatalogFilter

    def __init__(self, runtime: Runtime, admin_token: str) -> None:
        self._runtime = runtime
        self._management = ManagementApi(runtime, admin_token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["raw_path"].startswith(b"/v1/"):
            await self._catalog(scope, receive, send)
        elif scope["path"].startswith(f"{ROOT}/"):
            await self._management(scope, receive, send)
        else:
            await (await self._other(scope["path"])).send_to(send)

    async def _other(self, path: str) -> Answer:
        match path:
            case "/healthz":
                return health.ALIVE
            case "/readyz":
                return await asyncio.to_thread(health.readiness, self._runtime)
        where = f"The catalog is under /v1/ and the management API under {ROOT}/."
        return error_answer(404, "NotFoundException", f"There is nothing at {path}. {where}")

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        self._catalog = CatalogFilter(self._runtime)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._catalog.close()
        await send({"type": "lifespan.shutdown.complete"})
