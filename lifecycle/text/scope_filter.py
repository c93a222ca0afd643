"""Withholds the names of other tables, which a purge's messages can hold, from a caller with a scope.

A record says in a field which of its texts may name them: `about_other_tables` for the message of an error,
a job or an audit entry, and `notes_about_other_tables` for the notes of a plan or a receipt.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Both are hashed into copies of receipts, which no longer verify against the log if either is reworded.
ABOUT_OTHERS = "This is on account of other tables."
_WITHHELD = f"{ABOUT_OTHERS} Someone whose role has no scope can see more."

# True on an exception, or on a JSON object, whose message may name other tables.
ERROR_FIELD = "about_other_tables"
# The positions in `notes` of those that may.
NOTES_FIELD = "notes_about_other_tables"
# What the message is called in an answer's error, in a job, and in an audit entry.
_MESSAGE_FIELDS = ("message", "error", "why")


@contextmanager
def about_other_tables() -> Iterator[None]:
    """Mark any error raised inside as one that may name other tables, and say so in its message."""
    try:
        yield
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str) and ERROR_FIELD not in vars(error):
            error.args = (f"{ABOUT_OTHERS} {error}",)
        vars(error)[ERROR_FIELD] = True
        raise


def is_about_other_tables(error: BaseException | None) -> bool:
    """Tell whether an error is marked, or was raised in handling one that is, which it may well quote."""
    seen = set()
    while error is not None and id(error) not in seen:
        if ERROR_FIELD in vars(error):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def withhold_other_tables(document: Any) -> Any:
    """Return JSON without the texts that its fields mark, or the tables for which a purge kept files."""
    if isinstance(document, list):
        return list(map(withhold_other_tables, document))
    if not isinstance(document, dict):
        return document
    if _is_older_record(document):
        return withhold_in_older_record(document)
    shown = {name: withhold_other_tables(value) for name, value in document.items()}
    if shown.get(ERROR_FIELD) is True:
        shown |= {name: _WITHHELD for name in _MESSAGE_FIELDS if shown.get(name)}
    if isinstance(marked := shown.get(NOTES_FIELD), list) and isinstance(notes := shown.get("notes"), list):
        shown["notes"] = [_WITHHELD if position in marked else note for position, note in enumerate(notes)]
    if "reason" in shown and isinstance(shown.get("tables"), list):
        shown["tables"] = []
    return shown


def withhold_in_older_record(document: Any) -> Any:
    """Withhold every text that holds the sentence `ABOUT_OTHERS`, and the tables for which files were kept.

    The first release marked its records only with that sentence, and audit entries cannot be rewritten.
    What this returns for a receipt is hashed in copies that auditors hold, so it must never change.
    """
    match document:
        case str() if ABOUT_OTHERS in document:
            return _WITHHELD
        case list():
            return list(map(withhold_in_older_record, document))
        case dict():
            shown = {name: withhold_in_older_record(value) for name, value in document.items()}
            return shown | {"tables": []} if "reason" in shown and "tables" in shown else shown
    return document


def _is_older_record(document: dict[str, Any]) -> bool:
    """Tell whether this is a receipt, or the audit entry of a stuck job, that lacks its field."""
    match document:
        case {"action": "job.blocked" | "job.failed", "details": dict(details)}:
            return ERROR_FIELD not in details
        case {"purged_at": _, "notes": _}:
            return document.get(NOTES_FIELD) is None
    return False
