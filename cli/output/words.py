"""Times, sizes, counts and names, as people read them."""

from datetime import UTC, datetime

from cli.client import Json
from lifecycle.names import dotted

NOTHING = "-"

_DAY = 86_400
# Each unit is used from two of it on: "in 47 hours" says more than "in 1 day".
_UNITS = (("year", 365 * _DAY), ("day", _DAY), ("hour", 3600), ("minute", 60))


def short_id(record: Json) -> str:
    return str(record["id"])[:12]


def name_of(record: Json) -> str:
    return dotted([*record["namespace"], record["name"]])


def relative(timestamp: str) -> str:
    """Rounded down, so that a deadline is never nearer than it reads."""
    ahead = (datetime.fromisoformat(timestamp) - datetime.now(UTC)).total_seconds()
    seconds = int(abs(ahead))
    if not seconds:
        return "just now" if ahead <= 0 else "now"
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    span = plural(seconds // length, unit)
    return f"in {span}" if ahead > 0 else f"{span} ago"


def is_ahead(timestamp: str | None) -> bool:
    return timestamp is not None and datetime.fromisoformat(timestamp) > datetime.now(UTC)


def exact(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def when(timestamp: str) -> str:
    return f"{relative(timestamp)} ({exact(timestamp)})"


def size(count: int | None) -> str:
    if count is None:
        return NOTHING
    amount, units = float(count), ["kB", "MB", "GB", "TB", "PB", "EB"]
    if amount < 1000:
        return f"{count} B"
    while (amount := amount / 1000) >= 999.95 and len(units) > 1:
        del units[0]
    return f"{amount:.1f} {units[0]}"


def number(count: int | None) -> str:
    return NOTHING if count is None else f"{count:,}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
