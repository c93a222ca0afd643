"""Finds out from the upstream's tables what became of a forwarded request whose answer was lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from lifecycle.errors import IcebinError
from lifecycle.names import TableName
from lifecycle.upstream.commits import assigned_uuid, creates_table, snapshots_added
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown

# Loads a table as the caller, with all of its history that bears on the given snapshots.
FindTable = Callable[[TableName, Sequence[dict[str, Any]]], Entry | None]

_ABSENT = "absent"


class RequestOutcome(Enum):
    """What the upstream's tables say of a request whose answer is not known."""

    LANDED = auto()
    # It has not landed, and never can.
    LOST = auto()
    # It has left no trace so far.
    UNKNOWN = auto()
    # Any trace is out of sight: the upstream is down, or the snapshot in its place has expired.
    HIDDEN = auto()


@dataclass(frozen=True)
class Evidence:
    """The traces that a request leaves if it lands, and the means to look for them.

    What cannot be read proves nothing. A list of names holds each way that the upstream may read one name.
    """

    find: FindTable
    # The name that the request takes from whichever table has it. A repeat would take it from another.
    displaced: list[TableName] = field(default_factory=list)
    renamed_to: TableName | None = None
    registered_as: list[TableName] = field(default_factory=list)
    # The metadata file that is being registered.
    metadata_location: str | None = None
    # A commit, or each of a transaction, with the names of its table.
    commits: list[tuple[list[TableName], dict[str, Any]]] = field(default_factory=list)

    def brings_files(self) -> bool:
        """Tell whether the client has written files, which it deletes if the request is refused."""
        return any(snapshots_added(commit) for _, commit in self.commits)

    def mark(self) -> str | None:
        """Return what identifies the table that would be displaced now. None if it cannot be read."""
        try:
            if (table := self._find(self.displaced)) is None:
                return _ABSENT
        except IcebinError:
            return None
        # An overwrite may well keep the UUID.
        return table.metadata_location if self.registered_as else table.uuid

    def outcome(self, mark: str | None) -> RequestOutcome:
        """Ask the upstream what became of the request, given the `mark` from before it was sent."""
        try:
            return self._outcome(mark)
        except IcebinError as error:
            return RequestOutcome.HIDDEN if isinstance(error, UpstreamDown) else RequestOutcome.UNKNOWN

    def _outcome(self, mark: str | None) -> RequestOutcome:
        landed = False
        if self.renamed_to is not None:
            table = self._find([self.renamed_to])
            landed = bool(table and mark and table.uuid == mark)
        elif self.registered_as:
            table = self._find(self.registered_as)
            landed = bool(table and table.metadata_location == self.metadata_location)
        # A transaction lands whole or not at all, so any one of its tables can tell.
        undecided = RequestOutcome.UNKNOWN
        for names, commit in self.commits:
            leaves_trace = snapshots_added(commit) or creates_table(commit)
            table = self._find(names, snapshots_added(commit)) if leaves_trace else None
            outcome = outcome_of_commit(commit, table) if table else RequestOutcome.UNKNOWN
            if outcome in (RequestOutcome.LANDED, RequestOutcome.LOST):
                return outcome
            if outcome is RequestOutcome.HIDDEN:
                undecided = outcome
        return RequestOutcome.LANDED if landed else undecided

    def _find(self, names: list[TableName], snapshots: Sequence[dict[str, Any]] = ()) -> Entry | None:
        return next(filter(None, (self.find(name, snapshots) for name in names)), None)


def outcome_of_commit(commit: dict[str, Any], table: Entry) -> RequestOutcome:
    """Judge from the table whether a commit has landed.

    A snapshot's absence proves nothing, since it may have expired. Another in its place does.
    """
    if creates_table(commit) and table.uuid and (uuid := assigned_uuid(commit)):
        return RequestOutcome.LANDED if uuid == table.uuid else RequestOutcome.UNKNOWN
    added, present = snapshots_added(commit), _objects(table.metadata.get("snapshots"))
    if not added:
        return RequestOutcome.UNKNOWN
    if not set(map(_identity, added)).isdisjoint(map(_identity, present)):
        return RequestOutcome.LANDED
    if any(_is_rival(added[0], other) for other in present) and _ref_has_moved(commit, table):
        return RequestOutcome.LOST
    return RequestOutcome.HIDDEN if _may_have_expired(added[0], table) else RequestOutcome.UNKNOWN


def _identity(snapshot: dict[str, Any]) -> tuple[str, ...]:
    return tuple(repr(snapshot.get(name) or None) for name in ("snapshot-id", "manifest-list"))


def _is_rival(own: dict[str, Any], other: dict[str, Any]) -> bool:
    """Tell whether another snapshot has taken the place in the history that `own` was to have."""
    # With neither field, any snapshot whose parent has expired would pass for one.
    place = ("parent-snapshot-id", "sequence-number")
    return any(map(own.get, place)) and _agree(own, other, *place) and not _agree(own, other, "snapshot-id")


def _may_have_expired(own: dict[str, Any], table: Entry) -> bool:
    """Tell whether the snapshot's sequence number has been used, and by none that is still there."""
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
    return all((one.get(name) or None) == (other.get(name) or None) for name in fields)


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
