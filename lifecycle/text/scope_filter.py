"""Withholds the names of other tables, which a purge's messages can hold, from a caller with a scope."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Both are hashed into copies of receipts, which no longer verify against the log if either is reworded.
ABOUT_OTHERS = "This is on account of other tables."
_WITHHELD = f"{ABOUT_OTHERS} Someone whose role has no scope can see more."


@contextmanager
def about_other_tables() -> Iterator[None]:
    """Mark the message of any error raised inside as one that may name other tables."""
    try:
        yield
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str) and ABOUT_OTHERS not in error.args[0]:
            error.args = (f"{ABOUT_OTHERS} {error}",)
        raise


def without_other_tables(document: Any) -> Any:
    """Return JSON without its marked messages, and without the tables for which files were kept."""
    match document:
        case str() if ABOUT_OTHERS in document:
            return _WITHHELD
        case list():
            return list(map(without_other_tables, document))
        case dict():
            shown = {name: without_other_tables(value) for name, value in document.items()}
            return shown | {"tables": []} if "reason" in shown and "tables" in shown else shown
    return document
