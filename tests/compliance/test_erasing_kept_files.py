"""A later erase-within reaches the files that a purge has kept, but only once someone has consented."""

import pytest

from tests.workers.purge.lake import kept


@pytest.fixture
def table(lake):
    return lake.build("t")


@pytest.fixture
def closed(lake, table):
    deletion = lake.dropped(table, "crm.t")
    lake.purge(deletion, keep_files=True)
    return deletion


def erase_within(lake, span="30d", **order):
    return lake.policy(namespace="crm", erase_within=span, **{"confirmed": True} | order)


def outcomes(lake):
    return [receipt["outcome"] for receipt in lake.audited("purged")]


def test_it_previews_asks_and_erases_them_at_the_limit(lake, table, closed):
    lake.purge(lake.dropped(other := lake.build("other"), "hr.t"), keep_files=True)
    effects = erase_within(lake, dry_run=True).ok()["effects"]
    assert [(e["id"], e["effects"], e["erases_files"]) for e in effects["examples"]] == [
        (closed, ["sooner", "erased"], True)
    ]
    assert (effects["at_once"], effects["unprotected"]) == (0, 0)
    assert erase_within(lake, confirmed=False).error["type"] == "needs-consent"
    assert erase_within(lake).ok()["warnings"] == []
    lake.tick_after(days=29, hours=22)
    assert lake.show(closed)["restorable_from_files"] and set(table.files) <= lake.files()
    with lake.later(days=29, hours=23, minutes=1):
        assert lake.restore(closed, from_files=True).error["type"] == "expired"
        assert lake.order_purge(closed, keep_files=True).error["type"] == "erase-within"
        lake.tick()
    assert (lake.files(), lake.receipt(closed)["erase_policy"]) == (set(other.files), "p")
    assert (outcomes(lake), lake.audited("erase.overdue")) == (["files-kept", "files-kept", "erased"], [])


def test_a_setup_file_or_a_repeated_command_does_not_reach_them(lake, table, closed, icebin, tmp_path):
    setup = tmp_path / "setup.yaml"
    setup.write_text("format: 1\npolicies:\n  - {name: p, namespace: crm, erase-within: 0s}\n")
    advice = "icebin policy set p --namespace crm --kept-files"
    assert advice in icebin("setup", "apply", setup, "--yes").err
    assert advice in icebin("policy", "set", "p", "--namespace", "crm", "--erase-within", "0", "--yes").err
    lake.tick()
    assert (lake.files(), lake.show(closed)["overdue"]) == (set(table.files), False)

    asked = icebin(*advice.split()[1:])
    assert asked.status and "1 deletion is purged at once, and its files are erased" in asked.err
    assert icebin(*advice.split()[1:], "--yes").status == icebin("setup", "apply", setup).status == 0
    assert "expired, files kept, overdue" in icebin("list", "--overdue").out
    lake.tick()
    assert (lake.files(), len(lake.audited("erase.overdue"))) == (set(), 1)
    assert icebin("audit", "verify").status == 0


@pytest.mark.parametrize("way", ["declined", "withdrawn", "removed", "restored"])
def test_it_can_be_avoided_until_the_limit(lake, table, closed, way):
    erase_within(lake, kept_files=way != "declined").ok()
    if way == "withdrawn":
        assert erase_within(lake, kept_files=False).ok()["effects"]["counts"]["later"] == 1
    elif way == "removed":
        lake.api("DELETE", "/policies?namespace=crm&name=p").ok()
    elif way == "restored":
        lake.restore(closed, from_files=True).ok()
    with lake.later(days=31):
        lake.tick()
        assert lake.api("GET", "/deletions?overdue=true").ok()["deletions"] == []
    assert lake.files() == set(table.files)


def test_a_shorter_policy_without_consent_does_not_count(lake, table, closed):
    erase_within(lake, "1d", name="short", kept_files=False).ok()
    erase_within(lake, locked=True).ok()
    lake.tick_after(days=2)
    assert (lake.files(), lake.show(closed)["erase_policy"]) == (set(table.files), "p")
    assert erase_within(lake, kept_files=False).error["type"] == "locked"
    assert lake.policy("other", retain="1d", kept_files=True).status == 400


