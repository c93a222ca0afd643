"""Reduces a large request or table to an outline: JSON of the same shape, with only what Icebin reads.

These functions run in a child process (see `large_json`). Whatever the gateway reads of a body or of a
table's answer must be kept here.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from gateway.catalog import limits
from gateway.catalog.commit_bodies import may_name_a_tag
from gateway.catalog.large_json import SMALL_BYTES, SMALL_VALUES, is_small, max_value_count
from gateway.catalog.raw_json import NULL, Text, fields, keyword, members, objects, require_few_values
from lifecycle.errors import BadInput
from lifecycle.text.locations import WRITE_PATH_PROPERTIES

# Marks a document, or a transaction's commit, from which something was left out.
ABRIDGED = "icebin-abridged"
# Marks a request whose updates must be read even if no hold keeps snapshots.
MAY_NAME_A_TAG = "icebin-may-name-a-tag"

_REQUEST_FIELDS = (
    *("name", "namespace", "location", "stage-create", "metadata-location", "overwrite"),
    *("source", "destination", "uri", "method", "body"),
)
_TABLE_PROPERTIES = (*WRITE_PATH_PROPERTIES, "gc.enabled", "icebin.retain")
_SNAPSHOT_LINEAGE = ("snapshot-id", "parent-snapshot-id", "sequence-number")
_SNAPSHOT_FIELDS = (*_SNAPSHOT_LINEAGE, "manifest-list")
_TOTALS = ("total-records", "total-data-files", "total-files-size")
# Snapshots and ref requirements are only evidence of whether a commit landed, and a few are enough.
_SAMPLES = 5


def outline_request(content: bytes, is_commit: bool, is_transaction: bool) -> bytes:
    """Return the outline of a request's body, or refuse one that is past a limit."""
    if max_value_count(content) > limits.MAX_VALUES:
        require_few_values(content, limits.MAX_VALUES)
    outline: dict[str, Any]
    if is_commit:
        outline = _commit(content)
    elif is_transaction:
        changes = fields(content, "The request's body", "table-changes").get("table-changes", NULL)
        outline = {"table-changes": list(_commits(objects(changes, '"table-changes"', limits.MAX_TABLES)))}
    else:
        found = fields(content, "The request's body", *_REQUEST_FIELDS, "properties")
        outline = found | {"properties": _write_paths(found.get("properties", NULL))}
    if (is_commit or is_transaction) and may_name_a_tag(content):
        outline[MAY_NAME_A_TAG] = True
    text = msgspec.json.encode(outline | {ABRIDGED: True})
    if len(text) > limits.MAX_OUTLINE_BYTES or max_value_count(text) > limits.MAX_OUTLINE_VALUES:
        raise BadInput(
            f"The request's names, locations and ids come to more than {limits.MAX_OUTLINE_BYTES:,} bytes "
            f"or {limits.MAX_OUTLINE_VALUES:,} values. Send it in smaller parts."
        )
    return text


def outline_table(content: bytes, snapshots: list[dict[str, Any]]) -> bytes:
    """Return the outline of an answer that holds a table or view, or nothing for any other answer.

    Of a long history it keeps the current snapshot, and those that share an id, a parent or a sequence
    number with one of `snapshots`.
    """
    answer = fields(content, "The answer", "metadata-location", "metadata")
    if "metadata" not in answer:
        return b""
    metadata = members(answer["metadata"])
    large = {name for name, value in metadata.items() if not _is_small(value)} - {"location", "refs"}
    kept: dict[str, Any] = {name: value for name, value in metadata.items() if name not in large}
    if "properties" in large:
        kept["properties"] = fields(metadata["properties"], "The properties", *_TABLE_PROPERTIES)
    if "snapshots" in large:
        wanted = {(key, str(each[key])) for each in snapshots for key in _SNAPSHOT_LINEAGE if each.get(key)}
        wanted.add(("snapshot-id", keyword(metadata.get("current-snapshot-id", NULL))))
        kept["snapshots"] = list(_snapshots(metadata["snapshots"], wanted))
    return msgspec.json.encode(answer | {"metadata": kept})


def _commits(commits: list[Raw]) -> Iterator[Any]:
    """Keep commits whole, for their events, as long as they are small together. Outline the others."""
    size = values = 0
    for commit in commits:
        if (
            size + len(commit) <= SMALL_BYTES
            and values + (own := max_value_count(bytes(commit))) <= SMALL_VALUES
        ):
            size, values = size + len(commit), values + own
            yield commit
        else:
            yield _commit(commit) | {ABRIDGED: True}


def _commit(text: Text) -> dict[str, Any]:
    commit = fields(text, "The request's body", "identifier", "requirements", "updates")
    requirements, updates = (
        objects(commit.get(name, NULL), f'"{name}"', limits.MAX_UPDATES)
        for name in ("requirements", "updates")
    )
    return commit | {"requirements": _requirements(requirements), "updates": _updates(updates)}


def _requirements(requirements: list[Raw]) -> list[dict[str, Raw]]:
    by_type, refs = {}, list[dict[str, Raw]]()
    for text in requirements:
        requirement = fields(text, "A requirement", "type", "uuid", "ref", "snapshot-id")
        match keyword(requirement.get("type", NULL)):
            case "assert-create" | "assert-table-uuid" | "assert-view-uuid" as kind:
                by_type[kind] = requirement
            case "assert-ref-snapshot-id" if len(refs) < _SAMPLES:
                refs.append(requirement)
    return [*by_type.values(), *refs]


def _updates(updates: list[Raw]) -> list[dict[str, Any]]:
    places, last_uuid, snapshots = list[dict[str, Any]](), [], list[dict[str, Any]]()
    for text in updates:
        update = fields(text, "An update", "action", "uuid", "location", "updates", "updated", "snapshot")
        match keyword(update.get("action", NULL)):
            case "assign-uuid":
                last_uuid = [update]
            case "set-location":
                places.append(update)
            case "set-properties":
                paths = _write_paths(update.get("updates", NULL)) or _write_paths(update.get("updated", NULL))
                places += [{"action": update["action"], "updates": paths}] if paths else []
            case "add-snapshot":
                # The first ones, and the last, which is the last to expire.
                snapshots[_SAMPLES:] = [update]
        if len(places) > limits.MAX_LOCATIONS:
            raise limits.too_many_locations()
    for added in snapshots:
        added["snapshot"] = fields(added.get("snapshot", NULL), '"snapshot"', *_SNAPSHOT_FIELDS)
    return [*last_uuid, *places, *snapshots]


def _write_paths(properties: Raw) -> dict[str, Raw]:
    return fields(properties, "The properties", *WRITE_PATH_PROPERTIES)


def _snapshots(history: Raw, wanted: set[tuple[str, str]]) -> Iterator[dict[str, Any]]:
    for text in objects(history, "The snapshots"):
        lineage = fields(text, "A snapshot", *_SNAPSHOT_LINEAGE)
        if not wanted.isdisjoint(zip(lineage, map(keyword, lineage.values()), strict=True)):
            snapshot = fields(text, "A snapshot", *_SNAPSHOT_FIELDS, "summary")
            yield snapshot | {"summary": fields(snapshot.get("summary", NULL), "A summary", *_TOTALS)}


def _is_small(value: Raw) -> bool:
    return len(value) <= SMALL_BYTES and is_small(bytes(value))
