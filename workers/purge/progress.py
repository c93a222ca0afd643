"""How far a purge has got. It is stored on the deletion, so it outlives any job, worker and spool."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel

from lifecycle.deletion import Deletion
from workers.planner.plan import Plan


class Stop(StrEnum):
    """What can stop a purge before its end."""

    HOLD = "held"
    MINIMUM = "minimum"
    PAUSE = "paused"
    KEEP_FILES = "keep-files"
    ERROR = "error"
    CRASH = "crash"


class Batch(BaseModel):
    """A run of a plan's files, described so that it can be recognised in a later plan."""

    rank: int
    first: str
    last: str
    files: int
    bytes: int
    # The number and size of the table's files within the run that stay. A later plan may decide otherwise.
    kept: tuple[int, int] = (0, 0)
    # The number and size of its files that were found gone after the purge had stopped.
    gone: tuple[int, int] | None = None


class Progress(BaseModel):
    started_at: datetime | None = None
    plan: Plan | None = None
    # The job and arming that the plan was made for, and the attempt whose spool holds its files.
    planned_for: str | None = None
    planned_in: int = 0
    planned_at: datetime | None = None
    # Up to this revision of the ledger, no table has arrived that points into the plan's directories.
    clear_up_to: int = 0
    # The plan's files up to this position are verified gone.
    position: int = 0
    # Recorded before its deletes are sent: after a crash, storage cannot tell who deleted what.
    in_flight: Batch | None = None
    files_deleted: int = 0
    bytes_deleted: int = 0
    files_total: int = 0
    # Stays set when the files that a purge kept are erased later, and the counts start again.
    has_deleted: bool = False
    # What it is stopped by now, and all that has stopped it so far.
    stopped_by: Stop | None = None
    stops: list[Stop] = []
    # The closed deletions whose kept files it has set out to delete.
    taken_over: list[str] = []
    # The size of each of a view's metadata files, before the upstream was asked to drop it.
    view_files: dict[str, int] | None = None
    # The deletion's fields that beginning the purge changed. None if the purge cannot be given up.
    before: dict[str, Any] | None = None

    @classmethod
    def of(cls, deletion: Deletion) -> Self:
        return cls.model_validate(deletion.progress)

    @property
    def erased(self) -> tuple[int, int]:
        """The number and size of the files that are known to be gone, an unfinished batch's included."""
        files, size = (self.in_flight and self.in_flight.gone) or (0, 0)
        return self.files_deleted + files, self.bytes_deleted + size

    @property
    def files_in_flight(self) -> int:
        """How many more files may be gone: those of a batch that is neither finished nor counted."""
        return self.in_flight.files if self.in_flight and self.in_flight.gone is None else 0

    def stopped(self, cause: Stop) -> Self:
        return self.but(stopped_by=cause, stops=list(dict.fromkeys([*self.stops, cause])))

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
