"""On a terminal, whatever a lock makes irreversible is asked about first."""

import pytest

from cli.output import notices

LOCK = ("policy", "set", "books", "--minimum", "70y", "--locked")


class Terminal:
    def __init__(self):
        self.agrees, self.questions = False, 0

    def ask(self, _question):
        self.questions += 1
        return self.agrees


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(notices, "can_ask", lambda: True)
    monkeypatch.setattr(notices, "ask", (user := Terminal()).ask)
    return user


def policies(lake):
    return [(policy["minimum"], policy["locked"]) for policy in lake.api("GET", "/policies").ok()]


def test_a_lock_is_asked_about(lake, icebin, terminal):
    refused = icebin(*LOCK)
    assert (refused.status, policies(lake)) == (1, [])
    assert "cannot be undone" in refused.err and "25568d" in refused.err
    terminal.agrees = True
    assert (icebin(*LOCK).status, policies(lake), terminal.questions) == (0, [("25568d", True)], 2)


@pytest.mark.parametrize(
    ("change", "asks"),
    [
        (("--minimum", "80y"), True),
        (("--protected",), True),
        (("--files", "never"), True),
        (("--name", "reserved"), True),
        (("--description", "Tax law"), False),
        (("--minimum", "70y", "--locked"), False),
    ],
)
def test_tightening_a_locked_policy_is_asked_about(lake, icebin, terminal, change, asks):
    assert icebin(*LOCK, "--yes").status == 0
    before = lake.api("GET", "/policies").ok()
    assert (icebin("policy", "set", "books", *change).status, terminal.questions) == (asks, asks)
    assert not asks or lake.api("GET", "/policies").ok() == before


def test_a_setup_that_locks_is_asked_about(lake, icebin, terminal):
    (file := lake.folder / "setup.yaml").write_text(
        "format: 1\npolicies:\n  - {name: books, minimum: 7d, locked: true}\n  - {name: other, retain: 9d}\n"
    )
    refused = icebin("setup", "apply", file)
    assert (refused.status, policies(lake)) == (1, [])
    assert "cannot be undone for policy books." in refused.err
    terminal.agrees = True
    assert [icebin("setup", "apply", file).status for _ in range(2)] == [0, 0]
    assert (policies(lake), terminal.questions) == ([("7d", True), (None, False)], 2)


def test_a_lock_that_purges_sooner_is_one_question(lake, icebin, terminal):
    lake.dropped(lake.build("t"))
    terminal.agrees = True
    ran = icebin("policy", "set", "privacy", "--erase-within", "1d", "--locked")
    assert (ran.status, terminal.questions) == (0, 1)
    assert "cannot be undone" in ran.err and "purged sooner" in ran.err


def test_agreeing_to_a_lock_does_not_cover_what_was_dropped_meanwhile(lake, icebin, terminal, monkeypatch):
    monkeypatch.setattr(notices, "ask", lambda _: bool(lake.dropped(lake.build("t"))))
    assert icebin("policy", "set", "privacy", "--erase-within", "1d", "--locked").status == 11
    assert policies(lake) == []


def test_a_dry_run_a_plain_change_and_a_refused_one_ask_nothing(lake, icebin, terminal):
    assert icebin(*LOCK, "--dry-run").status == icebin("policy", "set", "p", "--minimum", "1d").status == 0
    icebin(*LOCK, "--yes")
    assert icebin("policy", "set", "books", "--minimum", "1d").status == 11
    assert (terminal.questions, len(lake.audited("policy.refused"))) == (0, 1)


def test_a_script_locks_without_a_question(lake, icebin):
    assert (icebin(*LOCK).status, policies(lake)) == (0, [("25568d", True)])
