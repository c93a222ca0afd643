from datetime import timedelta

import pytest

from lifecycle.ledger.changes import audit_note, create
from lifecycle.ledger.transaction import utc_now
from lifecycle.service import policies
from tests.support.records import INSTANT, a_deletion, clock_at
from tests.support.stack import table_path

DAY = timedelta(days=1)


def test_a_minimum_reaches_the_bin_and_ends_at_its_instant(lake):
    deletion = lake.dropped(lake.build("t"), purge=True)
    assert lake.policy(minimum="30d").ok()["effects"]["counts"]["later"] == 1
    end = lake.deletion(deletion).deleted_at + 30 * DAY
    for now, state in ((end - INSTANT, "retained"), (end, "purged")):
        with clock_at(now):
            lake.tick()
            assert (lake.show(deletion)["state"], lake.show(deletion)["restorable"]) == (state, now < end)


@pytest.mark.parametrize("change", [{"minimum": "8d"}, {"minimum": None}, {"match": "other"}, None])
def test_a_change_that_purges_sooner_is_previewed_and_needs_consent(lake, change):
    lake.policy(minimum="30d", retain="7d").ok()
    deletion = lake.dropped(lake.build("t"), purge=True)

    def send(**how):
        query = "".join(f"&{name}=true" for name in how)
        return lake.policy(**change, **how) if change else lake.api("DELETE", f"/policies?name=p{query}")

    assert [each["id"] for each in send(dry_run=True).ok()["effects"]["examples"]] == [deletion]
    assert send().error["type"] == "needs-consent"
    lake.tick_after(days=9)
    assert lake.files()
    send(confirmed=True).ok()
    lake.tick_after(days=9)
    assert not lake.files()


def test_erase_within_reaches_the_bin_and_erases_what_nobody_asked_to(lake):
    deletion = lake.dropped(lake.build("t"))
    assert lake.policy(erase_within="30d").error["type"] == "needs-consent"
    assert lake.policy(erase_within="2d", confirmed=True).ok()["effects"]["counts"]["erased"] == 1
    lake.tick_after(days=2, seconds=-60)
    receipt = lake.receipt(deletion)
    assert (receipt["outcome"], receipt["erase_policy"], lake.files()) == ("erased", "p", set())
    assert receipt["purged_at"] < receipt["erase_by"] and not lake.audited("erase.overdue")


def test_an_erase_within_that_is_taken_back_erases_nothing_even_if_the_record_lags(lake, monkeypatch):
    lake.policy(erase_within="2d").ok()
    table = lake.build("t")
    deletion = lake.dropped(table)
    with lake.later(days=8):
        lake.sweep()
        monkeypatch.setattr("lifecycle.service.policies.reassess_batch", lambda _: None)
        lake.api("DELETE", "/policies?name=p").ok()
        assert lake.deletion(deletion).erases_files
        lake.work()
    assert (lake.receipt(deletion)["outcome"], lake.files()) == ("files-kept", set(table.files))


def test_erase_within_bounds_an_extension_and_keeping_the_files(lake):
    lake.policy(erase_within="10d").ok()
    table = lake.build("t")
    deletion = lake.dropped(table)
    answers = [lake.api("POST", f"/deletions/{deletion}/extend", {"by": "2d"}) for _ in range(2)]
    assert (answers[0].status, answers[1].error["type"]) == (200, "erase-within")
    assert lake.order_purge(deletion, keep_files=True).error["type"] == "erase-within"
    assert lake.audited("extend.refused") and lake.audited("purge.refused")
    lake.put(table.manifests[0], b"corrupt")
    lake.blocked(deletion)
    assert lake.purge(deletion, keep_files=True)["outcome"] == "files-kept"
    with lake.later(days=10):
        assert lake.show(deletion)["overdue"]


def test_an_overdue_erasure_shows_in_the_list_the_metrics_and_once_in_the_audit_log(lake):
    lake.policy(erase_within="1d").ok()
    lake.dropped(lake.build("t"))
    lake.api("POST", "/pause").ok()
    for hours, overdue in ((23, False), (25, True), (26, True)):
        with lake.later(hours=hours):
            lake.tick()
            assert lake.api("GET", "/deletions").ok()["deletions"][0]["overdue"] is overdue
            assert f"icebin_overdue_erasures {overdue:.1f}" in lake.request("GET", "/metrics").body.decode()
            assert len(lake.audited("erase.overdue")) == overdue


