"""What the pages call the things that the API answers with."""

import json
import re
from typing import Any, NamedTuple

from lifecycle.names import dotted
from lifecycle.text.words import seconds_until, span

Json = dict[str, Any]

_SOON_SECONDS = 86_400
_COMMAND = re.compile(r"(.*[.!?]) ([A-Z][^.]*): (icebin .*)", re.DOTALL)
_ACTIONS = {
    "drop.begun": "Drop requested",
    "restore.begun": "Restore requested",
    "restore.given-up": "Restore given up",
    "extended": "Deadline extended",
}
_TERMS = {
    "if-requested": "If the drop asked for it",
    "always": "Always",
    "never": "Never",
    "free": "Free for a new table",
    "reserved": "Reserved for it",
}
_IN_SUBJECT = ("namespace", "name", "kind", "uuid", "deletion_id")


class Label(NamedTuple):
    text: str
    # A class of the stylesheet.
    tone: str


def name_of(record: Json) -> str:
    return dotted([*record["namespace"], *filter(None, [record["name"]])])


def standing(deletion: Json) -> Label:
    if deletion["overdue"]:
        return Label("Overdue, held" if deletion["held"] else "Overdue", "bad")
    if deletion["held"] and deletion["state"] != "purged":
        return Label("Held" if deletion["state"] == "retained" else f"Held, {deletion['state']}", "held")
    match deletion["state"]:
        case "retained" if deletion["ordered_by"]:
            return Label("Purge ordered", "warn")
        case "retained":
            return Label("Restorable", "good") if deletion["restorable"] else Label("Expired", "warn")
        case "restored":
            return Label("Restored", "good")
        case "purged" | "aborted" as state:
            return Label(state.capitalize(), "plain")
    return Label(deletion["state"].capitalize(), "warn")


def time_left(deletion: Json) -> Label | None:
    """None where no clock is running, and its standing says more."""
    if standing(deletion).text != "Restorable":
        return None
    if deletion["purge_at"] is None:
        return Label("No deadline", "")
    seconds = max(seconds_until(deletion["purge_at"]), 0)
    return Label(span(seconds), "soon" if seconds < _SOON_SECONDS else "")


def action(name: str) -> str:
    return _ACTIONS.get(name) or re.sub(r"[.-]", " ", name).capitalize()


def term(value: str | bool) -> str:
    """What a policy says of one thing."""
    return "Yes" if value is True else _TERMS.get(str(value), str(value))


def particulars(entry: Json) -> dict[str, str]:
    """The rest of an audit entry's details."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in entry["details"].items()
        if name not in _IN_SUBJECT and value not in (None, "", [], {})
    }


def advice(message: str) -> tuple[str, ...]:
    """A message, and apart from it the purpose and the text of the command that it ends in, if it does."""
    return parts.groups() if (parts := _COMMAND.fullmatch(message)) else (message, "", "")
