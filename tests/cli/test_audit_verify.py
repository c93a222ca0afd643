"""Verifying exports, with no server anywhere."""

import io
import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli import audit_log
from lifecycle.ledger.audit import chain_entries
from lifecycle.ledger.changes import AuditNote
from lifecycle.ledger.hash_chain import (
    FIRST_HASH,
    VerificationFailed,
    canonical_json,
    export_line,
    hash_of,
    verify_chain,
)

NOW = datetime(2026, 3, 1, tzinfo=UTC)
AWKWARD = {"name": 'zoë 🧊 \u2028 \x7f "/\\', "seconds": 2.0, "share": 0.25, "by": {10: "a", 9: "b"}}


def lines_of(notes):
    return [export_line(row["text"], row["hash"]) for row in chain_entries(notes, 0, FIRST_HASH, NOW)]


LINES = lines_of([AuditNote("dropped", f"user{n}", None, AWKWARD) for n in range(1, 6)])
HASHES = [json.loads(line)["hash"] for line in LINES]
CLEAN = "".join(f"{line}\n" for line in LINES)


def rehashed(line, **changes):
    entry = {key: value for key, value in json.loads(line).items() if key != "hash"} | changes
    return export_line(canonical_json(entry), hash_of(canonical_json(entry)))


@pytest.fixture
def verify(command):
    def run(content, *options):
        if isinstance(content, list):
            content = "".join(f"{line}\n" for line in content)
        Path("audit.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return command("audit", "verify", "audit.jsonl", *options)

    return run


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([*LINES[:2], LINES[2].replace("user3", "user9"), *LINES[3:]], "Line 3 was changed"),
        ([*LINES[:4], LINES[4].replace("user5", "user9")], "Line 5 was changed"),
        ([LINES[0], '{"approved":true,' + LINES[1][1:]], "Line 2 was changed"),
        ([*LINES[:2], rehashed(LINES[2], actor="user9"), *LINES[3:]], "Line 4 does not follow"),
        ([*LINES[:2], *LINES[3:]], "Line 3 is entry 4"),
        ([LINES[0], LINES[2], LINES[1], *LINES[3:]], "Line 2 is entry 3"),
        ([*LINES[:2], *LINES[1:]], "Line 3 is entry 2"),
        (LINES[1:], "start was cut off"),
        ([rehashed(LINES[1], sequence=1)], "Line 1 does not follow"),
        ([LINES[0], '{"actor":"user9",' + LINES[1][1:]], "Line 2 repeats a key"),
        ([LINES[0].replace('"details":{', '"details":{"n\\u0061me":"x",')], "Line 1 repeats a key"),
        ([*LINES[:4], LINES[4][:-1]], "Line 5 is not one whole"),
        (["", LINES[0], "", "[]"], "Line 4 is not one whole"),
        ([LINES[0], "[" * 100_000], "Line 2 is not one whole"),
        ([LINES[0], "{}"], "Line 2 has no hash"),
        ([LINES[0], LINES[1].replace(HASHES[1], "")], "Line 2 was changed"),
        ([LINES[0], LINES[1][:-1] + ',"approved":true}'], "Line 2 was changed"),
        ([LINES[0].replace('"format":1', '"format":2')], "not in format 1"),
        (CLEAN.encode().replace(b"user4", b"user\xff"), "Line 4 was changed"),
        ("", "is empty"),
        ("\ufeff\r\n", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tampering_fails_at_the_first_bad_line(verify, lines, said):
    ran = verify(lines)
    assert (ran.status, ran.out) == (1, "")
    assert said in ran.err


def test_a_cut_tail_fails_with_a_head_and_is_owned_up_to_without_one(verify):
    cut = verify(LINES[:4], "--head", HASHES[4])
    assert (cut.status, "cut off" in cut.err) == (1, True)
    blind = verify(LINES[:4])
    assert (blind.status, "a cut tail cannot be seen" in blind.out) == (0, True)


def test_a_log_rewritten_with_new_hashes_fails_against_the_head(verify):
    forged = lines_of([AuditNote("dropped", "nobody", None, AWKWARD)] * 5)
    assert (verify(forged).status, verify(forged, "--head", HASHES[4]).status) == (0, 1)


def test_an_earlier_head_passes_and_says_how_many_entries_follow(verify):
    assert "2 entries follow it" in verify(LINES, "--head", f" {HASHES[2].upper()}\r\n").out
    assert verify(LINES, "--head", HASHES[4], "-o", "json").json == {
        "kind": "log",
        "entries": 5,
        "head": HASHES[4],
        "entries_after_head": 0,
        "receipt": None,
    }


@pytest.mark.parametrize("head", ["", HASHES[4][:12], "g" * 64])
def test_a_head_that_is_no_hash_is_refused_rather_than_ignored(verify, head):
    assert verify(LINES, "--head", head).status == 2


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.rstrip().encode(),
        f"\n{CLEAN}\n\n".encode(),
        "\n".join(
            json.dumps(dict(reversed(json.loads(x).items())), ensure_ascii=False) for x in LINES
        ).encode(),
    ],
    ids=["bom", "crlf", "powershell", "big-endian", "no-last-newline", "blank-lines", "other-order"],
)
def test_an_export_saved_again_verifies_like_the_clean_one(verify, saved):
    assert verify(saved, "--head", HASHES[4]) == verify(CLEAN, "--head", HASHES[4])
    assert verify(saved).status == 0


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq: apt-get install jq")
def test_an_export_that_went_through_jq_verifies(verify):
    rewritten = subprocess.run(
        ["jq", "-c", "."], input=CLEAN.encode(), capture_output=True, check=True
    ).stdout
    assert rewritten != CLEAN.encode()
    assert verify(rewritten, "--head", HASHES[4]).status == 0


def test_a_dash_is_standard_input(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert command("audit", "verify", "-", "-o", "json").json["entries"] == 5


def test_a_missing_file_and_an_endless_line_are_named(command, verify):
    assert "Cannot read nowhere.jsonl" in command("audit", "verify", "nowhere.jsonl").err
    assert "Line 2 is longer" in verify([LINES[0], " " * audit_log.MAX_LINE]).err


def test_an_export_that_is_killed_between_pages_does_not_verify():
    file, left = io.StringIO(), []

    def pages():
        for page in (LINES[:2], LINES[2:4], LINES[4:]):
            yield page
            left.append(file.getvalue())

    audit_log.write_export(pages(), file)
    assert (file.getvalue(), len(left)) == (CLEAN, 3)
    for text in left:
        with pytest.raises(VerificationFailed):
            verify_chain(text.splitlines())


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_whatever_is_written_verifies(details):
    assert verify_chain(lines_of([AuditNote("noted", "admin", None, details)] * 2)).last.sequence == 2


def test_the_manuals_own_recipe_agrees():
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text()
    [recipe] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)

    def follow(text):
        return subprocess.run([sys.executable, "-c", recipe], input=text, capture_output=True, text=True)

    assert follow(CLEAN).stdout == f"{HASHES[4]}\n"
    assert follow(CLEAN.replace("user3", "user9")).returncode == 1


@pytest.mark.parametrize("content", ["Receipt for sales.orders (table)\n", f"[{', '.join(LINES)}]"])
def test_the_output_of_another_command_is_told_from_a_changed_export(verify, content):
    ran = verify(content)
    assert (ran.status, "icebin audit export" in ran.err) == (1, True)
