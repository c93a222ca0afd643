"""The job state machine. Commands import it, so it imports nothing slow."""

from enum import StrEnum


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    BLOCKED = "blocked"
    FAILED = "failed"


class JobEvent(StrEnum):
    CLAIM = "claim"
    SUCCEED = "succeed"
    HAND_BACK = "hand-back"
    BLOCK = "block"
    FAIL = "fail"
    CANCEL = "cancel"
    REARM = "re-arm"


JOB_TRANSITIONS = {
    (JobState.PENDING, JobEvent.CLAIM): JobState.RUNNING,
    (JobState.PENDING, JobEvent.CANCEL): JobState.CANCELLED,
    (JobState.RUNNING, JobEvent.SUCCEED): JobState.SUCCEEDED,
    (JobState.RUNNING, JobEvent.HAND_BACK): JobState.PENDING,  # after a slice, or to back off
    (JobState.RUNNING, JobEvent.BLOCK): JobState.BLOCKED,
    (JobState.RUNNING, JobEvent.FAIL): JobState.FAILED,
    (JobState.RUNNING, JobEvent.CANCEL): JobState.CANCELLED,
    (JobState.BLOCKED, JobEvent.REARM): JobState.PENDING,
    (JobState.BLOCKED, JobEvent.CANCEL): JobState.CANCELLED,
    (JobState.FAILED, JobEvent.REARM): JobState.PENDING,
    (JobState.FAILED, JobEvent.CANCEL): JobState.CANCELLED,
}

FINISHED = frozenset({JobState.SUCCEEDED, JobState.CANCELLED})
STUCK = frozenset({JobState.BLOCKED, JobState.FAILED})
