from datetime import timedelta
from itertools import permutations

import pytest

from lifecycle.names import TableName
from lifecycle.policies import Files, Policy, resolve

ORDERS = TableName(("sales", "eu"), "orders")


def policy(days=None, name="p", **values):
    return Policy(id=name, name=name, retain_ms=None if days is None else days * 86_400_000, **values)


def days_kept(*policies, asked=None):
    [terms] = {resolve(order, "prod", ORDERS, asked) for order in permutations(policies)}
    return terms.retain.days


def test_without_a_policy_a_table_stays_a_week_and_its_files_go_only_if_asked():
    terms = resolve([], "prod", ORDERS, None)
    assert (terms.retain, terms.erases(True), terms.erases(False)) == (timedelta(days=7), True, False)


def test_the_most_specific_policy_sets_the_window():
    ladder = [
        policy(50),
        policy(40, warehouse="prod"),
        policy(30, namespace=("sales",)),
        policy(20, namespace=("sales", "eu")),
        policy(10, namespace=("sales", "eu"), match="ord*"),
        policy(0, namespace=("sales", "eu"), match="orders"),
    ]
    assert [days_kept(*ladder[:n]) for n in range(1, 7)] == [50, 40, 30, 20, 10, 0]


@pytest.mark.parametrize(
    "scope",
    [{"warehouse": "test"}, {"namespace": ("sale",)}, {"namespace": ("sales.eu",)}, {"match": "order"}],
)
def test_a_policy_for_something_else_does_not_apply(scope):
    assert days_kept(policy(1, **scope)) == 7


def test_among_equals_the_more_cautious_wins():
    assert days_kept(policy(1, "a"), policy(9, "b")) == 9
    equals = [policy(files=files) for files in Files]
    assert {resolve(order, "prod", ORDERS, None).files for order in permutations(equals)} == {Files.NEVER}


def test_each_field_is_resolved_on_its_own():
    terms = resolve(
        [policy(3, "wide"), policy(namespace=("sales",), files=Files.ALWAYS)], "prod", ORDERS, None
    )
    assert (terms.retain.days, terms.policy, terms.erases(False)) == (3, "wide", True)


def test_a_tables_own_wish_can_only_lengthen_its_window():
    assert days_kept(policy(5), asked=timedelta(days=9)) == 9
    assert days_kept(policy(5), asked=timedelta(0)) == 5
