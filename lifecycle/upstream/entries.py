"""What the upstream knows of one table or view."""

from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, Self

import msgspec

from lifecycle.errors import BadInput
from lifecycle.text.durations import parse_duration
from lifecycle.text.locations import write_directories
from lifecycle.upstream.commit_effects import Ref
from lifecycle.upstream.http import malformed_answer


@dataclass(frozen=True)
class Entry:
    """A table or view as the upstream returned it.

    Only chosen facts ever leave this object: an answer can hold credentials, and properties secrets.
    """

    metadata_location: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
    # Why it cannot be loaded, although the upstream lists it.
    damage: str | None = None

    @classmethod
    def from_answer(cls, answer: dict[str, Any]) -> Self:
        if not isinstance(metadata := answer.get("metadata"), dict):
            raise malformed_answer("a table or a view")
        return cls(_text(answer.get("metadata-location")), metadata)

    @property
    def uuid(self) -> str | None:
        found = _text(self.metadata.get("table-uuid") or self.metadata.get("view-uuid"))
        return found and found.lower()

    @property
    def location(self) -> str | None:
        return _text(self.metadata.get("location"))

    @property
    def properties(self) -> dict[str, Any]:
        return _object(self.metadata.get("properties"))

    @property
    def directories(self) -> list[str]:
        """Return the directories in which its writers put files."""
        return write_directories(self.location, self.properties)

    @property
    def current_snapshot_id(self) -> int | None:
        current = self.metadata.get("current-snapshot-id")
        return current if isinstance(current, int) and current != -1 else None

    @property
    def snapshot_ids(self) -> set[int]:
        return {_object(each).get("snapshot-id", -1) for each in self.metadata.get("snapshots") or ()}

    @cached_property
    def refs(self) -> dict[str, Ref]:
        """Return its branches and tags by name."""
        try:
            return msgspec.convert(self.metadata.get("refs") or {}, dict[str, Ref])
        except msgspec.ValidationError as error:
            raise malformed_answer(f"a table's branches and tags ({error})") from None

    @property
    def gc_enabled(self) -> bool:
        return str(self.properties.get("gc.enabled", "true")).lower() == "true"

    def asked_retention(self) -> timedelta | None:
        """Return the table's `icebin.retain`. Raise if it cannot be read: a guess could be too short."""
        if (asked := self.properties.get("icebin.retain")) is None:
            return None
        try:
            return parse_duration(str(asked))
        except BadInput as error:
            raise BadInput(f"The table property icebin.retain is wrong. {error}") from None

    def facts(self) -> dict[str, Any]:
        """Return the fields that a deletion records of it."""
        if self.damage:
            return {"damage": self.damage}
        summary = self._current_summary()
        return {
            "uuid": self.uuid,
            "location": self.location,
            "location_leaf": self.location and self.location.rstrip("/").rpartition("/")[2][:500],
            "metadata_location": self.metadata_location,
            "directories": self.directories,
            "gc_enabled": self.gc_enabled,
            "rows": _count(summary, "total-records"),
            "files": _count(summary, "total-data-files"),
            "bytes": _count(summary, "total-files-size"),
            "damage": None,
        }

    def _current_summary(self) -> dict[str, Any] | None:
        """Return the current snapshot's summary, or None for a table with no data yet."""
        current, snapshots = self.metadata.get("current-snapshot-id"), self.metadata.get("snapshots")
        if "table-uuid" in self.metadata and current in (None, -1):
            return None
        for snapshot in snapshots if isinstance(snapshots, list) else ():
            if _object(snapshot).get("snapshot-id") == current:
                return _object(snapshot.get("summary"))
        return {}


def _count(summary: dict[str, Any] | None, name: str) -> int | None:
    digits = "0" if summary is None else str(summary.get(name))
    return int(digits) if digits.isdecimal() and len(digits) <= 18 else None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value and "\0" not in value else None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
