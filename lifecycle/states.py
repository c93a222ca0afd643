"""The deletion state machine."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

from lifecycle.errors import Refused

S = TypeVar("S", bound=StrEnum)
E = TypeVar("E", bound=StrEnum)


class State(StrEnum):
    DROPPING = "dropping"
    RETAINED = "retained"
    ABORTED = "aborted"
    RESTORING = "restoring"
    RESTORED = "restored"
    PURGING = "purging"
    PURGED = "purged"


class Event(StrEnum):
    RETRY_DROP = "retry-drop"
    PARK = "park"
    ABORT = "abort"
    BEGIN_RESTORE = "begin-restore"
    GIVE_UP_RESTORE = "give-up-restore"
    RESTORE = "restore"
    BEGIN_REGISTER = "begin-register"
    GIVE_UP_REGISTER = "give-up-register"
    BEGIN_PURGE = "begin-purge"
    GIVE_UP_PURGE = "give-up-purge"
    PURGE = "purge"


TRANSITIONS = {
    (State.DROPPING, Event.PARK): State.RETAINED,
    (State.DROPPING, Event.ABORT): State.ABORTED,
    (State.ABORTED, Event.PARK): State.RETAINED,  # the rename landed after it was given up
    (State.DROPPING, Event.RETRY_DROP): State.DROPPING,  # a repeat with the same key takes over
    (State.ABORTED, Event.RETRY_DROP): State.DROPPING,
    (State.RETAINED, Event.BEGIN_RESTORE): State.RESTORING,
    (State.RESTORING, Event.GIVE_UP_RESTORE): State.RETAINED,
    (State.RESTORING, Event.RESTORE): State.RESTORED,
    (State.RETAINED, Event.RESTORE): State.RESTORED,  # the rename landed after it was given up
    (State.RETAINED, Event.BEGIN_PURGE): State.PURGING,
    (State.PURGING, Event.GIVE_UP_PURGE): State.RETAINED,  # blocked while the upstream still has the entry
    (State.PURGING, Event.PURGE): State.PURGED,
    (State.PURGED, Event.BEGIN_PURGE): State.PURGING,  # what a purge kept is erased after all
    (State.PURGED, Event.BEGIN_REGISTER): State.RESTORING,  # a restore from the files that a purge kept
    (State.RESTORING, Event.GIVE_UP_REGISTER): State.PURGED,
    (State.PURGED, Event.RESTORE): State.RESTORED,  # the register landed after it was given up
}

CLOSED = frozenset({State.ABORTED, State.RESTORED, State.PURGED})
# The states of a drop that is not known to have taken effect.
UNSETTLED = (State.DROPPING, State.ABORTED)


class IllegalTransition(Refused):
    code = "illegal-transition"


def next_state(transitions: Mapping[tuple[S, E], S], state: S, event: E, subject: str) -> S:
    """Return the state that `event` leads to. Raise if the table has no such transition."""
    if (state, event) not in transitions:
        raise IllegalTransition(f"{subject} is {state}, which does not allow '{event}'.")
    return transitions[state, event]
