"""What the receipt says when a purge leaves a table's files where they are."""

from collections.abc import Callable
from itertools import chain

from lifecycle.deletion import ENTRY_REMOVED, Deletion
from lifecycle.iceberg.reader import TableReader, anything
from lifecycle.names import Kind
from lifecycle.storage.interface import Nature, StorageError, StoredFile
from lifecycle.storage.router import Storage
from lifecycle.text.locations import outermost, parent
from workers.planner.plan import EXAMPLES, Kept, Reason, kept
from workers.purge.progress import Progress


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
    copies, notes_of_plan = _copies_of_erased_files(Progress.of(deletion))
    return [kept(_reason(deletion), files, examples), *copies], notes + notes_of_plan


def _copies_of_erased_files(progress: Progress) -> tuple[list[Kept], list[str]]:
    """Repeat what the plan said of replicas and old versions, if some of its files have gone."""
    if not progress.plan or not progress.has_deleted:
        return [], []
    copies = [group for group in progress.plan.kept if group.reason in (Reason.REPLICAS, Reason.VERSIONS)]
    return copies, progress.plan.notes


def _reason(deletion: Deletion) -> Reason:
    if not deletion.erasure_is_asked_for:
        return Reason.KEEP_FILES if deletion.ordered_by else Reason.NOT_REQUESTED
    return Reason.DAMAGED if deletion.damage == ENTRY_REMOVED else Reason.BRANCHES


def view_files(storage: Storage, view: Deletion, pulse: Callable[[], None]) -> list[StoredFile] | None:
    """List the view's metadata files that are in storage. None if its directory cannot be listed."""
    if view.metadata_location is None:
        return []
    reader, found = TableReader(storage, anything), []
    try:
        for file in chain.from_iterable(storage.scan(_directory_of(storage, view.metadata_location))):
            pulse()
            is_metadata = ".metadata.json" in file.path and file.nature is not Nature.SPECIAL
            if is_metadata and view.uuid and reader.view_uuid(file.path) == view.uuid:
                found.append(file)
    except StorageError:
        return None
    return found


def _left_of_view(
    storage: Storage, deletion: Deletion, pulse: Callable[[], None]
) -> tuple[list[Kept], list[str]]:
    """Account for what the upstream has left: all of the metadata files, all but the newest, or none."""
    if (left := view_files(storage, deletion, pulse)) is None:
        directory = _directory_of(storage, deletion.metadata_location or "")
        return [kept(Reason.VIEW, 0, [directory])], [
            "Its directory could not be listed, so files may remain."
        ]
    return [kept(Reason.VIEW, len(left), sorted(file.path for file in left)[:EXAMPLES])] if left else [], []


def _directory_of(storage: Storage, location: str) -> str:
    return parent(storage.resolve([location])[0])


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
