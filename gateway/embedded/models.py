"""Converts metadata between JSON and PyIceberg's models, and updates the lists that bypass those models.

Those attachments are statistics files and encryption keys, which a catalog stores and never looks into.
PyIceberg has no model for keys, and rejects every kind of statistics blob but two.
"""

import copy
from typing import Any, NamedTuple

from pydantic import ConfigDict
from pyiceberg.table.metadata import (
    TableMetadata,
    TableMetadataUtil,
    TableMetadataV1,
    TableMetadataV2,
    TableMetadataV3,
)

from gateway.embedded.bodies import Body
from gateway.embedded.errors import BadRequest
from gateway.embedded.metadata import Document

_MODELS: dict[int, Any] = {1: TableMetadataV1, 2: TableMetadataV2, 3: TableMetadataV3}
_SNAPSHOT_KEYS_TO_RESTORE = ("parent-snapshot-id", "key-id")


class _Entry(Body):
    model_config = ConfigDict(extra="allow")


class _Blob(_Entry):
    type: str
    snapshot_id: int
    sequence_number: int
    fields: list[int]


class _PartitionStatistics(_Entry):
    snapshot_id: int
    statistics_path: str
    file_size_in_bytes: int


class _Statistics(_PartitionStatistics):
    file_footer_size_in_bytes: int
    blob_metadata: list[_Blob]


class _EncryptionKey(_Entry):
    key_id: str
    encrypted_key_metadata: str


class _Kind(NamedTuple):
    list_name: str
    key: str
    set_action: str
    remove_action: str
    shape: type[_Entry]

    def without(self, document: Document, keys: list[Any]) -> list[Document]:
        return [entry for entry in document.get(self.list_name) or () if entry[self.key] not in keys]


_STATISTICS = (
    _Kind("statistics", "snapshot-id", "set-statistics", "remove-statistics", _Statistics),
    _Kind(
        "partition-statistics",
        "snapshot-id",
        "set-partition-statistics",
        "remove-partition-statistics",
        _PartitionStatistics,
    ),
)
_KINDS = (
    *_STATISTICS,
    _Kind("encryption-keys", "key-id", "add-encryption-key", "remove-encryption-key", _EncryptionKey),
)

ATTACHMENT_LISTS = frozenset(kind.list_name for kind in _KINDS)
ATTACHMENT_ACTIONS = tuple(action for kind in _KINDS for action in (kind.set_action, kind.remove_action))


def to_model(document: Document) -> TableMetadata:
    """Parse metadata into PyIceberg's model, leaving out the attachments."""
    fields = {key: value for key, value in document.items() if key not in ATTACHMENT_LISTS}
    if "schema" in fields:
        fields["schema"] = copy.copy(fields["schema"])  # PyIceberg writes into it
    return TableMetadataUtil.parse_obj(fields)


def empty_model(version: int, location: str) -> TableMetadata:
    """Return the model that a creating commit starts from.

    It is not valid until the updates have filled it.
    """
    unset = {"current_schema_id": -1, "default_spec_id": -1, "default_sort_order_id": -1}
    return _construct(version, {"location": location, "last_column_id": 0, **unset})


def upgrade_model(model: TableMetadata, version: int) -> TableMetadata:
    """Return the model in a later format version. PyIceberg's own upgrade stops at version 2."""
    if version < model.format_version:
        raise BadRequest(f"Cannot downgrade v{model.format_version} table to v{version}")
    return _construct(version, dict(model))


def to_document(model: TableMetadata, base: Document, added_snapshots: list[Document]) -> Document:
    """Return the model as JSON, taking what it has no place for from the JSON that it came from."""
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


def with_attachments(document: Document, updates: list[Document]) -> Document:
    """Return the document after the updates that bear on statistics files and encryption keys."""
    document = dict(document)
    for update in updates:
        for kind in _KINDS:
            if update["action"] == kind.set_action:
                # The update names its payload after the action: "set-statistics" carries "statistics".
                entry = kind.shape.model_validate(update[kind.set_action.partition("-")[2]])
                dumped = entry.model_dump(by_alias=True)
                document[kind.list_name] = [*kind.without(document, [dumped[kind.key]]), dumped]
            elif update["action"] == kind.remove_action and document.get(kind.list_name):
                document[kind.list_name] = kind.without(document, [update[kind.key]])
        if update["action"] == "remove-snapshots":
            for kind in _STATISTICS:
                if document.get(kind.list_name):
                    document[kind.list_name] = kind.without(document, update["snapshot-ids"])
    return document


def _construct(version: int, fields: dict[str, Any]) -> TableMetadata:
    if version not in _MODELS:
        raise BadRequest(f"Unsupported format version: v{version}. This catalog writes versions 1 to 3.")
    next_row_id = fields.get("next_row_id") or 0
    model: TableMetadata = _MODELS[version].model_construct(
        **fields | {"format_version": version, "next_row_id": next_row_id}
    )
    return model
