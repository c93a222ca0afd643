"""What tests that start a real server have in common."""

import os
import socket
import time

import pytest


def missing(what, how_to_get_it):
    """Skip for want of a program. In CI, where everything is installed first, fail instead."""
    message = f"{what} is not installed. To get it: {how_to_get_it}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=60):
    """The first truthy result of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result
