"""The catalog's SQLite file: its namespaces, and each table's pointer to its current metadata file.

Nothing here touches storage.
"""

import re
import sqlite3
import threading
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from gateway.embedded.errors import (
    AlreadyExists,
    BadRequest,
    CatalogError,
    NamespaceNotEmpty,
    NoSuchNamespace,
    NoSuchTable,
    UnprocessableEntity,
)
from lifecycle.names import Namespace, TableName, dotted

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
DEFAULT_PAGE_SIZE = 1000
_ONE_TABLE = "namespace = ? AND name = ?"


@dataclass(frozen=True)
class Page:
    """A page of a listing. Its token holds the last name seen, so a drop between two pages skips nothing."""

    after: str = ""
    size: int | None = None

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        """Return the page that a query asks for.

        No `pageToken` asks for everything, whatever the size. An empty one asks for the first page.
        """
        size = query.get("pageSize", str(DEFAULT_PAGE_SIZE))
        if not re.fullmatch(r"[1-9][0-9]{0,17}", size):
            raise BadRequest("pageSize must be a positive whole number.")
        if "pageToken" not in query:
            return cls()
        try:
            return cls(b64decode(query["pageToken"], b"-_", validate=True).decode(), int(size))
        except ValueError:
            raise BadRequest("This catalog did not issue that pageToken.") from None

    @property
    def rows_to_fetch(self) -> int:
        """Return the SQL limit: one row more than the page holds, which shows whether another follows."""
        return -1 if self.size is None else self.size + 1

    def cut(self, fetched: list[str]) -> tuple[list[str], str | None]:
        """Return the names on this page, and the token for the next."""
        if self.size is None or len(fetched) <= self.size:
            return fetched, None
        return fetched[: self.size], urlsafe_b64encode(fetched[self.size - 1].encode()).decode()


class Swap(NamedTuple):
    """A compare-and-swap of a table's pointer. On either side, None means that there is no such table."""

    table: TableName
    expected: str | None
    new: str | None


