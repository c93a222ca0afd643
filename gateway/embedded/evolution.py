"""The metadata that a create or a commit leads to. No I/O happens here."""

import time
from typing import Any

import orjson
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import SortOrder

from gateway.embedded.attachments import with_attachments
from gateway.embedded.bodies import Commit, CreateTable
from gateway.embedded.errors import BadRequest
from gateway.embedded.metadata import Document, Metadata
from gateway.embedded.models import empty_model, to_document, to_model
from gateway.embedded.refusing import refusing
from gateway.embedded.requirements import check_requirement
from gateway.embedded.snapshot_log import true_history
from gateway.embedded.updates import apply_updates

_DEFAULT_FORMAT_VERSION = 2
_NEEDED_TO_CREATE = ("set-current-schema", "set-default-spec", "set-default-sort-order")
_LOG_LENGTH = "write.metadata.previous-versions-max"


def created(request: CreateTable, location: str) -> Document:
    with refusing("Cannot create the table"):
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
        return _storable(to_document(model, {}, []))


def created_by_commit(commit: Commit, default_location: str) -> Document:
    """The second half of a staged create, in which the updates describe the whole table."""
    with refusing("Cannot create the table"):
        if any(requirement["type"] != "assert-create" for requirement in commit.requirements):
            raise BadRequest("A commit with assert-create can have no other requirement.")
        if lacking := [action for action in _NEEDED_TO_CREATE if not _updates(commit, action)]:
            raise BadRequest(f"A commit that creates a table needs these updates: {', '.join(lacking)}.")
        upgrades = _updates(commit, "upgrade-format-version")
        version = upgrades[0]["format-version"] if upgrades else _DEFAULT_FORMAT_VERSION
        return _storable(_updated(empty_model(version, default_location), {}, commit))


def committed(base: Metadata, commit: Commit) -> Document | None:
    """None if the requirements hold and the updates change nothing."""
    with refusing("This catalog can serve the table's metadata, but cannot change it"):
        model = to_model(base.document)
        before = to_document(model, base.document, [])
    with refusing("Cannot apply the commit"):
        for requirement in commit.requirements:
            check_requirement(requirement, model)
        after = _updated(model, base.document, commit)
        if base.document.get("table-uuid") and after["table-uuid"] != before["table-uuid"]:
            raise BadRequest("A table's UUID cannot be changed.")
        if after | {"last-updated-ms": model.last_updated_ms} == before:
            return None
        # Java refuses to read logs that go back in time, and a snapshot brings its writer's clock.
        now = time.time_ns() // 1_000_000
        after["last-updated-ms"] = max(now, after["last-updated-ms"], model.last_updated_ms)
        entry = {"metadata-file": base.location, "timestamp-ms": model.last_updated_ms}
        after["metadata-log"] = [*after["metadata-log"], entry][-_log_length(after) :]
        return _storable(after)


def _copy_defaults(requested: Any, renumbered: Any) -> None:
    """PyIceberg drops default values when it renumbers a new schema. The shape stays the same."""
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


def _updated(model: TableMetadata, base: Document, commit: Commit) -> Document:
    model = apply_updates(model, commit.updates)
    added = [update["snapshot"] for update in _updates(commit, "add-snapshot")]
    document = with_attachments(to_document(model, base, added), commit.updates)
    document["snapshot-log"] = true_history(document, base, added)
    return document


def _log_length(document: Document) -> int:
    try:
        return max(1, int(document["properties"].get(_LOG_LENGTH, 100)))
    except ValueError:
        raise BadRequest(f"{_LOG_LENGTH} must be a whole number.") from None


def _storable(document: Document) -> Document:
    """Refuse now what would otherwise fail the write, or every later commit."""
    _log_length(document)
    to_model(orjson.loads(orjson.dumps(document)))
    return document
