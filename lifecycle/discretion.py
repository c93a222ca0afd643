"""What is said of one table's purge can name others, which a caller with a scope must not learn of."""

from collections.abc import Iterator
from contextlib import contextmanager

ABOUT_OTHERS = "This is on account of other tables."


@contextmanager
def about_other_tables() -> Iterator[None]:
    """Marks the message of whatever goes wrong inside."""
    try:
        yield
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str) and ABOUT_OTHERS not in error.args[0]:
            error.args = (f"{ABOUT_OTHERS} {error}",)
        raise
