"""A deletion that is purged again has a receipt for each purge."""

import json

import pytest

from cli.main import run
from tests.gateway.console.visitor import Visitor
from tests.support.stack import TOKEN


@pytest.fixture
def purged(local):
    """A deletion's id and the receipts of its three purges, which erase 4 files, none, and 3."""
    table = local.build("t")
    local.publish("db.borrower", local.borrower(table.data_files))
    deletion = local.dropped(table, "db.t")
    receipts = [local.purge(deletion), local.purge(deletion)]
    local.purge(local.drop("db.borrower"))
    return deletion, [*receipts, local.purge(deletion)]


def test_all_receipts_are_listed_with_their_total(local, purged):
    deletion, receipts = purged
    every = local.api("GET", f"/deletions/{deletion}/receipts").ok()
    size = sum(receipt["bytes_deleted"] for receipt in receipts)
    assert every == {"receipts": receipts, "purges": 3, "files_deleted": 7, "bytes_deleted": size}
    assert "have erased 4 files" in receipts[1]["notes"][-1]
    path = f"/deletions/{deletion}/receipt?sequence="
    assert [local.api("GET", f"{path}{each['sequence']}").ok() for each in receipts] == receipts
    assert local.api("GET", f"{path}1").status == 404


def test_the_command_shows_each_and_an_earlier_one_verifies(local, purged, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("ICEBIN_URL", local.url)
    monkeypatch.setenv("ICEBIN_TOKEN", TOKEN)
    monkeypatch.setenv("ICEBIN_HOME", str(tmp_path / "client"))

    def icebin(*arguments):
        assert run(list(map(str, arguments))) == 0
        return "".join(capsys.readouterr())

    assert "3 times, which erased 7 files in all" in icebin("receipt", "db.t")
    listed = icebin("receipt", "db.t", "--all")
    assert listed.count("Receipt for") == 3 and "In all, 3 purges erased 7 files" in listed
    first = purged[1][0]
    (saved := tmp_path / "first.json").write_text(
        icebin("receipt", "db.t", "--entry", first["sequence"], "-o", "json")
    )
    assert json.loads(saved.read_text()) == first
    icebin("audit", "verify", "--receipt", saved)


def test_the_console_leads_from_the_latest_to_the_others(local, purged):
    deletion, (first, *_) = purged
    visitor = Visitor(local)
    page = visitor.get(f"/icebin/deletions/{deletion}/receipt")
    assert "In all, 3 purges erased 7 files" in page.text
    earlier = visitor.get(
        next(link for link in page.links if link.endswith(f"receipt?sequence={first['sequence']}"))
    )
    download = next(link for link in earlier.links if "receipt.json" in link)
    assert json.loads(visitor.get(download).html) == first


def test_an_operator_reads_only_the_receipts_of_their_own_orders_but_gets_the_total(local, purged):
    deletion, _ = purged
    token = local.api("POST", "/tokens", {"name": "ops", "roles": ["operator"]}).ok()["token"]

    def as_operator(method, path, body=None):
        return local.request(
            method, f"/icebin/v1/deletions/{path}", body, {"authorization": f"Bearer {token}"}
        )

    assert as_operator("GET", f"{deletion}/receipts").status == 403
    table = local.build("u")
    local.publish("db.borrower", local.borrower(table.data_files, "b2"))
    local.purge(other := local.dropped(table))
    as_operator("POST", f"{other}/purge", {}).ok()
    local.work()
    every = as_operator("GET", f"{other}/receipts").ok()
    assert ([each["files_deleted"] for each in every["receipts"]], every["files_deleted"]) == ([0], 4)
