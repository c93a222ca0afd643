"""Checks a commit's requirements, and computes the metadata after a create or a commit. It does no I/O."""

import time
from typing import Any

import orjson
from pydantic import TypeAdapter
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import SortOrder
from pyiceberg.table.update import AssertRefSnapshotId, TableRequirement

from gateway.embedded.bodies import Commit, CreateTable
from gateway.embedded.errors import BadRequest, CommitFailed, as_bad_request
from gateway.embedded.metadata import Document, Metadata
from gateway.embedded.models import empty_model, to_document, to_model, with_attachments
from gateway.embedded.updates import apply_updates

_DEFAULT_FORMAT_VERSION = 2
_NEEDED_TO_CREATE = ("set-current-schema", "set-default-spec", "set-default-sort-order")
_LOG_LENGTH = "write.metadata.previous-versions-max"
_REQUIREMENT: TypeAdapter[TableRequirement] = TypeAdapter(TableRequirement)
# Iceberg's compatibility kit looks for these words, where PyIceberg has slightly different ones.
_JAVA_REASONS = {
    "assert-table-uuid": "UUID does not match",
    "assert-current-schema-id": "current schema changed",
    "assert-last-assigned-field-id": "last assigned field id changed",
    "assert-default-spec-id": "default partition spec changed",
    "assert-last-assigned-partition-id": "last assigned partition id changed",
    "assert-default-sort-order-id": "default sort order changed",
}


def metadata_for_create(request: CreateTable, location: str) -> Document:
    """Return the first metadata of a new table."""
    with as_bad_request("Cannot create the table"):
        # A partition field's id is optional in a request. PyIceberg wants one, and then replaces it.
        fields = [
            {"field-id": field_id, **field}
            for field_id, field in enumerate(
                request.partition_spec.get("fields", ()), PARTITION_FIELD_ID_START
            )
        ]
        schema = Schema.model_validate(request.schema_)
        model = new_table_metadata(
            schema,
            PartitionSpec.model_validate({"fields": fields}),
            SortOrder.model_validate(request.write_order),
            location,
            dict(request.properties),
        )
        model.spec().check_compatible(model.schema())
        model.sort_order().check_compatible(model.schema())
        renumbered = model.schema().model_dump(mode="json")
        _copy_defaults(schema.model_dump(mode="json"), renumbered)
        model = model.model_copy(update={"schemas": [Schema.model_validate(renumbered)]})
        return _check_storable(to_document(model, {}, []))


def metadata_for_staged_create(commit: Commit, default_location: str) -> Document:
    """Return the metadata for the commit that ends a staged create. Its updates describe the whole table."""
    with as_bad_request("Cannot create the table"):
        if any(requirement["type"] != "assert-create" for requirement in commit.requirements):
            raise BadRequest("A commit with assert-create can have no other requirement.")
        if lacking := [action for action in _NEEDED_TO_CREATE if not _updates(commit, action)]:
            raise BadRequest(f"A commit that creates a table needs these updates: {', '.join(lacking)}.")
        upgrades = _updates(commit, "upgrade-format-version")
        version = upgrades[0]["format-version"] if upgrades else _DEFAULT_FORMAT_VERSION
        return _check_storable(_apply_commit(empty_model(version, default_location), {}, commit))


def metadata_after_commit(base: Metadata, commit: Commit) -> Document | None:
    """Check a commit's requirements, and return the new metadata, or None if the updates change nothing."""
    with as_bad_request("This catalog can serve the table's metadata, but cannot change it"):
        model = to_model(base.document)
        before = to_document(model, base.document, [])
    with as_bad_request("Cannot apply the commit"):
        for requirement in commit.requirements:
            check_requirement(requirement, model)
        after = _apply_commit(model, base.document, commit)
        if base.document.get("table-uuid") and after["table-uuid"] != before["table-uuid"]:
            raise BadRequest("A table's UUID cannot be changed.")
        if after | {"last-updated-ms": model.last_updated_ms} == before:
            return None
        # Java refuses to read logs that go back in time, and a snapshot brings its writer's clock.
        now = time.time_ns() // 1_000_000
        after["last-updated-ms"] = max(now, after["last-updated-ms"], model.last_updated_ms)
        entry = {"metadata-file": base.location, "timestamp-ms": model.last_updated_ms}
        after["metadata-log"] = [*after["metadata-log"], entry][-_log_length(after) :]
        return _check_storable(after)


def check_requirement(raw: Document, model: TableMetadata) -> None:
    """Raise `CommitFailed` if the table does not meet one of a commit's requirements."""
    requirement = _REQUIREMENT.validate_python(raw)
    # PyIceberg lets only the main branch have a table's first snapshot; the protocol has no such rule.
    if isinstance(requirement, AssertRefSnapshotId) and requirement.snapshot_id is None and not model.refs:
        return
    try:
        requirement.validate(model)
    except CommitFailedException as error:
        message = str(error)
        if reason := _JAVA_REASONS.get(requirement.type):
            message = f"Requirement failed: {reason}: {message.rpartition(': ')[2]}"
        raise CommitFailed(message) from None


def prune_snapshot_log(document: Document, base: Document, added: list[Document]) -> list[Document]:
    """Return the snapshot log as a Java catalog keeps it.

    That is without the entries that would mislead a query by time.
    """
    log: list[Document] = document["snapshot-log"]

    # Before a gap, the snapshot that is left would seem to have been current in the removed one's time.
    removed = _ids(base.get("snapshots")) - _ids(document["snapshots"])
    earlier = [entry["snapshot-id"] for entry in base.get("snapshot-log") or ()]
    gap = max((i for i, snapshot_id in enumerate(earlier) if snapshot_id in removed), default=0)
    log = log[sum(snapshot_id not in removed for snapshot_id in earlier[:gap]) :]

    # Of several snapshots in one commit, readers only ever saw the last.
    never_current = _ids(added) - {document.get("current-snapshot-id")}
    return [entry for entry in log if entry["snapshot-id"] not in never_current]


def _copy_defaults(requested: Any, renumbered: Any) -> None:
    """Copy default values into a renumbered schema of the same shape, since PyIceberg drops them."""
    if isinstance(requested, list):
        for pair in zip(requested, renumbered, strict=True):
            _copy_defaults(*pair)
    elif isinstance(requested, dict):
        for key, value in requested.items():
            if key in ("initial-default", "write-default"):
                renumbered[key] = value
            elif key in ("fields", "type", "element", "key", "value"):
                _copy_defaults(value, renumbered[key])


def _updates(commit: Commit, action: str) -> list[Document]:
    return [update for update in commit.updates if update["action"] == action]


def _apply_commit(model: TableMetadata, base: Document, commit: Commit) -> Document:
    model = apply_updates(model, commit.updates)
    added = [update["snapshot"] for update in _updates(commit, "add-snapshot")]
    document = with_attachments(to_document(model, base, added), commit.updates)
    document["snapshot-log"] = prune_snapshot_log(document, base, added)
    return document


def _log_length(document: Document) -> int:
    try:
        return max(1, int(document["properties"].get(_LOG_LENGTH, 100)))
    except ValueError:
        raise BadRequest(f"{_LOG_LENGTH} must be a whole number.") from None


def _check_storable(document: Document) -> Document:
    """Return the document, or raise now for what would otherwise fail the write or every later commit."""
    _log_length(document)
    to_model(orjson.loads(orjson.dumps(document)))
    return document


def _ids(snapshots: list[Document] | None) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in snapshots or ()}
