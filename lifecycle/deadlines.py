"""The two ways in which an operator overrides a deadline: extending it, and ordering a purge."""

from datetime import datetime, timedelta

from lifecycle.deletion import Deletion, note_on
from lifecycle.eligibility import is_expired, kept_files, require_retained
from lifecycle.errors import BadInput, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.policies import Files, Terms
from lifecycle.states import State

_LAST_YEAR = 9000


def extend(deletion: Deletion, by: timedelta, actor: str, now: datetime) -> ChangeSet:
    """Counts from now if the deadline has passed, so that an extension always makes it restorable."""
    if by <= timedelta(0):
        raise BadInput("An extension must be longer than zero. For example: --by 7d")
    require_retained(deletion, "extended")
    if deletion.expires_at is None:
        raise Refused(f"{deletion} has no deadline to extend. It stays until it is restored or purged.")
    deadline = max(deletion.expires_at, now) + by
    if deadline.year > _LAST_YEAR:
        raise BadInput(f"That would keep {deletion} beyond the year {_LAST_YEAR}.")
    extended = update(deletion, expires_at=deadline, ordered_by=None)
    return extended + note_on(
        deletion, "extended", actor, expired_at=deletion.expires_at, expires_at=deadline
    )


def order_purge(
    deletion: Deletion, terms: Terms, actor: str, now: datetime, *, early: bool, keep_files: bool
) -> ChangeSet:
    """The deadline itself stays, so that a table whose early purge blocks can simply be restored."""
    if deletion.state is State.PURGED:
        # Keeping the files is news only as the way out of an order to erase them that cannot be met.
        if (keep_files and not deletion.ordered_by) or not kept_files(deletion):
            return NOTHING
    elif deletion.state is not State.PURGING:
        require_retained(deletion, "purged")
        if not early and not deletion.ordered_by and not is_expired(deletion, now):
            until = (
                f"until {deletion.expires_at:%Y-%m-%d %H:%M:%S} UTC" if deletion.expires_at else "for ever"
            )
            raise Refused(
                f"{deletion} is not due: it can be restored {until}. "
                f"To purge it now: icebin purge {deletion.ref} --early",
                code="not-due",
            )
    if terms.files is Files.NEVER and not keep_files:
        raise Refused(
            f"A policy says that the files of {deletion} are never erased. "
            f"To purge it and keep them: icebin purge {deletion.ref} --keep-files",
            code="files-never",
        )
    if deletion.state is State.PURGING and not deletion.erases_files and not keep_files:
        # Nothing was planned before this purge began, so it cannot turn into one that erases.
        raise Refused(
            f"{deletion} is being purged with its files kept. When that has ended, run this again to erase "
            f"them. See: icebin show {deletion.ref}",
            code="purging",
        )
    ordered = update(deletion, ordered_by=actor, ordered_erase=not keep_files)
    return ordered + note_on(deletion, "purge.ordered", actor, early=early, keep_files=keep_files)
