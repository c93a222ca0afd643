"""The terms under which a deletion closed, which a later policy does not change."""

from collections.abc import Sequence
from datetime import datetime

from sqlmodel import col, select

from gateway.management.views import DeletionView
from lifecycle.deletion import Deletion
from lifecycle.eligibility import kept_files
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.entries import RECEIPT_ACTION
from lifecycle.ledger.reading import Reader
from lifecycle.ledger.store import utc_now
from lifecycle.rules.assessment import assess_all


def shown_minimums(ledger: Reader, deletions: Sequence[Deletion]) -> dict[str, datetime | None]:
    """Give by id the end of each one's minimum: today's while it is open, and else that at its closing.

    Kept files come under today's minimum, so for those the record has moved on, and the receipt knows.
    """
    ends = {deletion.id: deletion.keep_until for deletion in deletions}
    if with_files := [deletion.id for deletion in deletions if kept_files(deletion)]:
        receipts = select(AuditEntry).where(
            col(AuditEntry.deletion_id).in_(with_files), AuditEntry.action == RECEIPT_ACTION
        )
        for entry in ledger.all(receipts.order_by(col(AuditEntry.sequence))):
            end = entry.content["details"].get("keep_until")
            ends[str(entry.deletion_id)] = datetime.fromisoformat(end) if end else None
    return ends


def list_views(ledger: Reader, deletions: Sequence[Deletion]) -> list[DeletionView]:
    """Assess the deletions, and give each as a listing shows it."""
    assessed = assess_all(ledger, deletions, utc_now())
    ends = shown_minimums(ledger, assessed)
    return [DeletionView.of(deletion, keep_until=ends[deletion.id]) for deletion in assessed]
