"""The catalog's SQLite file: its format, and one connection for each thread that uses it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.embedded.errors import CatalogError

FORMAT_VERSION = 1
_LOCK_WAIT_SECONDS = 30

# `levels`, `parent` and `namespace` are JSON arrays, so that ["a.b"] and ["a","b"] stay apart.
_SCHEMA = (
    """CREATE TABLE namespaces (
        levels TEXT PRIMARY KEY,
        parent TEXT NOT NULL,
        name TEXT NOT NULL,
        properties TEXT NOT NULL,
        UNIQUE (parent, name)
    )""",
    """CREATE TABLE tables (
        namespace TEXT NOT NULL REFERENCES namespaces (levels),
        name TEXT NOT NULL,
        metadata_location TEXT NOT NULL,
        PRIMARY KEY (namespace, name)
    )""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        # SQLite does not wait for its lock when it switches a new file to WAL.
        self._opening = threading.Lock()

    def connection(self) -> sqlite3.Connection:
        """This thread's connection, opened on first use. Each statement on it is its own transaction."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            with self._opening:
                connection = self._local.connection = self._open()
        return connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that has the write lock from its start, so what it reads stays true."""
        with self.connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        try:
            version = _version(connection)
            if version > FORMAT_VERSION:
                raise CatalogError(
                    f"{self._path} is in format {version}, and this Icebin knows formats up to "
                    f"{FORMAT_VERSION}. Upgrade Icebin."
                )
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA foreign_keys = ON")
            if version == 0:
                _create_schema(connection)
        except BaseException:
            connection.close()
            raise
        return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _create_schema(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _version(connection) == 0:  # another process may have got the lock first
            for statement in _SCHEMA:
                connection.execute(statement)
