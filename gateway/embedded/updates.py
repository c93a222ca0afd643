"""Restates a commit's updates so that PyIceberg applies them as a Java catalog would.

PyIceberg expects updates that were made for this very base. A server also gets ones made for an older base:
their ids may be taken by now, and what they remove may be gone.
"""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import TypeAdapter
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import update as py
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER_ID

from gateway.embedded.errors import BadRequest, CommitFailed
from gateway.embedded.metadata import Document
from gateway.embedded.models import ATTACHMENT_ACTIONS, upgrade_model
from gateway.embedded.names import checked_location

_UPDATE: TypeAdapter[py.TableUpdate] = TypeAdapter(py.TableUpdate)
_LAST_ADDED = -1

T = TypeVar("T")


def apply_updates(model: TableMetadata, updates: list[Document]) -> TableMetadata:
    """Return the model after all updates but those of attachments. PyIceberg touches no file for this."""
    batch = _Batch(model)
    for raw in updates:
        if raw["action"] in ATTACHMENT_ACTIONS:
            continue
        update = _UPDATE.validate_python(raw)
        if not isinstance(update, py.UpgradeFormatVersionUpdate):
            batch.add(update)
        elif update.format_version != batch.base.format_version:
            # What came before is judged by the old version's rules, and what follows by the new one's.
            batch = _Batch(upgrade_model(batch.apply(), update.format_version))
    return batch.apply()


class _IdRegistry:
    """The schemas, the partition specs or the sort orders of a table: what each id stands for."""

    def __init__(self, what: str, contents: Mapping[int, object]) -> None:
        self._what = what
        self.contents = dict(contents)
        self._last_added: int | None = None

    def add(self, wanted_id: int, content: object) -> int | None:
        """Return the id to add it under, or None if the table has the same one already."""
        self._last_added = next((known for known, each in self.contents.items() if each == content), None)
        if self._last_added is not None:
            return None
        taken = wanted_id in self.contents or wanted_id < 0
        self._last_added = max(self.contents, default=-1) + 1 if taken else wanted_id
        self.contents[self._last_added] = content
        return self._last_added

    def resolve(self, given_id: int) -> int:
        if given_id != _LAST_ADDED:
            return given_id
        if self._last_added is None:
            raise BadRequest(f"Cannot choose the last added {self._what}: this commit has added none.")
        return self._last_added

    def remove(self, ids: list[int]) -> list[int]:
        return [each for each in ids if self.contents.pop(each, None) is not None]


