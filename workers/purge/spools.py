"""Where a worker keeps its plans' spools, and when they are cleared away."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lifecycle.runtime import Runtime
from lifecycle.storage.interface import StorageError
from workers.jobs.job import Job
from workers.jobs.states import JobState
from workers.planner.spool import Spool


def spool_file(runtime: Runtime, job: Job, attempt: int) -> Path:
    """Named for the attempt that made it, so a worker that wakes after losing its lease harms no other."""
    return _folder(runtime) / f"{job.id}.{attempt}"


@contextmanager
def open_spool(file: Path, *, new: bool) -> Iterator[Spool]:
    try:
        with closing(Spool(file, new=new)) as spool:
            yield spool
    except sqlite3.OperationalError as error:
        raise StorageError(f"Cannot keep the plan's list of files in {file.parent}: {error}.") from None


@contextmanager
def scratch_spool() -> Iterator[Spool]:
    with (
        tempfile.TemporaryDirectory(prefix="icebin-plan-") as folder,
        open_spool(Path(folder) / "spool", new=True) as spool,
    ):
        yield spool


def remove_spools(runtime: Runtime, job: Job) -> None:
    """Those of this attempt and of earlier ones."""
    for file in _folder(runtime).glob(f"{job.id}.*"):
        if int(file.suffix[1:]) <= job.attempt:
            file.unlink(missing_ok=True)


def remove_stale_spools(runtime: Runtime) -> None:
    """Those whose job was finished by a worker on another machine, or lost."""
    for file in _folder(runtime).glob("?" * 32 + ".[0-9]*"):
        job = runtime.ledger.get(Job, file.stem)
        if job is None or job.state not in (JobState.PENDING, JobState.RUNNING):
            file.unlink(missing_ok=True)


def _folder(runtime: Runtime) -> Path:
    folder = runtime.settings.home / "spool"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
