"""What the receipt says when a purge leaves a table's files where they are."""

from collections.abc import Callable
from itertools import chain

from lifecycle.deletion import ENTRY_REMOVED, Deletion
from lifecycle.locations import outermost, parent
from lifecycle.names import Kind
from workers.planner.plan import EXAMPLES, Kept, Reason, kept
from workers.purge.progress import Progress
from workers.reading import TableReader, anything
from workers.storage.interface import Nature, StorageError
from workers.storage.router import Storage


def account_for_files(
    storage: Storage, deletion: Deletion, pulse: Callable[[], None]
) -> tuple[list[Kept], list[str]]:
    """Reads no table's metadata, because this is also how one that cannot be planned leaves the bin."""
    if deletion.kind is Kind.VIEW:
        return _left_of_view(storage, deletion, pulse)
    if deletion.kind is not Kind.TABLE:
        return [], []
    notes = [f"The table was damaged: {deletion.damage}."] if deletion.damage else []
    if unsure := Progress.of(deletion).files_in_flight:
        notes.append(f"Up to {unsure:,} more files were deleted by an attempt that did not finish.")
    try:
        files, examples = _count(storage, outermost(storage.resolve(deletion.directories)), pulse)
    except StorageError:
        files, examples = deletion.files or 0, deletion.directories[:EXAMPLES]
        notes.append("Its directories could not be listed, so the count is that of its last snapshot.")
    return [kept(_reason(deletion), files, examples)], notes


def _reason(deletion: Deletion) -> Reason:
    if not deletion.erasure_is_asked_for:
        return Reason.KEEP_FILES if deletion.ordered_by else Reason.NOT_REQUESTED
    return Reason.DAMAGED if deletion.damage == ENTRY_REMOVED else Reason.BRANCHES


def _left_of_view(
    storage: Storage, deletion: Deletion, pulse: Callable[[], None]
) -> tuple[list[Kept], list[str]]:
    """Dropping its entry removes all of its metadata files, the newest or none, as the upstream sees fit."""
    if deletion.metadata_location is None:
        return [], []
    reader, left = TableReader(storage, anything), []
    directory = parent(storage.resolve([deletion.metadata_location])[0])
    try:
        for file in chain.from_iterable(storage.scan(directory)):
            pulse()
            is_metadata = ".metadata.json" in file.path and file.nature is not Nature.SPECIAL
            if is_metadata and deletion.uuid and reader.view_uuid(file.path) == deletion.uuid:
                left.append(file.path)
    except StorageError:
        return [kept(Reason.VIEW, 0, [directory])], [
            "Its directory could not be listed, so files may remain."
        ]
    return [kept(Reason.VIEW, len(left), sorted(left)[:EXAMPLES])] if left else [], []


def _count(storage: Storage, directories: list[str], pulse: Callable[[], None]) -> tuple[int, list[str]]:
    count, examples = 0, list[str]()
    for directory in directories:
        for files in storage.scan(directory):
            pulse()
            count, examples = (
                count + len(files),
                (examples + [file.path for file in files[:EXAMPLES]])[:EXAMPLES],
            )
    return count, examples
