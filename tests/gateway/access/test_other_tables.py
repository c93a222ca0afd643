"""A field, and not a sentence, decides which texts are withheld from a caller with a scope."""

import json
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.errors import Refused
from lifecycle.ledger import schema
from lifecycle.ledger.changes import audit_note, update
from lifecycle.ledger.hash_chain import scoped_copy, verify_chain, verify_receipt
from lifecycle.ledger.store import Ledger
from lifecycle.settings.model import JobSettings
from lifecycle.text.scope_filter import ABOUT_OTHERS, about_other_tables, is_about_other_tables
from tests.gateway.access.callers import holding
from tests.upgrade import snapshots
from workers.jobs import decisions
from workers.jobs.job import Job
from workers.jobs.lease import Lease
from workers.purge.progress import Progress
from workers.purge.receipt import receipts_of

WITHHELD = f"{ABOUT_OTHERS} Someone whose role has no scope can see more."
RELEASE = Path(snapshots.__file__).parent / "releases/3f1ad49/sqlite/state/home/ledger.db.sql"


@pytest.fixture
def without_the_sentence(monkeypatch):
    for module in ("lifecycle.text.scope_filter", "workers.planner.planner", "workers.purge.receipt"):
        monkeypatch.setattr(f"{module}.ABOUT_OTHERS", "Reworded.")


def scoped(stack, role="admin"):
    return holding(stack, role, namespaces=["sales"])


def errors_shown(call, deletion_id):
    """Return the message and the field of each record that tells of the blocked purge."""
    job = call("GET", f"/deletions/{deletion_id}").ok()["job"]
    [listed] = call("GET", "/jobs").ok()["jobs"]
    history = call("GET", f"/deletions/{deletion_id}/history").ok()
    [blocked] = [entry["details"] for entry in history if entry["action"] == "job.blocked"]
    records = [(job, "error"), (listed, "error"), (blocked, "why")]
    return [(record[name], record["about_other_tables"]) for record, name in records]


def test_the_field_reaches_answers_jobs_and_audit_entries_and_alone_withholds(stack, without_the_sentence):
    stack.create("sales.orders")
    manifests = Path(stack.create("secret.damaged").current_snapshot().manifest_list.removeprefix("file://"))
    whole = manifests.read_bytes()
    manifests.write_bytes(b"garbage")
    deletion_id = stack.drop("sales.orders")
    plan = ("POST", f"/deletions/{deletion_id}/purge", {"early": True, "dry_run": True})
    error = stack.api(*plan).error
    assert ("secret" in error["message"], error["about_other_tables"]) == (True, True)
    assert scoped(stack)(*plan).error["message"] == WITHHELD

    stack.order_purge(deletion_id).ok()
    stack.work()
    assert {("secret" in text, field) for text, field in errors_shown(stack.api, deletion_id)} == {
        (True, True)
    }
    for role in ("admin", "viewer"):
        assert set(errors_shown(scoped(stack, role), deletion_id)) == {(WITHHELD, True)}
    [entry] = scoped(stack)("GET", "/audit?action=job.blocked").ok()["audit"]
    assert entry["details"]["why"] == WITHHELD

    manifests.write_bytes(whole)
    job = stack.api("POST", f"/jobs/{stack.job(deletion_id).id}/retry", {}).ok()
    assert (job["error"], job["about_other_tables"]) == (None, False)


