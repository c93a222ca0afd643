"""A table, live or dropped, as holds and policies see it."""

from dataclasses import dataclass
from typing import Self

from lifecycle.deletion import Deletion
from lifecycle.names import Kind, Namespace, TableName, fold


@dataclass(frozen=True)
class Subject:
    warehouse: str
    prefix: str
    table: TableName
    uuid: str | None = None
    deletion_id: str | None = None

    @classmethod
    def of(cls, deletion: Deletion) -> Self:
        # A namespace comes under what covers all the tables in it.
        table = TableName(deletion.table.levels, "") if deletion.kind is Kind.NAMESPACE else deletion.table
        return cls(deletion.warehouse, deletion.prefix, table, deletion.uuid, deletion.id)

    @property
    def folded(self) -> Namespace:
        return fold(self.table.levels)
