"""The embedded catalog on loopback, over files in a temporary folder, and raw requests to it."""

import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import requests
import uvicorn

from gateway.embedded.app import create_catalog_app
from lifecycle.storage.interface import MissingFile, TooLarge, UnknownScheme
from lifecycle.text.locations import canonical
from tests.support.services import wait_for

SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


class LocalFiles:
    def __init__(self, root):
        self.root = root
        self.deleted = []
        # Each is called once, after a write: that is where another commit can come in between.
        self.after_write = []

    def read(self, path, limit):
        file = self._inside(path)
        if not file.is_file():
            raise MissingFile(path)
        if file.stat().st_size > limit:
            raise TooLarge(path)
        return file.read_bytes()

    def write(self, path, content):
        file = self._inside(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(content)
        if self.after_write:
            self.after_write.pop(0)()

    def delete(self, paths):
        for path in paths:
            self._inside(path).unlink()
            self.deleted.append(path)

    def _inside(self, path):
        if not path.startswith("/") or not Path(path).resolve().is_relative_to(self.root):
            raise UnknownScheme(path)
        return Path(path)


@contextmanager
def serving(root, **options):
    files = LocalFiles(root)
    app = create_catalog_app(root / "catalog.db", f"{root}/warehouse/", files, **options)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_for(lambda: server.started, "the catalog to start")
            yield Api(listener.getsockname()[1], files)
        finally:
            server.should_exit = True
            thread.join()


class Api:
    def __init__(self, port, files):
        self.port = port
        self.uri = f"http://127.0.0.1:{port}"
        self.files = files

    def __call__(self, method, path, json=None, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, f"{self.uri}/v1/{path}", json=json, **options)

    def ok(self, method, path, json=None, **options):
        response = self(method, path, json, **options)
        assert response.status_code in (200, 204), response.text
        return response.json() if response.content else None

    def create(self, namespace, name="t", **fields):
        return self.ok("POST", f"namespaces/{namespace}/tables", {"name": name, "schema": SCHEMA, **fields})

    def load(self, namespace, name="t"):
        return self.ok("GET", table_path(namespace, name))

    def try_commit(self, namespace, *updates, name="t", requirements=()):
        return self("POST", table_path(namespace, name), {"requirements": requirements, "updates": updates})

    def commit(self, namespace, *updates, **options):
        response = self.try_commit(namespace, *updates, **options)
        assert response.status_code == 200, response.text
        return response.json()["metadata"]

    def register(self, namespace, name, location, **fields):
        body = {"name": name, "metadata-location": str(location), **fields}
        return self("POST", f"namespaces/{namespace}/register", body)


def table_path(namespace, name="t"):
    return f"namespaces/{namespace}/tables/{quote(name, safe='')}"


def on_disk(location):
    return Path(canonical(location))


def failure(response):
    """The status and type of an error, once its shape has been checked."""
    error = response.json()["error"]
    assert set(error) == {"message", "type", "code"}
    assert error["code"] == response.status_code
    assert error["message"]
    return response.status_code, error["type"]


def set_properties(**properties):
    return {"action": "set-properties", "updates": properties}


def add_snapshot(number, parent=None, **fields):
    snapshot = {
        "snapshot-id": number,
        "parent-snapshot-id": parent,
        "sequence-number": number,
        "timestamp-ms": 1_700_000_000_000 + number,
        "manifest-list": f"file:///nowhere/snap-{number}.avro",
        "summary": {"operation": "append"},
    }
    return {
        "action": "add-snapshot",
        "snapshot": snapshot | {k.replace("_", "-"): v for k, v in fields.items()},
    }


def set_ref(number, name="main", kind="branch"):
    return {"action": "set-snapshot-ref", "ref-name": name, "snapshot-id": number, "type": kind}
