"""Ids, names and values that may be absent, as a command shows them."""

from cli.client import Json
from lifecycle.names import dotted
from lifecycle.text import words
from lifecycle.text.words import exact, relative, seconds_until

NOTHING = "-"


def short_id(record: Json) -> str:
    return str(record["id"])[:12]


def name_of(record: Json) -> str:
    return dotted([*record["namespace"], record["name"]])


def is_ahead(timestamp: str | None) -> bool:
    return timestamp is not None and seconds_until(timestamp) > 0


def when(timestamp: str) -> str:
    return f"{relative(timestamp)} ({exact(timestamp)})"


def size(count: int | None) -> str:
    return NOTHING if count is None else words.size(count)


def number(count: int | None) -> str:
    return NOTHING if count is None else f"{count:,}"


def dropper(record: Json) -> str:
    return f"{record['deleted_by']}{'' if record['deleted_by_verified'] else ' (unverified)'}"


def erase_limit(record: Json) -> str | None:
    return f"{when(record['erase_by'])}, by policy {record['erase_policy']}" if record["erase_by"] else None
