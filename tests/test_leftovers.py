import os
import subprocess

import psutil
import pytest

from tests.support.leftovers import is_alive, no_process_left
from tests.support.services import wait_for


def start_orphan():
    started = subprocess.check_output(
        "sleep 600 >/dev/null & echo $!", shell=True, env={"PATH": os.environ["PATH"]}
    )
    return psutil.Process(int(started))


def test_an_orphan_fails_the_run_and_is_ended_while_one_of_another_run_is_left_alone():
    foreign = start_orphan()
    try:
        with pytest.raises(AssertionError) as failure, no_process_left(seconds=0):
            own = start_orphan()
        assert f"left running: {own.pid} (" in str(failure.value)
        wait_for(lambda: not is_alive(own), "the orphan to end")
        assert is_alive(foreign)
    finally:
        foreign.kill()


def test_a_child_fails_the_run_whatever_its_environment():
    with pytest.raises(AssertionError, match="left running"), no_process_left(seconds=0):
        child = subprocess.Popen(["/bin/sleep", "600"], env={})
    assert child.wait() == -9
