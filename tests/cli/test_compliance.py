def test_a_hold_from_placing_to_release(icebin, dropped, ns):
    dropped()
    placed = icebin("hold", "add", f"{ns}.orders", "--case", "ACME-17", "--reason", "[bold]Notice")
    assert (placed.status, "Held table" in placed.out, "snapshots" in placed.out) == (0, True, True)
    assert "on hold" in icebin("list", ns).out and "case ACME-17" in icebin("show", f"{ns}.orders").out
    for consent in ([], ["--yes"]):
        refused = icebin("purge", f"{ns}.orders", "--early", *consent)
        assert (refused.status, "is held (case ACME-17)" in refused.err) == (11, True)
    assert "[bold]Notice" in icebin("hold", "list").out
    [hold] = [hold for hold in icebin("hold", "list", "-o", "json").json if hold["namespace"] == [ns]]
    assert icebin("hold", "release", hold["id"][:8]).status == 2
    for no_id in ("ACME-17", ""):
        assert "released by its id" in icebin("hold", "release", no_id, "--reason", "Settled").err
    assert "Released hold" in icebin("hold", "release", hold["id"][:8], "--reason", "Settled").out
    assert icebin("purge", f"{ns}.orders", "--early", "--yes").status == 0


def test_a_policy_that_would_purge_sooner_shows_what_and_needs_yes(icebin, dropped, ns):
    dropped()
    command = ("policy", "set", "privacy", "--namespace", ns, "--erase-within", "2 days")
    asked = icebin(*command)
    assert (asked.status, asked.out) == (2, "")
    assert f"{ns}.orders" in asked.err and "--yes" in asked.err
    assert "purged sooner" in icebin(*command, "--dry-run").out
    assert icebin("show", f"{ns}.orders", "-o", "json").json["erase_by"] is None
    assert icebin(*command, "--yes").status == 0
    assert "Erase by" in icebin("show", f"{ns}.orders").out
    assert "implied by erase-within" in icebin("policy", "explain", f"{ns}.orders").out


def test_fields_are_set_kept_and_unset_until_a_lock(icebin, ns):
    def change(*options):
        return icebin("policy", "set", "p", "--namespace", ns, *options, "-o", "json")

    change("--minimum", "7y", "--name", "reserved", "--protected", "--description", "no")
    policy = change("--unset", "name", "--no-protected", "--locked").json
    fields = ("minimum", "dropped_name", "protected", "locked", "description")
    assert [policy[field] for field in fields] == ["2557d", None, False, True, "no"]
    assert change("--minimum", "1d", "--unset", "minimum").status == 2
    assert (
        change("--minimum", "1d", "--yes").status
        == icebin("policy", "remove", "p", "--namespace", ns).status
        == 11
    )
