"""Table metadata, reduced to the files it names and the settings that govern their deletion."""

from dataclasses import dataclass
from typing import Any

from workers.formats.errors import Unreadable
from workers.formats.json_fields import array, optional, path, required
from workers.formats.json_file import parse, unpack

# Both stored and inflated. Parsing takes several times as much memory again.
MAX_METADATA_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Snapshot:
    manifest_list: str | None
    # Format 1 may name its manifests here, in place of a list.
    manifests: list[str]
    # Live data and delete files by the summary's running totals, which can drift.
    total_files: int | None


@dataclass(frozen=True, slots=True)
class TableFiles:
    uuid: str | None
    location: str
    properties: dict[str, str]
    gc_enabled: bool
    last_updated_ms: int
    snapshots: list[Snapshot]
    # Of the table and of its partitions.
    statistics: list[str]
    # The metadata log, oldest first.
    previous: list[str]


def read_metadata(content: bytes) -> TableFiles:
    return table_files(parse(unpack(content, MAX_METADATA_BYTES)))


def table_files(document: dict[str, Any]) -> TableFiles:
    """Read metadata that is already parsed, as in a catalog's response."""
    check_version(document)
    properties = dict(optional(document, "properties", dict) or {})
    if any(type(value) is not str for value in properties.values()):
        raise Unreadable("one of its properties is not a string")
    if optional(document, "encryption-keys", list) or "encryption.key-id" in properties:
        raise Unreadable("the table is encrypted")
    uuid = optional(document, "table-uuid", str)
    return TableFiles(
        uuid=uuid.lower() if uuid else None,
        location=path(document, "location"),
        properties=properties,
        gc_enabled=properties.get("gc.enabled", "true").lower() == "true",
        last_updated_ms=required(document, "last-updated-ms", int),
        snapshots=_snapshots(document),
        statistics=[
            path(entry, "statistics-path")
            for kind in ("statistics", "partition-statistics")
            for entry in array(document, kind, dict)
        ],
        previous=[path(entry, "metadata-file") for entry in array(document, "metadata-log", dict)],
    )


def check_version(document: Any) -> None:
    """That it is metadata of a format whose every way of naming a file is known."""
    if type(document) is not dict:
        raise Unreadable("it is not a JSON object")
    version = required(document, "format-version", int)
    if version not in (1, 2, 3):
        raise Unreadable(f"its format version is {version}, and only 1 to 3 are known")


def _snapshots(document: dict[str, Any]) -> list[Snapshot]:
    entries = array(document, "snapshots", dict)
    # Without this check, a table that has lost its snapshots would pass for an empty one.
    current = optional(document, "current-snapshot-id", int)
    if current not in (None, -1) and not any(e.get("snapshot-id") == current for e in reversed(entries)):
        raise Unreadable(f"its current snapshot, {current}, is not among its snapshots")
    return [_snapshot(entry) for entry in entries]


def _snapshot(entry: dict[str, Any]) -> Snapshot:
    if entry.get("key-id") is not None:
        raise Unreadable("the table is encrypted")
    total_files = _total_files(optional(entry, "summary", dict) or {})
    if entry.get("manifests") is None:
        return Snapshot(path(entry, "manifest-list"), [], total_files)
    manifests = list(array(entry, "manifests", str))
    if not all(manifests):
        raise Unreadable('an item of its "manifests" is empty')
    return Snapshot(optional(entry, "manifest-list", str) or None, manifests, total_files)


def _total_files(summary: dict[str, Any]) -> int | None:
    """The totals are only advice, so one that makes no sense counts as absent."""
    try:
        data, deletes = int(summary["total-data-files"]), int(summary.get("total-delete-files", 0))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return data + deletes if data >= 0 and deletes >= 0 else None
