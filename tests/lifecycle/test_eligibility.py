from datetime import timedelta

import pytest

from lifecycle.deletion import Outcome, Phase
from lifecycle.eligibility import is_purge_eligible, is_restorable, protects_its_files
from lifecycle.errors import Refused
from lifecycle.rules.choices import Files
from lifecycle.rules.policies import Policy
from lifecycle.rules.rulebook import Ruling
from lifecycle.service import deadlines, purges
from lifecycle.states import State
from tests.support.records import DEADLINE, INSTANT, NOON, a_deletion

NO_RULES = Ruling([], [], [])


def after(deletion, changes):
    [update] = changes.updates
    return deletion.changed(**update.values)


def order(deletion, now, ruling=NO_RULES, *, early=False, keep_files=False):
    return purges.decide_order(deletion, ruling, "admin", now, early=early, keep_files=keep_files)


@pytest.mark.parametrize(("now", "expired"), [(DEADLINE - INSTANT, False), (DEADLINE, True)])
def test_at_the_deadline_restorable_turns_into_eligible(now, expired):
    assert is_restorable(a_deletion(), now) is not expired
    assert is_purge_eligible(a_deletion(), now) is expired


@pytest.mark.parametrize("state", sorted(set(State) - {State.RETAINED}))
@pytest.mark.parametrize("ordered_by", [None, "admin"])
def test_only_a_retained_deletion_is_restorable_or_eligible(state, ordered_by):
    assert not is_restorable(a_deletion(state, ordered_by=ordered_by), NOON)
    assert not is_purge_eligible(a_deletion(state, ordered_by=ordered_by), DEADLINE)


def test_a_deletion_without_a_deadline_waits_for_an_operator():
    waiting, far = a_deletion(expires_at=None), NOON + timedelta(days=100_000)
    assert is_restorable(waiting, far)
    assert not is_purge_eligible(waiting, far)
    with pytest.raises(Refused, match="--early"):
        order(waiting, far)


def test_kept_files_go_only_on_an_order():
    kept = a_deletion(State.PURGED, outcome=Outcome.FILES_KEPT, erase_at_expiry=True)
    assert not is_purge_eligible(kept, DEADLINE)
    assert is_purge_eligible(after(kept, order(kept, DEADLINE)), DEADLINE)
    assert not order(kept, DEADLINE, keep_files=True)
    assert not order(a_deletion(State.PURGED), DEADLINE)


def test_an_order_needs_early_until_the_deadline():
    with pytest.raises(Refused, match="--early"):
        order(a_deletion(), DEADLINE - INSTANT)
    assert order(a_deletion(), DEADLINE)
    ordered = after(a_deletion(), order(a_deletion(), NOON, early=True))
    assert is_purge_eligible(ordered, NOON)
    assert ordered.erases_files


def test_an_extension_cancels_an_order_and_what_it_said_about_files():
    ordered = a_deletion(ordered_by="admin", ordered_erase=True)
    extended = after(ordered, deadlines.decide_extension(ordered, timedelta(days=1), "admin", NOON))
    assert not is_purge_eligible(extended, DEADLINE)
    assert not extended.erases_files


def test_an_extension_counts_from_the_later_of_the_deadline_and_now():
    day = timedelta(days=1)
    for now, expected in [(NOON, DEADLINE + day), (DEADLINE + 5 * day, DEADLINE + 6 * day)]:
        assert (
            after(a_deletion(), deadlines.decide_extension(a_deletion(), day, "admin", now)).expires_at
            == expected
        )


def test_a_policy_of_never_beats_an_order_to_erase():
    never = Ruling([Policy(id="keep", name="keep", files=Files.NEVER)], [], [])
    with pytest.raises(Refused, match="--keep-files"):
        order(a_deletion(), DEADLINE, never)
    assert order(a_deletion(), DEADLINE, never, keep_files=True)


def test_a_purge_that_began_without_a_plan_cannot_be_told_to_erase():
    with pytest.raises(Refused, match="files kept"):
        order(a_deletion(State.PURGING), DEADLINE)


@pytest.mark.parametrize(
    ("deletion", "guards"),
    [
        (a_deletion(State.DROPPING), True),
        (a_deletion(State.RETAINED, ordered_by="admin", ordered_erase=True), True),
        (a_deletion(State.RESTORING), True),
        (a_deletion(State.PURGING), True),
        (a_deletion(State.PURGING, erase_at_expiry=True, phase=Phase.SEALED), True),
        (a_deletion(State.PURGING, erase_at_expiry=True, phase=Phase.DROPPED), False),
        (a_deletion(State.PURGED, outcome=Outcome.FILES_KEPT), True),
        (a_deletion(State.PURGED), False),
    ],
)
def test_a_deletion_guards_its_files_unless_it_is_erasing_them(deletion, guards):
    assert protects_its_files(deletion) is guards
