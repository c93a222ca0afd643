"""How the demo ends when it is cut short. `test_installed` runs it to its end."""

import signal

import pytest

from cli.demo.sandbox import Sandbox
from cli.main import run
from tests.end_to_end.demos import Demo
from tests.support.services import wait_for


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_leaves_nothing_behind(tmp_path, number):
    with Demo(tmp_path) as demo:
        demo.process.stdout.readline()
        assert demo.processes()
        demo.process.send_signal(number)
        assert (demo.process.wait(), demo.process.stderr.read(), demo.traces()) == (128 + number, "", [])


def test_a_closed_pipe_leaves_nothing_behind(tmp_path):
    with Demo(tmp_path) as demo:
        demo.process.stdout.close()
        assert (demo.process.wait(), demo.process.stderr.read(), demo.traces()) == (1, "", [])


def test_its_server_does_not_outlive_even_a_killed_demo(tmp_path):
    with Demo(tmp_path) as demo:
        demo.process.stdout.readline()
        assert demo.processes()
        demo.process.kill()
        wait_for(lambda: not demo.processes(), "the demo's processes to end")


def test_a_false_claim_fails_the_demo_with_no_document(tmp_path, monkeypatch, capsys):
    really = Sandbox.python

    def without_the_drop(stage, statement):
        return really(stage, "pass" if "purge_table" in statement else statement)

    monkeypatch.setattr(Sandbox, "python", without_the_drop)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run(["demo", "--output", "json"]) == 1
    assert capsys.readouterr() == ("", "Error: The demo failed: it is not true that the table is gone.\n")
    assert list(tmp_path.iterdir()) == []
