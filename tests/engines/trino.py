"""One real Trino on loopback, with a catalog added for each configuration under test."""

import os
import secrets
import subprocess
import tarfile
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import requests

from tests.engines.maven import artifacts
from tests.support.java import QUICK_START, java25
from tests.support.services import free_port, wait_for

_TARGET = Path(__file__).parent / "trino_server" / "target"


class TrinoError(Exception):
    pass


@contextmanager
def trino_server(folder):
    """Run Trino with its files in `folder`, and yield its URL."""
    java, (server, plugin) = java25(), map(_unpacked, artifacts("trino_server"))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "plugin").mkdir()
    (folder / "plugin" / "iceberg").symlink_to(plugin)
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": url,
        "tracing.enabled": "false",
        "web-ui.enabled": "false",
        "catalog.management": "dynamic",
        "catalog.store": "memory",
    }
    (folder / "config.properties").write_text(
        "".join(f"{name}={value}\n" for name, value in settings.items())
    )
    command = [
        *(java, *QUICK_START, "-Xmx1g", f"-Djava.io.tmpdir={folder}", "-Dconfig=config.properties"),
        *("--add-modules=jdk.incubator.vector", "-Djdk.attach.allowAttachSelf=true"),
        *("-cp", f"{server}/lib/*", "io.trino.server.TrinoServer"),
    ]
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    log_file = folder / "log"
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )

    def has_started():
        assert process.poll() is None, f"Trino exited:\n{log_file.read_text()}"
        return "SERVER STARTED" in log_file.read_text()

    try:
        wait_for(has_started, "Trino to start", seconds=400)
        yield url
    finally:
        process.kill()
        process.wait()


def _unpacked(archive):
    """Return the top directory of an archive, which is unpacked once and kept beside the POM."""
    kept = _TARGET / archive.name
    if not kept.exists():
        # An interrupted run must not leave half of it under the final name.
        with tempfile.TemporaryDirectory(dir=_TARGET) as scratch:
            # shutil.unpack_archive would skip the jars whose names Trino shortens with dots.
            with (zipfile.ZipFile if archive.suffix == ".zip" else tarfile.open)(archive) as opened:
                opened.extractall(scratch)
            [top] = Path(scratch).iterdir()
            top.rename(kept)
    return kept


class TrinoSql:
    """Runs a statement when called, and returns its rows. Names resolve in a new catalog over `lake`."""

    def __init__(self, url, lake, options=None):
        self.url, self.catalog = url, f"lake_{secrets.token_hex(4)}"
        settings = {"iceberg.catalog.type": "rest", "iceberg.rest-catalog.uri": lake.url}
        if lake.minio:
            settings |= {
                "fs.native-s3.enabled": "true",
                "s3.endpoint": lake.minio.endpoint,
                "s3.region": lake.minio.region,
                "s3.path-style-access": "true",
                "s3.aws-access-key": lake.minio.access_key,
                "s3.aws-secret-key": lake.minio.secret_key,
            }
        listed = ", ".join(f"\"{name}\" = '{value}'" for name, value in (settings | (options or {})).items())
        self(f"CREATE CATALOG {self.catalog} USING iceberg WITH ({listed})")

    def __call__(self, statement):
        with requests.Session() as session:
            session.trust_env = False
            session.headers.update({"x-trino-user": "tests", "x-trino-catalog": self.catalog})
            answer, rows = session.post(f"{self.url}/v1/statement", statement), []
            while True:
                answer.raise_for_status()
                page = answer.json()
                if "error" in page:
                    raise TrinoError(_messages(page["error"]["failureInfo"]))
                rows += map(tuple, page.get("data", ()))
                if "nextUri" not in page:
                    return rows
                answer = session.get(page["nextUri"])

    def ids(self, table):
        return sorted(value for (value,) in self(f"SELECT id FROM {table}"))

    def tables(self, schema):
        return sorted(name for (name,) in self(f"SHOW TABLES FROM {schema}"))


def _messages(failure):
    """Join the messages of a failure and its causes, since the catalog's own comes last."""
    cause = f": {_messages(failure['cause'])}" if failure.get("cause") else ""
    return failure.get("message", failure["type"]) + cause