def test_a_hold_keeps_them_overdue_until_its_release(lake, table, closed):
    hold = lake.hold("crm").ok()
    assert erase_within(lake, "0", confirmed=False).error["type"] == "needs-consent"
    erase_within(lake, "0").ok()
    lake.tick()
    assert (lake.files(), lake.audited("erase.overdue")[0]["why"]) == (set(table.files), "held")
    effects = lake.release(hold)["effects"]
    assert (effects["at_once_erasing"], effects["unprotected"]) == (1, 0)
    lake.tick()
    assert lake.files() == set()


@pytest.mark.parametrize("rule", [{"minimum": "7y"}, {"files": "never", "locked": True}])
def test_a_minimum_or_a_lock_wins(lake, table, closed, rule):
    lake.policy("keep", namespace="crm", **rule).ok()
    assert erase_within(lake, "0").ok()["effects"]["counts"]["conflict"] == 1
    lake.tick()
    assert (lake.files(), lake.show(closed)["overdue"]) == (set(table.files), True)


def test_what_another_table_uses_stays_overdue_and_is_not_purged_again(lake, table, closed):
    lake.publish("hr.again", table)
    erase_within(lake, "0").ok()
    for _ in range(3):
        lake.tick()
    lake.assert_whole("hr.again", table)
    assert (outcomes(lake), lake.show(closed)["overdue"]) == (["files-kept", "partial"], True)
    assert kept(lake.receipt(closed)) == {"shared": len(table.files)}


def test_a_purge_that_is_stuck_can_be_closed_with_the_files_kept(lake, table, closed):
    lake.put(table.metadata_location, b"{")
    erase_within(lake, "0").ok()
    lake.tick()
    assert lake.job(closed).state == "blocked"
    lake.purge(closed, keep_files=True)
    lake.tick()
    assert (lake.job(closed).state, lake.show(closed)["overdue"]) == ("succeeded", True)


@pytest.mark.parametrize("lands", [True, False])
def test_it_waits_for_a_register_that_may_yet_land(lake, table, closed, lands):
    lake.wire.fail("POST", "/register", status=504, before=lambda: erase_within(lake, "1min").ok())
    assert lake.restore(closed, from_files=True).error["unsettled"]
    lake.tick_after(minutes=5)
    with lake.later(minutes=6):
        erase_within(lake, "1min", kept_files=True).ok()
    lake.tick_after(minutes=60)
    assert outcomes(lake) == ["files-kept"]
    if lands:
        lake.point_at("crm.t", table)
    lake.tick_after(minutes=66)
    assert lake.files() == (set(table.files) if lands else set())


def test_the_preview_names_a_table_whose_restore_may_yet_fail(lake, table, closed):
    other, seen = lake.dropped(lake.build("other"), "crm.other"), []
    lake.purge(other, keep_files=True)
    lake.wire.fail("POST", "/register", status=406, before=lambda: seen.append(erase_within(lake, "0").ok()))
    assert lake.restore(closed, from_files=True).status != 200
    named = {e["id"] for e in seen[0]["effects"]["examples"] if "erased" in e["effects"]}
    lake.tick()
    assert (named, lake.files()) == ({closed, other}, set())


def test_a_limit_that_it_closed_under_outlasts_a_longer_or_withdrawn_one(lake, table):
    erase_within(lake, "1d").ok()
    lake.publish("hr.again", table)
    deletion = lake.dropped(table, "crm.t")
    lake.tick_after(days=2)
    with lake.later(days=3):
        for consent in (True, False):
            erase_within(lake, "7y", name="long", kept_files=consent).ok()
            [overdue] = lake.api("GET", "/deletions?overdue=true").ok()["deletions"]
            assert (overdue["id"], bool(overdue["purge_at"])) == (deletion, consent)
            assert lake.explain(deletion)["erase_within"]["policy"] == "p"
            lake.tick()
    assert (outcomes(lake), len(lake.audited("erase.overdue"))) == (["partial"], 1)


def test_the_list_of_policies_shows_which_reach_kept_files(lake, closed, icebin):
    erase_within(lake, name="a", kept_files=False).ok()
    assert "KEPT" not in icebin("policy", "list").out
    erase_within(lake, name="b").ok()
    listed = lake.api("GET", "/policies").ok()
    assert [bool(each["kept_files_before"]) for each in listed] == [False, True]
    header, a, b = icebin("policy", "list").out.splitlines()
    assert ("KEPT-FILES" in header, "yes" in a, "yes" in b) == (True, False, True)
