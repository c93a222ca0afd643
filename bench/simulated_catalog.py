"""An upstream with very many tables, some milliseconds away: the embedded catalog, and made-up namespaces."""

import asyncio
import multiprocessing
import random
import re
import uuid
from contextlib import contextmanager

from gateway.asgi import json_answer
from gateway.embedded.app import create_catalog_app
from lifecycle.settings.model import StorageSettings
from lifecycle.storage.registry import Storage
from tests.support.stack import serving

_PER_NAMESPACE = 1000
_MADE_UP = re.compile(r"/v1/namespaces/(made\d+)/tables(?:/(\w+))?")
_COLUMNS = [{"id": n, "name": f"column_{n}", "type": "long", "required": False} for n in range(1, 21)]


@contextmanager
def in_another_process(app):
    """Serves an ASGI app from another process, and gives its URL."""
    ours, theirs = multiprocessing.Pipe()

    def serve():
        with serving(app, access_log=False) as url:
            theirs.send(url)
            theirs.recv()

    process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


class SimulatedCatalog:
    """Its made-up tables have twenty columns and no snapshot. Those in `bench` are real."""

    def __init__(self, folder, root, s3, tables, delay):
        self._real = create_catalog_app(
            folder / "catalog.db", f"{root}/", Storage(StorageSettings(roots=[root], s3=s3))
        )
        self._root, self._delay = root, delay
        self._namespaces = [[f"made{n}"] for n in range(tables // _PER_NAMESPACE)]
        # Shared with the process that serves it.
        self.requests, self.throttled_share = multiprocessing.Value("q"), multiprocessing.Value("d")

    def running(self):
        return in_another_process(self)

    async def __call__(self, scope, receive, send):
        self.requests.value += 1
        await asyncio.sleep(self._delay)
        if scope["method"] == "GET" and (answer := self._made_up(scope)):
            return await answer.send_to(send)
        return await self._real(scope, receive, send)

    def _made_up(self, scope):
        path, query = scope["path"], scope["query_string"]
        if random.random() < self.throttled_share.value:
            return json_answer(
                429, {"error": {"message": "Slow down", "type": "TooManyRequests", "code": 429}}
            )
        if path == "/v1/namespaces":
            return json_answer(
                200, {"namespaces": [] if b"parent" in query else [["bench"], *self._namespaces]}
            )
        if not (found := _MADE_UP.fullmatch(path)):
            return None
        namespace, name = found.groups()
        if name is None:
            names = [{"namespace": [namespace], "name": f"t{n}"} for n in range(_PER_NAMESPACE)]
            return json_answer(200, {"identifiers": names})
        location = f"{self._root}/{namespace}/{name}"
        metadata = {
            "format-version": 2,
            "table-uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, location)),
            "location": location,
            "last-updated-ms": 0,
            "current-schema-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": _COLUMNS}],
            "snapshots": [],
        }
        file = f"{location}/metadata/00000.metadata.json"
        return json_answer(200, {"metadata-location": file, "metadata": metadata})
