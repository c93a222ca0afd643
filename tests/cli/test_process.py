"""What shows only in a real process: terminals, pipes, locales, completion and imports."""

import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.end_to_end.tables import files_of

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(server, *arguments, typed="", **env):
    """The exit status, and all that an 80-column terminal was sent."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    settings = server.env | {"TERM": "xterm", "NO_COLOR": ""} | env
    process = subprocess.Popen(
        server.command(*arguments), env=settings, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    os.write(ours, typed.encode())
    shown = b""
    with suppress(OSError):  # Linux's way of saying that the other end has closed.
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    return process.wait(), shown.decode()


def test_a_table_fits_80_columns_with_whole_ids_and_no_color_is_obeyed(server, dropped, ns):
    dropped("customers_by_region")
    [deletion] = server.json("list", ns)
    coloured, plain = on_terminal(server, "list", ns)[1], on_terminal(server, "list", ns, NO_COLOR="1")[1]
    assert COLOUR.search(coloured)
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) <= 80
    assert f"{deletion['id'][:12]}  {ns}.customers_by_region" in plain


@pytest.mark.parametrize("typed", ["n\n", "\n", "\x04"], ids=["no", "enter", "end of input"])
def test_on_a_terminal_a_purge_says_what_goes_and_takes_no_for_an_answer(server, dropped, ns, typed):
    table = dropped()
    files = files_of(table)
    status, shown = on_terminal(server, "purge", f"{ns}.orders", "--early", typed=typed)
    assert (status, files_of(table)) == (1, files)
    assert f"would erase {len(files)} files" in shown


def test_on_a_terminal_a_confirmed_purge_shows_a_progress_bar(server, dropped, ns):
    table = dropped()
    status, shown = on_terminal(server, "purge", f"{ns}.orders", "--early", typed="y\n")
    assert (status, files_of(table)) == (0, set())
    assert "\N{BOX DRAWINGS HEAVY HORIZONTAL}" in shown


def test_on_a_terminal_a_purge_that_is_not_due_does_not_ask(server, dropped, ns):
    dropped()
    status, shown = on_terminal(server, "purge", f"{ns}.orders", typed="y\n")
    assert (status, "[y/N]" in shown) == (11, False)


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_closed_pipe_ends_it_in_silence(server, dropped, output):
    dropped()
    reading, writing = os.pipe()
    os.close(reading)
    settings = server.env | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        server.command("list", "-o", output), env=settings, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_stream_that_is_closed_or_full_spoils_nothing_else(server):
    def run(redirection, *arguments):
        line = f"{shlex.join(server.command(*arguments))} {redirection}"
        done = subprocess.run(line, shell=True, env=server.env, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert run("2>&-", "show", "no.such", "-o", "json") == (10, "", "")
    assert run(">&-", "--version") == (0, "", "")
    assert run(">/dev/full", "--version") == (
        1,
        "",
        "Error: Cannot write the result: No space left on device.\n",
    )


def test_the_doctors_report_is_wrapped_to_the_terminal(server):
    report = on_terminal(server, "doctor", "--dry-run", NO_COLOR="1")[1].splitlines()[1:]
    assert "Fix:" in "".join(report)
    assert [line for line in report if len(line) > 80 and "/" not in line] == []


def test_an_ascii_locale_takes_and_shows_any_name(server, dropped, ns):
    dropped("café")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    done = server.run("show", f"{ns}.café", env=ascii_only)
    assert (done.returncode, f"{ns}.caf\\xe9" in done.stdout) == (0, True)
    assert server.run("restore", "--help", env=ascii_only).returncode == 0


def test_the_shell_completes_commands_and_refs_but_no_name_that_needs_quoting(server, dropped, ns):
    dropped("orders"), dropped("o$(date)")

    def completions(*words, **env):
        asked = {"_ICEBIN_COMPLETE": "complete_bash", "COMP_CWORD": str(len(words))}
        done = server.run(env=asked | {"COMP_WORDS": " ".join(["icebin", *words])} | env)
        assert done.stderr == ""
        return done.stdout.split()

    assert completions("rest") == ["restore"]
    assert completions("restore", f"{ns}.o") == [f"{ns}.orders"]
    assert completions("restore", f"{ns}.o", ICEBIN_TOKEN="wrong") == []
    assert completions("list", ns[:-1]) == [ns]
    assert completions("receipt", ns) == []


@pytest.mark.parametrize("output", ["text", "json"])
def test_operator_commands_import_nothing_heavy(server, dropped, ns, output):
    dropped()
    light = {"errors", "names", "settings", "settings.sources", "settings.home"}
    light |= {"rules", "rules.choices"}
    light |= {"text", "text.durations", "text.formatting", "text.summaries", "text.tag_summaries"}
    light |= {"compat", "compat.hook", "compat.methods"}
    heavy = {"pydantic", "sqlmodel", "sqlalchemy", "pyiceberg", "celery", "rich", "gateway"}
    for command in (["list", ns, "--limit", "5"], ["purge", f"{ns}.orders", "--early", "--yes"]):
        done = server.run(*command, "-o", output, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert (done.returncode, "cli.client" in imported) == (0, True)
        assert not {name.partition(".")[0] for name in imported} & heavy
        assert {name.partition(".")[2] for name in imported if name.startswith("lifecycle.")} <= light
