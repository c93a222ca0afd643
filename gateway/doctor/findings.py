"""What a check has to say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import StrEnum

# An HTTP date is whole seconds, so less than this cannot be told from none.
_NOTABLE_SKEW_SECONDS = 5
# A lease of the default length has run out by the time it is taken.
_HARMFUL_SKEW_SECONDS = 30


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    status: Verdict
    message: str
    fix: str | None = None


Findings = Iterator[Finding]


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Findings]
    # For an error that it does not catch, and for running out of time.
    fix: str
    # What it makes and removes again, and so may leave if it is cut short.
    probe: str | None = None


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def skipped(message: str) -> Finding:
    return Finding(Verdict.SKIPPED, message)


def warning(message: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, message, fix)


def failed(message: str, fix: str) -> Finding:
    return Finding(Verdict.FAILED, message, fix)


def sentence(error: object) -> str:
    return f"{str(error).rstrip('.')}."


def clock_finding(whose: str, theirs: datetime, asked: datetime, answered: datetime) -> Finding:
    """Their clock was read at some time between our asking and their answer."""
    ahead, behind = (theirs - answered).total_seconds(), (asked - theirs).total_seconds()
    if (skew := max(ahead, behind)) <= _NOTABLE_SKEW_SECONDS:
        return ok(f"In step with {whose}.")
    return Finding(
        Verdict.FAILED if skew > _HARMFUL_SKEW_SECONDS else Verdict.WARNING,
        f"The clock of {whose} is {skew:,.0f} s {'ahead' if ahead > 0 else 'behind'}.",
        "Run NTP on both machines. Deadlines, leases and the age of files are all read from clocks.",
    )


def http_clock_finding(whose: str, date: str | None, asked: datetime, answered: datetime) -> Finding:
    try:
        theirs = parsedate_to_datetime(date or "")
    except ValueError:
        return skipped(f"The answers of {whose} carry no date.")
    return clock_finding(whose, theirs.replace(tzinfo=theirs.tzinfo or UTC), asked, answered)
