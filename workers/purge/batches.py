"""The files of the batch that a purge is deleting, so that any worker can count them if it is cut short."""

import orjson
import zstandard

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create, delete, update
from lifecycle.ledger.columns import key
from lifecycle.ledger.reading import Reader
from workers.purge.progress import Progress
from workers.storage.interface import StorageError
from workers.storage.router import Storage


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


def counted(ledger: Reader, storage: Storage, deletion: Deletion) -> Progress:
    """Return the deletion's progress with what is gone of its unfinished batch, if storage can tell."""
    progress = Progress.of(deletion)
    if (batch := progress.in_flight) is None or (stored := ledger.get(BatchFiles, deletion.id)) is None:
        return progress
    try:
        left = storage.find(orjson.loads(zstandard.decompress(stored.paths)))
    except StorageError:
        return progress
    gone = batch.files - len(left), max(batch.bytes - sum(file.size for file in left), 0)
    return progress.but(in_flight=batch.model_copy(update={"gone": gone}))
