"""A preview puts first what goes at once, says whether files are erased, and can show all."""

import re
from datetime import timedelta

import pytest

from lifecycle.ledger.changes import audit_note, create
from lifecycle.ledger.transaction import utc_now
from tests.gateway.console.visitor import Visitor
from tests.support.records import a_deletion

DAY = timedelta(days=1)


def fill_bin(lake, expired=2, waiting=23):
    """The oldest have expired. Of all, every second one has its files erased."""
    now, count = utc_now(), expired + waiting
    dropped_at = [now - (8 if n < expired else 1) * DAY + timedelta(microseconds=n) for n in range(count)]
    rows = [
        a_deletion(name=f"t{n}", deleted_at=at, expires_at=at + 7 * DAY, erase_at_expiry=n % 2 == 1)
        for n, at in enumerate(dropped_at)
    ]
    lake.ledger.write(create(*rows) + audit_note("test", "tester"))
    return [row.id for row in rows]


def rows_in(text):
    return [" ".join(line.split()[1:]) for line in text.splitlines() if re.match(r"  [0-9a-f]{12} ", line)]


def preview_release(lake, hold, **order):
    order |= {"reason": "why", "dry_run": True}
    return lake.api("POST", f"/holds/{hold['id']}/release", order).ok()["effects"]


def release(lake):
    return "hold", "release", lake.hold("sales").ok()["id"], "--reason", "why"


def shorten_minimum(lake):
    lake.policy(minimum="7y").ok()
    return "policy", "set", "p", "--minimum", "1h"


def remove_policy(lake):
    lake.policy(minimum="7y").ok()
    return "policy", "remove", "p"


def apply_setup(lake):
    lake.policy(minimum="7y").ok()
    (file := lake.folder / "setup.yaml").write_text("format: 1\npolicies:\n  - {name: p, retain: 7d}\n")
    return "setup", "apply", file


@pytest.mark.parametrize("prepare", [release, shorten_minimum, remove_policy, apply_setup])
def test_a_command_shows_first_what_goes_at_once_and_can_show_all(lake, icebin, prepare):
    fill_bin(lake)
    command = (*prepare(lake), "--dry-run")
    brief = icebin(*command).out
    first, second, third, *others = rows_in(brief)
    assert re.fullmatch("sales.t1 .* at once erased", first)
    assert re.fullmatch("sales.t0 .* at once kept", second)
    assert re.fullmatch("sales.t2 .* in 5 days kept", third) and len(others) == 17
    assert brief.index("2 deletions are purged at once, and the files of 1 are erased") < brief.index(
        "25 del"
    )
    assert "5 more are not shown. To list them, add --show-all." in brief
    whole = icebin(*command, "--show-all").out
    assert (len(rows_in(whole)), "not shown" in whole) == (25, False)


def test_the_console_shows_first_what_a_release_purges_at_once_and_can_show_all(lake):
    ids, admin = fill_bin(lake), Visitor(lake)
    page = admin.get(f"/icebin/holds/{lake.hold('sales').ok()['id']}/release")
    assert page.listed == [ids[1], ids[0], *ids[2:20]]
    assert "2 deletions are purged at once" in page.text and "5 more are not shown" in page.text
    assert "sales.t1 At once Erased sales.t0 At once Kept" in page.text
    whole = admin.get(next(link for link in page.links if "show=all" in link))
    assert sorted(whole.listed) == sorted(ids)
    assert "2 deletions are purged at once" in admin.submit(whole, "/release", reason="settled").text


def test_the_most_urgent_are_found_on_any_page_of_a_large_bin(lake, icebin, monkeypatch):
    monkeypatch.setattr("lifecycle.rules.effects._BATCH_SIZE", 7)
    monkeypatch.setattr("lifecycle.service.previews._SELECT_EVERY", 30)
    ids, hold = fill_bin(lake, expired=44, waiting=50), lake.hold("sales").ok()
    effects = preview_release(lake, hold)
    assert [each["id"] for each in effects["examples"]] == ids[1:41:2]
    assert (effects["at_once"], effects["at_once_erasing"], effects["not_shown"]) == (44, 22, 74)
    said = icebin("hold", "release", hold["id"], "--reason", "why", "--dry-run").out
    assert "74 more are not shown, of which 24 go at once." in said


