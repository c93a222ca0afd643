"""What became of a forwarded request whose answer is not known, as far as the upstream's tables show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from gateway.catalog import bodies
from gateway.catalog.answers import OutliningCatalog
from gateway.catalog.bodies import snapshots_added
from gateway.catalog.request import Request
from gateway.catalog.routes import COMMITS, Action
from lifecycle.errors import IcebinError
from lifecycle.names import TableName
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown

_ABSENT = "absent"


class Fate(Enum):
    LANDED = auto()
    # It has not landed, and never can.
    LOST = auto()
    # It has left no trace so far.
    UNKNOWN = auto()
    # Any trace is out of sight: the upstream is down, or the snapshot in its place has expired.
    HIDDEN = auto()


def fate_of_commit(commit: dict[str, Any], table: Entry) -> Fate:
    """A snapshot's absence proves nothing, since it may have expired. Another in its place does."""
    if bodies.creates(commit) and table.uuid and (uuid := bodies.assigned_uuid(commit)):
        return Fate.LANDED if uuid == table.uuid else Fate.UNKNOWN
    added, present = snapshots_added(commit), _objects(table.metadata.get("snapshots"))
    if not added:
        return Fate.UNKNOWN
    if not set(map(_identity, added)).isdisjoint(map(_identity, present)):
        return Fate.LANDED
    if any(_is_rival(added[0], other) for other in present) and _ref_has_moved(commit, table):
        return Fate.LOST
    return Fate.HIDDEN if _may_have_expired(added[0], table) else Fate.UNKNOWN


@dataclass(frozen=True)
class Inquiry:
    """Asks the upstream as the caller. What cannot be read proves nothing."""

    catalog: Catalog
    request: Request

    @cached_property
    def document(self) -> dict[str, Any]:
        return {} if self.request.route.action is Action.UNREGISTER else self.request.document()

    @property
    def is_commit(self) -> bool:
        return self.request.route.action in COMMITS

    @property
    def commits(self) -> list[tuple[list[TableName], dict[str, Any]]]:
        # Not cached: in Python 3.11 that takes one lock for all requests, which the loop would wait for.
        return list(bodies.commits(self.request, self.document)) if self.is_commit else []

    def brings_files(self) -> bool:
        """Whether its client has written files, which it deletes when it is refused."""
        return any(snapshots_added(commit) for _, commit in self.commits)

    @cached_property
    def displaced(self) -> list[TableName]:
        """The name that the request takes from whichever table has it: a second time, from another."""
        match self.request.route.action:
            case Action.RENAME:
                return [TableName.from_json(self.document.get("source"))]
            case Action.UNREGISTER:
                return self.request.readings()
            case Action.REGISTER if bodies.overwrites(self.document):
                return bodies.new_names(self.request, self.document)
        return []

    def mark(self) -> str | None:
        """Tells the table that would be displaced now from any other. None if it cannot be read."""
        try:
            if (table := self._find(self.displaced)) is None:
                return _ABSENT
        except IcebinError:
            return None
        # An overwrite may well keep the UUID.
        return table.metadata_location if self.request.route.action is Action.REGISTER else table.uuid

    def fate(self, mark: str | None) -> Fate:
        try:
            return self._fate(mark)
        except IcebinError as error:
            return Fate.HIDDEN if isinstance(error, UpstreamDown) else Fate.UNKNOWN

    def _fate(self, mark: str | None) -> Fate:
        landed = False
        match self.request.route.action:
            case Action.RENAME:
                table = self._find([TableName.from_json(self.document.get("destination"))])
                landed = bool(table and mark and table.uuid == mark)
            case Action.REGISTER:
                table = self._find(bodies.new_names(self.request, self.document))
                landed = bool(table and table.metadata_location == self.document.get("metadata-location"))
        # A transaction lands whole or not at all, so any one of its tables can tell.
        untold = Fate.UNKNOWN
        for names, commit in self.commits:
            leaves_trace = snapshots_added(commit) or bodies.creates(commit)
            table = self._find(names, snapshots_added(commit)) if leaves_trace else None
            fate = fate_of_commit(commit, table) if table else Fate.UNKNOWN
            if fate in (Fate.LANDED, Fate.LOST):
                return fate
            if fate is Fate.HIDDEN:
                untold = fate
        return Fate.LANDED if landed else untold

    def _find(self, names: list[TableName], sought: Sequence[dict[str, Any]] = ()) -> Entry | None:
        """Load the table, with all of its history that bears on the `sought` snapshots."""
        catalog, kind = OutliningCatalog.of(self.catalog, *sought), self.request.route.kind
        found = (catalog.find(name, kind, all_snapshots=bool(sought)) for name in names)
        return next(filter(None, found), None)


def _identity(snapshot: dict[str, Any]) -> tuple[str, ...]:
    return tuple(repr(snapshot.get(field) or None) for field in ("snapshot-id", "manifest-list"))


def _is_rival(own: dict[str, Any], other: dict[str, Any]) -> bool:
    # With neither field, any snapshot whose parent has expired would pass for one.
    place = ("parent-snapshot-id", "sequence-number")
    return any(map(own.get, place)) and _agree(own, other, *place) and not _agree(own, other, "snapshot-id")


def _may_have_expired(own: dict[str, Any], table: Entry) -> bool:
    """Its sequence number has been used, and by no snapshot that is still there."""
    number, last = own.get("sequence-number"), table.metadata.get("last-sequence-number")
    used = isinstance(number, int) and isinstance(last, int) and 0 < number <= last
    return used and not any(
        _agree(own, s, "sequence-number") for s in _objects(table.metadata.get("snapshots"))
    )


def _ref_has_moved(commit: dict[str, Any], table: Entry) -> bool:
    refs = table.metadata.get("refs")
    if not isinstance(refs, dict):
        return False
    heads = {name: ref.get("snapshot-id") for name, ref in refs.items() if isinstance(ref, dict)}
    return any(
        needed.get("type") == "assert-ref-snapshot-id"
        and heads.get(str(needed.get("ref"))) != needed.get("snapshot-id")
        for needed in _objects(commit.get("requirements"))
    )


def _agree(one: dict[str, Any], other: dict[str, Any], *fields: str) -> bool:
    # Format 1 has no sequence numbers, which some write as 0.
    return all((one.get(field) or None) == (other.get(field) or None) for field in fields)


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
