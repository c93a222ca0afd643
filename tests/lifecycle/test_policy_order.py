from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.policies import DroppedName, Files, Policy, PolicyName
from lifecycle.policy_changes import PolicyChange
from lifecycle.policy_order import in_safe_order
from lifecycle.terms import resolve

NAMESPACES = [(), ("a",), ("a", "b")]
NAMES = [PolicyName(name, None, namespace) for name in "pq" for namespace in NAMESPACES]
DAYS = st.sampled_from([None, timedelta(days=1), timedelta(days=10), timedelta(days=100)])
FIELDS = st.fixed_dictionaries(
    {
        "retain": DAYS,
        "minimum": DAYS,
        "erase_within": DAYS,
        "files": st.sampled_from([None, *Files]),
        "dropped_name": st.sampled_from([None, *DroppedName]),
        "protected": st.booleans(),
    }
)
SETUPS = st.dictionaries(st.sampled_from(NAMES), FIELDS)


def policy(named, **fields):
    return Policy(id=named.id, **vars(named), **fields)


def protection(policies, namespace):
    """Of each kind; more is safer."""
    terms = resolve([p for p in policies.values() if p and namespace[: len(p.namespace)] == p.namespace])
    return (
        terms.retain.value,
        terms.minimum.value if terms.minimum else timedelta(0),
        terms.erase_within.value if terms.erase_within else timedelta.max,
        -[*Files].index(terms.files.value),
        terms.dropped_name.value is DroppedName.RESERVED,
        terms.protected.value,
    )


@settings(max_examples=300)
@given(SETUPS, SETUPS)
def test_no_step_leaves_a_table_less_protected_than_both_before_and_after(old, new):
    old, new = ({named: policy(named, **fields) for named, fields in each.items()} for each in (old, new))
    state = dict(old)
    for step in in_safe_order(list(filter(None, (PolicyChange(old.get(n), new.get(n)) for n in NAMES)))):
        assert not PolicyChange(step.before, state.get(step.policy.named))
        state[step.policy.named] = step.after
        for namespace in NAMESPACES:
            for was, now, will_be in zip(
                *(protection(each, namespace) for each in (old, state, new)), strict=True
            ):
                assert now >= min(was, will_be)
    assert not any(PolicyChange(state.get(named), new.get(named)) for named in NAMES)


def test_a_change_on_which_no_other_bears_is_one_step():
    mixed = {"retain": timedelta(days=10), "erase_within": timedelta(days=30)}
    changes = [PolicyChange(None, policy(PolicyName("p", None, (level,)), **mixed)) for level in "ab"]
    assert len(in_safe_order(changes)) == 2


def test_a_locked_policy_starts_erasing_only_once_a_new_minimum_is_in_place():
    locked = policy(NAMES[1], protected=True, locked=True)
    erasing = PolicyChange(locked, locked.changed(erase_within=timedelta(days=1)))
    keeping = PolicyChange(None, policy(NAMES[0], minimum=timedelta(days=100)))
    assert in_safe_order([erasing, keeping]) == [keeping, erasing]
