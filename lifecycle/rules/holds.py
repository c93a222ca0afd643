"""The record of a legal hold. While one covers a deletion, no purge of it begins or goes on.

`lifecycle.service.holds` places and releases them.
"""

from datetime import datetime
from typing import ClassVar

from sqlalchemy import Index
from sqlmodel import col, select

from lifecycle.ledger.changes import Row
from lifecycle.ledger.columns import (
    added_flag_column,
    enum_column,
    key_column,
    namespace_column,
    partial_index,
)
from lifecycle.ledger.transaction import Reader
from lifecycle.names import Namespace, dotted
from lifecycle.rules.choices import Held
from lifecycle.scopes import Scope


class Hold(Row, table=True):
    """A legal hold on a deletion, a table's name or a namespace. Its row stays after the release."""

    __tablename__ = "hold"
    __table_args__ = (
        Index("hold_by_time", "placed_at", "id"),
        partial_index("hold_in_force", "placed_at", "id", where="released_at IS NULL"),
    )
    audited: ClassVar[bool] = True
    seldom_changes: ClassVar[bool] = True

    id: str = key_column()
    case: str
    reason: str
    kind: Held = enum_column(Held)
    warehouse: str
    # Holds go by this, since the name of a warehouse depends on the settings.
    prefix: str
    namespace: Namespace = namespace_column()
    name: str | None = None
    deletion_id: str | None = None
    # Of the table that was live when it was placed.
    uuid: str | None = None
    # Whether it also keeps the history of the live tables that it covers. See `lifecycle.rules.history`.
    keep_snapshots: bool = added_flag_column()
    placed_at: datetime
    placed_by: str
    released_at: datetime | None = None
    released_by: str | None = None
    release_reason: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.warehouse, self.namespace)

    @property
    def target(self) -> str:
        return dotted(self.namespace if self.name is None else (*self.namespace, self.name))


def holds_in_force(ledger: Reader) -> list[Hold]:
    """List the holds that are not released, oldest first."""
    query = select(Hold).where(col(Hold.released_at).is_(None))
    return ledger.all(query.order_by(col(Hold.placed_at), col(Hold.id)))
