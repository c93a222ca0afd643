"""Fails a run that leaves a process behind. Other runs on the same machine are not disturbed."""

import os
import secrets
import time
from contextlib import contextmanager, suppress

import psutil
import pytest


@contextmanager
def no_process_left(seconds=10):
    """Fails if a process that was started in the block still runs `seconds` after it, and kills it.

    An orphan is known by a folder in its PATH that does not exist: PATH is the one variable that even the
    demo passes on.
    """
    mark, path, earlier = f"/nonexistent/{secrets.token_hex(16)}", os.environ["PATH"], set(_descendants())
    os.environ["PATH"] = f"{path}{os.pathsep}{mark}"
    try:
        yield
    finally:
        os.environ["PATH"] = path
        deadline = time.monotonic() + seconds
        while (left := _running(mark, earlier)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for process in left:
            with suppress(psutil.Error):
                process.kill()
    assert not left, f"These processes were left running: {', '.join(left.values())}"


@pytest.fixture(scope="session", autouse=True)
def _no_process_outlives_the_run():
    with no_process_left():
        yield


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _running(mark, earlier):
    """Describes each one. Servers overwrite their environment, so descendants count without a mark."""
    descendants, found = set(_descendants()) - earlier, {}
    began = psutil.Process().create_time()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() < began:
                continue
            if (process in descendants or mark in process.environ().get("PATH", "")) and is_alive(process):
                found[process] = f"{process.pid} ({' '.join(process.cmdline())[:200]})"
    return found


def _descendants():
    return psutil.Process().children(recursive=True)
