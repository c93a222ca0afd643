"""The option `--no-servers`, which skips each test that would listen on a port or start a program.

It goes by what a test does rather than by marks, so that a new test cannot be sorted wrongly.
"""

import socket
import subprocess
import threading

import pytest

_REASON = "It starts a server or a program. Run: make test"


def pytest_addoption(parser):
    parser.addoption("--no-servers", action="store_true", help="skip tests that start a server or a program")


def pytest_collection_modifyitems(config, items):
    """Skips the many tests of the `stack` fixture before they set it up."""
    for item in items:
        if config.getoption("no_servers") and "stack" in item.fixturenames:
            item.add_marker(pytest.mark.skip(_REASON))


@pytest.fixture(scope="session", autouse=True)
def _skip_at_the_first_server(request):
    def skipping(method):
        def call(*args, **kwargs):
            # Only the test's own thread can skip it.
            if threading.current_thread() is threading.main_thread():
                pytest.skip(_REASON)
            return method(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("no_servers"):
            patch.setattr(socket.socket, "listen", skipping(socket.socket.listen))
            patch.setattr(subprocess.Popen, "__init__", skipping(subprocess.Popen.__init__))
        yield
