"""The terms under which a deletion closed, which a later policy does not change."""

from collections.abc import Sequence

from gateway.management.views import DeletionView
from lifecycle.deletion import Deletion
from lifecycle.ledger.reading import Reader, utc_now
from lifecycle.queries.audit_search import shown_minimums
from lifecycle.rules.assessment import assess_all


def list_views(ledger: Reader, deletions: Sequence[Deletion]) -> list[DeletionView]:
    """Assess the deletions, and give each as a listing shows it."""
    assessed = assess_all(ledger, deletions, utc_now())
    ends = shown_minimums(ledger, assessed)
    return [DeletionView.of(deletion, keep_until=ends[deletion.id]) for deletion in assessed]
