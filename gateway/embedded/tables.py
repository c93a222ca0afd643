"""The operations that need both a table's pointer and its metadata file.

A file is always written before a pointer names it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import orjson

from gateway.embedded import evolution
from gateway.embedded.bodies import Commit, CreateTable
from gateway.embedded.database import Namespaces, Pointers, Swap
from gateway.embedded.errors import AlreadyExists, BadRequest, CatalogError, CommitFailed, UnreadableMetadata
from gateway.embedded.metadata import (
    Document,
    Metadata,
    MetadataFiles,
    delete_unused,
    read_metadata,
    write_metadata,
)
from gateway.embedded.names import checked_location, default_location
from lifecycle.names import TableName

# Every lost round is another request's win, so this is reached only under a steady stream of commits.
MAX_ATTEMPTS = 32


class Tables:
    """Loads, creates, registers and commits to tables."""

    def __init__(
        self, namespaces: Namespaces, pointers: Pointers, files: MetadataFiles, warehouse: str
    ) -> None:
        self._namespaces = namespaces
        self._pointers = pointers
        self._files = files
        self._warehouse = warehouse

    def load(self, table: TableName) -> Metadata:
        return read_metadata(self._files, self._pointers.require(table))

    def create(self, table: TableName, request: CreateTable) -> Metadata:
        """Create a table and return its metadata. A staged create stores nothing."""
        self._pointers.require_free(table)
        location = checked_location(request.location) if request.location else self._default_location(table)
        document = evolution.metadata_for_create(request, location)
        if request.stage_create:
            return Metadata(None, orjson.dumps(document), document)
        with self._deleting_on_failure() as written:
            written.append(metadata := write_metadata(self._files, document, None))
            if not self._pointers.swap([Swap(table, None, metadata.location)]):
                raise AlreadyExists(f"Table already exists: {table}")
        return metadata

    def register(self, table: TableName, location: str, *, overwrite: bool) -> Metadata:
        """Point a table at an existing metadata file, and return that metadata."""
        if overwrite:
            self._namespaces.require(table.namespace)
        else:
            self._pointers.require_free(table)
        location = checked_location(location)
        try:
            metadata = read_metadata(self._files, location)
        except UnreadableMetadata as error:
            raise BadRequest(str(error)) from None
        self._pointers.add(table, location, overwrite=overwrite)
        return metadata

    def unregister(self, table: TableName) -> Metadata:
        """Forget the table and return the metadata that was current at that very moment."""
        for _ in range(MAX_ATTEMPTS):
            metadata = self.load(table)
            if self._pointers.swap([Swap(table, metadata.location, None)]):
                return metadata
        raise CommitFailed(f"{table} keeps changing. Try again.")

    def commit(self, commits: Mapping[TableName, Commit]) -> dict[TableName, Metadata]:
        """Change all the tables or none.

        Old metadata files stay, even with `write.metadata.delete-after-commit.enabled`: any of them may have
        been registered as another table, here or elsewhere.
        """
        for _ in range(MAX_ATTEMPTS):
            if (results := self._try_commit(commits)) is not None:
                return results
        raise CommitFailed(f"Other commits to {', '.join(map(str, commits))} kept coming first. Try again.")

    def _try_commit(self, commits: Mapping[TableName, Commit]) -> dict[TableName, Metadata] | None:
        """Commit once, and return the new metadata, or None if another commit came first."""
        plans = {table: self._plan(table, commit) for table, commit in commits.items()}
        results, swaps = {}, []
        with self._deleting_on_failure() as written:
            for table, (expected, outcome) in plans.items():
                if not isinstance(outcome, Metadata):
                    written.append(outcome := write_metadata(self._files, outcome, expected))
                results[table] = outcome
                # An unchanged table is in the swap too: its requirements must hold at that moment.
                swaps.append(Swap(table, expected, outcome.location))
            if self._pointers.swap(swaps):
                return results
        delete_unused(self._files, written)
        return None

    def _plan(self, table: TableName, commit: Commit) -> tuple[str | None, Document | Metadata]:
        """Return where the pointer is, and the document to write.

        If nothing changes, the present metadata stands in for the document.
        """
        if not commit.creates:
            base = self.load(table)
            return base.location, evolution.metadata_after_commit(base, commit) or base
        if self._pointers.find(table) is not None:
            raise CommitFailed(f"Requirement failed: table already exists: {table}")
        return None, evolution.metadata_for_staged_create(commit, self._default_location(table))

    def _default_location(self, table: TableName) -> str:
        parent = self._namespaces.properties(table.namespace).get("location")
        return default_location(self._warehouse, table, parent)

    @contextmanager
    def _deleting_on_failure(self) -> Iterator[list[Metadata]]:
        written: list[Metadata] = []
        try:
            yield written
        except CatalogError:
            # Only then is it certain that no pointer moved. After a database error the files must stay.
            delete_unused(self._files, written)
            raise
