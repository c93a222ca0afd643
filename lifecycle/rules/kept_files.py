"""The files that a closed deletion has left in storage: which rules keep them, and who takes them over."""

from datetime import datetime

from lifecycle.deletion import Deletion
from lifecycle.eligibility import guards_its_files, is_restrained, kept_files
from lifecycle.ledger.reading import Reader
from lifecycle.rules.assessment import under
from lifecycle.rules.choices import Files
from lifecycle.rules.rulebook import Ruling, ruling_on
from lifecycle.rules.subjects import Subject


def are_kept_by_rule(ledger: Reader, closed: Deletion, now: datetime) -> bool:
    """Tell whether a hold, a minimum or `files: never` forbids erasing what its purge kept."""
    return kept_files(closed) and is_protecting(ruling_on(ledger, Subject.of(closed)), closed, now)


def is_protecting(ruling: Ruling, closed: Deletion, now: datetime) -> bool:
    """Tell whether these rules forbid erasing a closed deletion's kept files."""
    never = ruling.terms.files.value is Files.NEVER and ruling.terms.erase_after is None
    return never or is_restrained(under(ruling, closed, now), now)


def are_protected(ledger: Reader, other: Deletion, now: datetime) -> bool:
    """Tell whether other tables' purges must spare this deletion's files, by its state or by a rule."""
    return guards_its_files(other) or are_kept_by_rule(ledger, other, now)


def are_taken_over(ledger: Reader, closed: Deletion, by: Deletion, now: datetime) -> bool:
    """Tell whether `by` is the same table, registered again and dropped later, and so owns the kept files."""
    is_same_table = closed.uuid is not None and closed.uuid == by.uuid
    return (
        is_same_table
        and kept_files(closed)
        and closed.deleted_at < by.deleted_at
        and not are_kept_by_rule(ledger, closed, now)
    )
