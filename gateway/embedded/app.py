"""The catalog as an ASGI application. It checks no credentials, so it belongs on a private listener."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.embedded.errors import BadRequest, BodyTooLarge, CatalogError
from gateway.embedded.handlers import Handlers
from gateway.embedded.metadata_files import MetadataFiles
from gateway.embedded.routing import Request, Response, Router, error_response

__all__ = ["MAX_BODY_BYTES", "MetadataFiles", "create_catalog_app"]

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
) -> ASGIApp:
    """No file is opened and no thread is started before the first request.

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
            response = await self._respond(scope, receive)
        except CatalogError as error:
            response = error_response(error)
        except Exception:
            log.exception("The embedded catalog failed on %s %r", scope["method"], scope["path"])
            response = error_response(CatalogError("The embedded catalog failed. The server's log says why."))

        headers = list(response.headers.items())
        if response.body:
            headers += [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(response.body)),
            ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send(
            {"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else response.body}
        )

    async def _respond(self, scope: Scope, receive: Receive) -> Response:
        handler, raw_names = self._router.find(scope["method"], scope["raw_path"])
        headers = dict(scope["headers"])
        request = Request(raw_names, scope["query_string"], headers, await _read_body(headers, receive))
        pool = self._readers if scope["method"] in ("GET", "HEAD") else self._writers
        return await asyncio.get_running_loop().run_in_executor(pool, handler, request)


async def _read_body(headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    announced = int(headers.get(b"content-length", 0))
    body = bytearray()
    while max(announced, len(body)) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BadRequest("The client left before its request was complete.")
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return bytes(body)
    raise BodyTooLarge(f"A request's body may have at most {MAX_BODY_BYTES} bytes.")
