"""Between metadata as JSON and PyIceberg's models of it."""

import copy
from typing import Any

from pyiceberg.table.metadata import (
    TableMetadata,
    TableMetadataUtil,
    TableMetadataV1,
    TableMetadataV2,
    TableMetadataV3,
)

from gateway.embedded.attachments import ATTACHMENT_LISTS
from gateway.embedded.errors import BadRequest
from gateway.embedded.metadata import Document

_MODELS: dict[int, Any] = {1: TableMetadataV1, 2: TableMetadataV2, 3: TableMetadataV3}
_SNAPSHOT_KEYS_TO_RESTORE = ("parent-snapshot-id", "key-id")


def to_model(document: Document) -> TableMetadata:
    fields = {key: value for key, value in document.items() if key not in ATTACHMENT_LISTS}
    if "schema" in fields:
        fields["schema"] = copy.copy(fields["schema"])  # PyIceberg writes into it
    return TableMetadataUtil.parse_obj(fields)


def empty_model(version: int, location: str) -> TableMetadata:
    """What a commit that creates a table starts from. It is not valid until the updates have filled it."""
    unset = {"current_schema_id": -1, "default_spec_id": -1, "default_sort_order_id": -1}
    return _construct(version, {"location": location, "last_column_id": 0, **unset})


def upgraded(model: TableMetadata, version: int) -> TableMetadata:
    """PyIceberg's own upgrade stops at version 2."""
    if version < model.format_version:
        raise BadRequest(f"Cannot downgrade v{model.format_version} table to v{version}")
    return _construct(version, dict(model))


def to_document(model: TableMetadata, base: Document, added_snapshots: list[Document]) -> Document:
    """The model as JSON, with what it has no place for taken over from the JSON that it came from."""
    # Not `model_dump_json`, which refuses version 3. Dumping the snapshot id would read PyIceberg's settings.
    document = base | model.model_dump(
        mode="json", exclude={"current_snapshot_id", "statistics", "partition_statistics"}
    )
    for stale in ("current-snapshot-id", "schema", "partition-spec"):
        document.pop(stale, None)
    if model.current_snapshot_id is not None:
        document["current-snapshot-id"] = model.current_snapshot_id
    if model.format_version == 1:
        # Old readers look only at these two, and PyIceberg leaves them as they were at the create.
        document["schema"] = model.schema().model_dump(mode="json")
        document["partition-spec"] = model.spec().model_dump(mode="json")["fields"]
    if model.format_version >= 3:
        document.setdefault("next-row-id", 0)

    # PyIceberg also forgets a parent that has expired, which Java's incremental reads start from.
    originals = {each["snapshot-id"]: each for each in (*(base.get("snapshots") or ()), *added_snapshots)}
    for snapshot in document["snapshots"]:
        original = originals[snapshot["snapshot-id"]]
        for key in _SNAPSHOT_KEYS_TO_RESTORE:
            if original.get(key) is not None:
                snapshot.setdefault(key, original[key])
    return document


def _construct(version: int, fields: dict[str, Any]) -> TableMetadata:
    if version not in _MODELS:
        raise BadRequest(f"Unsupported format version: v{version}. This catalog writes versions 1 to 3.")
    next_row_id = fields.get("next_row_id") or 0
    model: TableMetadata = _MODELS[version].model_construct(
        **fields | {"format_version": version, "next_row_id": next_row_id}
    )
    return model
