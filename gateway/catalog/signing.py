"""Withholds the upstream's signature for a parked table's files.

Signers find a table by its id or its location, and neither changes when the table is parked.
"""

import json
import posixpath
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from time import monotonic
from typing import Any, Self
from urllib.parse import parse_qs, unquote, unquote_plus, urlsplit
from xml.etree import ElementTree

from sqlalchemy import Text, cast
from sqlmodel import col, or_, select

from gateway.catalog import drops
from gateway.catalog.answers import OutliningCatalog
from gateway.catalog.errors import CatalogError, no_such
from gateway.catalog.limits import too_many
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from gateway.catalog.threads import LedgerBreaker, ThreadPool
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput
from lifecycle.iceberg.reader import DamagedFile, ReadFailure, TableReader
from lifecycle.iceberg.walk import Walk
from lifecycle.ledger.store import LedgerDown
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import Kind, TableName, parked_id
from lifecycle.queries.lookup import IS_OPEN
from lifecycle.references import occupancy
from lifecycle.references.reach import coarsen
from lifecycle.references.reservations import Reservation
from lifecycle.rules.assessment import assess_all
from lifecycle.runtime import Runtime
from lifecycle.service.bin_namespace import is_offered
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import as_directory, overlap, parent
from lifecycle.upstream.http import UpstreamRefused

# S3's own limits are 1,000 keys in a delete, and 1,024 bytes in a key.
_MAX_KEYS, _LONGEST_PATH = 1000, 1100
_BUCKET_IN_HOST = re.compile(r"(.+)\.s3[.-]|([^.]+)\.")
_OBJECT = re.compile(r"s3://[^/\0]+/[^\0]+")
# How long what was found is relied on. A table that arrives meanwhile is found by its reservation.
_MEMORY_SECONDS = 60


@dataclass(frozen=True)
class S3Request:
    """The objects that a request to sign is about, and whether it deletes them."""

    # Each `s3://` path that the signer or the store may take the request to mean.
    paths: frozenset[str]
    deletes: bool
    # The buckets of a bulk delete whose keys the client has not shown.
    buckets: frozenset[str] = frozenset()
    only_reads: bool = False

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Read the body of a request to sign. One without a URI is about no object."""
        try:
            # Parsers that follow the WHATWG's standard read a backslash as a slash.
            url = urlsplit(str(document.get("uri") or "").replace("\\", "/"))
        except ValueError as error:
            raise BadInput(f"The URI to sign is not a URL: {error}.") from None
        method, query = str(document.get("method")).upper(), parse_qs(url.query, keep_blank_values=True)
        spellings = {decode(url.path)[:_LONGEST_PATH] for decode in (unquote, unquote_plus)}
        spellings |= {posixpath.normpath(path) for path in spellings if path}
        # The URL does not say whether the bucket is in the host or in the path.
        paths = {f"s3:/{path}" for path in spellings}
        if in_host := _BUCKET_IN_HOST.match((url.hostname or "")[:300]):
            paths |= {f"s3://{in_host[1] or in_host[2]}{path}" for path in spellings}
        in_bulk = method == "POST" and "delete" in query
        buckets = {path.removeprefix("s3://").partition("/")[0] for path in paths}
        if in_bulk and not document.get("body"):
            return cls(frozenset(), True, frozenset(f"s3://{bucket}/" for bucket in buckets if bucket))
        keys = _keys_in(str(document["body"])) if in_bulk else query.get("prefix", [])[:1]
        paths |= {f"s3://{bucket}/{key[:_LONGEST_PATH]}" for bucket in buckets for key in keys}
        usable = (path for path in paths if _OBJECT.fullmatch(path))
        return cls(frozenset(usable), in_bulk or method == "DELETE", only_reads=method in ("GET", "HEAD"))


class SigningGuard:
    """Checks each request to sign against the files of parked tables.

    It lets every signature through while the ledger is down, since live tables must go on working.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._live = runtime, LiveLocations(runtime)
        self._lookups, self._checks = ThreadPool("signing", 16), ThreadPool("shared-places", 4)
        # A search that is slow must not pass for an outage of the lookups by index.
        self._by_index, self._by_search = LedgerBreaker(self._lookups), LedgerBreaker(self._lookups)
        self._files_of = lru_cache(4)(self._read_files)

    def close(self) -> None:
        self._lookups.close()
        self._checks.close()

    async def check(self, request: Request, asked: S3Request) -> None:
        """Raise if the request is for a parked table or for one of its files, and is no read from the bin."""
        may_be_from_bin = asked.only_reads and self._runtime.settings.gateway.bin_namespace
        if may_be_from_bin and await _unless_down(self._by_index, self._bin_offers_all, request, asked):
            return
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

    def _bin_offers_all(self, request: Request, asked: S3Request) -> bool:
        """Tell whether each parked table that the request is about can be read in the bin's namespace."""
        ledger, found = self._runtime.ledger, self._located_at(asked) if asked.paths else []
        if request.route.action is Action.VENDOR_SIGN and (table_id := _table_id(request)):
            found += ledger.all(select(Deletion).where(Deletion.uuid == table_id, IS_OPEN))
        return not found or all(map(is_offered, assess_all(ledger, found, utc_now())))

    def _refuse_unseen_keys(self, asked: S3Request) -> None:
        if occupancy.find_overlapping(self._runtime.ledger, asked.buckets, kept=False):
            raise BadInput(
                "The request to sign deletes objects in a bucket that holds dropped tables, and has no body "
                "that says which. Send the body, or delete them one at a time."
            )

    def _located_at(self, asked: S3Request) -> list[Deletion]:
        leaves = {occupancy.leaf_of(part) for path in asked.paths for part in path.split("/")[2:-1]}
        nearby = occupancy.find_by_leaf(self._runtime.ledger, leaves, kept=False)
        return [deletion for deletion in nearby if _paths_in(deletion, asked)]

    def _writing_at(self, asked: S3Request) -> list[Deletion]:
        """Find parked tables by their write paths too. The search is slow, so only a delete is worth it."""
        nearby = occupancy.find_overlapping(
            self._runtime.ledger, coarsen(map(parent, asked.paths)), kept=False
        )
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
        except (DamagedFile, StorageError):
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
        reader = TableReader(storage, lambda damage: damage.harm is ReadFailure.MISSING)
        if (table := reader.metadata(metadata_location)) is None:
            return set()
        reached = (each.locations for each in Walk(reader, table, metadata_location, history=False))
        return {hash(path) for named in chain([table.previous], reached) for path in storage.resolve(named)}


