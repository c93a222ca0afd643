"""The receipt: an entry of the audit chain that says what a purge did."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, field_serializer
from sqlmodel import col, select

from lifecycle.deletion import SYSTEM, Deletion, Outcome, move
from lifecycle.ledger.audit import AuditEntry, timestamp
from lifecycle.ledger.changes import NOTHING, ChangeSet, count, note
from lifecycle.ledger.entries import RECEIPT_ACTION, receipt_in
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.states import Event
from workers.planner.plan import Kept
from workers.purge.progress import Progress
from workers.survey.dropped import note_reach


class Receipt(BaseModel):
    deletion_id: str
    kind: str
    warehouse: str
    namespace: list[str]
    name: str
    uuid: str | None
    location: str | None
    metadata_location: str | None
    directories: list[str]
    outcome: Outcome
    files_deleted: int
    bytes_deleted: int
    kept: list[Kept]
    notes: list[str]
    policy: str | None
    purge_requested: bool
    deleted_at: datetime
    deleted_by: str
    deleted_by_verified: bool
    expires_at: datetime | None
    # The end of its minimum and of its erase-within, and the policy that set the latter.
    keep_until: datetime | None
    erase_by: datetime | None
    erase_policy: str | None
    purge_started_at: datetime | None
    purged_at: datetime
    # The operator who ordered it, or "icebin" for an expiry.
    purged_by: str


class ChainedReceipt(Receipt):
    """A receipt with its place in the audit chain. Its JSON must be all and only what was hashed."""

    format: int
    sequence: int
    previous: str
    hash: str

    @field_serializer("*", mode="wrap", when_used="json")
    def _as_hashed(self, value: Any, plainly: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # Without a return type, the API's description keeps each field's own.
        return timestamp(value) if isinstance(value, datetime) else plainly(value)


def close(
    deletion: Deletion, progress: Progress, kept: list[Kept], notes: list[str], moment: Moment
) -> ChangeSet:
    """Write the receipt and close the record, as one change."""
    now, outcome, forgotten = moment.now, Outcome.FILES_KEPT, NOTHING
    given_up_before = progress.has_deleted or deletion.outcome is Outcome.PARTIAL
    if deletion.erases_files or given_up_before or not kept:
        outcome = Outcome.PARTIAL if kept else Outcome.ERASED
        # Other purges need to know of it from now on only if it has left files, which a hold may yet cover.
        forgotten = note_reach(
            moment, deletion, deletion.directories if kept or not deletion.gc_enabled else []
        )
    receipt = Receipt.model_validate(
        deletion.as_values()
        | progress.model_dump(include={"files_deleted", "bytes_deleted"})
        | {"deletion_id": deletion.id, "outcome": outcome, "kept": kept, "notes": notes}
        | {
            "expires_at": deletion.deadline,
            "purge_started_at": progress.started_at,
            "purged_at": now,
            "purged_by": deletion.ordered_by or SYSTEM,
        }
    )
    closed = move(deletion, Event.PURGE, now, outcome=outcome, ordered_by=None, progress=progress.stored())
    counted = count(files=receipt.files_deleted, bytes=receipt.bytes_deleted, **{f"purge_{outcome}": 1})
    return (
        closed
        + forgotten
        + counted
        + note(RECEIPT_ACTION, receipt.purged_by, deletion.id, **receipt.model_dump())
    )


def latest_receipt(ledger: Reader, deletion: Deletion) -> ChainedReceipt | None:
    receipts = select(AuditEntry).where(
        AuditEntry.deletion_id == deletion.id, AuditEntry.action == RECEIPT_ACTION
    )
    entry = ledger.first(receipts.order_by(col(AuditEntry.sequence).desc()))
    if entry is None:
        return None
    return ChainedReceipt(**receipt_in(entry.content | {"hash": entry.hash}))
