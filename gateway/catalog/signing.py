"""Withholds the upstream's signature for a parked table's files.

Signers find a table by its id or its location, and neither changes when the table is parked.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any
from urllib.parse import unquote

from gateway.catalog import drops
from gateway.catalog.errors import CatalogError, no_such
from gateway.catalog.key_keeper import KeyKeeper
from gateway.catalog.live_places import LivePlaces
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from gateway.catalog.s3_requests import S3Request
from gateway.catalog.threads import Threads
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput
from lifecycle.iceberg.reader import Damaged, Harm, TableReader
from lifecycle.iceberg.walk import Walk
from lifecycle.ledger.store import LedgerDown
from lifecycle.names import Kind
from lifecycle.references import occupancy
from lifecycle.references.reach import coarse
from lifecycle.runtime import Runtime
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import parent


class SigningGuard:
    """Lets every signature through while the ledger is down, since live tables must go on working."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._live = runtime, LivePlaces(runtime)
        self._lookups, self._checks = Threads("signing", 16), Threads("shared-places", 4)
        # A search that is slow must not pass for an outage of the lookups by index.
        self._by_index, self._by_search = KeyKeeper(self._lookups), KeyKeeper(self._lookups)
        self._files_of = lru_cache(4)(self._read_files)

    def close(self) -> None:
        self._lookups.close()
        self._checks.close()

    async def check(self, request: Request, asked: S3Request) -> None:
        """Raise if the request is for a parked table or for one of its files."""
        if request.route.action is Action.VENDOR_SIGN and (table_id := _table_id(request)):
            await _unless_down(self._by_index, drops.refuse_signing_if_dropped, self._runtime, table_id)
        if asked.buckets:
            await _unless_down(self._by_search, self._refuse_unseen_keys, asked)
        if not asked.paths:
            return
        found = await _unless_down(self._by_index, self._located_at, asked) or []
        if asked.deletes:
            found += await _unless_down(self._by_search, self._writing_at, asked) or []
        tables = {deletion.id: deletion for deletion in found if deletion.kind is Kind.TABLE}
        if parked := list(tables.values()):
            await self._checks.run(self._refuse_unless_shared, request, asked, parked)

    def _refuse_unseen_keys(self, asked: S3Request) -> None:
        if occupancy.overlapping(self._runtime.ledger, asked.buckets, kept=False):
            raise BadInput(
                "The request to sign deletes objects in a bucket that holds dropped tables, and has no body "
                "that says which. Send the body, or delete them one at a time."
            )

    def _located_at(self, asked: S3Request) -> list[Deletion]:
        leaves = {occupancy.leaf_of(part) for path in asked.paths for part in path.split("/")[2:-1]}
        nearby = occupancy.with_leaf(self._runtime.ledger, leaves, kept=False)
        return [deletion for deletion in nearby if _paths_in(deletion, asked)]

    def _writing_at(self, asked: S3Request) -> list[Deletion]:
        """Also find tables by a write path outside their location, which only a delete is worth."""
        nearby = occupancy.overlapping(self._runtime.ledger, coarse(map(parent, asked.paths)), kept=False)
        return [deletion for deletion in nearby if _paths_in(deletion, asked)]

    def _refuse_unless_shared(self, request: Request, asked: S3Request, parked: list[Deletion]) -> None:
        for deletion in parked:
            paths = _paths_in(deletion, asked)
            if not self._live.cover(request, parked, paths):
                raise no_such(Kind.TABLE, f"the one at {paths[0]}")
            if asked.deletes:
                self._refuse_if_needed_by(deletion, paths)

    def _refuse_if_needed_by(self, deletion: Deletion, paths: list[str]) -> None:
        """Refuse to delete a file that the parked table names. In a shared place only its metadata tells."""
        try:
            files = self._files_of(deletion.metadata_location) if deletion.metadata_location else None
        except (Damaged, StorageError):
            files = None
        if needed := [path for path in paths if files is None or hash(path) in files]:
            why = (
                "may belong to a dropped table that Icebin cannot read"
                if files is None
                else "is still needed"
            )
            raise CatalogError(
                403,
                "ForbiddenException",
                f"{needed[0]} {why}, so its deletion is not signed. See: icebin show {deletion.ref}",
            )

    def _read_files(self, metadata_location: str) -> set[int]:
        """Return a hash of each path that a parked table names. Such a table never changes."""
        storage = self._runtime.storage
        reader = TableReader(storage, lambda damage: damage.harm is Harm.MISSING)
        if (table := reader.metadata(metadata_location)) is None:
            return set()
        reached = (each.locations for each in Walk(reader, table, metadata_location, history=False))
        return {hash(path) for named in chain([table.previous], reached) for path in storage.resolve(named)}


def _paths_in(deletion: Deletion, asked: S3Request) -> list[str]:
    directories = tuple(occupancy.directories_of(deletion))
    return [path for path in asked.paths if path.startswith(directories)]


async def _unless_down(keeper: KeyKeeper, lookup: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(LedgerDown):
        keeper.require_prompt()
        return await keeper.briefly(lookup, *arguments)


def _table_id(request: Request) -> str:
    """Return the table's id in the path. Lakekeeper also takes one without hyphens, in braces or as a URN."""
    given = unquote(request.route.raw_name)
    with suppress(ValueError):
        return str(uuid.UUID(given))
    return given