@dataclass
class _Findings:
    directories: set[str] = field(default_factory=set)
    # Whether the whole catalog has been searched.
    complete: bool = False
    searching: threading.Lock = field(default_factory=threading.Lock)

    def cover(self, paths: list[str]) -> bool:
        directories = tuple(self.directories)
        return all(path.startswith(directories) for path in paths)


class LiveLocations:
    """Finds out whether a live table keeps its files in the directories of a parked one.

    It uses Icebin's own credential, since the table that shares a location may be hidden from the caller.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._findings = lru_cache(256)(lambda *_: _Findings())

    def cover(self, request: Request, parked: list[Deletion], paths: list[str]) -> bool:
        """Tell whether each path lies where a live or staged table writes. Likely tables are tried first."""
        prefix, period = request.route.prefix, monotonic() // _MEMORY_SECONDS
        # Dropping the table that shares the place changes `parked`, and with it this key.
        findings = self._findings(frozenset(deletion.id for deletion in parked), prefix, period)
        taken = [directory for deletion in parked for directory in occupancy.directories_of(deletion)]
        # On another of Nessie's branches, the parked table itself is live.
        prefixes = list(dict.fromkeys([*filter(None, [prefix]), *(deletion.prefix for deletion in parked)]))

        def found_in(places: Iterable[list[str]]) -> bool:
            for directories in places:
                findings.directories.update(each for each in directories if overlap([each], taken))
                if findings.cover(paths):
                    return True
            return False

        names = [*(request.readings() if request.route.raw_namespace else ()), *(d.table for d in parked)]
        likely = (self._directories(each, name, taken) for each in prefixes for name in names)
        if findings.cover(paths) or found_in(likely) or found_in(self._reserved(parked, taken)):
            return True
        with findings.searching:
            if not (findings.complete or findings.cover(paths)):
                tables = ((each, name) for each in prefixes for name in self._tables(each))
                findings.complete = not found_in(self._directories(*table, taken) for table in tables)
        return findings.cover(paths)

    def _reserved(self, parked: list[Deletion], taken: list[str]) -> Iterator[list[str]]:
        """Yield the directories of the tables that have a reservation in `taken`, or are staged there."""
        stored = cast(col(Reservation.directories), Text)
        inside = or_(*(stored.contains(json.dumps(each)[:-1], autoescape=True) for each in taken))
        with suppress(LedgerDown):
            for reservation in self._runtime.ledger.all(select(Reservation).where(inside)):
                if reservation.landed:
                    yield self._directories(reservation.prefix, reservation.owner, taken)
                elif reservation.uuid and all(reservation.uuid != deletion.uuid for deletion in parked):
                    yield reservation.directories

    def _tables(self, prefix: str) -> Iterator[TableName]:
        catalog = self._runtime.upstream.catalog(prefix)
        with suppress(UpstreamRefused):
            for namespace in catalog.namespaces():
                with suppress(UpstreamRefused):
                    yield from (table for table in catalog.entries(namespace) if not parked_id(table.name))

    def _directories(self, prefix: str, table: TableName, taken: list[str]) -> list[str]:
        try:
            entry = OutliningCatalog.of(self._runtime.upstream.catalog(prefix)).find(table)
        except UpstreamRefused:
            return []
        if entry is None or entry.location is None:
            return []
        # A table whose location only lies around the parked one has no files in it.
        location = as_directory(entry.location)
        return [*entry.directories, *([location] if location.startswith(tuple(taken)) else [])]


def _keys_in(delete_objects: str) -> list[str]:
    unreadable = BadInput(
        "The request to sign deletes objects, but its body is not a plain XML list of them."
    )
    # Entities that a document type declares can make a small text huge.
    if "<!DOCTYPE" in delete_objects:
        raise unreadable
    if delete_objects.count("<") > 20 * _MAX_KEYS:
        raise too_many("keys to delete", _MAX_KEYS)
    try:
        keys = ElementTree.fromstring(delete_objects).findall(".//{*}Key")
    except (ElementTree.ParseError, ValueError):
        raise unreadable from None
    if len(keys) > _MAX_KEYS:
        raise too_many("keys to delete", _MAX_KEYS)
    return ["".join(key.itertext()) for key in keys]


def _paths_in(deletion: Deletion, asked: S3Request) -> list[str]:
    directories = tuple(occupancy.directories_of(deletion))
    return [path for path in asked.paths if path.startswith(directories)]


async def _unless_down(breaker: LedgerBreaker, lookup: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(LedgerDown):
        breaker.fail_if_tripped()
        return await breaker.run_with_timeout(lookup, *arguments)


def _table_id(request: Request) -> str:
    """Return the table's id in the path. Lakekeeper also takes one without hyphens, in braces or as a URN."""
    given = unquote(request.route.raw_name)
    with suppress(ValueError):
        return str(uuid.UUID(given))
    return given
