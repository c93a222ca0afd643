"""Ordering a purge."""

from datetime import datetime

from lifecycle.deletion import Deletion, audited_refusal, note_on
from lifecycle.eligibility import is_expired, is_restrained, kept_files, require_retained
from lifecycle.errors import BadInput, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.names import Kind
from lifecycle.rules.choices import Files
from lifecycle.rules.policies import Policy
from lifecycle.rules.rulebook import Ruling
from lifecycle.states import State
from lifecycle.text.words import exactly


def order_purge(
    deletion: Deletion,
    ruling: Ruling,
    actor: str,
    now: datetime,
    *,
    early: bool,
    keep_files: bool,
    override_gc: bool = False,
) -> ChangeSet:
    """Order a purge now. The deadline stays, so that a table whose early purge blocks can be restored."""
    if keep_files and override_gc:
        raise BadInput("--override-gc erases files and --keep-files keeps them. Give only one.")
    if deletion.state is State.PURGED:
        # Keeping the files is news only as the way out of an order to erase them that cannot be met.
        if (keep_files and not deletion.ordered_by) or not kept_files(deletion):
            return NOTHING
    elif deletion.state is not State.PURGING:
        require_retained(deletion, "purged")
    _require_unrestrained(deletion, ruling, actor, now)
    due = deletion.state is not State.RETAINED or deletion.ordered_by or is_expired(deletion, now)
    if not due and not early:
        until = f"until {exactly(deletion.deadline)}" if deletion.deadline else "for ever"
        raise Refused(
            f"{deletion} is not due: it can be restored {until}. "
            f"To purge it now: icebin purge {deletion.ref} --early",
            code="not-due",
        )
    if (
        (files := ruling.terms.files).value is Files.NEVER
        and ruling.terms.erase_after is None
        and not keep_files
    ):
        message = (
            f"{_describe_files_never(deletion, files.policy)} To purge it and keep them: "
            f"icebin purge {deletion.ref}{'' if due else ' --early'} --keep-files"
        )
        raise audited_refusal(deletion, actor, "purge", "files-never", message)
    order = {"ordered_by": actor, "ordered_erase": not keep_files, "ordered_override_gc": override_gc}
    will_erase = deletion.changed(**order).erases_files
    if deletion.state is State.PURGING and not deletion.erases_files and will_erase:
        # Nothing was planned before this purge began, so it cannot turn into one that erases.
        raise Refused(
            f"{deletion} is being purged with its files kept. When that has ended, run this again to erase "
            f"them. See: icebin show {deletion.ref}",
            code="purging",
        )
    options = {"early": early, "keep_files": keep_files, "override_gc": override_gc}
    return update(deletion, **order) + note_on(deletion, "purge.ordered", actor, **options)


def require_files_may_stay(deletion: Deletion, actor: str) -> None:
    if deletion.erase_from and deletion.kind is Kind.TABLE and deletion.closed_at is None:
        message = (
            f"The policy {deletion.erase_policy} has the files of {deletion} erased by "
            f"{exactly(deletion.erase_by)}, so they can be kept only if the purge is stuck."
        )
        raise audited_refusal(deletion, actor, "purge", "erase-within", message)


def _require_unrestrained(deletion: Deletion, ruling: Ruling, actor: str, now: datetime) -> None:
    if ruling.holds:
        cases = ", ".join(dict.fromkeys(hold.case for hold in ruling.holds))
        message = f"{deletion} is held (case {cases}), so it cannot be purged. See: icebin hold list"
        raise audited_refusal(deletion, actor, "purge", "held", message)
    if (minimum := ruling.terms.minimum) and is_restrained(deletion, now):
        message = (
            f"{deletion} must be kept until {exactly(deletion.keep_until)}, the minimum of the policy "
            f"{minimum.policy}, so it cannot be purged. See: icebin policy explain {deletion.ref}"
        )
        raise audited_refusal(deletion, actor, "purge", "minimum", message)


def _describe_files_never(deletion: Deletion, policy: Policy | None) -> str:
    """Say what `files: never` means for this deletion. Set after the drop, it only refuses new orders."""
    refusal = f"The policy {policy} refuses an order to erase the files of {deletion}"
    if deletion.ordered_by or deletion.state is State.PURGING:
        too_late = ", but came too late for its purge, which still erases them"
        return f"{refusal}{too_late if deletion.erases_files else ''}."
    if deletion.state is State.PURGED:
        return f"{refusal} that are left."
    if deletion.erases_files and deletion.purge_at:
        return (
            f"{refusal}, but did not apply at the drop, so they are still erased when it expires, "
            f"at {exactly(deletion.purge_at)}."
        )
    return f"The policy {policy} says that the files of {deletion} are never erased."
