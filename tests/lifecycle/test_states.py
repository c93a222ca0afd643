from itertools import product

import pytest

from lifecycle.deletion import Deletion, Outcome, transition
from lifecycle.ledger.changes import audit_note, create
from lifecycle.states import Event, IllegalTransition, State
from tests.support.records import DEADLINE, a_deletion

# Written out again, so that a change to the machine has to be made twice.
LEGAL = {
    ("dropping", "park"): "retained",
    ("dropping", "abort"): "aborted",
    ("aborted", "park"): "retained",
    ("dropping", "retry-drop"): "dropping",
    ("aborted", "retry-drop"): "dropping",
    ("retained", "begin-restore"): "restoring",
    ("retained", "restore"): "restored",
    ("retained", "begin-purge"): "purging",
    ("restoring", "give-up-restore"): "retained",
    ("restoring", "restore"): "restored",
    ("purging", "give-up-purge"): "retained",
    ("purging", "purge"): "purged",
    ("purged", "begin-purge"): "purging",
    ("purged", "begin-register"): "restoring",
    ("restoring", "give-up-register"): "purged",
    ("purged", "restore"): "restored",
}


@pytest.mark.parametrize(("state", "event"), [pair for pair in product(State, Event) if pair not in LEGAL])
def test_an_illegal_transition_is_refused(state, event):
    with pytest.raises(IllegalTransition, match=f"sales.orders is {state}"):
        transition(a_deletion(state), event, DEADLINE)


def test_each_legal_transition_is_stored(ledger):
    for (state, event), expected in LEGAL.items():
        before = ledger.write(create(a_deletion(State(state))) + audit_note("made", "test")).one(Deletion)
        ledger.write(
            transition(before, Event(event), DEADLINE, outcome=Outcome.ERASED) + audit_note("moved", "test")
        )
        after = ledger.current(before)
        assert (after.state, after.state_since) == (expected, DEADLINE)
        assert (after.closed_at is not None) == (expected in ("aborted", "restored", "purged"))
