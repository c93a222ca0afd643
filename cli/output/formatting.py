"""Ids, names and values that may be absent, as a command shows them."""

from cli.client import Json
from lifecycle.names import dotted
from lifecycle.text import formatting
from lifecycle.text.formatting import format_relative, format_timestamp, seconds_until

EMPTY_CELL = "-"


def short_id(record: Json) -> str:
    return str(record["id"])[:12]


def name_of(record: Json) -> str:
    return dotted([*record["namespace"], record["name"]])


def is_future(timestamp: str | None) -> bool:
    return timestamp is not None and seconds_until(timestamp) > 0


def format_time(timestamp: str) -> str:
    return f"{format_relative(timestamp)} ({format_timestamp(timestamp)})"


def format_size(count: int | None) -> str:
    return EMPTY_CELL if count is None else formatting.format_size(count)


def format_count(count: int | None) -> str:
    return EMPTY_CELL if count is None else f"{count:,}"


def format_deleted_by(record: Json) -> str:
    return f"{record['deleted_by']}{'' if record['deleted_by_verified'] else ' (unverified)'}"


def format_erase_by(record: Json) -> str | None:
    return (
        f"{format_time(record['erase_by'])}, by policy {record['erase_policy']}"
        if record["erase_by"]
        else None
    )
