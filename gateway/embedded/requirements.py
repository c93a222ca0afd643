"""Whether what a commit requires of a table still holds."""

from pydantic import TypeAdapter
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import AssertRefSnapshotId, TableRequirement

from gateway.embedded.errors import CommitFailed
from gateway.embedded.metadata import Document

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


def check_requirement(raw: Document, model: TableMetadata) -> None:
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
