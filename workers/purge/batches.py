"""The files of the batch that a purge is deleting, so that any worker can count them if it is cut short."""

from contextlib import suppress

import orjson
import zstandard

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create, delete, update
from lifecycle.ledger.columns import key
from lifecycle.ledger.reading import Reader
from lifecycle.storage.interface import StorageError
from lifecycle.storage.router import Storage
from workers.purge.progress import Progress


class BatchFiles(Row, table=True):
    """A row of its own, since a deletion is read far more often than a batch is counted."""

    __tablename__ = "purge_batch"

    # That of the deletion.
    id: str = key()
    paths: bytes


def pack(paths: list[str]) -> bytes:
    """Compress the paths for `store`, which runs under the ledger's lock."""
    return zstandard.compress(orjson.dumps(paths), level=1)


def store(ledger: Reader, deletion: Deletion, packed: bytes | None) -> ChangeSet:
    """Replace the deletion's stored batch, or with None remove it."""
    stored = ledger.get(BatchFiles, deletion.id)
    if packed is None:
        return delete(stored) if stored else NOTHING
    return update(stored, paths=packed) if stored else create(BatchFiles(id=deletion.id, paths=packed))


def count_gone(ledger: Reader, storage: Storage, deletion: Deletion) -> tuple[int, int] | None:
    """Ask storage for the number and size of what is gone of the unfinished batch. None if none is stored."""
    batch = Progress.of(deletion).in_flight
    if batch is None or (stored := ledger.get(BatchFiles, deletion.id)) is None:
        return None
    left = storage.find(orjson.loads(zstandard.decompress(stored.paths)))
    return batch.files - len(left), max(batch.bytes - sum(file.size for file in left), 0)


def counted(ledger: Reader, storage: Storage, deletion: Deletion) -> Progress:
    """Return the deletion's progress with what is gone of its unfinished batch, if storage can tell."""
    progress = Progress.of(deletion)
    with suppress(StorageError):
        if progress.in_flight and (gone := count_gone(ledger, storage, deletion)):
            return progress.but(in_flight=progress.in_flight.model_copy(update={"gone": gone}))
    return progress
