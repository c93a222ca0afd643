"""Parses table metadata into the files that it names and the settings that govern their deletion."""

from dataclasses import dataclass, field
from typing import Any

from lifecycle.iceberg.errors import EmptyFile, Unreadable
from lifecycle.iceberg.json_file import (
    array_field,
    decompress_json,
    optional_field,
    parse_json,
    path_field,
    required_field,
)
from lifecycle.text.locations import WRITE_PATH_PROPERTIES

# Both stored and inflated. Parsing takes several times as much memory again.
MAX_METADATA_BYTES = 256 * 2**20

_KNOWN_FORMATS = (1, 2, 3)
# The properties that bear on a purge.
_DECISIVE_PROPERTIES = ("gc.enabled", "encryption.key-id", *WRITE_PATH_PROPERTIES)
# The fields by which metadata names other files, or shows that it is a view's.
_CONTENT_FIELDS = ("snapshots", "refs", "statistics", "partition-statistics", "metadata-log", "view-uuid")


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The files that one snapshot names directly."""

    manifest_list: str | None
    # Format 1 may name its manifests here, in place of a list.
    manifests: list[str]
    # Live data and delete files by the summary's running totals, which can drift.
    total_files: int | None
    # Whether it is not the table's current snapshot. A commit changes this, and not the snapshot.
    is_older: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class TableFiles:
    """What one version of a table's metadata says about its files."""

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
    """Read a stored metadata file. Raises `Empty` for one without text, and for a stub."""
    if not (text := decompress_json(content, MAX_METADATA_BYTES)) or text.isspace():
        raise EmptyFile("it is empty")
    document = parse_json(text)
    try:
        return table_files(document)
    except Unreadable as error:
        if _is_stub(document):
            raise EmptyFile(f"it is only a stub: {error}") from None
        raise


def _is_stub(document: Any) -> bool:
    """Tell whether this is a placeholder, such as BigQuery's `v0.metadata.json`.

    A placeholder is incomplete, and names no file.
    """
    return (
        type(document) is dict
        and document.get("format-version") in (None, *_KNOWN_FORMATS)
        and document.get("current-snapshot-id") in (None, -1)
        and any(document.get(name) is None for name in ("format-version", "location", "last-updated-ms"))
        and not any(document.get(name) for name in _CONTENT_FIELDS)
    )


def table_files(document: dict[str, Any]) -> TableFiles:
    """Read metadata that is already parsed, as in a catalog's response."""
    check_version(document)
    given = optional_field(document, "properties", dict) or {}
    properties = {name: value for name, value in given.items() if type(value) is str}
    if odd := [name for name in _DECISIVE_PROPERTIES if name in given and name not in properties]:
        raise Unreadable(f'its property "{odd[0]}" is not a string')
    if optional_field(document, "encryption-keys", list) or "encryption.key-id" in properties:
        raise Unreadable("the table is encrypted")
    uuid = optional_field(document, "table-uuid", str)
    return TableFiles(
        uuid=uuid.lower() if uuid else None,
        location=path_field(document, "location"),
        properties=properties,
        gc_enabled=properties.get("gc.enabled", "true").lower() == "true",
        last_updated_ms=required_field(document, "last-updated-ms", int),
        snapshots=_snapshots(document),
        statistics=[
            path_field(entry, "statistics-path")
            for kind in ("statistics", "partition-statistics")
            for entry in array_field(document, kind, dict)
        ],
        previous=[
            path_field(entry, "metadata-file") for entry in array_field(document, "metadata-log", dict)
        ],
    )


def check_version(document: Any) -> None:
    """Raise unless this is metadata of a format whose every way of naming a file is known."""
    if type(document) is not dict:
        raise Unreadable("it is not a JSON object")
    version = required_field(document, "format-version", int)
    if version not in _KNOWN_FORMATS:
        raise Unreadable(f"its format version is {version}, and only 1 to 3 are known")


def _snapshots(document: dict[str, Any]) -> list[Snapshot]:
    entries = array_field(document, "snapshots", dict)
    # Without this check, a table that has lost its snapshots would pass for an empty one.
    current = optional_field(document, "current-snapshot-id", int)
    if current not in (None, -1) and not any(e.get("snapshot-id") == current for e in reversed(entries)):
        raise Unreadable(f"its current snapshot, {current}, is not among its snapshots")
    return [_snapshot(entry, is_older=entry.get("snapshot-id") != current) for entry in entries]


def _snapshot(entry: dict[str, Any], *, is_older: bool) -> Snapshot:
    if entry.get("key-id") is not None:
        raise Unreadable("the table is encrypted")
    total_files = _total_files(optional_field(entry, "summary", dict) or {})
    if entry.get("manifests") is None:
        return Snapshot(path_field(entry, "manifest-list"), [], total_files, is_older)
    manifests = list(array_field(entry, "manifests", str))
    if not all(manifests):
        raise Unreadable('an item of its "manifests" is empty')
    return Snapshot(optional_field(entry, "manifest-list", str) or None, manifests, total_files, is_older)


def _total_files(summary: dict[str, Any]) -> int | None:
    """Return the summary's count of live files. It is only advice, so nonsense counts as absent."""
    try:
        data, deletes = int(summary["total-data-files"]), int(summary.get("total-delete-files", 0))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return data + deletes if data >= 0 and deletes >= 0 else None
