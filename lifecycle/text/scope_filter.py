"""What is said of one table's purge can name others, which a caller with a scope must not learn of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Both are hashed into copies of receipts, which no longer verify against the log if either is reworded.
ABOUT_OTHERS = "This is on account of other tables."
_WITHHELD = f"{ABOUT_OTHERS} Someone whose role has no scope can see more."


@contextmanager
def about_other_tables() -> Iterator[None]:
    """Marks the message of whatever goes wrong inside."""
    try:
        yield
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str) and ABOUT_OTHERS not in error.args[0]:
            error.args = (f"{ABOUT_OTHERS} {error}",)
        raise


def without_other_tables(document: Any) -> Any:
    """Of JSON that may hold a marked message, or the account of what a purge kept."""
    match document:
        case str() if ABOUT_OTHERS in document:
            return _WITHHELD
        case list():
            return list(map(without_other_tables, document))
        case dict():
            shown = {name: without_other_tables(value) for name, value in document.items()}
            return shown | {"tables": []} if "reason" in shown and "tables" in shown else shown
    return document
