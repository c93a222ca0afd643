"""Namespaces and their properties."""

from collections.abc import Mapping, Sequence

import orjson

from gateway.embedded.database import Database
from gateway.embedded.errors import AlreadyExists, Contradictory, NamespaceNotEmpty, NoSuchNamespace
from gateway.embedded.paging import Page
from lifecycle.names import Namespace, dotted


def namespace_key(namespace: Namespace) -> str:
    return orjson.dumps(namespace).decode()


class Namespaces:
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
        """The last level of each namespace directly below `parent`, which is empty for the top."""
        if parent:
            self.require(parent)
        rows = self._database.connection().execute(
            "SELECT name FROM namespaces WHERE parent = ? AND name > ? ORDER BY name LIMIT ?",
            [namespace_key(parent), page.after, page.rows_to_fetch],
        )
        return [name for (name,) in rows]

    def create(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        """Missing ancestors are made too: without them no listing would lead to the namespace."""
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
        """Which keys were `updated`, `removed`, or `missing` and so could not be removed."""
        doomed = set(removals)
        if both := doomed.intersection(updates):
            raise Contradictory(f"Cannot both set and remove: {', '.join(sorted(both))}")
        with self._database.writing() as connection:
            before = self.properties(namespace)
            after = {key: value for key, value in before.items() if key not in doomed} | dict(updates)
            connection.execute(
                "UPDATE namespaces SET properties = ? WHERE levels = ?",
                [orjson.dumps(after).decode(), namespace_key(namespace)],
            )
        return {
            "updated": sorted(updates),
            "removed": sorted(doomed.intersection(before)),
            "missing": sorted(doomed.difference(before)),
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
