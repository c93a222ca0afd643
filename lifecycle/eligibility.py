"""What may happen to a deletion, as pure functions of the record and the time."""

from datetime import datetime

from lifecycle.deletion import Deletion, Outcome
from lifecycle.errors import Refused
from lifecycle.states import State


def is_expired(deletion: Deletion, now: datetime) -> bool:
    return deletion.expires_at is not None and now >= deletion.expires_at


def is_restorable(deletion: Deletion, now: datetime) -> bool:
    return deletion.state is State.RETAINED and not is_expired(deletion, now)


def kept_files(deletion: Deletion) -> bool:
    """Whether it was purged and left files that an operator may still erase."""
    return deletion.state is State.PURGED and deletion.outcome is not Outcome.ERASED


def is_purge_eligible(deletion: Deletion, now: datetime) -> bool:
    if deletion.ordered_by:
        return deletion.state is State.RETAINED or kept_files(deletion)
    return deletion.state is State.RETAINED and is_expired(deletion, now)


def needs_purge_work(deletion: Deletion, now: datetime) -> bool:
    return deletion.state is State.PURGING or is_purge_eligible(deletion, now)


def guards_its_files(deletion: Deletion) -> bool:
    """Whether other tables' purges must spare what this one reaches."""
    if deletion.state in (State.ABORTED, State.RESTORED):
        return False  # It is a live table, and is spared as one.
    if deletion.state is State.PURGING:
        # Until the seal, the rename of a restore that was given up can still make it a live table.
        return not deletion.erases_files or (deletion.phase is None and deletion.restore_name is not None)
    return deletion.state is not State.PURGED or deletion.outcome is Outcome.FILES_KEPT


def require_restorable(deletion: Deletion, now: datetime) -> None:
    require_retained(deletion, "restored")
    if is_expired(deletion, now):
        raise Refused(
            f"{deletion} expired at {deletion.expires_at:%Y-%m-%d %H:%M:%S} UTC, so it cannot be restored. "
            f"Its purge has not begun, so you can first run: icebin extend {deletion.ref} --by 1d",
            code="expired",
        )


def require_retained(deletion: Deletion, in_order_to_be: str) -> None:
    cannot = f"so it cannot be {in_order_to_be}"
    match deletion.state:
        case State.PURGED:
            message = f"{deletion} was purged, {cannot}. See: icebin receipt {deletion.ref}"
        case State.PURGING:
            message = f"{deletion} is being purged, {cannot}. See: icebin show {deletion.ref}"
        case State.RESTORED:
            message = f"{deletion} was restored as {deletion.restore_target}, {cannot}. See: icebin list"
        case State.ABORTED:
            message = f"The drop of {deletion} never took effect, {cannot}. See: icebin show {deletion.ref}"
        case State.DROPPING | State.RESTORING:
            message = f"{deletion} is still {deletion.state}, {cannot} yet. See: icebin show {deletion.ref}"
        case State.RETAINED:
            return
    raise Refused(message, code=deletion.state.value)
