"""The sign-in links of `icebin serve` and `icebin console`, from real processes."""

import os
import pty
import re
import select
import subprocess
from contextlib import contextmanager

import pytest
import urllib3

from tests.support.served import Served

LINK = re.compile(r"http://\S+/icebin/sign-in\?link=[\w-]+(?=\s)")


@pytest.fixture(scope="module")
def served():
    with Served(args=("--processes", 2)) as running:
        yield running


def status_of(link):
    return urllib3.request("GET", link, headers={"sec-fetch-site": "none"}, redirect=False).status


@contextmanager
def serving_at_a_terminal(served, home, *args):
    """Gives what `serve` has written by the time that it has mentioned the console."""
    ours, theirs = pty.openpty()
    command, env = served.command("serve", "--port", 0, *args), served.env | {"ICEBIN_HOME": str(home)}
    env["ICEBIN_DATABASE_URL"] = f"sqlite:///{served.home}/ledger.db"
    with subprocess.Popen(command, env=env, cwd=home, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            written = ""
            while not (LINK.search(written) or "signs you in" in written):
                assert select.select([ours], [], [], 60)[0], written
                written += os.read(ours, 4096).decode()
            yield written
        finally:
            process.terminate()
    os.close(ours)


def test_the_command_gives_a_link_that_works_once_and_no_link_reaches_the_log(served):
    link = served.run("console").stdout.strip()
    assert [status_of(link) for _ in range(4)] == [303, 401, 401, 401]
    assert served.json("console", "--dry-run")["url"] is None
    assert "icebin console" in served.log and "link=" not in served.log


def test_serve_prints_a_link_at_a_terminal(served, tmp_path):
    with serving_at_a_terminal(served, tmp_path) as written:
        assert [status_of(LINK.search(written)[0]) for _ in range(2)] == [303, 401]


def test_a_gateway_alone_prints_none_even_there(served, tmp_path):
    with serving_at_a_terminal(served, tmp_path, "--gateway-only", "--upstream", served.url) as written:
        assert "link=" not in written
