"""What keeps a query quick when it has to look at every deletion in a large bin."""

from sqlalchemy import ColumnElement, Index
from sqlmodel import col

from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.ledger.statements import table_of
from lifecycle.queries.lookup import lies_in

OPEN = col(Deletion.closed_at).is_(None)

# All that such a query reads. Without it SQLite fetches each row by way of another index, in no useful order.
_COVERED = (
    "namespace",
    "name",
    "kind",
    "warehouse",
    "held",
    "due_at",
    "bytes",
    "deleted_by",
    "deleted_at",
    "id",
    "closed_at",
)
Index("deletion_open_in_brief", *table_of(Deletion).c[_COVERED], sqlite_where=OPEN).ddl_if(dialect="sqlite")


def visible_to(caller: Caller) -> ColumnElement[bool]:
    return lies_in(caller.scopes(Right.VIEW))
