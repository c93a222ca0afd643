from datetime import timedelta
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.ledger.changes import AuditedRefusal
from lifecycle.names import TableName
from lifecycle.rules.assessment import apply_ruling
from lifecycle.rules.choices import DroppedName, Files
from lifecycle.rules.policies import Policy
from lifecycle.rules.policy_changes import PolicyChange, require_lock_allows
from lifecycle.rules.rulebook import Rulebook
from lifecycle.rules.subjects import Subject
from tests.support.records import NOON, a_deletion

ORDERS = Subject("prod", "p", TableName(("sales", "eu"), "orders"))
DAY = timedelta(days=1)
NARROW = {"namespace": ("sales", "eu"), "match": "orders"}


def policy(days=None, name="p", **values):
    described = f"{name} {days} {values}"
    return Policy(id=described, name=name, retain=None if days is None else days * DAY, **values)


def ruling(*policies):
    return Rulebook(policies, [], frozenset()).ruling(ORDERS)


def terms(*policies):
    first, *others = [ruling(*order).terms for order in permutations(policies)]
    assert all(other == first for other in others)
    return first


def days_kept(*policies):
    return terms(*policies).retain.value.days


def test_without_a_policy_a_table_stays_a_week_and_its_files_go_only_if_asked():
    assert (days_kept(), terms().erases(True), terms().erases(False)) == (7, True, False)


def test_the_most_specific_policy_sets_the_window():
    ladder = [
        policy(50),
        policy(40, warehouse="prod"),
        policy(30, namespace=("sales",)),
        policy(20, namespace=("sales", "eu")),
        policy(10, namespace=("sales", "eu"), match="ord*"),
        policy(0, **NARROW),
    ]
    assert [days_kept(*ladder[:n]) for n in range(1, 7)] == [50, 40, 30, 20, 10, 0]


@pytest.mark.parametrize(
    "scope",
    [{"warehouse": "test"}, {"namespace": ("sale",)}, {"namespace": ("sales.eu",)}, {"match": "order"}],
)
def test_a_policy_for_something_else_does_not_apply(scope):
    found = terms(policy(1, minimum=DAY, protected=True, **scope))
    assert (found.retain.value.days, found.minimum, found.protected.value) == (7, None, False)


@pytest.mark.parametrize("scope", [{"namespace": ("Sales",)}, {"match": "ORD*"}])
def test_in_another_letter_case_a_policy_protects_and_never_destroys(scope):
    found = terms(policy(1, minimum=DAY, protected=True, erase_within=DAY, files=Files.ALWAYS, **scope))
    assert (found.minimum.value, found.protected.value) == (DAY, True)
    assert (found.retain.value.days, found.erase_within, found.erases(False)) == (7, None, False)


def test_among_equals_the_more_cautious_wins():
    assert days_kept(policy(1, "a"), policy(9, "b")) == 9
    assert terms(*(policy(files=files) for files in Files)).files.value is Files.NEVER
    assert terms(*(policy(dropped_name=use) for use in DroppedName)).dropped_name.value == "reserved"


def test_each_field_is_resolved_on_its_own():
    found = terms(policy(3, "wide"), policy(namespace=("sales",), files=Files.ALWAYS))
    assert (found.retain.value.days, found.retain.policy.name, found.erases(False)) == (3, "wide", True)


def test_the_longest_minimum_and_the_shortest_erase_within_count_however_broad():
    found = terms(
        policy(minimum=9 * DAY, erase_within=20 * DAY, protected=True),
        policy(minimum=DAY, erase_within=90 * DAY, **NARROW),
    )
    assert (found.minimum.value.days, found.erase_within.value.days, found.protected.value) == (9, 20, True)
    assert found.conflicts() == []


def test_a_minimum_beats_erase_within_and_the_conflict_is_told():
    found = ruling(policy(name="books", minimum=9 * DAY), policy(name="privacy", erase_within=DAY))
    assert apply_ruling(found, a_deletion(), NOON).purge_at == NOON + 9 * DAY
    [conflict] = found.terms.conflicts()
    assert "books" in conflict and "privacy" in conflict


def test_erase_within_starts_the_purge_early_enough_and_erases_unasked():
    deletion = apply_ruling(ruling(policy(erase_within=2 * DAY, files=Files.NEVER)), a_deletion(), NOON)
    assert deletion.erase_by == NOON + 2 * DAY
    assert deletion.erase_by - timedelta(hours=1) <= deletion.purge_at < deletion.erase_by
    assert deletion.erases_files


def test_erase_within_does_not_make_a_table_of_unknown_origin_expire():
    assert apply_ruling(ruling(policy(erase_within=DAY)), a_deletion(expires_at=None), NOON).purge_at is None


durations = st.none() | st.integers(0, 4).map(DAY.__mul__)
fields = {
    "retain": durations,
    "minimum": durations,
    "erase_within": durations,
    "files": st.none() | st.sampled_from(Files),
    "dropped_name": st.none() | st.sampled_from(DroppedName),
    "protected": st.booleans(),
    "locked": st.booleans(),
    "match": st.sampled_from(["*", "ord*", "other"]),
}


def fate(*policies):
    """Of a table that is dropped under them."""
    found = ruling(*policies)
    said = found.terms
    dropped = a_deletion(expires_at=NOON + said.retain.value, erase_at_expiry=said.erases(False))
    return apply_ruling(found, dropped, NOON), said


@settings(max_examples=400)
@given(
    st.fixed_dictionaries(fields), st.fixed_dictionaries({}, optional=fields), st.fixed_dictionaries(fields)
)
def test_no_allowed_change_and_no_other_policy_weakens_a_locked_one(said, edits, narrower):
    before = Policy(id="a", name="a", **(said | {"locked": True, "match": "ord*"}))
    after = before.changed(**edits)
    try:
        require_lock_allows(PolicyChange(before, after), "someone")
    except AuditedRefusal:
        after = before
    deletion, found = fate(after, Policy(id="b", name="b", namespace=("sales", "eu"), **narrower))
    assert deletion.purge_at >= NOON + max(before.window or 0 * DAY, before.minimum or 0 * DAY)
    assert found.protected.value or not before.protected
    assert found.dropped_name.value == "reserved" or before.dropped_name != "reserved"
    if before.withholds_erasure:
        assert not deletion.erases_files
    if before.erase_within is not None:
        assert deletion.erase_by <= NOON + before.erase_within


def test_a_locked_policy_can_be_tightened_and_described():
    before = policy(3, minimum=DAY, erase_within=90 * DAY, match="a*", locked=True)
    tighter = {
        "retain": 4 * DAY,
        "minimum": 2 * DAY,
        "erase_within": 30 * DAY,
        "match": "*",
        "protected": True,
    }
    require_lock_allows(PolicyChange(before, before.changed(description="Books", **tighter)), "someone")
    with pytest.raises(AuditedRefusal, match="remove it"):
        require_lock_allows(PolicyChange(before, None), "someone")
