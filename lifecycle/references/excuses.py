"""Excuses: the parts of the catalog that do not block other tables' purges when they cannot be read."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import ClassVar, Self

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import Row, id_from
from lifecycle.ledger.columns import enum_column, key_column, namespace_column
from lifecycle.ledger.transaction import Reader
from lifecycle.names import Namespace, TableName, dotted
from lifecycle.settings.model import StorageSettings
from lifecycle.text.locations import canonical


class ExcuseKind(StrEnum):
    TABLE = "table"
    NAMESPACE = "namespace"
    BUCKET = "bucket"
    # The listing of one warehouse's outermost namespaces.
    TOP_LEVEL = "top-level"


class Excuse(Row, table=True):
    """An admin's decision that a part of the catalog or storage may be unreadable without blocking purges."""

    __tablename__ = "excuse"
    audited: ClassVar[bool] = True
    seldom_changes: ClassVar[bool] = True

    id: str = key_column()
    kind: ExcuseKind = enum_column(ExcuseKind)
    # Both None if it applies in every warehouse.
    warehouse: str | None = None
    prefix: str | None = None
    namespace: Namespace = namespace_column(default=())
    name: str | None = None
    # Such as `s3://archive/`.
    bucket: str | None = None
    reason: str
    added_at: datetime
    added_by: str

    @property
    def target(self) -> str:
        """Return the name of what is excused, as people write it."""
        if self.kind is ExcuseKind.TOP_LEVEL:
            return self.warehouse or ""
        return self.bucket or dotted([*self.namespace, *filter(None, [self.name])])

    @property
    def key(self) -> str:
        """Return a value that two excuses share only if they cover the same."""
        return id_from(self.kind, self.prefix, self.namespace, self.name, self.bucket)


@dataclass(frozen=True)
class Excuses:
    """All that is excused at one moment. Names match exactly, since a wider match would risk more."""

    # From `storage.excused`: names of tables, and ids of deletions.
    names: frozenset[str]
    # From the ledger, oldest first.
    stored: tuple[Excuse, ...] = ()

    @classmethod
    def load(cls, ledger: Reader, settings: StorageSettings) -> Self:
        return cls(frozenset(settings.excused), ledger.cached(_read_stored))

    @cached_property
    def digest(self) -> str:
        """Return a value that changes whenever what is excused does."""
        return id_from(sorted(self.names), sorted(excuse.key for excuse in self.stored))

    def covers_table(self, prefix: str, table: TableName) -> bool:
        """Tell whether this live table is excused, by its name or by a namespace above it."""
        return (
            str(table) in self.names
            or self._has(ExcuseKind.TABLE, prefix, table.namespace, table.name)
            or self.covers_namespace(prefix, table.namespace)
        )

    def covers_deletion(self, deletion: Deletion) -> bool:
        """Tell whether this dropped table is excused. A table's name covers its dropped generations too."""
        is_named = not self.names.isdisjoint([str(deletion), deletion.id, deletion.ref])
        return is_named or self.covers_table(deletion.prefix, deletion.table)

    def covers_namespace(self, prefix: str, namespace: Namespace) -> bool:
        """Tell whether this namespace or one above it is excused, so that it need not be listed.

        The empty one is a warehouse's top level. Its excuse covers nothing below it.
        """
        if not namespace:
            return self._has(ExcuseKind.TOP_LEVEL, prefix, (), None)
        depths = range(1, len(namespace) + 1)
        return any(self._has(ExcuseKind.NAMESPACE, prefix, namespace[:depth], None) for depth in depths)

    def covers_path(self, path: str) -> bool:
        """Tell whether this file or directory lies in an excused bucket."""
        return f"{canonical(path)}/".startswith(self._buckets)

    def _has(self, kind: ExcuseKind, prefix: str, namespace: Namespace, name: str | None) -> bool:
        return any((kind, each, namespace, name) in self._targets for each in (None, prefix))

    @cached_property
    def _targets(self) -> frozenset[tuple[ExcuseKind, str | None, Namespace, str | None]]:
        return frozenset((each.kind, each.prefix, each.namespace, each.name) for each in self.stored)

    @cached_property
    def _buckets(self) -> tuple[str, ...]:
        return tuple(excuse.bucket for excuse in self.stored if excuse.bucket)


def _read_stored(ledger: Reader) -> tuple[Excuse, ...]:
    return tuple(ledger.all(select(Excuse).order_by(col(Excuse.added_at), col(Excuse.id))))
