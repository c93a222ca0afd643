"""What is said of a deletion stays true when a policy changes after its drop, or after it has closed."""

import pytest

from tests.gateway.console.visitor import Visitor

CLOSINGS = {
    "erased": lambda lake, deletion: lake.purge(deletion),
    "files kept": lambda lake, deletion: lake.purge(deletion, keep_files=True),
    "restored": lambda lake, deletion: lake.restore(deletion).ok(),
}
TERMS = ("retain", "minimum", "erase_within", "files", "dropped_name", "protected", "locked")


@pytest.fixture
def lake(shared):
    return shared


@pytest.mark.parametrize("closing", CLOSINGS)
def test_a_closed_deletion_is_not_shown_under_a_later_policy(lake, ns, icebin, closing):
    deletion = lake.dropped(lake.build(ns), f"{ns}.t")
    CLOSINGS[closing](lake, deletion)
    before = lake.explain(deletion)
    terms = {"minimum": "7y", "erase_within": "8y", "dropped_name": "reserved", "protected": True}
    lake.policy("latecomer", namespace=ns, retain="9d", locked=True, kept_files=False, **terms).ok()
    lake.tick()
    after, page = lake.explain(deletion), Visitor(lake).get(f"/icebin/deletions/{deletion}").text
    assert [after[term] for term in TERMS] == [before[term] for term in TERMS] and after["policies"] == []
    said = [page, icebin("show", deletion).out, icebin("policy", "explain", deletion).out]
    for text in said:
        assert not any(word in text for word in ("latecomer", "Kept until", "Erase by", "2557d"))
        # That minimum does protect files which are still there.
        assert ("A minimum that was set since" in text or "a later minimum" in text) is (
            closing == "files kept"
        )
    listed = [
        lake.api("GET", f"{path}&namespace={ns}").ok()["deletions"][0]
        for path in ("/deletions?all=1", "/bin/search?status=all")
    ]
    for shown in (lake.show(deletion), *listed):
        assert (shown["keep_until"], bool(shown["files_kept_until"])) == (None, closing == "files kept")


@pytest.mark.parametrize("erases", [True, False])
def test_a_closed_deletion_keeps_the_terms_of_a_policy_that_is_gone(lake, ns, erases):
    lake.policy(
        "former", namespace=ns, retain="2d", minimum="3d", erase_within="30d" if erases else None
    ).ok()
    deletion = lake.dropped(lake.build(ns), f"{ns}.t")
    lake.tick_after(days=4)
    lake.api("DELETE", f"/policies?namespace={ns}&name=former&confirmed=true").ok()
    terms = lake.explain(deletion)
    expected = ["2d", "3d", "30d", "always"] if erases else ["2d", "3d", None, "if-requested"]
    assert [terms[term]["value"] for term in TERMS[:4]] == expected
    assert terms["retain"]["policy"] == "former"
    assert lake.show(deletion)["keep_until"][:19] == lake.receipt(deletion)["keep_until"][:19]


@pytest.mark.parametrize("set_before", [True, False])
def test_files_are_said_never_to_be_erased_only_if_expiry_keeps_them(lake, ns, set_before):
    if set_before:
        lake.policy(namespace=ns, files="never").ok()
    deletion = lake.dropped(lake.build(ns), f"{ns}.t", purge=True)
    warnings = " ".join(lake.policy(namespace=ns, files="never").ok()["warnings"])
    refusal, files = lake.order_purge(deletion).error["message"], lake.explain(deletion)["files"]
    page = Visitor(lake).get(f"/icebin/deletions/{deletion}").text
    assert ("never erased" in refusal, "still erased when it expires" in refusal) == (
        set_before,
        not set_before,
    )
    assert files["value"] == ("never" if set_before else "always")
    assert ("were to be erased still are" in warnings) is not set_before
    assert "A purge that you order here erases them" not in page
    assert deletion[:12] in lake.explain(f"{ns}.t")["notes"][0]
    lake.tick_after(days=8)
    assert lake.receipt(deletion)["outcome"] == ("files-kept" if set_before else "erased")


@pytest.mark.parametrize("late", [{"files": "never"}, {"retain": "90d"}])
@pytest.mark.parametrize("retain", ["7d", "60d"])
def test_a_lock_that_came_after_the_drop_is_not_said_to_win(lake, ns, late, retain):
    lake.policy("privacy", namespace=ns, retain=retain, erase_within="30d").ok()
    deletion = lake.dropped(lake.build(ns), f"{ns}.t", purge=True)
    lake.policy("late", namespace=ns, locked=True, **late).ok()
    for conflicts in (lake.show(deletion)["conflicts"], lake.explain(deletion)["conflicts"]):
        assert ["at its own deadline, and its files are erased" in c for c in conflicts] == [True] * (
            retain == "60d"
        )
    lake.tick_after(days=61)
    assert lake.receipt(deletion)["outcome"] == "erased"


@pytest.mark.parametrize(
    ("earlier", "field"),
    [({"files": "always"}, "files"), ({"retain": "1h"}, "retain")],
    ids=["files", "retain"],
)
def test_any_safer_change_says_that_it_leaves_the_bin_out(lake, ns, earlier, field):
    lake.policy(namespace=ns, **earlier).ok()
    lake.dropped(lake.build(ns), f"{ns}.t")
    narrower = lake.policy(
        "narrow", namespace=ns, match="t", retain="2d", files="if-requested", dry_run=True
    ).ok()
    removal = lake.api("DELETE", f"/policies?namespace={ns}&name=p&dry_run=true").ok()
    for answer in (narrower, removal):
        assert f" {field} only for later drops" in " ".join(answer["warnings"])
