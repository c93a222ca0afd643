"""A restore through the service alone. Only the set-up and the checks go through the gateway."""

from pathlib import Path

import pytest

from lifecycle.access.roles import ADMIN, Caller, Forbidden, Grant, Role
from lifecycle.errors import Refused
from lifecycle.names import TableName
from lifecycle.scopes import Scope
from lifecycle.service.restores import RestoreRequest, restore


def restore_by(stack, deletion_id, caller=ADMIN, **options):
    return restore(stack.runtime, caller, stack.deletion(deletion_id), RestoreRequest(**options))


@pytest.fixture
def table(stack):
    return stack.create("sales.orders")


@pytest.fixture
def dropped(stack, table):
    return stack.drop("sales.orders")


def test_a_table_comes_back_with_its_rows_and_a_second_restore_changes_nothing(stack, dropped):
    done = restore_by(stack, dropped)

    assert (done.result, done.deletion.state) == ("restored", "restored")
    assert done.target == TableName.parse("sales.orders")
    assert stack.rows("sales.orders") == [0, 1, 2]
    assert restore_by(stack, dropped).result == "already-restored"


def test_a_dry_run_names_what_it_would_replace_and_changes_nothing(stack, dropped):
    stack.create("sales.orders", rows=1)

    planned = restore_by(stack, dropped, on_conflict="replace", dry_run=True)

    assert (planned.result, planned.replaced.name) == ("would-restore", "orders")
    assert stack.deletion(dropped).state == "retained"
    assert stack.rows("sales.orders") == [0]


def test_a_taken_name_is_refused_skipped_or_replaced(stack, dropped):
    stack.create("sales.orders", rows=1)

    with pytest.raises(Refused, match="exists again"):
        restore_by(stack, dropped)
    assert restore_by(stack, dropped, on_conflict="skip").result == "skipped"
    assert stack.rows("sales.orders") == [0]

    replaced = restore_by(stack, dropped, on_conflict="replace").replaced
    assert stack.rows("sales.orders") == [0, 1, 2]
    restore_by(stack, replaced.id, new_name="newer")
    assert stack.rows("sales.newer") == [0]


def test_a_missing_namespace_is_made_again_with_a_warning(stack, dropped):
    stack.request("DELETE", "/v1/namespaces/sales").ok()

    [warning] = restore_by(stack, dropped).warnings

    assert "Namespace sales is created anew" in warning
    assert stack.rows("sales.orders") == [0, 1, 2]


def test_a_missing_data_file_is_reported(stack, table, dropped):
    [file] = Path(table.location().removeprefix("file://")).rglob("*.parquet")
    file.unlink()

    done = restore_by(stack, dropped)

    assert (done.result, done.inspection.damaged_files) == ("restored", 1)
    assert file.name in done.inspection.examples[0]


def test_a_table_that_lives_on_under_another_name_is_refused(stack, table):
    stack.register("sales.twin", table.metadata_location).ok()
    dropped = stack.drop("sales.orders")

    with pytest.raises(Refused, match=r"lives on as sales\.twin"):
        restore_by(stack, dropped)
    assert stack.deletion(dropped).state == "retained"


def test_a_purged_table_is_refused_even_from_a_record_that_was_read_before(stack, dropped):
    stale = stack.deletion(dropped)
    stack.purge(dropped)

    with pytest.raises(Refused):
        restore(stack.runtime, ADMIN, stale, RestoreRequest())
    assert not stack.exists("sales.orders")


@pytest.mark.parametrize(("scope", "new_name"), [("hr", None), ("sales", "hr.orders"), ("hr", "hr.orders")])
def test_the_caller_must_be_an_operator_of_both_names(stack, dropped, scope, new_name):
    caller = Caller("olga", (Grant(Role.OPERATOR, Scope(None, (scope,))),))

    with pytest.raises(Forbidden):
        restore_by(stack, dropped, caller, new_name=new_name)
    assert stack.deletion(dropped).state == "retained"
