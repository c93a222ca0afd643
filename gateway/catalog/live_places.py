"""Tells whether a live table keeps its files in the directories of a parked one."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic

from sqlalchemy import Text, cast
from sqlmodel import col, or_, select

from gateway.catalog.answers import OutliningCatalog
from gateway.catalog.request import Request
from lifecycle.deletion import Deletion
from lifecycle.ledger.store import LedgerDown
from lifecycle.names import TableName, parked_id
from lifecycle.references import occupancy
from lifecycle.references.claims import Claim
from lifecycle.runtime import Runtime
from lifecycle.text.locations import as_directory, overlap
from lifecycle.upstream.http import UpstreamRefused

# How long what was found is relied on. A table that arrives meanwhile is found by its claim.
_MEMORY_SECONDS = 60


@dataclass
class _Findings:
    directories: set[str] = field(default_factory=set)
    # Whether the whole catalog has been searched.
    complete: bool = False
    searching: threading.Lock = field(default_factory=threading.Lock)

    def cover(self, paths: list[str]) -> bool:
        directories = tuple(self.directories)
        return all(path.startswith(directories) for path in paths)


class LivePlaces:
    """Looks with Icebin's own credential, since the table that shares a place may be hidden from a caller."""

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
        if findings.cover(paths) or found_in(likely) or found_in(self._claimed(parked, taken)):
            return True
        with findings.searching:
            if not (findings.complete or findings.cover(paths)):
                tables = ((each, name) for each in prefixes for name in self._tables(each))
                findings.complete = not found_in(self._directories(*table, taken) for table in tables)
        return findings.cover(paths)

    def _claimed(self, parked: list[Deletion], taken: list[str]) -> Iterator[list[str]]:
        """Give the directories of the tables that have claimed a place in these, or are staged there."""
        stored = cast(col(Claim.directories), Text)
        inside = or_(*(stored.contains(json.dumps(each)[:-1], autoescape=True) for each in taken))
        with suppress(LedgerDown):
            for claim in self._runtime.ledger.all(select(Claim).where(inside)):
                if claim.landed:
                    yield self._directories(claim.prefix, claim.owner, taken)
                elif claim.uuid and all(claim.uuid != deletion.uuid for deletion in parked):
                    yield claim.directories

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