def test_a_change_reaches_every_page_of_a_large_bin(lake):
    now = utc_now()
    rows = [a_deletion(deleted_at=now, expires_at=now + 7 * DAY, name=f"t{n}") for n in range(450)]
    lake.ledger.write(create(*rows) + audit_note("test", "tester"))
    assert lake.policy(erase_within="1d", confirmed=True).ok()["effects"]["counts"]["sooner"] == 450
    with lake.later(days=1):
        lake.sweep()
    assert len(lake.woken) == 450


def test_a_protected_table_is_dropped_by_nobody_and_under_no_name(lake):
    table = lake.live("db.t", "t")
    other = lake.dropped(lake.build("other"), "db.other")
    lake.policy(match="t", protected=True).ok()
    lake.rename("db.t", "db.u").ok()
    assert lake.request("DELETE", table_path("db.u")).status == 403
    assert lake.request("POST", f"{table_path('db.u')}/unregister").status == 403
    assert lake.api("POST", "/deletions", {"table": "db.u"}).error["type"] == "protected"
    assert lake.restore(other, **{"as": "db.u", "on_conflict": "replace"}).error["type"] == "protected"
    assert len(lake.audited("drop.refused")) == 3 and lake.show(other)["restorable"]
    assert "another name" in lake.explain("db.u")["protected"]["note"]
    lake.assert_whole("db.u", table)
    lake.api("DELETE", "/policies?name=p").ok()
    lake.drop("db.u")


def test_a_reserved_name_is_refused_until_the_record_closes(lake):
    lake.policy(dropped_name="reserved").ok()
    deletion = lake.dropped(lake.build("t"), "db.t")
    other = lake.live("db.other", "other")
    create_it = {"name": "t", "schema": {"type": "struct", "fields": []}}
    answers = [
        lake.request("POST", "/v1/namespaces/db/tables", create_it),
        lake.request("POST", "/v1/namespaces/db/tables", create_it | {"stage-create": True}),
        lake.request(
            "POST", table_path("db.t"), {"requirements": [{"type": "assert-create"}], "updates": []}
        ),
        lake.request("POST", "/v1/namespaces/db/views", create_it),
        lake.register("db.t", other.metadata_location),
        lake.rename("db.other", "db.t"),
    ]
    assert {(a.status, a.error["type"]) for a in answers} == {(409, "AlreadyExistsException")}
    lake.purge(deletion)
    lake.rename("db.other", "db.t").ok()


def test_a_locked_policy_refuses_each_weakening_and_audits_it(lake):
    lake.policy(namespace="db", retain="30d", minimum="9d", locked=True).ok()
    weaker = [{"locked": False}, {"retain": "1d"}, {"minimum": None}, {"match": "x"}, {"erase_within": "1d"}]
    answers = [lake.policy(namespace="db", confirmed=True, **change) for change in weaker]
    answers.append(lake.api("DELETE", "/policies?name=p&namespace=db&confirmed=true"))
    assert [answer.error["type"] for answer in answers] == ["locked"] * 6
    assert len(lake.audited("policy.refused")) == 6
    assert lake.policy(namespace="db", minimum="10d").ok()["changed"]


def test_neither_a_narrower_policy_nor_a_rename_shortens_a_locked_window(lake):
    lake.policy("law", namespace="db", retain="30d", locked=True).ok()
    assert "law" in lake.policy(namespace="db", match="t", retain="0").ok()["warnings"][0]
    lake.policy(namespace="tmp", retain="0").ok()
    lake.live("db.u", "u"), lake.live("tmp.x", "x")
    lake.rename("db.u", "tmp.u").ok()
    for deletion in map(lake.deletion, (lake.dropped(lake.build("t"), "db.t"), lake.drop("tmp.u"))):
        assert (deletion.purge_at - deletion.deleted_at, deletion.policy) == (30 * DAY, "law")


