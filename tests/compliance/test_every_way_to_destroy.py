"""Whatever is tried through Icebin, a table under a hold or a minimum keeps every file."""

from uuid import uuid4

import pytest

from lifecycle.ledger.changes import NOTHING
from tests.support.stack import table_path

NAME = "finance.eu.books"
GUARDS = {
    "held table": lambda lake: lake.hold(NAME),
    "held namespace": lambda lake: lake.hold("finance"),
    "minimum": lambda lake: lake.policy("seven", namespace="finance", match="book*", minimum="7y"),
}
REGISTER = "/v1/namespaces/finance%1Feu/register"


@pytest.fixture(params=GUARDS)
def table(lake, request):
    """Everything else about it asks for its files to go at once."""
    for namespace in (["finance"], ["tmp"]):
        lake.request("POST", "/v1/namespaces", {"namespace": namespace}).ok()
    lake.policy("hasty", retain="0", files="always").ok()
    built = lake.live(NAME, "books")
    GUARDS[request.param](lake).ok()
    built.why = "minimum" if request.param == "minimum" else "held"
    return built


def refusals(lake, verb):
    return [details["why"] for details in lake.audited(f"{verb}.refused")]


def assert_it_survives(lake, table, deletion):
    """Expiry, and each kind of order from an admin."""
    lake.tick_after(days=2000)
    for order in ({}, {"keep_files": True}):
        assert lake.order_purge(deletion, **order).error["type"] == table.why
    lake.tick()
    assert refusals(lake, "purge")[-2:] == [table.why] * 2
    lake.restore(deletion, **{"as": "tmp.back"}).ok()
    lake.assert_whole("tmp.back", table)


def test_expiry_and_an_early_purge(lake, table):
    assert_it_survives(lake, table, lake.drop(NAME, purge=True))


def test_renaming_it_away_twice_and_then_dropping_it(lake, table):
    lake.rename(NAME, "tmp.one").ok()
    lake.rename("tmp.one", "tmp.two").ok()
    assert_it_survives(lake, table, lake.drop("tmp.two", purge=True))


def test_restoring_it_elsewhere_and_dropping_it_again(lake, table):
    lake.restore(lake.drop(NAME), **{"as": "tmp.laundered"}).ok()
    assert_it_survives(lake, table, lake.drop("tmp.laundered", purge=True))


def test_dropping_its_namespace(lake, table):
    deletion = lake.drop(NAME, purge=True)
    for namespace in ("finance%1Feu", "finance"):
        lake.request("DELETE", f"/v1/namespaces/{namespace}").ok()
    assert_it_survives(lake, table, deletion)


def test_replacing_it_by_a_restore(lake, table):
    lake.policy("slow", namespace="tmp", retain="1d").ok()
    other = lake.dropped(lake.build("other"), "tmp.other")
    replaced = lake.restore(other, **{"as": NAME, "on_conflict": "replace"}).ok()["replaced"]
    assert_it_survives(lake, table, replaced["id"])


@pytest.mark.parametrize("renamed", [False, True])
def test_unregistering_overwriting_or_reidentifying_it(lake, table, renamed):
    name = "finance.eu.other" if renamed else NAME
    if renamed:
        lake.rename(NAME, name).ok()
    overwrite = {"name": name.split(".")[-1], "metadata-location": lake.build("x").metadata_location}
    new_uuid = {"requirements": [], "updates": [{"action": "assign-uuid", "uuid": str(uuid4())}]}
    identifier = {"namespace": ["finance", "eu"], "name": overwrite["name"]}
    answers = [
        lake.request("POST", f"{table_path(name)}/unregister"),
        lake.request("POST", REGISTER, overwrite | {"overwrite": True}),
        lake.request("POST", table_path(name), new_uuid),
        lake.request(
            "POST", "/v1/transactions/commit", {"table-changes": [new_uuid | {"identifier": identifier}]}
        ),
    ]
    assert [(a.status, a.error["type"]) for a in answers] == [(403, "ForbiddenException")] * 4
    assert not any("ACME" in answer.error["message"] for answer in answers)
    audited = [why for verb in ("unregister", "overwrite", "commit") for why in refusals(lake, verb)]
    assert audited == [table.why] * 4
    lake.assert_whole(name, table)


@pytest.mark.parametrize("dropped_first", [False, True])
def test_purging_a_twin_that_shares_its_files(lake, table, dropped_first):
    twin = lake.dropped(table, "tmp.twin", purge=True)
    deletion = dropped_first and lake.drop(NAME, purge=True)
    lake.order_purge(twin)
    lake.tick_after(days=30)
    assert set(table.files) <= lake.files()
    if dropped_first:
        assert_it_survives(lake, table, deletion)
    else:
        lake.assert_whole(NAME, table)


def test_an_erase_within_of_a_narrower_policy(lake, table):
    lake.policy("privacy", namespace="finance.eu", match="books", erase_within="1s").ok()
    deletion = lake.drop(NAME)
    with lake.later(seconds=2):
        lake.tick()
        assert lake.show(deletion)["overdue"]
    assert [details["why"] for details in lake.audited("erase.overdue")] == [table.why]
    assert_it_survives(lake, table, deletion)


def test_a_guard_that_comes_after_the_order_calls_it_off_for_good(lake):
    table = lake.build("t")
    deletion = lake.dropped(table)
    lake.order_purge(deletion).ok()
    lake.release(lake.hold(deletion).ok())
    lake.tick()
    assert (lake.show(deletion)["state"], lake.files()) == ("retained", set(table.files))
    assert lake.audited("purge.called-off")


def test_the_worker_does_not_trust_what_the_record_says_of_holds(lake, monkeypatch):
    monkeypatch.setattr("lifecycle.service.holds.start_reassessment", lambda *_: NOTHING)
    table = lake.build("t")
    deletion = lake.dropped(table)
    lake.order_purge(deletion).ok()
    lake.hold(deletion).ok()
    assert not lake.deletion(deletion).held
    lake.work()
    assert (lake.job(deletion).state, lake.files()) == ("cancelled", set(table.files))
