"""Exit statuses. Scripts rely on them, so they never change."""

from collections.abc import Iterable
from enum import IntEnum

from lifecycle.errors import BadInput, IcebinError, NotFound, Refused


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    PARTLY_DONE = 3
    NOT_FOUND = 10
    REFUSED = 11
    INTERRUPTED = 130


def status_of(error: IcebinError) -> Status:
    match error:
        case BadInput():
            return Status.USAGE
        case NotFound():
            return Status.NOT_FOUND
        case Refused():
            return Status.REFUSED
    return Status.FAILED


def overall(statuses: Iterable[Status]) -> Status:
    """The status of a command that worked on several things."""
    distinct = set(statuses) or {Status.DONE}
    if len(distinct) == 1:
        return distinct.pop()
    return Status.PARTLY_DONE if distinct & {Status.DONE, Status.PARTLY_DONE} else Status.FAILED