def test_an_error_that_is_tried_again_is_withheld_whatever_its_type(stack, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error", "/lake/secret/file")

    stack.create("sales.orders")
    deletion_id = stack.drop("sales.orders")
    monkeypatch.setattr("workers.planner.planner.Planner._guard_other_tables", fail)
    stack.order_purge(deletion_id).ok()
    stack.work()
    assert "secret" in stack.job(deletion_id).error
    job = scoped(stack)("GET", f"/deletions/{deletion_id}").ok()["job"]
    assert (job["state"], job["error"]) == ("pending", WITHHELD)


def test_an_error_that_quotes_a_marked_one_is_marked():
    with pytest.raises(Refused) as raised:
        try:
            with about_other_tables(), about_other_tables():
                raise ValueError("secret.twin")
        except ValueError as error:
            raise Refused(str(error)) from None
    assert (str(raised.value), is_about_other_tables(raised.value)) == (f"{ABOUT_OTHERS} secret.twin", True)
    assert not is_about_other_tables(Refused(ABOUT_OTHERS))


def test_the_field_alone_withholds_the_notes_of_plans_and_receipts(stack, without_the_sentence):
    stack.register("secret.twin", stack.create("sales.orders").metadata_location).ok()
    deletion_id, caller = stack.drop("sales.orders"), scoped(stack)
    plan = caller("POST", f"/deletions/{deletion_id}/purge", {"early": True, "dry_run": True}).ok()
    receipt = stack.purge(deletion_id)
    assert ("secret" in receipt["notes"][0], receipt["notes_about_other_tables"]) == (True, [0])
    copy = caller("GET", f"/deletions/{deletion_id}/receipt").ok()
    [entry] = caller("GET", "/audit?action=purged").ok()["audit"]
    for shown in (plan, copy, entry["details"]):
        assert (shown["notes"], "secret" in json.dumps(shown)) == ([WITHHELD], False)
    verify_chain(stack.api("GET", "/audit/export").ok()["lines"], receipt=verify_receipt(json.dumps(copy)))


@pytest.mark.parametrize(("first", "second"), [("sales.t", "secret.t"), ("secret.t", "sales.t")])
def test_neither_receipt_of_a_takeover_names_the_other_table(stack, without_the_sentence, first, second):
    location = stack.create(first).metadata_location
    ids = {first: stack.drop(first)}
    stack.purge(ids[first], keep_files=True)
    stack.register(second, location).ok()
    ids[second] = stack.drop(second)
    stack.purge(ids[second])
    path = f"/deletions/{ids['sales.t']}/receipt"
    assert "secret" in " ".join(stack.api("GET", path).ok()["notes"])
    assert "secret" not in " ".join(scoped(stack)("GET", path).ok()["notes"])


def test_a_users_own_text_that_holds_the_sentence_is_shown(stack):
    stack.create("sales.orders")
    caller = scoped(stack)
    hold = {"target": "sales.orders", "case": "A", "reason": ABOUT_OTHERS}
    placed = caller("POST", "/holds", hold).ok()
    assert placed["reason"] == ABOUT_OTHERS
    caller("POST", f"/holds/{placed['id']}/release", {"reason": ABOUT_OTHERS}).ok()
    assert b"can see more" not in caller("GET", "/audit").body
    receipt = stack.purge(stack.drop("sales.orders")) | {"name": ABOUT_OTHERS}
    assert scoped_copy(receipt) is None


def test_an_older_audit_entry_is_withheld_by_its_sentence(stack):
    stack.create("sales.orders")
    deletion_id = stack.drop("sales.orders")
    older = {"warehouse": "default", "namespace": ["sales"], "why": f"KeyError: {ABOUT_OTHERS} secret"}
    for action in ("job.blocked", "job.failed"):
        stack.runtime.ledger.write(audit_note(action, "icebin", deletion_id, **older))
    history = f"/deletions/{deletion_id}/history"
    for role, path in (("admin", "/audit"), ("admin", history), ("viewer", history)):
        body = scoped(stack, role)("GET", path).body.decode()
        assert (body.count(WITHHELD), "secret" in body) == (2, False)


def test_the_notes_of_an_older_plan_stay_withheld_in_a_later_dry_run_and_receipt(stack):
    stack.create("sales.orders")
    deletion_id, caller, ledger = stack.drop("sales.orders"), scoped(stack), stack.runtime.ledger
    older = {"has_deleted": True, "plan": {"id": "p", "notes": ["Plain.", f"{ABOUT_OTHERS} secret"]}}
    ledger.write(update(ledger.get(Deletion, deletion_id), progress=older) + audit_note("test", "test"))
    order = {"early": True, "keep_files": True, "dry_run": True}
    plan = caller("POST", f"/deletions/{deletion_id}/purge", order).ok()
    stack.purge(deletion_id, keep_files=True)
    copy = caller("GET", f"/deletions/{deletion_id}/receipt").ok()
    assert plan["notes"] == copy["notes"] == ["Plain.", WITHHELD]


@pytest.fixture
def released(tmp_path):
    """The first release's ledger, upgraded, in which one job's error was about other tables."""
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as database:
        database.executescript(RELEASE.read_text())
        database.execute("UPDATE purge_job SET error = 'Plain.'")
        database.execute("UPDATE purge_job SET error = ? WHERE rowid = 1", [f"Error: {ABOUT_OTHERS} secret"])
        database.commit()
    with closing(Ledger(f"sqlite:///{tmp_path}/ledger.db")) as ledger:
        schema.upgrade(ledger)
        yield ledger


def test_the_upgrade_marks_the_releases_job_errors(released):
    jobs = released.all(select(Job))
    assert {("secret" in job.error, job.about_other_tables) for job in jobs} == {(True, True), (False, False)}


def test_the_copy_of_a_released_receipt_has_the_hash_that_the_release_gave_it(released):
    [deletion] = released.all(select(Deletion).where(Deletion.name == "partial"))
    [receipt] = receipts_of(released, deletion)
    copy = scoped_copy(receipt.model_dump(mode="json"))
    assert (copy["notes"], copy["hash"]) == (
        [WITHHELD],
        "169823a991386fdac3c6672ee7a243db432e98945c3943d3d89c4e2dea780a81",
    )
    assert Progress.of(deletion).plan.notes_about_other_tables == [0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_released_function_still_goes_by_the_sentence():
    from lifecycle.discretion import without_other_tables

    assert without_other_tables({"any": [f"{ABOUT_OTHERS} secret"]}) == {"any": [WITHHELD]}


@pytest.mark.parametrize("end", [decisions.block, partial(decisions.back_off, settings=JobSettings())])
def test_a_job_that_is_ended_with_the_released_arguments_is_withheld_by_its_sentence(stack, end):
    stack.create("sales.orders")
    deletion_id, ledger = stack.drop("sales.orders"), stack.runtime.ledger
    stack.order_purge(deletion_id).ok()
    lease = Lease.acquire(ledger, stack.job(deletion_id).id, JobSettings().lease)
    lease.transact(lambda moment, job: end(moment, job, f"{ABOUT_OTHERS} secret"))
    assert "secret" in stack.job(deletion_id).error
    for path in ("/jobs", "/audit"):
        assert b"secret" not in scoped(stack)("GET", path).body