def test_what_another_hold_keeps_does_not_go_at_once(lake):
    ids = fill_bin(lake, waiting=0)
    lake.policy(minimum="7y").ok(), lake.hold(ids[1]).ok()
    effects = lake.api("DELETE", "/policies?name=p&dry_run=true").ok()["effects"]
    assert [(each["id"], each["held"]) for each in effects["examples"]] == [(ids[0], False), (ids[1], True)]
    assert (effects["at_once"], effects["at_once_erasing"]) == (1, 0)


def test_a_halted_purge_resumes_now_though_its_deadline_is_far(lake, icebin):
    lake.tap.batch_size, holds = 4, []
    deletion = lake.dropped(lake.build("t", 12))
    lake.tap.before("delete", lambda: holds.append(lake.hold(deletion).ok()), call=2)
    lake.attempt(deletion)
    [row] = rows_in(icebin("hold", "release", holds[0]["id"], "--reason", "why", "--dry-run").out)
    assert row.endswith("resumes now erased")
    assert "Resumes now Erased" in Visitor(lake).get(f"/icebin/holds/{holds[0]['id']}/release").text
    effects = preview_release(lake, holds[0])
    assert effects["resumed"] == 1 and effects["examples"][0]["purge_at"] < lake.show(deletion)["expires_at"]


def test_kept_files_that_lose_their_last_protection_are_listed(lake, icebin):
    deletion = lake.dropped(lake.build("t"), "db.t")
    lake.purge(deletion, keep_files=True)
    hold, said = lake.hold("db").ok(), "The kept files of 1 purged deletion lose their protection"
    page = Visitor(lake).get(f"/icebin/holds/{hold['id']}/release")
    assert said in page.text and page.listed == [deletion]
    lake.policy(minimum="7y").ok()
    assert said not in icebin("policy", "remove", "p", "--dry-run").out
    assert said not in icebin("hold", "release", hold["id"], "--reason", "why").out
    removal = icebin("policy", "remove", "p", "--dry-run").out
    assert said in removal and rows_in(removal) == ["db.t"]


def test_a_sweep_and_a_resume_show_all_that_they_would_purge(lake, icebin):
    fill_bin(lake, expired=120, waiting=3)
    said = "120 deletions are purged at once, and the files of 60 are erased"
    sweep = icebin("sweep", "--dry-run").out
    assert said in sweep and "120 jobs created" in sweep
    assert icebin("resume", "--dry-run").out == "Purging is on.\n"
    icebin("pause")
    assert "at once" not in icebin("sweep", "--dry-run").out
    resume = icebin("resume", "--dry-run", "--show-all").out
    assert said in resume and len(rows_in(resume)) == 120


def test_a_preview_says_that_what_goes_at_once_waits_for_a_pause(lake):
    fill_bin(lake, waiting=0)
    hold = lake.hold("sales").ok()
    lake.api("POST", "/pause", {}).ok()
    page = Visitor(lake).get(f"/icebin/holds/{hold['id']}/release")
    assert "Purging is paused, so all this waits until it resumes." in page.text


def test_removing_files_never_previews_the_kept_files_that_lose_its_protection(lake):
    table = lake.build("t")
    first, twin = lake.dropped(table, "records.a"), lake.dropped(table, "tmp.b")
    lake.purge(first)
    lake.policy(namespace="records", files="never").ok()
    assert lake.api("DELETE", "/policies?name=p&namespace=records").ok()["effects"]["unprotected"] == 1
    assert lake.purge(twin)["outcome"] == "erased"
