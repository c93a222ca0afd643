"""Records which dropped tables the background could not read, so that operators can be told.

No purge goes by it: each reads those tables itself.
"""

from collections.abc import Iterable

from sqlmodel import SQLModel, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.columns import key_column
from lifecycle.ledger.statements import table_of
from lifecycle.ledger.store import Ledger
from lifecycle.references import index
from lifecycle.text.formatting import escape_unprintable

_MAX_CAUSE_LENGTH = 1000


class UnreadableDeletion(SQLModel, table=True):
    """A dropped table whose reach is not known, by its deletion's id."""

    __tablename__ = "unreadable_deletion"

    id: str = key_column()
    cause: str


def record_unreadable(ledger: Ledger, found: Iterable[tuple[Deletion, str]]) -> None:
    """Replace the record with these deletions and causes, unless it says the same already."""
    causes = {deletion.id: escape_unprintable(cause)[:_MAX_CAUSE_LENGTH] for deletion, cause in found}
    if causes != {row.id: row.cause for row in ledger.all(select(UnreadableDeletion))}:
        table = table_of(UnreadableDeletion)
        with index.writing(ledger) as connection:
            index.take_ticket(connection)
            connection.execute(table.delete())
            index.upsert(
                connection, table, [{"id": key, "cause": why} for key, why in causes.items()], "cause"
            )
