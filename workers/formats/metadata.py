"""Table metadata, reduced to the files it names and the settings that govern their deletion."""

import zlib
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from workers.formats.errors import Unreadable

# Both stored and inflated. Parsing takes several times as much memory again.
MAX_METADATA_BYTES = 256 * 2**20

_GZIP_MAGIC = b"\x1f\x8b"
# Writers make one. Each costs a copy of the rest of the file.
_MAX_GZIP_MEMBERS = 16
_KINDS = {str: "a string", int: "an integer", list: "an array", dict: "an object"}

T = TypeVar("T")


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
    """Read a metadata file. Writers disagree on how to name a gzipped one, so its first bytes decide."""
    if len(content) > MAX_METADATA_BYTES:
        raise Unreadable(f"it is larger than the limit of {MAX_METADATA_BYTES:,} bytes")
    if content.startswith(_GZIP_MAGIC):
        content = _gunzip(content)
    try:
        document = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    return table_files(document)


def table_files(document: dict[str, Any]) -> TableFiles:
    """Read metadata that is already parsed, as in a catalog's response."""
    if type(document) is not dict:
        raise Unreadable("it is not a JSON object")
    version = _required(document, "format-version", int)
    if version not in (1, 2, 3):
        raise Unreadable(f"its format version is {version}, and only 1 to 3 are known")
    properties = dict(_optional(document, "properties", dict) or {})
    if any(type(value) is not str for value in properties.values()):
        raise Unreadable("one of its properties is not a string")
    if _optional(document, "encryption-keys", list) or "encryption.key-id" in properties:
        raise Unreadable("the table is encrypted")
    uuid = _optional(document, "table-uuid", str)
    return TableFiles(
        uuid=uuid.lower() if uuid else None,
        location=_path(document, "location"),
        properties=properties,
        gc_enabled=properties.get("gc.enabled", "true").lower() == "true",
        last_updated_ms=_required(document, "last-updated-ms", int),
        snapshots=_snapshots(document),
        statistics=[
            _path(entry, "statistics-path")
            for kind in ("statistics", "partition-statistics")
            for entry in _array(document, kind, dict)
        ],
        previous=[_path(entry, "metadata-file") for entry in _array(document, "metadata-log", dict)],
    )


def _gunzip(content: bytes) -> bytes:
    inflated = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(16 + zlib.MAX_WBITS)
        try:
            inflated += member.decompress(content, MAX_METADATA_BYTES + 1 - len(inflated))
        except zlib.error as error:
            raise Unreadable(f"its gzip stream is corrupt: {error}") from None
        if len(inflated) > MAX_METADATA_BYTES:
            raise Unreadable(f"it inflates past the limit of {MAX_METADATA_BYTES:,} bytes")
        if not member.eof:
            raise Unreadable("it is cut short: its gzip stream does not end")
        content = member.unused_data
        if not content.startswith(_GZIP_MAGIC):
            return inflated
    raise Unreadable(f"its gzip stream has more than {_MAX_GZIP_MEMBERS} members")


def _snapshots(document: dict[str, Any]) -> list[Snapshot]:
    entries = _array(document, "snapshots", dict)
    # Without this check, a table that has lost its snapshots would pass for an empty one.
    current = _optional(document, "current-snapshot-id", int)
    if current not in (None, -1) and not any(e.get("snapshot-id") == current for e in reversed(entries)):
        raise Unreadable(f"its current snapshot, {current}, is not among its snapshots")
    return [_snapshot(entry) for entry in entries]


def _snapshot(entry: dict[str, Any]) -> Snapshot:
    if entry.get("key-id") is not None:
        raise Unreadable("the table is encrypted")
    total_files = _total_files(_optional(entry, "summary", dict) or {})
    if entry.get("manifests") is None:
        return Snapshot(_path(entry, "manifest-list"), [], total_files)
    manifests = list(_array(entry, "manifests", str))
    if not all(manifests):
        raise Unreadable('an item of its "manifests" is empty')
    return Snapshot(_optional(entry, "manifest-list", str) or None, manifests, total_files)


def _total_files(summary: dict[str, Any]) -> int | None:
    """The totals are only advice, so one that makes no sense counts as absent."""
    try:
        data, deletes = int(summary["total-data-files"]), int(summary.get("total-delete-files", 0))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return data + deletes if data >= 0 and deletes >= 0 else None


def _optional(parent: dict[str, Any], key: str, kind: type[T]) -> T | None:
    value = parent.get(key)
    if value is None or type(value) is kind:
        return value
    raise Unreadable(f'its "{key}" is not {_KINDS[kind]}')


def _required(parent: dict[str, Any], key: str, kind: type[T]) -> T:
    value = _optional(parent, key, kind)
    if value is None:
        raise Unreadable(f'it lacks a "{key}"')
    return value


def _path(parent: dict[str, Any], key: str) -> str:
    value = parent.get(key)
    if type(value) is str and value:
        return value
    _required(parent, key, str)
    raise Unreadable(f'its "{key}" is empty')


def _array(parent: dict[str, Any], key: str, kind: type[T]) -> list[T]:
    items = _optional(parent, key, list) or []
    if not set(map(type, items)) <= {kind}:
        raise Unreadable(f'an item of its "{key}" is not {_KINDS[kind]}')
    return items
