"""Which damage in another table a purge overlooks, and the setting that makes it overlook more."""

from collections.abc import Sequence

from lifecycle.deletion import Deletion, Phase
from lifecycle.iceberg.reader import Forgive, anything, in_dropped_table, in_other_table
from lifecycle.names import TableName
from lifecycle.settings.model import StorageSettings
from lifecycle.states import State
from lifecycle.storage.router import Storage


def is_excused(settings: StorageSettings, other: TableName | Deletion) -> bool:
    """A name also covers its dropped generations, so that dropping an excused table changes nothing."""
    names = [str(other), other.id, other.ref] if isinstance(other, Deletion) else [str(other)]
    return any(name in settings.excused for name in names)


def has_left_the_catalog(deletion: Deletion) -> bool:
    """Anyone may have changed or cleaned up such a table's files since."""
    return deletion.state is State.PURGED or deletion.phase is Phase.DROPPED


def forgiveness_for(settings: StorageSettings, other: TableName | Deletion) -> Forgive:
    if is_excused(settings, other):
        return anything
    if isinstance(other, Deletion):
        return anything if has_left_the_catalog(other) else in_dropped_table
    return in_other_table


def may_write_in_roots(storage: Storage, writes: Sequence[str]) -> bool:
    return not writes or any(map(storage.in_roots, writes))
