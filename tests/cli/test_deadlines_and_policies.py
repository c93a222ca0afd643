from datetime import datetime, timedelta

from tests.end_to_end.tables import write_table


def deadline(deletion):
    return datetime.fromisoformat(deletion["expires_at"])


def test_drop_hides_the_table_and_says_how_to_undo_it(icebin, catalog, ns):
    write_table(catalog, f"{ns}.orders")
    ran = icebin("drop", f"{ns}.orders")
    assert (ran.status, catalog.list_tables(ns)) == (0, [])
    assert "in 6 days" in ran.out
    assert icebin(*ran.err.partition("To undo: icebin ")[2].split()).status == 0
    assert icebin("drop", f"{ns}.orders", "--purge", "-o", "json").json["purge_requested"]


def test_a_dry_run_of_drop_leaves_the_table(icebin, catalog, ns):
    write_table(catalog, f"{ns}.orders")
    assert icebin("drop", f"{ns}.orders", "--dry-run").out.startswith("Would drop")
    assert catalog.table_exists(f"{ns}.orders")
    assert icebin("list", ns, "--all", "-o", "json").json == []


def test_extend_moves_the_deadline_unless_it_is_a_dry_run(icebin, dropped, ns):
    dropped()
    before = deadline(icebin("show", f"{ns}.orders", "-o", "json").json)
    assert "in 36 days" in icebin("extend", f"{ns}.orders", "--by", "30d", "--dry-run").out
    assert deadline(icebin("extend", f"{ns}.orders", "--by", "2d", "-o", "json").json) == before + timedelta(
        2
    )


def test_an_expired_table_comes_back_after_an_extension(icebin, dropped, ns):
    icebin("policy", "set", "at-once", "--namespace", ns, "--retain", "0", "--files", "always")
    dropped()
    assert "expired" in icebin("list", ns).out
    refused = icebin("restore", f"{ns}.orders")
    assert refused.status == 11
    assert icebin(*refused.err.partition("run: icebin ")[2].split()).status == 0
    assert icebin("restore", f"{ns}.orders").status == 0


def test_a_policy_is_set_changed_listed_and_removed(icebin, ns):
    def ours():
        return [each for each in icebin("policy", "list", "-o", "json").json if each["namespace"] == [ns]]

    named = ("scratch", "--namespace", ns)
    assert icebin("policy", "set", *named, "--retain", "2s", "--dry-run").out.startswith("Would set")
    assert ours() == []
    icebin("policy", "set", *named, "--retain", "2s", "--match", "tmp_*")
    changed = icebin("policy", "-o", "json", "set", *named, "--files", "always").json
    assert (changed["retain"], changed["match"], changed["files"]) == ("2s", "tmp_*", "always")
    rows = [line.replace(" - ", " ").removesuffix(" -").split() for line in icebin("policy").out.splitlines()]
    assert ["scratch", "(any)", ns, "tmp_*", "2s", "always"] in rows

    assert icebin("policy", "remove", *named, "--dry-run").status == 0
    assert [listed.items() <= changed.items() for listed in ours()] == [True]
    assert icebin("policy", "remove", *named).status == 0
    assert ours() == []
    assert icebin("policy", "remove", *named).status == 10


def test_a_policy_that_would_do_nothing_is_a_usage_error(icebin):
    ran = icebin("policy", "set", "idle")
    assert ran.status == 2
    assert "would do nothing" in ran.err
