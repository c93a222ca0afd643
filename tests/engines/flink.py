"""One real Flink session, whose jobs run in its own process, with a catalog for each configuration."""

import itertools
import json
import os
import subprocess
from contextlib import contextmanager

from tests.engines.maven import classpath
from tests.engines.reference_catalog import java_s3_properties
from tests.support.java import QUICK_START

_SETTINGS = {
    "execution.runtime-mode": "batch",
    "parallelism.default": "1",
    "table.dml-sync": "true",
    "restart-strategy.type": "none",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.rpc.address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
}
_catalog_numbers = itertools.count(1)


class FlinkError(Exception):
    pass


@contextmanager
def flink_session(folder):
    """Start Flink with its files in `folder`, and yield a function that returns a statement's rows."""
    command = [
        *("java", *QUICK_START, "-Xmx1g", f"-Djava.io.tmpdir={folder}"),
        *("-cp", classpath("flink_client"), "icebin.FlinkSql"),
        *(f"{name}={value}" for name, value in _SETTINGS.items()),
    ]
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    log_file = folder / "log"
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        )

    def execute(statement):
        print(statement.replace("\n", " "), file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, f"Flink exited:\n{log_file.read_text()}"
        answer = json.loads(line)
        if "error" in answer:
            raise FlinkError(answer["error"])
        return list(map(tuple, answer["rows"]))

    try:
        yield execute
    finally:
        process.kill()
        process.communicate()


class FlinkSql:
    """Runs a statement when called, and returns its rows. Names resolve in a new catalog over `lake`."""

    def __init__(self, session, lake, options=None):
        self.session, self.catalog = session, f"lake{next(_catalog_numbers)}"
        settings = {"type": "iceberg", "catalog-type": "rest", "uri": lake.url}
        settings |= (java_s3_properties(lake.minio) if lake.minio else {}) | (options or {})
        listed = ", ".join(f"'{name}' = '{value}'" for name, value in settings.items())
        session(f"CREATE CATALOG {self.catalog} WITH ({listed})")

    def __call__(self, statement):
        self.session(f"USE CATALOG {self.catalog}")
        return self.session(statement)

    def ids(self, table):
        return sorted(value for (value,) in self(f"SELECT id FROM {table}"))

    def tables(self, database):
        return sorted(name for (name,) in self(f"SHOW TABLES FROM {database}"))