class Database:
    """The SQLite file, with one connection for each thread that uses it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        # SQLite does not wait for its lock when it switches a new file to WAL.
        self._opening = threading.Lock()

    def connection(self) -> sqlite3.Connection:
        """Return this thread's connection, opened on first use. Each statement is its own transaction."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            with self._opening:
                connection = self._local.connection = self._open()
        return connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that has the write lock from its start, so what it reads stays true."""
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


def top_level_namespaces(path: Path) -> list[str]:
    """Return the top-level namespaces in the file of a catalog that need not be running."""
    if not path.exists():
        return []
    database = Database(path)
    with closing(database.connection()):
        return Namespaces(database).children((), Page())


class Namespaces:
    """The namespaces and their properties."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def exists(self, namespace: Namespace) -> bool:
        query = "SELECT 1 FROM namespaces WHERE levels = ?"
        return self._database.connection().execute(query, [namespace_key(namespace)]).fetchone() is not None

    def require(self, namespace: Namespace) -> None:
        if not self.exists(namespace):
            raise NoSuchNamespace(namespace)

    def properties(self, namespace: Namespace) -> dict[str, str]:
        query = "SELECT properties FROM namespaces WHERE levels = ?"
        row = self._database.connection().execute(query, [namespace_key(namespace)]).fetchone()
        if row is None:
            raise NoSuchNamespace(namespace)
        return dict(orjson.loads(row[0]))

    def children(self, parent: Namespace, page: Page) -> list[str]:
        """Return the last level of each namespace directly below `parent`, which is empty for the top."""
        if parent:
            self.require(parent)
        rows = self._database.connection().execute(
            "SELECT name FROM namespaces WHERE parent = ? AND name > ? ORDER BY name LIMIT ?",
            [namespace_key(parent), page.after, page.rows_to_fetch],
        )
        return [name for (name,) in rows]

    def create(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        """Create a namespace and its missing ancestors, without which no listing would lead to it."""
        with self._database.writing() as connection:
            if self.exists(namespace):
                raise AlreadyExists(f"Namespace already exists: {dotted(namespace)}")
            for depth, name in enumerate(namespace, start=1):
                connection.execute(
                    "INSERT OR IGNORE INTO namespaces VALUES (?, ?, ?, ?)",
                    [
                        namespace_key(namespace[:depth]),
                        namespace_key(namespace[: depth - 1]),
                        name,
                        orjson.dumps(properties if depth == len(namespace) else {}).decode(),
                    ],
                )

    def change_properties(
        self, namespace: Namespace, updates: Mapping[str, str], removals: Sequence[str]
    ) -> dict[str, list[str]]:
        """Set and remove properties, and return which keys were `updated`, `removed` or `missing`."""
        to_remove = set(removals)
        if both := to_remove.intersection(updates):
            raise UnprocessableEntity(f"Cannot both set and remove: {', '.join(sorted(both))}")
        with self._database.writing() as connection:
            before = self.properties(namespace)
            after = {key: value for key, value in before.items() if key not in to_remove} | dict(updates)
            connection.execute(
                "UPDATE namespaces SET properties = ? WHERE levels = ?",
                [orjson.dumps(after).decode(), namespace_key(namespace)],
            )
        return {
            "updated": sorted(updates),
            "removed": sorted(to_remove.intersection(before)),
            "missing": sorted(to_remove.difference(before)),
        }

    def drop(self, namespace: Namespace) -> None:
        key = namespace_key(namespace)
        with self._database.writing() as connection:
            self.require(namespace)
            for contents, query in (
                ("tables", "SELECT 1 FROM tables WHERE namespace = ?"),
                ("other namespaces", "SELECT 1 FROM namespaces WHERE parent = ?"),
            ):
                if connection.execute(query, [key]).fetchone():
                    raise NamespaceNotEmpty(f"Namespace {dotted(namespace)} is not empty: it has {contents}.")
            connection.execute("DELETE FROM namespaces WHERE levels = ?", [key])


class Pointers:
    """Which metadata file is current for each table."""

    def __init__(self, database: Database, namespaces: Namespaces) -> None:
        self._database = database
        self._namespaces = namespaces

    def find(self, table: TableName) -> str | None:
        """Return the location of the table's metadata, or None if there is no such table."""
        query = f"SELECT metadata_location FROM tables WHERE {_ONE_TABLE}"
        row = self._database.connection().execute(query, _key(table)).fetchone()
        return str(row[0]) if row else None

    def require(self, table: TableName) -> str:
        """Return the location of the table's metadata, or raise `NoSuchTable`."""
        location = self.find(table)
        if location is None:
            raise NoSuchTable(table)
        return location

    def require_free(self, table: TableName) -> None:
        """Raise unless the namespace exists and has no table of this name."""
        self._namespaces.require(table.namespace)
        if self.find(table) is not None:
            raise AlreadyExists(f"Table already exists: {table}")

    def names(self, namespace: Namespace, page: Page) -> list[str]:
        self._namespaces.require(namespace)
        rows = self._database.connection().execute(
            "SELECT name FROM tables WHERE namespace = ? AND name > ? ORDER BY name LIMIT ?",
            [namespace_key(namespace), page.after, page.rows_to_fetch],
        )
        return [name for (name,) in rows]

    def add(self, table: TableName, location: str, *, overwrite: bool = False) -> None:
        with self._database.writing():
            if not overwrite:
                self.require_free(table)
            self._set(table, location)

    def swap(self, swaps: Sequence[Swap]) -> bool:
        """Move all the pointers, or none if any is not where it was expected. Return whether they moved."""
        with self._database.writing():
            if any(self.find(swap.table) != swap.expected for swap in swaps):
                return False
            for swap in swaps:
                self._set(swap.table, swap.new)
            return True

    def rename(self, source: TableName, destination: TableName) -> None:
        with self._database.writing():
            location = self.require(source)
            self.require_free(destination)
            self._set(source, None)
            self._set(destination, location)

    def remove(self, table: TableName) -> None:
        with self._database.writing():
            self.require(table)
            self._set(table, None)

    def _set(self, table: TableName, location: str | None) -> None:
        connection = self._database.connection()
        if location is None:
            connection.execute(f"DELETE FROM tables WHERE {_ONE_TABLE}", _key(table))
        else:
            self._namespaces.require(table.namespace)
            connection.execute("INSERT OR REPLACE INTO tables VALUES (?, ?, ?)", [*_key(table), location])


def namespace_key(namespace: Namespace) -> str:
    """Return a namespace as the database stores it."""
    return orjson.dumps(namespace).decode()


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _create_schema(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _version(connection) == 0:  # another process may have got the lock first
            for statement in _SCHEMA:
                connection.execute(statement)


def _key(table: TableName) -> tuple[str, str]:
    return namespace_key(table.namespace), table.name
