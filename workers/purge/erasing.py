"""Deleting a plan's files, leaves first, and making sure that they are gone."""

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import ChangeSet, update
from lifecycle.ledger.store import Moment
from workers.jobs.job import Job
from workers.planner.plan import EXAMPLES, Kept, Reason, kept
from workers.purge.control import Control, OutOfTime
from workers.purge.planning import Planned
from workers.purge.progress import Batch, Progress
from workers.storage.interface import Nature, StorageError
from workers.storage.router import Storage


def delete_files(control: Control, plan: Planned) -> Progress:
    """No file goes before all that it names is verified gone, so what is left can always be found again."""
    storage, progress = control.runtime.storage, control.progress
    limit = min(map(storage.batch_size_for, plan.summary.directories), default=1)
    started_at = progress.position
    while files := plan.spool.batch_after(progress.position, limit):
        advanced = progress.position > started_at
        if advanced and control.slice_is_over(plan.summary.seconds):
            _checkpoint(control, plan, progress, advanced)
            raise OutOfTime
        ranks, paths, sizes = zip(*files, strict=True)
        batch = Batch(rank=ranks[0], first=paths[0], last=paths[-1], files=len(paths), bytes=sum(sizes))
        _checkpoint(control, plan, progress.but(in_flight=batch, has_deleted=True), advanced)
        control.lease.check()
        _delete_verified(storage, paths)
        progress = progress.but(
            has_deleted=True,
            position=progress.position + batch.files,
            files_deleted=progress.files_deleted + batch.files,
            bytes_deleted=progress.bytes_deleted + batch.bytes,
        )
    _checkpoint(control, plan, progress, progress.position > started_at)
    return progress


def verify_and_tidy(control: Control, plan: Planned, progress: Progress) -> list[Kept]:
    """Remove the empty directories, and return all that was kept, with whatever has turned up meanwhile."""
    storage, summary = control.runtime.storage, plan.summary
    groups = {group.reason: group for group in summary.kept}
    late, examples = 0, list[str]()
    for directory in summary.swept:
        for files in storage.scan(directory):
            paths = [file.path for file in files if file.nature is not Nature.SPECIAL]
            late, examples = late + len(paths), (examples + paths)[:EXAMPLES]
    if late:
        groups[Reason.NEWER] = kept(Reason.NEWER, late, examples)
    if Reason.VERSIONS in groups:
        groups[Reason.VERSIONS] = groups[Reason.VERSIONS].model_copy(update={"files": progress.files_deleted})
    for directory in summary.directories:
        control.lease.check()
        storage.prune(directory, summary.spare)
    return list(groups.values())


def _checkpoint(control: Control, plan: Planned, progress: Progress, advanced: bool) -> None:
    def decide(moment: Moment, deletion: Deletion, job: Job) -> ChangeSet:
        plan.require_current(moment, deletion)
        saved = update(deletion, progress=progress.stored())
        return saved + update(job, tries=1) if advanced else saved

    control.write(decide)


def _delete_verified(storage: Storage, paths: tuple[str, ...]) -> None:
    storage.delete(paths)
    if left := storage.find(paths):
        raise StorageError(f"{len(left):,} deleted files are still there, such as {left[0].path}.")
