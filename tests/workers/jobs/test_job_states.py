from datetime import timedelta
from itertools import product

import pytest

from lifecycle.states import IllegalTransition
from tests.support.records import NOON
from workers.jobs.decisions import backoff
from workers.jobs.job import Job, move_job
from workers.jobs.states import JobEvent, JobState

# Written out again, so that a change to the machine has to be made twice.
LEGAL = {
    ("pending", "claim"): "running",
    ("pending", "cancel"): "cancelled",
    ("running", "succeed"): "succeeded",
    ("running", "hand-back"): "pending",
    ("running", "block"): "blocked",
    ("running", "fail"): "failed",
    ("running", "cancel"): "cancelled",
    ("blocked", "re-arm"): "pending",
    ("blocked", "cancel"): "cancelled",
    ("failed", "re-arm"): "pending",
    ("failed", "cancel"): "cancelled",
}


@pytest.mark.parametrize(("state", "event"), list(product(JobState, JobEvent)))
def test_a_job_makes_the_legal_transitions_and_no_other(state, event):
    job = Job(id="j", deletion_id="d", state=state, created_at=NOON, due_at=NOON, armed_revision=0)
    if (state, event) in LEGAL:
        [update] = move_job(job, event, NOON).updates
        assert update.values["state"] == LEGAL[state, event]
    else:
        with pytest.raises(IllegalTransition, match=f"is {state}"):
            move_job(job, event, NOON)


def test_backoff_doubles_with_jitter_up_to_a_ceiling():
    first = timedelta(seconds=4)
    spans = [
        [backoff(tries, first, chance).total_seconds() for chance in (0, 1)] for tries in (1, 2, 3, 1000)
    ]
    assert spans == [[2, 4], [4, 8], [8, 16], [450, 900]]
