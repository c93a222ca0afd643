"""Which metadata file is current for each table. Nothing here touches storage."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.embedded.database import Database
from gateway.embedded.errors import AlreadyExists, NoSuchTable
from gateway.embedded.namespaces import Namespaces, namespace_key
from gateway.embedded.paging import Page
from lifecycle.names import Namespace, TableName

_ONE_TABLE = "namespace = ? AND name = ?"


class Swap(NamedTuple):
    """On either side, None means that there is no such table."""

    table: TableName
    expected: str | None
    new: str | None


class Pointers:
    def __init__(self, database: Database, namespaces: Namespaces) -> None:
        self._database = database
        self._namespaces = namespaces

    def find(self, table: TableName) -> str | None:
        query = f"SELECT metadata_location FROM tables WHERE {_ONE_TABLE}"
        row = self._database.connection().execute(query, _key(table)).fetchone()
        return str(row[0]) if row else None

    def require(self, table: TableName) -> str:
        location = self.find(table)
        if location is None:
            raise NoSuchTable(table)
        return location

    def require_free(self, table: TableName) -> None:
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
        """Move all the pointers, or none if any is no longer where it was expected."""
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


def _key(table: TableName) -> tuple[str, str]:
    return namespace_key(table.namespace), table.name
