"""The catalog as an ASGI application. It checks no credentials, so it belongs on a private listener."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

from gateway.asgi import Answer, App, Disconnected, Receive, Scope, Send, TooLarge, read_body
from gateway.embedded.errors import BodyTooLarge, CatalogError
from gateway.embedded.handlers import Handlers
from gateway.embedded.metadata import MetadataFiles
from gateway.embedded.routing import Request, Router

log = logging.getLogger(__name__)

# Bodies hold schemas and updates, never whole metadata: this is room for some 100,000 columns.
MAX_BODY_BYTES = 16 * 1024 * 1024
_THREADS = 8


def create_catalog_app(
    database: Path,
    warehouse: str,
    files: MetadataFiles,
    *,
    client_config: Mapping[str, str] = MappingProxyType({}),
) -> App:
    """Create the catalog's ASGI application. It opens no file and starts no thread before a request.

    `warehouse` is a canonical directory. Every client gets `client_config` with every table, so it must not
    hold credentials.
    """
    return _CatalogApp(Handlers(database, warehouse, files, client_config).router())


class _CatalogApp:
    def __init__(self, router: Router) -> None:
        self._router = router
        # Not the loop's own pool, whose threads may be waiting for this catalog. Two pools, so that loads
        # do not queue behind commits.
        self._readers = ThreadPoolExecutor(_THREADS, "catalog-read")
        self._writers = ThreadPoolExecutor(_THREADS, "catalog-write")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            answer = await self._answer(scope, receive)
        except Disconnected:
            return
        except TooLarge as error:
            answer = BodyTooLarge(error).answer()
        except CatalogError as error:
            answer = error.answer()
        except Exception:
            log.exception("The embedded catalog failed on %s %r", scope["method"], scope["path"])
            answer = CatalogError("The embedded catalog failed. The server's log says why.").answer()
        await answer.send_to(send)

    async def _answer(self, scope: Scope, receive: Receive) -> Answer:
        handler, raw_names = self._router.find(scope["method"], scope["raw_path"])
        body = await read_body(scope, receive, MAX_BODY_BYTES)
        request = Request(raw_names, scope["query_string"], dict(scope["headers"]), body)
        pool = self._readers if scope["method"] in ("GET", "HEAD") else self._writers
        return await asyncio.get_running_loop().run_in_executor(pool, handler, request)
