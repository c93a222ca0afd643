"""Listing, exporting and verifying a live audit log, and its receipts."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from cli.commands.audit import ACTIONS
from lifecycle.ledger.changes import audit_note, combine, create
from lifecycle.ledger.hash_chain import canonical_json, entry_from_receipt, hash_of
from lifecycle.ledger.store import LedgerDown
from lifecycle.queries import audit_search
from tests.cli.signing_in import sign_in
from tests.support.records import a_deletion, clock_at
from tests.support.stack import Stack


@pytest.fixture
def live(stack, monkeypatch):
    sign_in(monkeypatch, stack)
    return stack


@pytest.fixture
def anywhere(stack_on_each_database, monkeypatch):
    sign_in(monkeypatch, stack_on_each_database)
    return stack_on_each_database


def write(stack, count):
    stack.ledger.write(combine(audit_note("noted", "admin", number=n) for n in range(count)))


def sql(stack, statement):
    with stack.ledger.engine.begin() as connection:
        connection.exec_driver_sql(statement)


def rehashed(receipt):
    entry = entry_from_receipt(receipt)
    del entry["hash"]
    return receipt | {"hash": hash_of(canonical_json(entry))}


def before_each_page(monkeypatch, act):
    """Pages have two entries."""
    real = audit_search.export_page

    def page(ledger, after, through, _):
        act(after)
        return real(ledger, after, through, 2)

    monkeypatch.setattr(audit_search, "export_page", page)


def write_scoped_entries(stack):
    mine, theirs = (a_deletion(warehouse="eu", namespace=(each,)) for each in ("sales", "hr"))
    entries = {
        "table": audit_note("dropped", "ann", mine.id, warehouse="eu", namespace=["sales"], name="t"),
        "child": audit_note("dropped", "bob", warehouse="eu", namespace=["sales", "x"], name="t"),
        "lookalike": audit_note("dropped", "ann", warehouse="eu", namespace=["sales2"], name="t"),
        "other warehouse": audit_note("dropped", "bob", warehouse="us", namespace=["sales"], name="t"),
        "namespace": audit_note(
            "dropped", "bob", warehouse="eu", namespace=[], name="sales", kind="namespace"
        ),
        "job": audit_note("job.retried", "bob", mine.id),
        "other job": audit_note("job.retried", "bob", theirs.id),
        "policy": audit_note("policy.set", "bob", warehouse=None, namespace=["sales"], name="p"),
        "wide policy": audit_note("policy.removed", "bob", warehouse="eu", namespace=[], name="sales"),
        "pause": audit_note("paused", "odd\x00\ud800"),
    }
    first = stack.api("GET", "/audit/head").ok()["sequence"] + 1
    stack.ledger.write(create(mine, theirs) + combine(entries.values()))
    return dict(enumerate(entries, first)), mine


def test_filters_narrow_the_list_which_is_newest_first(command, anywhere):
    labels, deletion = write_scoped_entries(anywhere)

    def listed(*options):
        return [labels[entry["sequence"]] for entry in command("audit", "list", "-o", "json", *options).json]

    assert listed() == listed("--since", "1h") == list(labels.values())[::-1]
    assert listed("--until", "1h") == listed("--since", "2999-01-01") == listed("--action", "polic") == []
    assert listed("--action", "policy", "--action", "paused") == ["pause", "wide policy", "policy"]
    assert listed("--actor", "ann") == ["lookalike", "table"]
    assert listed("--deletion", deletion.id[:8]) == ["job", "table"]
    assert listed("--namespace", "sales.x") == ["child"]
    assert listed("--warehouse", "us") == ["other warehouse"]
    assert listed("--limit", "1") == ["pause"]
    assert "sales.x.t" in command("audit").out


def test_a_scoped_auditor_pages_through_their_scope_alone(command, anywhere, monkeypatch):
    labels, _ = write_scoped_entries(anywhere)

    def paged(token, query=""):
        seen, after = [], ""
        while after is not None:
            path = f"/icebin/v1/audit?limit=1&action=dropped&action=job&action=policy&action=paused{query}"
            page = anywhere.request("GET", path + after, headers={"authorization": f"Bearer {token}"}).ok()
            assert page["audit"] or not after
            seen += [labels[entry["sequence"]] for entry in page["audit"]]
            after = page["next"] and f"&after={page['next']}"
        return seen

    in_eu = sign_in(monkeypatch, anywhere, "auditor", "sales", warehouse="eu")
    assert paged(in_eu) == ["job", "namespace", "child", "table"]
    assert paged(in_eu, "&namespace=hr") == paged(in_eu, "&namespace=nowhere") == []
    in_any = sign_in(monkeypatch, anywhere, "auditor", "sales")
    assert paged(in_any) == ["policy", "job", "namespace", "other warehouse", "child", "table"]
    for verb in ("head", "export", "verify"):
        ran = command("audit", verb)
        assert (ran.status, ran.out, "needs the role auditor" in ran.err) == (11, "", True)
    refused = anywhere.request(
        "GET", "/icebin/v1/audit/export", headers={"authorization": f"Bearer {in_any}"}
    )
    assert refused.status == 403


def test_a_scoped_auditor_is_not_told_where_a_table_went_outside_their_scope(command, live, monkeypatch):
    live.api("POST", "/policies", {"name": "keep", "namespace": "sales", "minimum": "1y"}).ok()
    live.create("merger.other", rows=0)
    for name, to in (("sales.a", "sales.back"), ("sales.b", "merger.acme")):
        live.create(name, rows=0)
        live.restore(live.drop(name), **{"as": to}).ok()
    assert "acme" in command("audit", "list", "--action", "restored", "-o", "json").out
    sign_in(monkeypatch, live, "auditor", "sales")
    ran = command("audit", "list", "-o", "json")
    targets = [entry["details"]["to"] for entry in ran.json if entry["action"] == "restored"]
    assert (targets, "merger" in ran.out) == ([None, {"namespace": ["sales"], "name": "back"}], False)


def test_a_scoped_auditors_receipt_verifies_by_itself_and_in_the_log(command, live, monkeypatch):
    live.register("merger.twin", live.create("sales.orders").metadata_location).ok()
    live.purge(live.drop("sales.orders"))
    command("audit", "export", "--file", "audit.jsonl")
    assert "merger" in command("receipt", "sales.orders", "-o", "json").out
    sign_in(monkeypatch, live, "auditor", "sales")
    ran = command("receipt", "sales.orders", "-o", "json")
    assert (ran.json["withheld"], "merger" in ran.out) == (True, False)
    assert "this copy's" in command("receipt", "sales.orders").out
    for receipt, in_the_log in ((ran.json, 0), (rehashed(ran.json | {"outcome": "erased"}), 1)):
        Path("copy.json").write_text(json.dumps(receipt))
        assert command("audit", "verify", "copy.json").status == 0
        assert command("audit", "verify", "audit.jsonl", "--receipt", "copy.json").status == in_the_log


def test_broken_unicode_in_an_entry_does_not_fail_a_scoped_auditors_list(command, live, monkeypatch):
    live.ledger.write(
        audit_note("job.failed", "icebin", warehouse="eu", namespace=["sales"], why="\udce9.avro")
    )
    sign_in(monkeypatch, live, "auditor", "sales")
    assert "job.failed" in command("audit", "list").out


def test_a_misspelt_action_does_not_pass_for_one_that_never_happened(command, live):
    assert "Did you mean hold.placed" in command("audit", "list", "--action", "hold.place").err
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text()
    listed = re.findall(r"`([a-z.-]+)`", manual[manual.index("| About |") : manual.index("| Refusals |")])
    assert set(listed) == set(ACTIONS)
    sound = (f"--action={name}" for name in (*listed, "hold", "refused", "drop.refused"))
    assert "Warning" not in command("audit", "list", *sound).err


def test_a_refusal_for_a_missing_role_is_shown_to_the_auditor_of_its_scope(command, live, monkeypatch):
    for name in ("sales.orders", "hr.pay"):
        live.create(name, rows=0), live.drop(name)
    sign_in(monkeypatch, live, "operator")
    assert {command("purge", name, "--early", "--yes").status for name in ("sales.orders", "hr.pay")} == {11}
    sign_in(monkeypatch, live, "auditor", "sales")
    [refusal] = command("audit", "list", "--action", "refused", "-o", "json").json
    assert (refusal["action"], refusal["details"]["namespace"]) == ("request.refused", ["sales"])


def test_refusals_of_every_kind_are_one_family(command, live):
    live.ledger.write(
        combine(audit_note(action, "ann") for action in ("drop.refused", "dropped", "purge.refused"))
    )
    found = command("audit", "list", "--action", "refused", "-o", "json").json
    assert [entry["action"] for entry in found] == ["purge.refused", "drop.refused"]


def test_only_an_auditor_or_an_admin_reads_the_log(command, live, monkeypatch):
    for role, status in {"viewer": 11, "operator": 11, "compliance": 11, "auditor": 0}.items():
        sign_in(monkeypatch, live, role)
        assert [command("audit", verb).status for verb in ("list", "head", "export", "verify")] == [
            status
        ] * 4


def test_an_export_is_the_log_up_to_its_head_while_others_write(command, anywhere, monkeypatch):
    write(anywhere, 5)
    head = command("audit", "head").out
    before_each_page(monkeypatch, lambda _: write(anywhere, 3))
    Path("printed").write_text(command("audit", "export").out)
    verified = command("audit", "verify", "printed", "--head", head, "-o", "json").json
    assert (verified["entries"], verified["entries_after_head"]) == (5, 0)
    assert command("audit", "export", "--file", "later", "-o", "json").json["entries"] == 14
    assert Path("later").read_text().startswith(Path("printed").read_text())
    assert "9 entries follow" in command("audit", "verify", "later", "--head", head).out


def test_an_export_that_breaks_off_never_looks_whole(command, live, monkeypatch):
    def fail(after):
        if after:
            raise LedgerDown("The ledger is not available.")

    write(live, 5)
    before_each_page(monkeypatch, fail)
    ran = command("audit", "export")
    Path("printed").write_text(ran.out)
    assert (ran.status, "BROKE OFF" in ran.out, command("audit", "verify", "printed").status) == (1, True, 1)
    Path("older").write_text("last week's")
    assert command("audit", "export", "--file", "older").status == 1
    assert (Path("older").read_text(), list(Path().glob("*.partial"))) == ("last week's", [])
    assert command("audit", "export", "--file", ".").status == 2


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("UPDATE audit_entry SET text = replace(text, 'admin', 'other') WHERE sequence = 2", "Line 2 was"),
        ("DELETE FROM audit_entry WHERE sequence = 2", "Line 2 is entry 3"),
        ("DELETE FROM audit_entry WHERE sequence = 3", "ends at entry 2"),
        ("UPDATE head SET hash = 'other'", "as its head"),
    ],
)
def test_tampering_with_the_ledger_fails_a_live_verify(command, live, statement, said):
    write(live, 3)
    assert command("audit", "verify").status == 0
    sql(live, statement)
    ran = command("audit", "verify")
    assert (ran.status, said in ran.err) == (1, True)


@pytest.fixture(scope="module")
def purged(tmp_path_factory):
    """A stack in which a table was purged, at a time whose microseconds are all zeros."""
    with Stack(tmp_path_factory.mktemp("purged")) as stack:
        stack.create("sales.zoë", properties={"gc.enabled": "false"})
        deletion_id = stack.drop("sales.zoë")
        stack.order_purge(deletion_id).ok()
        with clock_at(datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)):
            stack.work()
        write(stack, 1)
        yield stack


@pytest.fixture
def receipt(command, purged, monkeypatch):
    sign_in(monkeypatch, purged)
    Path("receipt.json").write_text(command("receipt", "sales.zoë", "-o", "json").out)
    command("audit", "export", "--file", "audit.jsonl")
    return json.loads(Path("receipt.json").read_text())


def test_a_receipt_verifies_offline_and_says_what_that_proves(command, receipt, monkeypatch):
    monkeypatch.delenv("ICEBIN_URL")
    ran = command("audit", "verify", "receipt.json")
    assert (ran.status, "not a signature" in ran.out, bool(receipt["kept"])) == (0, True, True)
    Path("indented.json").write_text(json.dumps(receipt, indent=2, ensure_ascii=False), "utf-16")
    assert command("audit", "verify", "indented.json") == ran
    assert command("audit", "verify", "receipt.json", "--head", receipt["hash"]).status == 0
    assert command("audit", "verify", "receipt.json", "--head", receipt["previous"]).status == 1


def test_any_changed_removed_or_added_field_fails_a_receipt(command, receipt):
    changed = [receipt | {key: "other"} for key in [*receipt, "approved", "details", "action"]]
    removed = [{key: receipt[key] for key in receipt if key != gone} for gone in receipt]
    clean = json.dumps(receipt)
    for text in [
        *map(json.dumps, changed + removed),
        '{"outcome": "erased", ' + clean[1:],
        f"{clean}\n{clean}",
    ]:
        Path("forged.json").write_text(text)
        assert command("audit", "verify", "forged.json").status == 1, text


def test_a_receipt_is_tied_to_an_export_a_head_or_the_live_log(command, receipt):
    def verify(*options):
        return command("audit", "verify", *options)

    assert verify("--receipt", "receipt.json", "-o", "json").json["receipt"] == receipt["sequence"]
    tied = ("audit.jsonl", "--receipt", "receipt.json", "--head")
    assert verify(*tied, command("audit", "head").out).status == 0
    assert "vouches only" in verify(*tied, receipt["previous"]).err

    Path("forged.json").write_text(json.dumps(rehashed(receipt | {"outcome": "erased"})))
    assert verify("forged.json").status == 0
    assert verify("--receipt", "forged.json").status == 1
    assert verify("audit.jsonl", "--receipt", "forged.json").status == 1