def test_explain_names_the_source_of_each_value(lake):
    lake.policy("wide", retain="3d", minimum="40d").ok()
    lake.policy("narrow", namespace="db", erase_within="30d").ok()
    lake.create("db.t", properties={"icebin.retain": "5d"})
    explained = lake.explain("db.t")
    said = {
        f: (explained[f]["value"], explained[f]["policy"])
        for f in ("retain", "minimum", "files", "dropped_name")
    }
    assert said == {
        "retain": ("5d", None),
        "minimum": ("40d", "wide"),
        "files": ("always", "narrow"),
        "dropped_name": ("free", None),
    }
    assert len(explained["conflicts"]) == 1
    assert lake.explain("db.absent")["retain"]["policy"] == "wide"


def test_two_removals_at_once_cannot_each_rely_on_the_other_policy(lake, monkeypatch):
    lake.policy("a", minimum="7y").ok(), lake.policy("b", minimum="7y").ok()
    deletion, real = lake.dropped(lake.build("t")), policies.preview_changes

    def overtaken(*arguments):
        monkeypatch.undo()
        previewed = real(*arguments)
        lake.api("DELETE", "/policies?name=b").ok()
        return previewed

    monkeypatch.setattr(policies, "preview_changes", overtaken)
    assert lake.api("DELETE", "/policies?name=a").error["type"] == "stale"
    assert lake.show(deletion)["keep_until"]


def test_removing_a_minimum_needs_consent_even_while_a_hold_hides_it(lake):
    lake.policy(minimum="7y").ok()
    lake.hold(lake.dropped(lake.build("t"))).ok()
    assert lake.api("DELETE", "/policies?name=p").error["type"] == "needs-consent"


def test_files_that_a_purge_had_to_keep_become_overdue(lake):
    lake.policy(erase_within="30d").ok()
    deletion = lake.dropped(lake.build("t", properties={"gc.enabled": "false"}))
    lake.purge(lake.dropped(lake.build("erased")))
    assert lake.purge(deletion)["outcome"] == "partial"
    with lake.later(days=30):
        lake.tick()
        assert [
            d["id"] for d in lake.api("GET", "/deletions?overdue=true").ok()["deletions"] if d["overdue"]
        ] == [deletion]
        assert "icebin_overdue_erasures 1.0" in lake.request("GET", "/metrics").body.decode()
    assert [details["why"] for details in lake.audited("erase.overdue")] == ["files-kept"]


def test_a_locked_policy_meets_its_own_erase_within(lake):
    lake.policy(retain="30d", erase_within="30d", locked=True).ok()
    deletion = lake.deletion(lake.dropped(lake.build("t")))
    assert deletion.purge_at < deletion.erase_by
    assert lake.policy(minimum="100y").error["type"] == "locked"


def test_an_extension_counts_from_the_end_of_the_minimum(lake):
    lake.policy(minimum="30d").ok()
    deletion = lake.dropped(lake.build("t"))
    lake.api("POST", f"/deletions/{deletion}/extend", {"by": "14d"}).ok()
    assert lake.deletion(deletion).purge_at == lake.deletion(deletion).deleted_at + 44 * DAY


def test_a_deletion_is_explained_by_what_was_fixed_at_its_drop(lake):
    deletion = lake.dropped(lake.build("t"), purge=True)
    lake.policy(retain="90d", files="never").ok()
    assert [lake.explain(deletion)[term]["value"] for term in ("retain", "files")] == ["7d", "always"]


def test_a_description_may_spell_a_nul_but_not_hold_one(lake):
    assert lake.policy(retain="1d", description=r"\u0000").ok()["description"] == r"\u0000"
    assert lake.policy(retain="1d", description="\\\0").status == 400


def test_a_policy_that_does_less_than_it_seems_to_is_warned_of(lake):
    def warned(name, **fields):
        return " ".join(lake.policy(name, **fields).ok()["warnings"])

    lake.live("db.live", "live"), lake.dropped(lake.build("t"), "bin.t")
    assert "without the namespace" in warned("dots", match="db.*", minimum="1d")
    assert "retain and files only for later drops" in warned("long", retain="7y", files="never")
    assert warned("long", retain="6y") == warned("kept", retain="7y", minimum="7y") == ""
    assert warned("books", namespace="db", retain="7y") == ""
    assert "new policy, for all namespaces. books (in db) is another" in warned("books", minimum="8y")