class _Batch:
    """Updates for one call of `update_table_metadata`, and the state that they will lead to."""

    def __init__(self, base: TableMetadata) -> None:
        self.base = base
        self._updates: list[py.TableUpdate] = []
        self._schemas = _IdRegistry("schema", {each.schema_id: each for each in base.schemas})
        self._specs = _IdRegistry("spec", {each.spec_id: _layout(each) for each in base.partition_specs})
        self._orders = _IdRegistry("sort order", {each.order_id: each.fields for each in base.sort_orders})
        self._properties = set(base.properties)
        self._snapshots = {snapshot.snapshot_id for snapshot in base.snapshots}
        self._sequence_number: int = getattr(base, "last_sequence_number", None) or 0
        self._next_row_id: int = getattr(base, "next_row_id", None) or 0

    def add(self, update: py.TableUpdate) -> None:
        if (restated := self._restate(update)) is not None:
            self._updates.append(restated)

    def apply(self) -> TableMetadata:
        model = py.update_table_metadata(self.base, tuple(self._updates))
        # PyIceberg lets a snapshot without a parent take the sequence number backwards.
        return model.model_copy(update={"last_sequence_number": self._sequence_number})

    def _restate(self, update: py.TableUpdate) -> py.TableUpdate | None:
        match update:
            case py.AddSchemaUpdate(schema_=schema):
                schema.check_format_version_compatibility(self.base.format_version)
                if (new_id := self._schemas.add(schema.schema_id, schema)) is None:
                    return None
                return py.AddSchemaUpdate(schema=schema.model_copy(update={"schema_id": new_id}))
            case py.AddPartitionSpecUpdate(spec=spec):
                if (new_id := self._specs.add(spec.spec_id, _layout(spec))) is None:
                    return None
                return py.AddPartitionSpecUpdate(spec=spec.model_copy(update={"spec_id": new_id}))
            case py.AddSortOrderUpdate(sort_order=order):
                wanted_id = max(order.order_id, 1) if order.fields else UNSORTED_SORT_ORDER_ID
                if (new_id := self._orders.add(wanted_id, order.fields)) is None:
                    return None
                return update.model_copy(update={"sort_order": order.model_copy(update={"order_id": new_id})})
            case py.SetCurrentSchemaUpdate():
                return update.model_copy(update={"schema_id": self._schemas.resolve(update.schema_id)})
            case py.SetDefaultSpecUpdate():
                return update.model_copy(update={"spec_id": self._specs.resolve(update.spec_id)})
            case py.SetDefaultSortOrderUpdate():
                return update.model_copy(update={"sort_order_id": self._orders.resolve(update.sort_order_id)})
            case py.RemoveSchemasUpdate():
                return update.model_copy(update={"schema_ids": self._schemas.remove(update.schema_ids)})
            case py.RemovePartitionSpecsUpdate():
                return update.model_copy(update={"spec_ids": self._specs.remove(update.spec_ids)})
            case py.RemovePropertiesUpdate():
                return update.model_copy(update={"removals": _take(self._properties, update.removals)})
            case py.RemoveSnapshotsUpdate():
                return update.model_copy(update={"snapshot_ids": _take(self._snapshots, update.snapshot_ids)})
            case py.SetLocationUpdate():
                return py.SetLocationUpdate(location=checked_location(update.location))
            case py.SetPropertiesUpdate():
                self._properties.update(update.updates)
            case py.AddSnapshotUpdate():
                self._check_snapshot(update.snapshot)
            case py.SetSnapshotRefUpdate(type=SnapshotRefType.TAG) if update.ref_name == MAIN_BRANCH:
                raise BadRequest(f"{MAIN_BRANCH} must be a branch, not a tag.")
        return update

    def _check_snapshot(self, snapshot: Snapshot) -> None:
        """Check a new snapshot, and record its id, sequence number and rows.

        A number that another commit has used is a conflict, which clients retry, and not a bad request.
        """
        if snapshot.snapshot_id in self._snapshots:
            raise BadRequest(f"Snapshot already exists for id: {snapshot.snapshot_id}")
        summary = snapshot.summary.additional_properties if snapshot.summary else {}
        if not all(isinstance(value, str) for value in summary.values()):
            raise BadRequest("The values in a snapshot's summary must be strings.")
        self._snapshots.add(snapshot.snapshot_id)

        if self.base.format_version >= 2:
            number = snapshot.sequence_number or 0
            if number <= self._sequence_number and snapshot.parent_snapshot_id is not None:
                raise CommitFailed(
                    f"Sequence number {number} is used: the table is at {self._sequence_number}."
                )
            self._sequence_number = max(self._sequence_number, number)
        if self.base.format_version >= 3:
            if snapshot.first_row_id is None or snapshot.added_rows is None or snapshot.added_rows < 0:
                raise BadRequest("In format version 3 a snapshot needs first-row-id and added-rows.")
            if snapshot.first_row_id < self._next_row_id:
                raise CommitFailed(
                    f"Row id {snapshot.first_row_id} is used: the next is {self._next_row_id}."
                )
            self._next_row_id += snapshot.added_rows


def _layout(spec: PartitionSpec) -> list[tuple[int, str, str]]:
    """Return what makes two specs the same. The ids of their fields do not count."""
    return [(field.source_id, str(field.transform), field.name) for field in spec.fields]


def _take(present: set[T], wanted: list[T]) -> list[T]:
    """Remove from the set those that are in it, and return them."""
    found = present.intersection(wanted)
    present -= found
    return list(found)
