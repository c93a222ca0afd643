"""Excuses: the parts of the catalog that do not block other tables' purges when they cannot be read."""

from dataclasses import dataclass
from typing import Self

from lifecycle.deletion import Deletion
from lifecycle.ledger.transaction import Reader
from lifecycle.names import Namespace, TableName
from lifecycle.settings.model import StorageSettings


@dataclass(frozen=True)
class Excuses:
    """All that is excused at one moment."""

    # From `storage.excused`: names of tables, and ids of deletions.
    names: frozenset[str]

    @classmethod
    def load(cls, ledger: Reader, settings: StorageSettings) -> Self:
        return cls(frozenset(settings.excused))

    def covers_table(self, prefix: str, table: TableName) -> bool:
        """Tell whether this live table is excused."""
        return str(table) in self.names

    def covers_deletion(self, deletion: Deletion) -> bool:
        """Tell whether this dropped table is excused. A table's name covers its dropped generations too."""
        return not self.names.isdisjoint([str(deletion), deletion.id, deletion.ref])

    def covers_namespace(self, prefix: str, namespace: Namespace) -> bool:
        """Tell whether this namespace is excused, so that it need not be listed."""
        return False

    def covers_path(self, path: str) -> bool:
        """Tell whether this file lies in an excused bucket."""
        return False
